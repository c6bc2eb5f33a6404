"""`profetl compare`."""

import csv
import json
import re

import numpy as np
import pytest

import profetl
from fixtures.generator.benchmarks import write_nights
from fixtures.generator.operator import write_simulation
from profetl.analysis.comparison.change_points import change_points
from profetl.analysis.comparison.parameters import are_nights, parse, series_of
from tests.analysis.running import run
from tests.support.converting import convert
from tests.support.datasets import T0

PATTERN = "{impl}_b{batch}"
DAY_NS = 86_400 * 10**9


def runs(made, **by_title):
    """A capture a day, each of one card with these `(op, ns)` launches."""
    return made(
        [{"capture": title, "rank": 0} for title in by_title],
        captures=[{"capture": title, "start_ns": T0 + at * DAY_NS} for at, title in enumerate(by_title)],
        kernels=[
            {"card": card, "name": op, "op_type": op, "dur_ns": ns, "start_ns": T0 + at}
            for card, launches in enumerate(by_title.values(), 1)
            for at, (op, ns) in enumerate(launches)
        ],
    )


def columns(table, *names):
    return [tuple(row.values()) for row in table.select(names).to_pylist()]


def report_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text("utf-8"))[1])


def charts(page):
    return [block for section in page["sections"] for block in section["blocks"] if block["kind"] == "chart"]


@pytest.fixture
def sweep(made):
    return runs(
        made,
        torch_b16=[("Add", 40)] * 6,
        torch_b2=[("Add", 10)] * 6,
        fused_b16=[("Add4", 90)] * 2,
        fused_b2=[("Add4", 15)] * 2,
    )


def test_the_real_sweep_has_its_medians_under_its_folders_names(converted):
    out = converted("sweep").location
    rows = {row["title"]: row for row in csv.DictReader(run("compare", out, "--format", "csv").splitlines())}
    medians = {title: round(int(row["median_ns"]) / 1000, 2) for title, row in rows.items()}
    assert medians == {
        "torch_b1": 2.74,
        "torch_b16": 4.26,
        "torch_b64": 10.64,
        "ascendc_b1": 2.58,
        "ascendc_b16": 7.18,
        "ascendc_b64": 21.49,
    }
    warm = profetl.compare(out.url, capture="ascendc_b1", warmup=1)
    assert int(rows["ascendc_b1"]["total_ns"]) - warm["total_ns"][0].as_py() == 13_780  # the first launch
    ratios = profetl.compare(out.url, pattern=PATTERN, pivot="impl", baseline="impl=torch")
    assert round(ratios["ascendc_ratio"][2].as_py(), 2) == 0.66


def test_the_statistics_are_numpys(made):
    times = np.random.default_rng(0).integers(1000, 9000, 101).tolist()
    (row,) = profetl.compare(runs(made, a=[("Add", ns) for ns in times])).to_pylist()
    low, middle, high, p95 = np.percentile(times, [25, 50, 75, 95])
    expected = {"launches": 101, "median_ns": middle, "p95_ns": p95, "total_ns": sum(times), "max_ns": max(times)}
    assert {key: row[key] for key in expected} == expected
    assert row["spread"] == pytest.approx((high - low) / middle)


def test_warm_up_is_launches_or_iterations(made):
    dataset = runs(made, a=[("Add", 900), ("Add", 800), ("Mul", 700), *[("Add", 10), ("Add", 10), ("Mul", 30)] * 3])
    keys = ("op", "launches", "max_ns", "per_step_ns")
    assert columns(profetl.compare(dataset, warmup=1), *keys) == [("Add", 7, 800, None), ("Mul", 3, 30, None)]
    assert columns(profetl.compare(dataset, warmup=1, iterations=4), *keys) == [("Mul", 3, 30, 30), ("Add", 6, 10, 20)]
    assert "no kernels past the warm-up in a" in run("compare", dataset, "--warmup", "50")


def test_jobs_compare_per_step_and_card(made):
    def job(name, cards, steps, ns):
        periods = [{"card": card + 1, "step": step} for card in range(cards) for step in range(steps)]
        return made(
            [{"capture": name}] * cards,
            steps=[period | {"computing_ns": 2 * ns, "free_ns": 100} for period in periods],
            kernels=[period | {"op_type": "Add", "dur_ns": ns if period["step"] else 999} for period in periods * 2],
        )

    both = [job("long", 1, 9, 100), job("short", 4, 3, 150)]
    found = profetl.compare(both, baseline="long", warmup=1)
    assert columns(found, "steps", "per_step_ns", "step_ns", "ratio") == [(8, 200, 300, 1), (2, 300, 400, 1.5)]
    found = profetl.compare(both, baseline="long", warmup=1, by="capture")
    assert columns(found, "metric", "ratio") == [("step_ns", 1), ("step_ns", pytest.approx(4 / 3))]


def test_a_pivot_and_its_ratios(sweep):
    pivot = {"pattern": PATTERN, "pivot": "impl"}
    assert columns(profetl.compare(sweep, **pivot), "batch", "torch_ns", "fused_ns") == [(2, 10, 15), (16, 40, 90)]
    # The fused kernel is the slower launch, and the faster call.
    found = profetl.compare(sweep, baseline="impl=torch", **pivot)
    assert columns(found, "metric", "fused_ratio") == [("total_ns", 0.5), ("total_ns", 0.75)]
    found = profetl.compare(sweep, pattern=PATTERN, baseline="batch=2")
    assert columns(found, "title", "ratio") == [("fused_b2", 1), ("fused_b16", 6), ("torch_b2", 1), ("torch_b16", 4)]
    assert "--metric total says which is faster" in run("compare", sweep, "--pattern", PATTERN, "--pivot", "impl")
    assert columns(profetl.compare(sweep, pivot="title", op="add"), "op", "torch_b2_ns") == [("Add", 10)]


def test_top_leaves_no_hole_in_a_pivot(made):
    dataset = runs(made, a=[("Add", 9), ("Mul", 2), ("Cast", 1)], b=[("Add", 3), ("Mul", 8), ("Cast", 1)])
    assert columns(profetl.compare(dataset, pivot="title", top=1), "op", "a_ns", "b_ns") == [
        ("Add", 9, 3),
        ("Mul", 2, 8),
    ]


def test_a_parameter_may_be_named_like_a_column(sweep):
    found = profetl.compare(sweep, pattern="{op}_b{batch}", pivot="op", baseline="op=torch")
    assert columns(found, "batch", "fused_ratio") == [(2, 0.5), (16, 0.75)]


def test_patterns():
    titles = ["add/torch_npu_b64", "mul/c_b8/20260101T000000Z", "other"]
    assert [tuple(row.values()) for row in parse(PATTERN, titles)] == [("torch_npu", 64), ("c", 8), (None, None)]
    assert parse(r"(?P<op>\w+)/.*b(?P<b>\d+)", titles)[0] == {"title_op": "add", "b": 64}
    assert parse("v{version}", ["v2.1", "v2.10"]) == [{"version": "2.1"}, {"version": "2.10"}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pattern", "x{n}"], "matches no title"),
        (["--pattern", "torch"], "names no parameter"),
        (["--pattern", "(?P<a>["], "unterminated"),
        (["--pivot", "impl"], "a parameter of --pattern"),
        (["--baseline", "torch*"], "Name one capture"),
        (["--pattern", PATTERN, "--baseline", "impl=jax"], "There are fused, torch"),
        (["--metric", "per_step"], "--iterations"),
        (["--warmup", "5", "--iterations", "5"], "above that of --warmup"),
        (["--report", "manifest.json"], "ends in .html"),
    ],
)
def test_a_mistake_says_the_way_out(sweep, flags, message):
    assert message in run("compare", sweep, *flags, status=2)


def test_datasets_whose_titles_clash_are_told_apart_by_their_folders(made):
    first, second = (runs(made, a=[("Add", ns)], b=[("Add", 1)]) for ns in (10, 20))
    found = profetl.compare([first, second], capture="a")
    assert [
        (re.sub(r"\d", "", title), ns)
        for title, ns in sorted(columns(found, "title", "median_ns"), key=lambda row: row[1])
    ] == [("made/a", 10), ("made/a", 20)]


def test_the_vendors_statistic_stands_in_without_a_median(made):
    dataset = made(reported_statistics=[{"kind": "op_statistic", "name": "Add", "count": 4, "total_ns": 480}])
    assert columns(profetl.compare(dataset), "op", "launches", "median_ns", "mean_ns") == [("Add", 4, None, 120)]


def test_a_simulators_launch_counts_as_a_kernel(tmp_path):
    for turns in (2, 4):  # of 100 ns each
        write_simulation(tmp_path / "in" / f"turns{turns}" / "OPPROF_20260101000000_ABC", turns)
    found = profetl.compare(convert(tmp_path / "in", tmp_path / "out").location.url)
    (first, short), (second, long) = columns(found, "title", "median_ns")
    assert (first, second, long - short) == ("turns2", "turns4", 200)


def test_of_thirty_nights_that_of_the_regression_is_marked_and_no_other(tmp_path):
    write_nights(tmp_path / "in", 30, {(night, "Softmax"): 1.12 for night in range(17, 30)})
    out = convert(tmp_path / "in", tmp_path / "out").location
    rows = profetl.compare(out.url, history=True, report=tmp_path / "nights.html").to_pylist()
    assert list(dict.fromkeys(row["title"] for row in rows)) == [f"night{night:02}" for night in range(30)]
    (marked,) = (row for row in rows if row["change_ratio"])
    assert (marked["title"], marked["op"], marked["change_ratio"]) == (
        "night17",
        "Softmax",
        pytest.approx(0.12, abs=0.02),
    )
    assert run("compare", out, "--history").startswith("Changed in 1 of 30 captures: night17 (Softmax +1")
    (page,) = report_data(tmp_path / "nights.html")
    assert [trace["x"] for chart in charts(page) for trace in chart["data"] if trace["name"] == "changed"] == [
        ["night17"]
    ]


@pytest.mark.parametrize("lasts", [1, 30], ids=["one night", "for good"])
def test_a_regression_is_found_on_any_night_and_noise_seldom_is(lasts):
    chance, hits, false_marks = np.random.default_rng(0), 0, 0
    for night in [*range(1, 30)] * 4:
        values = chance.normal(1000, 10, 30)
        false_marks += bool(change_points(values, 0.03))
        values[night : night + lasts] *= 1.1
        hits += list(change_points(values, 0.03)) == [night]
    assert hits >= 114 and false_marks <= 1


def test_a_mended_regression_is_marked_twice_and_a_small_one_never():
    assert change_points([100] * 5 + [150] * 3 + [100] * 5, 0.03) == pytest.approx({5: 0.5, 8: -1 / 3})
    assert change_points([100] * 9 + [102] * 9, 0.03) == {}


@pytest.mark.parametrize("form", ["2026-01-0{night}/{name}", "{name}_2026010{night}", "build{night}/{name}"])
def test_each_benchmark_of_a_nightly_sweep_is_its_own_series(form):
    titles = [form.format(night=night, name=name) for night in range(1, 7) for name in ("torch", "fused")]
    assert series_of(titles) == ["torch", "fused"] * 6
    assert are_nights(titles, days=6)


def test_a_sweep_that_took_days_is_no_history():
    titles = [f"{op}/{impl}" for op in ("add", "div", "mul", "relu", "sum") for impl in ("torch_b1", "fused_b1")]
    assert not are_nights(titles, days=5)
    assert not are_nights([f"size{size}" for size in range(9)], days=1)


def test_a_history_goes_by_the_launch_when_the_runs_differ_in_length(made):
    nights = {f"n{night}": [("Add", 100), ("Mul", 50)] * (9 if night == 6 else 3) for night in range(9)}
    assert run("compare", runs(made, **nights), "--history").startswith("No change in 9 captures.")


def test_the_report_of_a_sweep_opens_on_its_lines(made, tmp_path):
    titles = {f"{impl}_b{batch}": ns * batch for impl, ns in (("torch", 2000), ("c", 1000)) for batch in (1, 4)}
    cards = [{"capture": title, "rank": 0} for title in titles]
    dataset = made(
        cards, kernels=[{"card": at, "op_type": "Add", "dur_ns": ns} for at, ns in enumerate(titles.values(), 1)]
    )
    run("export", dataset, "-o", tmp_path / "r.html", "--to", "report", "--workers", "1")
    first, *others = report_data(tmp_path / "r.html")
    assert [page["title"] for page in (first, *others)] == ["All 4 captures", *titles]
    lines = {trace["name"]: (trace["x"], trace["y"]) for trace in charts(first)[0]["data"]}
    assert lines == {"c_bN": (["1", "4"], [1, 4]), "torch_bN": (["1", "4"], [2, 8])}
