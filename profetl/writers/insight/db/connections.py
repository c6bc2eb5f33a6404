"""This form stores no flows. Rows that a flow joins get one `connectionId` instead."""

from collections import defaultdict

import numpy as np
import pyarrow.compute as pc

from profetl import resources
from profetl.columns.arrays import Ints, distinct, ints, mask
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather
from profetl.writers.insight.db.source import CardSource

_FROM_CALLS, _FROM_MARKERS, _FROM_OPS = "HostToDevice", "MsTx", "async_npu"
_BETWEEN_OPS = ("async_task_queue", "fwdbwd")


class Connections:
    def __init__(self, source: CardSource) -> None:
        (tasks,), (collectives,), (calls,) = (source.integers(t, "id") for t in ("tasks", "collectives", "api_calls"))
        markers, streams = source.integers("markers", "id", "stream")
        self.tasks, self.collectives = KeyIndex(tasks), KeyIndex(collectives)
        self._ids = np.concatenate([calls, markers, tasks, collectives])  # too many for an `KeyIndex`
        self._ids.sort()
        self._issued = 0
        self._connection = np.full(len(self._ids), -1)
        for first in range(0, len(calls), resources.current().batch_rows):
            self._open(calls[first : first + resources.current().batch_rows])
        self._open(markers[streams < 0])
        del calls

        flows = _by_kind(source)
        for kind in (_FROM_CALLS, _FROM_MARKERS):
            sources, targets = flows[kind]
            connection, row = self.of(sources), self._place(targets)
            is_whole = (connection >= 0) & (row >= 0)
            self._connection[row[is_whole]] = connection[is_whole]
        # A collective's tasks find it through its connection, and so does an operator its work.
        ops = KeyIndex(*source.integers("framework_ops", "id"))
        sources, targets = flows[_FROM_OPS]
        is_whole = (ops.place(sources) >= 0) & (self._place(targets) >= 0)
        self._open(np.union1d(collectives, targets[is_whole]))
        ends = [(sources[is_whole], self.of(targets[is_whole]))]
        for sources, targets in map(flows.__getitem__, _BETWEEN_OPS):
            is_whole = (ops.place(sources) >= 0) & (ops.place(targets) >= 0)
            distinct_sources, source_number = np.unique(sources[is_whole], return_inverse=True)
            connection = self._new(len(distinct_sources))
            ends += [(distinct_sources, connection), (targets[is_whole], connection[source_number])]
        op, connection = (np.concatenate(column) for column in zip(*ends, strict=True))
        order = np.lexsort((connection, op))
        op, connection = op[order], connection[order]
        is_new = (np.diff(op, prepend=-1) != 0) | (np.diff(connection, prepend=-1) != 0)
        self._linked_ops = KeyIndex(op)
        self.of_ops = {"id": self._linked_ops.place(op[is_new]), "connectionId": connection[is_new]}

    def of(self, ids: Ints) -> Ints:
        """The connection of calls, markers, tasks or collectives, or -1."""
        return gather(self._connection, self._place(ids))

    def link_of(self, ops: Ints) -> Ints:
        """Each operator's id in `of_ops`, which is the table `CONNECTION_IDS`, or -1."""
        return self._linked_ops.place(ops)

    def _place(self, ids: Ints) -> Ints:
        found = np.searchsorted(self._ids, ids, "right") - 1
        return np.where(gather(self._ids, found) == ids, found, -1)

    def _open(self, ids: Ints) -> None:
        """Give those that have none a connection of their own."""
        row = self._place(ids)
        row = row[self._connection[row] < 0]
        self._connection[row] = self._new(len(row))

    def _new(self, count: int) -> Ints:
        self._issued += count
        return np.arange(self._issued - count, self._issued) + 1


def _by_kind(source: CardSource) -> dict[str, tuple[Ints, Ints]]:
    kinds = (_FROM_CALLS, _FROM_MARKERS, _FROM_OPS, *_BETWEEN_OPS)
    parts: dict[str, list[Ints]] = defaultdict(lambda: [np.empty((2, 0), np.int64)])
    for batch in source.batches("flows", ["kind", "from_id", "to_id"]):
        codes, names = distinct(batch["kind"])
        ends = np.stack([ints(batch["from_id"]), ints(batch["to_id"])])
        for code, name in enumerate(names.to_pylist()):
            chosen = mask(pc.equal(codes, code))
            if name in kinds:
                parts[name].append(ends[:, chosen])
            else:
                source.left_out[f"flows of the kind {name}"] += int(chosen.sum())
    joined = {kind: np.concatenate(parts[kind], axis=1) for kind in kinds}
    return {kind: (ends[0], ends[1]) for kind, ends in joined.items()}
