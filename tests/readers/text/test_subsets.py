"""Exports with files missing, repeated, sliced or damaged."""

import json
import random
import re
import shutil
from collections import Counter

import pytest

from profetl.errors import InputError
from tests.readers.text.reading import LEVEL1, OUTPUT, Read, events_of, lines_of
from tests.support.captures import MSPROF, RANK0, folder_of, sweep

SPMM = "raw/910b-spmm-l2"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"


@pytest.fixture(scope="module", params=[MSPROF, *sweep(SPMM)])
def prof(request):
    """A small capture that msprof exported."""
    return folder_of(request.param)


@pytest.fixture(scope="module", params=[RANK0, *sweep(LEVEL1)])
def card(request):
    """A card that torch_npu exported at level 1."""
    return request.param


@pytest.fixture
def export(prof, tmp_path):
    """A writable copy of one small `mindstudio_profiler_output`."""
    (source,) = prof.glob("*/mindstudio_profiler_output")
    folder = shutil.copytree(source, tmp_path / "PROF" / source.name, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    return folder


# By file and table: the rows of the synthetic card and of the real one. With no counts, each line is a row.
ALONE = {
    "trace_view.json": {"tasks": (42, 535), "kernels": (26, 187), "collectives": (4, 4), "comm_tasks": (16, 296)},
    "kernel_details.csv": {
        "tasks": (26, 187),
        "kernels": (26, 187),
        "collectives": (4, 4),
        "kernel_metrics": (26, 185),
    },
    "communication.json": {"collectives": (4, 4), "comm_transfers": (8, 8)},
    "communication_matrix.json": {"comm_links": (2, 8)},
    "step_trace_time.csv": {"steps": (2, 1)},
    "operator_memory.csv": {"allocations": (13, 184)},
    "op_statistic.csv": {"reported_statistics": None},
    "api_statistic.csv": {"reported_statistics": None},
    "operator_details.csv": {"reported_statistics": None},
    "l2_cache.csv": {"kernel_metrics": None},
}


@pytest.mark.parametrize("file", ALONE)
def test_a_file_alone_gives_its_rows(card, tmp_path, file):
    path = shutil.copyfile(folder_of(card) / OUTPUT / file, tmp_path / file)
    read = Read(tmp_path)
    for table, counts in ALONE[file].items():
        assert len(read[table]) == (counts[card == LEVEL1] if counts else len(lines_of(path))), table
    assert not read.is_damaged


def test_without_the_trace_the_reports_give_the_same_tasks(export):
    names = ("stream", "task_number", "context", "start_ns", "is_wrapper", "kernel_name")
    expected = Read(export)
    next(export.glob("msprof_2*")).unlink()
    read = Read(export)
    streams = dict(expected.columns("tasks", "id", "stream"))
    communicating = {(streams[id],) for (id,) in expected.columns("comm_tasks", "id")}  # only the trace has those
    ours, theirs = (
        Counter(r for r in one.columns("tasks", *names) if r[:1] not in communicating) for one in (read, expected)
    )
    assert ours == theirs != Counter()
    assert read.counted("kernels", "name", "start_ns") == expected.counted("kernels", "name", "start_ns")


def test_of_two_exports_the_newer_is_read(export):
    expected = Read(export)
    for path in list(export.iterdir()):
        older = path.with_name(re.sub(r"_\d{14}", "_20200101000000", path.name))
        older.write_text(path.read_text().replace("spmm", "stale").replace("MatMul", "stale"))
    shutil.copy(next(export.glob("op_summary_2020*")), export / "op_summary - Copy.csv")
    read = Read(export.parent)
    assert read.tables == expected.tables
    assert {f.file.split("/")[-1] for f in read.findings if f.code == "text.superseded"} >= {
        "op_summary_20200101000000.csv",
        "msprof_20200101000000.json",
    }


def slice_up(export):
    """As msprof does: the first part of a CSV may lack its number, and each part has its own stamp."""
    (path,) = export.glob("op_summary_*")
    stamp = int(path.stem[-14:])
    header, *lines = path.read_text().splitlines(keepends=True)
    path.write_text(header + "".join(lines[:8]))
    (export / f"op_summary_slice_1_{stamp + 1}.csv").write_text(header + "".join(lines[8:16]))
    (export / f"op_summary_slice_2_{stamp + 3}.csv").write_text(header + "".join(lines[16:]))
    (path,) = export.glob("msprof_2*")
    events = events_of(path)
    path.unlink()
    size = len(events) // 11 + 1
    for number in range(11):
        (export / f"msprof_slice_{number}_{path.stem[-14:]}.json").write_text(
            json.dumps(events[number * size :][:size])
        )


def test_a_sliced_export_is_read_as_one(export):
    expected = Read(export)
    slice_up(export)
    assert Read(export).tables == expected.tables
    next(export.glob("op_summary_slice_1_*")).unlink()
    read = Read(export)
    assert "text.missing_slice" in read.codes
    assert read.counted("kernels", "name", "start_ns") == expected.counted("kernels", "name", "start_ns")


def test_the_slices_of_an_older_export_are_left(export):
    expected, whole = Read(export), next(export.glob("op_summary_*")).read_text()
    slice_up(export)
    (export / "op_summary_20260622000000.csv").write_text(whole)
    assert Read(export).tables == expected.tables


def test_msprofs_files_stand_in_for_the_frameworks(copy_of):
    folder = copy_of("exports/cann91_ascend_pt")
    expected = Read(folder)
    (folder / OUTPUT / "kernel_details.csv").write_text(POINTER)
    path = folder / OUTPUT / "trace_view.json"
    events = events_of(path)
    last_task = max(at for at, event in enumerate(events) if "Task Id" in event.get("args", ()))
    path.write_text(json.dumps(events[: last_task - 10])[:-20])
    read = Read(folder)
    for table in ("tasks", "kernels", "api_calls", "overlap"):
        assert read.counted(table, "name", "start_ns") == expected.counted(table, "name", "start_ns")
    assert {"text.replaced", "json.damaged"} <= read.codes


def test_a_pointer_costs_its_file_and_is_named(export, undamaged):
    next(export.glob("msprof_2*")).write_text(POINTER)
    read = Read(export)
    assert len(read["kernels"]) == len(undamaged["kernels"]) > 20
    assert ["Git LFS pointer" in f.message for f in read.findings if f.severity == "error"] == [True]
    for path in export.iterdir():
        path.write_text(POINTER)
    with pytest.raises(InputError, match="Git LFS pointer"):
        Read(export)


def damaged(data, rng):
    at = rng.randrange(len(data) - 1)
    size = min(rng.choice([1, 30, 512, 4096]), len(data) - at)
    return rng.choice([data[:at], data[:at] + bytes(size) + data[at + size :]])


@pytest.mark.parametrize("seed", range(30))
def test_damage_leaves_true_rows_and_a_finding(export, undamaged, seed):
    rng = random.Random(seed)
    files = sorted(path for path in export.iterdir() if path.name.startswith(("msprof_2", "op_summary", "task_time")))
    chosen = rng.sample(files, rng.choice([1, 2]))
    for path in chosen:
        path.write_bytes(damaged(path.read_bytes(), rng))
    read = Read(export)
    types = {name for (name,) in read.columns("tasks", "task_type")}
    for table in ("tasks", "kernels", "api_calls", "overlap"):
        true = {}
        for name, *span in undamaged.columns(table, "name", "start_ns", "dur_ns"):
            true.setdefault(tuple(span), set()).add(name)
        for name, *span in read.columns(table, "name", "start_ns", "dur_ns"):
            assert name in true[tuple(span)] or (table == "tasks" and name in types)
    assert max(Counter(read.columns("tasks", "start_ns", "dur_ns")).values()) == 1
    for path in chosen:
        is_cut_between_rows = (
            path.suffix == ".csv" and path.read_bytes().endswith(b"\n") and b"\0" not in path.read_bytes()
        )
        assert is_cut_between_rows or any(
            f.file.endswith(path.name) and f.code != "trace.cut_flow" for f in read.findings if f.file
        )


@pytest.fixture(scope="module")
def undamaged(prof):
    return Read(prof)


@pytest.mark.parametrize("seed", range(6))
def test_damage_to_a_frameworks_export_never_misnames_or_mislinks(copy_of, card, level1, seed):
    rng, folder = random.Random(seed), copy_of(card, "operator_details.csv", "*.db")
    for path in sorted((folder / OUTPUT).iterdir()):
        path.write_bytes(damaged(path.read_bytes(), rng))
    read = Read(folder)
    assert read.is_damaged
    for table in ("kernels", "api_calls", "framework_ops", "comm_tasks"):
        assert read.counted(table, "name", "start_ns") <= level1.counted(table, "name", "start_ns")
    true = links(level1)
    if card == RANK0:  # where a launch is lost, its flow may start at the ACL call around it, which is 100 ns earlier
        true |= {(kind, start - 100, end) for kind, start, end in true if kind == "HostToDevice"}
    assert links(read) <= true
    assert max(read.counted("collectives", "name").values(), default=1) == 1


@pytest.fixture(scope="module")
def level1(card):
    return Read(folder_of(card))


def links(read):
    tables = ("tasks", "api_calls", "framework_ops", "collectives")
    start = {number: time for table in tables for number, time in read.columns(table, "id", "start_ns")}
    return {(flow["kind"], start[flow["from_id"]], start[flow["to_id"]]) for flow in read["flows"] if flow["from_id"]}


def test_zeros_in_a_summary_cost_one_collective(copy_of, card, level1):
    folder = copy_of(card, "*.csv", "trace_view.json")
    data = (path := folder / OUTPUT / "communication.json").read_bytes()
    at = data.index(b"Wait Time(ms)")  # of the first collective
    path.write_bytes(data[:at] + bytes(100) + data[at + 100 :])
    read = Read(folder)
    assert read.counted("collectives", "name", "wait_ns") < level1.counted("collectives", "name", "wait_ns")
    assert (len(read["collectives"]), read.codes) == (3, {"json.damaged"})


def test_calls_that_level_0_prunes_come_from_msprofs_timeline(copy_of):
    folder = copy_of("exports/cann91_ascend_pt")
    expected, path = Read(folder), folder / OUTPUT / "trace_view.json"
    path.write_text(json.dumps([event for event in events_of(path) if "Mode" not in event.get("args", ())]))
    assert Read(folder).tables == expected.tables
