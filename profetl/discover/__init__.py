"""Find the profiled processes below the inputs, by name and by content."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from profetl.diagnostics import Code, Diagnostics
from profetl.discover import kinds, roots
from profetl.errors import UsageError
from profetl.intake.process import InputFile, Process
from profetl.storage.listing import Entry, list_files
from profetl.storage.location import Location, transfers

NOT_A_PROFILE = Code(
    "input.not_a_profile",
    "info",
    "Files below an input are no profiler data that profetl knows.",
    "Nothing, unless they are profiles: then restore the vendor's file and folder names.",
)

# What the vendor's parsers, viewers and operating systems leave behind.
_LITTER = {"__MACOSX", ".git", ".venv", "sqlite", "mindstudio_profiler_log", "cluster_analysis_output"}


@dataclass(frozen=True)
class Source:
    """An input as the user listed it."""

    location: Location
    name: str | None = None
    given: dict[str, int | str] = field(default_factory=dict)


def discover(sources: Sequence[Source], diagnostics: Diagnostics, scratch: Path) -> list[Process]:
    """Every process once, under a name of its own."""
    processes = [process for source in sources for process in _search(source, diagnostics)]
    taken: Counter[str] = Counter()
    named = []
    for process in {process.source: process for process in processes}.values():
        taken[process.name] += 1
        named.append(replace(process, name=f"{process.name}~{n}") if (n := taken[process.name]) > 1 else process)
    return named


def _search(source: Source, diagnostics: Diagnostics) -> list[Process]:
    folder = source.location
    if not folder.exists():
        raise UsageError(f"{folder}: there is no such file or folder. Check the path.")
    entries = list_files(folder, diagnostics, _LITTER.__contains__)
    if alone := bool(entries) and not entries[0].path:
        folder, entries = folder.parent, [entries[0]._replace(path=folder.name)]

    def classify(entry: Entry) -> str | None:
        location = folder / entry.path
        return kinds.classify(location.url, lambda: location.read(kinds.HEAD_BYTES) if entry.size else b"")

    with transfers() as pool:
        classes = map(classify, entries) if folder.local else pool.map(classify, entries)
        kind_of = {entry.path: kind for entry, kind in zip(entries, classes, strict=True) if kind}
    groups, strays = roots.group(kind_of)
    if strays:
        diagnostics.add(NOT_A_PROFILE("not profiler data, so not read", file=strays[0], count=len(strays)))
    entry_of = {entry.path: entry for entry in entries}
    processes = []
    for key in sorted(groups, key=_natural):
        root = posixpath.dirname(key) if key in entry_of else key
        files = tuple(
            InputFile(
                path[len(root) :].lstrip("/"), kind_of[path], kinds.FORM_OF.get(kind_of[path]), *entry_of[path][1:]
            )
            for path in sorted(groups[key], key=_natural)
        )
        where = source.location if alone else folder / key
        name = key if key and not alone else source.location.name
        if source.name:
            name = source.name if len(groups) == 1 else f"{source.name}/{name}"
        processes.append(Process(name, folder / root, str(where), files, source.given))
    return processes


def _natural(path: str) -> list[str]:
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path)]
