"""What a board measured: the launch as a kernel with no start time, and the counters of its blocks."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.operators import CORE_TYPES
from profetl.columns import decimals
from profetl.dataset.card_info import CardInfo
from profetl.diagnostics import Diagnostic
from profetl.errors import InputError
from profetl.formats.csv.columns import CsvRows, header_key
from profetl.formats.csv.reader import read_rows
from profetl.inputs.process import InputFile
from profetl.readers.operator import view_metrics
from profetl.readers.operator.launches import Launch, Report, has_loss, surviving
from profetl.readers.operator.views import Views, integer

Kernel = dict[str, Any]
_KERNEL_COLUMNS = ("name", "dur_ns", "core_type", "block_num", "mix_block_num", "extra")
_REPORT_NAME = re.compile(r"(?:_\d+)?\.\w+$")


def basic_facts(launch: Launch, views: Views) -> list[Kernel]:
    """Names the launch and its device. Returns its kernel, which a simulated launch lacks."""
    findings: list[Diagnostic] = []
    kernels = [
        {key: None if value == "NA" else value for key, value in kernel.items()}
        for file in launch.of_kind("operator_info")
        for kernel in _from_csv(launch, file, findings.append)
    ]
    if in_view := _from_view(views):
        kernels = [in_view | {k: v for k, v in kernel.items() if v is not None} for kernel in kernels] or [in_view]
    if in_view and has_loss(findings):
        launch.pass_over(findings)
    else:
        launch.cards.diagnostics.extend(findings)
    if not kernels and (launch.of_kind("operator_csv") or views.of("compute_table") or views.of("memory_table")):
        kernels = [{}]
    for kernel in kernels[:1]:
        launch.operator = kernel["name"] = kernel.get("name") or launch.operator
        launch.device = kernel.get("device") if launch.device is None else launch.device
        launch.card.info.update(
            CardInfo(chip=kernel.get("chip"), pid=kernel.get("pid"), core_mhz=kernel.get("core_mhz"))
        )
    return kernels


def add_metrics(launch: Launch, kernels: list[Kernel], views: Views) -> None:
    if not kernels:
        return
    ids = launch.card.append_rows("tasks", [{key: k.get(key) for key in ("name", "dur_ns")} for k in kernels])
    for kernel in kernels:
        kernel["extra"] = json.dumps({"launch": launch.number} | json.loads(kernel.get("extra") or "{}"))
        kernel["core_type"] = CORE_TYPES.get(str(kernel.get("core_type")).lower(), kernel.get("core_type"))
    launch.card.append("kernels", {"id": ids} | {key: [k.get(key) for k in kernels] for key in _KERNEL_COLUMNS})
    key = launch.key | {"kernel_id": int(ids[0])}
    for file in launch.of_kind("operator_csv"):
        with surviving(launch.cards.report):
            _add_report(launch, file, key)
    launch.card.append_rows("block_metrics", [key | row for row in view_metrics.metrics(views)])


def _add_report(launch: Launch, file: InputFile, key: dict[str, Any]) -> None:
    rows, group = None, _REPORT_NAME.sub("", file.name)
    for rows in read_rows(launch.inputs.path(file), file.path, launch.cards.report, ("block_id", "sub_block_id")):
        for columns in _counters(rows):
            launch.card.append("block_metrics", key | columns | {"metric_group": group})
    if rows is None:
        raise InputError(file.path, "it has a header but no whole row", "Copy the file again.")


def _from_csv(launch: Launch, file: InputFile, report: Report) -> Iterator[Kernel]:
    with surviving(report):
        for rows in read_rows(launch.inputs.path(file), file.path, report, ("Op Name", "Op Type", "Task Duration")):
            columns = {
                "name": rows.text("Op Name"),
                "core_type": rows.text("Op Type"),
                "dur_ns": rows.ns("Task Duration"),
                "block_num": rows.integers("Block Dim", "Block Num"),
                "mix_block_num": rows.integers("Mix Block Dim", "Mix Block Num"),
                "device": rows.integers("Device Id"),
                "pid": rows.integers("Pid"),
                "core_mhz": rows.floats("Rated Freq"),
            }
            yield from pa.table(columns | {"extra": rows.rest()}).to_pylist()


def _from_view(views: Views) -> Kernel | None:
    if not (info := views.parsed("basic_info", dict)):
        return None
    texts = {"name": "name", "core_type": "op_type", "chip": "soc"}
    numbers = {"block_num": "block_dim", "mix_block_num": "mix_block_dim", "device": "device_id", "pid": "pid"}
    kernel: Kernel = {ours: str(info[theirs]) for ours, theirs in texts.items() if info.get(theirs)}
    kernel |= {ours: n for ours, theirs in numbers.items() if (n := integer(info.get(theirs))) is not None and n >= 0}
    duration = decimals.scaled(pa.array([str(info.get("duration"))]), 3)[0].as_py()
    return kernel | {"dur_ns": duration or None}  # 0 where the launch was not timed


def _counters(rows: CsvRows) -> Iterator[dict[str, Any]]:
    """A cube's row has no value in the vector's columns, and the reverse."""
    block, sub_block = rows.integers("block_id"), rows.text("sub_block_id")
    for header in sorted(rows.unused(), key=header_key):
        name, unit, factor = view_metrics.in_our_unit(header)
        has_value = (values := rows.floats(header)).is_valid()
        value = pc.round(pc.multiply(values.filter(has_value), factor), view_metrics.DIGITS)
        place = {"block": block.filter(has_value), "sub_block": sub_block.filter(has_value)}
        yield place | {"name": name.lower().replace(" ", "_"), "unit": unit, "value": value}
