"""The critical path in traces, and `--to findings`."""

import json

import pyarrow.parquet as pq
import pytest

import profetl
from fixtures.generator.cluster.pipeline import Pipeline
from fixtures.generator.cluster.pipeline_dataset import write_dataset
from profetl import limits
from profetl.api.dataset import store_of
from profetl.writers.timeline import critical_path, path_slices
from tests.support.datasets import T0, dataset, row_id
from tests.support.perfetto_query import TraceProcessor
from tests.support.perfetto_trace import ON_PATH, export, origin

US = 1000


def op(name, start, end, **row):
    return {"name": name, "start_ns": T0 + start * US, "dur_ns": (end - start) * US, "step": 1} | row


def late_rank(folder, captures=("run",), ahead=0):
    """Rank 0 waits for rank 1, which has a short gap and a long one, and then rank 0 finishes last.

    The clock of rank 1 is `ahead`.
    """
    tables = {"kernels": [], "collectives": [], "collective_arrivals": []}
    for first in range(1, 2 * len(captures), 2):
        late, collective = {"card": first + 1}, row_id("collectives", 0)
        tables["kernels"] += [op("a", 0, 100, card=first), op("tail", 1000, 1300, card=first)]
        tables["kernels"] += [op("a", 0, 100, **late), op('"b"', 102, 500, **late), op("c", 600, 900, **late)]
        for card, start in ((first, 100), (first + 1, 900)):
            tables["collectives"].append(op("allReduce", start, 1000, card=card, id=collective))
            arrival = {"card": card, "collective_id": collective, "match": 0, "waited_ns": (900 - start) * US}
            tables["collective_arrivals"].append(arrival | {"step": 1, "last_card": first + 1, "last_rank": 1})
    for row in (*tables["kernels"], *tables["collectives"]):
        row["start_ns"] += ahead * US * (row["card"] % 2 == 0)
    tables["tasks"] = [{key: row[key] for key in ("card", "name", "start_ns", "dur_ns")} for row in tables["kernels"]]
    return dataset(folder, [{"capture": name, "rank": rank} for name in captures for rank in (0, 1)], **tables)


PATH = [
    ("rank 1: computing", 0, 500),
    ("rank 1: idle", 500, 600),
    ("rank 1: computing", 600, 900),
    ("rank 0: transfer", 900, 1000),
    ("rank 0: computing", 1000, 1300),
]


def lanes(path, tid=1):
    """The slices of each critical path in a Chrome trace."""
    events = json.loads(path.read_bytes())["traceEvents"]
    titles = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    return {
        title: [event for event in events if event["ph"] == "X" and (event["pid"], event["tid"]) == (pid, tid)]
        for pid, title in titles.items()
        if title.endswith("Critical Path")
    }


def spans(slices):
    return [(event["name"], event["ts"], event["ts"] + event["dur"]) for event in slices]


def test_one_lane_follows_the_path_from_card_to_card(tmp_path):
    assert export(late_rank(tmp_path / "in"), "chrome", tmp_path / "out") == []
    slices = lanes(tmp_path / "out/trace.json")["Critical Path"]
    assert spans(slices) == PATH
    assert [event["args"] for event in slices[:2]] == [
        {"category": "computing", "extra": {"step": 1, "ops": 2, "longest_op": '"b"', "gaps_ns": 2 * US}},
        {"category": "idle", "extra": {"step": 1, "next_op": "c"}},
    ]
    (mark,) = lanes(tmp_path / "out/trace.json", tid=2)["Critical Path"]
    totals = {"computing_ns": 1098 * US, "idle_ns": 102 * US, "transfer_ns": 100 * US}
    assert (spans([mark]), mark["args"]["extra"]) == ([("Path of step 1", 0, 0)], totals)


@pytest.mark.extended
@pytest.mark.parametrize(("to", "name"), [("perfetto", "trace.pftrace"), ("chrome", "trace.json")])
def test_perfetto_reads_the_lane(to, name, tmp_path):
    export(late_rank(tmp_path / "in"), to, tmp_path / "out")
    zero = origin(tmp_path / "out" / name) - T0
    query = f"SELECT name, ts, dur, track_id FROM slice WHERE {ON_PATH} ORDER BY ts"
    found = TraceProcessor(tmp_path / "out" / name).query(query)
    assert [(name, (ts + zero) / US, (ts + zero + dur) / US) for name, ts, dur, _ in found] == PATH
    assert len({track for *_, track in found}) == 1


def test_each_capture_of_a_shared_trace_has_its_own_lane(tmp_path):
    export(late_rank(tmp_path / "in", ("a", "b")), "chrome", tmp_path / "out", capture="a,b")
    found = {title: spans(slices) for title, slices in lanes(tmp_path / "out/trace.json").items()}
    assert found == {"a: Critical Path": PATH, "b: Critical Path": PATH}


def test_it_is_a_layer_like_the_others(tmp_path):
    store = late_rank(tmp_path / "in")
    export(store, "chrome", tmp_path / "without", layers=("ascend-hardware",))
    assert lanes(tmp_path / "without/trace.json") == {}
    export(store, "chrome", tmp_path / "alone", layers=("critical-path",))
    events = json.loads((tmp_path / "alone/trace.json").read_bytes())["traceEvents"]
    assert spans(event for event in events if event["ph"] == "X" and event["dur"]) == PATH


def test_it_runs_through_the_cards_that_the_trace_leaves_out(tmp_path, monkeypatch):
    store = late_rank(tmp_path / "in")
    export(store, "chrome", tmp_path / "small", ranks="0")
    assert spans(lanes(tmp_path / "small/trace.json")["Critical Path"]) == PATH
    monkeypatch.setattr(limits, "CHUNK_OPS", 2)
    (found,) = export(store, "chrome", tmp_path / "large", ranks="0")
    assert (found.code, lanes(tmp_path / "large/trace.json")) == ("timeline.critical_path_cut", {})


@pytest.mark.parametrize("asked", [{"time": "0:1s"}, {"layers": ("critical-path",)}])
def test_a_large_lone_card_gets_the_lane_only_on_request(asked, tmp_path, monkeypatch):
    monkeypatch.setattr(critical_path, "MOST_OPS_OF_LONE_CARD", 1)
    work = [op("a", 0, 100), op("b", 200, 300)]
    store = dataset(tmp_path / "in", kernels=work, steps=[{"step": 1, "start_ns": T0, "dur_ns": 300 * US}])
    (found,) = export(store, "chrome", tmp_path / "a")
    assert (found.code, lanes(tmp_path / "a/trace.json")) == ("timeline.critical_path_cut", {})
    assert export(store, "chrome", tmp_path / "b", **asked) == []
    expected = [("computing", 0, 100), ("idle", 100, 200), ("computing", 200, 300)]
    assert spans(lanes(tmp_path / "b/trace.json")["Critical Path"]) == expected


def test_so_does_one_of_many_lone_cards(tmp_path):
    work = [op("a", 0, 100, card=card) for card in range(1, 6)]
    store = dataset(
        tmp_path / "in", [{"capture": name} for name in "abcde"], kernels=work, tasks=[{"card": 2, "start_ns": T0}]
    )
    assert "timeline.critical_path_cut" in {found.code for found in export(store, "chrome", tmp_path / "all")}
    assert lanes(tmp_path / "all/trace-b.json") == {}
    export(store, "chrome", tmp_path / "one", capture="b")
    assert spans(lanes(tmp_path / "one/trace.json")["Critical Path"]) == [("computing", 0, 100)]


@pytest.mark.parametrize(("ahead", "transfer"), [(2, (902, 1000)), (50, (900, 1000))])
def test_an_overlap_is_trimmed_only_if_it_is_slight(ahead, transfer, tmp_path):
    export(late_rank(tmp_path / "in", ahead=ahead), "chrome", tmp_path / "out")
    events = json.loads((tmp_path / "out/trace.json").read_bytes())["traceEvents"]
    assert spans(event for event in events if event["name"] == "rank 0: transfer") == [("rank 0: transfer", *transfer)]


def test_a_failed_analysis_costs_only_the_lane(tmp_path, monkeypatch):
    monkeypatch.delenv("PROFETL_DEBUG", raising=False)
    monkeypatch.setattr(path_slices, "critical_path", lambda scope: 1 // 0)
    (found,) = export(late_rank(tmp_path / "in"), "chrome", tmp_path / "out")
    assert (found.code, found.severity) == ("timeline.critical_path_failed", "warning")
    assert '"name":"tail"' in (tmp_path / "out/trace.json").read_text()


@pytest.fixture(scope="module")
def slow_job(tmp_path_factory):
    job = Pipeline(pp=2, dp=2, microbatches=3, fault="slow_card", culprits=(3,))
    return job, write_dataset(job, tmp_path_factory.mktemp("job"))


def test_the_lane_adds_up_to_the_steps_of_a_generated_job(slow_job, tmp_path):
    job, made = slow_job
    export(store_of(made), "chrome", tmp_path / "out", layers=("critical-path",))
    slices = lanes(tmp_path / "out/trace.json")["Critical Path"]
    assert sum(event["dur"] for event in slices) * US == pytest.approx(job.steps * job.step_ns, rel=0.002)


def test_a_large_job_gets_the_lane_of_its_first_steps(slow_job, tmp_path, monkeypatch):
    store = store_of(slow_job[1])
    monkeypatch.setattr(limits, "CHUNK_OPS", (store.rows("kernels") + store.rows("collectives")) // 2)
    assert [found.code for found in export(store, "chrome", tmp_path / "out")] == ["timeline.critical_path_cut"]
    assert {event["args"]["extra"]["step"] for event in lanes(tmp_path / "out/trace.json")["Critical Path"]} == {1}


def test_findings_are_written_as_parquet(slow_job, tmp_path):
    job, made = slow_job
    for steps, numbers in ((None, [1, 2, 3]), ("2", [2])):  # the second export replaces the first
        profetl.export(store_of(made).location.url, tmp_path, to="findings", steps=steps, workers=1)
        findings, path = (
            pq.read_table(tmp_path / f"findings/{name}.parquet") for name in ("findings", "critical_path")
        )
        assert findings.select(["code", "ranks"]).to_pylist()[0] == {"code": "slow_card", "ranks": [3]}
        assert findings.to_pylist() == made.findings(steps=steps).to_pylist()
        assert path["step"].unique().to_pylist() == numbers
        assert sum(path["dur_ns"].to_pylist()) == pytest.approx(len(numbers) * job.step_ns, rel=0.02)


def test_both_files_are_written_when_there_is_nothing_to_say(tmp_path):
    export(dataset(tmp_path / "in"), "findings", tmp_path / "out")
    findings, path = (
        pq.read_table(tmp_path / f"out/findings/{name}.parquet") for name in ("findings", "critical_path")
    )
    assert (len(findings), len(path)) == (0, 0)
    assert "saving_ns" in findings.column_names
