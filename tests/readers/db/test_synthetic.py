"""What no real file here has: several devices, replayed graphs, MindSpore, and the rarer tables."""

import pytest

from tests.readers.raw_samples.conftest import sampled_export
from tests.support.converting import convert, findings, rows
from tests.support.datasets import T0
from tests.support.vendor_dbs import build, same

THREAD = 77 << 32 | 78


def task(number, start, device=0, connection=-1, **more):
    times = {"startNs": T0 + start, "endNs": T0 + start + 10}
    return times | {"globalTaskId": number, "deviceId": device, "connectionId": connection, "taskType": "AIV"} | more


def call(connection):
    times = {"startNs": T0 + connection, "endNs": T0 + connection + 1}
    return times | {"connectionId": connection, "name": "launch", "type": 10000, "globalTid": THREAD}


def test_two_devices_share_the_host_s_rows_and_each_has_its_own(tmp_path):
    path = build(
        tmp_path / "in/msprof_1.db",
        NPU_INFO=[{"id": 2, "name": "Ascend910B"}, {"id": 5, "name": "Ascend910B"}],
        RANK_DEVICE_MAP=[{"rankId": 10, "deviceId": 2}, {"rankId": 11, "deviceId": 5}],
        CANN_API=[call(1), call(2), call(3)],
        TASK=[task(0, 100, 5, 1), task(1, 200, 2, 2), task(2, 300, 5, 3)],
        COMPUTE_TASK_INFO=[{"globalTaskId": 0, "name": "Add"}, {"globalTaskId": 1, "name": "Mul"}],
        TASK_PMU_INFO=[{"globalTaskId": 0, "name": "aiv_total_cycles", "value": 9}],
        COMMUNICATION_OP=[
            {"opId": 1, "opName": "hcom_send__123_0_1", "groupName": "9123", "connectionId": 3}
            | {"startNs": T0 + 300, "endNs": T0 + 310}
        ],
        COMMUNICATION_TASK_INFO=[{"globalTaskId": 2, "opId": 1, "taskType": "Memcpy", "notifyId": -2}],
        AICORE_FREQ=[{"deviceId": 5, "timestampNs": T0, "freq": 1800}],
    )
    store = convert(path, tmp_path / "out", align="none")
    assert rows(store, "cards", "rank", "device") == [(10, 2), (11, 5)]
    assert rows(store, "api_calls", "rank") == [(10,)] * 3
    assert rows(store, "kernels", "rank", "name") == [(10, "Mul"), (11, "Add")]
    assert rows(store, "collectives", "rank", "comm_group", "is_p2p") == [(11, "9123", True)]
    assert rows(store, "comm_tasks", "rank", "notify_number") == [(11, str(2**64 - 2))]
    assert rows(store, "kernel_metrics", "rank", "aiv_total_cycles") == [(11, 9)]
    assert rows(store, "counters", "rank", "name", "value") == [(11, "frequency", 1800)]
    work = {row[:2]: row[2] for table in ("kernels", "collectives") for row in rows(store, table, "card", "id", "name")}
    assert sorted(work[end] for end in rows(store, "flows", "to_card", "to_id")) == ["Add", "Mul", "hcom_send__123_0_1"]


def test_each_run_of_a_replayed_task_is_a_kernel_with_its_own_values(tmp_path):
    values = (("aiv_total_cycles", 1), ("aiv_total_cycles", 2), ("new_metric", 0.5))
    path = build(
        tmp_path / "in/msprof_1.db",
        TASK=[task(4, 500), task(4, 100), task(6, 200), task(6, 600), task(9, 700)],
        COMPUTE_TASK_INFO=[{"globalTaskId": 4, "name": "Add", "blockNum": 8, "gridDim": "2,1,1", "blockDim": "32,1,1"}],
        TASK_PMU_INFO=[{"globalTaskId": 4, "name": name, "value": value} for name, value in values],
        COMMUNICATION_TASK_INFO=[{"globalTaskId": 6, "taskType": "Memcpy", "size": size} for size in (64, 128)],
        MEMCPY_INFO=[{"globalTaskId": 9, "size": 512, "memcpyOperation": 1}],
    )
    store = convert(path, tmp_path / "out", align="none")
    start = {task: ns - T0 for task, ns in rows(store, "tasks", "id", "start_ns")}
    dimensions = '{"grid_dim":"2,1,1","block_dim":"32,1,1"}'
    assert rows(store, "kernels", "name", "block_num", "extra") == [("Add", 8, dimensions)] * 2
    metrics = rows(store, "kernel_metrics", "id", "aiv_total_cycles", "extra")
    same([(start[a], b, c) for a, b, c in metrics], [(100, 1, '{"new_metric":0.5}'), (500, 2, '{"new_metric":null}')])
    same([(start[task], size) for task, size in rows(store, "comm_tasks", "id", "bytes")], [(200, 64), (600, 128)])
    copies = rows(store, "tasks", "is_replayed", "bytes", "direction")
    assert copies == [(True, None, None)] * 4 + [(False, 512, "host to device")]


def test_mindspore_s_file_gives_its_framework_rank_and_steps(tmp_path):
    build(
        tmp_path / "job_ascend_ms/ASCEND_PROFILER_OUTPUT/ascend_mindspore_profiler_3.db",
        RANK_DEVICE_MAP=[{"rankId": 3, "deviceId": 1}],
        STEP_TIME=[{"id": 7, "startNs": T0, "endNs": T0 + 1000}],
        TASK=[task(0, 100, 1)],
        COMPUTE_TASK_INFO=[{"globalTaskId": 0, "name": "Default/MatMul-op1"}],
        GC_RECORD=[{"startNs": T0, "endNs": T0 + 5, "globalTid": THREAD}],
        SAMPLE_PMU_SUMMARY=[{"deviceId": 1, "metric": "mac_ratio", "value": 0.25, "coreId": 3, "coreType": "AIC"}],
        CCU=[{"deviceId": 1, "name": "LoopGroup", "startNs": T0, "endNs": T0 + 2, "args": '{"Die Id":0}'}],
    )
    store = convert(tmp_path / "job_ascend_ms", tmp_path / "out")
    assert rows(store, "cards", "framework", "rank", "device") == [("mindspore", 3, 1)]
    assert rows(store, "kernels", "name", "step") == [("Default/MatMul-op1", 7)]
    assert rows(store, "framework_ops", "category", "dur_ns", "tid") == [("GC", 5, 78)]
    assert rows(store, "reported_statistics", "name", "extra") == [("mac_ratio", '{"core":3,"value":0.25}')]
    assert rows(store, "events", "layer", "name", "extra") == [("CCU", "LoopGroup", '{"Die Id":0}')]


@pytest.mark.parametrize("chip", [5, 15])
def test_msprof_s_db_of_a_synthetic_capture_gives_the_rows_of_its_raw_data(tmp_path, chip):
    _, root, export = sampled_export(chip, "1.0", tmp_path)
    raw = convert(root, tmp_path / "raw", form="raw", align="none")
    store = convert(export.restore(root), tmp_path / "db", form="db", align="none")
    assert not {"db.unconverted", "db.orphan_rows"} & findings(store).keys()

    def series(dataset):
        found = {}
        for *key, ns, value in rows(dataset, "counters", "layer", "name", "instance", "unit", "ts_ns", "value"):
            found.setdefault(tuple(key), {})[round(ns, -4)] = value
        return found

    ours, expected = series(store), series(raw)
    assert len({key[0] for key in ours}) >= 14
    for key, values in ours.items():
        # The vendor has a first sample of zero where a rate needs two, and cuts rates to whole numbers.
        shared = values.keys() & expected[key].keys()
        assert shared, key
        close = {
            ns: pytest.approx(expected[key][ns], rel=1e-3, abs=1e-3 if key[3] == "fraction" else 1) for ns in shared
        }
        assert {ns: values[ns] for ns in shared} == close, key
    for table, *columns in (
        ("markers", "name", "domain", "kind", "tid", "stream"),
        ("allocations", "name", "component", "bytes", "address", "allocated_at_release_bytes"),
    ):
        same(rows(store, table, *columns), [row for row in rows(raw, table, *columns) if "static graph" not in row])
    for table, *columns in (
        ("events", "layer", "lane", "name"),
        ("memory_samples", "kind", "component", "reserved_bytes"),
        ("flows", "kind"),
    ):
        assert set() < set(rows(store, table, *columns)) <= set(rows(raw, table, *columns))
