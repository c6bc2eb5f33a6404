"""Captures by name.

folder_of("synthetic/pytorch")      in `fixtures/exports/`: generated raw data, with the vendor's exports of it
folder_of("raw/910b-qwen")          a real capture. These cannot be distributed, so the test skips without them
"""

import os
from pathlib import Path

import pytest

from tests.support.converting import ROOT

SYNTHETIC = ROOT / "fixtures" / "exports"

# Each holds raw data, a db export and a text export.
PYTORCH = "synthetic/pytorch"  # two ranks and two steps, exported by torch_npu
RANK0, RANK1 = f"{PYTORCH}/rank0_ascend_pt", f"{PYTORCH}/rank1_ascend_pt"
MSPROF = "synthetic/msprof"  # rank 0 without the framework, exported by msprof
SYNTHETIC_PROFS = (MSPROF, "synthetic/msprof-collectives", "synthetic/msprof-graph", "synthetic/msprof-310b")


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
