"""Reports without a timeline. A statistic that follows from rows is kept only when those rows are absent."""

import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from profetl.diagnostics import Code
from profetl.intake.csv_columns import Rows
from profetl.readers.text.exports import Export
from profetl.readers.text.run import Run, columns_of, csv_columns
from profetl.vendor.reports import FUSION_OP

NOT_READ = Code(
    "text.report_not_read",
    "info",
    "An export has a report that is not converted. Most repeat, as a table or in sums, what the trace holds.",
    "Supply `msprof_*.json` or `trace_view.json`, which have the samples.",
)


class _Statistic(NamedTuple):
    headers: Mapping[str, str]  # by column of `reported_statistics`
    rows: str | None = None  # the table that it follows from
    is_hosts: bool = False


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
    "static_op_mem": _Statistic({"name": "Op Name", "category": "Model Name"}),
    "aicpu": _Statistic({"name": "Node", "total_ns": "Total_time"}),
    "data_preprocess": _Statistic({"name": "Node", "total_ns": "Total_time"}),
    "dataset": _Statistic(
        {"name": "Operation", "category": "Stage", "count": "Occurrences", "avg_ns": "Avg. time"}, is_hosts=True
    ),
    "minddata_pipeline_raw": _Statistic({"name": "op_type"}, is_hosts=True),
}
_READ_ELSEWHERE = ("minddata_pipeline_summary", "parallel_strategy")


def read_statistics(run: Run) -> None:
    if run.cards.wants("fusions"):
        for batch in run.read_csv(["fusion_op"], list(FUSION_OP.values()), _fusions).shelf.drain():
            run.append("fusions", batch)
    if not run.cards.wants("reported_statistics"):
        return
    for kind, statistic in _KINDS.items():
        if _is_needed(run, statistic) and (alternatives := run.alternatives(kind)):
            _add(run, kind, statistic, alternatives[0])
    others = run.exports("other_report")
    copied = {_report_name(export).replace("data_preprocess", "aicpu") for export in others if export.is_frameworks}
    for export in others:
        kind = _report_name(export)
        if kind in _READ_ELSEWHERE or (kind in copied and not export.is_frameworks):
            continue
        if kind not in _OTHER_KINDS or not export.parts[0].name.endswith(".csv"):
            run.cards.report(NOT_READ("this report was not converted", file=export.path))
        elif _is_needed(run, _OTHER_KINDS[kind]):
            _add(run, kind, _OTHER_KINDS[kind], [export])


def _report_name(export: Export) -> str:
    """Without the device, rank or iteration."""
    return re.sub(r"(_\d+)+$", "", export.stem)


def _is_needed(run: Run, statistic: _Statistic) -> bool:
    """A table that is not wanted is one that another form has filled."""
    table = statistic.rows
    return not table or (
        run.cards.wants(table) and not any(card.rows(table) for card in (run.cards.host, *run.devices))
    )


def _add(run: Run, kind: str, statistic: _Statistic, exports: list[Export]) -> None:
    known = [*statistic.headers.values(), "Input Shapes", "op_id"]
    report = run.read_exports(exports, known, partial(_statistics, kind, statistic))
    run.cards.diagnostics.extend(report.findings)
    for batch in report.shelf.drain():
        if statistic.is_hosts:
            run.cards.host.append("reported_statistics", columns_of("reported_statistics", batch))
        else:
            run.append("reported_statistics", batch)


def _statistics(kind: str, statistic: _Statistic, rows: Rows) -> dict[str, pa.Array]:
    columns = csv_columns(rows, "reported_statistics", statistic.headers)
    if kind == "api_statistic":
        columns["category"] = pc.replace_substring_regex(columns["category"], "^hccl$", "communication")
    if "total_ns" in columns and "count" not in columns:
        columns["count"] = pa.repeat(1, len(rows))
    rows.skip("Timestamp")  # `extra` holds no instant
    return columns | {"kind": pa.repeat(kind, len(rows)), "extra": rows.rest()}


def _fusions(rows: Rows) -> dict[str, pa.Array]:
    return csv_columns(rows, "fusions", FUSION_OP) | {"extra": rows.rest()}
