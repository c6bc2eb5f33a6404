"""Servers on loopback, which the tests start and end themselves."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress

from profetl.storage.location import Location, at_once
from tests.support.converting import ROOT

KEY, SECRET = "dummy-key", "dummy-secret-7f3a9c"
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_MAX_ATTEMPTS": "1",
    "NO_PROXY": "127.0.0.1",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start(arguments, **settings):
    return subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **settings)


def stop(process):
    process.kill()
    process.wait()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if condition():
                return
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


class S3Server:
    """MinIO, or moto where that is absent. Both check credentials, and keep their data from `stop` to `start`."""

    def __init__(self, folder):
        self.is_minio = bool(shutil.which("minio"))
        self._port = free_port()
        self.endpoint = f"http://127.0.0.1:{self._port}"
        self.options = {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}
        self._folder, self._process = folder, None

    def start(self):
        self._start_minio() if self.is_minio else self._tell_moto("up")

    def stop(self):
        self.close() if self.is_minio else self._tell_moto("down")

    def close(self):
        stop(self._process)

    def _start_minio(self):
        command = ["minio", "server", self._folder / "data", "--certs-dir", self._folder / "certs"]
        command += ["--address", f"127.0.0.1:{self._port}", "--console-address", f"127.0.0.1:{free_port()}"]
        settings = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        self._process = start(command, env=os.environ | S3_ENVIRONMENT | settings)
        health = f"{self.endpoint}/minio/health/cluster"
        wait_until(lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(health).status == 200)

    def _tell_moto(self, word):
        if not self._process:
            command = [sys.executable, "-m", "tests.support.moto_s3", str(self._port), KEY, SECRET]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen(command, cwd=ROOT, env=os.environ | S3_ENVIRONMENT, text=True, **pipes)
        print(word, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), "moto has ended"

    def bucket(self, **folders):
        """A new bucket, with a copy of each local folder under its keyword."""
        bucket = Location(f"s3://bucket-{uuid.uuid4().hex[:8]}", self.options)
        bucket.call(lambda fs, path: fs.mkdir(path))
        for name, folder in folders.items():
            files = [(bucket / name / file, folder / file) for file in Location.of(folder).files()]
            at_once(lambda pair: pair[0].write(pair[1].read_bytes()), files)
        return bucket


@contextmanager
def s3_server(folder):
    before = {name: os.environ.get(name) for name in S3_ENVIRONMENT}
    os.environ.update(S3_ENVIRONMENT)
    server = S3Server(folder)
    server.start()
    try:
        yield server
    finally:
        server.close()
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


@contextmanager
def dask_cluster(folder, env):
    """A scheduler and two worker processes, each with a working and a temporary folder of its own."""
    address, module = f"tcp://127.0.0.1:{free_port()}", [sys.executable, "-m"]
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [start([*module, "distributed.cli.dask_scheduler", "--host", address, *quiet], env=env)]
    for number in range(2):
        (home := folder / f"worker{number}").mkdir()
        worker = [*module, "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny"]
        processes.append(start([*worker, *quiet], cwd=home, env=env | {"TMPDIR": str(home)}))
    try:
        from distributed import Client

        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield address, client
    finally:
        for process in processes:
            stop(process)
