"""The vendor's files, of synthetic and real captures, against what SQL finds in them."""

from collections import Counter

import pytest

from profetl import schema
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec
from profetl.inputs.staging import Inputs
from profetl.pipeline.discovery import discover
from profetl.readers.db import reading as db
from profetl.storage.location import Location
from tests.support.captures import RANK0, RANK1, SYNTHETIC_PROFS, folder_of, sweep
from tests.support.converting import convert, findings, rows
from tests.support.vendor_dbs import core_type, edit, query, same, tables

LEVEL1 = "pytorch/db-level1/rank1_ascend_pt"
REAL = (
    *(f"raw/910b-{name}" for name in ("add-pmu", "div-level1", "mix-contexts", "spmm-l2", "qwen")),
    *(f"expected/msprof-26.0/{name}" for name in ("310b-addcmul", "910b-div-level1")),
    "pytorch/db-level0/rank0_ascend_pt",
    "pytorch/db-level1/rank0_ascend_pt",
    LEVEL1,
)
CAPTURES = [RANK0, RANK1, *SYNTHETIC_PROFS, *sweep(*REAL)]
CARDS = [RANK1, LEVEL1]


def profile_in(folder):
    (path,) = (path for path in folder.rglob("*.db") if path.name != "analysis.db")
    return path


@pytest.mark.parametrize("capture", CAPTURES)
def test_tasks_kernels_calls_and_launches_are_the_file_s(converted, capture):
    store, path = converted(capture, "db"), profile_in(folder_of(capture))
    sql = "SELECT startNs, endNs - startNs, S(taskType), streamId, taskId, nullif(contextId, 4294967295) FROM TASK"
    same(rows(store, "tasks", "start_ns", "dur_ns", "task_type", "stream", "task_number", "context"), query(path, sql))
    sql = """SELECT startNs, S(name), S(opType), nullif(trim(S(inputShapes), '"'), ''), S(outputDataTypes),
        S(i.taskType), S(TASK.taskType), contextId FROM TASK JOIN COMPUTE_TASK_INFO i USING (globalTaskId)"""
    columns = ("start_ns", "name", "op_type", "input_shapes", "output_dtypes", "core_type")
    same(rows(store, "kernels", *columns), [(*row[:5], core_type(*row[5:])) for row in query(path, sql)])
    sql = """SELECT startNs, endNs - startNs, S(a.name), replace(e.name, 'hccl', 'communication'), globalTid >> 32,
        globalTid & 4294967295 FROM CANN_API a JOIN ENUM_API_TYPE e ON e.id = type"""
    same(rows(store, "api_calls", "start_ns", "dur_ns", "name", "level", "pid", "tid"), query(path, sql))

    starts = dict(rows(store, "api_calls", "id", "start_ns")) | dict(rows(store, "kernels", "id", "start_ns"))
    flows = rows(store, "flows", "kind", "from_id", "to_id")
    launches = [(starts[a], starts[b]) for kind, a, b in flows if kind == "HostToDevice" and b in starts]
    sql = """SELECT a.startNs, t.startNs FROM CANN_API a JOIN TASK t USING (connectionId)
        JOIN COMPUTE_TASK_INFO USING (globalTaskId)"""
    assert sorted(launches) == sorted(query(path, sql))


@pytest.mark.parametrize("capture", CAPTURES)
def test_every_row_is_converted_or_named(converted, capture):
    store, path = converted(capture, "db"), profile_in(folder_of(capture))
    theirs = Counter(tables(path))
    layers = Counter(layer for (layer,) in rows(store, "counters", "layer"))
    memory = Counter(
        row[0] for row in rows(store, "memory_samples", "kind", "component") if row != ("allocator", "APP")
    )
    values = sum(len(c) - c.null_count for c in store.read("kernel_metrics").drop_columns(["card", "rank", "id"]))
    unused = "SELECT count(*) FROM TASK_PMU_INFO WHERE S(name) GLOB 'aiv_m[at][ce][1_]*' AND value = 0"
    sql = "SELECT count(*) - count(DISTINCT globalTaskId) FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)"
    ((replays,),) = query(path, sql)  # of a graph, which share a description
    ours = {
        "TASK": store.rows("tasks"),
        "COMPUTE_TASK_INFO": store.rows("kernels") - replays,
        "TASK_PMU_INFO": values and values + query(path, unused)[0][0],
        "CANN_API": store.rows("api_calls"),
        "COMMUNICATION_OP": store.rows("collectives"),
        "COMMUNICATION_TASK_INFO": store.rows("comm_tasks"),
        "PYTORCH_API": store.rows("framework_ops"),
        "PYTORCH_CALLCHAINS": sum(s.count("\n") + 1 for (s,) in rows(store, "framework_ops", "call_stack") if s),
        "CONNECTION_IDS": len({(kind, end) for kind, end in link_ends(store)}),
        "STEP_TIME": sum(step is not None for (step,) in rows(store, "steps", "step")),
        "MEMORY_RECORD": memory["allocator"],
        "NPU_MODULE_MEM": memory["module"],
        "OP_MEMORY": store.rows("allocations"),
        "NPU_OP_MEM": 2 * sum(address is not None for (address,) in rows(store, "allocations", "address")),
        "MSTX_EVENTS": store.rows("markers"),
        "AICORE_FREQ": layers["AI Core Freq"],
        "HBM": layers["HBM"],
        "LLC": layers["LLC"] / 2,
        "NPU_MEM": layers["NPU MEM"] / 3,
        "ACC_PMU": layers["Acc PMU"] / 4,
        "SOC_BANDWIDTH_LEVEL": layers["Stars Soc Info"] / 2,
    }
    if "PYTORCH_API" not in theirs:  # with no framework, both tables come from NPU_OP_MEM
        assert ours.pop("MEMORY_RECORD") == 2 * ours.pop("OP_MEMORY") == theirs["NPU_OP_MEM"]
    if "ENUM_OVERLAP_ANALYSIS_TYPE" in theirs:
        ours["OVERLAP_ANALYSIS"] = store.rows("overlap")
    for message, count in rows(store, "diagnostics", "message", "count"):
        ours |= {table: count for table in theirs if f"the table {table} " in message or f"of {table} " in message}
    about_the_file = ("ENUM_", "STRING_IDS", "META_DATA", "SESSION_TIME_INFO", "HOST_INFO", "NPU_INFO", "RANK_DEVICE")
    assert +Counter(ours) == {name: count for name, count in theirs.items() if not name.startswith(about_the_file)}


def link_ends(store):
    """What each row of `CONNECTION_IDS` stands for: the far end of an operator's flow, or either end of the others."""
    for kind, source, target in rows(store, "flows", "kind", "from_id", "to_id"):
        if kind != "HostToDevice":
            yield from ((kind, end) for end in ((target,) if kind == "async_npu" else (source, target)))


@pytest.mark.parametrize("capture", CARDS)
def test_metrics_keep_their_values(capture, converted):
    store, path = converted(capture, "db"), profile_in(folder_of(capture))
    starts = dict(rows(store, "tasks", "id", "start_ns"))
    for theirs, ours, value in (
        ("aic_mac_time", "aic_mac_time_ns", "CAST(round(value) AS INTEGER)"),
        ("aiv_total_cycles", "aiv_total_cycles", "value"),
        ("aiv_vec_ratio", "aiv_vec_ratio", "value + 0.0"),
    ):
        sql = f"SELECT startNs, {value} FROM TASK_PMU_INFO JOIN TASK USING (globalTaskId) WHERE S(name) = '{theirs}'"
        same([(starts[task], found) for task, found in rows(store, "kernel_metrics", "id", ours)], query(path, sql))


def test_the_framework_s_rows_and_flows(converted):
    store = converted("pytorch/db-level1/rank0_ascend_pt", "db")
    ops = {row["id"]: row for row in rows(store, "framework_ops")}
    flows = rows(store, "flows", "kind", "from_id", "to_id")
    counts = Counter(kind for kind, _, _ in flows)
    # The counts that Insight left in this file's `connectionCats`.
    assert (counts["async_npu"], counts["async_task_queue"], counts["fwdbwd"]) == (191, 159, 27)
    for kind, source, target in flows:
        if kind == "async_task_queue":
            assert (ops[source]["category"], ops[target]["category"]) == ("enqueue", "dequeue")
        if kind == "fwdbwd":
            assert ops[source]["sequence_number"] == ops[target]["sequence_number"]
            assert (ops[source]["forward_tid"], ops[target]["forward_tid"]) == (None, 1)
    # This release swaps shapes and types.
    convolution = min((op for op in ops.values() if op["name"] == "aten::conv2d"), key=lambda op: op["start_ns"])
    assert convolution["input_shapes"].startswith("32,3,224,224;64,3,11,11;64;")
    assert convolution["input_dtypes"].startswith("float;float;float;")
    assert convolution["call_stack"].split("\n")[0].endswith("_conv_forward")


def test_wrappers_are_the_tasks_that_the_vendor_s_trace_omits(converted):
    wrappers = Counter(rows(converted("raw/910b-qwen", "db"), "tasks", "is_wrapper"))
    assert wrappers == {(False,): 4173, (True,): 219}
    # These have no launch of their own.
    assert rows(converted("raw/910b-spmm-l2", "db"), "tasks", "is_wrapper").count((True,)) == 21


def test_identity_steps_and_communication(converted):
    store = converted(LEVEL1, "db")
    assert rows(store, "cards", "rank", "device", "chip", "host", "pid") == [(1, 1, "Ascend910B", "ubuntu", 3136495)]
    figures = rows(store, "steps", "step", "start_ns", "computing_ns", "preparing_ns")
    assert figures == [(50, 1736410576389878870, 8915634, 17512827)]
    first = min(rows(store, "collectives", "seq", "start_ns", "comm_group", "bytes", "step", "wait_ns"))
    assert first == (0, 1736410576435164432, "17148521525495523210", 4097000 * 4, 50, 3661673)
    assert set(rows(store, "comm_tasks", "comm_group")) == {("17148521525495523210",)}


def test_analysis_db_alone_gives_steps_and_collectives(captures, tmp_path):
    path = captures / "pytorch/qwen3-4ranks/rank_2_ascend_pt/ASCEND_PROFILER_OUTPUT/analysis.db"
    store = convert(path, tmp_path, form="db")
    sql = "SELECT hccl_op_name, group_name, type = 'p2p', CAST(round(wait_time * 1e6) AS INTEGER) FROM CommAnalyzerTime"
    same(
        [(*r[:2], int(r[2]), r[3]) for r in rows(store, "collectives", "name", "comm_group", "is_p2p", "wait_ns")],
        query(path, sql),
    )
    assert store.rows("comm_links") + store.rows("comm_link_samples") == tables(path)["CommAnalyzerMatrix"]
    assert rows(store, "steps", "step", "computing_ns") == [(13, 400448260)]
    assert rows(store, "cards", "device") == query(path, "SELECT deviceId FROM StepTraceTime")


def test_unknown_tables_and_columns_are_named_and_old_spellings_are_read(copy_of, converted, tmp_path):
    folder = copy_of(LEVEL1)
    edit(
        profile_in(folder),
        """CREATE TABLE NEW_SENSOR (v); INSERT INTO NEW_SENSOR VALUES (1), (2); ALTER TABLE HBM ADD COLUMN heat;
        ALTER TABLE OP_MEMORY RENAME allocationTime TO allocation_time; ALTER TABLE TASK DROP COLUMN modelId;
        DELETE FROM TASK WHERE globalTaskId = 3;""",
    )
    store = convert(folder, tmp_path / "out", align="none")
    reported = {row[1:] for row in rows(store, "diagnostics", "code", "message", "count") if row[0].startswith("db.")}
    assert reported == {
        ("the table NEW_SENSOR is not converted", 2),
        ("these columns of HBM are not converted: heat", 104),
        ("rows of COMPUTE_TASK_INFO describe no task", 1),
        ("rows of TASK_PMU_INFO describe no task", 28),
    }
    assert rows(store, "allocations", "allocated_ns") == rows(converted(LEVEL1, "db"), "allocations", "allocated_ns")


@pytest.mark.parametrize("capture", CARDS)
def test_results_do_not_depend_on_the_working_sizes(capture, converted, tmp_path, set_sizes):
    expected = converted(capture, "db")
    set_sizes(batch_rows=64, chunk_bytes=1, spool_bytes=60_000)
    store = convert(folder_of(capture), tmp_path, form="db", align="none")
    for table in schema.TABLES:
        assert sorted(map(repr, rows(store, table))) == sorted(map(repr, rows(expected, table))), table


def test_describe_names_the_card_and_its_tables_without_reading_rows(captures, converted, tmp_path):
    (process,) = discover([InputSpec(Location.of(captures / LEVEL1))], Diagnostics(), tmp_path)
    cards = ProcessTables(tmp_path)
    described = db.describe(Inputs(process, tmp_path), cards)
    store = converted(LEVEL1, "db")
    derived = {"overlap", "cards", "captures", "diagnostics", "collective_arrivals", "stragglers"}
    assert described == {table for table in schema.TABLES if store.rows(table)} - derived
    assert [(card.device, card.info.rank, card.spools) for card in cards.devices] == [(1, 1, {})]
    assert cards.info.host == "ubuntu"
    assert not findings(store, "error")
