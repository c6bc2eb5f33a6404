"""What the inputs hold, from file names, side files and table lists alone."""

import importlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from profetl import limits, progress
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Diagnostics
from profetl.errors import InputError
from profetl.inputs.discover import InputSpec, discover, nothing_found
from profetl.inputs.process import Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.workspace import scratch_folder
from profetl.readers.identity.resolve import identify

# What a card may lack: the table that would hold it, and a pattern for the files that would.
_CONTENTS = {
    "device tasks": ("tasks", r"trace |kernel_details |op_summary |task_time |raw_slice .*(stars_soc|hwts)"),
    "API calls": ("api_calls", r"trace |raw_slice .*api_event"),
    "framework ops": ("framework_ops", r"framework |operator_details |trace trace_view"),
    "communication": ("collectives", r"communication |trace hccl|raw_slice .*hccl"),
    "memory": ("memory_samples", r"memory_record |operator_memory |npu_module_mem |.*npu_(module_)?mem"),
}


def inspect(sources: Sequence[InputSpec], scratch: str | None = None) -> list[dict[str, Any]]:
    findings = Diagnostics()
    with scratch_folder(scratch) as folder:
        processes = discover(sources, findings, folder)
        progress.log_diagnostics(findings)
        if not processes:
            raise nothing_found(sources)
        return [card for process in processes for card in _describe(process, folder)]


def peek(process: Process, scratch: Path) -> tuple[ProcessTables, set[str], list[str]]:
    """The process's cards with their facts and no rows, the tables its database would fill, and any problems."""
    cards, tables, problems = ProcessTables(scratch), set(), [str(finding) for finding in process.findings]
    for file in process.files:
        if device := re.search(r"(?:^|/)device_?(\d{1,4})/", file.path):
            cards.device(int(device[1]))
    with TemporaryDirectory(dir=scratch) as staging:
        inputs = Inputs(process, Path(staging))
        databases = process.of_kind("profile_db")
        if databases and (process.root.local or sum(file.size for file in databases) < limits.MAX_SMALL_FILE_BYTES):
            try:
                tables = set(importlib.import_module("profetl.readers.db").describe(inputs, cards))
            except InputError as error:
                problems.append(str(error))
        cards.attach_host_rows()
        with suppress(InputError):
            identify(inputs, cards)
    return cards, tables, problems


def _describe(process: Process, scratch: Path) -> list[dict[str, Any]]:
    cards, tables, problems = peek(process, scratch)
    names = [f"{file.kind} {file.name}" for file in process.files if file.size]
    lacks = [
        content
        for content, (table, pattern) in _CONTENTS.items()
        if table not in tables and not any(re.match(pattern, name) for name in names)
    ]
    is_job = {"operator", "horizon"}.isdisjoint(process.forms)
    if not is_job or (process.of_kind("profile_db") and not tables and not problems):
        lacks = []  # these have other contents, and a large remote database was not opened
    if process.of_kind("start_info") and not process.of_kind("end_info"):
        problems.append("there is no end_info, so the collection did not end cleanly")
    described = []
    for card in cards.devices:
        info = cards.info_of(card)
        described.append(
            {"name": cards.name_of(card, process.name), "source": process.source, "device": card.device}
            | {"rank": info.rank, "host": info.host, "chip": info.chip, "label": info.label}
            | {"forms": list(process.forms), "files": len(process.files)}
            | {"bytes": sum(file.size for file in process.files), "problems": problems}
            | {"lacks": lacks + ["rank"] * (is_job and info.rank is None)}
        )
    return described
