"""CANN's calls, the framework's operators, markers, and calls to the operating system."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import DEVICE_MARKER, FRAME, OP, OS_RUNTIME, QUEUE
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Mask, distinct, ints, mask, nullable, plain
from profetl.writers.insight.db.connections import Connections
from profetl.writers.insight.db.profile import Profile, span
from profetl.writers.insight.db.source import CardSource

_ACL = 20000
_ENQUEUE = "Enqueue"  # with any other name, Insight takes the queue's flows for those from forward to backward


def write_calls(source: CardSource, profile: Profile, connections: Connections) -> None:
    for rows in source.batches("api_calls", ["id", "name", "level", "pid", "tid"]):
        columns = {"type": profile.enum("ENUM_API_TYPE", rows["level"], _ACL), "name": profile.strings(rows["name"])}
        columns |= {"globalTid": profile.threads(rows), "connectionId": connections.of(ints(rows["id"]))}
        profile.insert("CANN_API", span(rows) | columns)


def write_framework(source: CardSource, profile: Profile, connections: Connections) -> None:
    chains = 0
    for batch in source.batches("framework_ops"):
        is_collection = _is(batch["category"], "GC")
        collections, rows = batch.filter(is_collection), batch.filter(~is_collection)
        profile.insert("GC_RECORD", span(collections) | {"globalTid": profile.threads(collections)})

        is_enqueue, is_frame = _is(rows["category"], "enqueue"), _is(rows["category"], "python_function")
        kind = np.select([is_enqueue | _is(rows["category"], "dequeue"), is_frame], [QUEUE, FRAME], OP)
        name, enqueue = profile.strings(rows["name"]), profile.string(_ENQUEUE)
        source.left_out["operator names in the names of enqueues"] += int((is_enqueue & (name != enqueue)).sum())
        chain, stacks = distinct(rows["call_stack"])
        columns = {
            "type": kind,
            "name": np.where(is_enqueue, enqueue, name),
            "globalTid": profile.threads(rows),
            "connectionId": nullable(connections.link_of(ints(rows["id"]))),
            "sequenceNumber": pa.array(ints(rows["sequence_number"]), mask=kind != OP),
            "fwdThreadId": pa.array(ints(rows["forward_tid"], 0), mask=kind != OP),
            "inputDtypes": profile.strings_or_null(rows["input_dtypes"]),
            "inputShapes": profile.strings_or_null(rows["input_shapes"]),
            "callchainId": pc.add(chain.cast(pa.int64()), chains),
        }
        profile.insert("PYTORCH_API", span(rows) | columns)

        used = pc.unique(chain).drop_null()
        frames = pc.split_pattern(stacks.take(used), "\n")
        owner = ints(pc.list_parent_indices(frames))
        columns = {"id": ints(used)[owner] + chains, "stack": profile.strings(frames.flatten())}
        profile.insert(
            "PYTORCH_CALLCHAINS", columns | {"stackDepth": np.arange(len(owner)) - ints(frames.offsets)[owner]}
        )
        chains += len(stacks)
    profile.insert("CONNECTION_IDS", connections.of_ops)
    if "PYTORCH_API" in profile.db.tables:
        profile.db.create("CONNECTION_IDS")


def write_markers(source: CardSource, profile: Profile, connections: Connections) -> None:
    """A marker on a stream is written as a task, which Insight names after the host's marker of its connection."""
    task_number = len(connections.tasks)
    for batch in source.batches("markers"):
        connection, is_on_host = connections.of(ints(batch["id"])), mask(batch["stream"].is_null())
        rows = batch.filter(is_on_host)
        category = pc.struct_field(pc.extract_regex(plain(rows["extra"]), r'"category": ?(?P<n>\d{1,10})\b'), "n")
        columns = {
            "eventType": profile.enum("ENUM_MSTX_EVENT_TYPE", rows["kind"], 2),
            "rangeId": NO_ID,
            "category": ints(category, NO_ID),
            "message": profile.strings(rows["name"]),
            "domainId": profile.strings(rows["domain"]),
            "connectionId": connection[is_on_host],
        }
        threads = dict.fromkeys(("globalTid", "endGlobalTid"), profile.threads(rows))
        profile.insert("MSTX_EVENTS", span(rows) | columns | threads)

        is_linked = ~is_on_host & (connection >= 0)
        source.left_out["markers on a stream that no marker on the host names"] += int((~is_on_host & ~is_linked).sum())
        rows = batch.filter(is_linked)
        columns = {
            "connectionId": connection[is_linked],
            "globalTaskId": np.arange(len(rows)) + task_number,
            "globalPid": profile.pid,
            "taskType": profile.string(DEVICE_MARKER),
            "streamId": rows["stream"],
        }
        profile.insert("TASK", span(rows) | columns | dict.fromkeys(("contextId", "taskId", "modelId"), NO_ID))
        task_number += len(rows)


def write_events(source: CardSource, profile: Profile) -> None:
    for batch in source.batches("events", ["layer", "lane", "name"]):
        for counted in pc.value_counts(plain(batch["layer"])).to_pylist():
            if counted["values"] != OS_RUNTIME and source.shows(counted["values"]):
                source.left_out[f"slices of the layer {counted['values']}"] += counted["counts"]
        rows = batch.filter(_is(batch["layer"], OS_RUNTIME) & source.shows(OS_RUNTIME))
        tid = ints(pc.struct_field(pc.extract_regex(plain(rows["lane"]), r"(?P<n>\d{1,10})$"), "n"), 0)
        columns = {"name": profile.strings(rows["name"]), "globalTid": profile.pid << 32 | tid & NO_ID}
        profile.insert("OSRT_API", span(rows) | columns)


def _is(column: pa.Array, text: str) -> Mask:
    codes, texts = distinct(column)
    return mask(pc.equal(texts, text).take(codes))
