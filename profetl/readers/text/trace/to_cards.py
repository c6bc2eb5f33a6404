"""Putting a trace's slices on their cards, and remembering where they are for the flows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend.ids import LayerPid
from profetl.columns.arrays import Ints, ints, mask, nullable
from profetl.columns.joins import gather
from profetl.columns.spill import coalesce_batches
from profetl.dataset.process_tables import CardTables
from profetl.readers.text.export import TextExport, columns_of
from profetl.readers.text.trace.begin_end import Durations
from profetl.readers.text.trace.collect import CollectedEvents
from profetl.readers.text.trace.flows import Slices
from profetl.readers.text.trace.lanes import Layer, number

_HOST_TABLES = ("framework_ops", "api_calls")


class SliceRouter:
    """Hands out the collected events, and adds the rows made of them to the card that their lane belongs to."""

    def __init__(self, export: TextExport, collected: CollectedEvents) -> None:
        self.export, self.lanes, self.buffers, self.file = export, collected.lanes, collected.buffers, collected.file
        self.slices = Slices(self.buffers["flows"])
        self._durations = Durations(self.buffers["edges"], self.lanes)
        export.cards.report(self._durations.finding(self.file))

        lanes, is_monotonic = self.lanes.all, bool(export.clock.is_monotonic)
        for device in sorted({lane.layer.device(is_monotonic) for lane in lanes if lane.layer.is_on_device} - {-1}):
            export.cards.card_for(device)
        self._is_host = np.array([lane.layer.is_host for lane in lanes], np.bool_)
        self._device = np.array([lane.layer.device(is_monotonic) for lane in lanes], np.int64)
        self._tid = np.array([number(lane.tid) for lane in lanes], np.int64)
        self._framework_pid = np.array([_framework_pid(lane.layer) for lane in lanes], np.int64)
        packed = (lane.layer.packed(is_monotonic) for lane in lanes)
        self._packed_pid = np.array([parts.process if parts else -1 for parts in packed], np.int64)

    def batches(self, kind: str) -> Iterator[pa.RecordBatch]:
        """The events of a kind, for the last time, with their durations and on wall time."""
        return map(self._timed, coalesce_batches(self.buffers[kind].drain()))

    def narrow(self, kind: str, columns: list[str]) -> pa.Table:
        """Some columns of what `batches` will give."""
        return pa.Table.from_batches(map(self._timed, self.buffers[kind].read(["order", *columns]).to_batches()))

    def by_card(self, lane: Ints) -> Iterator[tuple[CardTables, Ints]]:
        """Each card, and the positions of its rows."""
        is_host = self._is_host[lane]
        if is_host.any():
            yield self.export.cards.host, np.flatnonzero(is_host)
        others = np.flatnonzero(~is_host)
        for card, rows in self.export.by_card(self._device[lane[others]]):
            yield card, others[rows]

    def add(
        self, table: str, batch: pa.RecordBatch, changes: Mapping[str, Any] | None = None, ids: Ints | None = None
    ) -> Ints:
        """Add slices to a table, and return their ids."""
        lane = ints(batch["lane"])
        ids = self.export.cards.new_ids(table, len(batch)) if ids is None else ids
        columns = {name: batch[name] for name in batch.schema.names} | {"id": ids} | self._thread(table, lane)
        rows = pa.record_batch(columns | dict(changes or {}))
        if table in _HOST_TABLES:
            self.export.cards.host.append(table, columns_of(table, rows))
        else:
            for card, chosen in self.by_card(lane):
                card.append(table, columns_of(table, rows if len(chosen) == len(rows) else rows.take(chosen)))
        self.slices.add(batch, ids)
        return ids

    def _timed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = self._durations.completed(batch) if "dur_ns" in batch.schema.names else batch
        return self.export.clock.on_wall("steps", batch)  # which has every instant that a slice may have

    def _thread(self, table: str, lane: Ints) -> dict[str, pa.Array]:
        """`pid` and `tid`, for the tables that have them. A marker on a stream has neither."""
        if table not in (*_HOST_TABLES, "markers") or not len(lane):
            return {}
        on_host = lane if table in _HOST_TABLES else np.where(self._is_host[lane], lane, -1)
        pid = nullable(gather(self._framework_pid if table == "framework_ops" else self._packed_pid, on_host))
        # MindSpore numbers its layers 1, 2 and 3.
        if table in _HOST_TABLES and mask(pid[:1].is_valid()).all() and pid[0].as_py() > 3:
            self.export.cards.info.pid = self.export.cards.info.pid or pid[0].as_py()
        return {"pid": pid, "tid": nullable(gather(self._tid, on_host))}


def _framework_pid(layer: Layer) -> int:
    """A framework's layer has the plain pid. Only that of its garbage collections has a packed one."""
    pid = number(layer.pid)
    return LayerPid.unpack(pid).process if layer.name == "Python GC" else pid
