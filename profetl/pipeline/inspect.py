"""What the inputs hold, from file names, first bytes, side files and table lists alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from profetl import progress, readers
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.errors import InputError
from profetl.inputs.discover import InputSpec
from profetl.inputs.forms import layouts_of
from profetl.inputs.process import Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.discovery import discover, nothing_found
from profetl.pipeline.workspace import scratch_folder
from profetl.readers.forms import nothing_to_read
from profetl.readers.identity.resolve import identify
from profetl.readers.unread import unread_files

# What the card of a job may lack, and the table that would hold it.
_CONTENTS = {
    "device tasks": "tasks",
    "API calls": "api_calls",
    "framework ops": "framework_ops",
    "communication": "collectives",
    "memory": "memory_samples",
}


@dataclass
class Preview:
    """What is known of a process without reading its bulk data."""

    cards: ProcessTables  # with their info, and no rows
    tables: set[str] | None  # those that reading would fill; None if a reader cannot tell
    problems: list[str]  # files that cannot be read


def inspect(specs: Sequence[InputSpec], scratch: str | None = None) -> list[dict[str, Any]]:
    findings = Diagnostics()
    with scratch_folder(scratch) as folder:
        processes = discover(specs, findings, folder)
        progress.log_diagnostics(findings)
        if not processes:
            raise nothing_found(specs)
        return [card for process in processes for card in _describe(process, folder)]


def preview(process: Process, scratch: Path) -> Preview:
    cards, problems = ProcessTables(scratch), [str(finding) for finding in process.findings]
    for layout in layouts_of(process, readers.installed()):
        for device in layout.devices(process):
            cards.device(device)
    tables: set[str] | None = set()
    with TemporaryDirectory(dir=scratch) as staging:
        inputs = Inputs(process, Path(staging))
        for reader in map(readers.named, process.forms):
            try:
                filled = reader.describe(inputs, cards) if reader.describe else None
            except InputError as error:
                problems.append(str(error))
                continue
            tables = None if tables is None or filled is None else tables.union(filled)
        cards.attach_host_rows()
        with suppress(InputError):
            identify(inputs, cards)
    return Preview(cards, tables, problems)


def _refusals(process: Process, scratch: Path) -> list[str]:
    """What `convert` would refuse or leave out."""
    if not process.forms and not process.findings:
        return [str(nothing_to_read(process, None))]
    found: list[str] = []
    with TemporaryDirectory(dir=scratch) as staging:
        for reader in map(readers.named, process.forms):
            try:
                found += reader.refusals(Inputs(process, Path(staging))) if reader.refusals else []
            except InputError as error:
                found.append(str(error))
    return found


def _describe(process: Process, scratch: Path) -> list[dict[str, Any]]:
    seen = preview(process, scratch)
    problems = [*seen.problems, *_refusals(process, scratch), *map(str, unread_files(process))]
    for layout in layouts_of(process, readers.installed()):
        problems += layout.problems(process)
    is_job = all(readers.named(form).subject == "job" for form in process.forms)
    lacks = []
    if is_job and seen.tables is not None:
        lacks = [content for content, table in _CONTENTS.items() if table not in seen.tables]
    described = []
    for card in seen.cards.devices:
        info = seen.cards.info_of(card)
        described.append(
            {
                "name": seen.cards.name_of(card, process.name),
                "source": process.source,
                "device": card.device,
                "rank": info.rank,
                "host": info.host,
                "chip": info.chip,
                "label": info.label,
                "forms": list(process.forms),
                "files": len(process.files),
                "bytes": sum(file.size for file in process.files),
                "problems": problems,
                "lacks": [*lacks, "rank"] if is_job and info.rank is None else list(lacks),
            }
        )
    return described
