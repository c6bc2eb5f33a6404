"""Reports of a few rows: step times, fused operators, tuning advice and the device's identity."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import reports
from profetl.columns.arrays import combine_chunks, mask
from profetl.columns.reorder import ColumnChunk
from profetl.dataset.selection_rules import rule
from profetl.writers.insight.text import cells
from profetl.writers.insight.text.cells import Cells, write_csv
from profetl.writers.insight.text.export import Export


def write_step_times(export: Export) -> None:
    def row_cells(rows: ColumnChunk) -> Cells:
        return {"Device_id": pa.repeat(str(export.device), len(rows["id"]))} | {
            header: cells.integer(rows[name], "") if name == "step" else cells.duration(rows[name], "0")
            for name, header in reports.STEP_TRACE_TIME.items()
        }

    write_csv(export.path("step_trace_time"), [_steps(export, "computing_ns")], row_cells)


def write_iterations(export: Export) -> None:
    """msprof's `step_trace`, of a graph's iterations."""

    def row_cells(rows: ColumnChunk) -> Cells:
        end, forward, backward = (
            pc.add(rows["start_ns"], rows["dur_ns"]),
            rows["forward_start_ns"],
            rows["backward_end_ns"],
        )
        return {
            "Device_id": str(export.device),
            "Iteration ID": cells.integer(rows["step"]),
            "FP Start(us)": cells.instant(forward),
            "BP End(us)": cells.instant(backward),
            "Iteration End(us)": cells.instant(end),
            "Iteration Time(us)": cells.duration(rows["dur_ns"]),
            "FP to BP Time(us)": cells.duration(pc.subtract(backward, forward)),
            "Iteration Refresh(us)": cells.duration(pc.subtract(end, backward)),
            "Data Aug Bound(us)": cells.duration(rows["data_wait_ns"]),
            "Model ID": cells.integer(rows["model"]),
        }

    write_csv(export.path("step_trace"), [_steps(export, "model", "forward_start_ns", "backward_end_ns")], row_cells)


def write_fusions(export: Export) -> None:
    def row_cells(rows: pa.RecordBatch) -> Cells:
        found = {header: cells.by_header(header, rows[name]) for name, header in reports.FUSION_OP.items()}
        return {"Device_id": pa.repeat("host", len(rows))} | found

    write_csv(export.path("fusion_op"), export.store.batches("fusions", card=export.id), row_cells)


def write_advice(export: Export) -> None:
    sections: dict[str, dict[tuple[str, str], list[Mapping[str, Any]]]] = {}
    for row in export.store.read("advice", card=export.id).to_pylist():
        result = {
            "Rule Subtype": row["subtype"] or "",
            "Rule Suggestion": row["suggestion"] or "",
            "Tuning Data": json.loads(row["subjects"] or "[]"),
        }
        heading = row["rule"] or "", row["description"] or ""
        sections.setdefault(row["section"] or "", {}).setdefault(heading, []).append(result)
    data = {
        section: [
            {"Rule Type": kind, "Rule Description": text, "result": found} for (kind, text), found in rules.items()
        ]
        for section, rules in sections.items()
    }
    if data:
        _write_json(export.path(f"prof_rule_{export.device}", ".json"), {"status": 0, "data": data})


def write_device_info(export: Export) -> None:
    """`device_N/info.json.N`, from which Insight takes the device of a `PROF_*` and msprof-analyze its rank."""
    card = export.card
    info = {"rank_id": export.placed.rank, "hostname": card["host"], "hostUid": card["host_uid"], "pid": card["pid"]}
    path = export.root / f"device_{export.device}" / f"info.json.{export.device}"
    path.parent.mkdir(parents=True, exist_ok=True)
    _write_json(path, {key: value for key, value in info.items() if value is not None})


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")


def _steps(export: Export, *any_of: str) -> ColumnChunk:
    """The selected steps that have a value in one of these columns."""
    steps = export.store.read("steps", card=export.id)
    has_value = np.any([mask(steps[name].is_valid()) for name in any_of], axis=0)
    steps = steps.filter(has_value & rule("steps").selects(steps, export.selection, export.windows))
    return {name: combine_chunks(steps[name]) for name in steps.column_names}
