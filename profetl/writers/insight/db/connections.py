"""The db form stores no flows. Rows that a flow joins get one `connectionId` instead.

    flow                                      written as
    HostToDevice   call A -> task T           A and T have connection 1
    async_npu      operator O -> task T       `CONNECTION_IDS` lists connection 1 for O
    fwdbwd         operator O -> operator P   `CONNECTION_IDS` lists a new connection 2 for both O and P

A call, marker, task or collective has one connection at most. An operator may have several.
"""

from collections import defaultdict

import numpy as np
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, distinct, ints, mask
from profetl.columns.index import IdIndex, KeyIndex
from profetl.columns.joins import gather
from profetl.writers.insight.db.source import CardSource

_CONNECTED = ("api_calls", "markers", "tasks", "collectives")
_FROM_CALLS, _FROM_MARKERS, _FROM_OPS = "HostToDevice", "MsTx", "async_npu"
_BETWEEN_OPS = ("async_task_queue", "fwdbwd")


class Connections:
    def __init__(self, source: CardSource) -> None:
        self.tasks, self.collectives = IdIndex(source.ids("tasks")), IdIndex(source.ids("collectives"))
        self._index = IdIndex(ids for table in _CONNECTED for ids in source.ids(table))
        self._connection = np.full(len(self._index), -1, np.int32)
        self._issued = 0
        for calls in source.ids("api_calls"):
            self._ensure_connection(calls)
        markers, streams = source.integers("markers", "id", "stream")
        self._ensure_connection(markers[streams < 0])  # those on the host

        flows = _by_kind(source)
        for kind in (_FROM_CALLS, _FROM_MARKERS):
            self._pass_on(*flows.pop(kind))
        (collectives,) = source.integers("collectives", "id")
        op, connection = self._of_operators(IdIndex(source.ids("framework_ops")), flows, collectives)
        self._linked_ops = KeyIndex(op)
        self.of_ops = {"id": self._linked_ops.place(op), "connectionId": connection}

    def of(self, ids: Ints) -> Ints:
        """The connection of calls, markers, tasks or collectives, or -1."""
        return gather(self._connection, self._index.rows(ids)).astype(np.int64)

    def link_of(self, ops: Ints) -> Ints:
        """Each operator's id in `of_ops`, which is the table `CONNECTION_IDS`, or -1."""
        return self._linked_ops.place(ops)

    def _pass_on(self, sources: Ints, targets: Ints) -> None:
        """Each target takes its source's connection, if both are written."""
        connection, row = self.of(sources), self._index.rows(targets)
        has_both_ends = (connection >= 0) & (row >= 0)
        self._connection[row[has_both_ends]] = connection[has_both_ends]

    def _of_operators(self, ops: IdIndex, flows: dict[str, tuple[Ints, Ints]], collectives: Ints) -> tuple[Ints, Ints]:
        """The distinct pairs of an operator and a connection, sorted."""
        sources, targets = flows[_FROM_OPS]
        has_both_ends = (ops.rows(sources) >= 0) & (self._index.rows(targets) >= 0)
        # A collective's tasks find it through its connection, and so does an operator its work.
        self._ensure_connection(np.union1d(collectives, targets[has_both_ends]))
        pairs = [(sources[has_both_ends], self.of(targets[has_both_ends]))]
        for kind in _BETWEEN_OPS:
            sources, targets = flows[kind]
            has_both_ends = (ops.rows(sources) >= 0) & (ops.rows(targets) >= 0)
            distinct_sources, source_number = np.unique(sources[has_both_ends], return_inverse=True)
            connection = self._issue(len(distinct_sources))
            pairs += [(distinct_sources, connection), (targets[has_both_ends], connection[source_number])]
        op, connection = (np.concatenate(column) for column in zip(*pairs, strict=True))
        order = np.lexsort((connection, op))
        op, connection = op[order], connection[order]
        is_new = (np.diff(op, prepend=-1) != 0) | (np.diff(connection, prepend=-1) != 0)
        return op[is_new], connection[is_new]

    def _ensure_connection(self, ids: Ints) -> None:
        """Give those that have none a connection of their own."""
        row = self._index.rows(ids)
        row = row[self._connection[row] < 0]
        self._connection[row] = self._issue(len(row))

    def _issue(self, count: int) -> Ints:
        """New connections, numbered from 1."""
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
