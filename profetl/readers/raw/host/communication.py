"""What the host says about collectives and their tasks."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import NO_ROW, Column, Ints, Positions
from profetl.columns.index import KeyIndex
from profetl.columns.keys import pair
from profetl.readers.raw.column_set import ColumnSet
from profetl.readers.raw.dictionaries import Codes
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import ALGORITHM_PHASES
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.layouts import AMOUNT, HASH, RANK, Field, Records, host_layout
from profetl.readers.raw.record_file import RecordChunk
from profetl.readers.raw.versions import fitting

OPERATOR_FIELDS: dict[str, Field] = {
    "flags": (24, "u1"), "data_type": (25, "u1"), "algorithm": (26, "<u8", HASH), "count": (34, "<i8", AMOUNT),
    "group": (42, "<u8", HASH),
}  # fmt: skip
OLD_OPERATOR_FIELDS: dict[str, Field] = {  # until November 2024
    "flags": (24, "u1"), "data_type": (25, "u1"), "phases": (26, "<u2"), "count": (28, "<i8", AMOUNT),
    "group": (36, "<u8", HASH),
}  # fmt: skip
RELAYED, RETRIED = 1, 2  # bits of `flags`
OPERATORS = (host_layout(64, **OPERATOR_FIELDS), host_layout(64, **OLD_OPERATOR_FIELDS))
TASK_FIELDS: dict[str, Field] = {
    "name": (24, "<u8", HASH), "group": (40, "<u8", HASH), "rank": (48, "<i4", RANK), "peer": (52, "<i4", RANK),
    "size": (56, "<i4", RANK), "plane": (64, "<i4"), "context": (68, "<u4"), "notify": (72, "<u8"),
    "estimate": (88, "<f8"), "bytes": (112, "<i8", AMOUNT), "data_type": (124, "<u4"), "link": (128, "<u4"),
    "transport": (132, "<u4"), "rdma_type": (136, "<u4"),
}  # fmt: skip
TASK = host_layout(256, **TASK_FIELDS)


@dataclass
class TaskDetails(ColumnSet):
    """What the host, or the AI CPU, says about communication tasks."""

    name: Codes  # such as Notify_Wait
    group: Column  # the hash of the group's name, or 0
    rank: Column  # this card's, in the group
    peer: Column
    size: Column  # of the group
    plane: Column
    notify: Column  # the id of the signal that it sends or awaits
    estimate: Column  # of its duration, in microseconds
    bytes: Ints
    data_type: Column  # these four are numbers of the HCCL enumerations in `enums`
    link: Column
    transport: Column
    rdma_type: Column


@dataclass
class OperatorDetails(ColumnSet):
    """What the host, or the AI CPU, says about collectives."""

    flags: Column  # RELAYED and RETRIED, or -1 for a collective with no record
    data_type: Column
    count: Ints  # of elements
    group: Column
    algorithm: Codes


def task_details(prof: ProfDirectory, records: Records) -> TaskDetails:
    copied = {name: records[name].copy() for name in ("group", "rank", "peer", "size", "notify", "estimate", "bytes")}
    enumerated = {
        name: np.minimum(records[name], 255).astype(np.int16)
        for name in ("data_type", "link", "transport", "rdma_type")
    }
    name = prof.texts.of_hashes(records["name"])
    return TaskDetails(name=name, plane=records["plane"].astype(np.int32), **copied, **enumerated)


def operator_details(prof: ProfDirectory, records: Records) -> OperatorDetails:
    return OperatorDetails(
        flags=records["flags"].astype(np.int16),
        data_type=records["data_type"].astype(np.int16),
        count=records["count"].copy(),
        group=records["group"].copy(),
        algorithm=_algorithms(prof, records),
    )


def _algorithms(prof: ProfDirectory, records: Records) -> Codes:
    if "algorithm" in (records.dtype.names or ()):
        return prof.texts.of_hashes(records["algorithm"])
    phases = records["phases"]
    return prof.texts.of_numbers(phases, {number: _phases_named(number) for number in np.unique(phases).tolist()})


def _phases_named(number: int) -> str:
    """Four bits for each phase, from the lowest up to the first that is 0: 0x21 is MESH-RING."""
    phases = takewhile(bool, (number >> shift & 15 for shift in (0, 4, 8, 12)))
    return "-".join(ALGORITHM_PHASES.get(phase, str(phase)) for phase in phases) or ALGORITHM_PHASES[0]


class Communication:
    """A collective's record lies in its node call, and a task's in a communication call within that."""

    def __init__(self, prof: ProfDirectory, calls: Calls) -> None:
        task_keys, nodes = [], []

        def of_tasks(chunk: RecordChunk) -> TaskDetails:
            call = calls.communication.find(chunk.records["thread"], chunk.records["time"])
            task_keys.append(pair(call, chunk.records["context"]))
            return task_details(prof, chunk.records)

        def of_operators(chunk: RecordChunk) -> OperatorDetails:
            nodes.append(calls.nodes.find(chunk.records["thread"], chunk.records["time"], outer=True))
            return operator_details(prof, chunk.records)

        file = prof.host.file("hccl_info")
        self._tasks = file.decode(TASK, of_tasks).with_sentinel()
        self._has_lost_tasks = file.integrity(TASK).is_incomplete
        file = prof.host.file("hccl_op_info")
        self._operators = file.decode(fitting(file, OPERATORS, prof.texts), of_operators).with_sentinel()
        self._by_call, self._by_node = KeyIndex(np.concatenate(task_keys)), KeyIndex(np.concatenate(nodes))

    def of_nodes(self, node: Positions) -> OperatorDetails:
        return self._operators.take(self._by_node.first(node))

    def of_tasks(self, call: Positions, context: Column, nth: Positions, launched: Positions) -> TaskDetails:
        """The details of tasks that are each the `nth` of `launched` launches in their communication call."""
        is_subtask = context >= 0
        keys = pair(call, np.where(is_subtask, context.astype(np.int64), NO_ID))
        records = self._by_call.count(keys)
        # A lone record serves all of a call's launches, unless it may be the one that is left of several.
        is_shared = (records == 1) & (is_subtask | (not self._has_lost_tasks))
        has_one_each = records == launched
        found = self._by_call.nth(keys, np.where(is_shared, 0, nth))
        return self._tasks.take(np.where(is_shared | has_one_each, found, NO_ROW))
