"""`memory_record`, `npu_module_mem`, `operator_memory` and `static_op_mem`, from the frameworks and from msprof."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.reports import (
    GRAPH_ENGINE,
    GRAPH_ENGINE_PREFIX,
    MEMORY_RECORD,
    NPU_MODULE_MEM,
    OPERATOR_MEMORY,
    PLACEHOLDER,
    STATIC_GRAPH,
)
from profetl.columns import decimals
from profetl.columns.arrays import ints
from profetl.columns.texts import number_in
from profetl.formats.csv.columns import CsvRows
from profetl.formats.printing import objects
from profetl.readers.text.export import TextExport, columns_of, csv_columns, known

_REPORTS = (
    ("memory_record", "memory_samples", MEMORY_RECORD, "allocator"),
    ("npu_module_mem", "memory_samples", NPU_MODULE_MEM, "module"),
    ("operator_memory", "allocations", OPERATOR_MEMORY, None),
)


def read_memory(export: TextExport) -> None:
    for kind, table, headers, sample_kind in _REPORTS:
        if not export.cards.wants(table):
            continue
        report = export.read_csv([kind], list(headers.values()), partial(_rows, table, headers, sample_kind))
        named = {number for batch in report.buffer for number in batch["named_device"].unique().to_pylist()}
        # A framework may count only the devices that it can see, and so call the profiled one 0.
        is_renumbered = len(export.named_devices) == 1 and len(named) == 1
        for batch in report.drain():
            batch = batch.filter(batch["is_real"])
            given, named_device = ints(batch["device"]), ints(batch["named_device"])
            device = given if is_renumbered else np.where(given >= 0, given, named_device)
            export.append(table, export.clock.on_wall(table, batch.set_column(0, "device", pa.array(device))))
        export.report_rounded(report)
    _read_static(export)


def _read_static(export: TextExport) -> None:
    """The memory that a static graph's compiler planned. Its life is counted in nodes, not in time."""
    exports = [exported for name, exported in export.other_reports() if name == "static_op_mem"]
    if not exports or not export.cards.wants("allocations", "memory_samples"):
        return
    report = export.read_exports(exports, ["Op Name", "Size"], _static_rows)
    export.cards.diagnostics.extend(report.findings)
    for batch in report.drain():
        is_total = pc.equal(batch["name"], "TOTAL").fill_null(False)
        blocks, totals = batch.filter(pc.invert(is_total)), batch.filter(is_total)
        export.cards.host.append("allocations", columns_of("allocations", blocks) | {"component": STATIC_GRAPH})
        sample = {
            "reserved_bytes": totals["bytes"],
            "kind": "allocator",
            "component": STATIC_GRAPH,
            "extra": totals["of_graph"],
        }
        export.cards.host.append("memory_samples", sample)


def _static_rows(rows: CsvRows) -> dict[str, pa.Array]:
    graph = {"graph_id": known(rows.integers("Graph ID")), "model_name": rows.text("Model Name")}
    first, last = (known(rows.integers(f"Node Index {end}")) for end in ("Start", "End"))
    columns = {"name": rows.text("Op Name"), "bytes": rows.bytes("Size", unit="kb"), "of_graph": objects(**graph)}
    return columns | {"extra": objects(**graph, first_node=first, last_node=last)}


def _rows(table: str, headers: Mapping[str, str], sample_kind: str | None, rows: CsvRows) -> dict[str, pa.Array]:
    columns = csv_columns(rows, table, headers)
    columns["named_device"] = number_in(rows.text("Device Type", "Device"), r"(?i)^NPU:(?P<n>\d{1,4})\Z")
    if sample_kind == "allocator" and rows.has("Total Active") and not rows.has("Stream Ptr"):
        # Only MindSpore writes that header, and its MB is 1000 KiB.
        sizes = {name: rows.floats(header) for name, header in headers.items() if name.endswith("_bytes")}
        columns |= {name: decimals.rounded(values, 1000 * 1024) for name, values in sizes.items()}
    if sample_kind:
        columns["kind"] = pa.repeat(sample_kind, len(rows))
    elif not rows.has("Release Time"):
        columns |= _graph_engines(columns)
    else:  # a framework marks the graph engine's blocks by their name, where the other forms have the component
        is_graph_engines = pc.starts_with(columns["name"], GRAPH_ENGINE_PREFIX)
        columns["component"] = pc.if_else(is_graph_engines, GRAPH_ENGINE, None)
        columns["name"] = pc.replace_substring_regex(columns["name"], f"^{GRAPH_ENGINE_PREFIX}", "")
    name = columns["component" if sample_kind else "name"]
    return columns | {"extra": rows.rest(), "is_real": pc.not_equal(name, PLACEHOLDER).fill_null(True)}


def _graph_engines(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """msprof's own file is of the graph engine's allocator, and has zeros for a block that was never freed."""
    is_freed = pc.greater(columns["held_ns"], 0)
    released = {name: column for name, column in columns.items() if name == "held_ns" or "_at_release" in name}
    released["released_ns"] = pc.add(columns["allocated_ns"], columns["held_ns"])
    kept = {name: pc.if_else(is_freed, column, None) for name, column in released.items()}
    return kept | {"component": pa.repeat(GRAPH_ENGINE, len(is_freed))}
