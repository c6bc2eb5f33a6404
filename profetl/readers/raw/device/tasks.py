"""A device's tasks: its spans, each with its launch and with what follows from that."""

from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.keys import repeats
from profetl.readers.raw.device.matching import match
from profetl.readers.raw.device.spans import Spans, TaskLog
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.host.calls import BEFORE_COLLECTION
from profetl.readers.raw.host.launches import Launches, LaunchLog
from profetl.readers.raw.task_ids import stream_of


@dataclass
class Tasks(Spans):
    """One row for each span, in order of start."""

    launch: Positions  # its row in `Launches`, or NO_ROW
    batch: Positions  # how often its stream had flipped
    replay: Positions  # how many times its launch had run before
    is_replayed: Mask  # its launch ran more than once
    is_wrapper: Mask  # it only encloses the subtasks that do its work
    is_kept: Mask  # false if it ended before collection began
    id: Ints  # of its row in the dataset, if it is kept


@dataclass(frozen=True)
class Device:
    """A device's tasks, and the two logs that they were joined from."""

    prof: ProfDirectory
    host: LaunchLog
    log: TaskLog
    tasks: Tasks

    @property
    def folder(self) -> Folder:
        return self.log.folder

    def stream(self, rows: Column | slice) -> Column:
        """These tasks' streams. The 950 logs none, so there it is that of the launch, or -1."""
        if not self.prof.chip.is_v6:
            return stream_of(self.tasks.key[rows]).astype(np.int32)
        launch = self.tasks.launch[rows]
        return np.where(launch != NO_ROW, self.host.launches.stream[launch], np.int32(-1))


def join_device(prof: ProfDirectory, host: LaunchLog, log: TaskLog) -> Device:
    spans = log.spans
    launch, batch = match(prof, host, log)
    replay, runs = repeats(launch, spans.context)

    clocks = prof.clocks(log.folder)
    is_kept = (spans.end >= (clocks.start_ns or 0)) | spans.is_unstamped | (not clocks.is_anchored)
    kept = int(is_kept.sum())
    prof.report(BEFORE_COLLECTION("tasks are left out", file=log.file.path, count=len(spans) - kept))
    ids = np.zeros(len(spans), np.int64)
    ids[is_kept] = prof.cards.new_ids("tasks", kept)

    tasks = Tasks(
        **vars(spans),
        launch=launch,
        batch=batch,
        replay=replay,
        is_replayed=(runs > 1) & (launch != NO_ROW),
        is_wrapper=_wrappers(spans, launch, host.launches),
        is_kept=is_kept,
        id=ids,
    )
    return Device(prof, host, log, tasks)


def _wrappers(spans: Spans, launch: Positions, launches: Launches) -> Mask:
    """A task is a wrapper if the host lists subtasks for its launch, or if a subtask with its id starts within it."""
    is_outer = spans.context < 0
    is_wrapper = launches.has_subtasks[launch] & is_outer
    if not is_outer.all():
        outer, inner = np.flatnonzero(is_outer), np.flatnonzero(~is_outer)
        found = AsOfIndex(spans.key[outer], spans.start[outer]).before(spans.key[inner], spans.start[inner])
        outer, inner = outer[found[found != NO_ROW]], inner[found != NO_ROW]
        is_wrapper[outer[spans.end[outer] >= spans.start[inner]]] = True
    return is_wrapper
