"""Turn published cards back into what reading them gave, so that they can be aligned again without their inputs.

Only the published tables are used. They open in every later profetl, which the notes under `.summaries` do not.
"""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.dataset import packed_collectives, packing, read_result
from profetl.dataset.manifest import CardEntry
from profetl.dataset.read_result import ReadResult
from profetl.dataset.reader import Store
from profetl.dataset.titles import found_names
from profetl.diagnostics import Diagnostic
from profetl.formats.file_names import safe_name


def recover(store: Store, cards: Collection[int], given: Collection[str], made_anew: tuple[str, ...]) -> ReadResult:
    """One result for all these cards. `given` are capture names that other cards were given.

    Findings whose code starts like one of `made_anew` are left out.
    """
    entries = [entry for entry in store.manifest.cards if entry.card in cards]
    ids = pa.array([entry.card for entry in entries], pa.int64())
    back_ns = pa.array([-entry.offset_ns for entry in entries], pa.int64())

    def recorded(table: str) -> pa.Table:
        batches = [batch.filter(pc.is_in(batch["card"], ids)) for batch in store.batches(table)]
        rows = pa.Table.from_batches(batches, schema.table(table).arrow)
        return packing.shift(rows, table, back_ns.take(pc.index_in(rows["card"], ids)))

    tables = {table: recorded(table) for table in read_result.SUMMARISED if table != "collectives"}
    tables["cards"] = _with_given_captures(tables["cards"], found_names(store.cards) - set(map(safe_name, given)))
    findings = [Diagnostic(**row) for row in recorded("diagnostics").select(Diagnostic.__struct_fields__).to_pylist()]
    return ReadResult(
        fingerprint="",
        cards=ids.to_pylist(),
        tables={table: read_result.pack(rows.to_batches()) for table, rows in tables.items()},
        diagnostics=[finding for finding in findings if not finding.code.startswith(made_anew)],
        parts=[],
        is_final=False,
        is_published=True,
        collectives={entry.card: _collectives(store, entry) for entry in entries},
    )


def _collectives(store: Store, entry: CardEntry) -> list[packed_collectives.Block]:
    rows = store.read("collectives", packed_collectives.COLUMNS, entry.card)
    return packed_collectives.pack(packing.shift(rows, "collectives", -entry.offset_ns).to_batches())


def _with_given_captures(cards: pa.Table, found_names: Collection[str]) -> pa.Table:
    """A capture that alignment found is forgotten, so that the card can be grouped with new ones."""
    names = [None if name in found_names else name for name in cards["capture"].to_pylist()]
    return cards.set_column(cards.schema.get_field_index("capture"), "capture", pa.array(names, pa.string()))
