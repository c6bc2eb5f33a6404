"""Data that the dataset lacks although it was collected, so that no profiler option would bring it."""

import re

from profetl.analysis.blocks import Facts
from profetl.analysis.scope import Scope

_UNREAD = """
    SELECT code, file FROM diagnostics
    WHERE severity = 'error'
       OR code IN ('input.not_read', 'text.report_not_read', 'form.passed_over', 'raw.unknown_chip', 'raw.unknown_kind')
    ORDER BY code, file"""
# The names of the files, and the codes of the diagnostics, that stand for each kind of data.
_ANY = r"\.db\b|\.(tar|zip|7z|rar)\b|^archive\."
_KERNEL_LISTS = "op_summary|kernel_details|unknown_chip"
_TRACES = r"trace_view|msprof(_slice)?(_\d+)*\.json"
_SOURCES = {
    "kernels": f"{_KERNEL_LISTS}|{_TRACES}|task_time|stars_soc|hwts|ts_track",
    "steps": f"{_TRACES}|step_trace|op_range",
    "op types and shapes": f"{_KERNEL_LISTS}|node_basic_info|tensor_info",
    "pipe utilisation": f"{_KERNEL_LISTS}|ffts_profile|aicore|sample.json",
    "framework ops": "trace_view|op_range",
    "CANN calls": f"{_TRACES}|api_event",
    "collectives": f"{_KERNEL_LISTS}|{_TRACES}|hccl|communication",
    "links": "unknown_chip|hccl|communication_matrix",
    "memory": "memory|_mem",
}
_FROM_LEVEL_1 = ("op types and shapes", "CANN calls", "links")


def why_unread(scope: Scope, what: str) -> str | None:
    """The rest of a sentence that starts `No kernels`, or None if nothing shows that they were collected."""
    sources = f"{_ANY}|{_SOURCES[what]}" if what in _SOURCES else _ANY
    unread, cards = scope.once(_evidence)
    for row in unread:
        name = (row["file"] or "").rpartition("/")[2]
        if any(re.search(sources, text) for text in (name, row["code"])):
            return f"{row['file'] or 'the raw data'} may hold this, but was not read in full ({row['code']})"
    if cards and all(_was_asked_for(what, card) for card in cards):
        return "the profiler was set to collect this, so convert its whole folder, in every form"
    return None


def _evidence(scope: Scope) -> tuple[list[Facts], list[Facts]]:
    """What was not read, and what each card's profiler was set to."""
    settings = "SELECT profiler_level, metric_group, settings FROM cards WHERE status <> 'failed'"
    return scope.rows(_UNREAD), scope.rows(settings)


def _was_asked_for(what: str, card: Facts) -> bool:
    if what == "memory":
        return bool(re.search(r'"profile_memory":\s*true', card["settings"] or ""))
    is_detailed = card["profiler_level"] in ("Level1", "Level2")
    return is_detailed and (what in _FROM_LEVEL_1 or (what == "pipe utilisation" and bool(card["metric_group"])))
