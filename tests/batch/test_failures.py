import errno
import json
import os
import resource
import signal
import subprocess
import time
from dataclasses import dataclass

import loky
import pytest

import profetl as api
from profetl import ProfetlError
from profetl.pipeline import convert as converting
from profetl.pipeline import reading
from profetl.pipeline.reading import ReadTask
from profetl.runners.machine import default_workers
from profetl.storage.lease import Lease
from profetl.storage.location import Location
from tests.support.converting import DEMO, command, contents, convert, environment, leftovers, profetl, rows

VICTIM = min(path.name for path in DEMO.iterdir() if path.is_dir())


@dataclass(frozen=True)
class Hungry(ReadTask):
    def __call__(self):
        if self.process.name == VICTIM:
            os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
        return super().__call__()


def test_a_killed_worker_fails_its_card_alone_and_the_next_run_tries_it_again(
    demo_rows, tmp_path, monkeypatch, reads, set_sizes
):
    set_sizes(pool_bytes=1 << 20)
    with monkeypatch.context() as patch:
        patch.setattr(converting, "ReadTask", Hungry)
        convert(DEMO, tmp_path, workers=2)
        store = convert(DEMO, tmp_path, workers=2)  # now it is the only card to read
    set_sizes(pool_bytes=1 << 40)  # so that the next read is in this process, and counted
    cards = {name: (status, failure) for name, status, failure in rows(store, "cards", "name", "status", "failure")}
    status, failure = cards.pop(VICTIM)
    assert status == "failed"
    assert "lack of memory" in failure
    assert list(cards.values()) == [("ok", None)] * 3
    assert contents(convert(DEMO, tmp_path)) == demo_rows
    assert reads == [VICTIM]


def test_any_number_of_workers_and_any_batch_size_give_the_same_rows(demo_rows, tmp_path, set_sizes):
    set_sizes(pool_bytes=0, inline_bytes=20_000, batch_rows=97, chunk_bytes=1500, spool_bytes=20_000)
    assert contents(convert(DEMO, tmp_path, workers=3)) == demo_rows


def test_a_damaged_card_gives_status_3_and_strict_publishes_nothing(tmp_path):
    (broken := tmp_path / "rank9_ascend_pt/ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
    (broken / "ascend_pytorch_profiler_9.db").write_bytes(b"not a database")
    done = profetl("convert", DEMO, broken.parent, "-o", tmp_path / "out", "--to", "parquet")
    assert done.returncode == 3
    assert "error: rank9_ascend_pt: ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_9.db: " in done.stderr
    assert "1 failed" in done.stdout
    done = profetl("convert", DEMO, broken.parent, "-o", tmp_path / "strict", "--strict")
    assert done.returncode == 1
    assert "--strict" in done.stderr
    assert [path.name for path in (tmp_path / "strict").iterdir()] == [".work"]
    done = profetl("convert", broken.parent, "-o", tmp_path / "nothing")
    assert done.returncode == 1
    assert not (tmp_path / "nothing").exists()


def test_a_full_disk_stops_the_run_and_keeps_the_dataset(tmp_path, monkeypatch):
    before = contents(store := convert(DEMO, tmp_path, form="db"))

    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(reading, "write_parts", fill_disk)
    with pytest.raises(ProfetlError, match="the disk is full"):
        api.convert(DEMO, tmp_path)
    assert contents(store) == before
    assert not leftovers(store)


@pytest.mark.parametrize("kilobytes", [2, 100])  # the first stops a part, the second profile.sqlite
def test_a_real_limit_on_writing_ends_with_one_message(kilobytes, demo_rows, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes << 10, kilobytes << 10))

    arguments = command("convert", DEMO, "-o", tmp_path, "--quiet")
    done = subprocess.run(arguments, env=environment(), preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "disk" in line
    assert "bug" not in line
    assert contents(store := convert(DEMO, tmp_path)) == demo_rows
    assert not leftovers(store)


def check_a_busy_output_is_refused(output):
    with Lease(output), pytest.raises(ProfetlError, match=f"another run .process {os.getpid()} "):
        convert(DEMO, output)
    assert not output.files()


def test_a_busy_folder_is_refused(tmp_path):
    check_a_busy_output_is_refused(Location.of(tmp_path))


def test_a_busy_bucket_is_refused(s3):
    check_a_busy_output_is_refused(s3.bucket() / "out")


@pytest.mark.parametrize(("seconds_left", "is_taken_over"), [(-1, True), (60, False)])
def test_the_lease_of_another_machine_holds_until_it_expires(seconds_left, is_taken_over, tmp_path):
    owner = {"token": "t", "host": "elsewhere", "pid_space": "", "pid": 1, "expires": time.time() + seconds_left}
    (tmp_path / ".lock").write_text(json.dumps(owner))
    assert profetl("convert", DEMO, "-o", tmp_path, "--to", "parquet").returncode == (0 if is_taken_over else 1)
    assert (tmp_path / "manifest.json").exists() == is_taken_over


def test_the_lease_of_a_killed_run_that_nobody_collected_is_taken_over(tmp_path):
    with Lease(Location.of(tmp_path)):
        owner = json.loads((tmp_path / ".lock").read_text())
    with subprocess.Popen(["true"]) as dead:
        os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
        (tmp_path / ".lock").write_text(json.dumps(owner | {"pid": dead.pid}))
        with Lease(Location.of(tmp_path)):
            assert json.loads((tmp_path / ".lock").read_text())["pid"] == os.getpid()


def test_a_run_that_lost_its_lease_publishes_nothing(tmp_path, monkeypatch):
    publish = converting.publish

    def lose_the_lease_and_publish(*given, **named):
        (tmp_path / ".lock").write_text("{}")
        return publish(*given, **named)

    monkeypatch.setattr(converting, "publish", lose_the_lease_and_publish)
    with pytest.raises(ProfetlError, match="taken over"):
        convert(DEMO, tmp_path)
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize(
    ("files", "workers"),
    [
        ({"memory.max": "max"}, 64),
        ({"memory.max": str(4 << 30)}, 2),
        ({"memory/memory.limit_in_bytes": "1000"}, 1),
    ],
)
def test_the_default_worker_count_follows_the_container(files, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    for name, text in files.items():
        (Location.of(tmp_path) / name).write(text.encode())
    assert default_workers(tmp_path) == workers
