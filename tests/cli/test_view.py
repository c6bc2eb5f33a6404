"""What `profetl view` serves, and what it refuses."""

import json
import re
import shutil
import socket
from urllib.parse import parse_qs, urlsplit

import pytest

from profetl.api.dataset import store_of
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.storage.location import Location
from profetl.viewer import cuts
from profetl.viewer.server import application
from tests.support.converting import DEMO, profetl, tree
from tests.support.datasets import T0
from tests.support.viewing import fetched, viewing

HOSTILE = '"><script>alert(1)</script>'


@pytest.fixture
def client(tmp_path):
    def of(store, ui=None, **selection):
        return application(store, Selection.parse(**selection), tmp_path, ui).test_client()

    return of


@pytest.fixture
def demo_store(demo):
    return Store(Location.of(demo))


def menu_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.text)[1])


def opened(client, moment):
    """The selection that a link leads to."""
    query = parse_qs(urlsplit(client.get(f"/moment?{moment}").location).query)
    return {key: values[0] if len(values) == 1 else values for key, values in query.items()}


def test_the_first_finding_links_to_the_slow_card_in_one_step(client, demo_store):
    browser = client(demo_store)
    (capture,) = menu_of(browser.get("/"))
    links = [block["moment"] for part in capture["sections"] for block in part["blocks"] if block.get("moment")]
    cut = opened(browser, links[0])
    ranks = {card["rank"] for card in Selection.parse(ranks=cut["ranks"]).cards(demo_store)}
    assert 2 in ranks and len(ranks) < 4
    assert cut["steps"] in ("10", "11")
    trace = browser.get("/trace.pftrace", query_string=cut).data
    assert set(map(int, re.findall(rb"Rank (\d) \(", trace))) == ranks
    assert f"Step {cut['steps']}".encode() in trace


def test_a_moment_outside_steps_is_zoomed_to_within_the_trace(client, made):
    store = store_of(made([{}, {"start_ns": T0, "end_ns": T0 + 10**9}]))
    cut = opened(client(store), f"cards=2&start_ns={T0 + 1}&end_ns={T0 + 1 + 10**6}")
    assert cut == {"capture": "run", "ranks": "1", "zoom": [str(T0), str(T0 + 1_500_001)]}


def test_a_large_cluster_and_a_long_capture_are_cut_to_fit(client, made, monkeypatch):
    monkeypatch.setattr(cuts, "_MOST_ROWS", 10)
    kernels = [{"name": "a", "start_ns": T0 + at * 10**6, "dur_ns": 5} for at in range(40)]
    browser = client(store_of(made([{"end_ns": T0 + 40 * 10**6}] * 100, kernels=kernels)))
    cut = opened(browser, "")
    assert (cut["ranks"], cut["time"]) == ("0-15", "0.000000ms:10.000000ms")
    moment = T0 + 30_000_001
    assert opened(browser, f"cards=1&start_ns={moment}&end_ns={moment}")["time"] == "25.000001ms:35.000001ms"


def test_of_many_captures_only_the_chosen_one_is_summarised(client, made):
    kernels = [{"card": card, "name": f"op{card}", "start_ns": T0, "dur_ns": 5} for card in range(1, 6)]
    browser = client(store_of(made([{"capture": f"b{number}"} for number in range(5)], kernels=kernels)))
    for address, title in (("/", "All 5 captures"), ("/?capture=b3", "b3")):
        menu = menu_of(browser.get(address))
        assert len(menu) == 6 and [entry["title"] for entry in menu if "sections" in entry] == [title]


def test_the_selection_holds_for_the_timeline(client, demo_store):
    cut = opened(client(demo_store, ranks="1-2", steps="11"), "")
    assert (cut["ranks"], cut["steps"]) == ("1-2", "11")


@pytest.mark.parametrize("host", ["example.invalid", "127.0.0.1.example.invalid:80", "localhost.invalid"])
def test_another_host_name_is_refused(client, demo_store, host):
    browser = client(demo_store)
    for path in ("/", "/trace.pftrace", "/static/timeline.js"):
        assert browser.get(path, headers={"Host": host}).status_code == 400
    assert browser.get("/timeline", headers={"Host": "localhost:9999"}).status_code == 200  # as through ssh -L


def test_no_other_file_is_served(client, demo_store, tmp_path):
    (tmp_path / "ui").mkdir()
    (tmp_path / "ui" / "engine.js").write_text("ours")
    (tmp_path / "private").write_text("theirs")
    browser = client(demo_store, tmp_path / "ui")
    assert browser.get("/perfetto/engine.js").text == "ours"
    for path in ("/perfetto/../private", "/perfetto/%2e%2e/private", "/static/../server.py", "/manifest.json"):
        assert browser.get(path).status_code == 404


def test_without_the_extra_the_page_says_that_it_uses_the_public_ui(client, demo_store, tmp_path):
    public, local = client(demo_store).get("/timeline"), client(demo_store, tmp_path).get("/timeline")
    assert 'src="https://ui.perfetto.dev/#!/' in public.text and "extra works offline" in public.text
    assert "perfetto.dev" not in local.text + local.headers["Content-Security-Policy"]


def test_a_wrong_selection_gets_its_message_as_text(client, demo_store):
    browser = client(demo_store)
    answer = browser.get("/trace.pftrace", query_string={"ranks": HOSTILE})
    assert (answer.status_code, answer.mimetype) == (400, "text/plain") and "expected numbers" in answer.text
    assert "alert(1)</script>" not in browser.get("/timeline", query_string={"capture": HOSTILE, "time": HOSTILE}).text


def test_an_archive_is_converted_first_and_nothing_stays(tmp_path):
    archive = shutil.make_archive(tmp_path / "in" / "job", "gztar", DEMO)
    (scratch := tmp_path / "scratch").mkdir()
    before = tree(tmp_path / "in")
    with viewing(archive, "--scratch", scratch) as (address, ssh_line):
        assert b"Rank 2 computes" in fetched(address)
    port = urlsplit(address).port
    assert address == f"http://127.0.0.1:{port}/" and f"ssh -L {port}:127.0.0.1:{port} " in ssh_line
    assert tree(tmp_path / "in") == before and not any(scratch.iterdir())


def test_a_taken_port_and_a_wrong_step_fail_before_it_serves(demo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = profetl("view", demo, "--no-browser", "--port", taken.getsockname()[1])
    assert done.returncode == 1 and "already in use" in done.stderr
    done = profetl("view", demo, "--no-browser", "--steps", "99")
    assert done.returncode == 2 and "The steps present are: 10, 11" in done.stderr
