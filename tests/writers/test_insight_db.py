"""Insight's db form: against the vendor's own files, read back, and in the vendor's programs."""

import os
import shutil
from collections import Counter
from functools import cache

import pytest

from profetl import schema, writers
from profetl.dataset.selection import Selection
from tests.readers.raw_samples.conftest import sampled_export
from tests.support.captures import MSPROF, PYTORCH, folder_of, sweep
from tests.support.converting import convert, rows
from tests.support.datasets import T0, dataset, row_id
from tests.support.vendor_dbs import edit, query, same, tables

DB, TEXT, RAW = "pytorch/db-level1", "pytorch/text-level1", "raw/910b-div-level1"


def export(store, folder, **options):
    """Returns the folder to import, and the findings."""
    (scratch := folder / "scratch").mkdir(parents=True)
    pieces = writers.plan("insight-db", store, writers.Options(**options))
    return folder / "insight-db", [finding for piece in pieces for finding in piece(store, folder, scratch)]


def profile(folder, rank=0):
    return folder / f"rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_{rank}.db"


@pytest.fixture(scope="module")
def exported(converted, tmp_path_factory):
    return cache(lambda *capture: export(converted(*capture), tmp_path_factory.mktemp("exported"))[0])


def enum(table, column):
    """The name of a number, by the file's own table. Releases differ in one name, and in their word for none."""
    return f"(SELECT replace(name, 'hccl', 'communication') FROM ENUM_{table} WHERE id = {column} AND id < 60000)"


TASK = "TASK t JOIN {} i USING (globalTaskId)"
CANN = {
    "TASK": "startNs, endNs, deviceId, globalPid, S(taskType), contextId, streamId, taskId, modelId FROM TASK",
    "CANN_API": f"startNs, endNs, {enum('API_TYPE', 'type')}, globalTid, S(name) FROM CANN_API",
    "COMPUTE_TASK_INFO": """startNs, S(name), S(i.taskType), S(opType), S(inputFormats), S(inputDataTypes),
        nullif(S(inputShapes), '""'), S(outputFormats), S(outputDataTypes), nullif(S(outputShapes), '""') FROM """
    + TASK.format("COMPUTE_TASK_INFO"),
    "TASK_PMU_INFO": "startNs, S(name), rounded(value, iif(S(name) LIKE '%time', 0, 6)) FROM "
    + TASK.format("TASK_PMU_INFO")
    + " WHERE S(name) NOT GLOB 'aiv_m[at][ce][1_]*' AND S(name) GLOB 'ai[cv]_*'",
    "launches": "a.startNs, t.startNs FROM CANN_API a JOIN TASK t USING (connectionId)",
    "AICORE_FREQ": "deviceId, timestampNs, freq FROM AICORE_FREQ",
    "NPU_INFO": "* FROM NPU_INFO",
    "HOST_INFO": "* FROM HOST_INFO",
}
LINKED = "PYTORCH_API {0} JOIN CONNECTION_IDS {0}c ON {0}c.id = {0}.connectionId"
FRAMEWORK = {
    "PYTORCH_API": """startNs, endNs, globalTid, iif(S(name) GLOB 'Enqueue@*', 'Enqueue', S(name)), sequenceNumber,
        fwdThreadId, type FROM PYTORCH_API""",  # Insight knows an enqueue only by the bare word
    "stacks": "startNs, S(stack), stackDepth FROM PYTORCH_API JOIN PYTORCH_CALLCHAINS c ON c.id = callchainId",
    "to the device": f"a.startNs, t.startNs FROM {LINKED.format('a')} JOIN TASK t ON t.connectionId = ac.connectionId",
    "between operators": f"""a.startNs, b.startNs FROM {LINKED.format("a")}, {LINKED.format("b")}
        WHERE ac.connectionId = bc.connectionId AND a.startNs < b.startNs""",
    "COMMUNICATION_OP": f"""S(opName), startNs, endNs, S(groupName), relay, retry, {enum("HCCL_DATA_TYPE", "dataType")},
        S(algType), count, S(opType) FROM COMMUNICATION_OP""",
    "COMMUNICATION_TASK_INFO": f"""t.startNs, S(i.name), S(i.taskType), planeId, S(i.groupName),
        nullif(nullif(notifyId, -1), {2**63 - 1}), srcRank,
        dstRank, size, {enum("HCCL_LINK_TYPE", "linkType")}, {enum("HCCL_TRANSPORT_TYPE", "transportType")}, S(opName),
        t.connectionId = o.connectionId FROM {TASK.format("COMMUNICATION_TASK_INFO")}
        JOIN COMMUNICATION_OP o USING (opId)""",
    "MEMORY_RECORD": "S(component), timestamp, totalAllocated, totalReserved, totalActive, deviceId FROM MEMORY_RECORD",
    "OP_MEMORY": "S(name), size, allocationTime, releaseTime, activeDuration, releaseTotalActive FROM OP_MEMORY",
    "NPU_OP_MEM": "S(operatorName), addr, S(type), size, timestampNs, totalAllocate, totalReserve FROM NPU_OP_MEM",
    "NPU_MODULE_MEM": f"{enum('MODULE', 'moduleId')}, timestampNs, totalReserved FROM NPU_MODULE_MEM",
    "NPU_MEM": "S(type), ddr, hbm, timestampNs FROM NPU_MEM",
    "HBM": "timestampNs, bandwidth, hbmId, S(type) FROM HBM",
    "LLC": "llcId, timestampNs, round(hitRate, 9), throughput, S(mode) FROM LLC",
    **{name: f"* FROM {name}" for name in ("ACC_PMU", "SOC_BANDWIDTH_LEVEL", "STEP_TIME", "RANK_DEVICE_MAP")},
}


@pytest.mark.parametrize("what", CANN | FRAMEWORK)
@pytest.mark.parametrize("capture", [PYTORCH, *sweep(DB)])
def test_from_a_db_the_tables_are_the_vendor_s(capture, exported, what):
    sql = "SELECT " + (CANN | FRAMEWORK)[what]
    same(query(profile(exported(capture, "db"), 1), sql), query(profile(folder_of(capture), 1), sql))


@pytest.mark.extended
@pytest.mark.parametrize("what", CANN)
def test_from_raw_data_the_tables_are_those_of_msprof_26(captures, exported, what):
    theirs, sql = captures / "expected/msprof-26.0/910b-div-level1/msprof.db", "SELECT " + CANN[what]
    same(query(profile(exported(RAW, "raw")), sql), query(theirs, sql))


# The vendor stamps samples through a double, repeats frequencies, and writes unknown values as 0. Its db links the
# outer of two backward operators, and its trace the inner.
UNLIKE_RAW = ("NPU_MEM", "HBM", "LLC", "AICORE_FREQ", "MEMORY_RECORD", "between operators")


@pytest.mark.parametrize("what", [what for what in CANN | FRAMEWORK if what not in UNLIKE_RAW])
def test_from_raw_data_the_tables_are_torch_npu_s(exported, what):
    sql = "SELECT " + (CANN | FRAMEWORK)[what]
    same(query(profile(exported(PYTORCH, "raw"), 1), sql), query(profile(folder_of(PYTORCH), 1), sql))


def test_columns_are_declared_as_the_vendor_declares_them(captures, exported):
    ours = profile(exported(DB), 1)
    newest = captures / "expected/msprof-26.0/910b-div-level1/msprof.db"
    assert tables(ours).keys() >= tables(profile(captures / DB, 1)).keys() | tables(newest).keys()
    for table in tables(newest):
        assert query(ours, f"PRAGMA table_info({table})") == query(newest, f"PRAGMA table_info({table})")
    assert query(ours, "PRAGMA integrity_check") == [("ok",)]


IDENTITY = {"card", "id", "extra", "task_batch", "family", "item", "kernel_name", "estimated_ns", "is_replayed"}
IDENTITY |= {"gap_ns"}  # the file has none, so it is derived again
TIMED = ("tasks", "kernels", "api_calls", "framework_ops", "collectives", "comm_tasks", "overlap", "steps", "markers")
UNTIMED = ("kernel_metrics", "comm_transfers", "comm_packets", "comm_links", "comm_link_samples", "memory_samples")


def assert_round_trip(store, folder, out, new_flows=0):
    """Rows are compared in the columns that had values, with the times of what a reference points at in its place."""
    again = convert(folder, out, align="none")
    times = {
        one: {row[:2]: row[2:] for table in TIMED for row in rows(one, table, "card", "id", "start_ns", "dur_ns")}
        for one in (store, again)
    }

    def content(one, table, names):
        found = one.read(table, ["card", *names]).to_pydict()
        for name in names:
            if name == "id" or name.endswith("_id"):
                found[name] = map(times[one].get, zip(found["card"], found[name], strict=True))
            elif (table, name) == ("framework_ops", "name"):  # an enqueue's operator is left out
                found[name] = ["Enqueue" if value.startswith("Enqueue@") else value for value in found[name]]
            elif any(isinstance(value, float) for value in found[name]):
                found[name] = [value and f"{value:.12g}" for value in found[name]]
        # The file has no table for voltages.
        return [row for row in zip(*map(found.get, names), strict=True) if row[0] != "Voltage Info"]

    for table in filter(store.rows, (*TIMED, *UNTIMED, "flows", "allocations", "counters", "events")):
        read = store.read(table)
        names = [n for n in read.column_names if read[n].drop_null() and n not in IDENTITY | {"to_card", "rank"}]
        names += ["id"] * (table == "kernel_metrics")
        if table == "allocations" and "address" not in names:  # the file names the allocator only beside an address
            names = [name for name in names if name != "component"]
        found, expected = Counter(content(again, table, names)), Counter(content(store, table, names))
        if table == "flows":
            assert (found - expected).total() == new_flows
            found &= expected
        same(found, expected)


REAL_TRIPS = [(reading,) for reading in ((DB,), (TEXT,), (RAW, "raw"), ("raw/910b-spmm-l2",))]


@pytest.mark.parametrize(
    "capture", [(PYTORCH, "db"), (MSPROF, "db"), (MSPROF, "raw"), *sweep(*REAL_TRIPS)], ids="-".join
)
def test_round_trip(converted, exported, tmp_path, capture):
    # Five calls on each card make two copies, and the trace links only the first to its operator. They share an id.
    assert_round_trip(converted(*capture), exported(*capture), tmp_path, new_flows=10 * (capture == (TEXT,)))


def test_every_sampled_table_of_msprof_comes_back(tmp_path):
    _, root, vendors = sampled_export(5, "1.0", tmp_path)
    store = convert(vendors.restore(root), tmp_path / "first", form="db", align="none")
    folder, _ = export(store, tmp_path / "export")
    (theirs,), ours = root.glob("msprof_*.db"), profile(folder, 1)
    counts = {name: count for name, count in tables(theirs).items() if name not in ("STRING_IDS", "ENUM_API_TYPE")}
    assert counts.items() <= tables(ours).items()
    assert_round_trip(store, folder, tmp_path / "again")


@pytest.mark.parametrize("capture", [PYTORCH, *sweep(DB)])
def test_the_file_does_not_depend_on_the_working_sizes(capture, exported, tmp_path, set_sizes):
    expected = profile(exported(capture, "db"), 1)
    set_sizes(batch_rows=300 if capture == DB else 20)
    convert(folder_of(capture) / "rank1_ascend_pt", tmp_path, to=["insight-db"], form="db")
    for sql in (CANN | FRAMEWORK).values():
        same(query(profile(tmp_path / "insight-db", 1), f"SELECT {sql}"), query(expected, f"SELECT {sql}"))


NAMES = ['a "quoted" name', "two\nlines", "矩阵乘法", "=1+1", "'); DROP TABLE TASK; --", "%s {0} \\", "😀"]


def timed(names, start=0, **more):
    return [{"name": name, "start_ns": T0 + start + 10 * at, "dur_ns": 5} | more for at, name in enumerate(names)]


def test_awkward_names_survive(tmp_path):
    figures = {"comm_group": "7", "elapse_ns": 5}
    content = {table: timed(NAMES) for table in ("tasks", "kernels", "api_calls", "framework_ops", "markers")}
    store = dataset(tmp_path / "in", collectives=timed(NAMES, **figures), **content)
    again = convert(export(store, tmp_path / "export")[0], tmp_path / "out")
    for table in (*content, "collectives"):
        assert rows(again, table, "name") == [(name,) for name in NAMES], table


def test_every_metric_comes_back_in_its_unit(tmp_path):
    names = schema.table("kernel_metrics").arrow.names[3:-1]
    metrics = [{name: 2048 + at for at, name in enumerate(names)}, {names[0]: 7}]
    store = dataset(tmp_path / "in", tasks=timed("ab"), kernels=timed("ab"), kernel_metrics=metrics)
    again = convert(export(store, tmp_path / "export")[0], tmp_path / "out")
    assert rows(again, "kernel_metrics", *names) == rows(store, "kernel_metrics", *names)


def test_each_device_s_file_has_the_host_s_calls_and_its_own_launches(tmp_path):
    tasks = [timed(["Add"], 100)[0], timed(["Mul"], 200, card=2)[0]]
    flows = [
        {"kind": "HostToDevice", "from_id": row_id("api_calls", at), "to_card": at + 1, "to_id": row_id("tasks", at)}
        for at in range(2)
    ]
    store = dataset(tmp_path / "in", [{}, {"host_card": 1}], tasks=tasks, api_calls=timed("ab"), flows=flows)
    folder, findings = export(store, tmp_path / "export")
    sql = "SELECT S(name), S(taskType), deviceId FROM CANN_API LEFT JOIN TASK USING (connectionId)"
    assert query(profile(folder, 0), sql) == [("a", "Add", 0), ("b", None, None)]
    assert query(profile(folder, 1), sql) == [("a", None, None), ("b", "Mul", 1)]
    assert not findings


def test_what_the_form_cannot_hold_is_said(tmp_path):
    store = dataset(
        tmp_path / "in",
        [{"rank": None, "device": 3, "session_start_ns": T0 + 50}],
        tasks=[*timed(["Add"], kernel_name="add_1"), {"name": "Mul", "dur_ns": 5}],
        events=timed("ab", layer="Scope", lane="1"),
        counters=[{"layer": "Low Power", "name": "heat", "ts_ns": T0, "value": 1.0}],
        flows=[{"kind": "pipe", "from_id": row_id("events", 0), "to_card": 1, "to_id": row_id("events", 1)}],
    )
    folder, findings = export(store, tmp_path / "export")
    assert {(finding.message, finding.count) for finding in findings} == {
        ("left out: flows of the kind pipe", 1),
        ("left out: slices of the layer Scope", 2),
        ("left out: samples of the layer Low Power", 1),
        ("left out: tasks with no start time", 1),
        ("left out: tasks.kernel_name", 1),
        ("rank0 is written as rank 3", 1),
    }
    assert query(profile(folder, 3), "SELECT * FROM SESSION_TIME_INFO") == [(T0 - 1, T0 + 5)]


@pytest.mark.parametrize(
    ("block", "lost"),
    [
        ({"component": "GE", "address": 512}, None),
        ({}, None),
        ({"component": "GE"}, "allocations.component"),
        ({"address": 512}, "allocations.address"),
        ({"component": "PTA", "address": 512}, "allocations.address, allocations.component"),
        ({"component": "GE", "address": 512, "allocated_ns": None}, "allocations.address, allocations.component"),
        ({"extra": '{"pool": 1}'}, "allocations.extra"),
    ],
)
def test_a_block_s_allocator_and_address_are_kept_or_said_to_be_left_out(tmp_path, block, lost):
    blocks = [{"name": "Add", "bytes": 64, "allocated_ns": T0} | block]
    folder, findings = export(dataset(tmp_path / "in", tasks=timed("a"), allocations=blocks), tmp_path / "export")
    assert [finding.message for finding in findings] == ([f"left out: {lost}"] if lost else [])
    assert query(profile(folder), "SELECT S(name), size FROM OP_MEMORY") == [("Add", 64)]
    if block and not lost:
        assert query(profile(folder), "SELECT S(component), addr FROM NPU_OP_MEM") == [("GE", 512)]


def test_a_selection_cuts_ranks_time_and_layers(converted, tmp_path):
    store = converted(DB)
    origin = rows(store, "captures", "start_ns")[0][0]
    options = {"selection": Selection.parse(ranks="1", time="150ms:200ms"), "layers": ("ascend-hardware", "CANN")}
    folder, _ = export(store, tmp_path, **options)
    assert sorted(path.name for path in folder.iterdir()) == ["cluster_analysis_output", "rank1_ascend_pt"]
    spans = [(start - origin, dur) for rank, start, dur in rows(store, "tasks", "rank", "start_ns", "dur_ns") if rank]
    counts = tables(profile(folder, 1))
    assert 0 < counts["TASK"] == sum(start < 200e6 and start + dur > 150e6 for start, dur in spans) < len(spans)
    assert "CANN_API" in counts and not {"PYTORCH_API", "HBM", "OP_MEMORY"} & counts.keys()


def test_several_captures_get_a_level_each(tmp_path):
    store = dataset(
        tmp_path / "in", [{"capture": "a/%b"}, {"capture": "c", "rank": 0}], tasks=timed("a") + timed("b", card=2)
    )
    folder, _ = export(store, tmp_path / "export")
    assert sorted(path.parents[2].name for path in folder.rglob("ascend_pytorch_profiler_0.db")) == ["a_b", "c"]


def seen(folder):
    from tests.support.insight_probe import probe  # it needs websockets, which `make test` lacks

    report = probe(os.environ["INSIGHT_SERVER"], folder, 120)
    assert report["imported"] and not report["errors"], report
    keys = ("rank", "device", "slices", "operator_rows", "communication_operator_rows")
    cards = [
        (*map(card.get, keys), sorted(card["flow_categories"]), (card["memory"] or {}).get("allocations", 0))
        for card in report["cards"]
    ]
    return cards, report["clusters"]


@pytest.mark.vendor
@pytest.mark.skipif(not os.environ.get("INSIGHT_SERVER"), reason="INSIGHT_SERVER names no profiler_server")
@pytest.mark.parametrize("capture", [(DB,), (TEXT,), ("raw/910b-add-pmu", "raw")], ids=lambda c: c[0])
def test_insight_finds_what_it_finds_in_the_original(captures, copy_of, exported, capture):
    original = copy_of(capture[0])
    if (analysed := captures / "expected/msprof-analyze-26.2" / original.name).exists():
        shutil.copytree(analysed, original / "cluster_analysis_output")
    if capture == (DB,):  # an older Insight has opened this file, and left its own overlap in it
        edit(profile(original), "DROP TABLE OVERLAP_ANALYSIS; DELETE FROM status_info")
    assert seen(exported(*capture)) == seen(original)
