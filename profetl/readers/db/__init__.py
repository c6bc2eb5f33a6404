"""The vendor's SQLite form: `msprof_*.db`, `ascend_{pytorch,mindspore}_profiler*.db` and `analysis.db`."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from profetl import limits
from profetl.plugins import Deferred
from profetl.readers import ExportOfRaw, Reader
from profetl.readers.ascend_layout import LAYOUT
from profetl.storage.compression import is_compressed

if TYPE_CHECKING:
    from profetl.dataset.process_tables import ProcessTables
    from profetl.inputs.candidate import Candidate
    from profetl.inputs.staging import Inputs

_ANALYSIS_TABLES = rb"CREATE TABLE \W?(StepTraceTime|CommAnalyzer)"
_PROFILE_TABLES = rb"STRING_IDS|SESSION_TIME_INFO|NPU_INFO|CANN_API|ENUM_API_TYPE|RANK_DEVICE_MAP|COMPUTE_TASK_INFO"
_INTERIOR_PAGE = b"\x05"


def _sniff(file: Candidate) -> str | None:
    if not file.is_sqlite:
        return None
    tables = _start_of_schema(file)
    if re.search(_ANALYSIS_TABLES, tables):
        return "analysis_db"
    return "profile_db" if re.search(_PROFILE_TABLES, tables) else None


def _start_of_schema(file: Candidate) -> bytes:
    """The list of tables begins on page 1. When it outgrows that, page 1 only points to other pages."""
    head = file.head
    if head[100:101] != _INTERIOR_PAGE or is_compressed(file.path):
        return head
    page_bytes, cells = int.from_bytes(head[16:18]) or 1, int.from_bytes(head[103:105])
    pointer = int.from_bytes(head[112:114]) if cells else 108
    first_child = int.from_bytes(head[pointer : pointer + 4])
    with suppress(OSError):
        return head + file.location.read(page_bytes, max(first_child - 1, 0) * page_bytes)
    return b""


def _describe(inputs: Inputs, cards: ProcessTables) -> set[str] | None:
    if not (profiles := inputs.of_kind("profile_db")):
        return set()
    if not inputs.process.root.local and sum(file.size for file in profiles) >= limits.MAX_SMALL_FILE_BYTES:
        return None  # it would have to be downloaded
    from profetl.readers.db.reading import describe

    return describe(inputs, cards) or None


READER = Reader(
    name="db",
    patterns={
        "profile_db": r"(msprof|ascend_(pytorch|mindspore)_profiler)(_\d+)?\.db",
        "analysis_db": r"(analysis|communication_analyzer)\.db",
        "db_wal": r"[^/]*\.db-wal",
    },
    sniff=_sniff,
    layout=LAYOUT,
    read=Deferred("profetl.readers.db.reading:read"),
    describe=_describe,
    order=10,
    export_of_raw=ExportOfRaw(rivals=("profile_db",)),
)
