"""Search one file, folder or archive."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from profetl import limits
from profetl.diagnostics import Code, Diagnostics
from profetl.errors import InputError
from profetl.formats.natural_order import in_natural_order
from profetl.inputs.candidate import Candidate
from profetl.inputs.discover.archive_cache import ArchiveCache, Contents, Member
from profetl.inputs.discover.recognise import Claim, Recogniser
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

_DATASET = re.compile(r"(.*/|)(parquet/cards/part-|\.work/started$)")


class Search:
    def __init__(
        self,
        recogniser: Recogniser,
        diagnostics: Diagnostics,
        scratch: Path,
        output: Location | None,
        cache: ArchiveCache,
    ) -> None:
        self._recogniser = recogniser
        self._diagnostics = diagnostics
        self._scratch = scratch
        self._output = output
        self._cache = cache

    def below(self, location: Location) -> list[Process]:
        """The processes there, named by their path below it."""
        if self._output and self._output.relative(location) is not None:
            return []
        entries = list_files(location, self._diagnostics, self._recogniser.is_litter)
        is_folder = not entries or bool(entries[0].path)
        if is_folder:
            return self.among(entries, location, str(location), 0)
        file = entries[0]._replace(path=location.name)
        if archives.SUFFIX.search(file.path):
            return self._in_archives([(location, str(location), file)], 1)[0]
        entries = [file]
        for name in sorted(self._recogniser.companions(file.path)):
            if (companion := location.parent / name).exists():
                entries += [entry._replace(path=name) for entry in list_files(companion, self._diagnostics, bool)]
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

        def classify(entry: Entry) -> Claim | None:
            return self._recogniser.classify(Candidate(folder / entry.path, entry.size))

        answers = map(classify, entry_of.values()) if folder.local else at_once(classify, entry_of.values())
        claims = {path: claim for path, claim in zip(entry_of, answers, strict=True) if claim}
        groups, strays = self._recogniser.group({path: claim.kind for path, claim in claims.items()}, folder.name)
        if strays:
            first = f"{shown_as}/{strays[0]}"
            self._diagnostics.add(NOT_A_PROFILE("not profiler data, so not read", file=first, count=len(strays)))
        processes = []
        for key, paths in groups.items():
            root = posixpath.dirname(key) if key in entry_of else key
            files = []
            for path in sorted(paths, key=in_natural_order):
                claim, entry = claims[path], entry_of[path]
                inside = path[len(root) :].lstrip("/")
                files.append(InputFile(inside, claim.kind, claim.form, entry.size, entry.stamp, claim.parts))
            processes.append(Process(key, folder / root, f"{shown_as}/{key}".rstrip("/"), tuple(files)))

        places = [(folder / entry.path, f"{shown_as}/{entry.path}", entry) for entry in packed]
        for entry, found in zip(packed, self._in_archives(places, depth + 1), strict=True):
            processes += [replace(process, name=f"{entry.path}/{process.name}".rstrip("/")) for process in found]
        return sorted(processes, key=lambda process: in_natural_order(process.name))

    def _in_archives(self, places: list[tuple[Location, str, Entry]], depth: int) -> list[list[Process]]:
        packed = [Archive(at, shown_as, f"{file.size} {file.stamp}", self._scratch) for at, shown_as, file in places]

        def contents_of(archive: Archive) -> Contents:
            key = f"{archive.key}-{self._recogniser.key}"  # a new reader may know more of its files
            return self._cache.contents(key, lambda: _unpack(archive, self._recogniser, depth))

        held = at_once(contents_of, packed)
        self._diagnostics.extend(finding for contents in held for finding in contents.findings)
        return [[_process(it, member) for member in found.members] for it, found in zip(packed, held, strict=True)]


def fetch(processes: Iterable[Process]) -> None:
    """Unpack those of the processes' archives that the search knew from its cache."""
    wanted = {process.archive.key: process.archive for process in processes if process.archive}
    no_forms = Recogniser([])  # the processes are known, so only archives inside archives are looked for
    at_once(lambda archive: archive.folder.exists() or _unpack(archive, no_forms, 1), wanted.values())


def _unpack(archive: Archive, recogniser: Recogniser, depth: int) -> Contents:
    """Damage to an archive may have cost any card in it a file, so each of them gets that finding."""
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
    search = Search(recogniser, diagnostics, folder, None, ArchiveCache())
    members = [
        Member(
            process.name,
            Path(process.root.url).relative_to(folder).as_posix(),
            process.files,
            process.findings + damage,
        )
        for process in search.among(without_folders(entries, root, recogniser.is_litter), root, shown_as, depth)
    ]
    if damage and not members:  # it becomes a failed card, so that the loss shows
        members = [Member("", "files", (), damage)]
    return Contents(members, list(diagnostics))


def _process(archive: Archive, member: Member) -> Process:
    root, source = Location(str(archive.folder / member.root)), f"{archive.shown_as}/{member.name}".rstrip("/")
    return Process(member.name, root, source, member.files, findings=member.damage, archive=archive)
