"""With the vendor's own figures taken out of its exports, the same ones are derived."""

import csv
import json
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from tests.support.captures import RANK0, RANK1, folder_of, sweep
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns

FIGURES = {
    "computing_ns": ("Computing", "computing"),
    "exposed_communication_ns": ("Communication(Not Overlapped)", "communication_not_overlapped"),
    "overlapped_ns": ("Overlapped", "overlapped"),
    "communication_ns": ("Communication", "communication"),
    "free_ns": ("Free", "free"),
    "stage_ns": ("Stage", "stage"),
    "bubble_ns": ("Bubble", "bubble"),
    "preparing_ns": ("Preparing", "preparing"),
}


def cards(form):
    real = (f"pytorch/{form}-level{level}/rank{rank}_ascend_pt" for level in (1, 0) for rank in (0, 1))
    return [RANK0, RANK1, *sweep(*real)]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def edit_trace(output, change):
    path = output / "trace_view.json"
    events = json.loads(path.read_text())
    layers = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    path.write_text(json.dumps([event for event in events if change(event, layers.get(event["pid"]))]))
    return events, layers


def stripped_text(copy_of, capture):
    root = copy_of(capture, "kernel_details.csv", "step_trace_time.csv", "*.db", "communication*.json")
    events, layers = edit_trace(root / "ASCEND_PROFILER_OUTPUT", lambda _, layer: layer != "Overlap Analysis")
    return root, events, layers


@pytest.mark.parametrize("capture", cards("text"))
def test_text_figures_are_derived_again(capture, copy_of, tmp_path):
    output = folder_of(capture) / "ASCEND_PROFILER_OUTPUT"
    root, events, layers = stripped_text(copy_of, capture)
    store = convert(root, tmp_path / "out", form="text")
    expected = read_csv(output / "step_trace_time.csv")
    for ours, theirs in zip(rows(store, "steps"), expected, strict=True):
        assert ours["step"] == int(theirs["Step"])
        assert {name: ours[name] for name in FIGURES} == pytest.approx(
            {name: ns(theirs[heading]) for name, (heading, _) in FIGURES.items()}, abs=1000
        )
    totals = Counter()
    busy = [start for name, start in rows(store, "overlap", "name", "start_ns") if name != "Free"]
    for name, start, dur in rows(store, "overlap", "name", "start_ns", "dur_ns"):
        # This toolkit's window ran from the first operator to the last. Today's takes in the other tasks.
        totals[name] += dur if min(busy) <= start <= max(busy) else 0
    for name in ("Computing", "Communication", "Communication(Not Overlapped)", "Free"):
        track = (e for e in events if e["name"] == name and e["ph"] == "X" and layers[e["pid"]] == "Overlap Analysis")
        assert totals[name] == pytest.approx(sum(ns(event["dur"]) for event in track), abs=1000), name

    details = sorted(read_csv(output / "kernel_details.csv"), key=lambda row: ns(row["Start Time(us)"]))
    work = sorted(
        row for table in ("kernels", "collectives") for row in rows(store, table, "start_ns", "step", "gap_ns")
    )
    assert [step for _, step, _ in work] == [int(row["Step Id"]) if row["Step Id"] else None for row in details]
    assert [gap for *_, gap in work] == pytest.approx([ns(row["Wait Time(us)"]) for row in details], abs=1000)


@pytest.mark.parametrize("capture", cards("db"))
def test_db_figures_are_derived_again(capture, copy_of, tmp_path):
    store = convert(copy_of(capture, "analysis.db"), tmp_path / "out", form="db")
    (analysis,) = folder_of(capture).rglob("analysis.db")
    with closing(sqlite3.connect(f"file:{analysis}?immutable=1", uri=True)) as db:
        columns = ", ".join(column for _, column in FIGURES.values())
        expected = db.execute(f"SELECT step, {columns} FROM StepTraceTime").fetchall()
    for ours, (step, *theirs) in zip(rows(store, "steps"), expected, strict=True):
        assert ours["step"] == int(step)
        wanted = {name: ns(value) for name, value in zip(FIGURES, theirs, strict=True)}
        if step != expected[-1][0]:  # the vendor's CSV counts the wait for the next step, as we do, and its db does not
            del wanted["free_ns"], wanted["stage_ns"]
        assert {name: ours[name] for name in wanted} == pytest.approx(wanted, abs=1000)


def test_each_kernel_has_the_operator_that_the_vendor_charges(captures, converted):
    capture = "pytorch/text-level1/rank0_ascend_pt"
    store = converted(capture)
    names, ours, theirs = dict(rows(store, "framework_ops", "id", "name")), Counter(), Counter()
    other_tasks = dict(rows(store, "tasks", "id", "dur_ns"))
    for kernel, op, dur in rows(store, "kernels", "id", "framework_op_id", "dur_ns"):
        ours[names[op]] += dur
        del other_tasks[kernel]
    for op, task in rows(store, "flows", "from_id", "to_id"):
        if names.get(op) in ours:  # the vendor also charges it for copies and events
            ours[names[op]] += other_tasks.get(task, 0)
    for row in read_csv(captures / capture / "ASCEND_PROFILER_OUTPUT" / "operator_details.csv"):
        theirs[row["Name"]] += ns(row["Device Self Duration(us)"])
    assert len(ours) > 10
    assert ours == pytest.approx({name: theirs[name] for name in ours}, abs=100)


def test_a_step_marker_divides_the_capture(captures, tmp_path):
    store = convert(captures / "pytorch/text-level1/rank0_ascend_pt", tmp_path, step_marker="^aten::conv2d$")
    convolutions = sorted(
        start for name, start in rows(store, "framework_ops", "name", "start_ns") if name == "aten::conv2d"
    )
    assert rows(store, "steps", "step", "start_ns") == list(enumerate(convolutions))
    steps = [step for kind, step in rows(store, "kernels", "op_type", "step") if kind == "Conv2D"]
    assert sorted(steps) == list(range(len(convolutions))) != []


def test_lost_and_impossible_kernels_are_each_counted(copy_of, converted, tmp_path):
    capture = "pytorch/text-level1/rank0_ascend_pt"
    whole = converted(capture)
    root = copy_of(capture, "kernel_details.csv")
    calls, kernels = (dict(rows(whole, table, "id", "start_ns")) for table in ("api_calls", "kernels"))
    launches = [
        (calls[call], kernels[to])
        for call, to in rows(whole, "flows", "from_id", "to_id")
        if call in calls and to in kernels
    ]
    lost, zeroed, early = sorted(start for launch, start in launches if launch < start)[40:70:10]

    def spoil(event, layer):
        time = ns(event["ts"]) if layer == "Ascend Hardware" and "ts" in event else None
        if time in (zeroed, early):
            event["ts"] = "0.000" if time == zeroed else f"{time // 1000 - 20_000}.000"
        return time != lost

    edit_trace(root / "ASCEND_PROFILER_OUTPUT", spoil)
    store = convert(root, tmp_path / "out")
    for code in ("derive.launch_without_task", "derive.stamped_at_zero"):
        assert findings(store)[code] == findings(whole).get(code, 0) + 1, code
    # No constant skew explains the early kernel, so those that one did explain now count with it.
    assert findings(store)["derive.before_launch"] == findings(whole)["derive.clock_skew"] + 1
    assert [step for start, step in rows(store, "kernels", "start_ns", "step") if start is None] == [50]
    assert rows(store, "cards", "start_ns") == rows(whole, "cards", "start_ns")
    assert rows(store, "steps", "step", "lost_launches") == [(step, 2) for (step,) in rows(whole, "steps", "step")]
    assert min(start for (start,) in rows(store, "overlap", "start_ns")) > early - 10**9
