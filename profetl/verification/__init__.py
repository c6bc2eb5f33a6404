"""Decode the raw data, and compare it table by table with the vendor's export beside it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from profetl import progress
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.errors import InputError
from profetl.inputs.discover import InputSpec
from profetl.inputs.process import Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.discovery import discover, nothing_found
from profetl.pipeline.workspace import scratch_folder
from profetl.readers.forms import read_process
from profetl.resources import using
from profetl.runners import Died
from profetl.runners.local import LocalRunner
from profetl.runners.machine import resources_for
from profetl.verification.comparison import Comparison
from profetl.verification.counters import compare_counters
from profetl.verification.tables import compare_tables

# Files that say the same of the kernels. A reader prefers one of them, so each is also compared alone.
RIVALS: dict[str, tuple[str, ...]] = {"db": ("profile_db",), "text": ("op_summary", "kernel_details", "task_time")}


def verify(sources: Sequence[InputSpec], workers: int | None = None, scratch: str | None = None) -> list[Comparison]:
    findings = Diagnostics()
    with (
        scratch_folder(scratch) as folder,
        using(resources_for(workers)) as granted,
        closing(LocalRunner(granted)) as runner,
    ):
        processes = discover(sources, findings, folder)
        progress.log_diagnostics(findings)
        if not processes:
            raise nothing_found(sources)
        tasks = [VerifyTask(process, folder) for process in processes]
        size = sum(file.size for process in processes for file in process.files)
        results = dict(progress.counted("comparing", runner.run(tasks, size), len(tasks)))
    return [
        comparison
        for position, result in sorted(results.items())
        for comparison in (
            [Comparison(processes[position].name, differences=[result.cause])] if isinstance(result, Died) else result
        )
    ]


@dataclass(frozen=True)
class VerifyTask:
    process: Process
    scratch: Path

    def __call__(self) -> list[Comparison]:
        name, exports = self.process.name, list(_exports(self.process))
        if "raw" not in self.process.forms or not exports:
            lacking = "no export beside its raw data" if "raw" in self.process.forms else "no raw data"
            return [Comparison(name, notes=[f"it has {lacking}"])]
        with TemporaryDirectory(dir=self.scratch) as folder:
            raw, results = _read(self.process, "raw", None, Path(folder))
            for label, form, process in exports if raw else ():
                export, problems = _read(process, form, label, Path(folder))
                results += problems
                if raw and export:
                    for card in export.devices if label.startswith("task_time") else ():
                        card.clear("kernels")  # that file lists tasks, and its kernels are only the reader's guess
                    results += (replace(found, export=label) for found in _compare(raw, export, name, form))
        return results or [Comparison(name, notes=["its export has no rows that its raw data could have"])]


def _exports(process: Process) -> Iterator[tuple[str, str, Process]]:
    """Each export's label and form, with the process as it would be if it had only that export."""
    for form, kinds in RIVALS.items():
        if form not in process.forms:
            continue
        yield form, form, process
        rivals = {(file.kind, file.folder): file for file in process.of_kind(*kinds)}
        if len(rivals) + (form == "text" and bool(process.of_kind("trace"))) > 1:
            for place, file in rivals.items():
                files = tuple(kept for kept in process.files if not kept.form or (kept.kind, kept.folder) == place)
                yield re.sub(r"_\d{14,}", "", file.name), form, replace(process, files=files)


def _read(
    process: Process, form: str, label: str | None, scratch: Path
) -> tuple[ProcessTables | None, list[Comparison]]:
    """A form's rows, and what stood in the way of reading them all."""
    try:
        cards = read_process(Inputs(process, scratch), scratch, form)
    except InputError as error:
        return None, [Comparison(process.name, label, differences=[f"the {form} form is unreadable: {error}"])]
    damage = [f"the {form} form is damaged: {found}" for found in cards.diagnostics if found.severity == "error"]
    return cards, [Comparison(process.name, label, notes=damage)] if damage else []


def _compare(raw: ProcessTables, export: ProcessTables, process: str, form: str) -> list[Comparison]:
    pairs = list(_pairs(raw, export))
    results = [*compare_tables(pairs, form), *((ours, compare_counters(ours, theirs)) for ours, theirs in pairs)]
    named = [replace(result, card=raw.name_of(ours, process)) for ours, result in results if result.export_rows]
    return sorted(named, key=lambda result: result.card)


def _pairs(raw: ProcessTables, export: ProcessTables) -> Iterator[tuple[CardTables, CardTables]]:
    """Each card of the export with the raw one of its device. An export may not name its only device."""
    for theirs in export.devices:
        is_sole = len(export.devices) == 1 and None in (theirs.device, raw.host.device)
        yield raw.host if is_sole else raw.device(theirs.device), theirs
