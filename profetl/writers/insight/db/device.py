"""Tasks, and what describes them: kernels, their metrics, and collectives. A task's place is its `globalTaskId`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import KERNEL_TEXTS, NO_NOTIFY, NOT_AVAILABLE
from profetl.ascend.ids import NO_ID
from profetl.ascend.metrics import from_db
from profetl.ascend.traces import OVERLAP_NAMES
from profetl.columns.arrays import Ints, distinct, ints, mask, plain
from profetl.columns.joins import gather
from profetl.writers.insight.db.connections import Connections
from profetl.writers.insight.db.profile import Profile, span
from profetl.writers.insight.db.source import CardSource
from profetl.writers.insight.metrics import metric_columns


def write_tasks(source: CardSource, profile: Profile, connections: Connections) -> None:
    parent = np.full(len(connections.tasks), -1, np.int32)  # the connection of a task's collective
    for rows, task in _describing(source, connections, "comm_tasks", ["id", "collective_id"]):
        parent[task] = connections.of(ints(rows["collective_id"]))
    names = ["id", "name", "task_type", "context", "stream", "task_number", "model", "bytes", "direction"]
    for rows, task in _describing(source, connections, "tasks", names):
        columns = {
            "connectionId": np.where(parent[task] >= 0, parent[task], connections.of(ints(rows["id"]))),
            "globalTaskId": task,
            "globalPid": profile.pid,
            "taskType": profile.strings(_or(rows["task_type"], rows["name"])),
            "contextId": ints(rows["context"], NO_ID),
            "streamId": ints(rows["stream"], NO_ID),
            "taskId": ints(rows["task_number"], NO_ID),
            "modelId": ints(rows["model"], NO_ID),
        }
        profile.insert("TASK", span(rows) | columns)
        if (is_copy := mask(rows["bytes"].is_valid()) | mask(rows["direction"].is_valid())).any():
            copies = rows.filter(is_copy)
            direction = profile.enum("ENUM_MEMCPY_OPERATION", copies["direction"])
            columns = {"globalTaskId": task[is_copy], "size": copies["bytes"], "memcpyOperation": direction}
            profile.insert("MEMCPY_INFO", columns)


def write_kernels(source: CardSource, profile: Profile, connections: Connections) -> None:
    for rows, task in _describing(source, connections, "kernels"):
        columns: dict[str, Any] = {
            theirs: profile.strings(rows[ours], '"{}"'.format if theirs.endswith("Shapes") else str)
            for theirs, ours in KERNEL_TEXTS.items()
        }
        columns |= {
            "globalTaskId": task,
            "blockNum": ints(rows["block_num"], 0),
            "mixBlockNum": ints(rows["mix_block_num"], 0),
            "hf32Eligible": profile.strings(pc.if_else(rows["hf32_eligible"], "YES", "NO")),
        }
        profile.insert(
            "COMPUTE_TASK_INFO", columns | dict.fromkeys(("gridDim", "blockDim"), profile.string(NOT_AVAILABLE))
        )


def write_metrics(source: CardSource, profile: Profile, connections: Connections) -> None:
    names = source.store.filled_columns("kernel_metrics", source.card, metric_columns())
    for rows, task in _describing(source, connections, "kernel_metrics", ["id", *names]):
        complete = []
        for name in names:
            if (values := rows[name]).null_count == len(rows):
                continue
            theirs = re.sub("_(ns|bytes|bytes_per_s)$", "", name)
            if (known := from_db(theirs)) and known.scale != 1:
                values = pc.divide(values.cast(pa.float64(), safe=False), known.scale)
            metric = profile.string(theirs)
            if values.null_count:
                chosen = task[mask(values.is_valid())]
                profile.insert("TASK_PMU_INFO", {"globalTaskId": chosen, "name": metric, "value": values.drop_null()})
            else:
                complete.append({"globalTaskId": task, "name": metric, "value": values})
        if complete:
            profile.db.insert("TASK_PMU_INFO", *complete)


def write_communication(source: CardSource, profile: Profile, connections: Connections) -> None:
    groups = source.store.read("comm_groups", ["comm_group", "name", "size"], source.card).to_pylist()
    names = {group["comm_group"]: group["name"] for group in groups if group["name"]}
    sizes = {group["comm_group"]: group["size"] for group in groups}

    def group_names(hashes: pa.Array) -> Ints:
        return profile.strings(hashes, lambda group: names.get(group, group))

    op_names = np.full(len(connections.collectives), -1)
    for rows in source.batches("collectives"):
        op = connections.collectives.rows(ints(rows["id"]))
        op_names[op] = profile.strings(rows["name"])
        codes, hashes = distinct(rows["comm_group"])
        columns: dict[str, Any] = {
            "opName": op_names[op],
            "connectionId": connections.of(ints(rows["id"])),
            "groupName": group_names(rows["comm_group"]),
            "opId": op + 1,
            "relay": rows["is_relayed"].cast(pa.int64()),
            "retry": rows["is_retried"].cast(pa.int64()),
            "dataType": profile.enum("ENUM_HCCL_DATA_TYPE", rows["data_type"]),
            "algType": profile.strings(rows["algorithm"]),
            "count": rows["element_count"],
            "opType": profile.strings(rows["op_type"]),
            "rankSize": pa.array(map(sizes.get, hashes.to_pylist()), pa.int64()).take(codes),
        }
        profile.insert("COMMUNICATION_OP", span(rows) | columns)

    for rows, task in _describing(source, connections, "comm_tasks"):
        op = connections.collectives.rows(ints(rows["collective_id"]))
        size, duration = ints(rows["bytes"]), ints(rows["dur_ns"], 0)
        columns = {
            "name": gather(op_names, op, profile.string(NOT_AVAILABLE)),
            "globalTaskId": task,
            "taskType": profile.strings(rows["name"]),
            "planeId": ints(rows["plane"], NO_ID),
            "groupName": group_names(rows["comm_group"]),
            "notifyId": _notifications(rows["notify_number"]),
            "rdmaType": profile.enum("ENUM_HCCL_RDMA_TYPE", rows["rdma_type"]),
            "srcRank": ints(rows["src_group_rank"], NO_ID),
            "dstRank": ints(rows["dst_group_rank"], NO_ID),
            "transportType": profile.enum("ENUM_HCCL_TRANSPORT_TYPE", rows["transport"]),
            "size": size,
            "dataType": profile.enum("ENUM_HCCL_DATA_TYPE", rows["data_type"]),
            "linkType": profile.enum("ENUM_HCCL_LINK_TYPE", rows["link"]),
            "opId": op + 1,
            "isMaster": rows["is_master"].cast(pa.int64()),
            "bandwidth": np.divide(np.maximum(size, 0) * 1e9, duration, out=np.zeros(len(rows)), where=duration > 0),
        }
        profile.insert("COMMUNICATION_TASK_INFO", columns)


def write_overlap_and_steps(source: CardSource, profile: Profile) -> None:
    for rows in source.batches("overlap", ["name"]):
        kind = pc.index_in(plain(rows["name"]), pa.array(OVERLAP_NAMES))
        profile.insert("OVERLAP_ANALYSIS", span(rows) | {"type": kind})
    for batch in source.batches("steps", ["step", "model"]):
        rows = batch.filter(batch["step"].is_valid())
        is_iteration = mask(rows["model"].is_valid())
        if not is_iteration.all():
            source.left_out["iterations of a graph within the host's steps"] += int(is_iteration.sum())
            rows = rows.filter(~is_iteration)
        profile.insert("STEP_TIME", span(rows) | {"id": rows["step"]})


def _describing(
    source: CardSource, connections: Connections, table: str, columns: list[str] | None = None
) -> Iterator[tuple[pa.RecordBatch, Ints]]:
    """The rows whose task is written, with its place."""
    for rows in source.batches(table, columns):
        task = connections.tasks.rows(ints(rows["id"]))
        if task.min() < 0:
            rows, task = rows.filter(task >= 0), task[task >= 0]
        yield rows, task


def _or(texts: pa.Array, others: pa.Array) -> pa.Array:
    return pc.coalesce(plain(texts), plain(others)) if texts.null_count else texts


def _notifications(numbers: pa.Array) -> Ints:
    """They are unsigned, and SQLite's integers are not."""
    codes, texts = distinct(numbers)
    values = [int(text) % 2**64 if text.isdecimal() and len(text) < 21 else NO_NOTIFY for text in texts.to_pylist()]
    return np.array([*values, NO_NOTIFY], np.uint64).view(np.int64)[ints(codes)]
