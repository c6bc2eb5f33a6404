"""What a board measured: the launch as a kernel with no start time, and the counters of its blocks."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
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

_KERNEL_COLUMNS = ("name", "dur_ns", "core_type", "block_num", "mix_block_num", "extra")
_REPORT_NAME = re.compile(r"(?:_\d+)?\.\w+$")


@dataclass
class Kernel:
    """What `OpBasicInfo.csv` or the `basic_info` block says of a launch. None is unknown."""

    name: str | None = None
    core_type: str | None = None
    dur_ns: int | None = None
    block_num: int | None = None
    mix_block_num: int | None = None
    extra: str | None = None  # the CSV's other columns, as JSON
    # Of the card that ran it.
    device: int | None = None
    chip: str | None = None
    pid: int | None = None
    core_mhz: float | None = None

    def filled_from(self, other: "Kernel") -> "Kernel":
        return replace(other, **{name: value for name, value in asdict(self).items() if value is not None})


def read_basic_info(launch: Launch, views: Views) -> list[Kernel]:
    """Names the launch and its device. Returns its kernel, which a simulated launch lacks."""
    findings: list[Diagnostic] = []
    kernels = [
        kernel for file in launch.of_kind("operator_info") for kernel in _from_csv(launch, file, findings.append)
    ]
    if in_view := _from_view(views):
        kernels = [kernel.filled_from(in_view) for kernel in kernels] or [in_view]
    if in_view and has_loss(findings):
        launch.pass_over(findings)
    else:
        launch.cards.diagnostics.extend(findings)
    has_counters = launch.of_kind("operator_csv") or views.of("compute_table") or views.of("memory_table")
    if has_counters and not kernels:
        kernels = [Kernel()]
    if kernels:
        first = kernels[0]
        launch.operator = first.name = first.name or launch.operator
        if launch.device is None:
            launch.device = first.device
        launch.card.info.update(CardInfo(chip=first.chip, pid=first.pid, core_mhz=first.core_mhz))
    return kernels


def add_metrics(launch: Launch, kernels: list[Kernel], views: Views) -> None:
    if not kernels:
        return
    ids = launch.card.append_rows("tasks", [{"name": kernel.name, "dur_ns": kernel.dur_ns} for kernel in kernels])
    for kernel in kernels:
        kernel.extra = json.dumps({"launch": launch.number} | json.loads(kernel.extra or "{}"))
        kernel.core_type = CORE_TYPES.get(str(kernel.core_type).lower(), kernel.core_type)
    columns = {name: [getattr(kernel, name) for kernel in kernels] for name in _KERNEL_COLUMNS}
    launch.card.append("kernels", {"id": ids} | columns)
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
            for row in pa.table(columns | {"extra": rows.rest()}).to_pylist():
                yield Kernel(**{name: value for name, value in row.items() if value != "NA"})


def _from_view(views: Views) -> Kernel | None:
    if not (info := views.parsed("basic_info", dict)):
        return None

    def text(key: str) -> str | None:
        return str(info[key]) if info.get(key) else None

    def natural(key: str) -> int | None:
        value = integer(info.get(key))
        return value if value is not None and value >= 0 else None

    duration = decimals.scaled(pa.array([str(info.get("duration"))]), 3)[0].as_py()
    return Kernel(
        name=text("name"),
        core_type=text("op_type"),
        dur_ns=duration or None,  # 0 where the launch was not timed
        block_num=natural("block_dim"),
        mix_block_num=natural("mix_block_dim"),
        device=natural("device_id"),
        chip=text("soc"),
        pid=natural("pid"),
    )


def _counters(rows: CsvRows) -> Iterator[dict[str, Any]]:
    """A cube's row has no value in the vector's columns, and the reverse."""
    block, sub_block = rows.integers("block_id"), rows.text("sub_block_id")
    for header in sorted(rows.unused(), key=header_key):
        name, unit, factor = view_metrics.in_our_unit(header)
        values = rows.floats(header)
        has_value = values.is_valid()
        value = pc.round(pc.multiply(values.filter(has_value), factor), view_metrics.DIGITS)
        place = {"block": block.filter(has_value), "sub_block": sub_block.filter(has_value)}
        yield place | {"name": name.lower().replace(" ", "_"), "unit": unit, "value": value}
