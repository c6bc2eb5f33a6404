"""The data pipeline's profile. Its clock is not the timeline's, so it becomes statistics."""

import json
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from profetl.columns.arrays import Ints, ints
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.files import Files

_TRACE = r"^(?P<kind>\d) (?P<part>\d) (?P<batch>\d{1,12}) (?P<value>-?\d{1,12}) (?P<ms>\d{1,13})\b"
_TIMES = ("pipeline", "push_queue", "batch")
_TIME, _QUEUE_SIZE = 0, 1


class _Queue(msgspec.Struct):
    size: list[int] = []
    length: int = 0


class _Metrics(msgspec.Struct):
    output_queue: _Queue | None = None
    sys_utilization: list[float] = []
    user_utilization: list[float] = []


class _Op(msgspec.Struct):
    op_id: int
    op_type: str = ""
    num_workers: int | None = None
    children: list[int] | None = None
    metrics: _Metrics | None = None


class _Profile(msgspec.Struct):
    op_info: list[_Op]
    sampling_interval: float | None = None


def read_minddata(files: Files, cards: ProcessTables) -> None:
    pipeline = files.json(r"pipeline_profiling_\d+\.json", _Profile)
    usage = files.json(r"minddata_cpu_utilization_\d+\.json", _Profile)
    cpu = {op.op_id: op.metrics for op in usage.op_info} if usage else {}
    rows = [_op_row(op, cpu.get(op.op_id), pipeline) for op in pipeline.op_info] if pipeline else []
    for source in ("device_queue", "dataset_iterator"):
        rows += [_time_row(source, name, times) for name, times in _batch_times(files, source).items() if len(times)]
    cards.host.append_rows("reported_statistics", rows)


def _op_row(op: _Op, cpu: _Metrics | None, pipeline: _Profile) -> dict[str, Any]:
    extra: dict[str, Any] = {"op_id": op.op_id, "num_workers": op.num_workers, "children": op.children or []}
    queue = op.metrics.output_queue if op.metrics else None
    if queue and queue.size:
        extra |= {
            "queue_length": queue.length,
            "queue_sizes": queue.size,
            "sampling_interval_ms": pipeline.sampling_interval,
            "queue_average_size": fmean(queue.size),
            "queue_empty_fraction": queue.size.count(0) / len(queue.size),
        }
    if cpu and cpu.sys_utilization and cpu.user_utilization:
        extra["cpu_fraction"] = (fmean(cpu.sys_utilization) + fmean(cpu.user_utilization)) / 100
    return {"kind": "minddata_pipeline", "name": op.op_type, "extra": json.dumps(extra)}


def _batch_times(files: Files, source: str) -> dict[str, Ints]:
    """In milliseconds, without the first batch, which includes starting up."""
    pieces = [lines for _, lines in files.lines(rf"{source}_profiling_\d+\.txt", _TRACE)]
    kind, part, batch, value, stamp = (
        np.concatenate([np.empty(0, np.int64), *(ints(lines.field(at)) for lines in pieces)]) for at in range(5)
    )
    times = {name: value[(kind == _TIME) & (part == at) & (batch > 1)] for at, name in enumerate(_TIMES)}
    if source == "dataset_iterator":  # it times no batch, but stamps each
        stamped = (kind == _QUEUE_SIZE) | (batch <= 1)
        times["batch"] = np.diff(stamp[stamped])[batch[stamped][1:] > 1]
    return times


def _time_row(source: str, name: str, milliseconds: Ints) -> dict[str, Any]:
    total, low, high = (int(value) * 10**6 for value in (milliseconds.sum(), milliseconds.min(), milliseconds.max()))
    figures = {"total_ns": total, "min_ns": low, "avg_ns": total // len(milliseconds), "max_ns": high}
    fitting = {column: value for column, value in figures.items() if abs(value) < 2**63}
    return {"kind": "minddata_batches", "name": name, "category": source, "count": len(milliseconds)} | fitting
