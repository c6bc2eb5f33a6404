"""Tell, from outside, who a process is and whether it has finished writing."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from profetl import readers
from profetl.diagnostics import valid_text
from profetl.errors import StorageError
from profetl.inputs.discover import fetch
from profetl.inputs.forms import Layout, layouts_of
from profetl.inputs.process import UNKNOWN, Process
from profetl.inputs.staging import Inputs
from profetl.pipeline.inspect import preview
from profetl.readers.identity.folder_names import start_in, worker_in
from profetl.readers.identity.resolve import info_by_name, world_size


@dataclass(frozen=True)
class ProcessSnapshot:
    """A process as one poll found it."""

    process: Process
    is_finished: bool
    may_lack_files: bool  # a copy brings files in any order, so the marks of completion can come before the data
    ranks: frozenset[int]
    workers: frozenset[object]  # its ranks, host and pid, or devices: a window holds each worker only once
    world_size: int | None
    window: str | None
    label: str | None
    start_s: float  # 0 if it is unknown
    is_out_of_order: bool = False

    @property
    def source(self) -> str:
        return valid_text(self.process.source)

    @property
    def amounts(self) -> dict[str, int]:
        """The bytes of each form. Side files are only counted, since the vendor's parser rewrites them."""
        amounts: Counter[str] = Counter()
        for file in self.process.files:
            if file.kind != UNKNOWN:
                amounts[file.form or "described"] += file.size if file.form else 1
        return dict(amounts)


def take_snapshot(process: Process, earlier: ProcessSnapshot | None, scratch: Path) -> ProcessSnapshot:
    """No file is opened if none has changed since the `earlier` snapshot."""
    if earlier and (earlier.process.files, earlier.process.findings) == (process.files, process.findings):
        return replace(earlier, process=process)
    fetch([process])
    try:
        seen = preview(process, scratch)
        infos = [seen.cards.info_of(card) for card in seen.cards.devices]
        with TemporaryDirectory(dir=scratch) as staging:
            size = infos[0].world_size or world_size(Inputs(process, Path(staging)))
        is_finished = not seen.problems and _is_finished(process)
    except StorageError:
        raise
    except Exception:  # it is being written, or a vendor's parser deletes its files; converting it names the cause
        infos, size, is_finished = [info_by_name(process)], None, False
    ranks = frozenset(info.rank for info in infos if info.rank is not None)
    workers: set[object] = set(ranks)
    if worker := worker_in(process.source):  # an unfinished process has no rank yet, but its folder has a name
        workers.add(worker)
    if not workers:
        workers = {(info.host, info.device) for info in infos if info.device is not None}
    window = process.given.get("capture") or infos[0].profile_window
    snapshot = ProcessSnapshot(
        process=process,
        is_finished=is_finished,
        may_lack_files=not process.archive and any(layout.may_lack_files(process) for layout in _layouts(process)),
        ranks=ranks,
        workers=frozenset(workers),
        world_size=size,
        window=str(window) if window else None,
        label=infos[0].label,
        start_s=start_in(process.source) or (infos[0].session_start_ns or 0) // 10**9,
    )
    if earlier and not process.archive and (earlier.is_out_of_order or _has_grown_after_marks(earlier, snapshot)):
        return replace(snapshot, may_lack_files=True, is_out_of_order=True)
    return snapshot


def _has_grown_after_marks(earlier: ProcessSnapshot, now: ProcessSnapshot) -> bool:
    """Whether data came after the marks. Another form, which the vendor's parser adds, is no more data."""
    if any(layout.has_grown_after_marks(earlier.process, now.process) for layout in _layouts(now.process)):
        return True
    return earlier.is_finished and any(now.amounts.get(form, 0) > size for form, size in earlier.amounts.items())


def _is_finished(process: Process) -> bool:
    return bool(process.forms) and all(layout.is_finished(process) for layout in _layouts(process))


def _layouts(process: Process) -> list[Layout]:
    return layouts_of(process, readers.installed())
