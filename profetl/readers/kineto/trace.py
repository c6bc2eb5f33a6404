"""One process's events. The host's go straight into their tables, and the others wait for what they link to."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from profetl import resources, schema
from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.columns.spill import SpillBuffer, coalesce_batches
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.kineto.events import Events

_LINKED = ("id", "name", "pid", "tid", "start_ns", "dur_ns", "external")
_BUFFERS = 8  # about as many kinds wait at once, and share the memory


class Trace:
    def __init__(self, cards: ProcessTables, file: str) -> None:
        self.cards, self.file = cards, file
        self.latest_ns: int | None = None
        self.untimed = 0
        share = resources.current().spool_bytes // _BUFFERS
        self._waiting: dict[str, SpillBuffer] = defaultdict(lambda: SpillBuffer(cards.scratch, share))

    def add(self, events: Events, is_own: Mask | None = None) -> None:
        """`is_own` picks this process's events out of a merged trace."""
        for kind, batch in events.batches.items():
            rows = batch if is_own is None else batch.filter(is_own[ints(batch["order"])])
            if len(rows) and kind not in ("metadata", "unknown", "collective_ops"):
                self.untimed += rows["start_ns"].null_count
                self.latest_ns = max(self.latest_ns or 0, int(ints(rows["start_ns"]).max()))
            if kind == "ops":
                rows = self._add_to_host("framework_ops", rows)
                is_op = mask(rows["start_ns"].is_valid()) & (ints(rows["category"].indices) == 0)  # not a Python frame
                rows = rows.select(_LINKED).filter(is_op)
            elif kind == "calls":
                rows = self._add_to_host("api_calls", rows, level="runtime").select([*_LINKED, "correlation"])
            self._waiting[kind].add(rows)

    def count(self, kind: str) -> int:
        return self._waiting[kind].rows

    def batches(self, kind: str) -> Iterator[pa.RecordBatch]:
        """The events of a kind, for the last time."""
        return coalesce_batches(self._waiting[kind].drain())

    def read(self, kind: str, *columns: str) -> pa.Table:
        """Some columns of all events of a kind."""
        if not self.count(kind):
            return pa.table({name: pa.nulls(0) for name in columns})
        return self._waiting[kind].read(columns)

    def append(self, table: str, rows: pa.RecordBatch, **changes: Any) -> Ints:
        """Add the rows to the cards of their devices, and return their ids."""
        ids = changes["id"] if "id" in changes else self.cards.new_ids(table, len(rows))
        self.cards.append_by_device(table, ints(rows["device"]), columns_for(table, rows) | changes | {"id": ids})
        return np.asarray(ids)

    def _add_to_host(self, table: str, rows: pa.RecordBatch, **changes: Any) -> pa.RecordBatch:
        ids = self.cards.host.append(table, columns_for(table, rows) | changes)
        return rows.append_column("id", pa.array(ids))


def columns_for(table: str, rows: pa.RecordBatch) -> dict[str, Any]:
    """Those of the rows' columns that the table has."""
    known = {column.name for column in schema.table(table).columns}
    return {name: rows[name] for name in rows.column_names if name in known}
