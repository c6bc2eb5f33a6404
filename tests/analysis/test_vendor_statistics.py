"""The views against the vendor's statistics files, which are taken out of the input."""

import csv
from collections import defaultdict
from functools import cache

import pytest

import profetl
from tests.support.captures import RANK0, RANK1, folder_of, sweep
from tests.support.converting import convert
from tests.support.vendor_files import ns

STATISTICS = ("op_statistic*", "api_statistic*", "operator_details*", "step_trace_time*", "analysis.db")
CANN91 = "exports/cann91_ascend_pt"
LEVEL0, LEVEL1 = ([f"pytorch/text-level{level}/rank{rank}_ascend_pt" for rank in (0, 1)] for level in (0, 1))
QWEN3 = [f"pytorch/qwen3-4ranks/rank_{rank}_ascend_pt" for rank in (0, 2)]
MSPROF = ["raw/910b-add-pmu", "raw/910b-mix-contexts", "raw/910b-spmm-l2", "raw/310b-addcmul"]


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    @cache
    def dataset(capture):
        root = tmp_path_factory.mktemp("stripped")
        for path in folder_of(capture).rglob("*"):
            if path.is_file() and not any(map(path.match, STATISTICS)):
                copy = root / "in" / capture / path.relative_to(folder_of(capture))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(path.read_bytes())
        assert not convert(root / "in", root / "out", align="none").rows("reported_statistics")
        return profetl.open(root / "out")

    return dataset


def vendor(capture, name):
    with min(folder_of(capture).rglob(f"{name}*.csv")).open(newline="") as file:
        return list(csv.DictReader(file))


def fractions_of(capture):
    """The two oldest toolkits add up times before they round them, and those have fractions: 1280.03125 ns."""
    return 4e-5 if capture in (*LEVEL0, *LEVEL1, "raw/310b-addcmul") else 0


def assert_equal(ours, theirs, fractions=0):
    """Count, total, min, mean and max."""
    assert ours.keys() == theirs.keys()
    for key, (count, *times) in theirs.items():
        assert ours[key][0] == count, key
        assert ours[key][1:] == pytest.approx(times, abs=1, rel=fractions), key


@pytest.mark.parametrize(
    "capture", [RANK0, RANK1, *sweep(CANN91, *LEVEL1, *QWEN3, "raw/910b-spmm-l2", "raw/310b-addcmul")]
)
def test_op_statistic(capture, stripped):
    figures = ("Total Time(us)", "Min Time(us)", "Avg Time(us)", "Max Time(us)")
    theirs = vendor(capture, "op_statistic")
    ours = {
        (row["op_type"], row["core_type"]): row for row in stripped(capture).table("op_type_statistics").to_pylist()
    }
    assert_equal(
        {key: [row[k] for k in ("count", "total_ns", "min_ns", "mean_ns", "max_ns")] for key, row in ours.items()},
        {(row["OP Type"], row["Core Type"]): [int(row["Count"]), *(ns(row[k]) for k in figures)] for row in theirs},
        fractions_of(capture),
    )
    for row in theirs:
        assert ours[row["OP Type"], row["Core Type"]]["share"] * 100 == pytest.approx(float(row["Ratio(%)"]), abs=0.001)


@pytest.mark.parametrize("capture", [RANK0, RANK1, *sweep(CANN91, *LEVEL1, *MSPROF)])
def test_api_statistic(capture, stripped):
    ours = stripped(capture).table("api_statistics").to_pylist()
    levels, figures = {"hccl": "communication"}, ("Time(us)", "Min(us)", "Avg(us)", "Max(us)")
    assert_equal(
        {(r["level"], r["name"]): [r[k] for k in ("count", "total_ns", "min_ns", "mean_ns", "max_ns")] for r in ours},
        {
            (levels.get(r["Level"], r["Level"]), r["API Name"]): [int(r["Count"]), *(ns(r[k]) for k in figures)]
            for r in vendor(capture, "api_statistic")
            if ns(r["Time(us)"]) < 10**14  # one call of 310b-addcmul began before the clock did, and "lasts" 51 hours
        },
        fractions_of(capture),
    )


@pytest.mark.parametrize("capture", [RANK0, RANK1, *sweep(CANN91, *LEVEL1, *LEVEL0)])
def test_operator_details(capture, stripped):
    columns = {
        "host_total_ns": "Host Total Duration(us)",
        "host_self_ns": "Host Self Duration(us)",
        "device_total_ns": "Device Total Duration(us)",
        "device_self_ns": "Device Self Duration(us)",
        "ai_core_total_ns": "Device Total Duration With AICore(us)",
        "ai_core_self_ns": "Device Self Duration With AICore(us)",
    }
    ours, theirs = defaultdict(list), defaultdict(list)
    for row in stripped(capture).table("framework_op_times").to_pylist():
        if not row["name"].startswith("ProfilerStep#"):
            ours[row["name"]].append([row[key] for key in columns])
    for row in vendor(capture, "operator_details"):
        theirs[row["Name"]].append([ns(row[heading]) for heading in columns.values()])
    assert ours.keys() == theirs.keys()
    for name, runs in theirs.items():
        for found, expected in zip(sorted(ours[name]), sorted(runs), strict=True):
            assert found == pytest.approx(expected, abs=1, rel=fractions_of(capture)), name


@pytest.mark.parametrize("capture", [RANK0, RANK1, *sweep(CANN91, *LEVEL1, *LEVEL0, *QWEN3, "raw/910b-qwen")])
def test_step_trace_time(capture, stripped):
    """The vendor adds instants in float64 microseconds, which are exact to a quarter of one."""
    columns = {
        "computing_ns": "Computing",
        "exposed_communication_ns": "Communication(Not Overlapped)",
        "overlapped_ns": "Overlapped",
        "communication_ns": "Communication",
        "free_ns": "Free",
        "stage_ns": "Stage",
        "bubble_ns": "Bubble",
    }
    ours = stripped(capture).sql("SELECT * FROM step_breakdown WHERE device_ns > 0 ORDER BY step").to_pylist()
    for found, expected in zip(ours, vendor(capture, "step_trace_time"), strict=True):
        assert found["step"] == (int(expected["Step"]) if expected["Step"] else None)
        assert {key: found[key] for key in columns} == pytest.approx(
            {key: ns(expected[heading]) for key, heading in columns.items()}, abs=1000
        )


def test_reported_statistics_stand_in_for_rows_that_are_absent(converted):
    dataset = profetl.open(converted(QWEN3[0]).location.url)
    ours = dataset.table("api_statistics", filters=[("is_reported", "=", True)]).to_pylist()
    theirs = vendor(QWEN3[0], "api_statistic")
    assert sorted(row["total_ns"] for row in ours) == sorted(ns(row["Time(us)"]) for row in theirs) != []


def test_cann91_is_host_bound_and_its_modules_hold_all_its_kernels(stripped):
    dataset = stripped(CANN91)
    overview = dataset.summary()["captures"][0]["overview"]
    assert (overview["bound"], round(overview["free_share"], 2)) == ("host", 0.98)

    by_type = defaultdict(int)
    for row in vendor(CANN91, "kernel_details"):
        by_type[row["Type"]] += ns(row["Duration(us)"])
    modules = dataset.table("range_statistics", filters=[("kind", "=", "module")]).to_pylist()
    by_class = defaultdict(int)
    for row in modules:
        by_class[row["name"] and row["name"].rpartition("_")[0]] += row["kernel_ns"]
    assert (by_class["Linear"], by_class["GELU"], by_class[None]) == (by_type["MatMulV2"], by_type["Gelu"], 0)
    assert max(row["share"] for row in modules) == 1
