"""The pages. No address names a file of the dataset: each answer is made from its tables."""

import logging
import socket
import tempfile
import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from flask import Flask, abort, redirect, render_template, request, send_file, send_from_directory, url_for
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, make_server
from werkzeug.wrappers import Response

from profetl.analysis.blocks import Moment
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection, Window
from profetl.errors import ProfetlError, UsageError
from profetl.pipeline.export import export
from profetl.storage.failures import explanation
from profetl.storage.location import Location
from profetl.viewer import perfetto_ui
from profetl.viewer.cuts import cut
from profetl.writers import Options
from profetl.writers.report.writing import served_page

HOST = "127.0.0.1"
_PAGES_KEPT = 16

# The browser holds every page to this, so that the UI can reach no other server.
_OWN_SERVER_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"


def listen(app: Flask, port: int) -> BaseWSGIServer:
    """Port 0 takes any that is free."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise ProfetlError(f"--port {port}: {error.strerror}. Choose another, or leave it out.") from None
    with listener:  # the server keeps a duplicate
        return make_server(HOST, listener.getsockname()[1], app, threaded=True, fd=listener.fileno())


def application(store: Store, selection: Selection, scratch: Path, ui: Path | None) -> Flask:
    """`ui` is the folder of Perfetto's UI; without it, pages use the public one."""
    app = Flask(__name__)
    # Another site could point its own name at loopback, and then read these pages as its own.
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]
    working = threading.Lock()  # each report and trace is granted the whole machine

    @lru_cache(_PAGES_KEPT)
    def rendered(capture: str) -> bytes:
        return store.answer(lambda latest: served_page(latest, selection, capture, scratch))

    @app.get("/")
    def report() -> bytes:
        with working:
            return rendered(request.args.get("capture", ""))

    @app.get("/moment")
    def moment() -> Response:
        step, start_ns, end_ns = (request.args.get(key, type=int) for key in ("step", "start_ns", "end_ns"))
        wanted = Moment(request.args.getlist("cards", type=int), step, start_ns, end_ns)
        part = store.answer(lambda latest: cut(latest, _of_one_capture(latest, selection), wanted))
        return redirect(url_for("timeline", **part.as_query()))

    @app.get("/timeline")
    def timeline() -> str:
        zoom = request.args.getlist("zoom", type=int)
        root = perfetto_ui.LOCAL if ui else perfetto_ui.PUBLIC
        address = perfetto_ui.address(root, Window(*zoom) if len(zoom) == 2 else None)
        title = store.titles.get(request.args.get("capture", ""), store.location.name)
        return render_template("timeline.html", asked=request.args, title=title, address=address, is_public=not ui)

    @app.get("/trace.pftrace")
    def trace() -> Response:
        asked = Selection.parse(None, *map(request.args.get, ("ranks", "steps", "time")))
        part = _of_one_capture(store, replace(asked, captures=selection.captures))
        options = Options(part, link_collectives=len(store.answer(part.cards)) > 1)
        with working, tempfile.TemporaryDirectory(dir=scratch) as folder:
            path = Path(folder, "trace.pftrace")
            export(store, ["perfetto"], options, Location.of(path), scratch=str(scratch))
            return send_file(path.open("rb"), download_name=path.name)

    @app.get(perfetto_ui.LOCAL)
    def ui_page() -> str:
        return perfetto_ui.offline_page(ui or abort(404))

    @app.get(perfetto_ui.LOCAL + "<path:name>")
    def ui_file(name: str) -> Response:
        return send_from_directory(ui or abort(404), name)

    @app.after_request
    def confine(response: Response) -> Response:
        frames = "" if ui else f"; frame-src {perfetto_ui.PUBLIC}"
        response.headers["Content-Security-Policy"] = _OWN_SERVER_ONLY + frames
        return response

    @app.errorhandler(Exception)
    def failed(error: Exception) -> Response | HTTPException:
        if isinstance(error, HTTPException):
            return error
        status = 400 if isinstance(error, UsageError) else 500
        return Response(explanation(error).encode(errors="backslashreplace"), status, mimetype="text/plain")

    return app


def _of_one_capture(store: Store, selection: Selection) -> Selection:
    """The capture that the request names, or else the first that is selected."""
    name = request.args.get("capture") or selection.cards(store)[0]["capture"]
    return replace(selection, captures=(name,) if name else ())
