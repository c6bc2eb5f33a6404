"""The rows that go into one card's file, and a count of those that this form has no place for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import Ints, ints, mask
from profetl.dataset.reader import Store
from profetl.dataset.selection_rules import rule
from profetl.writers import Options
from profetl.writers.insight.card_folders import Placed
from profetl.writers.timeline import lanes

_LAYERS = {
    "api_calls": lanes.CANN,
    "framework_ops": lanes.PYTHON,
    "markers": lanes.MARKERS,
    "tasks": lanes.HARDWARE,
    "collectives": lanes.COMMUNICATION,
    "comm_tasks": lanes.COMMUNICATION,
    "overlap": lanes.OVERLAP,
    "steps": lanes.STEPS,
    "memory_samples": lanes.MEMORY,
    "allocations": lanes.MEMORY,
}


class CardSource:
    """Insight wants each card's host rows in its own file, so the devices of one process each get them."""

    def __init__(self, store: Store, placed: Placed, options: Options, scratch: Path) -> None:
        self.store, self.placed, self.scratch = store, placed, scratch
        self.card: int = placed.card["card"]
        self.host: int = placed.card["host_card"] or self.card
        self.left_out: Counter[str] = Counter()  # rows, by what they are
        self.lost_details: set[str] = set()  # as `table.column`, where only some rows lose it
        self._windows = options.selection.windows(store, placed.card)
        self._layers = set(map(lanes.layer_key, options.layers))

    def shows(self, layer: str | None) -> bool:
        return not self._layers or lanes.layer_key(layer or "") in self._layers

    def batches(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The selected rows, with text as dictionaries. This form has no place for a row that lost its start."""
        if table in _LAYERS and not self.shows(_LAYERS[table]):
            return
        row_rule = rule(table)
        names = [*(columns or schema.table(table).arrow.names), *row_rule.time_columns]
        if table == "markers":
            names.append("stream")
        if table == "events":  # the only ones that this form holds are the host's calls to the operating system
            row_rule = replace(row_rule, owner="either")
        for owner in row_rule.owners(self.placed.card):
            for batch in self.store.batches(table, list(dict.fromkeys(names)), owner, coded=True):
                chosen = row_rule.in_windows(batch, self._windows)
                if row_rule.time_columns and not row_rule.lifetime:
                    chosen &= mask(batch[row_rule.time_columns[0]].is_valid())
                if table == "markers" and owner != self.card:  # those on a stream are the host card's own
                    chosen &= mask(batch["stream"].is_null())
                if chosen.any():
                    yield batch if chosen.all() else batch.filter(chosen)

    def ids(self, table: str) -> Iterator[Ints]:
        return (ints(batch["id"]) for batch in self.batches(table, ["id"]))

    def integers(self, table: str, *columns: str) -> list[Ints]:
        parts = [[ints(batch[name]) for name in columns] for batch in self.batches(table, columns)]
        return [np.concatenate([np.empty(0, np.int64), *(part[at] for part in parts)]) for at in range(len(columns))]
