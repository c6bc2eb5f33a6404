"""The vendor's programs that read Insight's text form: its server, and msprof-analyze."""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from profetl.writers.insight import text
from tests.support.converting import convert, findings, rows
from tests.support.datasets import T0, dataset
from tests.support.insight_probe import probe
from tests.support.perfetto_trace import export
from tests.writers.round_trip import contents, read_csv
from tests.writers.scenes import AWKWARD, timed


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
    monkeypatch.setattr(text, "_has_framework", lambda store, card: False)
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
