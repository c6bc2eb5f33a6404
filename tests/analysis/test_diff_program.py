"""A change by module, range, framework op and host call: within one dataset, and from a GPU to an NPU."""

import os
import subprocess
from collections import defaultdict

import numpy as np
import pytest

import profetl
from fixtures.generator import model
from tests.analysis.running import run, run_json
from tests.analysis.test_compare import charts, report_data
from tests.support.converting import convert
from tests.support.datasets import T0, row_id
from tests.support.xlsx import sheets

KERNEL_SECTIONS = ("modules", "ranges", "framework_ops", "framework_op_shapes", "op_types", "op_shapes")


def changes(*arguments):
    (comparison,) = run_json("diff", *arguments)["comparisons"]
    return comparison["changes"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One dataset of the model on a GPU, and on NPUs that are slower in one place each."""
    root = tmp_path_factory.mktemp("models")
    model.write_gpu(root / "in" / "gpu.pt.trace.json")
    settings = {"conv": ({"Conv2d_1": 1.5}, 0), "block": ({"Conv2d_0": 1.1, "ReLU_0": 1.5}, 0), "backward": ({}, 9_000)}
    for name, (slower, backward_ns) in settings.items():
        model.write_npu(root / "in" / name, slower, backward_ns)
    out = convert(root / "in", root / "out").location
    return lambda after, *flags: (out, out, "--capture-a", "gpu", "--capture-b", after, *flags)


def test_from_gpu_to_npu_the_slower_module_is_first(models, tmp_path):
    found = changes(*models("conv", "--report", tmp_path / "d.html"))
    assert [(row["module"], row["change_ns"]) for row in found["modules"]["top"]] == [("Conv2d_1", 30_000)]
    assert found["modules"]["unattributed"]["change_ns"] == model.CAST_NS
    assert [tuple(row.values())[:4] for row in found["framework_op_shapes"]["top"]] == [
        ("aten::conv2d", "8,3,32,32", "Conv2d_1", "changed"),
        ("npu::npu_format_cast", None, None, "appeared"),
    ]
    printed = run("diff", *models("conv"))
    assert "Use the device only after: npu::npu_format_cast." in printed and "Not comparable: other" in printed
    assert "gpu_Conv2d" not in printed
    (page,) = report_data(tmp_path / "d.html")
    assert page["title"] == "gpu -> conv"
    assert ["aten::conv2d", "npu::npu_format_cast"] in [chart["data"][0]["y"] for chart in charts(page)]


def test_a_change_that_is_spread_over_a_block_names_the_block(models):
    assert changes(*models("block"))["modules"]["within"] == {"module": "Block_0", "change_ns": 11_000}


def test_the_backward_pass_counts_for_the_module_of_its_forward_op(models):
    assert [(row["module"], row["change_ns"]) for row in changes(*models("backward"))["modules"]["top"]] == [
        ("Conv2d_1", 9_000)
    ]


def test_ranges_on_the_host_and_on_a_stream(made):
    def job(load_ns, attention_ns):
        kernels = [(load_ns, 1), (attention_ns, 2), (5, 1)]
        return made(
            api_calls=[{"name": "launch", "tid": 7, "start_ns": T0 + 100 * at, "dur_ns": 5} for at in range(3)],
            kernels=[
                {"start_ns": T0 + 1000 * (at + 1), "dur_ns": ns, "stream": stream}
                for at, (ns, stream) in enumerate(kernels)
            ],
            flows=[
                {
                    "kind": "HostToDevice",
                    "from_id": row_id("api_calls", at),
                    "to_card": 1,
                    "to_id": row_id("kernels", at),
                }
                for at in range(3)
            ],
            markers=[
                {"name": "load", "tid": 7, "start_ns": T0 - 5, "dur_ns": 50},
                {"name": "attention", "stream": 2, "start_ns": T0 + 1900, "dur_ns": 500},
            ],
        )

    found = changes(job(10, 20), job(13, 60))["ranges"]
    assert [(row["range"], row["change_ns"]) for row in found["top"]] == [("attention", 40), ("load", 3)]
    assert found["unattributed"]["after_ns"] == 5


def test_a_copy_counts_for_its_op_unless_a_side_cannot_link_copies(made):
    def job(copy_ns, is_linked=True):
        op, task = row_id("framework_ops", 0), row_id("tasks", 1)
        return made(
            framework_ops=[{"name": "aten::cat", "category": "cpu_op", "start_ns": T0, "dur_ns": 9}],
            kernels=[{"framework_op_id": op, "dur_ns": 10}],
            tasks=[{"id": task, "task_type": "MEMCPY_ASYNC", "dur_ns": copy_ns}],
            flows=[{"kind": "async_npu", "from_id": op, "to_card": 1, "to_id": task}] * is_linked,
        )

    (row,) = changes(job(5), job(8))["framework_ops"]["top"]
    assert (row["framework_op"], row["before_ns"], row["after_ns"]) == ("aten::cat", 15, 18)
    assert changes(job(5), job(5, is_linked=False)) == {}


def test_a_longer_gap_is_put_down_to_the_call_that_fills_it(made):
    def job(steps, gap_ns):
        period = gap_ns + 700
        starts = [T0 + step * period for step in range(steps)]
        return made(
            steps=[
                {"step": step, "start_ns": at, "dur_ns": period, "device_start_ns": at, "device_end_ns": at + period}
                | {"computing_ns": 200, "free_ns": gap_ns + 500 * (step < steps - 1)}
                for step, at in enumerate(starts)
            ],
            kernels=[
                {"step": step, "op_type": "Add", "start_ns": at + late, "dur_ns": 100}
                for step, at in enumerate(starts)
                for late in (0, 100 + gap_ns)
            ],
            api_calls=[{"name": "aclrtMalloc", "start_ns": at + 100, "dur_ns": gap_ns} for at in starts],
        )

    found = changes(job(2, 1000), job(5, 1300))
    assert [(row["host_call"], row["change_ns"]) for row in found["idle"]["top"]] == [("aclrtMalloc", 300)]
    assert found["idle"]["unattributed"]["after_ns"] == 0
    assert [(row["name"], row["change_ns"]) for row in found["host_calls"]["top"]] == [("aclrtMalloc", 300)]


@pytest.mark.parametrize(
    "flags", [("--ranks-a", "0", "--ranks-b", "1"), ("--steps-a", "5", "--steps-b", "6")], ids=["ranks", "steps"]
)
def test_within_one_dataset_every_ranking_adds_up_to_the_change(converted, flags):
    store = converted("synthetic/pytorch")
    found = changes(store.location, store.location, *flags, "--top", "1")
    column, values = flags[0][2:6], flags[1::2]
    totals = [
        profetl.open(store.location.url)
        .sql(f"SELECT sum(dur_ns) / 2 FROM kernels WHERE {column} = {value}")[0][0]
        .as_py()
        for value in values
    ]
    assert {"modules", "framework_ops", "op_types"} <= found.keys()
    for key in found.keys() & {*KERNEL_SECTIONS, "idle"}:
        facts = found[key]
        parts = facts["top"][0]["change_ns"] + facts["others_change_ns"] + facts["unattributed"]["change_ns"]
        expected = found["time"]["figures"]["free"]["change_ns"] if key == "idle" else totals[1] - totals[0]
        assert parts == facts["total"]["change_ns"] == pytest.approx(expected, abs=10), key


@pytest.mark.extended
@pytest.mark.skipif(not os.environ.get("MSPROF_ANALYZE"), reason="MSPROF_ANALYZE names no msprof-analyze")
def test_msprof_analyze_agrees_on_a_real_pair(converted, copy_of, tmp_path):
    first, second = sorted(copy_of("pytorch/text-level1").glob("rank*"))
    flags = ("--enable_operator_compare", "--enable_kernel_compare")
    command = [os.environ["MSPROF_ANALYZE"], "compare", "-bp", first, "-d", second, "-o", tmp_path / "out", *flags]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    book = sheets(next((tmp_path / "out").glob("*.xlsx")))
    out = converted("pytorch/text-level1").location
    found = changes(out, out, "--ranks-a", "0", "--ranks-b", "1", "--top", "1000")

    def ours(key, *names):
        totals = defaultdict(lambda: np.zeros(2))
        for row in found[key]["top"]:
            totals[tuple(row[name] for name in names)] += row["before_ns"], row["after_ns"]
        return {key: list(times) for key, times in totals.items()}

    kernels = {(row["B"], row["C"].strip('"')): (row["D"], row["I"]) for row in book["KernelCompare"][2:] if "C" in row}
    shapes = {key: times for key, times in ours("op_shapes", "op_type", "input_shapes").items() if key[1]}
    assert len(shapes) > 100
    for key, times in shapes.items():
        assert times == pytest.approx([1000 * us for us in kernels[key]], abs=6), key  # it rounds to 10 ns

    # It lists each module's ops, in milliseconds.
    theirs = {
        (row["E"], row["D"].rpartition("/ ")[2]): (row["G"], row["K"])
        for row in book["ModuleCompareStatistic"][2:]
        if "F" in row and "J" in row
    }
    by_module = ours("framework_op_shapes", "framework_op", "module")
    shared = theirs.keys() & by_module.keys()
    assert len(shared) >= 20
    for key in shared:
        assert by_module[key] == pytest.approx([1e6 * ms for ms in theirs[key]], abs=6), key
