"""Reports with a time in each row, which give what the raw reader gives. What a trace has given already is skipped."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import traces
from profetl.columns.arrays import ints, mask
from profetl.columns.joins import combined_key
from profetl.columns.texts import prefixed
from profetl.formats.csv.columns import CsvRows
from profetl.formats.printing import object_of, objects
from profetl.readers.text.export import Convert, TextExport, columns_of, known
from profetl.readers.text.files import ExportedFile

KINDS = ("npu_mem", "dp", "aicpu", "data_preprocess", "aicpu_mi", "msprof_tx")

_MEMORIES = ("ddr", "hbm", "memory")
_PHASES = {"compute_ns": "Compute_time", "memcpy_ns": "Memcpy_time"}
_PHASES |= {"dispatch_ns": "Dispatch_time", "total_ns": "Total_time"}


def read_timed_reports(export: TextExport) -> None:
    wants = export.cards.wants
    if wants("counters", "memory_samples") and _exports(export, ["npu_mem"]):
        _read_device_memory(export)
    if wants("counters"):
        for batch in _batches(export, ["dp"], ["Timestamp", "Cached Buffer Size"], _dequeues, "counters"):
            _append(export, "counters", batch, layer=traces.DATA_QUEUE, name="buffer_size", unit="count")
    if wants("events"):
        operators = ["aicpu", "data_preprocess"]
        if _exports(export, operators) and not _has(export, "events", layer=traces.AI_CPU):
            for batch in _batches(export, operators, ["Node", "Total_time"], _operators, "events"):
                _append(export, "events", batch, layer=traces.AI_CPU)
        for batch in _batches(export, ["aicpu_mi"], ["Node Name", "Queue Size"], _waits, "events"):
            _append(export, "events", batch, layer=traces.AI_CPU, lane=traces.DATA_QUEUE)
    if wants("markers") and not export.cards.rows("markers"):
        _read_marks(export)


def _exports(export: TextExport, kinds: list[str]) -> list[ExportedFile]:
    return [exported for name, exported in export.other_reports() if name in kinds]


def _batches(
    export: TextExport, kinds: list[str], header: list[str], convert: Convert, table: str
) -> Iterator[pa.RecordBatch]:
    if exports := _exports(export, kinds):
        report = export.read_exports(exports, header, convert)
        export.cards.diagnostics.extend(report.findings)
        export.report_rounded(report)
        yield from (export.clock.on_wall(table, batch) for batch in report.drain())


def _append(export: TextExport, table: str, batch: pa.RecordBatch, **constants: str) -> None:
    """`constants` are columns with one value for all rows."""
    for column, text in constants.items():
        batch = batch.append_column(column, pa.repeat(text, len(batch)))
    export.append(table, batch)


def _has(export: TextExport, table: str, **constants: str) -> bool:
    """Whether any row so far has all these values."""
    for card in (export.cards.host, *export.cards.devices):
        for batch in card.batches(table, list(constants)):
            if np.all([mask(pc.equal(batch[name], text)) for name, text in constants.items()], axis=0).any():
                return True
    return False


def _read_device_memory(export: TextExport) -> None:
    """The frameworks' `memory_record` repeats the application's rows."""
    lacks_series = not _has(export, "counters", layer="NPU MEM")
    lacks_samples = not _has(export, "memory_samples", kind="allocator", component="APP")
    for batch in _batches(export, ["npu_mem"], ["event", "timestamp"], _memory, "counters"):
        if lacks_series:
            for name in _MEMORIES:
                samples = batch.append_column("value", batch[name].cast(pa.float64(), safe=False))
                samples = samples.filter(batch[name].is_valid())
                _append(export, "counters", samples, layer="NPU MEM", name=name, unit="bytes")
        if lacks_samples:
            own = batch.append_column("reserved_bytes", batch["memory"]).filter(pc.equal(batch["instance"], "APP"))
            _append(export, "memory_samples", own, kind="allocator", component="APP")


def _memory(rows: CsvRows) -> dict[str, pa.Array]:
    sizes = {name: rows.bytes(name, unit="kb") for name in _MEMORIES}
    return {"instance": rows.text("event"), "ts_ns": rows.instants("timestamp")} | sizes


def _dequeues(rows: CsvRows) -> dict[str, pa.Array]:
    instance = pc.binary_join_element_wise(rows.text("Source"), rows.text("Action"), "/")
    return {"instance": instance, "ts_ns": rows.instants("Timestamp"), "value": rows.floats("Cached Buffer Size")}


def _operators(rows: CsvRows) -> dict[str, pa.Array]:
    phases = {name: rows.ns(header) for name, header in _PHASES.items()}
    return {
        "name": rows.text("Node"),
        "lane": prefixed("Stream ", known(rows.integers("Stream ID"))),
        "start_ns": rows.instants("Timestamp"),
        "dur_ns": rows.ns("Task_time"),
        "extra": objects(task_number=known(rows.integers("Task ID")), **phases),
    }


def _waits(rows: CsvRows) -> dict[str, pa.Array]:
    """Their clock is not known, so they have no start."""
    duration = pc.subtract(rows.instants("End Time"), rows.instants("Start Time"))
    extra = objects(queue_size=rows.integers("Queue Size"))
    return {"name": rows.text("Node Name"), "dur_ns": duration, "extra": extra}


def _read_marks(export: TextExport) -> None:
    """A row has a mark's times on the host and on a device. It names no stream, so the second makes an event."""
    if not (batches := list(_batches(export, ["msprof_tx"], ["event_type", "message"], _marks, "markers"))):
        return
    rows = pa.Table.from_batches(batches)
    is_stamped = mask(rows["stamp_ns"].is_valid())
    # A mark that several devices stamped has a row for each. Rows with no stamp are never merged.
    own_number = np.where(is_stamped, -1, np.arange(len(rows)))
    key = combined_key(own_number, *(ints(rows[name]) for name in ("pid", "tid", "start_ns", "dur_ns")))
    _, first, mark = np.unique(key, return_index=True, return_inverse=True)
    ids = np.empty(len(first), np.int64)
    ids[np.argsort(first)] = export.cards.host.append("markers", columns_of("markers", rows.take(np.sort(first))))
    stamps, sources = rows.filter(is_stamped), ids[mark[is_stamped]]
    for card, chosen in export.by_card(ints(stamps["device"])):
        own = stamps.take(chosen)
        span = {"name": own["name"], "start_ns": export.clock.wall(own["stamp_ns"]), "dur_ns": own["stamp_dur_ns"]}
        targets = card.append("events", span | {"layer": traces.HARDWARE, "lane": "Markers"})
        export.cards.host.append("flows", {"from_id": sources[chosen], "to_id": targets, "kind": "MsTx"})


def _marks(rows: CsvRows) -> dict[str, pa.Array]:
    start, stamp = rows.instants("Start_time"), rows.instants("Device Start_time")
    details = {"category": "category", "payload_type": "payload_type", "payload": "payload_value"}
    return {
        "name": rows.text("message"),
        "domain": rows.text("domain"),
        "kind": rows.text("event_type"),
        "pid": known(rows.integers("pid")),
        "tid": known(rows.integers("tid")),
        "start_ns": start,
        "dur_ns": pc.subtract(rows.instants("End_time"), start),
        "stamp_ns": stamp,
        "stamp_dur_ns": pc.subtract(rows.instants("Device End_time"), stamp),
        "extra": object_of({key: rows.integers(header) for key, header in details.items()}),
    }
