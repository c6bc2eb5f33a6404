"""Inputs behind signed web links."""

import shutil
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from profetl import UsageError
from tests.support.converting import DEMO, convert, rows

QUERY = "?signature=hunter/2"


class Signed(SimpleHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):  # the client may want only the first bytes
            super().do_GET()

    def send_head(self):
        return super().send_head() if self.path.endswith(QUERY) else self.send_error(403)


@pytest.fixture
def site(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Signed, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.extended  # it needs aiohttp
def test_an_archive_and_a_lone_file_are_read_and_the_signature_is_kept_out(site, tmp_path):
    shutil.make_archive(tmp_path / "node", "gztar", DEMO / "rank0_ascend_pt")
    shutil.copy(next(DEMO.rglob("ascend_pytorch_profiler_1.db")), tmp_path / "renamed.db")
    sources = [f"{site}/node.tar.gz", f"{site}/renamed.db"]
    store = convert([source + QUERY for source in sources], tmp_path / "out")
    assert rows(store, "cards", "rank", "status", "source") == [(0, "ok", sources[0]), (1, "ok", sources[1])]
    assert b"hunter" not in (tmp_path / "out/manifest.json").read_bytes()
    with pytest.raises(UsageError, match=r"node\.tar\.gz: there is no such file"):
        convert(f"{sources[0]}?signature=expired", tmp_path / "new")
    expired = convert([f"{sources[0]}?signature=expired", sources[1] + QUERY], tmp_path / "out")
    assert (len(expired.cards), len(expired.manifest.unreachable)) == (2, 1)
