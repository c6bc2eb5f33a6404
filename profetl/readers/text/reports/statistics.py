"""Reports without a timeline. A statistic that follows from rows is kept only when those rows are absent."""

import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.reports import FUSION_OP
from profetl.diagnostics import Code
from profetl.formats import encoding
from profetl.formats.csv.columns import CsvRows
from profetl.readers.text.export import TextExport, columns_of, csv_columns
from profetl.readers.text.files import ExportedFile
from profetl.readers.text.reports import timed

NOT_READ = Code(
    "text.report_not_read",
    "warning",
    "An export has a file that profetl does not know, and that is no table or has timestamps.",
    "The other files were read. The trace or the raw data may hold the same rows.",
)


class _Statistic(NamedTuple):
    headers: Mapping[str, str]  # by column of `reported_statistics`
    rows: str | None = None  # the table that it follows from
    is_hosts: bool = False
    is_known: bool = True


_TIMES = {"count": "Count", "total_ns": "Total Time", "min_ns": "Min Time", "avg_ns": "Avg Time", "max_ns": "Max Time"}
_CALL_TIMES = {"count": "Count", "total_ns": "Time", "min_ns": "Min", "avg_ns": "Avg", "max_ns": "Max"}
_KINDS = {
    "op_statistic": _Statistic({"name": "OP Type", "category": "Core Type", **_TIMES}, "kernels"),
    "api_statistic": _Statistic({"name": "API Name", "category": "Level", **_CALL_TIMES}, "api_calls", True),
    "operator_details": _Statistic({"name": "Name", "total_ns": "Host Total Duration"}, "framework_ops", True),
}
# Discovery files these under `other_report`.
_OTHER_KINDS = {
    "communication_statistic": _Statistic({"name": "OP Type", **_TIMES}, "collectives"),
    "hccl_statistic": _Statistic({"name": "OP Type", **_TIMES}, "collectives"),
    "dataset": _Statistic(
        {"name": "Operation", "category": "Stage", "count": "Occurrences", "avg_ns": "Avg. time"}, is_hosts=True
    ),
    "minddata_pipeline_raw": _Statistic({"name": "op_type"}, is_hosts=True),
    # A row sums up a port over the whole run. Its `Timestamp` is the run's length, printed as if it were a time.
    **dict.fromkeys(("nic", "roce"), _Statistic({"name": "funcId"}, "counters", is_known=False)),
}
_SAMPLE_MEANS = re.compile(r"hbm|ddr|llc.*|hccs|pcie|.*_usage")
_HAS_INSTANTS = re.compile(r"timestamp|start[ _]?time|end[ _]?time|\bstart\b", re.IGNORECASE)
_JSON_TABLE = re.compile(r'\s*\[\s*(\]|\{\s*"[^{\[]*(\}|\Z))')  # no rows, or a first row with nothing nested
_ALIASES = {"minddata_pipeline_raw": "minddata_pipeline"}
_READ_ELSEWHERE = ("minddata_pipeline_summary", "parallel_strategy", "static_op_mem", *timed.KINDS)


def read_statistics(export: TextExport) -> None:
    if export.cards.wants("fusions"):
        for batch in export.read_csv(["fusion_op"], list(FUSION_OP.values()), _fusions).drain():
            export.append("fusions", batch)
    if not export.cards.wants("reported_statistics"):
        return
    for kind, statistic in _KINDS.items():
        if exports := export.best(kind):
            # MindSpore's `operator_details` has no times, but shapes that its trace lacks.
            has_shapes = kind == "operator_details" and "duration" not in _head(export, exports[0]).lower()
            if has_shapes or _is_needed(export, statistic):
                _add(export, kind, statistic, exports)
    for kind, exported in export.other_reports():
        if kind in _READ_ELSEWHERE:
            continue
        if not (found := _OTHER_KINDS.get(kind) or _any_table(export, kind, exported)):
            export.cards.report(NOT_READ("this report was not converted", file=exported.path))
        elif _is_needed(export, found):
            _add(export, _ALIASES.get(kind, kind), found, [exported])


def _any_table(export: TextExport, kind: str, exported: ExportedFile) -> _Statistic | None:
    """A report that is not known keeps its cells in `extra`, unless it has instants, which that cannot hold."""
    head, name = _head(export, exported), exported.parts[0].name
    if name.endswith(".json"):
        is_table, header = bool(_JSON_TABLE.match(head)), head.partition("}")[0]
    else:
        header = head.partition("\n")[0]
        is_table = name.endswith(".csv") and "," in header
    if not is_table or _HAS_INSTANTS.search(header):
        return None
    return _Statistic({"name": "Name"}, "counters" if _SAMPLE_MEANS.fullmatch(kind) else None, is_known=False)


def _head(export: TextExport, exported: ExportedFile) -> str:
    with export.inputs.path(exported.parts[0]).open("rb") as file:
        return encoding.decode(file.read(1000))


def _is_needed(export: TextExport, statistic: _Statistic) -> bool:
    """A table that is not wanted is one that another form has filled."""
    return not statistic.rows or (export.cards.wants(statistic.rows) and not export.cards.rows(statistic.rows))


def _add(export: TextExport, kind: str, statistic: _Statistic, exports: list[ExportedFile]) -> None:
    known = [*statistic.headers.values(), "Input Shapes", "op_id"] if statistic.is_known else []
    report = export.read_exports(exports, known, partial(_statistics, kind, statistic))
    export.cards.diagnostics.extend(report.findings)
    for batch in report.drain():
        if statistic.is_hosts:
            export.cards.host.append("reported_statistics", columns_of("reported_statistics", batch))
        else:
            export.append("reported_statistics", batch)


def _statistics(kind: str, statistic: _Statistic, rows: CsvRows) -> dict[str, pa.Array]:
    columns = csv_columns(rows, "reported_statistics", statistic.headers)
    if kind == "api_statistic":
        columns["category"] = pc.replace_substring_regex(columns["category"], "^hccl$", "communication")
    if "total_ns" in columns and "count" not in columns:
        columns["count"] = pa.repeat(1, len(rows))
    rows.skip("Timestamp")  # `extra` holds no instant
    return columns | {"kind": pa.repeat(kind, len(rows)), "extra": rows.rest()}


def _fusions(rows: CsvRows) -> dict[str, pa.Array]:
    return csv_columns(rows, "fusions", FUSION_OP) | {"extra": rows.rest()}
