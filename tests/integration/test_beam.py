import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from profetl.dataset.reader import Store
from profetl.errors import ProfetlError, UsageError
from profetl.pipeline.job import OUTPUTS, BeamSettings
from profetl.pipeline.reading import ReadTask
from profetl.runners import Died, beam
from profetl.runners.beam import BeamRunner
from profetl.storage.location import Location
from tests.support.converting import DEMO, ROOT, contents, convert, environment, leftovers, profetl, rows
from tests.support.servers import dask_cluster

PAIR = [DEMO / "rank0_ascend_pt", DEMO / "rank1_ascend_pt"]  # a raw card and a db


def test_fn_api_runner_gives_the_rows_of_the_local_runner(s3, demo_rows, tmp_path):
    archive = shutil.make_archive(tmp_path / "job", "zip", DEMO)
    store = convert(archive, s3.bucket() / "out", ("sqlite", "perfetto"), beam=BeamSettings("FnApiRunner"))
    assert contents(store) == demo_rows
    assert store.manifest.outputs == ["profile.sqlite", "trace.pftrace"]
    assert not leftovers(store)


def test_dask_workers_with_no_shared_disk_give_the_same_rows(s3, demo_rows, tmp_path):
    bucket = s3.bucket(job=DEMO)
    with dask_cluster(tmp_path, environment()) as (scheduler, client):
        places = {"PROFILES": f"{bucket}/job", "DATASET": f"{bucket}/out", "S3_ENDPOINT": s3.endpoint}
        done = profetl("run", ROOT / "pipelines/beam-dask.yaml", DASK_SCHEDULER=scheduler, **places)
        assert done.returncode == 0, done.stderr
        has_read = client.run(eval, "'profetl.pipeline.reading' in __import__('sys').modules", {})
    assert list(has_read.values()) == [True, True]
    store = Store(bucket / "out")
    assert contents(store) == demo_rows
    assert store.manifest.outputs == ["profile.sqlite", "trace.pftrace"]
    assert not leftovers(store)


def test_a_task_that_brings_its_pipeline_down_fails_alone(tmp_path):
    tasks = [int, str, list, {}.popitem, dict]
    results = dict(BeamRunner("FnApiRunner", {}, Location.of(tmp_path)).run(tasks, 0))
    assert isinstance(results.pop(3), Died)
    assert results == {0: 0, 1: "", 2: [], 4: {}}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return convert(PAIR, tmp_path_factory.mktemp("local"), OUTPUTS)


@pytest.mark.parametrize("repeat", ["in turn", "at once"])
def test_tasks_that_run_twice_give_the_local_runners_rows_and_outputs(
    repeat, local, reads, tmp_path, monkeypatch, set_sizes
):
    set_sizes(inline_bytes=20_000)  # so that the larger parts are files
    options = {"direct_runner_bundle_repeat": 1} if repeat == "in turn" else {}
    if repeat == "at once":

        def twice(_, batch, stage, folder):
            with ThreadPoolExecutor(2) as pool:
                for number in batch:
                    list(pool.map(beam._call, [number] * 2, [pickle.dumps((stage, folder))] * 2))

        monkeypatch.setattr(BeamRunner, "_run_pipeline", twice)
    store = convert(PAIR, tmp_path / local.location.name, OUTPUTS, beam=BeamSettings("FnApiRunner", options))
    assert len(reads) == 2 * len(set(reads)) == 4
    assert contents(store) == contents(local)
    assert not leftovers(store)
    assert store.manifest.outputs == local.manifest.outputs
    for name in store.manifest.outputs:
        for path in [f"{name}/{file}" for file in (local.location / name).files()] or [name]:
            assert (store.location / path).read() == (local.location / path).read(), path


def test_a_first_card_that_brings_its_worker_down_fails_alone(tmp_path, monkeypatch):
    read, first = ReadTask.__call__, []

    def crash_on_the_first(task):
        first[:] = first or [task.process.name]
        return {}.popitem() if task.process.name in first else read(task)

    monkeypatch.setattr(ReadTask, "__call__", crash_on_the_first)
    statuses = dict(rows(convert(DEMO, tmp_path, beam=BeamSettings()), "cards", "name", "status"))
    assert statuses.pop(first[0]) == "failed"
    assert list(statuses.values()) == ["ok"] * 3


def test_workers_that_start_no_task_stop_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(beam, "_tasks", lambda _: __import__("absent_on_the_worker"))
    with pytest.raises(ProfetlError, match=r"ran no task: .*absent_on_the_worker"):
        list(BeamRunner("FnApiRunner", {}, Location.of(tmp_path)).run([int, int], 0))


def test_what_tasks_share_is_sent_once_and_outside_the_job_graph(tmp_path, monkeypatch):
    import apache_beam

    graphs, run = [], apache_beam.Pipeline.run
    monkeypatch.setattr(apache_beam.Pipeline, "run", lambda it, *_: graphs.append(it.to_runner_api()) or run(it, False))
    shared = bytes(range(256)) * 4000
    tasks = [partial(len, shared) for _ in range(20)]
    results = BeamRunner("FnApiRunner", {}, Location.of(tmp_path)).run(tasks, 0)
    assert dict(results) == dict.fromkeys(range(20), len(shared))
    assert graphs[0].ByteSize() < len(shared) / 20
    assert sum(Location.of(tmp_path).sizes().values()) < len(shared) * 1.1


def test_workers_make_their_scratch_folder_and_no_secret_is_stored(tmp_path):
    exchange, scratch = Location.of(tmp_path / "exchange"), tmp_path / "of/the/worker"
    signed = Location("https://host.test/job.tar?signature=hunter2", {"password": "hunter2"})
    tasks = [scratch.is_dir, partial(_is_signed, signed)]
    assert dict(BeamRunner("FnApiRunner", {}, exchange, str(scratch)).run(tasks, 0)) == {0: True, 1: True}
    assert not [file for file in exchange.files() if b"hunter2" in (exchange / file).read()]


def _is_signed(location):
    return location.url.endswith("=hunter2") and location.options == {"password": "hunter2"}


def test_an_unknown_runner_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="NoSuchRunner"):
        convert(DEMO, tmp_path / "out", beam=BeamSettings("NoSuchRunner"))
    assert not (tmp_path / "out").exists()
