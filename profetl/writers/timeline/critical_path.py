"""The critical path as one lane above the cards.

No table holds the path. So the trace reads a store in which each capture has one more card, with the path's slices as
its `events`. That card is drawn, cut and split like any other.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from profetl import limits, schema
from profetl.columns.arrays import with_codes
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store, with_null_columns
from profetl.dataset.selection import ALWAYS, Selection
from profetl.diagnostics import Code, Diagnostic
from profetl.writers import Options
from profetl.writers.timeline.lanes import CRITICAL_PATH, layer_key
from profetl.writers.timeline.scope import Group

PATH_CUT = Code(
    "timeline.critical_path_cut",
    "info",
    "There are so many ops or captures that finding the whole critical path would slow the trace down. The lane covers "
    "only the first steps, or is left out.",
    "Name `critical-path` in `--layers`. For a late step, select it with `--steps`.",
)
PATH_FAILED = Code(
    "timeline.critical_path_failed",
    "warning",
    "The critical path could not be found. The trace lacks that lane, and is otherwise whole.",
    "If memory ran out, export fewer `--steps`. Otherwise set `PROFETL_DEBUG=1` for the traceback, and report it.",
)

# A lone card's path says little that its other lanes do not, so it is worth little of a conversion's time.
MOST_OPS_OF_LONE_CARD, MOST_LONE_CARDS = 50_000, 4
_TABLE = "events"


def with_critical_path(
    store: Store, cards: Sequence[CardRow], options: Options, scratch: Path
) -> tuple[Store, list[Group], list[Diagnostic]]:
    """The store to draw from, and a group for each capture that has a path, numbered after the cards."""
    is_named = layer_key(CRITICAL_PATH) in map(layer_key, options.layers)
    if options.layers and not is_named:
        return store, [], []
    captures = {card["capture"]: card for card in cards if card["capture"]}
    groups: list[Group] = []
    events, findings = {}, []
    for capture, member in captures.items():
        # The path runs through all cards, whichever of them the trace shows.
        selection = replace(options.selection, captures=(capture,), ranks=())
        ops = [store.rows("kernels", c["card"]) + store.rows("collectives", c["card"]) for c in selection.cards(store)]
        if not (ops := [count for count in ops if count]):
            continue
        if not is_named and (reason := _too_costly(store, ops, len(cards), options.selection)):
            findings.append(PATH_CUT(f"the critical path is not drawn, as {reason}"))
            continue
        slices, found = _slices(store, selection, scratch, is_named=is_named)
        findings += found
        if slices:
            card = member.copy()
            card["card"] = card["host_card"] = -1 - len(groups)  # no real card is negative
            title = f"{capture}: {CRITICAL_PATH}" if len(captures) > 1 else CRITICAL_PATH
            groups.append(Group(len(cards) + len(groups), title, card, None, (ALWAYS,)))
            events[card["card"]] = _as_events(slices)
    return (_WithEvents(store, events) if events else store), groups, findings


def _too_costly(store: Store, ops: Sequence[int], cards_shown: int, selection: Selection) -> str | None:
    """Why the lane is not drawn unless it is named. `ops` has a count for each of the capture's cards that has any."""
    if len(ops) > 1:
        is_small_part = cards_shown < len(ops) and sum(ops) > limits.CHUNK_OPS
        return f"only some ranks of a capture with {sum(ops):,} ops are shown" if is_small_part else None
    if selection.narrows_time:
        return None
    if ops[0] > MOST_OPS_OF_LONE_CARD:
        return f"a lone card has {ops[0]:,} ops"
    if len(store.capture_starts) > MOST_LONE_CARDS and not selection.captures:
        return f"a lone card is one of {len(store.capture_starts):,} captures"
    return None


def _slices(
    store: Store, selection: Selection, scratch: Path, *, is_named: bool
) -> tuple[pa.Table | None, list[Diagnostic]]:
    # Imported here, so that a trace without the lane does not load DuckDB.
    from profetl.analysis.scope import opened
    from profetl.writers.timeline.path_slices import path_slices

    subject = f"the critical path of {selection.captures[0]}"
    try:
        with opened(store, selection, 0, str(scratch)) as scope:
            slices, is_whole = path_slices(scope, only_first_chunk=not is_named)
    except Exception as error:  # an analysis must not cost the user the conversion
        if os.environ.get("PROFETL_DEBUG"):
            raise
        return None, [PATH_FAILED(f"{subject} is not drawn ({type(error).__name__}: {error})")]
    return slices, [] if is_whole else [PATH_CUT(f"only the start of {subject} is drawn")]


def _as_events(slices: pa.Table) -> pa.Table:
    slices = slices.append_column("id", pa.array(np.arange(len(slices))))
    slices = slices.append_column("layer", pa.repeat(CRITICAL_PATH, len(slices)))
    return with_null_columns(slices, schema.table(_TABLE).arrow)


class _WithEvents(Store):
    """A dataset with further cards, which have only `events`."""

    def __init__(self, store: Store, events: Mapping[int, pa.Table]) -> None:
        super().__init__(store.location, store.manifest)
        self._events = events

    def rows(self, table: str, card: int | None = None) -> int:
        if card is None or card not in self._events:
            return super().rows(table, card)
        return len(self._events[card]) if table == _TABLE else 0

    def batches(
        self, table: str, columns: Sequence[str] | None = None, card: int | None = None, *, coded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        if card is None or card not in self._events:
            yield from super().batches(table, columns, card, coded=coded)
        elif table == _TABLE:
            rows = self._events[card].select(columns or schema.table(table).arrow.names)
            texts = [field.name for field in rows.schema if coded and field.type == pa.string()]
            yield from rows.cast(with_codes(rows.schema, texts)).to_batches()
