"""Perfetto's real UI in headless Chromium, served on loopback.

python -m tests.support.perfetto_ui docs/images/perfetto.png     makes the manual's screenshot
"""

import shutil
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

from profetl.viewer.perfetto_ui import installed
from tests.support.converting import ROOT, convert
from tests.support.perfetto_trace import export

LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def _served(trace):
    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=installed())

        def translate_path(self, path):
            own = {"/localtrace": trace, "/vizviewer_info": trace.with_name("vizviewer_info")}
            return str(own.get(path) or super().translate_path(path))

        def log_message(self, *_):
            pass

    trace.with_name("vizviewer_info").write_text("{}")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def opened(trace, width=1500, height=1000):
    """The page, once the trace's tracks are listed. It may ask no server but ours."""
    with _served(trace) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=[LOOPBACK_ONLY])
        page = browser.new_page(viewport={"width": width, "height": height}, service_workers="block")
        page.set_default_timeout(240_000)
        page.route(lambda address: not address.startswith(url + "/"), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('cookieAck', 'true')")
        page.goto(url)
        page.wait_for_function("window.app?.trace?.workspace.children.length > 0")
        settle(page)
        yield page
        browser.close()


def settle(page):
    page.evaluate("window.waitForPerfettoIdle()")


def tree(page):
    """The tracks as the UI lists them: `[title, children]`."""
    return page.evaluate(
        "(function list(node) { return node.children.map(c => [c.name, list(c)]) })(app.trace.workspace)"
    )


def demo_trace(folder):
    store = convert(ROOT / "fixtures" / "cluster", folder / "dataset")
    export(store, "perfetto", folder / "trace", link_collectives=True)
    return folder / "trace" / "trace.pftrace"


def arrange(page, *, details):
    """Open rank 0 and the straggler, show the first step, and select the collective that rank 0 waits longest in."""
    page.evaluate(_ARRANGE, details)
    settle(page)


_ARRANGE = """async (details) => {
    const trace = app.trace;
    if (app.sidebar.visible) app.sidebar.toggleVisibility();
    const open = {0: /Python|CANN|Hardware|Communication|Overlap/, 2: /Hardware|Communication/};
    trace.workspace.children.filter(group => group.name != "Critical Path").forEach((card, rank) => {
        if (!open[rank]) return;
        card.expand();
        card.children.filter(layer => open[rank].test(layer.name)).forEach(layer => layer.expand());
    });
    const row = async (sql, columns) => (await trace.engine.query(sql)).firstRow(columns);
    const step = await row("SELECT min(ts) AS start, max(ts + dur) AS end FROM slice WHERE name = 'Step 10'",
                           {start: 0n, end: 0n});
    const longest = await row(`SELECT id FROM slice WHERE name GLOB 'hcom_*' AND ts + dur < ${step.end}
                               AND id IN (SELECT slice_out FROM flow) ORDER BY dur DESC, id`, {id: 0});
    trace.scrollTo({time: {start: step.start, end: step.end, viewPercentage: 0.98}});
    trace.selection.selectSqlEvent("slice", longest.id, {switchToCurrentSelectionTab: details});
    app.raf.scheduleFullRedraw();
    await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
}"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, opened(demo_trace(Path(scratch)), height=1120) as shown:
        arrange(shown, details=False)
        shown.screenshot(path=sys.argv[1])
