"""What `diff --fail-above` passes and fails, and what it says of its basis."""

import pytest

from fixtures.generator.benchmarks import write_run
from tests.analysis.running import run, run_json
from tests.support.converting import convert
from tests.support.datasets import T0

GATE = ("--fail-above", "5%")


def window(made, *launches, **card):
    """A run without steps. A launch is an op type, nanoseconds, and perhaps shapes."""
    rows = [dict(zip(("op_type", "dur_ns", "input_shapes"), launch, strict=False)) for launch in launches]
    return made([card], kernels=[row | {"name": row["op_type"], "start_ns": T0 + at} for at, row in enumerate(rows)])


def stepped(made, *work_ns, wait_ns=700):
    """A step for each kernel time, and a wait after all but the last."""
    steps, kernels, at = [], [], T0
    for step, ns in enumerate(work_ns):
        steps.append({"step": step, "computing_ns": ns, "free_ns": wait_ns * (step < len(work_ns) - 1)})
        kernels.append({"step": step, "op_type": "Add", "start_ns": at, "dur_ns": ns})
        at += ns + wait_ns
    return made(steps=steps, kernels=kernels)


def gates(before, after, *flags):
    (comparison,) = run_json("diff", before, after, *flags)["comparisons"]
    return {gate["name"]: gate for gate in comparison["gates"]}


def test_a_run_a_third_as_long_and_twice_as_slow_fails(made):
    before, after = window(made, *[("Add", 100)] * 9), window(made, *[("Add", 200)] * 3)
    printed = run("diff", before, after, *GATE, status=1)
    assert printed.startswith("Total kernel time -33.3%, kernel time per launch +100.0%.")
    assert "FAILED: kernel time per launch" in printed and "judged per launch too" in printed


def test_warm_up_does_not_fail_a_shorter_run(made):
    warm_up = [("Add", 500)] * 3
    run("diff", window(made, *warm_up, *[("Add", 100)] * 90), window(made, *warm_up, *[("Add", 100)] * 5), *GATE)


def test_unlike_work_is_not_judged_per_launch(made):
    three = window(made, *[("Add", 100, "8;8")] * 30, ("Cast", 10, "8"))
    for fused in (("Add4", 200, "8;8"), ("Add", 200, "8;8;8;8")):  # the small shared kernel is slower, too
        found = gates(three, window(made, *[fused] * 10, ("Cast", 20, "8")), *GATE)
        assert found["kernel time per launch"]["change_ns"] == 10


def test_the_real_fused_kernel_passes(converted):
    out = converted("sweep").location
    printed = run("diff", out, out, "--capture-a", "torch_b64", "--capture-b", "ascendc_b64", *GATE)
    assert printed.startswith("Total kernel time -34.3%.") and "share no kernel" in printed


def test_iterations_make_runs_of_any_length_and_kernels_comparable(made):
    before, longer = window(made, *[("Add", 100)] * 6), window(made, *[("Add", 100)] * 18)
    assert "--iterations" in run("diff", before, longer, *GATE, status=1)
    assert run("diff", before, longer, "--iterations", "2,6", *GATE).startswith("No differences.")
    fused = window(made, ("Add4", 400))
    run("diff", before, fused, *GATE)
    assert "Kernel time per iteration +33.3%" in run("diff", before, fused, "--iterations", "2,1", *GATE, status=1)
    assert "700,234" in run("diff", before, fused, "--iterations", "0", status=2)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_run_cut_short_does_not_differ(made, steps):
    (comparison,) = run_json("diff", stepped(made, *[1500] * steps), stepped(made, *[1500] * 5))["comparisons"]
    assert comparison["changes"] == {}
    assert comparison["gates"][0]["after_ns"] == (2200 if steps > 1 else 1500)


def test_a_converted_run_cut_short_does_not_differ(tmp_path):
    for steps in (3, 5):
        write_run(tmp_path / f"in{steps}", {step: [("Add", 1000)] * 2 for step in range(steps)})
    sides = [convert(tmp_path / f"in{steps}", tmp_path / f"out{steps}").location for steps in (3, 5)]
    assert run("diff", *sides, "--fail-above", "0%").startswith("No differences.")


def test_a_slow_last_step_and_a_longer_wait_still_count(made):
    before = stepped(made, 1000, 1000, 1000)
    assert gates(before, stepped(made, 1000, 1000, 1600))["device time per step"]["change_ns"] == 200
    assert gates(before, stepped(made, 1000, 1000, wait_ns=900))["device time per step"]["change_ns"] == 200


def test_the_noise_is_welchs_interval(made):
    before, after = stepped(made, 900, 1000, 1100), stepped(made, 1000, 1100, 1200)
    gate = gates(before, after)["kernel time per step"]
    # Both deviations are 100, and Student's t for four degrees of freedom is 2.776.
    assert (gate["noise_ns"], gate["is_noise"]) == (pytest.approx(2.776 * 100 * (2 / 3) ** 0.5, rel=0.01), True)
    printed = run("diff", before, after, *GATE, status=1)
    assert printed.startswith("No change beyond the noise") and "profile more" in " ".join(printed.split())
    assert "noise" not in run("diff", before, stepped(made, 1900, 2000, 2100))


@pytest.mark.parametrize(
    ("launch", "card", "expected"),
    [
        (("Add", 10, "8"), {}, []),
        (("Add", 10, "16"), {}, ["other shapes"]),
        (("Add", 10), {"profiler_level": None}, ["other profiler levels"]),
        (("Add", 10, "8"), {"profiler_level": "Level2"}, ["other profiler levels"]),
        (("Add", 10, "8"), {"chip": "Ascend310B"}, ["other chips"]),
    ],
)
def test_sides_that_are_not_comparable_are_called_so(made, launch, card, expected):
    usual = {"chip": "Ascend910B", "profiler_level": "Level1"}
    sides = window(made, ("Add", 10, "8"), **usual), window(made, launch, **usual | card)
    (comparison,) = run_json("diff", *sides)["comparisons"]
    assert [text.partition(":")[0] for text in comparison["not_comparable"]] == expected
    assert ("Not comparable" in run("diff", *sides)) == bool(expected)


def test_two_sweeps_are_paired_by_title(made):
    def sweep(day, **times):
        cards = [{"capture": f"202601{day}T00000{at}Z", "source": f"s/{title}"} for at, title in enumerate(times)]
        return made(
            cards, kernels=[{"card": at, "op_type": "Add", "dur_ns": ns} for at, ns in enumerate(times.values(), 1)]
        )

    before, after = sweep("01", a=10, b=20, c=30, d=40, gone=1), sweep("02", d=40, c=60, b=20, a=10)
    printed = run("diff", before, after, *GATE, status=1)
    assert "Only before, so not compared: gone." in printed and "FAILED: c grew" in printed
    assert len(printed.splitlines()) == 8
