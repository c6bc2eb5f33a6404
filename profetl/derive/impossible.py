"""Times that only damage can give. They go first, as a sum or a difference of them would overflow."""

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import ints, mask
from profetl.dataset.card_columns import pieces
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code

IMPOSSIBLE_TIME = Code(
    "derive.impossible_time",
    "warning",
    "A row is stamped after the year 2116, or lasts more than 100 days.",
    "The row is kept, with null for that time. Copy or export the capture again.",
)

_LAST_NS = 2**62
_LONGEST_NS = 100 * 86400 * 10**9


def forget_impossible_times(cards: ProcessTables) -> None:
    for card in cards.devices:
        for table in list(card.spools):
            spec = schema.table(table)
            limits = dict.fromkeys(spec.instants, _LAST_NS) | {"dur_ns": _LONGEST_NS}
            count = sum(_forget(card, table, name, limit) for name, limit in limits.items() if card.has(table, name))
            if not spec.describes:  # else the same rows are counted in the table that it describes
                cards.report(IMPOSSIBLE_TIME(f"times in {table} cannot be true, and are left null", count=count))


def _forget(card: CardTables, table: str, column: str, limit: int) -> int:
    if all(-limit < piece.min() and piece.max() < limit for piece in pieces(card, table, column)):
        return 0
    stored = card.read(table, [column])[column]
    values = ints(stored, 0)
    is_wild = (values <= -limit) | (values >= limit)
    if column == "dur_ns" and card.has(table, "start_ns"):
        # A row that starts at time zero lasts since 1970. Its end is true, and `checks` reads it.
        start = ints(card.read(table, ["start_ns"])["start_ns"], _LAST_NS)
        is_wild &= ~((np.abs(start) < _LONGEST_NS) & (values > 0) & (values < _LAST_NS))
    card.replace(table, **{column: pa.array(values, mask=is_wild | mask(stored.is_null()))})
    return int(is_wild.sum())
