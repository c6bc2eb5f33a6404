"""The memory reports. Insight needs all three to have rows, or its timeline starts in 1970."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.ascend import reports
from profetl.columns.arrays import combine_chunks
from profetl.writers.insight.text import cells
from profetl.writers.insight.text.cells import Cells, write_csv
from profetl.writers.insight.text.export import Export

_INSTANTS = (*schema.table("memory_samples").instants, *schema.table("allocations").instants)
_ONLY_IN_FRAMEWORKS = ("active", "stream_pointer", "released_ns")


def write_memory(export: Export) -> None:
    files = {
        "memory_record": (reports.MEMORY_RECORD, partial(_samples, export, is_module=False)),
        "operator_memory": (reports.OPERATOR_MEMORY, partial(_allocations, export)),
        "npu_module_mem": (reports.NPU_MODULE_MEM, partial(_samples, export, is_module=True)),
    }
    firsts = [batch for _, batches in files.values() if (batch := next(batches(), None)) is not None]
    if not firsts:
        return
    times = (batch[name][0].as_py() for batch in firsts for name in _INSTANTS if name in batch.schema.names)
    moment = export.card["start_ns"] or next(filter(None, times), 0)
    for name, (headers, batches) in files.items():
        row_cells = partial(_cells, export, name, headers)
        if not write_csv(export.path(name), batches(), row_cells):
            write_csv(export.path(name), [_placeholder(headers, moment)], row_cells)


def write_device_memory(export: Export) -> None:
    """msprof's `npu_mem`: the application's and the device's use."""
    kinds = ("ddr", "hbm", "memory")
    batches = export.store.batches("counters", ["layer", "name", "instance", "ts_ns", "value"], export.id)
    chosen = [batch.filter(pc.equal(batch["layer"], "NPU MEM")) for batch in batches]
    if not sum(map(len, chosen)):
        return
    rows = pa.Table.from_batches(chosen)
    rows = rows.filter(export.in_windows("counters", rows))
    for kind in kinds:
        rows = rows.append_column(kind, pc.if_else(pc.equal(rows["name"], kind), rows["value"], None))
    keys = ["instance", "ts_ns"]
    rows = (
        rows.group_by(keys, use_threads=False)
        .aggregate([(kind, "max") for kind in kinds])
        .sort_by([(key, "ascending") for key in keys])
    )

    def row_cells(rows: pa.Table) -> Cells:
        return {
            "Device_id": str(export.device),
            "event": cells.text(combine_chunks(rows["instance"])),
            **{f"{kind}(KB)": cells.decimal(combine_chunks(rows[f"{kind}_max"]), 1024) for kind in kinds},
            "timestamp(us)": cells.instant(combine_chunks(rows["ts_ns"])),
        }

    write_csv(export.path("npu_mem"), [rows], row_cells)


def _samples(export: Export, *, is_module: bool) -> Iterator[pa.RecordBatch]:
    for batch in export.store.batches("memory_samples", ["kind", *reports.MEMORY_RECORD], export.id, coded=True):
        matches = pc.equal(pc.is_in(batch["kind"], pa.array(["module"])), is_module)
        if len(rows := batch.filter(pc.and_(matches, pa.array(export.in_windows("memory_samples", batch))))):
            yield rows


def _allocations(export: Export) -> Iterator[pa.RecordBatch]:
    """Those that are held during the selected time."""
    for batch in export.store.batches("allocations", [*reports.OPERATOR_MEMORY, "component"], export.id, coded=True):
        if len(rows := batch.filter(export.in_windows("allocations", batch))):
            yield _with_graph_engine_marked(rows) if export.has_framework else rows


def _with_graph_engine_marked(rows: pa.RecordBatch) -> pa.RecordBatch:
    """A framework's file has no column for the allocator. msprof's own holds only these blocks, and needs no mark."""
    name = rows["name"].cast(pa.string())
    marked = pc.binary_join_element_wise(reports.GRAPH_ENGINE_PREFIX, name, "")
    name = pc.if_else(pc.is_in(rows["component"], pa.array([reports.GRAPH_ENGINE])), marked, name)
    return rows.set_column(rows.schema.get_field_index("name"), "name", name)


def _placeholder(headers: Mapping[str, str], moment: int) -> pa.RecordBatch:
    """One row of zeros, marked in its first column so that it is not read back as data."""
    row = {name: [moment if name in _INSTANTS else 0] for name in headers}
    return pa.record_batch(row | {next(iter(headers)): [reports.PLACEHOLDER]})


def _cells(export: Export, report: str, headers: Mapping[str, str], rows: pa.RecordBatch) -> Cells:
    """A `Device_id` column tells Insight that the file is msprof's, which has kilobytes and fewer columns."""
    device = export.device
    if not export.has_framework:
        kept = {name: header for name, header in headers.items() if not any(w in name for w in _ONLY_IN_FRAMEWORKS)}
        headers = {name: header.replace("(MB)", "(KB)") for name, header in kept.items()}
    found = {
        header: cells.by_header(header, rows[name], is_instant=name in _INSTANTS, absent="")
        for name, header in headers.items()
    }
    if not export.has_framework:
        return {"Device_id": str(device), **found, "Device": f"NPU:{device}"}
    return found | {"Device" if report == "npu_module_mem" else "Device Type": f"NPU:{device}"}
