"""Figures by pass and layer, where nothing marks steps."""

import pytest

import profetl
from tests.analysis.running import run
from tests.support.datasets import T0


def repeats():
    """A cut pass, a prefill and three decodes, each with two layers."""
    rows = []
    for number, (pattern, dur) in enumerate([(0, 5), (1, 900), (0, 100), (0, 110), (0, 300)]):
        common = {"pass_number": number, "pattern": pattern, "start_ns": T0 + 1000 * number, "is_partial": not number}
        rows.append(common | {"kind": "pass", "number": number, "dur_ns": dur, "kernel_ns": 80, "kernel_count": 12})
        layer = {"kind": "layer", "dur_ns": dur // 5, "kernel_ns": 15, "kernel_count": 5}
        rows += [common | layer | {"number": at} for at in range(2)]
    return rows


def test_each_kind_of_pass_has_a_line(made):
    text = " ".join(run("summary", made(repeats=repeats())).split())
    assert (
        "Inferred: 3 passes of 12 kernels, 110 ns each (80 ns busy). The slowest takes 300 ns. 2 layers of 5, 22 ns"
        " each (15 ns busy). Inferred: 1 pass of 12 kernels, 900 ns (80 ns busy). 2 layers of 5, 180 ns each"
    ) in text


@pytest.mark.parametrize("is_inferred", [None, True])
def test_marked_steps_take_their_place_on_the_screen(made, is_inferred):
    dataset = made(repeats=repeats(), steps=[{"step": 1, "is_inferred": is_inferred}])
    assert ("Inferred:" in run("summary", dataset)) == bool(is_inferred)
    assert [row["count"] for row in dataset.summary()["captures"][0]["repeats"]["passes"]] == [3, 1]


@pytest.mark.extended
def test_a_real_inference_capture(converted):
    text = run("summary", profetl.open(converted("raw/910b-qwen").location.url))
    assert "Inferred: 3 passes of 1,319 kernels" in text
    assert "24 layers of 54," in text
