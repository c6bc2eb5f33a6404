"""`profetl summary`."""

import fsspec
import pytest

import profetl
from profetl import limits
from tests.analysis.running import run, run_json
from tests.support.datasets import T0


def step(number, computing, exposed=0, free=0, **row):
    return {"step": number, "computing_ns": computing, "exposed_communication_ns": exposed, "free_ns": free} | row


def only(dataset, **selection):
    (capture,) = dataset.summary(**selection)["captures"]
    return capture


def test_the_demo_cluster_on_one_screen(demo):
    lines = run("summary", demo).splitlines()
    assert lines[0].startswith("Held up by a slow card") and len(lines) <= 47 and max(map(len, lines)) <= 120
    assert any(line.startswith("Rank 2 is a straggler") for line in lines)
    (facts,) = run_json("summary", demo)["captures"]
    assert [row["step"] for row in facts["time"]["steps"]] == [10, 11]
    assert facts["communication"]["waited_for"][0]["rank"] == 2
    assert facts["ops"]["top"][0]["op_type"] == "MatMulV3"
    assert facts["alignment"]["largest_offset_ns"] == pytest.approx(
        7_460_000, abs=facts["alignment"]["largest_error_ns"]
    )
    assert facts["memory"]["peak"]["reserved_bytes"] == 8 << 30


@pytest.mark.parametrize(
    ("figures", "opening"),
    [
        ((60, 30, 10), "Compute-bound: the device computes for 60.0%"),
        ((30, 60, 10), "Communication-bound: communication that no computing hides takes 60.0%"),
        ((30, 10, 60), "Host-bound: the device is free for 60.0%"),
    ],
)
def test_it_opens_with_what_bounds_the_run(figures, opening, made):
    assert run("summary", made(steps=[step(1, *figures)])).startswith(opening)


def test_a_step_that_lost_tasks_passes_neither_for_idle_nor_for_short(made):
    steps = [step(1, 90, free=10), step(2, 10, free=400, lost_launches=5), {"step": 3}]
    facts = only(made(steps=steps))
    assert (facts["overview"]["bound"], facts["time"]["mean"]["device_ns"]) == ("compute", 100)
    assert facts["time"]["steps_left_out"] == [2]
    assert "free time is too high" in run("summary", made(steps=steps[1:]))


def test_ranks_and_steps_narrow_it(demo):
    dataset = profetl.open(demo)
    kernels = dataset.table("kernels", filters=[("rank", "in", [1, 3]), ("step", "=", 11)])
    facts = only(dataset, ranks="1,3", steps="11")
    assert facts["ops"]["total_ns"] == sum(kernels["dur_ns"].to_pylist())
    assert [(row["step"], row["cards"]) for row in facts["time"]["steps"]] == [(11, 2)]
    assert "rank 2" in facts["communication"]["verdict"]
    assert "The steps present are: 10, 11" in run("summary", demo, "--steps", "3", status=2)
    assert "the selection has no timed work" in (empty := run("summary", demo, "--time", "50s:"))
    assert "No kernels" not in empty


def test_many_ranks_of_more(made):
    dataset = made([{}] * 100, steps=[step(1, rank, card=rank + 1) for rank in range(100)])
    assert [card["rank"] for card in only(dataset, ranks="10-89")["time"]["cards"]] == list(range(10, 90))


def test_a_time_cuts_the_intervals_and_keeps_ops_whole(made):
    spans = {"Computing": (0, 400), "Free": (400, 600), "Communication(Not Overlapped)": (1000, 500)}
    dataset = made(
        overlap=[{"name": name, "start_ns": T0 + start, "dur_ns": length} for name, (start, length) in spans.items()],
        kernels=[{"name": name, "start_ns": T0 + start, "dur_ns": 200} for name, start in (("a", 0), ("b", 200))],
    )
    facts = only(dataset, time="300ns:1050ns")
    assert facts["time"]["mean"] == {
        "device_ns": 750,
        "computing_ns": 100,
        "exposed_communication_ns": 50,
        "free_ns": 600,
    }
    assert [(row["op_type"], row["total_ns"]) for row in facts["ops"]["top"]] == [("b", 200)]


def test_find_searches_names_and_types_across_cards(demo):
    (capture,) = run_json("summary", demo, "--find", "rmsnormgrad")["captures"]
    found = {row["source"]: row for row in capture["found"]["top"]}
    assert {source: row["count"] for source, row in found.items()} == {"kernels": 16, "api_calls": 16}
    assert [card["rank"] for card in found["kernels"]["cards"]] == [0, 1, 2, 3]
    assert run("summary", demo, "--find", "RmsNormGrad").splitlines()[1].endswith("rank 2")
    assert run("summary", demo, "--find", "%'") == 'No name contains "%\'".\n'


def test_each_capture_stands_alone_and_failed_cards_are_named(made):
    cards = [{"capture": "prefill"}, {"capture": "decode", "rank": 0}, {"capture": "decode", "status": "failed"}]
    dataset = made([*cards, {"capture": "lost", "status": "failed"}], steps=[step(1, 9), step(1, 1, free=9, card=2)])
    bounds = {capture["capture"]: capture["overview"]["bound"] for capture in dataset.summary()["captures"]}
    assert bounds == {"prefill": "compute", "decode": "host", "lost": None}
    printed = run("summary", dataset, "--capture", "decode,lost")
    assert "=== Capture decode ===" in printed and "prefill" not in printed
    assert "Failed, and in no figure: rank 2." in printed


def test_names_cannot_steer_the_terminal(made):
    name = "\x1b]0;title\x07" + "long" * 100
    dataset = made(
        [{"name": name, "status": "partial", "rank": None, "device": None}], kernels=[{"name": name, "dur_ns": 1}]
    )
    printed = run("summary", dataset, color=True)
    assert "\x1b]" not in printed and printed.count("\\x1b]0;title") == 2


def test_it_says_which_option_collects_what_is_missing(converted):
    def lacks(capture):
        data = only(profetl.open(converted(capture).location.url))["data"]
        return {row["what"]: row["collect_with"] for row in data["not_collected"]}

    assert lacks("pytorch/text-level1") == {}
    assert "Level1" in lacks("pytorch/text-level0")["op types and shapes"]
    assert "--step-marker" in lacks("raw/910b-spmm-l2")["steps"]
    assert lacks("raw/310b-aborted").keys() == {"kernels", "memory"}


def test_start_up_is_told_apart_in_a_window_without_steps(converted):
    printed = run("summary", converted("raw/910b-add-pmu").location)
    assert "75.5% of the time is before the first op or after the last" in printed


def test_past_its_limit_it_keeps_the_idle_causes_and_says_what_it_leaves_out(demo, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "HOST_SWEEP_ROWS", 10)
    assert "late launch" in run("summary", demo)
    run("export", demo, "--to", "report", "-o", tmp_path, "--workers", "1")
    assert "Too many rows to sum by range" in (tmp_path / "report.html").read_text("utf-8")


def test_a_remote_dataset_gives_the_same_answers(demo, tmp_path):
    remote, files = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    files.put(f"{demo}/", remote, recursive=True)
    try:
        assert run_json("summary", remote, "--steps", "10") == run_json("summary", demo, "--steps", "10")
        assert run("diff", demo, remote) == "No differences.\n"
        assert run("query", remote, "FROM stragglers") == run("query", demo, "FROM stragglers")
        (report,) = profetl.export(remote, f"{remote}-out", to="report", workers=1)
        assert b"Rank 2 is a straggler" in files.cat(report)
    finally:
        files.rm(f"{remote}*", recursive=True)


def test_overlap_intervals_with_no_work_give_no_verdict(made):
    overlap = [{"name": "Free", "start_ns": T0, "dur_ns": 70}, {"name": "Computing", "start_ns": T0 + 70, "dur_ns": 30}]
    assert run("summary", made(overlap=overlap)).startswith("What bounds the run is unknown")


def test_a_capture_is_not_told_of_the_ranks_that_another_lacks(made):
    lacking = {"severity": "warning", "code": "capture.ranks_missing", "message": "capture a lacks 1 of 2 ranks: 1"}
    dataset = made([{"capture": "a"}, {"capture": "ab"}], diagnostics=[lacking | {"card": None, "count": 1}])
    assert [len(capture["data"]["diagnostics"]) for capture in dataset.summary()["captures"]] == [1, 0]


def test_pipe_utilisation_leaves_out_counters_that_outlast_their_kernel(made, tmp_path):
    kernels = [{"id": at, "name": "Mul", "start_ns": T0 + 100 * at, "dur_ns": 20} for at in (1, 2)]
    metrics = [{"id": 1, "aic_total_time_ns": 7000, "aic_mac_ratio": 0.001}]
    metrics += [{"id": 2, "aic_total_time_ns": 18, "aic_mac_ratio": 0.617}]
    run("export", made(kernels=kernels, kernel_metrics=metrics), "--to", "report", "-o", tmp_path / "out")
    assert "61.7%" in (tmp_path / "out/report.html").read_text("utf-8")
