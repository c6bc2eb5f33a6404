"""The demo cluster in Perfetto's real UI."""

import pytest

from tests.support.perfetto_ui import arrange, chromium, demo_trace, opened, tree


def test_the_demo_cluster_opens_with_its_ranks_layers_and_details(tmp_path):
    if not chromium():
        pytest.skip("Chromium is absent")
    with opened(demo_trace(tmp_path)) as page:
        (path, _), *cards = tree(page)
        arrange(page, details=True)
        page.get_by_text("element_count").wait_for()
        text = page.inner_text("body")
    assert path == "Critical Path"
    assert [title[:6] for title, _ in cards] == ["Rank 0", "Rank 1", "Rank 2", "Rank 3"]
    layers = ["Python", "CANN", "Ascend Hardware", "AI Core Freq", "Communication", "Overlap Analysis", "Memory"]
    assert [title for title, _ in cards[0][1]] == layers
    assert "Stream 2" in text
    assert "hcom_" in text
