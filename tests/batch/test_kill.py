"""A run is stopped at every kind of moment. The dataset stays whole, and the next run finishes the work."""

import random
import signal
import subprocess
import sys

import psutil
import pytest

from profetl.align import align
from profetl.dataset import manifest
from profetl.dataset.packing import pack
from profetl.dataset.publishing import publish
from profetl.dataset.reader import Store
from profetl.pipeline.discovery import discover
from profetl.pipeline.outputs import put_in_place, stage_outputs
from profetl.pipeline.reading import ReadTask
from profetl.storage.location import Location, at_once
from tests.batch import killed
from tests.support.converting import DEMO, ROOT, contents, convert, environment, leftovers
from tests.support.servers import wait_until

TO = ("sqlite", "perfetto")
# A moment is the return of the N-th call of any of some functions.
BOUNDARIES = {
    "discovered": ([discover], 1),
    "reading": ([ReadTask.__call__], 2),
    "aligned": ([align], 1),
    "packing": ([pack], 3),
    "published": ([publish], 1),
    "first manifest": ([manifest.Manifest.save], 1),
    "outputs staged": ([stage_outputs], 1),
    "outputs in place": ([put_in_place], 1),
    "last manifest": ([manifest.Manifest.save], 2),
}
CHANGES = [Location.create, Location.write, Location.receive, Location.unlink]
RANDOM = {f"change {number}": (CHANGES, number) for number in random.Random(6).sample(range(1, 50), 5)}
MOMENTS = BOUNDARIES | RANDOM


def stopped(signal_name, moment, output, scratch, **env):
    arguments = ["convert", DEMO, "-o", output, "--scratch", scratch, "--workers", "1"]
    command = [*killed.command(signal_name, *MOMENTS[moment]), *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment(**env), capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A dataset with other rows and outputs, for the killed run to replace, and its contents."""
    store = convert(DEMO, tmp_path_factory.mktemp("earlier"), ("chrome",), form="text", align="none")
    return store.location, contents(store)


def check_recovery(output, moment, demo_rows, scratch, earlier, **env):
    folder, before = earlier or (None, None)
    at_once(lambda file: (output / file).write((folder / file).read()), folder.files() if folder else ())
    assert stopped("SIGKILL", moment, output, scratch, **env).returncode == -signal.SIGKILL
    assert (manifest.load(output) and contents(Store(output))) in (before, demo_rows)
    store = convert(DEMO, output, TO, scratch=str(scratch))
    assert contents(store) == demo_rows
    assert store.manifest.outputs == ["profile.sqlite", "trace.pftrace"]
    assert not leftovers(store)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("moment", [*BOUNDARIES, *(pytest.param(at, marks=pytest.mark.extended) for at in RANDOM)])
def test_a_kill_on_disk(moment, demo_rows, earlier, tmp_path):
    check_recovery(Location.of(tmp_path / "out"), moment, demo_rows, tmp_path / "scratch", earlier)


@pytest.mark.parametrize("moment", ["reading", "published", next(iter(RANDOM))])
def test_a_kill_of_the_first_run(moment, demo_rows, tmp_path):
    check_recovery(Location.of(tmp_path / "out"), moment, demo_rows, tmp_path / "scratch", None)


@pytest.mark.parametrize(
    ("moment", "is_update"),
    [("packing", False), ("first manifest", True), ("outputs in place", True), (list(RANDOM)[1], True)],
)
def test_a_kill_in_a_bucket(moment, is_update, s3, demo_rows, earlier, tmp_path):
    output, earlier = s3.bucket() / "out", earlier if is_update else None
    check_recovery(output, moment, demo_rows, tmp_path / "scratch", earlier, AWS_ENDPOINT_URL=s3.endpoint)


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_an_interruption_ends_cleanly_and_its_work_is_kept(signal_name, demo_rows, tmp_path, reads):
    done = stopped(signal_name, "reading", tmp_path / "out", tmp_path / "scratch")
    assert done.returncode == 130
    assert done.stderr.splitlines()[-1].startswith("error: interrupted")
    assert not (tmp_path / "out/.lock").exists()
    assert not list((tmp_path / "scratch").iterdir())
    assert contents(convert(DEMO, tmp_path / "out")) == demo_rows
    assert len(reads) == 2


def test_workers_do_not_outlive_a_killed_run():
    script = (
        "import functools, time; from profetl.runners.local import LocalRunner, Resources\n"
        "runner = LocalRunner(Resources(threads=2))\n"
        "for _ in runner.run([int, *[functools.partial(time.sleep, 600)] * 2], 1 << 40): print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=environment(), stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        workers = psutil.Process(run.pid).children()
        run.kill()
    assert len(workers) >= 2
    wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers))
