"""The rows that go into one card's file, and a count of those that this form has no place for."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import Ints, ints, mask
from profetl.dataset.reader import Store
from profetl.writers import Options
from profetl.writers.insight.card_folders import Placed
from profetl.writers.timeline import lanes
from profetl.writers.timeline.scope import touching

_ON_HOST = ("api_calls", "framework_ops")
_ON_EITHER = ("flows", "markers", "events")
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

    def __init__(self, store: Store, placed: Placed, options: Options) -> None:
        self.store, self.placed = store, placed
        self.card: int = placed.card["card"]
        self.host: int = placed.card["host_card"] or self.card
        self.left_out: Counter[str] = Counter()  # rows, by what they are
        self._windows = options.selection.windows(store, placed.card)
        self._layers = set(map(lanes.layer_key, options.layers))

    def shows(self, layer: str | None) -> bool:
        return not self._layers or lanes.layer_key(layer or "") in self._layers

    def batches(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The selected rows, with text as dictionaries. A row with no time is never selected."""
        if table in _LAYERS and not self.shows(_LAYERS[table]):
            return
        spec = schema.table(table)
        times = [name for name in ("start_ns", "dur_ns", "ts_ns") if name in spec.arrow.names]
        times = ["allocated_ns", "released_ns"] if table == "allocations" else times
        times += ["stream"] if table == "markers" else []
        names = list(dict.fromkeys([*(columns or spec.arrow.names), *times]))
        owners = [self.host] if table in _ON_HOST else [self.host, self.card] if table in _ON_EITHER else [self.card]
        for owner in dict.fromkeys(owners):
            for batch in self.store.batches(table, names, owner, coded=True):
                chosen = self._is_selected(batch) if times else np.ones(len(batch), np.bool_)
                if table == "markers" and owner != self.card:
                    chosen &= mask(batch["stream"].is_null())
                if chosen.any():
                    yield batch if chosen.all() else batch.filter(chosen)

    def integers(self, table: str, *columns: str) -> list[Ints]:
        parts = [[ints(batch[name]) for name in columns] for batch in self.batches(table, columns)]
        return [np.concatenate([np.empty(0, np.int64), *(part[at] for part in parts)]) for at in range(len(columns))]

    def _is_selected(self, batch: pa.RecordBatch) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
        names = batch.schema.names
        if "allocated_ns" in names:
            start, end = ints(batch["allocated_ns"], -(2**61)), ints(batch["released_ns"], 2**61)
            return touching(self._windows, start, end - start).copy()
        start = batch["start_ns" if "start_ns" in names else "ts_ns"]
        length = ints(batch["dur_ns"], 0) if "dur_ns" in names else 0
        return touching(self._windows, ints(start, 0), length) & mask(start.is_valid())
