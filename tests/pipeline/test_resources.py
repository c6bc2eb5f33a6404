import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa

import profetl
from profetl import resources
from profetl.columns.threads import in_background, map_ahead
from profetl.pipeline.reading import ReadTask
from profetl.resources import Resources
from profetl.runners.local import LocalRunner
from tests.support.converting import DEMO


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


def test_threads_inherit_the_resources():
    with resources.using(Resources(threads=3, batch_rows=7)) as given, in_background(resources.current) as future:
        assert future.result() == given
        assert list(map_ahead(lambda _: resources.current(), range(5))) == [given] * 5


def test_with_one_thread_background_work_comes_first():
    with resources.using(Resources(threads=1)), in_background(lambda: threading.Event().wait(0.05)) as future:
        assert future.done()
