"""A store that goes away ends the run soon, with one message. The clients' patience is shortened here."""

import asyncio
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

import profetl as api
from profetl.errors import StorageError
from profetl.storage import clients, location
from profetl.storage.location import Location
from tests.support import stores
from tests.support.converting import DEMO, command, contents, convert, environment, leftovers
from tests.support.servers import KEY, SECRET

CARD = DEMO / "rank3_ascend_pt"


class Relay:
    """Passes bytes on to a port until a request holds `trigger`. Then it is `silent`, `drops` or `refuses`."""

    def __init__(self, port=None, trigger=b"", manner="silent"):
        self._front = socket.create_server(("127.0.0.1", 0))
        self._back, self._trigger, self._manner = port, trigger, manner
        self._sockets = [self._front]
        self.port, self.is_down, self.unanswered = self._front.getsockname()[1], threading.Event(), 0
        threading.Thread(target=self._serve, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._close(*self._sockets)

    def _serve(self):
        with suppress(OSError):
            while True:
                client = self._front.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._back)) if self._back else client
                self._sockets += [client, server]
                for pair in {(client, server), (server, client)}:
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if self._trigger in data:
                    self.is_down.set()
                if not self.is_down.is_set():
                    target.sendall(data)
                    continue
                self.unanswered += 1
                if self._manner == "silent":
                    return
                if self._manner == "refuses":
                    self._close(self._front)
                break
        self._close(source, target)

    def _close(self, *sockets):
        for each in sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(clients, "SILENCE_S", 1.0)
    with stores.offline():
        yield


def s3_options(port):
    """With as many tries as botocore makes when the tests' environment does not lower them."""
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}
    return options | {"config_kwargs": {"retries": {"total_max_attempts": 5, "mode": "standard"}}}


def port_of(s3):
    return int(s3.endpoint.rpartition(":")[2])


@pytest.mark.parametrize("manner", ["silent", "drops", "refuses"])
def test_a_store_that_goes_away_while_a_run_publishes_ends_it(manner, s3, monkeypatch, reads):
    monkeypatch.setattr(clients, "SILENCE_S", 3.0 if manner == "silent" else 15.0)  # a busy machine is no outage
    out = s3.bucket() / "out"
    with Relay(port_of(s3), f"PUT /{out.parent.name}/out/parquet/".encode(), manner) as relay:
        with pytest.raises(StorageError, match="Check that the server is up"):
            convert(CARD, Location(out.url, s3_options(relay.port)))
        if manner == "silent":  # each such request costs the client's whole patience
            assert relay.unanswered <= 3 + 2 + 6  # one request's tries, two looks at the lock, and its renewals
    store = convert(CARD, out)
    assert contents(store)["kernels"]
    assert (len(reads), leftovers(store)) == (1, [])


@pytest.mark.parametrize(
    ("url", "options", "tries"),
    [
        ("s3://bucket/file", s3_options, 3),
        ("az://bucket/file", stores.azure_options, 3),
        ("gs://bucket/file", stores.gcs_options, 6),
        ("http://127.0.0.1:{}/file", lambda _: {}, 1),
    ],
)
def test_each_client_gives_up_on_silence(url, options, tries, monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, *rest: sleep(min(seconds, 0.1), *rest))  # between tries
    with Relay() as relay:
        with pytest.raises(StorageError, match="Check that the server is up"):
            Location(url.format(relay.port), options(relay.port)).read(4)
        assert relay.unanswered == tries


def test_an_upload_that_the_store_stops_taking_is_given_up(s3):
    file = s3.bucket() / "file"
    with Relay(port_of(s3), b"stall here") as relay, pytest.raises(StorageError, match="Check that the server is up"):
        Location(file.url, s3_options(relay.port)).write(b"stall here" * 4_000_000)


@pytest.mark.parametrize("doing", ["downloading", "querying", "exporting from it", "exporting to it"])
def test_a_silent_store_is_waited_for_only_once(doing, s3, demo, tmp_path, monkeypatch):
    """Nothing is asked of the store after a request has given up on it, but for a hurried look at the lock."""
    bucket = s3.bucket(**{"job": DEMO / "rank0_ascend_pt"} if doing == "downloading" else {"out": demo})
    failed, asked_after, explained = [], [], location.explained_remotely

    @contextmanager
    def watched(where, options):
        if failed and not where.endswith(".lock"):
            asked_after.append(where)
        try:
            with explained(where, options):
                yield
        except StorageError:
            failed.append(where)
            raise

    monkeypatch.setattr(location, "_TRANSFERS", 2)
    monkeypatch.setattr(location, "explained_remotely", watched)
    paths = {"downloading": f"/{bucket.name}/job/PROF_", "exporting to it": "/outputs/insight/insight/"}
    with Relay(port_of(s3), paths.get(doing, "/parquet/kernels/").encode()) as relay:
        options = {"storage_options": s3_options(relay.port)}
        work = {
            "downloading": lambda: api.convert(f"{bucket}/job", tmp_path, workers=1, **options),
            "querying": lambda: api.open(f"{bucket}/out", **options).sql("SELECT max(dur_ns) FROM kernels"),
            "exporting from it": lambda: api.export(f"{bucket}/out", tmp_path, to="chrome", workers=1, **options),
            "exporting to it": lambda: api.export(demo, f"{bucket}/new", to="insight", ranks="0", **options),
        }
        with pytest.raises(StorageError, match=r"^s3://.*Check that the server is up.*twice\.$"):
            work[doing]()
    assert not asked_after


def test_sigterm_ends_a_run_whose_threads_wait_for_a_silent_store(s3, tmp_path):
    bucket = s3.bucket()
    with Relay(port_of(s3), f"PUT /{bucket.name}/out/.work/parts/".encode()) as relay:
        arguments = command("convert", CARD, "-o", f"{bucket}/out", "--to", "parquet", "--scratch", tmp_path, "--quiet")
        settings = environment(AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay.port}")
        with subprocess.Popen(arguments, env=settings, stderr=subprocess.PIPE, text=True) as run:
            try:
                assert relay.is_down.wait(120)
                run.terminate()
                assert run.wait(10) == 130
            finally:
                run.kill()
            (line,) = run.stderr
    assert line.startswith("error: interrupted.")
