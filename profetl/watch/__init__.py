"""Convert each profiling window of a running job once, when all its ranks have finished writing.

Each poll takes a snapshot of every process, and groups the snapshots into windows. A window is pending if it is new or
has grown since it was converted. It is due once no file changed between two polls, and it is either complete or has not
changed for `wait_s`.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from profetl import progress
from profetl.dataset import manifest
from profetl.dataset.reader import Store
from profetl.diagnostics import Code, Diagnostic, Diagnostics, valid_text
from profetl.errors import ProfetlError, UsageError
from profetl.inputs.discover import ArchiveCache
from profetl.pipeline.convert import convert_window
from profetl.pipeline.discovery import discover, nothing_found
from profetl.pipeline.job import Job
from profetl.pipeline.workspace import names_in, scratch_folder
from profetl.storage.failures import explanation
from profetl.storage.lease import Lease
from profetl.watch.snapshot import ProcessSnapshot, take_snapshot
from profetl.watch.windows import Window, group_windows

GAVE_UP = Code(
    "watch.gave_up",
    "warning",
    "A window stopped changing for `wait_s` while ranks were missing or unfinished, so what there was is converted.",
    "Look at the named ranks. If their data still arrives, `watch` adds it.",
)
_STATE = ".watch.json"


class _Done(msgspec.Struct):
    """A window as it was converted."""

    amounts: dict[str, dict[str, int]]  # `ProcessSnapshot.amounts`, by source
    ranks: list[int]
    signature: str
    was_complete: bool

    def is_being_cleared(self, snapshots: Mapping[str, ProcessSnapshot]) -> bool:
        """Whether one of its processes has been deleted from the inputs."""
        return not self.amounts.keys() <= snapshots.keys()

    def is_outgrown_by(self, window: Window) -> bool:
        """Whether the window has data that its dataset lacks.

        Files that shrink or vanish are being cleaned up, and exports that the vendor's parser adds to complete raw data
        repeat what was read. Neither is a reason to convert again.
        """
        now = _amounts(window)
        if now.keys() != self.amounts.keys():
            return True
        changes = [now[at].get(form, 0) - amount for at, was in self.amounts.items() for form, amount in was.items()]
        if max(changes, default=0) > 0:
            return True
        return not self.was_complete and window.signature != self.signature and not any(changes)


class Watcher:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._done: dict[str, _Done] = {}
        self._snapshots: dict[str, ProcessSnapshot] = {}
        self._archives = ArchiveCache()
        self._seen: dict[str, tuple[str, float]] = {}  # a window's signature, and since when it has had it
        self._retry_at: dict[tuple[str, str], float] = {}  # by a window's name and signature
        self._logged: set[Diagnostic] = set()
        self._last_error = ""

    def run(self, *, once: bool = False) -> Iterator[Store]:
        """Each dataset as it is written. With `once`, the last error is raised at the end."""
        output = self._job.output
        if (names := names_in(output)) and _STATE not in names:
            raise UsageError(f"{output}: this folder holds something other than watched windows. Choose a new one.")
        with Lease(output), scratch_folder(self._job.scratch, output) as scratch:
            self._done = self._load() if names else {}
            self._save()
            while True:
                with scratch_folder(str(scratch)) as folder:
                    pending = self._pending(folder)
                    due = [window for window in pending if self._is_due(window)]
                    yield from filter(None, map(self._convert, due))
                if once and len(due) == len(pending):
                    break
                time.sleep(self._job.watch.poll_s)
        if not self._snapshots and not self._done and not self._last_error:
            raise nothing_found(self._job.inputs)
        if self._last_error:
            raise ProfetlError(self._last_error)

    def _pending(self, scratch: Path) -> list[Window]:
        try:
            self._poll(scratch)
        except Exception as error:  # the store may be down
            self._report(explanation(error))
            return []
        named = {source: name for name, done in self._done.items() for source in done.amounts}
        # Once the deletion of a converted window has begun, its remaining processes must not form a window again.
        cleared = {name for name, done in self._done.items() if done.is_being_cleared(self._snapshots)}
        snapshots = [snapshot for source, snapshot in self._snapshots.items() if named.get(source) not in cleared]
        return list(filter(self._needs_converting, group_windows(snapshots, named)))

    def _poll(self, scratch: Path) -> None:
        """List the inputs, and take a snapshot of each process."""
        findings = Diagnostics()
        self._archives = ArchiveCache(self._archives.earlier | self._archives.met)
        inputs = [replace(source, may_be_absent=True) for source in self._job.inputs]
        processes = discover(inputs, findings, scratch, self._job.output, self._archives)
        self._archives.earlier.clear()
        warnings = [finding for finding in findings if finding.severity != "info"]
        progress.log_diagnostics(finding for finding in warnings if finding not in self._logged)
        self._logged = set(warnings)
        by_source = {valid_text(process.source): process for process in processes}
        self._snapshots = {
            source: take_snapshot(it, self._snapshots.get(source), scratch) for source, it in by_source.items()
        }

    def _needs_converting(self, window: Window) -> bool:
        if time.monotonic() < self._retry_at.get((window.name, window.signature), 0):
            return False
        return window.name not in self._done or self._done[window.name].is_outgrown_by(window)

    def _is_due(self, window: Window) -> bool:
        signature, since = self._seen.get(window.name, ("", 0.0))
        if signature != window.signature:
            self._seen[window.name] = window.signature, time.monotonic()
            return False
        return self._is_complete(window) or time.monotonic() - since >= self._job.watch.wait_s

    def _is_complete(self, window: Window) -> bool:
        """With no world size, only an earlier window can say how many processes to expect."""
        if any(snapshot.may_lack_files for snapshot in window.snapshots):
            return False
        sizes = [len(done.amounts) for done in self._done.values()]
        if not window.world_size:
            if not sizes:
                return False
            if not window.ranks and len(window.snapshots) < max(sizes):
                return False
        return window.is_finished and not self._missing(window)

    def _missing(self, window: Window) -> list[int]:
        """The expected ranks are those of the world size, else of earlier windows, else those below the highest."""
        earlier = {rank for done in self._done.values() for rank in done.ranks}
        expected = set(range(window.world_size)) or earlier or set(range(max(window.ranks, default=0)))
        return sorted(expected - window.ranks)

    def _convert(self, window: Window) -> Store | None:
        findings, missing = Diagnostics(), self._missing(window)
        unfinished = [snapshot.process.name for snapshot in window.snapshots if not snapshot.is_finished]
        waited = f"after {self._job.watch.wait_s:g} s with no change"
        if missing:
            findings.add(GAVE_UP(f"{waited}, these ranks are missing: {', '.join(map(str, missing))}"))
        if unfinished:
            findings.add(GAVE_UP(f"{waited}, these are unfinished: {', '.join(unfinished)}"))
        job = msgspec.structs.replace(self._job, output=self._job.output / window.name)
        processes = [replace(it.process, given=it.process.given | {"capture": window.name}) for it in window.snapshots]
        try:
            if window.name not in self._done:
                _check_is_unused(job, window.name)
            store = convert_window(job, processes, findings)
            is_complete = not unfinished and all(card.status == "ok" for card in store.manifest.cards)
            self._done[window.name] = _Done(_amounts(window), sorted(window.ranks), window.signature, is_complete)
            self._save()
        except Exception as error:
            self._retry_at[window.name, window.signature] = time.monotonic() + self._job.watch.wait_s
            self._report(f"{window.name}: {explanation(error)}")
            return None
        cards = len(store.manifest.cards)
        facts = {"window": window.name, "cards": cards, "missing_ranks": missing, "output": str(job.output)}
        progress.log_event("window", f"converted {window.name} (cards: {cards})", logging.INFO, **facts)
        return store

    def _load(self) -> dict[str, _Done]:
        file = self._job.output / _STATE
        try:
            return msgspec.json.decode(file.read(), type=dict[str, _Done])
        except msgspec.DecodeError as error:
            raise ProfetlError(f"{file}: it is damaged ({error}). Write {{}} into it, to look at all anew.") from None

    def _save(self) -> None:
        (self._job.output / _STATE).write(msgspec.json.encode(self._done))

    def _report(self, error: str) -> None:
        if error != self._last_error:
            progress.log_event("error", error, logging.ERROR)
        self._last_error = error


def _check_is_unused(job: Job, window: str) -> None:
    """Refuse a dataset in a new window's place, unless a watcher wrote it and was killed before it could note that."""
    if listing := manifest.load(job.output):
        captures = {card.capture for card in listing.cards}
        if captures != {window} or listing.settings.get("inputs") != job.settings()["inputs"]:
            raise UsageError(f"{job.output}: this dataset is not of this window, and would be replaced. Move it.")


def _amounts(window: Window) -> dict[str, dict[str, int]]:
    return {snapshot.source: snapshot.amounts for snapshot in window.snapshots}
