"""One suite for every store that the manual names, each given no option but its endpoint and credentials."""

import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import profetl as api
from profetl.errors import ProfetlError, StorageError, UsageError
from profetl.pipeline.job import OUTPUTS
from profetl.storage import clients
from profetl.storage.lease import Lease
from profetl.storage.location import Location, at_once
from tests.support import stores
from tests.support.converting import DEMO, contents, convert, leftovers
from tests.support.servers import KEY, SECRET

CARD = DEMO / "rank3_ascend_pt"


@pytest.fixture(scope="module", autouse=True)
def offline():
    with stores.offline():
        yield


def measured(store):
    """The kernels, and the size of each table. A card's name and id depend on what a glob matched."""
    return contents(store, "card")["kernels"], {table: store.rows(table) for table in store.manifest.tables}


def behind(proxy, service):
    return {"endpoint_url": f"http://{service}.test:{proxy.server_port}", "key": KEY, "secret": SECRET}


@pytest.fixture(params=["disk", "s3", "obs", "oss", "azure", "gcs"], scope="module")
def bucket(request, tmp_path_factory, offline):
    """It holds a card as `job/rank3_ascend_pt`, and the same in an archive."""
    folder, store = tmp_path_factory.mktemp("store"), request.param
    with ExitStack() as stack:
        if store == "disk":
            bucket = Location.of(folder / "bucket")
        elif store in ("azure", "gcs"):
            bucket = stack.enter_context({"azure": stores.azurite, "gcs": stores.gcs_emulator}[store](folder))()
        else:
            s3 = request.getfixturevalue("s3")
            bucket = s3.bucket()
            if store != "s3":
                proxy = stack.enter_context(stores.strict_proxy(s3, store))
                bucket = Location(f"{store}://{bucket.name}", behind(proxy, store))
        files = Location.of(CARD).files()
        at_once(lambda file: (bucket / "job" / CARD.name / file).write((CARD / file).read_bytes()), files)
        archive = shutil.make_archive(folder / "job", "gztar", DEMO, CARD.name)
        (bucket / "packed/job.tar.gz").write(Location.of(archive).read())
        yield bucket


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return convert(CARD, tmp_path_factory.mktemp("expected"), OUTPUTS)


def test_every_output_a_second_run_and_a_query(bucket, expected, reads, tmp_path, set_sizes):
    set_sizes(inline_bytes=4000)  # so that the larger parts go through the store
    out = bucket / "out"
    store = convert(bucket / "job", out, OUTPUTS)
    assert contents(store) == contents(expected)
    assert store.manifest.outputs == expected.manifest.outputs
    for name in store.manifest.outputs:
        assert (out / name).exists()
        assert (out / name).files() == (expected.location / name).files()
    assert (out / "trace.pftrace").read() == (expected.location / "trace.pftrace").read()
    assert not leftovers(store)
    kernels = expected.rows("kernels")
    (out / "profile.sqlite").download(tmp_path / "copy.sqlite")
    with closing(sqlite3.connect(tmp_path / "copy.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM kernels").fetchone() == (kernels,)

    listing = (out / "manifest.json").read()
    convert(bucket / "job", out, OUTPUTS)
    assert (out / "manifest.json").read() == listing
    fewer = convert(bucket / "job", out, ("chrome",))
    assert len(reads) == 1
    assert not leftovers(fewer)

    dataset = api.open(out.url, storage_options=out.options)
    assert dataset.sql("SELECT count(dur_ns) AS n FROM kernels").to_pylist() == [{"n": kernels}]


@pytest.mark.parametrize("source", ["job/rank?_*", "*/*.tar.gz", "packed/job.tar.gz"])
def test_globs_and_archives(bucket, source, expected, tmp_path):
    assert measured(convert(bucket / source, tmp_path / "out")) == measured(expected)


@pytest.mark.parametrize("is_left_behind", [False, True])
def test_of_runs_that_start_at_once_one_gets_the_lock(bucket, is_left_behind):
    out, together = bucket / f"locked-{is_left_behind}", threading.Barrier(3, timeout=60)
    if is_left_behind:
        dead = {"token": "t", "host": "elsewhere", "pid_space": "", "pid": 1, "expires": 0}
        (out / ".lock").write(json.dumps(dead).encode())

    def run(_):
        together.wait()
        try:
            with Lease(out) as lease:
                together.wait()
                lease.confirm()
                return "held"
        except ProfetlError as error:
            together.wait()
            return "refused" if "another run (process" in str(error) else str(error)

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(run, range(3))) == ["held", "refused", "refused"]
    assert not out.files()


@pytest.mark.parametrize("service", ["obs", "oss"])
def test_s3_urls_work_at_the_services_endpoint(s3, service, expected, monkeypatch):
    # The stand-in's domain takes the place of the service's.
    monkeypatch.setitem(clients.SERVICES, service, clients.SERVICES[service]._replace(domains=(".test",)))
    with stores.strict_proxy(s3, service) as proxy:
        bucket = Location(s3.bucket(**{f"job/{CARD.name}": CARD}).url, behind(proxy, service))
        store = convert(bucket / "job", bucket / "out", ("perfetto",))
        assert (store.location / "trace.pftrace").read() == (expected.location / "trace.pftrace").read()


def test_a_large_file_is_sent_and_moved_in_parts_that_oss_takes(s3, tmp_path):
    import s3fs

    with (file := tmp_path / "large").open("wb") as large:
        large.seek(size := s3fs.core.MANAGED_COPY_THRESHOLD)
        large.write(b"the end")
    with stores.strict_proxy(s3, "oss") as proxy:
        bucket = Location(f"oss://{s3.bucket().name}", behind(proxy, "oss"))
        (bucket / "staged").receive(file)
        (bucket / "staged").move_to(bucket / "large")
        assert (bucket.sizes(), (bucket / "large").read(7, size)) == ({"large": size + 7}, b"the end")
        assert "-" in bucket.listing()["large"]["ETag"]  # the number of parts follows it
        bucket.remove()


def test_azure_urls_that_name_the_account(expected, tmp_path):
    with stores.azurite(tmp_path) as new_bucket:
        raw, out = (Location(f"abfs://{it.name}@dummy.dfs.test", it.options) for it in (new_bucket(), new_bucket()))
        (raw / "job/card.zip").write(Location.of(shutil.make_archive(tmp_path / "card", "zip", DEMO, CARD.name)).read())
        store = convert(raw / "job/*.zip", out / "job")
        assert measured(store) == measured(expected)
        assert str(store.location) == f"{out.url}/job"
        with pytest.raises(StorageError, match="Check its name"):
            convert(CARD, Location("az://absent/out", raw.options))


@pytest.mark.parametrize("service", ["obs", "oss"])
def test_the_proxy_refuses_a_client_with_aws_defaults(s3, service):
    import s3fs

    path, virtual = f"{s3.bucket().name}/file", {"s3": {"addressing_style": "virtual"}}
    with stores.strict_proxy(s3, service) as proxy:
        for config, refusal in (({}, "VirtualHostDomainRequired"), (virtual, "InvalidArgument")):
            with pytest.raises(OSError, match=refusal):
                s3fs.S3FileSystem(**behind(proxy, service), config_kwargs=config).pipe_file(path, b"data")


@pytest.mark.parametrize(("service", "secret"), [("obs", "OBS_SECRET_ACCESS_KEY"), ("oss", "OSS_ACCESS_KEY_SECRET")])
def test_the_endpoint_and_credentials_may_be_in_the_services_own_variables(s3, service, secret, monkeypatch):
    file = Location(f"{service}://{s3.bucket().name}/file")
    for name in (f"{service.upper()}_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ValueError, match=f"needs an endpoint.*{service.upper()}_ENDPOINT"):
        clients.s3_settings(service, {})
    with stores.strict_proxy(s3, service) as proxy:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "of-another-store")
        monkeypatch.setenv(f"{service.upper()}_ENDPOINT", behind(proxy, service)["endpoint_url"])
        monkeypatch.setenv(f"{service.upper()}_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv(secret, SECRET)
        file.write(b"data")
        assert file.read(2, 1) == b"at"


def test_a_listing_that_the_store_cuts_short_is_refused():
    class OlderListing(stores.BaseHTTPRequestHandler):
        def do_GET(self):
            page = b"<ListBucketResult><Name>b-1</Name><IsTruncated>true</IsTruncated><NextMarker>a</NextMarker>"
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(page + b"<Contents><Key>job/a</Key><Size>1</Size></Contents></ListBucketResult>")

    with stores.Server(OlderListing) as server, pytest.raises(UsageError, match="b-1 lists only its first files"):
        Location("obs://b-1/job", behind(server, "obs")).files()
