"""Insight's text form: its rules, and the round trip."""

import json

import pytest

from profetl.columns import reorder
from tests.support.captures import MSPROF, PYTORCH, sweep
from tests.support.converting import convert, findings, rows
from tests.support.datasets import T0, dataset
from tests.support.perfetto_trace import export
from tests.writers.round_trip import changes, contents, read_csv
from tests.writers.scenes import AWKWARD, timed, training_step

CARD = "insight/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"


@pytest.mark.parametrize(
    ("capture", "form"),
    [
        *((capture, form) for capture in (PYTORCH, MSPROF) for form in ("raw", "db", "text")),
        *sweep(("pytorch/text-level1", "auto"), ("pytorch/db-level1", "auto"), ("mindspore/910a-2023", "auto")),
        *sweep(("raw/910b-mix-contexts", "raw"), ("raw/910b-div-level1", "raw")),
    ],
)
def test_round_trip(capture, form, converted, tmp_path):
    store = converted(capture, form)
    export(store, "insight", tmp_path / "out")
    again = convert(tmp_path / "out" / "insight", tmp_path / "again", align="none")
    assert findings(again, "error") == {}
    assert contents(store)["tasks"]
    assert changes(contents(store), contents(again)) == {}


def test_round_trip_of_markers_and_other_events(tmp_path):
    store = training_step(tmp_path / "in", [{}])
    export(store, "insight", tmp_path / "out")
    before, after = contents(store), contents(convert(tmp_path / "out" / "insight", tmp_path / "again"))
    assert changes({table: before[table] for table in ("markers", "events", "flows", "api_calls")}, after) == {}


def test_awkward_names_survive_and_are_no_formulas(tmp_path):
    names = [*AWKWARD, "-1+1", "@home", "'=quoted"]
    work = [timed(10 * at, 5, name=name, stream=1, task_number=at) for at, name in enumerate(names)]
    store = dataset(
        tmp_path / "in",
        [{"framework": "pytorch"}],
        tasks=work,
        kernels=[row | {"op_type": row["name"].replace("\n", " "), "core_type": "AI_CORE"} for row in work],
    )
    export(store, "insight", tmp_path / "out")
    report = tmp_path / "out" / CARD / "kernel_details.csv"
    assert report.read_bytes().count(b"\n") == len(names) + 1
    assert {"'=SUM(A1)", "'-1+1", "'@home", "''=quoted", "two\\nlines", "矩阵乘法"} <= {
        r["Name"] for r in read_csv(report)
    }
    trace = (tmp_path / "out" / CARD / "trace_view.json").read_text(encoding="utf-8")
    assert '"traceEvents"' not in trace
    assert trace.count('"ph"') == len(json.loads(trace))
    again = convert(tmp_path / "out" / "insight", tmp_path / "again")
    assert sorted(rows(again, "kernels", "start_ns", "name", "op_type")) == rows(
        store, "kernels", "start_ns", "name", "op_type"
    )


def test_the_trace_follows_insights_rules(tmp_path):
    export(training_step(tmp_path / "in", [{"device": 5, "pid": 7}]), "insight", tmp_path / "out")
    events = json.loads((tmp_path / "out" / CARD / "trace_view.json").read_bytes())
    assert {list(event)[-1] for event in events} == {"ph"}
    pids = {event["args"]["name"]: event["pid"] for event in events if event["name"] == "process_name"}
    assert (pids["Python"], pids["CANN"] & 31, pids["CANN"] >> 10) == (7, 31, 7)
    assert {pids[layer] & 31 for layer in ("Ascend Hardware", "Communication", "Overlap Analysis", "HBM")} == {5}
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert (slices["MatMul"]["ts"], slices["MatMul"]["dur"], slices["MatMul"]["tid"]) == (
        "1760000000000002.001",
        1.001,
        2,
    )
    assert slices["MatMul"]["args"]["connection_id"] == slices["Node@launch"]["args"]["connection_id"]
    assert slices["a.py(1): f"]["tid"] == slices["aten::mm"]["tid"] == 7
    assert {event["cat"] for event in events if event["ph"] == "s"} == {
        "HostToDevice",
        "async_npu",
        "async_task_queue",
        "fwdbwd",
    }


def test_a_counters_series_share_an_event_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(reorder, "CHUNK_ROWS", 3)
    samples = [
        {
            "layer": "PCIe",
            "name": f"{way}_post_bandwidth",
            "unit": "bytes/s",
            "ts_ns": T0 + time,
            "value": value * 2.0**20,
        }
        for way, value in (("rx", 1), ("tx", 2))
        for time in range(4)
    ]
    export(dataset(tmp_path / "in", counters=samples), "insight", tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("msprof_*.json")
    counters = [(event["name"], event["args"]) for event in json.loads(path.read_bytes()) if event["ph"] == "C"]
    assert counters == [("PCIe_post", {"Rx": 1, "Tx": 2})] * 4


@pytest.mark.parametrize(("framework", "reserved"), [("pytorch", "Total Reserved(MB)"), (None, "Total Reserved(KB)")])
def test_all_three_memory_files_have_rows_or_none_exists(framework, reserved, tmp_path):
    sample = {"kind": "allocator", "component": "APP", "ts_ns": T0, "reserved_bytes": 3 << 20}
    store = dataset(
        tmp_path / "in", [{"framework": framework}] * 2, memory_samples=[sample], tasks=[timed(0, 1, card=2)]
    )
    export(store, "insight", tmp_path / "out")
    files = {
        path.name.split("_1")[0].removesuffix(".csv"): read_csv(path) for path in (tmp_path / "out").rglob("*mem*.csv")
    }
    assert {name: len(lines) for name, lines in files.items()} == {
        "memory_record": 1,
        "operator_memory": 1,
        "npu_module_mem": 1,
    }
    assert float(files["memory_record"][0][reserved]) == (3 if framework else 3072)
    assert {list(lines[0].values())[-1] for lines in files.values()} == {"NPU:0"}
    assert not list((tmp_path / "out").glob("insight/*rank1*/*/*mem*"))
    again = convert(tmp_path / "out" / "insight", tmp_path / "again")
    assert changes(contents(store), contents(again)).keys() <= {"tasks"}


def test_unknown_metrics_get_headers_that_insight_accepts(tmp_path):
    metrics = [{"extra": {"hits/miss.x(KB)": 4, "stall": -1.5}}]
    store = dataset(tmp_path / "in", tasks=[timed(0, 5)], kernels=[timed(0, 5)], kernel_metrics=metrics)
    export(store, "insight", tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("op_summary_*.csv")
    assert list(read_csv(path)[0].items())[-3:] == [
        ("aicore_time(us)", "N/A"),
        ("hits_miss_x(KB)", "4"),
        ("stall", "-1.5"),
    ]


def test_msprofs_small_reports(tmp_path):
    step = timed(0, 9000, step=1, model=2, forward_start_ns=T0 + 1000, backward_end_ns=T0 + 7500, data_wait_ns=250)
    usage = {"layer": "NPU MEM", "instance": "APP", "unit": "bytes", "ts_ns": T0}
    store = dataset(
        tmp_path / "in",
        steps=[step],
        fusions=[{"name": "ab", "original_ops": "a;b", "model": 2, "total_bytes": 1536}],
        collectives=[timed(0, 3000, name="hcom_send__1_0_1", op_type="hcom_send_")],
        counters=[usage | {"name": "hbm", "value": 2048.0}, usage | {"name": "memory", "value": 4096.0}],
    )
    export(store, "insight", tmp_path / "out")
    found = {path.stem[:-15]: read_csv(path)[0] for path in (tmp_path / "out").glob("insight/PROF_rank0/m*/*.csv")}
    assert [found["step_trace"][h] for h in ("FP to BP Time(us)", "Iteration Refresh(us)")] == ["6.500", "1.500"]
    assert [found["fusion_op"][h] for h in ("Fusion Op", "Memory Total(KB)")] == ["ab", "1.5"]
    assert list(found["npu_mem"].values())[1:5] == ["APP", "N/A", "2.000", "4.000"]
    assert list(found["communication_statistic"].values()) == ["0", "hcom_send_", "1", *["3.000"] * 4, "100.000"]
    again = convert(tmp_path / "out" / "insight", tmp_path / "again")
    columns = ("step", "model", "start_ns", "dur_ns", "forward_start_ns", "backward_end_ns", "data_wait_ns")
    assert rows(again, "steps", *columns) == rows(store, "steps", *columns)


def test_a_selection_cuts_every_file_and_captures_get_a_level(tmp_path):
    store = training_step(tmp_path / "in", [{"capture": "a"}, {"capture": "b", "rank": None, "device": 3}])
    found = export(store, "insight", tmp_path / "a&b", steps="4")
    assert {finding.code for finding in found} == {"insight.rank_given", "insight.refused_path"}
    cards = sorted(path.relative_to(tmp_path / "a&b").as_posix() for path in (tmp_path / "a&b").rglob("profiler_info*"))
    assert cards == ["insight/a/rank0_ascend_pt/profiler_info_0.json", "insight/b/rank3_ascend_pt/profiler_info_3.json"]
    folder = tmp_path / "a&b/insight/a/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    assert sorted(path.name for path in folder.iterdir()) == ["operator_details.csv", "trace_view.json"]
    assert [row["Name"] for row in read_csv(folder / "operator_details.csv")] == ["MmBackward"]
