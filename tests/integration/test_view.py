"""`profetl view` in headless Chromium, with no network."""

from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.support.perfetto_ui import LOOPBACK_ONLY, chromium
from tests.support.viewing import viewing

ON_SCREEN = """async () => {
    const { start, end } = app.trace.timeline.visibleWindow.toTimeSpan();
    const rows = await app.trace.engine.query(`SELECT name FROM slice WHERE ts >= ${start} AND ts + dur <= ${end}`);
    const names = [];
    for (const row = rows.iter({ name: "str" }); row.valid(); row.next()) names.push(row.name);
    return { start: String(start), end: String(end), names };
}"""


def test_a_click_on_the_first_finding_shows_its_slices(demo):
    if not chromium():
        pytest.skip("Chromium is absent")
    trouble = []
    with viewing(demo) as (address, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=[LOOPBACK_ONLY]).new_context()
        browser.set_default_timeout(240_000)
        browser.route(
            lambda url: not url.startswith(address), lambda route: (trouble.append(route.request.url), route.abort())
        )
        browser.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        browser.on("weberror", trouble.append)
        report = browser.new_page()
        report.goto(address)
        with browser.expect_page() as opening:
            report.locator("p", has_text="1. Rank 2").get_by_role("link").click()
        opening.value.wait_for_load_state()
        perfetto = opening.value.frames[1]
        perfetto.get_by_text("Stream 2").first.wait_for()  # so the card is unfolded
        perfetto.evaluate("window.waitForPerfettoIdle()")
        shown, text = perfetto.evaluate(ON_SCREEN), perfetto.inner_text("body")
        zoom = parse_qs(urlsplit(opening.value.url).query)["zoom"]
    assert [shown["start"], shown["end"]] == zoom
    assert "Rank 2" in text and any("MatMul" in name for name in shown["names"])
    assert trouble == []
