"""What becomes of the cards that an earlier run published, when their input no longer gives them.

    the process is ...                                    without --keep    with it
    read again, here or at a new place                    replaced          replaced
    gone from a readable folder, or no longer listed      dropped           kept
    there, but has lost files or is damaged               replaced          kept
    in a listed input that is now empty or missing        unreachable       kept
    behind a dangling link, or met a read error           unreachable       unreachable

Unreachable cards are kept too, but they make the run incomplete. `watch` also keeps a card that has lost files.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from profetl.dataset import read_result
from profetl.dataset.read_result import ReadResult
from profetl.dataset.reader import Store
from profetl.dataset.recovering import recover
from profetl.diagnostics import Code, Diagnostic, Diagnostics, valid_text
from profetl.errors import ProfetlError
from profetl.inputs.process import Process
from profetl.pipeline.job import Job
from profetl.pipeline.workspace import Workspace
from profetl.storage.listing import list_files
from profetl.storage.location import Location

UNREACHABLE = Code(
    "input.unreachable",
    "error",
    "An input that had cards is now empty, missing or unreadable, so its cards stay as they were published.",
    "Mount or mend it, and run again. To drop its cards, stop listing it; to let them outlive it, use `--keep`.",
)
KEPT = Code(
    "card.kept",
    "info",
    "A card stays as it was published, though its input is gone (`--keep`) or has lost files (`--keep`, `watch`).",
    "Nothing. It is still aligned with the others, but it cannot follow a new `--from`, `--step-marker` or reader.",
)
DROPPED = Code(
    "card.dropped",
    "warning",
    "A card's input is gone from a readable folder, or is no longer listed, so the card has left the dataset.",
    "Nothing, if that was meant. With `--keep`, cards outlive their inputs.",
)

# The findings that every run makes anew, across cards or here.
_MADE_ANEW = ("align.", "capture.", KEPT.name)
_STATUSES = ("ok", "partial", "failed")
_SAME_RECORDING = ("rank", "host", "device", "start_ns", "end_ns")
_COLUMNS = ("card", "name", "host_card", "source", "status", "clock", *_SAME_RECORDING)


@dataclass(frozen=True)
class _Cards:
    """One process's rows of `cards`, in recorded time."""

    rows: list[dict[str, Any]]
    input_files: int | None
    was_disturbed: bool

    @property
    def name(self) -> str:
        return str(self.rows[0]["name"])

    @property
    def ids(self) -> set[int]:
        return {row["card"] for row in self.rows}

    @cached_property
    def source(self) -> Location:
        """With the bytes of a name that is not UTF-8 put back."""
        spelt = self.rows[0]["source"] or ""
        return Location(re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), spelt))

    @cached_property
    def place(self) -> str:
        return self.source.resolved().url

    @property
    def status(self) -> str:
        return str(max((row["status"] for row in self.rows), key=_STATUSES.index))

    @property
    def recordings(self) -> set[tuple[Any, ...]]:
        """What tells the same data at another place."""
        dated = (row for row in self.rows if row["clock"] != "simulated" and row["start_ns"] is not None)
        return {tuple(row[name] for name in _SAME_RECORDING) for row in dated}

    @property
    def span(self) -> tuple[int, int] | None:
        ends = [row[name] for row in self.rows for name in ("start_ns", "end_ns") if row[name] is not None]
        return (min(ends), max(ends)) if ends else None

    def is_remnant_of(self, old: "_Cards") -> bool:
        """Whether this is the same recording, with less of it. After a new read error it is taken to be."""
        if self.was_disturbed and not old.was_disturbed and old.status != "failed":
            return True
        if self.span and old.span and (self.span[0] > old.span[1] or self.span[1] < old.span[0]):
            return False
        is_worse = _STATUSES.index(self.status) - _STATUSES.index(old.status)
        return is_worse > 0 or (is_worse == 0 and (self.input_files or 0) < (old.input_files or 0))

    def lies_in(self, listed: Location) -> bool:
        """In a file, a folder, an archive or what a glob matches."""
        source, pattern = valid_text(str(self.source)), valid_text(str(listed))
        if source == pattern or source.startswith((f"{pattern}/", f"{pattern}#")):
            return True
        return (
            fnmatchcase(source, pattern)
            or fnmatchcase(source, f"{pattern}/*")
            or listed.relative(self.source) is not None
        )


class Keeper:
    """Follows one run: `misses` during discovery, `named_apart` before reading, and `settle` after it."""

    def __init__(self, job: Job, workspace: Workspace) -> None:
        self._job, self._workspace = job, workspace
        self._empty: list[Location] = []
        self._faults: dict[str, str] = {}  # why a process cannot be read as it was, by its place
        self.unreachable: list[str] = []
        self.dropped: list[Diagnostic] = []

    def misses(self, listed: Location, fault: str | None) -> bool:
        """Note an input that gives nothing, because of `fault` or as it is empty. Returns whether it had cards."""
        held = [old for old in self._published if old.lies_in(listed)]
        if held:
            self._empty.append(listed)
        self._faults |= {old.place: fault for old in held if fault}
        return bool(held)

    def named_apart(self, processes: Sequence[Process]) -> list[Process]:
        """A card's id comes from its name, so no process may take the name of another that is being kept."""
        for archive in {process.archive for process in processes if process.archive and process.findings}:
            inside = (old for old in self._published if old.lies_in(Location(archive.shown_as)))
            self._faults |= {old.place: "its archive is damaged or unreadable" for old in inside}
        places = {process.place for process in processes}
        owners: dict[str, str] = {}
        for old in self._published:
            is_at_risk = old.place not in places and (self._is_missed(old) or self._obstacle(old))
            if self._job.keep or is_at_risk or old.place in self._faults:
                names = [row["name"] for row in old.rows]
                owners |= dict.fromkeys([*names, *(re.sub(r"#\d+$", "", name) for name in names)], old.place)
        taken, named = {process.name for process in processes}, []
        for process in processes:
            name, number = process.name, 1
            while owners.get(name, process.place) != process.place or (number > 1 and name in taken):
                number += 1
                name = f"{process.name}~{number}"
            taken.add(name)
            named.append(replace(process, name=name))
        return named

    def settle(self, read_results: Sequence[ReadResult], findings: Diagnostics) -> list[ReadResult]:
        """The results to publish: those that were read, less any that a kept card beats, and the kept cards."""
        fresh = [
            _Cards(read_result.gather([it], "cards").select(_COLUMNS).to_pylist(), it.input_files, it.was_disturbed)
            for it in read_results
        ]
        self._check_nothing_unknown_is_lost(fresh)
        position = {new.place: at for at, new in enumerate(fresh)}
        old_places = {old.place for old in self._published}
        moved = {key: at for at, new in enumerate(fresh) if new.place not in old_places for key in new.recordings}
        kept: list[_Cards] = []
        beaten = set()
        for old in self._published:
            at = position.get(old.place, next((moved[key] for key in old.recordings if key in moved), None))
            if at is not None and not fresh[at].is_remnant_of(old):
                continue
            if finding := self._reason_to_keep(old, None if at is None else read_results[at]):
                findings.add(finding)
                kept.append(old)
                beaten.add(at)
                self.unreachable += [row["name"] for row in old.rows if finding.code == UNREACHABLE.name]
            elif at is None:
                self.dropped += [
                    DROPPED(f"{it['name']} was dropped with its input", file=it["source"]) for it in old.rows
                ]
        if self.unreachable and self._job.strict:
            first = next(finding for finding in findings if finding.code == UNREACHABLE.name)
            raise ProfetlError(f"{first}\n--strict is set, so nothing was published.")
        results = [result for at, result in enumerate(read_results) if at not in beaten]
        return [*results, self._recovered(kept, results)] if kept else results

    def _reason_to_keep(self, old: _Cards, new: ReadResult | None) -> Diagnostic | None:
        fault = self._faults.get(old.place) or self._obstacle(old)
        if not fault and new and new.was_disturbed:
            fault = next((str(it).rstrip(".") for it in new.diagnostics if it.severity == "error"), "a read failed")
        is_wanted = self._job.keep or (self._job.is_window and new is not None)
        if not fault and is_wanted and old.status != "failed":
            state = "has lost data" if new else "is gone"
            return KEPT(f"its input {state}, so it stays as it was published", card=old.rows[0]["host_card"])
        if not fault and not self._job.keep and self._is_missed(old):
            fault = "the input that held it is now empty or missing"
        if not fault:
            return None
        return UNREACHABLE(f"{fault}. {old.name} stays as it was published", file=str(old.source))

    def _is_missed(self, old: _Cards) -> bool:
        return any(map(old.lies_in, self._empty))

    def _obstacle(self, old: _Cards) -> str | None:
        """A bucket has no links, and one that refuses a listing stops the run."""
        path = old.source.local
        obstacle = path and _obstacle(path)
        return obstacle if obstacle and any(old.lies_in(spec.location) for spec in self._job.inputs) else None

    @cached_property
    def _store(self) -> Store:
        return Store(self._job.output, self._workspace.previous)

    @cached_property
    def _is_unknown(self) -> bool:
        """Whether there are published cards, but the table that says where they came from is damaged."""
        previous = self._workspace.previous
        return previous is not None and not all(map(self._workspace.is_whole, previous.files("cards")))

    @cached_property
    def _published(self) -> list[_Cards]:
        if not self._workspace.previous or self._is_unknown:
            return []
        entries = {entry.card: entry for entry in self._store.manifest.cards}
        by_host = defaultdict(list)
        for row in self._store.read("cards", _COLUMNS).to_pylist():
            times = {
                name: row[name] + entries[row["card"]].offset_ns
                for name in ("start_ns", "end_ns")
                if row[name] is not None
            }
            by_host[row["host_card"] or row["card"]].append(row | times)
        firsts = [(rows, entries[rows[0]["card"]]) for rows in by_host.values()]
        return [_Cards(rows, entry.input_files, entry.was_disturbed) for rows, entry in firsts]

    def _check_nothing_unknown_is_lost(self, fresh: Sequence[_Cards]) -> None:
        if self._is_unknown:
            found = {card for new in fresh if new.status != "failed" for card in new.ids}
            for card in self._store.manifest.cards:
                if card.card not in found and card.status != "failed":
                    raise self._cannot_rebuild(self._store.files("cards")[0], card.name)

    def _recovered(self, kept: Sequence[_Cards], others: Collection[ReadResult]) -> ReadResult:
        names = {row["card"]: row["name"] for old in kept for row in old.rows}
        if clashes := names.keys() & {card for result in others for card in result.cards}:
            raise ProfetlError(
                f"{names[min(clashes)]}: this card could not be read again, and another input now has its name."
                " Nothing was published. Run again, or give the inputs names in a pipeline file."
            )
        for table, files in self._store.manifest.tables.items():
            for file in files:
                is_needed = table in (*read_result.SUMMARISED, "diagnostics") and not file.segments
                held = names if is_needed else names.keys() & {segment.card for segment in file.segments}
                if held and file.rows and not self._workspace.is_whole(file):
                    raise self._cannot_rebuild(self._job.output / file.path, names[min(held)])
        given = set(read_result.gather(others, "cards")["capture"].drop_null().to_pylist())
        return recover(self._store, names.keys(), given, _MADE_ANEW)

    @staticmethod
    def _cannot_rebuild(file: Location, card: str) -> ProfetlError:
        return ProfetlError(
            f"{file}: this file is missing or damaged, and the input of {card} is not there to rebuild it."
            " Nothing was changed. Restore the file or the input, or convert into an empty folder."
        )


def _obstacle(path: Path) -> str | None:
    """What keeps a local file or folder from being read. None if nothing does, or if it is plainly gone."""
    try:
        for step in (*reversed(path.parents), path):
            if step.is_symlink() and not step.exists():
                return f"the link {step} leads nowhere"
            if not step.exists():
                return None
            if step.is_file():
                Location(str(step)).read(1)
                return None
        os.listdir(path.parent)  # noqa: PTH208  a folder may let us through, but not list itself
        skipped = Diagnostics()
        for file in list_files(folder := Location(str(path)), skipped, lambda _: False):
            (folder / file.path).read(1)
        return next(map(str, skipped), None)
    except OSError as error:
        return f"{error.filename or path} cannot be read ({error.strerror})"
