"""One table of one card as narrow columns: when each row is, and on which lane."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.dataset.reader import Store
from profetl.dataset.selection_rules import rule
from profetl.writers.timeline.lanes import Lane
from profetl.writers.timeline.scope import Group, Scope
from profetl.writers.timeline.sources import SliceSource


class ScannedRows(NamedTuple):
    """The selected rows of one batch."""

    size: int  # of the whole batch
    is_selected: Mask
    id: Ints
    start: Ints
    dur: Ints
    lane: Ints


class Scan:
    def __init__(self, store: Store, scope: Scope, group: Group, card: int, source: SliceSource) -> None:
        self.store, self.scope, self.group, self.card, self.source = store, scope, group, card, source
        self.lanes: list[Lane] = []
        self._codes: dict[tuple[object, ...], int] = {}
        self._known: dict[Lane, int] = {}

    @property
    def owns_ids(self) -> bool:
        """Whether flows end here. A collective's task is drawn twice, and its flows go to the one on its stream."""
        return not self.source.value and self.source.table != "comm_tasks"

    def __iter__(self) -> Iterator[ScannedRows]:
        source = self.source
        columns = [*source.times, *source.keys, *filter(None, [source.value])]
        for batch in self.store.batches(source.table, columns, self.card, coded=True):
            start, lane = ints(batch[0], 0), self._lanes_of(batch)
            selected = (lane >= 0) & mask(batch[0].is_valid())
            if source.value:
                selected &= mask(pc.is_finite(batch[source.value]))
                dur = ids = np.zeros(len(batch), np.int64)
            else:
                dur, ids = np.maximum(ints(batch["dur_ns"], 0), 0), ints(batch["id"])
            selected &= rule(source.table).in_windows(batch, self.group.windows)
            rows = slice(None) if selected.all() else selected
            yield ScannedRows(len(batch), selected, ids[rows], start[rows], dur[rows], lane[rows])

    def _lanes_of(self, batch: pa.RecordBatch) -> Ints:
        """A position in `lanes` for each row, or -1."""
        # Number each distinct combination of the key columns, so that Python names a lane once and not for each row.
        key = np.zeros(len(batch), np.int64)
        for name in self.source.keys:
            column = batch[name].indices if pa.types.is_dictionary(batch[name].type) else batch[name]
            if column.null_count < len(column):
                values = ints(column)
                if values.min() < values.max():
                    coded = pc.dictionary_encode(pa.array(values))
                    key = key * len(coded.dictionary) + np.asarray(coded.indices)
                    if key.max() >= 2**31:  # or the next column could overflow it
                        key = ints(pc.dictionary_encode(pa.array(key)).indices)
        if key.any():
            key = ints(pc.dictionary_encode(pa.array(key)).indices)
        # Codes rise in the order of first use, so a code's first row is where the running maximum reaches it.
        reached = np.maximum.accumulate(key)
        examples = batch.select(self.source.keys).take(np.searchsorted(reached, np.arange(key.max(initial=-1) + 1)))
        return np.array([self._code(tuple(row.values())) for row in examples.to_pylist()], np.int64)[key]

    def _code(self, values: tuple[object, ...]) -> int:
        if values not in self._codes:
            lane = self.source.lane(*values)
            if lane is None or not self.scope.shows(lane, host_only=self.card != self.group.card["card"]):
                self._codes[values] = -1
            else:
                self._codes[values] = self._known.setdefault(lane, len(self.lanes))
                if self._codes[values] == len(self.lanes):
                    self.lanes.append(lane)
        return self._codes[values]
