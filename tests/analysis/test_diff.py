"""`profetl diff`."""

import csv
from decimal import Decimal

import pytest

from tests.analysis.running import run, run_json
from tests.support.converting import convert


def job(made, steps=2, free=100, cards=({},), **op_ns):
    """Each card runs each op once a step. With `steps=0`, once in a window."""
    periods = [{"card": card + 1, "step": step} for card in range(len(cards)) for step in range(steps) or [None]]
    return made(
        cards,
        steps=[period | {"computing_ns": sum(op_ns.values()), "free_ns": free} for period in periods],
        kernels=[
            period | {"op_type": op.partition("_")[0], "input_shapes": op.partition("_")[2], "dur_ns": ns}
            for period in periods
            for op, ns in op_ns.items()
        ],
    )


def changes(before, after, *flags, status=0):
    (comparison,) = run_json("diff", before, after, *flags, status=status)["comparisons"]
    return comparison["changes"]


@pytest.mark.parametrize("capture", ["pytorch/text-level1", "raw/910b-add-pmu"])
def test_a_capture_does_not_differ_from_itself(capture, converted):
    dataset = converted(capture).location
    assert run("diff", dataset, dataset) == "No differences.\n"
    assert changes(dataset, dataset, "--fail-above", "0%") == {}


@pytest.mark.parametrize(
    ("capture", "op_type"),
    [("exports/cann91_ascend_pt", "MatMulV2"), ("pytorch/qwen3-4ranks/rank_0_ascend_pt", "FlashAttentionScoreGrad")],
)
def test_an_op_type_made_a_fifth_slower_comes_first_and_fails_the_gate(capture, op_type, captures, tmp_path):
    (source,) = (captures / capture).rglob("kernel_details.csv")
    with source.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for side, factor in (("a", 1), ("b", Decimal("1.2"))):
        (tmp_path / side).mkdir()
        with (tmp_path / side / source.name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            for row in rows:
                slower = {"Duration(us)": Decimal(row["Duration(us)"]) * factor} if row["Type"] == op_type else {}
                writer.writerow(row | slower)
        convert(tmp_path / side, tmp_path / f"out-{side}")
    before, after = tmp_path / "out-a", tmp_path / "out-b"
    found = changes(before, after, "--fail-above", "3%", status=1)
    assert [(row["op_type"], round(row["change_ratio"], 3)) for row in found["op_types"]["top"]] == [(op_type, 0.2)]
    assert found["op_shapes"]["top"][0]["op_type"] == op_type
    assert "FAILED: kernel time per step grew" in run("diff", before, after, "--fail-above", "3%", status=1)
    assert "Passed" in run("diff", after, before, "--fail-above", "3%")


def test_windows_of_other_lengths_and_sizes_compare_per_step_and_card(made):
    assert changes(job(made, 2, Add=10, Mul=30), job(made, 7, cards=[{}, {}, {}], Add=10, Mul=30)) == {}


def test_changes_are_ranked_by_the_time_that_they_explain(made):
    before, after = job(made, Add_8=10, Add_16=10, Mul=1000, Cast=70), job(made, Add_8=40, Add_16=10, Mul=1050, Gelu=90)
    found = changes(before, after)
    assert [(row["op_type"], row["change_ns"], row["status"]) for row in found["op_types"]["top"]] == [
        ("Gelu", 90, "appeared"),
        ("Cast", -70, "vanished"),
        ("Mul", 50, "changed"),
        ("Add", 30, "changed"),
    ]
    assert [row["input_shapes"] for row in found["op_shapes"]["top"] if row["op_type"] == "Add"] == ["8"]
    assert "1 vanished: Cast." in run("diff", before, after, "--top", "1")


def test_idle_time_is_apart_from_kernel_time_and_has_a_gate(made):
    before, after = job(made, free=100, Add=100), job(made, free=110, Add=100)
    found = changes(before, after, "--fail-above", "5%")
    assert found.keys() == {"time"}
    assert [found["time"]["figures"][key]["change_ns"] for key in ("device", "free", "kernel")] == [10, 10, 0]
    assert "FAILED: device time per step" in run("diff", before, after, "--fail-above", "4.9%", status=1)


def test_without_steps_the_gate_is_on_total_kernel_time(made):
    before = job(made, 0, Add=100)
    run("diff", before, job(made, 0, free=9000, Add=100), "--fail-above", "5%")
    assert "FAILED: total kernel time" in run("diff", before, job(made, 0, Add=106), "--fail-above", "5%", status=1)
    assert "There are no steps before" in run("diff", before, job(made, 3, Add=100))


def test_lost_tasks_and_cards_without_kernels_lower_no_mean(made):
    steps = [{"step": 1}, {"step": 2, "lost_launches": 1}, {"step": 1, "card": 2}]
    after = made(
        [{}, {}],
        steps=[step | {"computing_ns": 40, "free_ns": 100} for step in steps],
        kernels=[{"op_type": "Add", "input_shapes": "", "dur_ns": 40, "step": step} for step in (1, None)],
    )
    assert changes(job(made, Add=40), after) == {}


def test_the_vendors_statistic_stands_in_for_absent_kernels(made):
    totals = {"kind": "op_statistic", "name": "Add", "count": 4, "total_ns": 480}
    steps = [{"step": step, "computing_ns": 100, "free_ns": 100} for step in range(4)]
    found = changes(job(made, Add=100), made(steps=steps, reported_statistics=[totals]), "--fail-above", "5%", status=1)
    assert [(row["after_count"], row["change_ns"]) for row in found["op_types"]["top"]] == [(1, 20)]
    assert "ops are not compared" in run("diff", job(made, Add=100), made(steps=steps))


def test_the_memory_peak(made):
    before, after = (made(memory_samples=[{"kind": "allocator", "allocated_bytes": size}]) for size in (400, 500))
    assert changes(before, after) == {
        "memory": {"allocated": {"before_bytes": 400, "after_bytes": 500, "change_bytes": 100, "change_ratio": 0.25}}
    }


def test_captures_are_paired_pooled_or_chosen(made):
    def two(*names):
        steps = [{"card": card, "step": 1, "computing_ns": 100 * card} for card in (1, 2)]
        return made([{"capture": name, "rank": 0} for name in names], steps=steps)

    windows = two("w1", "w2")
    assert run("diff", windows, two("x", "y")).count("No differences.") == 2
    assert run("diff", windows, two("w2", "w1")).count("Device time per step") == 2
    assert "2 captures are pooled before" in run("diff", windows, job(made, Add=1))
    assert "+100.0%" in run("diff", windows, windows, "--capture-a", "w1", "--capture-b", "w2")


def test_a_gate_with_nothing_to_judge_does_not_pass(made):
    before, after = job(made, Add=1), made([{"status": "failed"}])
    assert "Data is lost on 1 card after" in run("diff", before, after)
    assert "nothing to judge" in run("diff", before, after, "--fail-above", "5%", status=1)
    assert "such as 5%" in run("diff", before, before, "--fail-above", "0.05", status=2)
