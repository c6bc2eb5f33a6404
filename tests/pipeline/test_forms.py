"""One run in several forms: they agree, and `auto` takes the best of each, once."""

import csv
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from profetl import ProfetlError
from profetl.dataset.process_tables import ProcessTables
from profetl.derive import derive
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec
from profetl.inputs.staging import Inputs
from profetl.pipeline.discovery import discover
from profetl.readers import merge
from profetl.readers.forms import read_process
from profetl.storage.location import Location
from tests.support.captures import MSPROF, PYTORCH, RANK0, sweep
from tests.support.converting import convert, findings, rows

TIMED = ("tasks", "kernels", "kernel_metrics", "api_calls", "framework_ops", "flows", "overlap", "steps", "events")
KERNEL = ("stream", "task_number", "name", "op_type", "core_type", "input_shapes", "input_dtypes", "output_formats")
IN_THREE_FORMS = [
    PYTORCH,
    MSPROF,
    *sweep("raw/910b-add-pmu", "raw/910b-mix-contexts", "raw/910b-qwen", "raw/910b-spmm-l2"),
]


@pytest.mark.parametrize("capture", IN_THREE_FORMS)
def test_three_forms_give_the_same_kernels(capture, converted):
    raw, db, text = (
        sorted(rows(converted(capture, form), "kernels", "start_ns", "dur_ns", *KERNEL))
        for form in ("raw", "db", "text")
    )
    assert raw == db
    assert [kernel[2:] for kernel in text] == [kernel[2:] for kernel in db]
    assert max(abs(a[at] - b[at]) for a, b in zip(text, db, strict=True) for at in (0, 1)) <= 1


@pytest.mark.parametrize(
    ("capture", "base"),
    [
        (RANK0, "db"),
        (MSPROF, "db"),
        *sweep(*((f"raw/910b-{name}", "db") for name in ("add-pmu", "mix-contexts", "qwen", "spmm-l2"))),
        *sweep(("raw/310b-addcmul", "text")),
    ],
)
def test_auto_counts_nothing_twice(capture, base, converted):
    auto, alone = converted(capture), converted(capture, base)
    assert rows(auto, "cards", "form", "status") == [(base, "ok")]
    assert {table: auto.rows(table) for table in TIMED} == {table: alone.rows(table) for table in TIMED}
    assert rows(auto, "tasks", "start_ns", "dur_ns") == rows(alone, "tasks", "start_ns", "dur_ns")
    series = set(rows(alone, "counters", "layer", "name"))
    samples = rows(auto, "counters", "layer", "name", "ts_ns")
    assert [sample for sample in samples if sample[:2] in series] == rows(alone, "counters", "layer", "name", "ts_ns")


def test_the_db_gains_the_l2_figures_that_only_the_csv_holds(converted, captures):
    store = converted("raw/910b-spmm-l2")
    with next((captures / "raw/910b-spmm-l2").rglob("l2_cache*.csv")).open() as file:
        expected = {
            (int(row["Stream Id"]), int(row["Task Id"])): float(row["Victim Rate"]) for row in csv.DictReader(file)
        }
    keys = {number: (stream, task) for number, stream, task in rows(store, "kernels", "id", "stream", "task_number")}
    rates = {keys[number]: rate for number, rate in rows(store, "kernel_metrics", "id", "l2_victim_rate")}
    assert store.rows("tasks") == 45
    assert len(expected) == 20
    assert rates.items() >= expected.items()
    assert set(rows(converted("raw/910b-spmm-l2", "db"), "kernel_metrics", "l2_victim_rate")) == {(None,)}


def test_a_fuller_form_is_named(copy_of, tmp_path):
    store = convert(copy_of("raw/910b-mix-contexts", "*.db"), tmp_path / "out")
    assert (store.cards[0]["form"], store.rows("tasks")) == ("text", 1795)
    assert findings(store)["form.fuller"] == 300


@pytest.mark.parametrize("harm", ["cut", "emptied", "pruned"])
@pytest.mark.parametrize("capture", [MSPROF, *sweep("raw/910b-div-level1")])
def test_a_harmed_db_gives_way_to_the_next_form(capture, harm, copy_of, converted, tmp_path):
    root = copy_of(capture, "mindstudio_profiler_output", "analyze")
    database = next(root.rglob("msprof_*.db"))
    if harm == "pruned":
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("DROP TABLE TASK")
    else:
        database.write_bytes(database.read_bytes()[: database.stat().st_size // 2 if harm == "cut" else 0])
    store = convert(root, tmp_path / "out")
    assert rows(store, "cards", "form", "status") == [("raw", "ok")]
    assert "form.passed_over" in findings(store, "warning")
    assert store.read("tasks")["start_ns"] == converted(capture, "raw").read("tasks")["start_ns"]


def test_an_export_that_lacks_a_device_gives_way_to_the_raw_data(copy_of, tmp_path):
    root = copy_of("raw/910b-div-level1")
    (device,) = root.glob("*/device_*")
    number = device.name.removeprefix("device_")
    for path in filter(Path.is_file, device.rglob("*")):
        name = re.sub(rf"\.{number}(?=\.|$)", ".9", path.relative_to(device).as_posix())
        (Location.of(device.with_name("device_9")) / name).write(path.read_bytes())
    store = convert(root, tmp_path / "out")
    assert rows(store, "cards", "device", "form") == [(int(number), "raw"), (9, "raw")]
    assert store.rows("tasks") == 2 * 523
    assert "form.passed_over" in findings(store, "warning")


def test_copied_rows_follow_the_bases_clock_also_where_it_has_no_kernels(tmp_path):
    base, other = ProcessTables(tmp_path), ProcessTables(tmp_path)
    for cards, start in ((base, 10_000), (other, 70_000)):
        task = {"stream": 1, "task_number": 2, "start_ns": start, "dur_ns": 5}
        ids = cards.device(0).append("tasks", task)
        cards.attach_host_rows()
    other.host.append("kernels", task | {"id": ids})
    other.info.clock = "monotonic"
    assert merge.add_missing(base, other) == ["kernels"]
    assert base.host.read("kernels")["start_ns"].to_pylist() == [10_000]
    assert base.info.clock is None


def test_copied_framework_ops_keep_their_links_to_the_bases_kernels(captures, converted, tmp_path):
    def launchers(store):
        ops = dict(rows(store, "framework_ops", "id", "name"))
        return [ops.get(op) for _, op in sorted(rows(store, "kernels", "start_ns", "framework_op_id"))]

    card = "pytorch/text-level1/rank0_ascend_pt"
    base, other = (
        read_process(Inputs(*discover([InputSpec(Location.of(path))], Diagnostics(), tmp_path), tmp_path), tmp_path)
        for path in (next((captures / card).rglob("kernel_details.csv")), captures / card)
    )
    assert not base.rows("framework_ops")
    assert {"framework_ops", "flows"} <= set(merge.add_missing(base, other))
    derive(base)
    expected = launchers(converted(card))
    assert any(expected)
    assert launchers(base.host) == expected


def test_a_form_that_is_absent_is_named(captures, tmp_path):
    with pytest.raises(ProfetlError, match=r"it has no raw form, only text\. Leave out --from"):
        convert(captures / "pytorch/text-level0", tmp_path, form="raw")


def test_the_form_that_has_the_calls_gives_their_flows(copy_of, tmp_path):
    """At level 0 the trace has operators and no calls, and the raw data calls and no operators."""
    folder = copy_of("raw/910b-qwen", "*.db", "FRAMEWORK")
    path = next(folder.rglob("trace_view.json"))
    operator = (
        '{"ph": "X", "cat": "cpu_op", "name": "aten::add", "pid": 1, "tid": 1, "ts": "1780496172700000", "dur": 1},'
    )
    path.write_text(path.read_text().replace("[", "[" + operator, 1))
    store = convert(folder, tmp_path / "out")
    sources = rows(store, "flows", "from_id")
    assert (store.cards[0]["form"], store.rows("api_calls")) == ("text", 15319)
    assert len(sources) >= 3957
    assert set(sources) <= set(rows(store, "api_calls", "id"))
