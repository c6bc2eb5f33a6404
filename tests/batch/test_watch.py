"""A simulated job writes windows file by file, and the watcher looks after every file."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

import profetl as api
from profetl import watch
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec
from profetl.pipeline.discovery import discover
from profetl.pipeline.job import Job, WatchSettings
from profetl.storage.location import Location
from profetl.watch.snapshot import take_snapshot
from profetl.watch.windows import group_windows
from tests.support.converting import DEMO, ROOT, command, convert, environment, tree
from tests.support.servers import wait_until

LAYOUTS = {
    "mindspore": "rank{rank}_start{window}0_stop{window}2/node_{rank}_2026010112{window:02}0{rank}000_ascend_ms",
    "torch": "node_{rank}_2026010112{window:02}0{rank}000_ascend_pt",
}
NAMES = {"mindspore": ["start10_stop12", "start20_stop22"], "torch": ["20260101T120100", "20260101T120200"]}
CARDS = {rank: Location.of(DEMO / f"rank{rank}_ascend_pt") for rank in range(4)}
NO_JSON = shutil.ignore_patterns("profiler_*.json")


def writing(root, layout, window, ranks=range(4), without="^$", has_done_files=True, marks_first=False):
    """Yields after each file, and after half of each large one. The marks of completion come last, as in a real job."""
    for rank in ranks:
        target = Location.of(root / LAYOUTS[layout].format(rank=rank, window=window))
        files = [file for file in CARDS[rank].files() if not re.search(without, file)]
        for file in sorted(files, key=lambda file: ("profiler_info" in file, "end_info" in file), reverse=marks_first):
            data = (CARDS[rank] / file).read()
            for size in (len(data) // 2, len(data)) if len(data) > 2000 else (len(data),):
                (target / file).write(data[:size])
                yield
            if has_done_files and ".slice_" in file:
                (target / f"{file}.done").write(b"filesize:%d" % len(data))


class Clock:
    """Stands in for `time`: each sleep lets the job take a step, and the job stalls for a poll between steps."""

    def __init__(self, steps, polls_after=3):
        self.now = 0
        self._steps = (None for _ in steps for _ in range(2))
        self._left = polls_after

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if next(self._steps, "done"):
            self._left -= 1
            if self._left < 0:
                raise KeyboardInterrupt


def watched(tmp_path, monkeypatch, *jobs, wait_s=1000, polls_after=3, **settings):
    monkeypatch.setattr(watch, "time", Clock((step for job in jobs for step in job), polls_after))
    inputs = tuple(InputSpec(Location.of(tmp_path / name)) for name in ("in", "of a node that never wrote"))
    job = Job(inputs, Location.of(tmp_path / "out"), ("parquet",), watch=WatchSettings(1, wait_s), **settings)
    written = []
    with pytest.raises(KeyboardInterrupt):
        written += (store.location.name for store in watch.Watcher(job).run())
    return written


def at_once(*jobs):
    """One step, in which these jobs write everything."""
    for job in jobs:
        list(job)
    yield


def cards(folder):
    return [tuple(row.values()) for row in api.open(folder).table("cards", columns=["rank", "status"]).to_pylist()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_window_is_converted_once_and_whole_also_across_a_restart(layout, tmp_path, monkeypatch, reads, demo_rows):
    # The ranks that come last decide when a window is converted, so they are the ones to write slowly.
    jobs = [
        job
        for window, slow in ((1, 0), (2, 3))
        for job in (
            at_once(writing(tmp_path / "in", layout, window, {0, 1, 2, 3} - {slow})),
            writing(tmp_path / "in", layout, window, [slow]),
        )
    ]
    assert watched(tmp_path, monkeypatch, *jobs) == NAMES[layout]
    assert watched(tmp_path, monkeypatch) == []
    assert len(reads) == len(set(reads)) == 8
    for name in NAMES[layout]:
        assert cards(tmp_path / "out" / name) == [(rank, "ok") for rank in range(4)]
        assert api.open(tmp_path / "out" / name).table("kernels")["start_ns"] == demo_rows["kernels"]["start_ns"]


def test_after_the_wait_missing_ranks_are_named_and_a_late_one_is_added(tmp_path, monkeypatch, reads):
    list(writing(tmp_path / "in", "mindspore", 1, ranks=[0, 1, 3]))
    assert watched(tmp_path, monkeypatch, wait_s=10, polls_after=8) == []
    assert watched(tmp_path, monkeypatch, wait_s=10, polls_after=15) == ["start10_stop12"]
    dataset = tmp_path / "out/start10_stop12"
    (message,) = api.open(dataset).table("diagnostics", filters=[("code", "=", "watch.gave_up")])["message"]
    assert message.as_py().endswith("these ranks are missing: 2")
    list(writing(tmp_path / "in", "mindspore", 1, ranks=[2]))
    assert watched(tmp_path, monkeypatch) == ["start10_stop12"]
    assert (len(cards(dataset)), len(reads)) == (4, 4)
    shutil.rmtree(next((tmp_path / "in").iterdir()))
    assert watched(tmp_path, monkeypatch, wait_s=1) == []


@pytest.mark.parametrize(("rank", "has_done_files"), [(0, False), (0, True), (3, False)])
def test_a_copy_that_brings_the_marks_before_the_data_is_converted_once(
    rank, has_done_files, tmp_path, monkeypatch, reads
):
    others = at_once(writing(tmp_path / "in", "mindspore", 1, {0, 1, 2, 3} - {rank}))
    copy = writing(tmp_path / "in", "mindspore", 1, [rank], has_done_files=has_done_files, marks_first=True)
    assert watched(tmp_path, monkeypatch, others, copy, wait_s=5, polls_after=8) == ["start10_stop12"]
    assert len(reads) == 4
    assert cards(dataset := tmp_path / "out/start10_stop12") == [(rank, "ok") for rank in range(4)]
    assert "watch.gave_up" not in api.open(dataset).table("diagnostics")["code"].to_pylist()


def test_a_users_dataset_in_a_windows_place_is_left_alone(tmp_path, monkeypatch, caplog):
    assert watched(tmp_path, monkeypatch) == []
    convert(DEMO / "rank1_ascend_pt", own := tmp_path / "out/start10_stop12")
    before = tree(own)
    list(writing(tmp_path / "in", "mindspore", 1))
    assert watched(tmp_path, monkeypatch) == []
    assert tree(own) == before
    assert "this dataset is not of this window" in caplog.text


def test_a_window_that_a_killed_watcher_did_not_note_is_not_read_again(tmp_path, monkeypatch, reads):
    list(writing(tmp_path / "in", "mindspore", 1))
    for _ in range(2):
        assert watched(tmp_path, monkeypatch) == ["start10_stop12"]
        (tmp_path / "out/.watch.json").write_text("{}")
    assert len(reads) == 4


def test_files_that_come_later_than_the_wait_are_not_lost(tmp_path, monkeypatch, demo_rows):
    list(writing(tmp_path / "in", "torch", 1, [1, 2, 3]))
    list(writing(tmp_path / "in", "torch", 1, [0], without="FRAMEWORK"))
    assert watched(tmp_path, monkeypatch) == []
    assert watched(tmp_path, monkeypatch, wait_s=1) == NAMES["torch"][:1]
    list(writing(tmp_path / "in", "torch", 1, [0]))
    assert watched(tmp_path, monkeypatch) == NAMES["torch"][:1]
    dataset = api.open(tmp_path / "out" / NAMES["torch"][0])
    for table in ("kernels", "framework_ops"):
        assert dataset.table(table)["start_ns"] == demo_rows[table]["start_ns"]


def test_a_later_export_or_a_deletion_changes_no_dataset(tmp_path, monkeypatch):
    root = tmp_path / "in"
    list(writing(root, "mindspore", 1, [0]))
    list(writing(root, "mindspore", 1, [3], without="profiler_info"))
    list(writing(root, "mindspore", 2))
    assert sorted(watched(tmp_path, monkeypatch, wait_s=1)) == NAMES["mindspore"]
    shutil.copytree(DEMO / "rank3_ascend_pt", next(root.glob("rank0_start20*/*")), dirs_exist_ok=True, ignore=NO_JSON)
    next(root.glob("rank3_start10*/*/*/trace_view.json")).unlink()
    assert watched(tmp_path, monkeypatch, wait_s=1) == []
    # A rank that comes after the others were cleared away can no longer join them, but is not lost.
    shutil.rmtree(root / "rank0_start10_stop12")
    list(writing(root, "mindspore", 1, [1]))
    assert watched(tmp_path, monkeypatch, wait_s=1) == ["start10_stop12-2"]
    assert [len(cards(tmp_path / "out" / name)) for name in ("start10_stop12", "start10_stop12-2")] == [2, 1]


def test_a_late_rank_costs_no_rows_of_one_whose_files_are_being_deleted(tmp_path, monkeypatch):
    root, out, query = tmp_path / "in", tmp_path / "out/start10_stop12", "SELECT count(*) FROM tasks WHERE rank = 3"
    list(writing(root, "mindspore", 1, [3]))
    watched(tmp_path, monkeypatch, wait_s=1)
    before = api.open(out).sql(query)
    next(root.rglob("trace_view.json")).unlink()
    list(writing(root, "mindspore", 1, [1]))
    assert watched(tmp_path, monkeypatch, wait_s=1) == [out.name]
    assert (cards(out), api.open(out).sql(query)) == ([(1, "ok"), (3, "ok")], before)


def test_a_rank_of_the_next_window_does_not_stay_in_the_place_of_a_missing_one(tmp_path, monkeypatch):
    root, names = tmp_path / "in", ["20260101T120101", "20260101T120200"]
    list(writing(root, "torch", 1, [1, 3]))
    list(writing(root, "torch", 2, [0]))
    assert watched(tmp_path, monkeypatch, wait_s=1) == names[:1]
    list(writing(root, "torch", 2, [1, 3]))
    assert watched(tmp_path, monkeypatch, wait_s=1) == names
    assert [[rank for rank, _ in cards(tmp_path / "out" / name)] for name in names] == [[1, 3], [0, 1, 3]]


def test_archives_are_not_unpacked_at_every_look_and_offsets_may_be_for_other_windows(tmp_path, monkeypatch, unpacked):
    for window in (1, 2):
        list(writing(tmp_path / f"job{window}", "mindspore", window, [1, 3]))
        shutil.make_archive(tmp_path / f"in/{window}", "gztar", tmp_path / f"job{window}")
    offsets = {"1": 7, "2": 8, "start20_stop22:3": 9}
    written = watched(tmp_path, monkeypatch, wait_s=3, polls_after=9, align="none", offsets_ns=offsets)
    assert written == NAMES["mindspore"]
    assert len(unpacked) == 4  # each to be looked at, and to be converted
    first, second = (api.open(tmp_path / "out" / name) for name in written)
    assert [it.table("cards")["offset_ns"].to_pylist() for it in (first, second)] == [[7, 0], [7, 9]]
    assert first.table("diagnostics")["code"].to_pylist().count("align.offset_unused") == 2


def test_real_captures_are_finished_and_fall_into_their_windows(captures, tmp_path):
    processes = discover(
        [InputSpec(Location.of(captures / name)) for name in ("raw", "pytorch")], Diagnostics(), tmp_path
    )
    looks = [take_snapshot(process, None, tmp_path) for process in processes]
    assert [look.process.name.partition("/")[0] for look in looks if not look.is_finished] == ["310b-aborted"]
    assert sorted(len(window.snapshots) for window in group_windows(looks, {})) == [1] * 7 + [2, 2, 2, 2, 4]


def test_processes_with_no_rank_on_different_devices_are_one_window(tmp_path):
    for minute, device in ((1, 0), (1, 1), (2, 0), (2, 1)):
        (Location.of(tmp_path) / f"PROF_000001_2026010112{minute:02}0{device}000_A/device_{device}/start_info").write(
            b""
        )
    processes = discover([InputSpec(Location.of(tmp_path))], Diagnostics(), tmp_path)
    windows = group_windows([take_snapshot(process, None, tmp_path) for process in processes], {})
    assert [(window.name, len(window.snapshots)) for window in windows] == [(name, 2) for name in NAMES["torch"]]


def test_a_window_that_fails_does_not_stop_the_next(tmp_path, monkeypatch):
    assert watched(tmp_path, monkeypatch) == []  # the job has not made its folder yet
    (Location.of(tmp_path) / "out/start10_stop12/foreign").write(b"")
    for window in (1, 2):
        list(writing(tmp_path / "in", "mindspore", window))
    assert watched(tmp_path, monkeypatch) == ["start20_stop22"]


def test_the_example_runs_until_it_is_stopped(tmp_path):
    places = environment(PROFILES=str(tmp_path / "in"), DATASETS=str(tmp_path / "out"), POLL_S="0.1")
    arguments = command("watch", ROOT / "pipelines/watch.yaml", "--log-format", "json")
    with subprocess.Popen(arguments, env=places, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            wait_until((tmp_path / "out/.watch.json").exists)
            list(writing(tmp_path / "in", "mindspore", 1))
            wait_until(lambda: b"start10" in (tmp_path / "out/.watch.json").read_bytes())
            assert watcher.stdout.readline() == f"wrote {tmp_path}/out/start10_stop12\n"
        finally:
            watcher.send_signal(signal.SIGTERM)
        events = [json.loads(line) for line in watcher.stderr]
    assert watcher.returncode == 0
    assert [(event["window"], event["cards"]) for event in events if event["event"] == "window"] == [
        ("start10_stop12", 4)
    ]
    assert (tmp_path / "out/start10_stop12/report.html").exists()
    assert not (tmp_path / "out/.lock").exists()
    list(writing(tmp_path / "in", "mindspore", 2))
    mark = next((tmp_path / "in").glob("rank0_start20*/*/*/device_0/data/stars*.done"))
    os.truncate(mark.with_suffix(""), 1001)
    mark.write_text("filesize:1001")
    once = subprocess.run([*arguments, "--once"], env=places, capture_output=True, text=True, timeout=120)
    assert (once.returncode, once.stdout) == (3, f"wrote {tmp_path}/out/start20_stop22\n")
