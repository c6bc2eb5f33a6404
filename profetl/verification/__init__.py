"""Decode the raw data, and compare it table by table with the vendor's export beside it.

A form takes part by declaring `export_of_raw` in its `Reader`.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from profetl import progress, readers
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.derive.communication import derive_communication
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

RAW = "raw"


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
    comparisons = []
    for position, result in sorted(results.items()):
        if isinstance(result, Died):
            comparisons.append(Comparison(processes[position].name, differences=[result.cause]))
        else:
            comparisons += result
    return comparisons


@dataclass(frozen=True)
class _Export:
    """A form of a process, or one file of it."""

    label: str
    form: str
    process: Process  # as it would be if it had only this export
    guessed_columns: Mapping[str, Collection[str]]
    guessed_tables: Collection[str] = ()


@dataclass(frozen=True)
class VerifyTask:
    process: Process
    scratch: Path

    def __call__(self) -> list[Comparison]:
        name, exports = self.process.name, list(_exports(self.process))
        if RAW not in self.process.forms:
            return [Comparison(name, notes=["it has no raw data"])]
        if not exports:
            return [Comparison(name, notes=["it has no export beside its raw data"])]
        with TemporaryDirectory(dir=self.scratch) as folder:
            raw, results = _read(self.process, RAW, None, Path(folder))
            if raw is None:
                return results
            for card in raw.devices:
                derive_communication(card)  # an export's summaries state each collective's transit and wait
            for export in exports:
                exported, problems = _read(export.process, export.form, export.label, Path(folder))
                results += problems
                if exported:
                    results += _compare(raw, exported, export)
        return results or [Comparison(name, notes=["its export has no rows that its raw data could have"])]


def _exports(process: Process) -> Iterator[_Export]:
    for reader in readers.installed():
        declared = reader.export_of_raw
        if declared is None or reader.name not in process.forms:
            continue
        yield _Export(reader.name, reader.name, process, declared.guessed_columns)
        rivals = {(file.kind, file.folder): file for file in process.of_kind(*declared.rivals)}
        if len(rivals) <= 1 and not process.of_kind(*declared.joined):
            continue  # the form as a whole was that one file
        for place, file in rivals.items():
            files = tuple(kept for kept in process.files if not kept.form or (kept.kind, kept.folder) == place)
            yield _Export(
                label=re.sub(r"_\d{14,}", "", file.name),  # without the time of the export
                form=reader.name,
                process=replace(process, files=files),
                guessed_columns=declared.guessed_columns,
                guessed_tables=declared.guessed_tables.get(file.kind, ()),
            )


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


def _compare(raw: ProcessTables, exported: ProcessTables, export: _Export) -> list[Comparison]:
    for card in exported.devices:
        for table in export.guessed_tables:
            card.clear(table)
    pairs = list(_pairs(raw, exported))
    results = list(compare_tables(pairs, export.guessed_columns))
    results += ((ours, compare_counters(ours, theirs)) for ours, theirs in pairs)
    named = [
        replace(result, card=raw.name_of(ours, export.process.name), export=export.label)
        for ours, result in results
        if result.export_rows
    ]
    return sorted(named, key=lambda result: result.card)


def _pairs(raw: ProcessTables, export: ProcessTables) -> Iterator[tuple[CardTables, CardTables]]:
    """Each card of the export with the raw one of its device. An export may not name its only device."""
    for theirs in export.devices:
        is_sole = len(export.devices) == 1 and None in (theirs.device, raw.host.device)
        yield raw.host if is_sole else raw.device(theirs.device), theirs
