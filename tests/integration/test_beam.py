import shutil

import pytest

from profetl.dataset.reader import Store
from profetl.errors import UsageError
from profetl.pipeline.job import BeamSettings
from profetl.runners import Died
from profetl.runners.beam import BeamRunner
from profetl.storage.location import Location
from tests.support.converting import DEMO, ROOT, contents, convert, environment, leftovers, profetl
from tests.support.servers import dask_cluster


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


def test_an_unknown_runner_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="NoSuchRunner"):
        convert(DEMO, tmp_path / "out", beam=BeamSettings("NoSuchRunner"))
    assert not (tmp_path / "out").exists()
