"""Tell, from outside, who a process is and whether it has finished writing."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from profetl.diagnostics import valid_text
from profetl.errors import StorageError
from profetl.inputs.discover import fetch
from profetl.inputs.discover.kinds import UNKNOWN
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.inspect import peek
from profetl.readers.identity.resolve import info_by_name, world_size

_STAMP = re.compile(r"(?<!\d)(20\d{12})\d{0,3}(?!\d)")
_FRAMEWORK_FOLDER = re.compile(r"(?:(.+)_20\d{15}|.*)_ascend_(?:pt|ms)")
_SIDE = re.compile(r"(?:.*/)?(?:host|device_\d+)(?=/)")
_JSON_KINDS = ("trace", "communication", "communication_matrix", "profiler_info", "profiler_metadata", "end_info")


@dataclass(frozen=True)
class ProcessSnapshot:
    """What one look at a process showed."""

    process: Process
    is_finished: bool
    ranks: frozenset[int]
    workers: frozenset[object]  # what no two processes of one window share
    world_size: int | None
    window: str | None
    label: str | None
    start_s: float  # 0 if it is unknown

    @property
    def source(self) -> str:
        return valid_text(self.process.source)

    @property
    def amounts(self) -> dict[str, int]:
        """The bytes of each form, and the number of files that describe the process, as a parser rewrites those."""
        amounts: Counter[str] = Counter()
        for file in self.process.files:
            if file.kind != UNKNOWN:
                amounts[file.form or "described"] += file.size if file.form else 1
        return dict(amounts)


def look_at(process: Process, earlier: ProcessSnapshot | None, scratch: Path) -> ProcessSnapshot:
    if earlier and (earlier.process.files, earlier.process.findings) == (process.files, process.findings):
        return replace(earlier, process=process)
    fetch([process])
    try:
        cards, _, problems = peek(process, scratch)
        infos = [cards.info_of(card) for card in cards.devices]
        with TemporaryDirectory(dir=scratch) as staging:
            size = infos[0].world_size or world_size(Inputs(process, Path(staging)))
        is_finished = not problems and _is_finished(process)
    except StorageError:
        raise
    except Exception:  # it is being written, or a vendor's parser deletes its files; converting it names the cause
        infos, size, is_finished = [info_by_name(process)], None, False
    ranks = frozenset(info.rank for info in infos if info.rank is not None)
    # An unfinished process has no rank yet, but a framework's folder has the pid. The collector alone gives neither.
    folder = _FRAMEWORK_FOLDER.fullmatch(_own_name(process))
    workers: set[object] = {*ranks, *filter(None, [folder and folder[1]])}
    workers = workers or {(info.host, info.device) for info in infos if info.device is not None}
    window = process.given.get("capture") or infos[0].profile_window
    start_s = _stamp_s(process) or (infos[0].session_start_ns or 0) // 10**9
    label = infos[0].label
    return ProcessSnapshot(
        process, is_finished, ranks, frozenset(workers), size, str(window) if window else None, label, start_s
    )


def _own_name(process: Process) -> str:
    return process.source.rpartition("/")[2]


def _stamp_s(process: Process) -> float | None:
    """The time in the folder's name, which is there before any file."""
    with suppress(IndexError, ValueError):
        return datetime.strptime(_STAMP.findall(_own_name(process))[-1], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    return None


def _is_finished(process: Process) -> bool:
    """By the signs that the collector and the frameworks leave. A copy may bring the files in any order."""
    lacks_info = _FRAMEWORK_FOLDER.fullmatch(_own_name(process)) and not process.of_kind("profiler_info")
    if not process.forms or lacks_info or not _sides_have_ended(process) or not _slices_are_closed(process):
        return False
    return all(_json_has_ended(process, file) for file in process.of_kind(*_JSON_KINDS))


def _sides_have_ended(process: Process) -> bool:
    """`host/` and each `device_N/` have their `end_info`. If raw data is all there is, they have their share of it."""

    def sides(*kinds: str) -> set[str]:
        return {side[0] for file in process.of_kind(*kinds) if (side := _SIDE.match(file.path))}

    started = sides("start_info", "info", "host_start", "raw_slice", "end_info")
    needed = ("end_info", "info", "start_info", "raw_slice") if process.forms == ("raw",) else ("end_info",)
    return all(started <= sides(kind) for kind in needed)


def _slices_are_closed(process: Process) -> bool:
    """Where there are `.done` files, each slice has one, and has reached the size in it."""
    sizes = {f"{file.path}.done": file.size for file in process.of_kind("raw_slice")}
    marks = {file.path for file in process.of_kind("raw_done")}
    if marks and marks != sizes.keys():
        return False
    stated = ((re.search(rb"filesize:\s*(\d+)", (process.root / mark).read()), sizes[mark]) for mark in marks)
    return all(match and int(match[1]) <= size for match, size in stated)


def _json_has_ended(process: Process, file: InputFile) -> bool:
    if file.path.endswith(".gz") or not file.size:
        return bool(file.size)
    location = process.root / file.path
    # A trace that is a list ends each event, and so perhaps its last write, with a brace.
    ending = b"]" if file.kind == "trace" and location.read(1) == b"[" else (b"]", b"}")
    return location.read(64, max(file.size - 64, 0)).rstrip().endswith(ending)
