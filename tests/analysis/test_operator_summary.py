"""An operator's summary describes the cores that work, and says what the profile lacks."""

import csv

import pytest

import profetl
from fixtures.generator import operator as made
from tests.analysis.running import run
from tests.support.converting import convert


def summary_of(source, tmp_path):
    """The first launch's facts, what is missing, and the text."""
    out = convert(source, tmp_path / "out").location.url
    facts = profetl.open(out).summary()["captures"][0]
    missing = [row["what"] for row in facts["data"]["not_collected"]]
    return facts["operator"]["launches"][0], missing, " ".join(run("summary", out).split())


def board(folder, *blocks):
    """Each block is its number, its sub-block, its time in microseconds and its scalar and MTE2 ratios."""
    folder.mkdir()
    (folder / "OpBasicInfo.csv").write_text("Op Name,Op Type,Task Duration(us),Block Dim,\nGemv,mix,101,2,\n")
    counters = ("time(us)", "scalar_ratio", "mte2_ratio")
    lines = [["block_id", "sub_block_id", *(f"{core}_{name}" for core in ("aic", "aiv") for name in counters)]]
    for block, sub_block, *values in blocks:
        absent = ["N/A"] * 3
        lines.append([block, sub_block, *(values + absent if "cube" in sub_block else absent + values)])
    (folder / "PipeUtilization.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return folder


def test_idle_cores_give_neither_the_busiest_pipe_nor_the_imbalance(tmp_path):
    cubes = [(0, "cube0", 1, 0.99, 0), (1, "cube0", 5, 0.99, 0)]
    vectors = [(0, "vector0", 100, 0.1, 0.8), (1, "vector0", 100, 0.1, 0.8)]
    launch, _, text = summary_of(board(tmp_path / "OPPROF_1", *cubes, *vectors), tmp_path)
    assert launch["pipes"][0] == {"core": "vector", "pipe": "MTE2", "share": pytest.approx(0.8)}
    assert "The vector blocks set the time: the cube blocks run for at most 5.00 us" in text
    assert "The slowest of 2 vector blocks takes 0.0% longer" in text


def test_a_pipes_share_is_weighted_by_time(tmp_path):
    source = board(tmp_path / "OPPROF_1", (0, "vector0", 99, 0.1, 0.8), (0, "vector1", 1, 0.9, 0))
    launch, missing, text = summary_of(source, tmp_path)
    assert [pipe["share"] for pipe in launch["pipes"]] == pytest.approx([0.792, 0.108])
    assert "1 of them had almost nothing to do" in text
    assert missing == ["source lines"]


@pytest.mark.parametrize(("untraced", "dur_ns", "basis"), [(0, None, "cycles"), (1, 400, "timeline")])
def test_a_trace_that_lacks_the_busiest_core_times_nothing(tmp_path, untraced, dur_ns, basis):
    folder = made.write_simulation(tmp_path / "OPPROF_1")
    for name in ("trace.json", "visualize_data.bin", f"{made.CORES[untraced]}/trace.json"):
        (folder / name).unlink()
    launch, missing, _ = summary_of(folder, tmp_path)
    assert (launch["dur_ns"], launch["pipe_basis"]) == (dur_ns, basis)
    assert missing == [f"timeline of {made.CORES[untraced]}"]


def test_a_whole_simulation_lacks_nothing(tmp_path):
    launch, missing, _ = summary_of(made.write_simulation(tmp_path / "OPPROF_1"), tmp_path)
    assert (launch["untraced"], missing) == (None, [])


@pytest.mark.extended
class TestRealProfiles:
    def test_working_cores_without_a_trace(self, captures, tmp_path):
        launch, missing, text = summary_of(captures / "operator/simulator-2025", tmp_path)
        assert (launch["dur_ns"], launch["balance"]) == (None, [])
        assert missing == ["timeline of core0.veccore0, core0.veccore1", "source lines"]
        assert "one instruction alone takes 21.52 us" in text

    def test_idle_cube_blocks(self, captures, tmp_path):
        text = summary_of(captures / "operator/mix-idle-cube", tmp_path)[2]
        assert (
            "The vector blocks set the time: the cube blocks run for at most 6.51 us. The slowest of 40 vector" in text
        )

    def test_idle_vector_blocks(self, captures, tmp_path):
        text = summary_of(captures / "operator/mix-idle-blocks", tmp_path)[2]
        assert "busiest pipe is MTE2 of the vector cores, busy for 61.5%" in text

    def test_the_bin_alone_gives_the_pipes_of_the_csv(self, captures, tmp_path):
        folder = captures / "operator/board-2026"
        launch, _, text = summary_of(folder / "visualize_data.bin", tmp_path)
        assert "busiest pipe is SCALAR of the vector cores, busy for 93.7%" in text
        with (folder / "PipeUtilization.csv").open() as file:
            blocks = list(csv.DictReader(file))
        for pipe in launch["pipes"]:
            ratios = [float(row[f"aiv_{pipe['pipe'].lower().replace('vector', 'vec')}_ratio"]) for row in blocks]
            assert pipe["share"] == pytest.approx(sum(ratios) / len(ratios), abs=1e-3)

    @pytest.mark.parametrize(
        ("name", "expected"), [("simulator", ["timeline", "source lines"]), ("on-board", ["source lines"])]
    )
    def test_what_is_missing(self, captures, tmp_path, name, expected):
        assert summary_of(captures / "operator" / name, tmp_path)[1] == expected
