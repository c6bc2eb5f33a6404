import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import psutil
import pyarrow as pa
import pytest

import profetl
from profetl import resources
from profetl.columns.threads import in_background, map_ahead
from profetl.pipeline.reading import ReadTask
from profetl.resources import Resources
from profetl.runners import Alone, Died
from profetl.runners.local import LocalRunner
from tests.support.converting import DEMO
from tests.support.servers import wait_until


def test_two_conversions_at_once_keep_their_own_resources(tmp_path, monkeypatch):
    both_are_reading, seen, read = threading.Barrier(2, timeout=60), {}, ReadTask.__call__
    arrow_threads = pa.cpu_count()

    def observed(task):
        both_are_reading.wait()
        seen[task.output.name] = (resources.current().threads, resources.current().batch_rows, pa.cpu_count())
        both_are_reading.wait()
        return read(task)

    def convert(workers, batch_rows):
        with resources.using(replace(resources.DEFAULT, batch_rows=batch_rows)):
            dataset = profetl.convert(card, tmp_path / str(workers), to="parquet", workers=workers)
        return dataset.table("kernels")

    card = min(path for path in DEMO.iterdir() if path.is_dir())
    monkeypatch.setattr(ReadTask, "__call__", observed)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(convert, [1, 5], [100, 5000])
    assert seen == {"1": (1, 100, arrow_threads), "5": (5, 5000, arrow_threads)}
    assert len(first) > 0
    assert first == second
    assert resources.current() == resources.DEFAULT


def test_workers_get_the_sizes_and_a_share_of_the_threads():
    given = Resources(threads=2, batch_rows=7, pool_bytes=0)
    runner = LocalRunner(given)
    try:
        assert [found for _, found in runner.run([resources.current] * 2, 0)] == [replace(given, threads=1)] * 2
    finally:
        runner.close()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_runner_that_takes_part_starts_one_worker_fewer(threads, tmp_path):
    def wait_for_the_other():
        wait_until(lambda: threads == 1 or (tmp_path / "done").exists())
        return os.getpid()

    tasks = [wait_for_the_other, os.getpid, (tmp_path / "done").touch]
    with closing(LocalRunner(Resources(threads, pool_bytes=0), takes_part=True)) as runner:
        results = dict(runner.run(tasks, 0))
    assert sorted(results) == [0, 1, 2]
    assert results[0] == os.getpid()
    assert (results[1] == os.getpid()) == (threads == 1)


def test_a_runner_that_takes_part_ends_its_workers_when_interrupted(tmp_path):
    def interrupted():
        wait_until((tmp_path / "started").exists)
        raise KeyboardInterrupt

    def endless():
        (tmp_path / "pid").write_text(str(os.getpid()))
        (tmp_path / "started").touch()
        threading.Event().wait()

    with pytest.raises(KeyboardInterrupt):
        list(LocalRunner(Resources(2, pool_bytes=0), takes_part=True).run([interrupted, endless], 0))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_runner_that_takes_part_reports_a_worker_that_died(tmp_path):
    def die():
        (tmp_path / "started").touch()
        os._exit(1)

    tasks = [partial(wait_until, (tmp_path / "started").exists), die]
    with closing(LocalRunner(Resources(2, pool_bytes=0), takes_part=True)) as runner:
        assert dict(runner.run(tasks, 0))[1] == Died("its worker crashed")


def test_a_task_that_runs_alone_comes_last_with_all_threads_and_no_worker_beside_it():
    def alone():
        return resources.current().threads, psutil.pid_exists(results[2])

    results = {}
    with closing(LocalRunner(Resources(2, pool_bytes=0))) as runner:
        for position, result in runner.run([Alone(alone), os.getpid, os.getpid], 0):
            results[position] = result
    assert results[0] == (2, False)


@pytest.mark.parametrize(("input_bytes", "workers"), [(99, 0), (100, 1)])
def test_early_workers_start_beside_a_large_lone_task_and_serve_the_next_stage(input_bytes, workers, tmp_path):
    def children():
        return {child.pid for child in multiprocessing.active_children()}

    before = children()
    with closing(LocalRunner(Resources(2, pool_bytes=100), takes_part=True, early_workers=3)) as runner:
        ((_, started),) = runner.run([lambda: children() - before], input_bytes)
        assert len(started) == workers
        if workers:
            tasks = [partial(wait_until, (tmp_path / "done").exists), os.getpid, (tmp_path / "done").touch]
            assert dict(runner.run(tasks, 100))[1] in started


def test_threads_inherit_the_resources():
    with resources.using(Resources(threads=3, batch_rows=7)) as given, in_background(resources.current) as future:
        assert future.result() == given
        assert list(map_ahead(lambda _: resources.current(), range(5))) == [given] * 5


def test_with_one_thread_background_work_comes_first():
    with resources.using(Resources(threads=1)), in_background(lambda: threading.Event().wait(0.05)) as future:
        assert future.done()
