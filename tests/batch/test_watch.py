"""A simulated job writes windows file by file, and the watcher looks after every file."""

import json
import shutil
import signal
import subprocess

import pytest

import profetl as api
from profetl.discover import Source
from profetl.pipeline import watch
from profetl.pipeline.job import Job, Watch
from profetl.storage.location import Location
from tests.support.converting import DEMO, ROOT, command, environment
from tests.support.servers import wait_until

LAYOUTS = {
    "mindspore": "rank{rank}_start{window}0_stop{window}2/node_{rank}_2026010112{window:02}0{rank}000_ascend_ms",
    "torch": "node_{rank}_2026010112{window:02}0{rank}000_ascend_pt",
}
NAMES = {"mindspore": ["start10_stop12", "start20_stop22"], "torch": ["20260101T120100", "20260101T120200"]}


def writing(root, layout, window, ranks=range(4)):
    """Yields after each file, and after half of each large one. The marks of completion come last, as in a real job."""
    for card in api.inspect(DEMO):
        if card["rank"] in ranks:
            source, target = (
                Location.of(card["source"]),
                root / LAYOUTS[layout].format(rank=card["rank"], window=window),
            )
            for file in sorted(source.files(), key=lambda file: ("profiler_info" in file, "end_info" in file)):
                data = (source / file).read()
                for size in (len(data) // 2, len(data)) if len(data) > 2000 else (len(data),):
                    (Location.of(target) / file).write(data[:size])
                    yield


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


def watched(tmp_path, monkeypatch, *jobs, wait_s=1000, polls_after=3):
    monkeypatch.setattr(watch, "time", Clock((step for job in jobs for step in job), polls_after))
    job = Job(
        (Source(Location.of(tmp_path / "in")),), Location.of(tmp_path / "out"), ("parquet",), watch=Watch(1, wait_s)
    )
    written = []
    with pytest.raises(KeyboardInterrupt):
        written += (dataset.name for dataset in watch.Watcher(job).run())
    return written


def cards(folder):
    return [tuple(row.values()) for row in api.open(folder).table("cards", columns=["rank", "status"]).to_pylist()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_window_is_converted_once_and_whole_also_across_a_restart(layout, tmp_path, monkeypatch, reads, demo_rows):
    jobs = [writing(tmp_path / "in", layout, window) for window in (1, 2)]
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
    once = subprocess.run([*arguments, "--once"], env=places, capture_output=True, timeout=120)
    assert (once.returncode, once.stdout) == (0, b"")
