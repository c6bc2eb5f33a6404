import importlib
import json
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import profetl as api
from profetl.dataset.reader import Store
from profetl.errors import StorageError
from profetl.inputs.discover import InputSpec
from profetl.pipeline.reading import ReadTask
from profetl.storage.location import Location
from tests.support.converting import DEMO, ROOT, contents, convert, leftovers, profetl, rows
from tests.support.servers import SECRET, free_port, s3_server
from tests.support.stores import gcs_options


def test_the_s3_pipeline_gives_the_rows_of_a_local_run(s3, demo_rows, tmp_path):
    bucket = s3.bucket(job=DEMO)
    (scratch := tmp_path / "scratch").mkdir()
    places = {"PROFILES": f"{bucket}/job/", "DATASET": f"{bucket}/out", "S3_ENDPOINT": s3.endpoint}
    done = profetl("run", ROOT / "pipelines/s3.yaml", "--log-format", "json", TMPDIR=str(scratch), **places)
    assert done.returncode == 0, done.stderr
    store = Store(bucket / "out")
    assert contents(store) == demo_rows
    assert store.manifest.outputs == ["profile.sqlite", "trace.pftrace"]
    assert not leftovers(store)
    assert not list(scratch.iterdir())
    assert json.loads(done.stderr.splitlines()[-1])["event"] == "finished"
    (bucket / "out/profile.sqlite").download(tmp_path / "copy.sqlite")
    with closing(sqlite3.connect(tmp_path / "copy.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM kernels").fetchone() == (len(demo_rows["kernels"]),)


def test_query_summary_and_export_work_on_a_remote_dataset(s3, demo_rows, tmp_path):
    out = s3.bucket() / "out"
    convert(DEMO, out)
    endpoint = {"AWS_ENDPOINT_URL": s3.endpoint}
    answer = profetl("query", out, "SELECT count(*) AS n FROM kernels", "--format", "csv", **endpoint)
    assert answer.stdout.split()[-1] == str(len(demo_rows["kernels"]))
    assert profetl("summary", out, **endpoint).returncode == 0
    (written,) = api.export(str(out), tmp_path / "cut", to="chrome", ranks="1", storage_options=s3.options)
    assert json.loads(Location.of(written).read())


def test_globs_and_archives_in_a_bucket(s3, demo_rows, tmp_path):
    shutil.make_archive(tmp_path / "packed/job", "gztar", DEMO)
    bucket = s3.bucket(job=DEMO, packed=tmp_path / "packed")
    assert contents(convert(bucket / "job/*", tmp_path / "globbed")) == demo_rows
    assert contents(convert(bucket / "packed/job.tar.gz", tmp_path / "unpacked")) == demo_rows


def test_only_files_that_are_read_are_downloaded(s3, tmp_path, monkeypatch):
    bucket = s3.bucket(job=DEMO)
    downloaded, download = [], Location.download
    monkeypatch.setattr(Location, "download", lambda self, to: downloaded.append(self.name) or download(self, to))
    store = convert(bucket / "job", tmp_path / "out", form="db")
    assert "db" in {form for (form,) in rows(store, "cards", "form")}
    assert any(name.endswith(".db") for name in downloaded)
    assert not [name for name in downloaded if ".slice_" in name or name.endswith((".csv", "trace_view.json"))]


def test_a_small_card_costs_a_write_and_a_delete_besides_its_downloads(s3):
    from benchmarks.storage import requests  # it imports the S3 client, which `make test` lacks

    few, many = (requests(s3, DEMO / "rank1_ascend_pt", cards)[0] for cards in (1, 3))
    assert many - few == {"PutObject": 2, "DeleteObject": 2}


def test_all_large_tables_of_a_card_cost_one_write_and_one_delete_more(s3, set_sizes):
    from benchmarks.storage import requests

    set_sizes(inline_bytes=0)
    few, many = (requests(s3, DEMO / "rank1_ascend_pt", cards)[0] for cards in (2, 3))
    assert many - few == {"PutObject": 2, "DeleteObject": 2}


def test_parts_are_read_back_where_the_scratch_has_no_room(s3, demo_rows, set_sizes, monkeypatch):
    set_sizes(inline_bytes=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    asked, read = [], Location.read
    monkeypatch.setattr(Location, "read", lambda self, *span: asked.append(self.url) or read(self, *span))
    assert contents(convert(DEMO, s3.bucket() / "out")) == demo_rows
    assert {url.partition(":")[0] for url in asked if url.endswith(".parts")} == {"s3"}


def test_secrets_reach_no_output_and_no_log(s3, tmp_path):
    bucket = s3.bucket(job=DEMO)
    pipeline = {"inputs": [{"path": f"{bucket}/job", "storage_options": s3.options}], "output": "out"}
    (tmp_path / "job.yaml").write_text(json.dumps(pipeline | {"to": ["sqlite"]}))
    done = profetl("run", tmp_path / "job.yaml", "--log-format", "json")
    assert done.returncode == 0
    assert SECRET not in done.stdout + done.stderr
    assert not [
        name
        for name in ("manifest.json", "profile.sqlite")
        if SECRET.encode() in (tmp_path / "out" / name).read_bytes()
    ]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:hunter2@bucket/job", "s3://bucket/job"),
        ("s3://key:hun/ter2@bucket/job", "s3://bucket/job"),
        ("https://host:9000/job.tar?X-Amz-Signature=hunter2&b=1", "https://host:9000/job.tar"),
        ("s3://bucket/rank?_ascend_pt", "s3://bucket/rank?_ascend_pt"),
    ],
)
def test_a_url_is_shown_without_its_secret(url, shown):
    assert str(Location.of(url)) == repr(Location.of(url)) == shown


def test_wrong_credentials_are_named_and_the_next_run_completes(s3, demo_rows, tmp_path):
    bucket = s3.bucket(job=DEMO)
    wrong = s3.options | {"secret": "not-the-secret"}
    for source, output in (
        (Location(f"{bucket}/job", wrong), tmp_path / "out"),
        (DEMO, Location(f"{bucket}/out", wrong)),
    ):
        with pytest.raises(StorageError, match=r"s3://bucket-\w+/(job|out): .* Check the credentials") as raised:
            convert(source, output)
        assert "not-the-secret" not in str(raised.value)
    assert contents(convert(bucket / "job", bucket / "out")) == demo_rows


def test_a_missing_bucket_is_named(s3, tmp_path):
    for source, output in (("s3://absent/job", tmp_path / "out"), (DEMO, "s3://absent/out")):
        done = profetl("convert", source, "-o", output, AWS_ENDPOINT_URL=s3.endpoint)
        assert done.returncode in (1, 2)
        assert done.stderr.startswith("error: s3://absent/")
        assert "bucket does not exist" in done.stderr


@pytest.mark.extended
def test_a_server_that_drops_out_is_named_and_the_next_run_completes(demo_rows, tmp_path, monkeypatch, reads):
    with s3_server(tmp_path) as server:
        bucket, read = server.bucket(job=DEMO), ReadTask.__call__
        with monkeypatch.context() as patch:
            patch.setattr(ReadTask, "__call__", lambda task: (len(reads) == 2 and server.stop()) or read(task))
            with pytest.raises(StorageError, match="Check that the server is up"):
                convert(bucket / "job", bucket / "out")
        server.start()
        reads.clear()
        store = convert(bucket / "job", bucket / "out")
        assert contents(store) == demo_rows
        assert len(reads) == 2
        assert not leftovers(store)


@pytest.mark.extended
def test_the_client_retries_a_passing_error(monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)  # the `s3` fixture turns retries off
    statuses = [200, 503]

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop())
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(b"data")

    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = {"endpoint_url": f"http://127.0.0.1:{server.server_port}", "key": "dummy", "secret": "dummy"}
        try:
            assert Location("s3://bucket/file", options).read(4) == b"data"
        finally:
            server.shutdown()
    assert not statuses


def test_an_error_that_the_client_gives_up_on_names_the_file():
    def timed_out(fs, path):
        raise TimeoutError

    with pytest.raises(StorageError, match=r"memory://store/file: TimeoutError\. Check that the server is up"):
        Location("memory://store/file").call(timed_out)


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.delitem(
        importlib.import_module("fsspec.registry")._registry, "gs", raising=False
    )  # another test may have used it
    with pytest.raises(api.UsageError, match=r"pip install 'profetl\[gcs\]'"):
        convert(InputSpec(Location.of("gs://bucket/job", gcs_options(free_port()))), tmp_path / "out")
