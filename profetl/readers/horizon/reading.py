"""Parse each file of a Horizon run, and join those of one run."""

import json
from pathlib import PurePosixPath
from typing import Any, NamedTuple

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


class _Found(NamedTuple):
    """A run, and the files that tell of it."""

    run: BenchmarkRun
    files: list[InputFile]


def read(inputs: Inputs, cards: ProcessTables) -> None:
    runs: list[_Found] = []
    findings: list[Diagnostic] = []
    for kind in _PARSERS:
        for file in inputs.of_kind(kind):
            found, own_findings = _parse(inputs, file)
            # A log with nodes has all that the CSV beside it has, so damage to that CSV loses nothing.
            is_spare = kind == "horizon_csv" and any(_is_beside(file, files) and run.nodes for run, files in runs)
            if not is_spare:
                findings += own_findings
            for run in found:
                _merge(runs, run, file)
    if not runs:
        raise InputError(findings[0].file or "", findings[0].message.rstrip("."), "")
    cards.diagnostics.extend(findings)
    card = cards.device(None)
    card.append_rows("benchmarks", [_row(run) | {"run": number} for number, (run, _) in enumerate(runs)])
    nodes = [node | {"run": number} for number, (run, _) in enumerate(runs) for node in run.nodes.values()]
    card.append_rows("benchmark_nodes", nodes)


def _parse(inputs: Inputs, file: InputFile) -> tuple[list[BenchmarkRun], list[Diagnostic]]:
    """A file's runs that have results, and what is wrong with it."""
    findings: list[Diagnostic] = []
    try:
        runs = _PARSERS[file.kind](read_text(inputs.path(file), file.path), file.path, findings.append)
    except InputError as error:
        return [], [DAMAGED(f"{error.cause}. {error.remedy}", file=file.path)]
    if runs := [run for run in runs if run.has_results]:
        return runs, findings
    remedy = "Copy the file again, or let `hrt_model_exec perf` run to its end."
    return [], [DAMAGED(f"it holds no result of a run. {remedy}", file=file.path)]


def _is_beside(file: InputFile, files: list[InputFile]) -> bool:
    """Whether it is named like one of these, but for the extension."""
    return any(PurePosixPath(other.name).stem == PurePosixPath(file.name).stem for other in files)


def _merge(runs: list[_Found], new: BenchmarkRun, file: InputFile) -> None:
    """Add `new` to the run that it repeats, or else as a run of its own."""
    for run, files in runs:
        if any(other.kind == file.kind for other in files):
            continue  # a run leaves one file of each kind
        is_same = run.is_same(new)
        if is_same is None:  # the figures cannot tell, so the names do
            is_same = _is_beside(file, files)
        if is_same:
            run.fill_from(new)
            files.append(file)
            return
    runs.append(_Found(new, [file]))


def _row(run: BenchmarkRun) -> dict[str, Any]:
    row: dict[str, Any] = run.figures | {"extra": json.dumps(run.extra, ensure_ascii=False) if run.extra else None}
    if row.keys() >= {"running_ns", "bpu_ns", "cpu_ns"}:
        row["framework_ns"] = max(row["running_ns"] - row["bpu_ns"] - row["cpu_ns"], 0)
    return row
