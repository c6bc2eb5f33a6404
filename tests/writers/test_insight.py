"""Insight's text form: its rules, the round trip, and the vendor's programs that read it."""

import csv
import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from profetl.writers import insight
from profetl.writers.timeline import chunks
from tests.support.converting import convert, findings, rows
from tests.support.datasets import T0, dataset
from tests.support.insight_probe import probe
from tests.support.perfetto_trace import export
from tests.writers.scenes import AWKWARD, timed, training_step

CARD = "insight/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"

# What a round trip keeps of each table, besides the times.
KEPT = {
    "framework_ops": ("name", "category", "tid", "sequence_number", "input_shapes", "input_dtypes", "call_stack"),
    "api_calls": ("name", "level", "tid", "family", "item"),
    "tasks": ("name", "stream", "task_number", "context", "model"),
    "kernels": ("name", "op_type", "core_type", "stream", "step", "gap_ns", "input_shapes", "output_dtypes"),
    "collectives": ("name", "comm_group", "step", "element_count", "data_type", "algorithm", "wait_ns", "transit_ns"),
    "comm_tasks": ("name", "comm_group", "plane", "bytes", "transport", "link", "src_group_rank", "dst_group_rank"),
    "overlap": ("name",),
    "markers": ("name", "domain", "kind", "tid", "stream"),
    "events": ("name", "layer", "lane", "category"),
    "steps": ("step", "model", "computing_ns", "free_ns"),
}


def contents(store):
    """Timed rows, links and samples, without identity, ids and wrappers."""
    found, by_id = {}, {}
    for table, columns in KEPT.items():
        found[table] = Counter()
        for row in rows(store, table):
            if not row.get("is_wrapper"):
                found[table][tuple(row[name] for name in ("start_ns", "dur_ns", *columns))] += 1
                by_id.setdefault((row["card"], row["id"]), (table, row.get("name"), row["start_ns"], row["dur_ns"]))
    links = rows(store, "flows", "kind", "card", "from_id", "to_card", "to_id")
    found["flows"] = Counter((kind, by_id[a, b], by_id[c, d]) for kind, a, b, c, d in links if (c, d) in by_id)
    samples = rows(store, "counters", "layer", "name", "instance", "ts_ns", "value")
    found["counters"] = Counter((*sample[:-1], f"{sample[-1]:.12g}") for sample in samples)
    found["memory"] = Counter(rows(store, "memory_samples", "component", "ts_ns", "allocated_bytes", "reserved_bytes"))
    found["allocations"] = Counter(rows(store, "allocations", "name", "bytes", "allocated_ns", "released_ns"))
    return found


def changes(before, after):
    """For each table that differs: how many rows were lost and gained, and one of each."""
    pairs = {table: (before[table] - after[table], after[table] - before[table]) for table in before}
    return {
        t: [(side.total(), min(side, key=str, default=None)) for side in pair] for t, pair in pairs.items() if any(pair)
    }


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("capture", "form"),
    [
        ("pytorch/text-level1", "auto"),
        ("pytorch/db-level1", "auto"),
        ("raw/910b-mix-contexts", "raw"),
        ("raw/910b-div-level1", "raw"),
        ("mindspore/910a-2023", "auto"),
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
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 3)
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


def numbers_of(value):
    """JSON with its numbers rounded to what the vendor's doubles can hold."""
    if isinstance(value, dict):
        return {key: numbers_of(item) for key, item in value.items()}
    if isinstance(value, list):
        return [numbers_of(item) for item in value]
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


def analysed(folder):
    """What msprof-analyze makes of the cards, without our own `cluster_analysis_output`."""
    if not (program := os.environ.get("MSPROF_ANALYZE") or shutil.which("msprof-analyze")):
        pytest.skip("msprof-analyze is absent: install it, or set MSPROF_ANALYZE")
    shutil.rmtree(folder / "cluster_analysis_output")
    subprocess.run([program, "cluster", "-m", "all", "-d", folder], check=True, capture_output=True, timeout=300)
    return folder / "cluster_analysis_output"


def test_msprofs_files_give_the_same_communication_figures(captures, converted, tmp_path, monkeypatch):
    """No real capture has communication but no framework, so one with a framework is written in msprof's files."""
    monkeypatch.setattr(insight, "_has_framework", lambda store, card: False)
    store = converted("pytorch/text-level1")
    export(store, "insight", tmp_path / "out")
    ours = analysed(tmp_path / "out" / "insight")
    (theirs,) = (captures / "expected/msprof-analyze-26.2").glob("text-level1/**/cluster_communication.json")
    for name, word in ((theirs.name, "hcom"), ("cluster_communication_matrix.json", "-total")):
        mine, wanted = (
            {
                op: figures
                for steps in json.loads(path.read_bytes()).values()
                for ops in steps.values()
                for op, figures in ops.items()
                if word in op
            }
            for path in (ours / name, theirs.with_name(name))
        )
        assert wanted
        assert mine == numbers_of(wanted)
    again = convert(tmp_path / "out" / "insight", tmp_path / "again", align="none")
    assert findings(again, "error") == {}
    assert contents(again)["collectives"] == contents(store)["collectives"]
    columns = ("rank", "op_kind", "src_group_rank", "dst_group_rank", "bytes")
    assert sorted(rows(again, "comm_links", *columns)) == sorted(rows(store, "comm_links", *columns))


def test_msprof_analyze_gets_the_same_cluster_figures(captures, converted, tmp_path):
    export(converted("pytorch/text-level1"), "insight", tmp_path / "out")
    ours = analysed(tmp_path / "out" / "insight")
    (steps,) = (captures / "expected/msprof-analyze-26.2").glob("text-level1/**/cluster_step_trace_time.csv")
    for name in ("cluster_communication.json", "cluster_communication_matrix.json"):
        assert json.loads((ours / name).read_bytes()) == numbers_of(json.loads((steps.parent / name).read_bytes()))
    for mine, theirs in zip(*(sorted(read_csv(p), key=str) for p in (ours / steps.name, steps)), strict=True):
        assert mine.pop("Type") == theirs.pop("Type")
        assert {h: float(v) for h, v in mine.items()} == {
            h: pytest.approx(float(v), abs=1e-3) for h, v in theirs.items()
        }


def seen_by_insight(folder):
    if not (server := os.environ.get("INSIGHT_SERVER")):
        pytest.skip("set INSIGHT_SERVER to MindStudio Insight's profiler_server")
    report = probe(server, Path(folder), 300)
    assert (report["imported"], report["errors"]) == (True, [])
    return report


@pytest.mark.vendor
@pytest.mark.parametrize(
    ("capture", "form", "slices"),
    [("pytorch/text-level1", "auto", 4384), ("pytorch/db-level1", "auto", 4404), ("raw/910b-add-pmu", "raw", 14_815)],
)
def test_insights_server_finds_what_the_originals_hold(capture, form, slices, converted, copy_of, captures, tmp_path):
    store, original = converted(capture, form), copy_of(capture)
    for path in (captures / "expected/msprof-analyze-26.2" / original.name).rglob("*.*"):
        (original / "cluster_analysis_output").mkdir(exist_ok=True)
        shutil.copyfile(path, original / "cluster_analysis_output" / path.name)
    export(store, "insight", tmp_path / "out")
    ours, theirs = seen_by_insight(tmp_path / "out" / "insight"), seen_by_insight(original)
    assert theirs["cards"][0]["slices"] == slices
    wrappers = Counter(card for card, is_wrapper in rows(store, "tasks", "card", "is_wrapper") if is_wrapper)
    for mine, other, card in zip(ours["cards"], theirs["cards"], store.cards, strict=True):
        for key in ("rank", "device", "operator_rows", "communication_operator_rows", "memory"):
            assert mine[key] == other[key]
        assert mine["flow_categories"].keys() == other["flow_categories"].keys()
        if card["form"] == "db":
            # This db holds no Overlap Analysis, and Insight's own can have one Free interval fewer than msprof's.
            free = [next(n for lane, n in side["lanes"].items() if lane.endswith("Free")) for side in (mine, other)]
            assert free[0] - free[1] in (0, 1)
            assert mine["slices"] - free[0] == other["slices"] - free[1] - wrappers[card["card"]]
        else:
            assert mine["slices"] == other["slices"]
            assert mine["counter_lanes"] >= other["counter_lanes"]
    assert ours["clusters"] == theirs["clusters"] or len(store.cards) == 1


@pytest.mark.vendor
@pytest.mark.parametrize("framework", ["pytorch", None])
def test_insights_server_takes_awkward_names_and_lone_memory(framework, tmp_path):
    work = [timed(10_000 * at, 5000, name=name, stream=1) for at, name in enumerate(AWKWARD)]
    store = dataset(
        tmp_path / "in",
        [{"framework": framework, "rank": 11, "device": 3}],
        tasks=work,
        steps=[timed(0, 80_000, step=1, computing_ns=40_000)],
        kernels=[row | {"op_type": row["name"], "core_type": "AI_CORE"} for row in work],
        memory_samples=[{"kind": "allocator", "component": "APP", "ts_ns": T0, "reserved_bytes": 1 << 20}],
    )
    export(store, "insight", tmp_path / "out")
    (card,) = seen_by_insight(tmp_path / "out" / "insight")["cards"]
    assert (card["rank"], card["device"], card["slices"], card["operator_rows"]) == ("11", "3", len(work), len(work))
    assert card["memory"]["curve_points"] == 1
