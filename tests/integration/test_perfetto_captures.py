"""Every capture that has a timeline, in both formats, as Perfetto's real trace processor reads it."""

import json
from collections import Counter
from decimal import Decimal

import pytest

from tests.support.captures import PYTORCH, SYNTHETIC_PROFS
from tests.support.perfetto_trace import expected, export, loaded

CAPTURES = (
    PYTORCH,
    *SYNTHETIC_PROFS,
    "raw/910b-add-pmu",
    "raw/910b-mix-contexts",
    "raw/910b-div-level1",
    "raw/910b-spmm-l2",
    "raw/910b-qwen",
    "raw/310b-addcmul",
    "raw/310b-aborted",
    "pytorch/text-level0",
    "pytorch/text-level1",
    "pytorch/db-level0",
    "pytorch/db-level1",
    "pytorch/qwen3-4ranks",
    "mindspore/910a-2023",
    "exports/cann91_ascend_pt",
    "exports/unprefixed-pmu",
    "exports/arithmetic-pmu",
)


@pytest.mark.parametrize("capture", CAPTURES)
def test_all_slices_flows_and_samples_are_exact(capture, converted, tmp_path):
    store = converted(capture)
    wanted = expected(store)
    assert wanted.slices
    for to in ("perfetto", "chrome"):
        findings = export(store, to, tmp_path / to, capture=",".join({card["capture"] for card in store.cards}))
        assert [finding for finding in findings if finding.severity != "info"] == []
        (path,) = (tmp_path / to).iterdir()
        assert loaded(path) == wanted


def test_the_trace_holds_every_slice_of_the_vendors_own(captures, converted, tmp_path):
    """Independent of our tables. The vendor prints some durations to a fraction of a nanosecond."""
    export(converted("pytorch/text-level1"), "perfetto", tmp_path / "out", ranks="0")
    theirs = captures / "pytorch/text-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"
    events = json.loads(theirs.read_bytes(), parse_float=Decimal)
    seen = loaded(tmp_path / "out" / "trace.pftrace")
    spans = Counter((start, dur) for name, start, dur in seen.slices.elements() if name != "Step 50")
    slices = [event for event in events if event["ph"] == "X"]
    assert spans == Counter((int(Decimal(e["ts"]) * 1000), int(e["dur"] * 1000 + Decimal("0.5"))) for e in slices)
    assert len(slices) == 4384
    assert seen.flows.total() == sum(event["ph"] == "f" for event in events) == 611


@pytest.mark.parametrize("capture", ["horizon/x3", "operator/opprof-2024", "operator/simulator"])
def test_totals_make_no_trace(capture, converted, tmp_path):
    assert {finding.code for finding in export(converted(capture), "perfetto", tmp_path / "out")} == {
        "timeline.no_timestamps"
    }
    assert not list((tmp_path / "out").iterdir())
