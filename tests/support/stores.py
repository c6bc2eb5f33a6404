"""Stand-ins for the stores other than S3, on loopback. Each yields a function that makes an empty bucket."""

import base64
import http.client
import re
import shutil
import socket
import sys
import threading
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from profetl.storage.location import Location
from tests.support.servers import KEY, SECRET, free_port, start, stop, wait_until

# No client may look for credentials, or report its use, anywhere.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it would ask Google's gRPC service for the kind of each bucket
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1,.test",
}


@contextmanager
def offline():
    """Names under `.test` lead to loopback, and no other name is looked up."""
    resolve = socket.getaddrinfo

    def on_loopback(host, *rest, **named):
        assert host == "127.0.0.1" or host.endswith(".test"), f"{host} must not be contacted"
        return resolve("127.0.0.1", *rest, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", on_loopback)
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        yield


def new_bucket(protocol, options):
    bucket = Location(f"{protocol}://bucket-{uuid.uuid4().hex[:8]}", options)
    bucket.call(lambda fs, path: fs.mkdir(path))
    return bucket


def azure_options(port):
    key = base64.b64encode(SECRET.encode()).decode()
    endpoint = f"http://127.0.0.1:{port}/dummy"
    return {"connection_string": f"AccountName=dummy;AccountKey={key};BlobEndpoint={endpoint}"}


def gcs_options(port):
    return {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "dummy"}


@contextmanager
def _running(command, port, **settings):
    process = start(command, **settings)
    try:
        wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close())
        yield
    finally:
        stop(process)


@contextmanager
def azurite(folder):
    if not (program := shutil.which("azurite-blob")):
        pytest.skip("needs azurite-blob, of npm's azurite")
    port, key = free_port(), base64.b64encode(SECRET.encode()).decode()
    command = [shutil.which("node"), program, "--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with _running(command, port, cwd=folder, env={"AZURITE_ACCOUNTS": f"dummy:{key}"}):
        yield lambda: new_bucket("az", azure_options(port))


@contextmanager
def gcs_emulator(folder):
    """It ignores the condition of a create-only write."""
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", port, "-q", "-M"]
    with _running(command, port, cwd=folder):
        yield lambda: new_bucket("gs", gcs_options(port))


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def strict_proxy(s3, service):
    """Refuses what users report that OBS and OSS refuse, and passes the rest on to the S3 server.

    Both refuse a bucket's name in the path, AWS's default checksums and a chunked body. OSS answers 501 to a
    create-only write. What OBS does with one is not known, so here it does the worse thing, and ignores the condition.
    """
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    class Strict(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            bucket = re.fullmatch(rf"(.+)\.{service}\.test:\d+", self.headers["Host"])
            headers = str(self.headers).lower()
            if not bucket:
                self.refuse(403, "VirtualHostDomainRequired")
            elif f"Credential={KEY}/" not in self.headers.get("Authorization", ""):
                self.refuse(403, "InvalidAccessKeyId")
            elif re.search("x-amz-(sdk-)?checksum|x-amz-trailer|chunked", headers):
                self.refuse(400, "InvalidArgument")
            elif service == "oss" and self.command == "PUT" and "if-none-match" in headers:
                self.refuse(501, "NotImplemented")
            else:
                self.pass_on(f"/{bucket[1]}{self.path}", body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

        def pass_on(self, path, body):
            passed = ("Range", "x-amz-copy-source", "x-amz-copy-source-range")
            kept = {name: self.headers[name] for name in passed if name in self.headers}
            request = AWSRequest(self.command, s3.endpoint + path, kept, body)
            S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(request)
            with closing(http.client.HTTPConnection(s3.endpoint.removeprefix("http://"))) as connection:
                connection.request(self.command, path, body, dict(request.headers))
                response = connection.getresponse()
                names = ("ETag", "Last-Modified", "Content-Range", "Content-Length")
                facts = {name: response.headers[name] for name in names if name in response.headers}
                self.answer(response.status, response.read(), facts)

        def refuse(self, status, code):
            self.answer(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode(), {})

        def answer(self, status, body, headers):
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    return Server(Strict)
