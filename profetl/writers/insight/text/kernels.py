"""The reports that list device work: `kernel_details` or `op_summary`, `task_time` and `l2_cache`."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.ascend import reports
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import distinct, mask, plain
from profetl.columns.reorder import ColumnChunk
from profetl.formats.concat import Part
from profetl.formats.printing import join, micros
from profetl.writers.insight.metrics import metric_columns
from profetl.writers.insight.text import cells
from profetl.writers.insight.text.cells import Cells, write_csv
from profetl.writers.insight.text.export import Export

_OP_SUMMARY = reports.KERNEL_DETAILS | {
    "name": "Op Name",
    "op_type": "OP Type",
    "core_type": "Task Type",
    "start_ns": "Task Start Time(us)",
    "dur_ns": "Task Duration(us)",
    "gap_ns": "Task Wait Time(us)",
}
_ABSENT = {"model": str(NO_ID), "gap_ns": "0", "block_num": "0", "step": ""}
_L2_RATES = ("l2_hit_rate", "l2_victim_rate")  # these have a file of their own
_MAX_COLUMNS = 100  # Insight empties its Operator view beyond this
_CORE_TIME = "aicore_time(us)"  # Insight takes the columns from this one on as metrics


def write_kernels(export: Export) -> None:
    """Kernels and collectives together, by start."""
    headers = dict(reports.KERNEL_DETAILS if export.has_framework else _OP_SUMMARY)
    has_steps = any(export.store.filled_columns(table, export.id, ["step"]) for table in ("kernels", "collectives"))
    step = {"step": headers.pop("step")} if has_steps and export.has_framework else {}
    metrics, others = _metrics(export), _extra_headers(export)

    def row_cells(rows: ColumnChunk) -> Cells:
        is_collective = pc.equal(pc.shift_right(rows["id"], schema.ID_BITS), schema.table("collectives").id_space)
        if is_collective.true_count:
            cores = plain(rows["core_type"]) if "core_type" in rows else None
            rows["core_type"] = pc.if_else(is_collective, reports.COLLECTIVE_CORES[0], cores)
        mixed = rows.get("mix_block_num", pa.nulls(len(is_collective), pa.int64()))
        rows["mix_block_num"] = pc.if_else(is_collective, None, mixed.fill_null(0))
        found = {header: _kernel_cell(name, header, rows) for name, header in step.items()}
        found["Device_id"] = str(export.device)
        found |= {header: _kernel_cell(name, header, rows) for name, header in headers.items() if name != "step"}
        found |= {header: cell(rows) for header, cell in metrics.items()}
        extras = cells.from_json(rows.get("kernel_metrics_extra"), list(others))
        found |= {others[key]: cell for key, cell in extras.items() if others[key] not in found}
        return dict(islice(found.items(), _MAX_COLUMNS))

    if (metrics or others) and _CORE_TIME not in metrics:
        metrics = {_CORE_TIME: lambda rows: cells.ABSENT, **metrics}
    name = "kernel_details" if export.has_framework else "op_summary"
    write_csv(export.path(name), export.in_order(("kernels", "collectives"), ("kernel_metrics",)), row_cells)


def write_task_time(export: Export) -> None:
    def row_cells(rows: ColumnChunk) -> Cells:
        end = pc.add(rows["start_ns"], rows["dur_ns"]) if {"start_ns", "dur_ns"} <= rows.keys() else None
        kind = first_of(rows, "task_type", "core_type")
        if kind is not None and "op_type" in rows:  # the vendor names the core only above level 0, where ops have types
            kind = pc.if_else(rows["op_type"].is_valid(), first_of(rows, "core_type", "task_type"), kind)
        name = first_of(rows, "kernel_name", "name")
        if name is not None and "task_type" in rows:
            name = pc.if_else(pc.equal(name, plain(rows["task_type"])).fill_null(False), None, name)
        return {
            "Device_id": pa.repeat(str(export.device), len(rows["id"])),
            "kernel_name": cells.text(name),
            "kernel_type": cells.text(kind),
            "stream_id": cells.integer(rows.get("stream")),
            "task_id": cells.integer(rows.get("task_number")),
            "task_time(us)": cells.duration(rows.get("dur_ns")),
            "task_start(us)": cells.instant(rows.get("start_ns")),
            "task_stop(us)": cells.instant(end),
        }

    wanted = ~mask(export.store.read("tasks", ["is_wrapper"], export.id)["is_wrapper"])
    write_csv(export.path("task_time"), export.in_order(("tasks",), ("kernels",), wanted), row_cells)


def write_l2_cache(export: Export) -> None:
    if not (filled := export.store.filled_columns("kernel_metrics", export.id, _L2_RATES)):
        return

    def row_cells(rows: ColumnChunk) -> Cells:
        measured = first_of(rows, *filled)
        kept = pa.repeat(False, len(rows["id"])) if measured is None else measured.is_valid()
        rows = {name: column.filter(kept) for name, column in rows.items()}
        hit, victim = (cells.printed(rows.get(rate), lambda v: pc.round(v, 6).cast(pa.string())) for rate in _L2_RATES)
        return {
            "Device_id": pa.repeat(str(export.device), len(rows["id"])),
            "Stream Id": cells.integer(rows.get("stream")),
            "Task Id": cells.integer(rows.get("task_number")),
            "Hit Rate": hit,
            "Victim Rate": victim,
            "Op Name": cells.text(rows.get("name")),
        }

    write_csv(export.path("l2_cache"), export.in_order(("kernels",), ("kernel_metrics",)), row_cells)


def first_of(rows: ColumnChunk, *names: str) -> pa.Array | None:
    present = [plain(rows[name]) for name in names if name in rows]
    return pc.coalesce(*present) if present else None


def _kernel_cell(name: str, header: str, rows: ColumnChunk) -> Part:
    if name.endswith("_shapes"):
        shapes, types = rows.get(name), rows.get(name.replace("shapes", "dtypes"))
        if types is not None and (shapes is None or shapes.null_count > types.null_count):  # a scalar has a type only
            scalar = pc.if_else(types.is_valid(), "", None)
            shapes = scalar if shapes is None else pc.coalesce(plain(shapes), scalar)
        return cells.printed(shapes, lambda texts: cells.field(join('"', texts, '"')))
    if name == "dur_ns":  # always a column, so that a batch has a length
        return micros(rows.get(name, pa.nulls(len(rows["id"]), pa.int64()))).fill_null(cells.ABSENT)
    return cells.by_header(
        header, rows.get(name), is_instant=name == "start_ns", absent=_ABSENT.get(name, cells.ABSENT)
    )


def _metrics(export: Export) -> dict[str, Callable[[ColumnChunk], Part]]:
    """The PMU columns that have values, by the header that this chip's exports give them."""
    offered = [name for name in metric_columns() if name not in _L2_RATES]
    names = export.store.filled_columns("kernel_metrics", export.id, offered)
    has_two_kinds = any(name.startswith("aiv_") for name in names)
    counts_execution = {"aic_vec_ratio", "aic_fixpipe_ratio"} <= set(names)  # only the 310B has both pipes in one core
    found: dict[str, Callable[[ColumnChunk], Part]] = {}
    for name in names:
        header, scale = _metric_header(name)
        if not has_two_kinds:
            header = header.removeprefix("aic_")
        if counts_execution and header != _CORE_TIME:
            header = re.sub(r"(?<=[a-z\d])_(time\(us\)|ratio)$", r"_exe_\1", header)
        found[header] = partial(_metric_cell, name, scale)
    return found


def _metric_header(name: str) -> tuple[str, float]:
    """The header, and what to divide the column by."""
    name = {"aic_total_time_ns": "aicore_time_ns", "aiv_total_time_ns": "aiv_time_ns"}.get(name, name)
    if name == "cube_utilization":
        return f"{name}(%)", 0.01
    for suffix, unit, scale in (("_ns", "us", 1e3), ("_bytes_per_s", "GB/s", 2.0**30), ("_bytes", "KB", 1024.0)):
        if name.endswith(suffix):
            return f"{name.removesuffix(suffix)}({unit})", scale
    return name, 1.0


def _metric_cell(name: str, scale: float, rows: ColumnChunk) -> Part:
    column = rows.get(name)
    is_count = column is not None and scale == 1 and pa.types.is_integer(column.type)
    return cells.integer(column) if is_count else cells.decimal(column, scale)


def _extra_headers(export: Export) -> dict[str, str]:
    """The metrics that have no column of their own. One unexpected character in a header empties Insight's view."""
    keys: dict[str, Any] = {}
    for batch in export.store.batches("kernel_metrics", ["extra"], export.id, coded=True):
        for found in cells.objects(distinct(batch[0])[1]):
            keys |= found
    parts = {key: re.findall(r"(?s)^(.*?)(\((?:us|%|KB|GB/s)\))?$", key)[0] for key in keys}
    return {key: (re.sub(r"[^A-Za-z0-9_ -]|^-", "_", name) or "_") + unit for key, (name, unit) in parts.items()}
