"""The titles of captures, and what takes and shows them."""

import json
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profetl
from fixtures.generator.benchmarks import START_US, write_run
from profetl import resources
from profetl.dataset.titles import matching, titles_of
from tests.analysis.running import run
from tests.support.converting import ROOT

PROF = "PROF_000001_20260716124543725_00195781ONMNNAML"


def titles(*captures):
    """Each capture is the source of its card, or a list of them."""
    cards = [
        {"capture": f"20260101T0000{at:02}Z", "source": source, "name": source}
        | dict.fromkeys(("profile_window", "form", "label"))
        for at, sources in enumerate(captures)
        for source in ([sources] if isinstance(sources, str) else sources)
    ]
    return list(titles_of(cards).values())


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([f"/data/run7/{PROF}"], ["run7"]),
        (["s3://b/run7/node3_77_20260101120000000_ascend_pt"], ["run7"]),
        (["/t/gpu.pt.trace.json.gz", "/t/npu.tar.gz/x/trace_view.json"], ["gpu", "npu"]),
        ([f"gpu/torch_b1/{PROF}", f"gpu/torch_b2/{PROF}", f"npu/c_b1/{PROF}", f"npu/c_b2/{PROF}"],
         ["torch_b1", "torch_b2", "c_b1", "c_b2"]),
        (["o/add/raw/torch", "o/add/raw/pypto", "o/mul/raw/torch", "o/div/prof", "o/conv/raw/3x3", "o/conv/raw/5x5"],
         ["add/torch", "add/pypto", "mul/torch", "div/prof", "3x3", "5x5"]),
        (["n/2026-01-01/prof/a_1_20260101020000000_ascend_pt", "n/2026-01-02/prof/b_2_20260102020000000_ascend_pt"],
         ["2026-01-01", "2026-01-02"]),
        (["mm/128", "mm/256", "add/512", "add/1024"], ["mm/128", "mm/256", "add/512", "add/1024"]),
        ([f"a/{PROF}", f"a/{PROF}X", f"b/{PROF}"], ["a/20260101T000000Z", "a/20260101T000001Z", "b"]),
        ([f"flat/{PROF}", f"flat/{PROF}X"], ["20260101T000000Z", "20260101T000001Z"]),
        ([f"r/a/{PROF}", f"r/a/tuned/{PROF}"], ["a", "tuned"]),
        ([["node0/base/rank0_ascend_pt", "node1/base/rank1_ascend_pt"], ["node0/new/rank0_ascend_pt", "node1/new/r1"]],
         ["base", "new"]),
        (["p/base_7_20260101020000000_ascend_pt", "p/fused_8_20260101030000000_ascend_pt"], ["base", "fused"]),
    ],
)  # fmt: skip
def test_a_title_is_the_shortest_part_that_tells(sources, expected):
    assert titles(*sources) == expected


@given(st.lists(st.lists(st.sampled_from(["a", "b", "7", PROF, "20260101T000001Z"]), max_size=4), max_size=8))
def test_titles_differ_and_each_selects_its_capture(paths):
    found = titles(*("/".join(path) or "." for path in paths))
    captures = [(f"20260101T0000{at:02}Z", title) for at, title in enumerate(found)]
    assert [matching([title], captures) for title in found] == [[capture] for capture in captures]


def test_a_name_from_the_pipeline_file_is_the_title(made):
    dataset = made([{"capture": "prefill", "source": "x/p0"}, {"capture": "20260101T000000Z", "source": "x/d0"}])
    assert [capture["title"] for capture in dataset.summary()["captures"]] == ["prefill", "d0"]


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    """The folder of a dataset of 18 captures, and what `convert` printed."""
    root = tmp_path_factory.mktemp("nested")
    folders = [f"{op}/raw/{impl}_b{b}" for op in ("add", "mul") for impl in ("torch", "c") for b in (1, 2, 16, 64)]
    for at, folder in enumerate([*folders, "mm/m=8,n=4", "mm/m=8,n=[2]"]):
        write_run(root / "in" / folder, {None: [("Add", 1000 * (at + 1))] * 3}, START_US + at * 60_000_000)
    return root / "out", run("convert", root / "in", "-o", root / "out", "--to", "parquet", "--workers", "1", "-q")


def test_many_captures_take_a_few_lines_in_convert_and_a_row_each_in_summary(nested):
    out, printed = nested
    assert len(printed.splitlines()) <= 6 and "18 captures: add/torch_b1, add/torch_b2" in printed
    lines = run("summary", out).splitlines()
    assert [line.split()[0] for line in lines[2:6]] == ["add/c_b1", "add/c_b2", "add/c_b16", "add/c_b64"]
    assert lines[2].split()[3:6] == ["3", "15.00", "us"]
    assert len(lines) <= 18 + 6 and "--capture add/c_b1" in " ".join(" ".join(lines).split())
    assert run("summary", out, "--capture", "add/c_*", "--full").count("=== Capture add/c_b") == 4


def test_captures_that_are_summarised_side_by_side_keep_their_own_figures(nested):
    with resources.using(resources.Resources(threads=3)):
        captures = profetl.open(nested[0]).summary(capture="add/torch_*")["captures"]
    assert [capture["title"] for capture in captures] == [f"add/torch_b{b}" for b in (1, 2, 16, 64)]
    assert [capture["ops"]["total_ns"] for capture in captures] == [3000, 6000, 9000, 12000]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("add/c_b1", ["add/c_b1"]),
        ("20260101T000000Z", ["add/torch_b1"]),
        ("*/c_b1?", ["add/c_b16", "mul/c_b16"]),
        ("torch_b2", ["add/torch_b2", "mul/torch_b2"]),
        ("m=8,n=4,add/c_b2, m=8,n=[2]", ["add/c_b2", "m=8,n=4", "m=8,n=[2]"]),
    ],
)
def test_capture_takes_names_titles_and_globs(nested, words, expected):
    assert profetl.compare(nested[0], capture=words)["title"].to_pylist() == expected


def test_an_unknown_title_gets_a_hint(nested):
    assert "Did you mean 'add/torch_b1'?" in run("summary", nested[0], "--capture", "add/troch_b1", status=2)


def test_a_trace_keeps_its_file_name_and_shows_titles(nested, tmp_path):
    profetl.export(nested[0], tmp_path / "two.json", to="chrome", capture="c_b1", workers=1)
    events = json.loads((tmp_path / "two.json").read_text())
    assert "mul/c_b1: " in json.dumps(events)
    profetl.export(nested[0], tmp_path / "all", to="perfetto", workers=1)
    assert len(list((tmp_path / "all").rglob("trace-20260101T00*Z.pftrace"))) == 18


def test_a_released_dataset_has_titles_without_the_column(tmp_path):
    folder = ROOT / "fixtures/released/format-1"
    assert "title" not in pq.read_table(folder / "parquet/captures").column_names
    dataset = profetl.open(folder)
    assert dataset.table("captures")["title"].to_pylist() == ["cluster"]
    assert set(profetl.compare(dataset, capture="clu*")["title"].to_pylist()) == {"cluster"}
    (path,) = profetl.export(folder, tmp_path / "p.sqlite", to="sqlite", workers=1)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT title FROM captures").fetchall() == [("cluster",)]
