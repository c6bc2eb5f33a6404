"""Convert each profiling window of a running job once, when all its ranks have finished writing."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from profetl import progress
from profetl.dataset import manifest
from profetl.diagnostics import Code, Diagnostics
from profetl.discover import discover
from profetl.errors import ProfetlError, UsageError
from profetl.intake.process import Process
from profetl.pipeline.convert import convert
from profetl.pipeline.job import Job
from profetl.pipeline.windows import Look, Window, group_windows, look_at
from profetl.pipeline.workspace import scratch_folder
from profetl.storage import lease
from profetl.storage.failures import explanation
from profetl.storage.lease import Lease
from profetl.storage.location import Location

GAVE_UP = Code(
    "watch.gave_up",
    "warning",
    "A window stopped changing for `wait_s` while ranks were missing or unfinished, so what there was is converted.",
    "Look at the named ranks. If their data still arrives, `watch` adds it.",
)
_STATE = ".watch.json"


class _Done(msgspec.Struct):
    sources: list[str]
    ranks: list[int]
    signature: str
    was_complete: bool


class Watcher:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._done: dict[str, _Done] = {}
        self._looks: dict[str, Look] = {}
        self._seen: dict[str, tuple[str, float]] = {}  # a window's signature, and since when it has had it
        self._retry_at: dict[tuple[str, str], float] = {}
        self._last_error = ""

    def run(self, *, once: bool = False) -> Iterator[Location]:
        """Each dataset as it is written. With `once`, the first error is raised at the end."""
        output = self._job.output
        names = set(output.children()) - {lease.NAME}
        if manifest.NAME in names or (names and _STATE not in names):
            raise UsageError(f"{output}: this folder holds something else than watched windows. Choose a new one.")
        with Lease(output), scratch_folder(self._job.scratch, output) as scratch:
            if _STATE in names:
                self._done = msgspec.json.decode((output / _STATE).read(), type=dict[str, _Done])
            self._save()
            while True:
                pending: list[Window] = []
                with scratch_folder(str(scratch)) as folder:
                    try:
                        pending = self._pending(folder)
                    except Exception as error:  # the job may not have made its folder yet, or the store is down
                        self._report(explanation(error))
                    for window in [window for window in pending if self._is_due(window)]:
                        pending.remove(window)
                        yield from self._convert(window)
                if once and not pending:
                    break
                time.sleep(self._job.watch.poll_s)
        if once and self._last_error:
            raise ProfetlError(self._last_error)

    def _pending(self, scratch: Path) -> list[Window]:
        processes = discover(self._job.inputs, Diagnostics(), scratch, self._job.output)
        self._looks = {p.source: look_at(p, self._looks.get(p.source), scratch) for p in processes}
        named = {source: name for name, done in self._done.items() for source in done.sources}
        return [window for window in group_windows(list(self._looks.values()), named) if self._has_news(window)]

    def _has_news(self, window: Window) -> bool:
        if time.monotonic() < self._retry_at.get((window.name, window.signature), 0):
            return False
        if not (done := self._done.get(window.name)):
            return True
        sources = {look.process.source for look in window.looks}
        if not sources >= set(done.sources):
            return False  # its inputs are being cleared away, and its dataset must outlive them
        return sources != set(done.sources) or (not done.was_complete and window.signature != done.signature)

    def _is_due(self, window: Window) -> bool:
        signature, since = self._seen.get(window.name, ("", 0.0))
        if signature != window.signature:
            self._seen[window.name] = window.signature, time.monotonic()
            return False
        is_whole = self._missing(window) == [] and window.is_finished
        return is_whole or time.monotonic() - since >= self._job.watch.wait_s

    def _missing(self, window: Window) -> list[int] | None:
        """None if nothing says how many ranks to expect: neither the job's own files nor an earlier window."""
        earlier = {rank for done in self._done.values() for rank in done.ranks}
        expected = set(range(window.world_size)) if window.world_size else earlier
        if not expected and not self._done:
            return None
        return sorted((expected or set(range(max(window.ranks, default=0)))) - window.ranks)

    def _convert(self, window: Window) -> Iterator[Location]:
        findings, missing = Diagnostics(), self._missing(window) or []
        unfinished = [look.process.name for look in window.looks if not look.is_finished]
        waited = f"after {self._job.watch.wait_s:g} s with no change"
        if missing:
            findings.add(GAVE_UP(f"{waited}, these ranks are missing: {', '.join(map(str, missing))}"))
        if unfinished:
            findings.add(GAVE_UP(f"{waited}, these are unfinished: {', '.join(unfinished)}"))
        job = replace(self._job, output=self._job.output / window.name)
        processes: list[Process] = [
            replace(look.process, given=look.process.given | {"capture": window.name}) for look in window.looks
        ]
        try:
            store = convert(job, processes, findings)
            is_complete = not unfinished and all(card.status == "ok" for card in store.manifest.cards)
            sources = [process.source for process in processes]
            self._done[window.name] = _Done(sources, sorted(window.ranks), window.signature, is_complete)
            self._save()
        except Exception as error:
            self._retry_at[window.name, window.signature] = time.monotonic() + self._job.watch.wait_s
            self._report(f"{window.name}: {explanation(error)}")
            return
        cards = len(store.manifest.cards)
        facts = {"window": window.name, "cards": cards, "missing_ranks": missing, "output": str(job.output)}
        progress.say("window", f"converted {window.name} (cards: {cards})", logging.INFO, **facts)
        yield job.output

    def _save(self) -> None:
        (self._job.output / _STATE).write(msgspec.json.encode(self._done))

    def _report(self, error: str) -> None:
        if error != self._last_error:
            progress.say("error", error, logging.ERROR)
        self._last_error = error
