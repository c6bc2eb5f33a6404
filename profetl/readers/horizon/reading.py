"""Parse each file of a Horizon run, and join those of one run."""

import json
from pathlib import PurePosixPath
from typing import Any

from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostic
from profetl.errors import InputError
from profetl.formats.json.document import read_text
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.horizon import console, log, sheet
from profetl.readers.horizon.run import DAMAGED, BenchmarkRun

# One run can leave all three. The earlier wins where they differ.
_PARSERS = {"horizon_log": log.parse, "horizon_console": console.parse, "horizon_csv": sheet.parse}


def read(inputs: Inputs, cards: ProcessTables) -> None:
    runs: list[tuple[BenchmarkRun, list[InputFile]]] = []
    findings: list[Diagnostic] = []
    for kind, parse in _PARSERS.items():
        for file in inputs.of_kind(kind):
            own: list[Diagnostic] = []
            try:
                found = parse(read_text(inputs.path(file), file.path), file.path, own.append)
                if not any(run.has_results for run in found):
                    remedy = "Copy the file again, or let `hrt_model_exec perf` run to its end."
                    raise InputError(file.path, "it holds no result of a run", remedy)
            except InputError as error:
                found, own = [], [DAMAGED(f"{error.cause}. {error.remedy}", file=file.path)]
            if not (kind == "horizon_csv" and any(_is_beside(file, files) and run.nodes for run, files in runs)):
                findings += own  # else the log has all that the CSV has
            for run in (run for run in found if run.has_results):
                _merge(runs, run, file)
    if not runs:
        raise InputError(findings[0].file or "", findings[0].message.rstrip("."), "")
    cards.diagnostics.extend(findings)
    card = cards.device(None)
    card.append_rows("benchmarks", [_row(run) | {"run": number} for number, (run, _) in enumerate(runs)])
    nodes = [node | {"run": number} for number, (run, _) in enumerate(runs) for node in run.nodes.values()]
    card.append_rows("benchmark_nodes", nodes)


def _is_beside(file: InputFile, files: list[InputFile]) -> bool:
    return any(PurePosixPath(other.name).stem == PurePosixPath(file.name).stem for other in files)


def _merge(runs: list[tuple[BenchmarkRun, list[InputFile]]], new: BenchmarkRun, file: InputFile) -> None:
    for run, files in runs:
        is_same = run.is_same(new)
        if all(other.kind != file.kind for other in files) and (
            is_same or (is_same is None and _is_beside(file, files))
        ):
            run.figures, run.extra, run.nodes = new.figures | run.figures, new.extra | run.extra, new.nodes | run.nodes
            files.append(file)
            return
    runs.append((new, [file]))


def _row(run: BenchmarkRun) -> dict[str, Any]:
    row: dict[str, Any] = run.figures | {"extra": json.dumps(run.extra, ensure_ascii=False) if run.extra else None}
    if row.keys() >= {"running_ns", "bpu_ns", "cpu_ns"}:
        row["framework_ns"] = max(row["running_ns"] - row["bpu_ns"] - row["cpu_ns"], 0)
    return row
