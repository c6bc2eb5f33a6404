"""Steps from a kernel, a call, a range whose name says more, or the inferred passes."""

import pytest

import profetl
from profetl.dataset.process_tables import ProcessTables
from profetl.derive import derive
from tests.support.captures import folder_of
from tests.support.converting import DEMO, convert, findings, rows
from tests.support.datasets import T0

PASS = ["Embedding", *["Norm", "MatMul", "Attention", "Swish", "Add"] * 4, "Sample"]
LENGTH = 100 * len(PASS)


@pytest.fixture
def derived(tmp_path):
    """The card of these kernels, each of 60 ns in 100, with a call and a range at the start of each pass."""

    def card_of(names, marker=None, **settings):
        cards = ProcessTables(tmp_path)
        card = cards.device(0)
        card.append("kernels", {"name": names, "start_ns": [T0 + 100 * at for at in range(len(names))], "dur_ns": 60})
        starts = {"start_ns": [T0 + 100 * at for at, name in enumerate(names) if name == "Embedding"]}
        card.append("api_calls", starts | {"name": "aclmdlExecute", "dur_ns": 5})
        phases = [f"step[{'DECODE' if at else 'PREFILL'} bs=8]" for at in range(len(starts["start_ns"]))]
        card.append("markers", starts | {"name": phases, "dur_ns": LENGTH})
        cards.attach_host_rows()
        derive(cards, marker, **settings)
        return card

    return card_of


@pytest.mark.parametrize(
    ("marker", "texts"),
    [
        ("^Embed", ["Embedding"] * 3),
        ("mdlExecute", ["aclmdlExecute"] * 3),
        (r"step\[(\w+) bs=(\d+)\]", ["step[PREFILL bs=8]", "step[DECODE bs=8]", "step[DECODE bs=8]"]),
    ],
)
def test_a_marker_divides_the_kernels_and_keeps_its_text(derived, marker, texts):
    card = derived(PASS * 3, marker)
    assert card.read("kernels")["step"].to_pylist() == [step for step in range(3) for _ in PASS]
    steps = card.read("steps").to_pydict()
    assert (steps["marker"], steps["computing_ns"]) == (texts, [60 * len(PASS)] * 3)


def test_whole_passes_become_steps(derived):
    card = derived([*PASS * 3, *PASS[:9]], infer_steps=True)
    assert card.read("kernels")["step"].to_pylist() == [step for step in range(3) for _ in PASS] + [None] * 9
    steps = card.read("steps").to_pydict()
    assert (steps["is_inferred"], steps["dur_ns"]) == ([True] * 3, [LENGTH] * 3)
    assert steps["free_ns"] == [40 * len(PASS)] * 3


def test_a_marker_that_matches_wins_over_the_passes(derived):
    assert derived(PASS * 3, "Attention", infer_steps=True).rows("steps") == 12


def test_no_passes_is_said(tmp_path):
    assert findings(convert(folder_of("synthetic/msprof-310b"), tmp_path, infer_steps=True))["derive.no_passes"]


def test_the_setting_reads_a_process_again(tmp_path):
    profetl.convert(DEMO / "rank0_ascend_pt", tmp_path / "out", to="parquet", workers=1)
    job = f"inputs: ['{DEMO / 'rank0_ascend_pt'}']\noutput: out\nto: [parquet]\nworkers: 1\ninfer_steps: true"
    (tmp_path / "job.yaml").write_text(job)
    steps = profetl.run(tmp_path / "job.yaml", tmp_path / "out").table("steps").to_pydict()
    assert (steps["step"], steps["is_inferred"]) == ([0, 1], [True, True])


@pytest.mark.extended
@pytest.mark.parametrize("settings", [{"infer_steps": True}, {"step_marker": "aclnnEmbedding_Gather"}])
def test_the_three_passes_of_a_real_capture_as_steps(tmp_path, settings):
    steps = [step for (step,) in rows(convert(folder_of("raw/910b-qwen"), tmp_path, **settings), "kernels", "step")]
    assert [steps.count(step) for step in range(3)] == [1319] * 3
