"""The vendor's text form: trace JSON, CSV reports and communication summaries, in any subset."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from profetl.plugins import Deferred
from profetl.readers import ExportOfRaw, Reader
from profetl.readers.ascend_layout import LAYOUT
from profetl.readers.text import merged
from profetl.storage.compression import plain_name

if TYPE_CHECKING:
    from profetl.dataset.process_tables import ProcessTables
    from profetl.inputs.candidate import Candidate
    from profetl.inputs.staging import Inputs

# A report's kind, which is also the start of its name, and words that its header holds in every known release.
_REPORTS = {
    "kernel_details": ("acceleratorcore", "duration"),
    "op_summary": ("opname", "taskstarttime"),
    "task_time": ("kernel_name", "task_start"),
    "operator_details": ("hostselfduration",),
    "operator_memory": ("name", "allocationtime"),
    "memory_record": ("component", "totalallocated"),
    "npu_module_mem": ("component", "totalreserved"),
    "l2_cache": ("hitrate", "victimrate"),
    "step_trace_time": ("computing", "communication(notoverlapped)"),
    "step_trace": ("iterationid", "iterationend"),
    "fusion_op": ("fusionop", "originalops"),
    "op_statistic": ("optype", "coretype", "count"),
    "api_statistic": ("level", "apiname"),
}
_OTHER_REPORTS = ("npu_mem", "msprof_tx", "aicpu", "aicpu_mi")  # those that are known outside an export's folder
_TRACES_OR_REPORTS = ("msprof_tx", "step_trace", "task_time")
# A key that stands near the start of a JSON file, and the file's kind.
_JSON_KEYS = {
    '"ph":': "trace",
    '"traceevents":': "trace",
    '"communicationtimeinfo"': "communication",
    '"transporttype"': "communication_matrix",
    '"ruletype"': "prof_rule",
}
_NUMBERS = r"(_slice)?(_\d+)*"  # the device, the slice and the time of the export
_EXPORT_FOLDER = re.compile(r"(^|/)(ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|device_\d+/summary)/[^/]+$")


def _sniff(file: Candidate) -> str | None:
    """`--summary-format=json` writes a report as an array of rows, under a name that a trace may have too."""
    name = re.fullmatch(rf"(.*?){_NUMBERS}\.json", plain_name(file.location.name).lower())
    report = name[1] if name else None
    if re.match(r'\[\s*\{\s*"', file.words) and '"ph":' not in file.words:
        keys = file.words.partition("}")[0]
        by_keys = (kind for kind, words in _REPORTS.items() if all(f'"{word}' in keys for word in words))
        return report if report in _REPORTS else "other_report" if report in _OTHER_REPORTS else next(by_keys, None)
    if report in _TRACES_OR_REPORTS:
        return "trace"
    if report in _REPORTS and '"ph":' not in file.words:  # it has no rows, or is damaged
        return report
    return file.kind_by_header(_REPORTS)


def _guess(file: Candidate) -> str | None:
    """Many programs write Trace Event JSON, so a reader that knows the program comes first."""
    if file.is_json and (kind := next((kind for key, kind in _JSON_KEYS.items() if key in file.words), None)):
        return kind
    return "other_report" if _EXPORT_FOLDER.search(file.path) else None


def _describe(inputs: Inputs, cards: ProcessTables) -> set[str]:
    def has(*kinds: str, named: str = "") -> bool:
        return any(file.size and file.name.startswith(named) for file in inputs.of_kind(*kinds))

    if inputs.process.part and (rank := merged.rank_number(inputs.process.part)) is not None:
        cards.info.rank = rank
    has_memory = has("memory_record", "operator_memory", "npu_module_mem") or has("other_report", named="npu_mem")
    is_filled = {
        "tasks": has("trace", "kernel_details", "op_summary", "task_time"),
        "api_calls": has("trace"),
        "framework_ops": has("operator_details") or has("trace", named="trace_view"),
        "collectives": has("communication") or has("trace", named="hccl"),
        "memory_samples": has_memory,
    }
    return {table for table in is_filled if is_filled[table]}


READER = Reader(
    name="text",
    patterns={
        "trace": rf"(trace_view|msprof|hccl){_NUMBERS}\.json",
        "communication": rf"communication{_NUMBERS}\.json",
        "communication_matrix": rf"communication_matrix{_NUMBERS}\.json",
        "prof_rule": rf"prof_rule{_NUMBERS}\.json",
        "other_report": (rf"({'|'.join(_OTHER_REPORTS)}){_NUMBERS}\.csv|[^/]*_ascend_ms/parallel_strategy_\d+\.json"),
        **{kind: rf"{kind}{_NUMBERS}\.csv" for kind in _REPORTS},
    },
    sniff=_sniff,
    guess=_guess,
    split=merged.split,
    layout=LAYOUT,
    read=Deferred("profetl.readers.text.reading:read"),
    describe=_describe,
    refusals=Deferred("profetl.readers.text.preview:refusals"),
    order=20,
    export_of_raw=ExportOfRaw(
        rivals=("op_summary", "kernel_details", "task_time"),
        joined=("trace",),
        guessed_columns={
            "tasks": ("task_type", "kernel_name"),
            "api_calls": ("pid", "item"),
            "framework_ops": ("pid",),
            "markers": ("pid",),
        },
        guessed_tables={"task_time": ("kernels",)},  # it lists tasks, and does not say which are kernels
    ),
)
