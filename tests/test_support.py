"""The page on support is true to the registry, and the registry to the evidence."""

import json
import re

from docs import support_table
from docs.support_table import DISPATCHED, OTHERS, entries
from fixtures.generator.raw import Prof, hardware, kernel
from profetl.readers.raw.kinds import KINDS
from tests.support.converting import ROOT, convert, findings, rows


def test_the_page_says_how_many_rows_are_numbered():
    numbered = [line for line in support_table.table()[1] if line[0]]
    assert f"the {len(numbered)} kinds" in (ROOT / "docs/support.md").read_text("utf-8")


def test_every_kind_that_is_read_has_a_row():
    assert set(KINDS) == {kind for row in (*DISPATCHED, *OTHERS) for kind in entries(row)}


def test_the_vendor_is_cited_only_for_chips_that_it_parses():
    for row in (*DISPATCHED, *OTHERS):
        assert all(set(kind.vendor) <= set(row.chips) for kind in entries(row)), row


def test_a_real_mark_has_a_real_capture(captures):
    held = set()
    for info in (captures / "raw").rglob("host/info.json"):
        chip = int(json.loads(info.read_text())["platform_version"])
        held |= {(chip, file.name) for file in info.parents[1].glob("*/data/*") if file.stat().st_size}
    for kind in KINDS:
        pattern = rf"(.*\.)?{re.escape(kind.name)}\..*slice_\d+"
        assert set(kind.real) <= {chip for chip, name in held if re.fullmatch(pattern, name)}, kind.name


def test_an_unconfirmed_path_is_named_once(tmp_path):
    prof = Prof()
    for device in (0, 1):
        kernel(prof.device(device), "Add", 1_000, 20_000, 5_000)
        hardware.hbm(prof.device(device))
        hardware.pcie(prof.device(device))
        prof.device(device).ts_track(14, 30_000)  # a file that may hold marks, but has none
    store = convert(prof.write(tmp_path), tmp_path / "out", to=("parquet",))
    ((count, message),) = [
        row[1:] for row in rows(store, "diagnostics", "code", "count", "message") if row[0] == "raw.unconfirmed"
    ]
    assert count == 1
    assert "the decoding of hbm, pcie. `profetl verify`" in message


def test_real_captures_are_confirmed(converted):
    for capture in ("910b-add-pmu", "910b-spmm-l2", "910b-mix-contexts", "310b-addcmul"):
        assert "raw.unconfirmed" not in findings(converted(f"raw/{capture}", "raw"))
