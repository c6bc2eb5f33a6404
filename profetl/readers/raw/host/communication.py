"""What the host says about collectives and their tasks."""

import numpy as np

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Column, Ints, Positions
from profetl.columns.index import KeyIndex
from profetl.columns.keys import pair
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.layouts import Field, Records, host_layout
from profetl.readers.raw.record_file import Fields, RecordChunk, padded

OPERATOR_FIELDS: dict[str, Field] = {
    "flags": (24, "u1"), "data_type": (25, "u1"), "algorithm": (26, "<u8"), "count": (34, "<i8"), "group": (42, "<u8"),
}  # fmt: skip
OPERATOR = host_layout(64, **OPERATOR_FIELDS)
TASK = host_layout(
    256, name=(24, "<u8"), group=(40, "<u8"), rank=(48, "<i4"), peer=(52, "<i4"), size=(56, "<i4"), plane=(64, "<i4"),
    context=(68, "<u4"), notify=(72, "<u8"), estimate=(88, "<f8"), bytes=(112, "<i8"), data_type=(124, "<u4"),
    link=(128, "<u4"), transport=(132, "<u4"), rdma_type=(136, "<u4"),
)  # fmt: skip


def task_details(prof: ProfDirectory, records: Records) -> Fields:
    """The fields that the host's and the AI CPU's records of a communication task share."""
    details = {name: records[name].copy() for name in ("group", "rank", "peer", "size", "notify", "estimate", "bytes")}
    details |= {
        name: np.minimum(records[name], 255).astype(np.int16)
        for name in ("data_type", "link", "transport", "rdma_type")
    }
    return details | {"name": prof.texts.of_hashes(records["name"]), "plane": records["plane"].astype(np.int32)}


def operator_details(prof: ProfDirectory, records: Records) -> Fields:
    details = {name: records[name].astype(np.int16) for name in ("flags", "data_type")}
    details |= {name: records[name].copy() for name in ("count", "group")}
    return details | {"algorithm": prof.texts.of_hashes(records["algorithm"])}


class Communication:
    """`tasks` and `operators` each have a last row for position -1."""

    def __init__(self, prof: ProfDirectory, calls: Calls) -> None:
        def task(chunk: RecordChunk) -> Fields:
            call = calls.communication.find(chunk.records["thread"], chunk.records["time"])
            return task_details(prof, chunk.records) | {"key": pair(call, chunk.records["context"])}

        def operator(chunk: RecordChunk) -> Fields:
            node = calls.nodes.find(chunk.records["thread"], chunk.records["time"], outer=True)
            return operator_details(prof, chunk.records) | {"node": node}

        self._file = prof.host.file("hccl_info")
        self.tasks = self._file.gather(TASK, task)
        self.operators = prof.host.file("hccl_op_info").gather(OPERATOR, operator)
        self._by_call, self.operator_of = (
            KeyIndex(self.tasks.pop("key")),
            KeyIndex(self.operators.pop("node")).first,
        )
        padded(self.tasks)
        padded(self.operators)

    def task_of(self, call: Positions, context: Column, nth: Positions, launched: Positions) -> Ints:
        """The record of a task that is the `nth` of `launched` under one communication call."""
        keys = pair(call, context.astype(np.int64) & NO_ID)
        count = self._by_call.count(keys)
        is_shared = (count == 1) & ((context >= 0) | (not self._file.is_incomplete))
        return np.where(is_shared | (count == launched), self._by_call.nth(keys, np.where(is_shared, 0, nth)), -1)
