"""What the peak consists of, and growth from step to step."""

import pytest

import profetl
from tests.analysis.running import run
from tests.support.datasets import T0

MIB = 1 << 20


def samples(levels, component="PTA", reserved=100):
    common = {"kind": "allocator", "component": component, "reserved_bytes": reserved * MIB}
    return [common | {"ts_ns": T0 + at, "allocated_bytes": level * MIB} for at, level in levels.items()]


def life(name, size, born, died=None, **more):
    return {
        "name": name,
        "bytes": size * MIB,
        "allocated_ns": born and T0 + born,
        "released_ns": died and T0 + died,
    } | more


PARTS = f"SELECT name, bytes / {MIB} FROM memory_at_peak ORDER BY bytes DESC"


def test_the_parts_add_up_to_the_allocators_own_peak(both, made):
    """60 are held at first. 25 of them are released with no record, so the allocations alone would peak later."""
    scene = {
        "memory_samples": samples({10: 80, 20: 90, 30: 70, 40: 45, 50: 75}),
        "allocations": [life("a", 20, 10, 30), life("b", 10, 20), life("c", 30, 50), life("old", 5, None, 60)],
    }
    assert both(PARTS, **scene) == [(None, 60), ("a", 20), ("b", 10)]
    dataset = made(**scene)
    assert "60.00 MiB was held before the window, and 30.00 MiB is new; largest: 20.00 MiB a" in run("summary", dataset)
    parts = dataset.summary(top=1)["captures"][0]["memory"]["at_peak"]
    assert (parts["held_before_bytes"], parts["largest"][0]["bytes"], parts["other_bytes"]) == (
        60 * MIB,
        20 * MIB,
        10 * MIB,
    )


def test_only_the_allocations_of_the_peaks_component_count(both):
    allocations = [life("op", 20, 10), life("graph", 7, 5, component="GE")]
    scene = {"allocations": allocations, "memory_samples": samples({10: 50}) + samples({5: 7}, "GE")}
    assert both(PARTS, **scene) == [(None, 30), ("op", 20)]


def test_allocations_that_exceed_the_peak_explain_nothing(made):
    dataset = made(memory_samples=samples({10: 30, 20: 30}), allocations=[life("a", 30, 5), life("b", 30, 10)])
    assert dataset.summary()["captures"][0]["memory"]["at_peak"] is None
    assert "70.0% of the reserved memory is never needed." in run("summary", dataset)


def stepped(*ends):
    """Each step of 100 ns peaks at 90. Something else runs between them."""
    levels = {}
    for step, end in enumerate(ends):
        levels |= {200 * step: 20, 200 * step + 50: 90, 200 * step + 99: end, 200 * step + 100: 95}
    steps = [{"step": 3 + step, "start_ns": T0 + 200 * step, "dur_ns": 100} for step in range(len(ends))]
    return {"memory_samples": samples(levels), "steps": steps}


def test_growth_from_step_to_step(both, made):
    sql = f"SELECT step, peak_bytes / {MIB}, growth_bytes / {MIB} FROM step_memory ORDER BY step"
    assert both(sql, **stepped(30, 34, 38, 43)) == [(3, 90, None), (4, 90, 4), (5, 90, 4), (6, 90, 5)]
    assert "grows by 4.00 MiB a step: 13.00 MiB from step 3 to 6." in run("summary", made(**stepped(30, 34, 38, 43)))


@pytest.mark.parametrize("ends", [(30,), (30, 60, 60), (30, 60, 60, 60), (30, 34, 30, 34, 30)])
def test_what_one_step_sets_up_is_no_leak(made, ends):
    assert "grows" not in run("summary", made(**stepped(*ends)))


@pytest.mark.extended
def test_a_real_peak(converted):
    dataset = profetl.open(converted("pytorch/qwen3-4ranks").location.url)
    memory = dataset.summary()["captures"][0]["memory"]
    parts = memory["at_peak"]
    sizes = (memory["peak"]["allocated_bytes"], parts["held_before_bytes"], parts["new_bytes"])
    assert (memory["peak"]["rank"], [round(size / 2**30, 2) for size in sizes]) == (2, [10.56, 4.2, 6.36])
    assert [row["bytes"] // MIB for row in parts["largest"][:2]] == [2374, 1187]
    # Rank 0 releases nothing older, so what it held is the allocator's total before its first allocation.
    first = """SELECT allocated_at_allocation_bytes - bytes AS held FROM allocations WHERE rank = 0
               ORDER BY allocated_ns LIMIT 1"""
    held = "SELECT bytes AS held FROM memory_at_peak WHERE rank = 0 AND is_held_before"
    assert dataset.sql(held).to_pylist() == dataset.sql(first).to_pylist()
