"""Tell, from outside, which window a process belongs to and whether it has finished writing."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from profetl.align.names import safe_name
from profetl.intake.inputs import Inputs
from profetl.intake.process import Process
from profetl.pipeline.inspect import peek
from profetl.readers.identity import world_size

_STAMP = re.compile(r"(?<!\d)(20\d{12})\d{0,3}(?!\d)")
_APART_S = 3600  # processes that start further apart than this are never of one window


@dataclass(frozen=True)
class Look:
    """What one look at a process showed."""

    process: Process
    is_finished: bool
    ranks: frozenset[int]
    world_size: int | None
    window: str | None
    start_s: float | None

    @property
    def workers(self) -> set[object]:
        """What no two processes of one window share. An unfinished one has no rank yet, but its folder has a pid."""
        folder = re.search(r"([^/]+)_20\d{15}_ascend_(pt|ms)$", self.process.source)
        return {*self.ranks, *([folder[1]] if folder else [])} or {None}


@dataclass(frozen=True)
class Window:
    name: str
    looks: Sequence[Look]

    @property
    def is_finished(self) -> bool:
        return all(look.is_finished for look in self.looks)

    @property
    def ranks(self) -> set[int]:
        return {rank for look in self.looks for rank in look.ranks}

    @property
    def world_size(self) -> int:
        return max(look.world_size or 0 for look in self.looks)

    @property
    def signature(self) -> str:
        files = sorted((look.process.source, repr(look.process.files)) for look in self.looks)
        return hashlib.sha256(repr(files).encode(errors="replace")).hexdigest()[:24]


def look_at(process: Process, earlier: Look | None, scratch: Path) -> Look:
    if earlier and earlier.process.files == process.files:
        return replace(earlier, process=process)
    is_finished = False
    with suppress(OSError):  # a vendor's parser deletes and rewrites files
        is_finished = _is_finished(process)
    cards, _, problems = peek(process, scratch)
    facts = [cards.facts | card.facts for card in cards.devices]
    start_s = (facts[0].get("session_start_ns") or 0) // 10**9 or None
    if stamps := _STAMP.findall(process.source):
        with suppress(ValueError):  # the folder's stamp comes first, as it is there before any file
            start_s = datetime.strptime(stamps[-1], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    ranks = frozenset(fact["rank"] for fact in facts if fact.get("rank") is not None)
    window = process.given.get("capture") or facts[0].get("profile_window")
    with TemporaryDirectory(dir=scratch) as staging:
        size = facts[0].get("world_size") or world_size(Inputs(process, Path(staging)))
    return Look(process, is_finished and not problems, ranks, size, window and str(window), start_s)


def group_windows(looks: Sequence[Look], named: Mapping[str, str]) -> list[Window]:
    """`named` gives the window of each source that was converted before; a window keeps its name as it grows."""
    by_name: dict[str | None, list[Look]] = defaultdict(list)
    for look in sorted(looks, key=lambda look: look.start_s or 0):
        by_name[look.window].append(look)
    windows: dict[str, list[Look]] = {}
    for given, members in by_name.items():
        for run in _split_in_time(members, may_repeat=given is not None):
            known = next((named[look.process.source] for look in run if look.process.source in named), None)
            start = datetime.fromtimestamp(run[0].start_s or 0, UTC)
            name = stem = safe_name(given or f"{start:%Y%m%dT%H%M%S}")
            number = 1
            while not known and (name in windows or name in named.values()):
                name = f"{stem}-{(number := number + 1)}"
            windows.setdefault(known or name, []).extend(run)
    return [Window(name, members) for name, members in windows.items()]


def _split_in_time(looks: Sequence[Look], *, may_repeat: bool) -> list[list[Look]]:
    """When a worker appears again a new window has begun: at the longest pause since its last appearance."""
    runs: list[list[Look]] = [[]]
    for look in looks:
        run = [*runs.pop(), look]
        pauses = [(b.start_s or 0) - (a.start_s or 0) for a, b in pairwise(run)]
        repeats = [
            at for at, other in enumerate(run[:-1]) if other.workers & look.workers - ({None} if may_repeat else set())
        ]
        if repeats:
            cut = max(range(len(pauses) - 1, repeats[-1] - 1, -1), key=pauses.__getitem__) + 1
        else:
            cut = len(pauses) if pauses and pauses[-1] > _APART_S and not may_repeat else 0
        runs += [run[:cut], run[cut:]] if cut else [run]
    return runs


def _is_finished(process: Process) -> bool:
    """By the signs that the collector and the frameworks leave, and by how an exported JSON file ends."""
    paths = {file.path: file for file in process.files}
    started = {file.folder for file in process.of_kind("start_info", "info", "host_start")}
    started |= {file.folder.removesuffix("data").rstrip("/") for file in process.of_kind("raw_slice")}
    if not process.forms or started - {file.folder for file in process.of_kind("end_info")}:
        return False
    if re.search(r"_ascend_(pt|ms)$", process.source) and not process.of_kind("profiler_info"):
        return False
    if process.of_kind("raw_done"):
        for file in process.of_kind("raw_slice"):
            done = paths.get(f"{file.path}.done")
            size = done and re.search(rb"filesize:\s*(\d+)", (process.root / done.path).read())
            if not size or int(size[1]) > file.size:
                return False
    for file in process.of_kind("trace", "communication", "communication_matrix", "profiler_info", "end_info"):
        tail = (process.root / file.path).read(64, max(file.size - 64, 0)) if file.size else b""
        ending = b"]" if file.kind == "trace" and (process.root / file.path).read(1) == b"[" else (b"]", b"}")
        if not file.path.endswith(".gz") and not tail.rstrip().endswith(ending):
            return False
    return True
