"""`report.html` in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

import profetl
from fixtures.generator.cluster import Cluster
from profetl.api.dataset import store_of
from tests.support.clusters import cluster_dataset
from tests.support.datasets import T0

HOSTILE = "</script><img src=x onerror=alert(1)>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def report(browser, tmp_path):
    """The page of a dataset's report. It may log no error, open no dialog and ask for nothing but itself."""

    @contextmanager
    def opened(dataset):
        path, trouble = tmp_path / "report.html", []
        profetl.export(dataset, path, to="report", workers=1)
        assert path.stat().st_size < 10_000_000
        page = browser.new_page(viewport={"width": 1320, "height": 900}, offline=True)
        page.set_default_timeout(120_000)
        page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 1320
        page.close()
        assert trouble == []

    return opened


def part(page, kind, title):
    return page.locator(f".{kind}", has=page.locator("h3", has_text=title)).first


def column(table, number):
    return table.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_four_cards_have_every_chart_and_tables_that_sort_and_search(demo, report):
    with report(demo) as page:
        assert page.locator(".verdict").inner_text().startswith("Held up by a slow card")
        marks = {
            "Mean step, by rank": (".barlayer .point", 12),
            "Who waits for whom": (".hm image", 1),
            "Link bandwidth": (".hm image", 1),
            "Kernel time by op type": (".barlayer .point", 6),
            "Memory over time": (".scatterlayer .js-line", 8),
            "Offsets, with their errors": (".errorbar", 4),
        }
        for title, (selector, count) in marks.items():
            assert part(page, "chart", title).locator(selector).count() == count, title
        assert part(page, "chart", "Link bandwidth").locator(".heatmap-label text").count() >= 8

        table = part(page, "table", "Op types")
        assert column(table, 1)[0] == "MatMulV3"
        table.get_by_role("button", name="mean").click()
        assert column(table, 1)[::5] == ["ApplyAdamW", "RmsNorm"]  # as text, 82.60 us would come before 720.8 us
        table.get_by_role("button", name="mean").click()
        assert column(table, 1)[::5] == ["RmsNorm", "ApplyAdamW"]
        table.get_by_role("searchbox").fill("grad FLASH")
        assert column(table, 1) == ["FlashAttentionScoreGrad"]


def test_one_real_card_has_its_pipes_and_modules(converted, report):
    with report(converted("exports/cann91_ascend_pt").location.url) as page:
        assert page.locator(".verdict").inner_text().startswith("Host-bound")
        assert {"cube", "MTE2", "AIV vector"} <= set(part(page, "table", "pipe").locator("th").all_inner_texts())
        assert column(part(page, "table", "enclosing range"), 1)[0] == "Sequential_0"


def test_names_stay_text_in_every_capture(made, report):
    link = '<a href="x">y</a>&amp;$title'
    dataset = made(
        [{"capture": HOSTILE}, {"capture": "b", "name": link, "status": "failed", "failure": HOSTILE}],
        kernels=[{"name": name, "start_ns": T0, "dur_ns": 5} for name in (HOSTILE, link, "<!--<script>")],
        diagnostics=[{"card": 2, "severity": "error", "code": "test", "message": HOSTILE, "count": 1}],
    )
    with report(store_of(dataset).location.url) as page:
        assert {HOSTILE, link} <= set(column(part(page, "table", "Op types"), 1))
        assert {HOSTILE, link} <= set(part(page, "chart", "by op type").locator(".ytick").all_text_contents())
        assert page.locator("option").all_text_contents() == [HOSTILE, "b"]
        assert page.locator("img, main a").count() == 0
        page.select_option("#capture", "b")
        assert column(part(page, "table", "Diagnostics"), 5) == [HOSTILE]
        assert page.locator("img, main a, .chart").count() == 0


def test_a_thousand_cards_stay_small_and_show_their_straggler(tmp_path, report):
    job = Cluster(tp=8, dp=128, steps=1, layers=1, straggler=613)
    store = cluster_dataset(tmp_path / "dataset", job, [f"Op{n % 97}_{n}_AiCore" for n in range(200)])
    with report(store.location.url) as page:
        assert "613" in part(page, "chart", "Who waits for whom").locator(".xtick").all_text_contents()
        assert part(page, "chart", "compute longest").locator(".xtick").first.text_content() == "613"
        assert column(part(page, "table", "Links"), 1)[0] == "613"
        cards = part(page, "table", "Mean step")
        assert "12 of 1,024 rows" in cards.inner_text()
        cards.get_by_role("button", name="Show more").click()
        assert len(column(cards, 1)) == 112
        assert max(chart.locator(".xtick").count() for chart in page.locator(".chart").all()) <= 32
