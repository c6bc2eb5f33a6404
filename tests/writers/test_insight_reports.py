"""The CSV files of Insight's text form, against the vendor's own for the same capture."""

import csv
import re
from decimal import Decimal, InvalidOperation

import pytest

from tests.support.captures import RANK0, folder_of, sweep
from tests.support.datasets import T0, dataset
from tests.support.perfetto_trace import export

CURRENT = "expected/msprof-26.0"
NANOSECOND = Decimal("0.001")
FLOAT_ERROR = Decimal("0.25")  # the vendor subtracts epoch microseconds as doubles


def table(folder, stem):
    """The first card's report, with the headers of today's releases."""
    path = min(path for path in folder.rglob("*.csv") if re.fullmatch(rf"{stem}(_\d+)?", path.stem))
    with path.open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    header = [name.replace("Block Dim", "Block Num") for name in header]
    return [dict(zip(header, line, strict=True)) for line in lines]


def differences(ours, theirs):
    """The largest difference in each column that has one; infinite for text."""
    assert list(ours[0]) == list(theirs[0])
    assert len(ours) == len(theirs)
    found = {}
    for mine, other in zip(ours, theirs, strict=True):
        for header in (header for header in mine if mine[header] != other[header]):
            try:
                gap = round(abs(Decimal(mine[header]) - Decimal(other[header])), 6)
            except InvalidOperation:
                gap = Decimal("inf")
            if gap:
                found[header] = max(gap, found.get(header, 0))
    return found


def assert_within(found, allowed):
    assert {header: gap for header, gap in found.items() if gap > allowed.get(header, 0)} == {}


@pytest.fixture(scope="module")
def insight(converted, tmp_path_factory):
    made = {}

    def folder(capture, form="auto"):
        if (capture, form) not in made:
            made[capture, form] = tmp_path_factory.mktemp("insight") / "out"
            export(converted(capture, form), "insight", made[capture, form])
        return made[capture, form] / "insight"

    return folder


@pytest.mark.extended
@pytest.mark.parametrize(
    ("capture", "theirs", "allowed"),
    [
        ("910b-add-pmu", "raw", {}),
        ("910b-mix-contexts", "raw", {}),
        ("910b-spmm-l2", "raw", {}),
        ("910b-div-level1", CURRENT, {}),
        ("910b-qwen", CURRENT, {}),
        # The vendor's Python parser, which reads this chip, puts a task earlier in the CSV than in its own db.
        ("310b-addcmul", CURRENT, {"Task Start Time(us)": Decimal("0.033"), "memory_bound": NANOSECOND}),
    ],
)
def test_op_summary_from_raw_equals_the_vendors(capture, theirs, allowed, insight, captures, converted):
    store = converted(f"raw/{capture}", "raw")
    assert {card["form"] for card in store.cards} == {"raw"}
    wanted = table(captures / theirs / capture, "op_summary")
    if store.cards[0]["framework"]:  # torch_npu gives the same columns under other names
        rows = table(insight(f"raw/{capture}", "raw"), "kernel_details")
        ours = [dict(zip(wanted[0], (v for h, v in row.items() if h != "Step Id"), strict=True)) for row in rows]
    else:
        ours = table(insight(f"raw/{capture}", "raw"), "op_summary")
    if {row["Task Type"] for row in wanted} == {"N/A"}:  # level 0, where the vendor names no core and we do
        kernels = store.read("kernels", ["core_type"])["core_type"].to_pylist()
        assert sorted(row["Task Type"] for row in ours) == sorted(kernels)
        ours = [row | {"Task Type": "N/A"} for row in ours]
    assert_within(differences(ours, wanted), {"Task Wait Time(us)": FLOAT_ERROR} | allowed)


# A capture, the form to read, a report, the column to sort it by, and the differences that are allowed.
SYNTHETIC_REPORTS = [
    *((RANK0, form, "op_statistic", None, {}) for form in ("raw", "db", "text")),
    *((RANK0, form, "api_statistic", "API Name", {}) for form in ("raw", "db", "text")),
    *((RANK0, form, "operator_details", "Host Total Duration(us)", {}) for form in ("raw", "db", "text")),
    (RANK0, "text", "step_trace_time", None, {}),
    (RANK0, "raw", "step_trace_time", None, {"Stage": FLOAT_ERROR}),
    *((RANK0, "text", report, None, {}) for report in ("kernel_details", "memory_record", "operator_memory")),
    (RANK0, "raw", "kernel_details", None, {"aic_mac_time(us)": NANOSECOND}),  # the vendor adds two rounded times
]
REAL_REPORTS = [
    ("raw/910b-add-pmu", "raw", "task_time", None, {"task_time(us)": NANOSECOND}),  # the vendor cuts a double off
    ("raw/910b-add-pmu", "raw", "api_statistic", "API Name", {}),
    ("raw/910b-spmm-l2", "raw", "op_statistic", None, {}),
    ("raw/910b-spmm-l2", "raw", "l2_cache", None, {}),
    ("exports/cann91_ascend_pt", "auto", "kernel_details", None, {}),
    ("exports/cann91_ascend_pt", "auto", "op_statistic", None, {}),
    ("exports/cann91_ascend_pt", "auto", "api_statistic", "API Name", {}),
    ("exports/cann91_ascend_pt", "auto", "step_trace_time", None, {}),
    ("exports/cann91_ascend_pt", "auto", "operator_details", "Host Total Duration(us)", {}),
    ("pytorch/qwen3-4ranks", "auto", "kernel_details", None, {}),
    ("pytorch/qwen3-4ranks", "auto", "api_statistic", "API Name", {}),
    ("pytorch/qwen3-4ranks", "auto", "memory_record", None, {}),
    ("pytorch/qwen3-4ranks", "auto", "operator_memory", None, {}),
    ("pytorch/text-level1", "auto", "npu_module_mem", None, {}),
]


@pytest.mark.parametrize(
    ("capture", "form", "report", "order", "allowed"),
    [*SYNTHETIC_REPORTS, *sweep(*REAL_REPORTS)],
)
def test_a_report_has_the_vendors_headers_and_values(capture, form, report, order, allowed, insight):
    ours, theirs = table(insight(capture, form), report), table(folder_of(capture), report)
    for rows in (ours, theirs) if order else ():
        rows.sort(key=lambda row: (Decimal(row[order]), row["Name"]) if "(us)" in order else row[order])
    assert_within(differences(ours, theirs), allowed)


def test_the_files_are_those_of_the_vendors_export(insight, captures):
    def names(folder):
        return {re.sub(r"_\d{14}", "", path.name) for path in folder.iterdir()}

    card = "rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    assert names(insight("pytorch/text-level1") / card) == names(captures / "pytorch/text-level1" / card)
    (theirs,) = (captures / "raw/310b-addcmul").glob("*/mindstudio_profiler_output")
    assert names(insight("raw/310b-addcmul", "text") / "PROF_rank0" / theirs.name) == names(theirs)


def test_only_a_frameworks_report_marks_the_graph_engines_blocks(tmp_path):
    block = {"name": "Add", "component": "GE", "bytes": 1024, "allocated_ns": T0, "held_ns": 5}
    for framework, name in (("pytorch", "cann::Add"), (None, "Add")):
        store = dataset(tmp_path / f"in-{framework}", [{"framework": framework}], allocations=[block])
        export(store, "insight", out := tmp_path / f"out-{framework}")
        assert [row["Name"] for row in table(out, "operator_memory")] == [name]
