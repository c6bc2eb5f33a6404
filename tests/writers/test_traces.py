"""Perfetto and Chrome traces of made-up datasets, as Perfetto's real trace processor reads them."""

import json
import shlex
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profetl.columns import reorder
from profetl.errors import UsageError
from profetl.resources import Resources, using
from profetl.writers.timeline import files, overflow_lanes
from tests.support.datasets import T0, dataset, row_id
from tests.support.perfetto_query import TraceProcessor
from tests.support.perfetto_trace import expected, export, loaded, origin
from tests.writers.scenes import AWKWARD, flow, tangle, timed, training_step

FILES = {"perfetto": "trace.pftrace", "chrome": "trace.json"}
both_formats = pytest.mark.parametrize("to", FILES)


def events(path, phase):
    return [event for event in json.loads(path.read_bytes())["traceEvents"] if event["ph"] == phase]


def names(path):
    return sorted(event["name"] for event in events(path, "X"))


def processes(path):
    found = [event for event in events(path, "M") if event["name"] == "process_name"]
    return [event["args"]["name"] for event in sorted(found, key=lambda event: event["pid"])]


@pytest.mark.extended
@both_formats
def test_crossing_slices_and_their_flows_are_exact_across_chunks(to, tmp_path, monkeypatch):
    monkeypatch.setattr(reorder, "CHUNK_ROWS", 37)
    store = tangle(tmp_path / "in")
    findings = export(store, to, tmp_path / "out", gzip=True)
    assert loaded(tmp_path / "out" / f"{FILES[to]}.gz") == expected(store)
    assert expected(store).flows.total() == 300
    assert [finding.code for finding in findings] == ["timeline.backward_flows"]


@pytest.mark.parametrize("to", [*FILES, "insight"])
def test_bytes_do_not_depend_on_working_sizes(to, tmp_path, monkeypatch, set_sizes):
    monkeypatch.setattr(reorder, "CHUNK_ROWS", 100)
    export(tangle(tmp_path / "a"), to, tmp_path / "usual")
    set_sizes(batch_rows=23, spool_bytes=2000)
    export(tangle(tmp_path / "b"), to, tmp_path / "tiny")
    usual, tiny = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}
        for folder in (tmp_path / "usual", tmp_path / "tiny")
    )
    assert usual
    assert usual == tiny


@pytest.mark.extended
@both_formats
def test_every_table_is_drawn_with_its_details(to, tmp_path):
    store = training_step(tmp_path / "in")
    assert export(store, to, tmp_path / "out") == []
    trace = TraceProcessor(tmp_path / "out" / FILES[to])
    assert loaded(tmp_path / "out" / FILES[to], trace) == expected(store)
    details = trace.query(
        "SELECT s.name AS slice, key, display_value FROM slice AS s JOIN args USING (arg_set_id)"
        " WHERE key GLOB 'debug.*' OR key GLOB 'args.*'"
    )
    directions = trace.query(
        "SELECT DISTINCT a.name AS source, b.name AS target FROM flow"
        " JOIN slice AS a ON a.id = slice_out JOIN slice AS b ON b.id = slice_in"
    )
    assert {(name, key.partition(".")[2], value.replace("\\n", "\n")) for name, key, value in details} >= {
        ("MatMul", "input_shapes", "2,3;3,4"),
        ("MatMul", "aic_mac_ratio", "0.75"),
        ("MatMul", "aic_total_cycles", "1800"),
        ("MatMul", "extra.note[1]", "x"),
        ("aten::mm", "call_stack", "a.py(1): f\nb.py(2): g"),
        ("hcom_allReduce__1_0_1", "bytes", "4096"),
    }
    assert set(directions) == {
        ("Enqueue@aclnnMm", "Dequeue@aclnnMm"),
        ("aten::mm", "MmBackward"),
        ("aten::mm", "MatMul"),
        ("launch", "MatMul"),
    }


@pytest.mark.extended
def test_perfetto_groups_layers_and_lanes_are_named_and_ordered(tmp_path):
    export(training_step(tmp_path / "in", [{"rank": 2, "host": "a"}, {"rank": 10}]), "perfetto", tmp_path / "out")
    trace = TraceProcessor(tmp_path / "out" / "trace.pftrace")
    tracks = trace.query(
        "SELECT id, parent_id, name FROM track ORDER BY extract_arg(source_arg_set_id, 'sibling_order_rank')"
    )
    units = trace.query("SELECT DISTINCT name, unit FROM counter_track")

    def tree(parent):
        return {name: tree(id) for id, above, name in tracks if above == parent}

    cards = tree(None)
    assert sorted(cards) == ["Critical Path", "Rank 02 (a, NPU 0)", "Rank 10 (NPU 1)"]
    assert [(layer, list(lanes)) for layer, lanes in cards["Rank 10 (NPU 1)"].items()] == [
        ("Python", ["Thread 7", "Thread 7 (Python stack)", "Thread 9", "Thread 10"]),
        ("Markers", ["Thread 7"]),
        ("CANN", ["Thread 10"]),
        ("Ascend Hardware", ["Stream 2", "Stream 2 (markers, d)", "Stream 10"]),
        ("AI Core Freq", ["frequency"]),
        ("Communication", ["Group world", "Plane 0 (world)"]),
        ("Overlap Analysis", ["Computing", "Free"]),
        ("Memory", ["PTA allocated"]),
        ("HBM", ["read_bandwidth (0)"]),
        ("OS Runtime API", ["Thread 7"]),
    ]
    assert set(units) == {("frequency", "MHz"), ("PTA allocated", "bytes"), ("read_bandwidth (0)", "bytes/s")}


@pytest.mark.extended
@both_formats
def test_awkward_names_survive(to, tmp_path):
    rows = [timed(10 * at, 5, name=name, layer=name, lane=name, category=name) for at, name in enumerate(AWKWARD)]
    store = dataset(tmp_path / "in", events=rows)
    export(store, to, tmp_path / "out")
    seen = loaded(tmp_path / "out" / FILES[to])
    if to == "perfetto":
        assert seen == expected(store)
    else:  # Perfetto v52 undoes a JSON string's escapes only if one of them is a quote
        assert seen.slices.total() == len(AWKWARD)
        assert names(tmp_path / "out" / FILES[to]) == sorted(AWKWARD)


@pytest.mark.extended
@both_formats
def test_link_collectives_joins_members_in_order_of_arrival(to, tmp_path):
    store = training_step(tmp_path / "in", [{}, {}, {}])
    export(store, to, tmp_path / "out", link_collectives=True)
    members = [("hcom_allReduce__1_0_1", T0 + start, 600) for start in (4000, 4100, 4200)]
    links = Counter([(members[0], members[1]), (members[1], members[2])])
    assert loaded(tmp_path / "out" / FILES[to]).flows == expected(store).flows + links
    (finding,) = export(store, to, tmp_path / "alone", ranks="1", link_collectives=True)
    assert finding.code == "timeline.no_matched_collectives"


def test_chrome_counts_from_its_origin_with_small_ids(tmp_path):
    export(training_step(tmp_path / "in"), "chrome", tmp_path / "out")
    path = tmp_path / "out" / "trace.json"
    assert origin(path) == T0
    assert min(event["ts"] for event in events(path, "X")) == 0
    ids = [event["id"] for event in events(path, "s")]
    assert len(set(ids)) == 8
    assert max(ids) < 2**53
    assert processes(path)[:2] == ["Rank 0 (NPU 0): Steps", "Rank 0 (NPU 0): Python"]


@pytest.mark.parametrize(
    ("choice", "drawn", "flows"),
    [
        ({"steps": "4", "ranks": "0"}, ["MmBackward", "Step 4"], 0),
        ({"time": "950ns:2001ns", "ranks": "0", "layers": ("python", "steps")}, ["Dequeue@aclnnMm", "Step 3"], 0),
        ({"time": ":2001ns", "ranks": "0", "layers": ("CANN", "ascend-hardware")}, ["MatMul", "launch", "range"], 1),
        ({"layers": ("cann",)}, ["launch", "launch"], 0),
    ],
)
def test_a_selection_keeps_whole_slices_and_whole_flows(choice, drawn, flows, tmp_path):
    export(training_step(tmp_path / "in"), "chrome", tmp_path / "out", **choice)
    path = tmp_path / "out" / "trace.json"
    assert names(path) == drawn
    assert len(events(path, "s")) == len(events(path, "f")) == flows


def test_selections_that_match_nothing_say_so(tmp_path):
    store = training_step(tmp_path / "in")
    with pytest.raises(UsageError, match=r"no layer 'pyton'.*Steps, Python, Markers, CANN"):
        export(store, "perfetto", tmp_path / "out", layers=("cann", "pyton"))
    with pytest.raises(UsageError, match="--max-size"):
        export(store, "perfetto", tmp_path / "out", max_bytes=500)
    assert [f.code for f in export(store, "perfetto", tmp_path / "out", time="5s:6s")] == ["timeline.empty_selection"]
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("ranks", "layers"), [(None, ["0 (NPU 0): CANN", "0 (NPU 0): Ascend"]), ("1", ["1 (NPU 1): CANN"])]
)
def test_a_second_device_brings_its_host_rows(ranks, layers, tmp_path):
    store = dataset(
        tmp_path / "in",
        [{}, {"host_card": 1}],
        api_calls=[timed(0, 5, name="launch", tid=1)],
        tasks=[timed(10, 5, name="first"), timed(20, 5, name="second", card=2)],
        flows=[flow("HostToDevice", ("api_calls", 0), ("tasks", n), to_card=n + 1) for n in (0, 1)],
    )
    export(store, "chrome", tmp_path / "out", ranks=ranks)
    path = tmp_path / "out" / "trace.json"
    assert [name[5:].removesuffix(" Hardware") for name in processes(path)] == [*layers, "1 (NPU 1): Ascend"]
    assert len(events(path, "s")) == len(events(path, "f")) == len(layers)


@pytest.mark.extended
@pytest.mark.parametrize(("to", "max_bytes"), [("perfetto", 25_000), ("chrome", 70_000)])
def test_parts_open_alone_and_together_hold_everything(to, max_bytes, tmp_path):
    store = tangle(tmp_path / "in", cards=[{}])
    export(store, to, tmp_path / "out", max_bytes=max_bytes)
    index = json.loads((tmp_path / "out" / f"{FILES[to]}.index.json").read_text())["parts"]
    assert len(index) > 1
    slices, flows, samples = Counter(), Counter(), Counter()
    for part in index:
        path = tmp_path / "out" / part["file"]
        assert part["bytes"] == path.stat().st_size <= max_bytes
        seen = loaded(path)
        sources = {end for pair in seen.flows for end in pair}
        own = Counter(s for s in seen.slices.elements() if (part["start_ns"] or 0) <= s[1] < (part["end_ns"] or 2**63))
        assert set(seen.slices - own) <= sources
        slices, flows, samples = slices + own, flows + seen.flows, samples + seen.samples
    assert (slices, flows, samples) == tuple(vars(expected(store)).values())


def test_parts_hold_whole_cards_where_they_fit(tmp_path):
    store = training_step(tmp_path / "in", [{}] * 5)
    export(store, "chrome", tmp_path / "whole", link_collectives=True)
    half = (tmp_path / "whole" / "trace.json").stat().st_size // 2
    export(store, "chrome", tmp_path / "out", max_bytes=half, link_collectives=True)
    index = json.loads((tmp_path / "out" / "trace.json.index.json").read_text())["parts"]
    assert [[card["rank"] for card in part["cards"]] for part in index] == [[0, 1], [2, 3], [4]]
    for part, flows in zip(index, (9, 9, 4), strict=True):
        starts, ends = (sorted(event["id"] for event in events(tmp_path / "out" / part["file"], ph)) for ph in "sf")
        assert starts == ends
        assert len(starts) == flows


def test_captures_get_a_trace_each_unless_they_are_named_together(tmp_path):
    store = training_step(tmp_path / "in", [{"capture": "rollout", "rank": 0}, {"capture": "../train", "rank": 0}])
    export(store, "chrome", tmp_path / "each")
    assert sorted(path.name for path in (tmp_path / "each").iterdir()) == ["trace-_train.json", "trace-rollout.json"]
    export(store, "chrome", tmp_path / "both", capture="rollout,../train", layers=("cann",))
    assert processes(tmp_path / "both" / "trace.json") == [
        "rollout: Rank 0 (NPU 0): CANN",
        "../train: Rank 0 (NPU 1): CANN",
    ]


def test_a_trace_too_large_for_a_browser_gets_the_command_that_cuts_it(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BROWSER_EVENTS", 10)
    (finding,) = export(training_step(tmp_path / "my run"), "perfetto", tmp_path / "out")
    assert finding.code == "timeline.too_large"
    assert shlex.split(finding.message.partition("run: ")[2]) == [
        *("profetl", "export", str(tmp_path / "my run"), "--to", "perfetto", "--max-size", "1MB", "-o", "parts")
    ]


@pytest.mark.parametrize("to", [*FILES, "insight"])
def test_a_card_with_no_timestamps_gets_no_trace_and_a_reason(to, tmp_path):
    store = dataset(tmp_path / "in", benchmarks=[{"run": 0, "fps": 9.5}], instructions=[{"name": "MOV", "cycles": 3}])
    (finding,) = export(store, to, tmp_path / "out")
    assert finding.code == "timeline.no_timestamps"
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.extended
@both_formats
def test_simulated_time_may_start_at_or_before_zero(to, tmp_path):
    rows = [{"start_ns": start, "dur_ns": 4, "name": "MOV", "core": "core0", "pipe": "MTE2"} for start in (-3, 0)]
    flows = [{"kind": "sync", "from_id": row_id("instructions", 0), "to_id": row_id("instructions", 1)}]
    export(dataset(tmp_path / "in", instructions=rows, flows=flows), to, tmp_path / "out")
    trace = TraceProcessor(tmp_path / "out" / FILES[to])
    assert trace.query("SELECT ts, dur FROM slice ORDER BY ts") == [(0, 4), (3, 4)]
    assert trace.query("SELECT count(*) AS flows FROM flow") == [(1,)]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), min_size=1, max_size=40), st.integers(1, 50))
def test_stacking_agrees_with_looking_at_every_pair(spans, block):
    start, dur = np.array(sorted(spans, key=lambda span: (span[0], -span[1]))).T
    end = start + dur
    with using(Resources(threads=1, batch_rows=block)):
        found = overflow_lanes.crossing(start, end, np.arange(len(start)))
    assert found.tolist() == [any(start[i] < end[j] < end[i] for j in range(i)) for i in range(len(start))]
    lane, end = overflow_lanes.side_by_side(start, end), np.maximum(end, start + 1)
    assert all(lane[i] != lane[j] or end[j] <= start[i] for i in range(len(start)) for j in range(i))
    assert lane.max() + 1 == max(((start <= time) & (time < end)).sum() for time in start)
