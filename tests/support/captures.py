"""Captures by name.

folder_of("synthetic/pytorch")      in `fixtures/exports/`: generated raw data, with the vendor's exports of it
folder_of("raw/910b-qwen")          a real capture. These cannot be distributed, so the test skips without them
"""

import os
from pathlib import Path

import pytest

from tests.support.converting import ROOT

SYNTHETIC = ROOT / "fixtures" / "exports"


def real_captures():
    folder = Path(os.environ.get("PROFETL_CAPTURES") or ROOT.parent / "shared" / "captures")
    if not (folder / "SOURCES.tsv").exists():
        pytest.skip("the real captures are absent: set PROFETL_CAPTURES to their folder")
    return folder.resolve()


def folder_of(capture):
    if capture.startswith("synthetic/"):
        return SYNTHETIC / capture.removeprefix("synthetic/")
    return real_captures() / capture


def sweep(*cases):
    """Parameters that only `make test-all` runs: the same check again, on each real capture. A tuple is spread."""
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.extended) for case in cases]
