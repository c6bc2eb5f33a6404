"""One run, in the vendor's keys, whichever file they come from. The vendor's times are all milliseconds."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from profetl.columns import decimals
from profetl.diagnostics import Code, Diagnostic

DAMAGED = Code(
    "horizon.damaged",
    "error",
    "A Horizon file is cut off or damaged, or its run was stopped before the final result.",
    "Copy the file again, or repeat the run. The figures that are whole were kept.",
)

Report = Callable[[Diagnostic], None]

CONDITIONS = ("running_condition", "perf_result")
LATENCIES = ("model_latency", "chip_latency", "processor_latency", "task_latency")
RESULTS = ("fps", "avg_latency_ns", "frames", "run_ns")
STATISTICS = {"avg_time": "avg_ns", "min_time": "min_ns", "max_time": "max_ns"}

_TOTALS = {
    "BPU_inference_time_cost": "bpu",
    "CPU_inference_time_cost": "cpu",
    "TaskPendingTime": "pending",
    "TaskRunningTime": "running",
}
_STAGES = {"Stage1-GenerateBpuTask": "generate_ns", "Stage2-BpuCoreProcess": "core_ns"}
_SAME_RUN = 1e-5  # the files print a run's time with different digits


def ns(ms: object) -> int | None:
    return _scaled(ms, 6)


def _scaled(value: object, digits: int = 0) -> int | None:
    found: int | None = decimals.scaled(pa.array([str(value)]), digits)[0].as_py()
    return found


def _text(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).strip() or None


_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "fps": ("fps", lambda value: decimals.floats(pa.array([str(value)]))[0].as_py()),
    "average_latency": ("avg_latency_ns", ns),
    "run_time": ("run_ns", ns),
    "frame_count": ("frames", _scaled),
    "thread_num": ("threads", _scaled),
    "model_name": ("model", _text),
    "core_id": ("cores", _text),
    "ucp_version": ("runtime_version", _text),
    "load_time": ("load_ns", ns),
}


@dataclass
class BenchmarkRun:
    figures: dict[str, Any] = field(default_factory=dict)  # columns of `benchmarks` that have a value
    extra: dict[str, Any] = field(default_factory=dict)  # what has no column, under the vendor's keys
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)  # rows of `benchmark_nodes`, by name

    @property
    def has_results(self) -> bool:
        return bool(self.nodes) or any(key in self.figures for key in (*RESULTS, "bpu_ns", "running_ns"))

    def is_same(self, other: "BenchmarkRun") -> bool | None:
        """None if the two share too few results to tell by."""
        shared = [key for key in RESULTS if key in self.figures and key in other.figures]
        if any(_differ(self.figures[key], other.figures[key]) for key in shared):
            return False
        return True if len(shared) > 1 else None

    def fill_from(self, other: "BenchmarkRun") -> None:
        self.figures = other.figures | self.figures
        self.extra = other.extra | self.extra
        self.nodes = other.nodes | self.nodes

    def set(self, key: str, value: object) -> None:
        if key.lower() not in _FIELDS:
            self.extra[key] = value
            return
        column, convert = _FIELDS[key.lower()]
        if (converted := convert(value)) is not None:
            self.figures[column] = converted
        elif value not in (None, ""):
            self.extra[key] = value

    def add_latency(self, name: str, value: Mapping[str, Any], *, is_node: bool) -> None:
        if name in _TOTALS:
            total = _statistics(value)
            if "avg_ns" in total:
                self.figures[f"{_TOTALS[name]}_ns"] = total.pop("avg_ns")
            self.extra |= {f"{_TOTALS[name]}_{key}": figure for key, figure in total.items()}
        elif not is_node:
            self.extra[name] = value
        elif name not in _STAGES and name != "Total":  # those are parts of a node whose name was lost
            self.nodes[name] = _node(name, value)


def _differ(mine: float, theirs: float) -> bool:
    last_digit = 1000 if mine > 1e4 else 0.001  # three decimals, of milliseconds or of a rate
    return abs(mine - theirs) > max(abs(mine) * _SAME_RUN, last_digit)


def _statistics(value: Mapping[str, Any]) -> dict[str, Any]:
    return {ours: figure for theirs, ours in STATISTICS.items() if (figure := ns(value.get(theirs))) is not None}


def _node(name: str, value: Mapping[str, Any]) -> dict[str, Any]:
    """`Total` is the sum of a node's stages, so it is the node's latency and they are only its parts."""
    stages = {stage: _statistics(inner) for stage, inner in value.items() if isinstance(inner, dict)}
    node = stages.pop("Total", None) or _statistics(value)
    if not node and stages:
        node = {"avg_ns": min(sum(stage.get("avg_ns", 0) for stage in stages.values()), 2**62)}
    node |= {column: stages.get(stage, {}).get("avg_ns") for stage, column in _STAGES.items()}
    position = re.match(r"Node-([0-9]{1,9})-", name)
    return node | {
        "name": name,
        "position": int(position[1]) if position else None,
        "processor": "BPU" if re.match(r"BPU_|Node-\d+-BPU-", name) else "CPU",
        "extra": json.dumps(stages, ensure_ascii=False) if stages else None,
    }
