"""A trace of several ranks gives the cards of the ranks' own traces."""

import gzip
import json
from collections import Counter

import pytest

import profetl
from tests.readers.text.reading import OUTPUT
from tests.support.captures import PYTORCH, folder_of, sweep
from tests.support.converting import convert, findings, rows


def as_the_vendor(event, rank):
    if event["name"] == "process_name":
        event["args"]["name"] += f"_{rank}"
    if event["ph"] in "sf" and event.get("id"):
        event["id"] = float(event["id"]) * 1000 + rank


def with_a_prefix(event, rank):
    if event["name"] == "process_name":
        event["args"]["name"] = f"Rank {rank}: {event['args']['name']}"


def with_tagged_pids(event, rank):
    event["pid"] = f"[TP{rank:02}] {event['pid']}"


def as_they_are(event, rank):
    pass


def trace_of(capture, rank):
    return folder_of(capture) / f"rank{rank}_ascend_pt" / OUTPUT / "trace_view.json"


def merged(path, tag, capture=PYTORCH, sources=(0, 1)):
    events = []
    for rank, source in enumerate(sources):
        for event in json.loads(trace_of(capture, source).read_text()):
            tag(event, rank)
            events.append(event)
    data = json.dumps(events).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def by_device(store):
    device = dict(rows(store, "cards", "card", "device"))
    named, found = {}, Counter()
    for table in ("tasks", "framework_ops", "api_calls", "collectives", "markers", "events"):
        for card, number, *row in rows(store, table, "card", "id", "name", "start_ns", "dur_ns"):
            named[card, number] = (table, device[card], *row)
    for card, source, target in rows(store, "flows", "card", "from_id", "to_id"):
        found[named.get((card, source)), named.get((card, target))] += 1
    found.update((device[card], *row) for card, *row in rows(store, "counters", "card", "layer", "name", "ts_ns"))
    found.update((device[card], step) for card, step in rows(store, "steps", "card", "step"))
    return found + Counter(named.values())


@pytest.mark.parametrize(
    ("capture", "name", "tag", "ranks"),
    [
        (PYTORCH, "merged.json", as_the_vendor, [0, 1]),
        (PYTORCH, "all.json.gz", with_a_prefix, [0, 1]),
        (PYTORCH, "merged-1.trace.json", with_tagged_pids, [0, 1]),
        (PYTORCH, "both.json", as_they_are, [None, None]),
        *sweep(("pytorch/text-level1", "merged.json", as_the_vendor, [0, 1])),
    ],
)
def test_each_rank_gives_a_card(tmp_path, capture, name, tag, ranks):
    store = convert(merged(tmp_path / name, tag, capture), tmp_path / "out", align="none")
    alone = convert([trace_of(capture, rank) for rank in (0, 1)], tmp_path / "alone", align="none")
    assert rows(store, "cards", "rank", "device", "status") == [(ranks[0], 0, "ok"), (ranks[1], 1, "ok")]
    assert by_device(store) == by_device(alone)
    assert [card["rank"] for card in profetl.inspect(tmp_path / name)] == ranks


@pytest.mark.parametrize(("name", "sources"), [("merged.json", (0, 0)), ("trace_view.json", (0, 1))])
def test_ranks_that_stay_mixed_are_an_error(tmp_path, name, sources):
    store = convert(merged(tmp_path / name, as_the_vendor, sources=sources), tmp_path / "out")
    assert findings(store, "error") == {"trace.mixed_ranks": 1}


def test_a_report_beside_a_merged_trace_is_read_once(tmp_path):
    folder = merged(tmp_path / "input" / "merged.json", as_the_vendor).parent
    (folder / "op_statistic.csv").write_text("OP Type,Core Type,Count,Total Time(us)\nAdd,AI_CORE,2,5\n")
    store = convert(folder, tmp_path / "out")
    assert len(rows(store, "cards")) == 3
    assert rows(store, "reported_statistics", "name") == [("Add",)]
