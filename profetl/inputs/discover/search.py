"""Search one file, folder or archive."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from profetl import limits
from profetl.diagnostics import Code, Diagnostics
from profetl.errors import InputError
from profetl.inputs.discover import kinds, roots
from profetl.inputs.discover.archive_cache import ArchiveCache, Contents, Member
from profetl.inputs.process import Archive, InputFile, Process
from profetl.storage import archives
from profetl.storage.listing import Entry, list_files, without_folders
from profetl.storage.location import Location, at_once

NOT_A_PROFILE = Code(
    "input.not_a_profile",
    "info",
    "Files below an input are no profiler data that profetl knows.",
    "Nothing, unless they are profiles: then restore the vendor's file and folder names.",
)
DATASET = Code(
    "input.dataset",
    "info",
    "A folder below an input is the output of another profetl run, so it is not searched.",
    "Nothing. To convert its `insight` folder, list that folder as an input.",
)

# The folders that the vendor's parsers, viewers and operating systems leave behind, and profetl's own scratch.
_LITTER = re.compile(
    r"/(__MACOSX|\.git|\.venv|mindstudio_profiler_log|cluster_analysis_output|(host|device_\d+|PROF_[^/]*)/sqlite"
    r"|profetl-[0-9a-f]{12}-\w+)$"
)
_DATASET = re.compile(r"(.*/|)(parquet/cards/part-|\.work/started$)")


class Search:
    def __init__(self, diagnostics: Diagnostics, scratch: Path, output: Location | None, index: ArchiveCache) -> None:
        self._diagnostics = diagnostics
        self._scratch = scratch
        self._output = output
        self._index = index

    def below(self, location: Location) -> list[Process]:
        """The processes there, named by their path below it."""
        if self._output and self._output.relative(location) is not None:
            return []
        entries = list_files(location, self._diagnostics, _is_litter)
        if not entries or entries[0].path:
            return self.among(entries, location, str(location), 0)
        file = entries[0]._replace(path=location.name)
        if archives.SUFFIX.search(file.path):
            return self._in_archives([(location, str(location), file)], 1)[0]
        beside = location.parent / f"{file.path}-wal"  # a database is incomplete without its write-ahead log
        log = list_files(beside, self._diagnostics, bool) if file.path.endswith(".db") and beside.exists() else []
        entries = [file, *(entry._replace(path=beside.name) for entry in log)]
        found = self.among(entries, location.parent, str(location.parent), 0)
        return [replace(process, name="", source=str(location)) for process in found]

    def _without_datasets(self, entries: list[Entry], folder: Location, shown_as: str) -> list[Entry]:
        own = {f"{inside}/"} if self._output and (inside := folder.relative(self._output)) else set()
        others = {match[1] for entry in entries if (match := _DATASET.match(entry.path))}
        for other in sorted(other for other in others if not other.startswith(tuple(own))):
            where = f"{shown_as}/{other}"
            self._diagnostics.add(DATASET("this is a profetl dataset, so it was not searched", file=where))
        skipped = tuple(own | others)
        return [entry for entry in entries if not entry.path.startswith(skipped)]

    def among(self, entries: list[Entry], folder: Location, shown_as: str, depth: int) -> list[Process]:
        """The processes that these files of `folder` make up. `depth` counts the archives around them."""
        entries = self._without_datasets(entries, folder, shown_as)
        packed = [e for e in entries if archives.SUFFIX.search(e.path) and not re.search(r"(^|/)\._", e.path)]
        entry_of = {entry.path: entry for entry in entries}
        for entry in packed:
            del entry_of[entry.path]

        def classify(entry: Entry) -> str | None:
            return kinds.classify((folder / entry.path).path, lambda: _head(folder / entry.path, entry))

        classes = map(classify, entry_of.values()) if folder.local else at_once(classify, entry_of.values())
        kind_of = {path: kind for path, kind in zip(entry_of, classes, strict=True) if kind}
        groups, strays = roots.group(kind_of, folder.name)
        if strays:
            first = f"{shown_as}/{strays[0]}"
            self._diagnostics.add(NOT_A_PROFILE("not profiler data, so not read", file=first, count=len(strays)))
        processes = []
        for key, paths in groups.items():
            root = posixpath.dirname(key) if key in entry_of else key
            files = tuple(
                InputFile(
                    path[len(root) :].lstrip("/"), kind_of[path], kinds.FORM_OF.get(kind_of[path]), *entry_of[path][1:]
                )
                for path in sorted(paths, key=roots.natural)
            )
            processes.append(Process(key, folder / root, f"{shown_as}/{key}".rstrip("/"), files))

        places = [(folder / entry.path, f"{shown_as}/{entry.path}", entry) for entry in packed]
        for entry, found in zip(packed, self._in_archives(places, depth + 1), strict=True):
            processes += [replace(process, name=f"{entry.path}/{process.name}".rstrip("/")) for process in found]
        return sorted(processes, key=lambda process: roots.natural(process.name))

    def _in_archives(self, places: list[tuple[Location, str, Entry]], depth: int) -> list[list[Process]]:
        packed = [Archive(at, shown_as, f"{file.size} {file.stamp}", self._scratch) for at, shown_as, file in places]
        held = at_once(lambda archive: self._index.contents(archive.key, lambda: _unpack(archive, depth)), packed)
        self._diagnostics.extend(finding for contents in held for finding in contents.findings)
        return [[_process(it, member) for member in found.members] for it, found in zip(packed, held, strict=True)]


def fetch(processes: Iterable[Process]) -> None:
    """Unpack those of the processes' archives that the search knew from its index."""
    wanted = {process.archive.key: process.archive for process in processes if process.archive}
    at_once(lambda archive: archive.folder.exists() or _unpack(archive, 1), wanted.values())


def _unpack(archive: Archive, depth: int) -> Contents:
    """Damage to an archive may have cost any card in it a file, so each of them is told."""
    folder, shown_as = archive.folder, archive.shown_as
    path = archive.location.local or folder / "download"
    try:
        if depth > limits.MAX_ARCHIVE_NESTING:
            cause = f"archives are nested more than {limits.MAX_ARCHIVE_NESTING} deep"
            raise InputError(shown_as, cause, "Unpack it yourself and convert the result.")
        if not archive.location.local:
            archive.location.download(path)
        entries, findings = archives.unpack(path, shown_as, folder / "files")
    except InputError as refusal:
        Location(str(folder)).remove()
        entries, findings = [], [archives.REFUSED_WHOLE(f"{refusal.cause}. {refusal.remedy}", file=shown_as)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "download").unlink(missing_ok=True)
    damage = tuple(finding for finding in findings if finding.severity == "error")
    diagnostics, root = Diagnostics(), Location(str(folder / "files"))
    diagnostics.extend(finding for finding in findings if finding not in damage)
    search = Search(diagnostics, folder, None, ArchiveCache())
    members = [
        Member(
            process.name,
            Path(process.root.url).relative_to(folder).as_posix(),
            process.files,
            process.findings + damage,
        )
        for process in search.among(without_folders(entries, root, _is_litter), root, shown_as, depth)
    ]
    return Contents(members or [Member("", "files", (), damage)] * bool(damage), list(diagnostics))


def _process(archive: Archive, member: Member) -> Process:
    root, source = Location(str(archive.folder / member.root)), f"{archive.shown_as}/{member.name}".rstrip("/")
    return Process(member.name, root, source, member.files, findings=member.damage, archive=archive)


def _is_litter(folder: str) -> bool:
    return bool(_LITTER.search(folder))


def _head(location: Location, entry: Entry) -> bytes:
    try:
        head = location.read(kinds.HEAD_BYTES) if entry.size else b""
        if head.startswith(kinds.SQLITE) and head[100:101] == b"\x05":
            return head + _first_schema_page(location, head)
    except OSError:
        return b""  # then it is counted among the files that were not read
    return archives.unpacked_head(head, kinds.HEAD_BYTES)


def _first_schema_page(database: Location, head: bytes) -> bytes:
    """When the list of tables outgrows page 1, that page only points to others."""
    page_bytes, cells = int.from_bytes(head[16:18]) or 1, int.from_bytes(head[103:105])
    pointer = int.from_bytes(head[112:114]) if cells else 108
    return database.read(page_bytes, max(int.from_bytes(head[pointer : pointer + 4]) - 1, 0) * page_bytes)
