"""The raw form: the binary records in `PROF_*`, decoded with no CANN."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from profetl.plugins import Deferred
from profetl.readers import Reader, Supplement
from profetl.readers.ascend_layout import LAYOUT

if TYPE_CHECKING:
    from profetl.dataset.process_tables import ProcessTables
    from profetl.inputs.staging import Inputs

# A table, and a pattern for the names of the files that fill it.
_SOURCES = {
    "tasks": "stars_soc|hwts",
    "api_calls": "api_event",
    "collectives": "hccl",
    "memory_samples": "npu_(module_)?mem",
}


def _describe(inputs: Inputs, cards: ProcessTables) -> set[str]:
    names = [file.name for file in inputs.of_kind("raw_slice") if file.size]
    tables = {table for table, pattern in _SOURCES.items() if any(re.search(pattern, name) for name in names)}
    if any(file.size for file in inputs.of_kind("framework")):
        tables.add("framework_ops")
    return tables


READER = Reader(
    name="raw",
    patterns={
        "raw_slice": r"[^/]*\.slice_\d{1,9}",
        "raw_done": r"[^/]*\.slice_\d{1,9}\.done",
        "framework": r"FRAMEWORK/(?![^/]*\.slice_\d)[^/]+",
    },
    layout=LAYOUT,
    read=Deferred("profetl.readers.raw.reading:read"),
    describe=_describe,
    refusals=Deferred("profetl.readers.raw.preview:refusals"),
    order=30,
    supplement=Supplement("framework", "framework_ops", Deferred("profetl.readers.framework.reading:read")),
    caveats=("raw.unconfirmed", "raw.unknown_kind"),
)
