"""When tasks ran: the start and end records of each chip's scheduler, paired into spans.

The scheduler logs each edge of a task as a record of its own, with the task's id and a time. Ids are reused, streams
interleave, and records can be missing. So the edges are sorted by id and time, and a start that is directly followed by
an end makes a span:

    time  id  edge
    10    7   start  } a span from 10 to 30
    30    7   end    }
    50    7   start    left out: its end is missing
    70    7   start  } a span from 70 to 80
    80    7   end    }
    20    8   end      left out: it started before the capture

If records were lost between a start and an end, those two may be of different tasks: see `_is_one_task`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import Column, Ints, Mask
from profetl.columns.keys import firsts, order_by
from profetl.diagnostics import Code
from profetl.readers.raw.column_set import ColumnSet, Fields, taken
from profetl.readers.raw.device import ts_track
from profetl.readers.raw.device.dropped_records import RecordCounter
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.flips import Flips
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.gaps import Gaps
from profetl.readers.raw.layouts import DEVICE_MAGIC, Layout, Records, layout
from profetl.readers.raw.record_file import RecordChunk, RecordFile
from profetl.readers.raw.task_ids import NARROW_STREAM, WIDE_STREAM, IdPacking, stream_of, task_key

UNPAIRED = Code(
    "raw.unpaired",
    "warning",
    "The device recorded only the start or only the end of a task, as when it spans an edge of the capture.",
    "The task is left out, and its time shows as free. Synchronise before starting and stopping the profiler.",
)
OTHER_RECORDS = Code(
    "raw.other_records",
    "info",
    "A device's logs also hold details that are not read: single blocks, parts of fused tasks, the states of memory "
    "copies, or the points of a model that a queue drives.",
    "The tasks themselves are complete. For these details, export the capture with the vendor's msprof.",
)

_STARS_FIELDS = {"header": (0, "<u2"), "first": (4, "<u2"), "second": (6, "<u2"), "ticks": (8, "<i8")}
_SUBTASK_FIELDS = {"subtask": (16, "u1"), "context": (18, "<u2"), "thread": (22, "<u2")}
STARS = layout(64, DEVICE_MAGIC, **_STARS_FIELDS, **_SUBTASK_FIELDS).never_equal()
STARS_V6 = layout(32, DEVICE_MAGIC, **_STARS_FIELDS, **_SUBTASK_FIELDS).never_equal()
HWTS = layout(
    64, DEVICE_MAGIC, header=(0, "u1"), type=(1, "u1"), task=(6, "<u2"), ticks=(8, "<i8"), stream=(16, "<u4")
).never_equal()
TIMELINE = tagged(32, type=(8, "<u2"), state=(10, "<u2"), stream=(12, "<u2"), task=(14, "<u2"), ticks=(16, "<i8"))
TASK_STATE = tagged(stream=(16, "<u2"), task=(18, "<u2"), type=(20, "<u2"), state=(22, "u1"))
FLIP = tagged(stream=(16, "<u2"), number=(18, "<u2"), task=(22, "<u2"))

_TIMELINE_TAG, _COPY_STATE_TAG, _TASK_STATE_TAG, _FLIP_TAG = 3, 11, 12, 14  # in ts_track
_AI_CPU = 1  # the type of a task state
_PLACEHOLDER, _EVENT_RECORD = 3, 4  # types of task in the STARS log
_START, _END, _OTHER = 0, 1, 2


@dataclass
class Spans(ColumnSet):
    """One row for each task that ran, in order of start."""

    key: Column  # its stream and task id, as `task_key` joins them
    context: Column  # which subtask of that task it is, or -1
    type: Column  # the hardware's number for the type of task, or of subtask
    start: Ints  # Unix nanoseconds
    end: Ints
    is_unstamped: Mask  # the hardware wrote a zero for its start, so `start` means nothing


@dataclass(frozen=True)
class TaskLog:
    """What one device says that it ran."""

    folder: Folder
    file: RecordFile  # the scheduler's log
    spans: Spans
    flips: Flips
    gaps: Gaps  # when records were lost


@dataclass
class _Edges(ColumnSet):
    """One row for each record of the log, in file order."""

    key: Column
    context: Column
    thread: Column  # of a subtask, which can run as several at once
    type: Column
    edge: Column  # _START, _END or _OTHER
    ticks: Ints
    losses: Column  # how many places before it have lost records


def read_task_log(prof: ProfDirectory, folder: Folder, packing: IdPacking) -> TaskLog:
    """Reads nothing outside `folder`, so that it can run while another thread reads the host."""
    return _Reader(prof, folder, packing).read()


class _Reader:
    def __init__(self, prof: ProfDirectory, folder: Folder, packing: IdPacking) -> None:
        self._prof, self._folder, self._packing = prof, folder, packing
        self._clocks, self._file = prof.clocks(folder), folder.file(prof.chip.log_kind)
        self._losses = 0  # in the files read so far

    def read(self) -> TaskLog:
        prof, folder, clock = self._prof, self._folder, self._clocks.device
        records = with_tag(prof, folder, _FLIP_TAG, FLIP)
        stream = records["stream"] & (WIDE_STREAM if self._packing.has_wide_streams else NARROW_STREAM)
        flips = Flips(stream, clock.ns(records["ticks"]), records["task"], records["number"])

        copies = len(with_tag(prof, folder, _COPY_STATE_TAG, tagged())["tag"])
        prof.report(OTHER_RECORDS("states of copies are not read", file=folder.file("ts_track").path, count=copies))

        edges = self._edges()
        is_edge = edges.edge != _OTHER
        prof.report(OTHER_RECORDS("records are not read", file=self._file.path, count=int((~is_edge).sum())))
        if self._clocks.is_anchored:
            is_wild = is_edge & ~clock.is_plausible(edges.ticks) & (edges.ticks != 0)
            self._file.report_damage(int(is_wild.sum()), "records have an impossible time")
            is_edge &= ~is_wild
        if not is_edge.all():
            edges.keep(is_edge)
        gaps = Gaps(edges.losses, edges.ticks, self._losses, clock)
        return TaskLog(folder, self._file, self._paired(edges, flips), flips, gaps)

    def _edges(self) -> _Edges:
        prof, folder, chip = self._prof, self._folder, self._prof.chip
        if chip.scheduler == "ts":
            return self._of_states(with_tag(prof, folder, _TIMELINE_TAG, TIMELINE), start=2, end=3)
        if chip.scheduler != "hwts":
            return self._of_log("stars_soc", STARS_V6 if chip.is_v6 else STARS, self._stars, counter_shift=6)
        parts = [self._of_log(kind, HWTS, self._hwts, counter_shift=4) for kind in ("hwts", "hwts.aiv_data")]
        if chip.logs_ai_cpu_apart:
            states = with_tag(prof, folder, _TASK_STATE_TAG, TASK_STATE)
            parts.append(self._of_states(taken(states, states["type"] == _AI_CPU), start=1, end=2))
        return _Edges.concat(parts)

    def _of_log(
        self, kind: str, form: Layout, decode: Callable[[Records, Column], _Edges], counter_shift: int
    ) -> _Edges:
        """A log whose records each have a 4-bit counter in their header."""
        file = self._folder.file(kind)
        counter = RecordCounter(file)

        def of_chunk(chunk: RecordChunk) -> _Edges:
            losses = counter.losses(chunk, chunk.records["header"] >> counter_shift & 15)
            return decode(chunk.records, losses + self._losses)

        edges = file.decode(form, of_chunk)
        counter.report(self._prof)
        self._losses += file.integrity(form).losses + counter.gaps
        return edges

    def _stars(self, records: Records, losses: Column) -> _Edges:
        is_v6, header = self._prof.chip.is_v6, records["header"].copy()
        function, task_type = header.astype(np.uint8) & 63, (header >> 10).astype(np.uint8)
        is_task = function < 2  # the low bit is the edge: functions 0 and 1 are a task's, 34 and 35 a subtask's
        is_subtask = (function >> 1 == 17) & (not is_v6)
        first = records["first"]
        if self._packing.has_wide_streams and not is_v6:
            is_never_swapped = is_task & ((task_type == _PLACEHOLDER) | (task_type == _EVENT_RECORD))
            first = np.where(is_never_swapped, first & WIDE_STREAM, first)
        return _Edges(
            key=self._packing.key(first, records["second"]),
            context=np.where(is_subtask, records["context"], np.int32(-1)),
            thread=np.where(is_subtask, records["thread"], np.uint16(0)),
            type=np.where(is_subtask, records["subtask"], task_type),
            edge=np.where(is_task | is_subtask, function & 1, np.uint8(_OTHER)),
            ticks=records["ticks"].copy(),
            losses=losses,
        )

    def _hwts(self, records: Records, losses: Column) -> _Edges:
        return self._without_subtasks(records, np.minimum(records["header"] & 7, _OTHER), losses)

    def _of_states(self, states: Fields, *, start: int, end: int) -> _Edges:
        """From ts_track's records of the states that a task goes through."""
        states = taken(states, np.isin(states["state"], (start, end)))
        losses = np.full(len(states["task"]), self._losses, np.int32)
        if ts_track.integrity(self._prof, self._folder).is_incomplete:
            # Where in this file the loss lies is not kept, so assume one after every record.
            losses += np.arange(len(losses), dtype=np.int32)
            self._losses += len(losses)
        return self._without_subtasks(states, states["state"] == end, losses)

    def _without_subtasks(self, records: Records | Fields, edge: Column, losses: Column) -> _Edges:
        return _Edges(
            key=task_key(records["stream"] & NARROW_STREAM, records["task"], self._prof.chip),
            context=np.full(len(edge), -1, np.int32),
            thread=np.zeros(len(edge), np.uint16),
            type=records["type"].astype(np.uint8),
            edge=edge.astype(np.uint8),
            ticks=records["ticks"].copy(),
            losses=losses,
        )

    def _paired(self, edges: _Edges, flips: Flips) -> Spans:
        ids = edges.context, edges.thread, edges.key
        order = order_by(*ids, ties=order_by(edges.ticks << 1 | edges.edge))  # at equal times, a start comes first
        is_new_id, edge = firsts(*(column[order] for column in ids)), edges.edge[order]
        places = np.flatnonzero((edge[:-1] == _START) & (edge[1:] == _END) & ~is_new_id[1:])
        start, end = order[places], order[places + 1]
        if self._losses:
            ids_repeat = bool((~is_new_id[1:] & ~is_new_id[:-1]).any())  # some id has a third edge
            is_whole = self._is_one_task(edges, start, end, flips, ids_repeat=ids_repeat)
            start, end = start[is_whole], end[is_whole]
        unpaired = len(order) - 2 * len(end)
        self._prof.report(UNPAIRED("tasks lack a start or an end", file=self._file.path, count=unpaired))
        del order, is_new_id, edge, places
        by_start = order_by(edges.ticks[start], start)
        start, end = start[by_start], end[by_start]
        start_ticks = edges.ticks[start]
        return Spans(
            key=edges.key[start],
            context=edges.context[start],
            type=edges.type[start],
            start=self._clocks.device.task_ns(start_ticks),
            end=self._clocks.device.task_ns(edges.ticks[end]),
            is_unstamped=start_ticks == 0,
        )

    def _is_one_task(self, edges: _Edges, start: Column, end: Column, flips: Flips, *, ids_repeat: bool) -> Mask:
        """Where ids are reused, a loss between a start and an end may have taken the real end and the next start."""
        nothing_lost_between: Mask = edges.losses[start] == edges.losses[end]
        if ids_repeat:
            return nothing_lost_between
        stream, clock = stream_of(edges.key[start]), self._clocks.device
        flips_at_start, flips_at_end = (flips.count_before(stream, clock.ns(edges.ticks[at])) for at in (start, end))
        return np.asarray(nothing_lost_between | (flips_at_start == flips_at_end))
