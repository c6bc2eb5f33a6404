"""When tasks ran: the start and end records of each chip's scheduler, paired."""

from collections.abc import Callable

import numpy as np

from profetl.columns.arrays import Column
from profetl.columns.keys import firsts, order_by
from profetl.diagnostics import Code
from profetl.readers.raw.device.dropped_records import RecordCounter
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.flips import Flips
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.gaps import Gaps
from profetl.readers.raw.layouts import DEVICE_MAGIC, Layout, Records, layout
from profetl.readers.raw.record_file import Fields, RecordChunk, joined, taken
from profetl.readers.raw.task_ids import task_key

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
STARS = layout(64, DEVICE_MAGIC, **_STARS_FIELDS, **_SUBTASK_FIELDS)
STARS_V6 = layout(32, DEVICE_MAGIC, **_STARS_FIELDS, **_SUBTASK_FIELDS)
HWTS = layout(64, DEVICE_MAGIC, header=(0, "u1"), type=(1, "u1"), task=(6, "<u2"), ticks=(8, "<i8"), stream=(16, "<u4"))
TIMELINE = tagged(32, type=(8, "<u2"), state=(10, "<u2"), stream=(12, "<u2"), task=(14, "<u2"), ticks=(16, "<i8"))
TASK_STATE = tagged(stream=(16, "<u2"), task=(18, "<u2"), type=(20, "<u2"), state=(22, "u1"))
FLIP = tagged(stream=(16, "<u2"), number=(18, "<u2"), task=(22, "<u2"))

_START, _END, _OTHER = 0, 1, 2
_PLAIN_STREAM = 0x7FF


class Spans:
    """A device's tasks in order of their start: `key`, `context` (-1 for none), `type`, `start` and `end`."""

    def __init__(self, prof: ProfDirectory, folder: Folder) -> None:
        self._prof, self._folder, self._losses = prof, folder, 0
        clocks = prof.clocks(folder)
        self.file = folder.file(prof.chip.log_kind)
        flips = with_tag(prof, folder, 14, FLIP)
        stream = flips["stream"] & (0x7FFF if prof.has_wide_streams else _PLAIN_STREAM)
        self.flips = Flips(stream, clocks.device.ns(flips["ticks"]), flips["task"], flips["number"])

        copies = len(with_tag(prof, folder, 11, tagged())["tag"])
        prof.report(OTHER_RECORDS("states of copies are not read", file=folder.file("ts_track").path, count=copies))

        edges = self._edges()
        is_edge = edges["edge"] != _OTHER
        prof.report(OTHER_RECORDS("records are not read", file=self.file.path, count=int((~is_edge).sum())))
        if clocks.is_anchored:
            is_wild = is_edge & ~clocks.device.is_plausible(edges["ticks"]) & (edges["ticks"] != 0)
            self.file.report_damage(int(is_wild.sum()), "records have an impossible time")
            is_edge &= ~is_wild
        if not is_edge.all():
            edges = taken(edges, is_edge)
        self.gaps = Gaps(edges["losses"], edges["ticks"], self._losses, clocks.device)
        self.table = self._paired(edges)
        self.is_unstamped = self.table["start"] == 0
        for edge in ("start", "end"):
            self.table[edge] = clocks.device.task_ns(self.table[edge])

    def __getitem__(self, name: str) -> Column:
        return self.table[name]

    def __len__(self) -> int:
        return len(self.table["key"])

    def _edges(self) -> Fields:
        chip = self._prof.chip
        if chip.scheduler == "ts":
            return self._states(with_tag(self._prof, self._folder, 3, TIMELINE), start=2, end=3)
        if chip.scheduler != "hwts":
            return self._counted("stars_soc", STARS_V6 if chip.is_v6 else STARS, 6, self._stars)
        parts = [self._counted(kind, HWTS, 4, self._hwts) for kind in ("hwts", "hwts.aiv_data")]
        if chip.logs_ai_cpu_apart:
            states = with_tag(self._prof, self._folder, 12, TASK_STATE)
            parts.append(self._states(taken(states, states["type"] == 1), start=1, end=2))
        return joined(parts)

    def _counted(self, kind: str, form: Layout, shift: int, decode: Callable[[Records], Fields]) -> Fields:
        file = self._folder.file(kind)
        counter = RecordCounter(file)

        def fields(chunk: RecordChunk) -> Fields:
            losses = counter.losses(chunk, chunk.records["header"] >> shift & 15)
            return decode(chunk.records) | {"ticks": chunk.records["ticks"].copy(), "losses": losses + self._losses}

        edges = file.gather(form, fields)
        counter.report(self._prof)
        self._losses += file.losses + counter.gaps
        return edges

    def _stars(self, records: Records) -> Fields:
        prof, header = self._prof, records["header"].copy()
        function, sqe = header.astype(np.uint8) & 63, (header >> 10).astype(np.uint8)
        is_subtask = (function >> 1 == 17) & (not prof.chip.is_v6)
        first = records["first"]
        if prof.has_wide_streams and not prof.chip.is_v6:  # placeholders and event records are never swapped
            first = np.where((function < 2) & ((sqe == 3) | (sqe == 4)), first & 0x7FFF, first)
        return {
            "key": task_key(*prof.unpack(first, records["second"]), prof.chip),
            "context": np.where(is_subtask, records["context"], np.int32(-1)),
            "thread": records["thread"] * is_subtask,
            "type": np.where(is_subtask, records["subtask"], sqe),
            "edge": np.where(is_subtask | (function < 2), function & 1, np.uint8(_OTHER)),
        }

    def _hwts(self, records: Records) -> Fields:
        return self._plain(
            records["stream"], records["task"], records["type"], np.minimum(records["header"] & 7, _OTHER)
        )

    def _states(self, states: Fields, *, start: int, end: int) -> Fields:
        states = taken(states, np.isin(states["state"], (start, end)))
        edges = self._plain(states["stream"], states["task"], states["type"], states["state"] == end)
        # Where in this log a loss lies is not kept, so every task may straddle it.
        is_lossy = self._folder.file("ts_track").is_incomplete
        losses = self._losses + np.arange(len(states["task"]), dtype=np.int32) * is_lossy
        self._losses += len(losses) * is_lossy
        return edges | {"ticks": states["ticks"], "losses": losses}

    def _plain(self, stream: Column, task: Column, kind: Column, edge: Column) -> Fields:
        return {
            "key": task_key(stream & _PLAIN_STREAM, task, self._prof.chip),
            "context": np.full(len(task), -1, np.int32),
            "thread": np.zeros(len(task), np.uint16),
            "type": kind.astype(np.uint8),
            "edge": edge.astype(np.uint8),
        }

    def _paired(self, edges: Fields) -> Fields:
        """A start that is directly followed by an end of the same task makes a span."""
        names = ("context", "thread", "key")
        order = order_by(*(edges[name] for name in names), edges["ticks"] << 1 | edges["edge"])
        begins, edge = firsts(*(edges[name][order] for name in names)), edges["edge"][order]
        places = np.flatnonzero((edge[:-1] == _START) & (edge[1:] == _END) & ~begins[1:])
        start, end = order[places], order[places + 1]
        if self._losses:
            is_whole = self._is_one_task(edges, start, end, has_repeats=bool((~begins[1:] & ~begins[:-1]).any()))
            start, end = start[is_whole], end[is_whole]
        self._prof.report(
            UNPAIRED("tasks lack a start or an end", file=self.file.path, count=len(order) - 2 * len(end))
        )
        del order, begins, edge, places
        by_start = order_by(edges["ticks"][start], start)
        start, end = start[by_start], end[by_start]
        spans = {name: edges[name][start] for name in ("key", "context", "type")}
        return spans | {"start": edges["ticks"][start], "end": edges["ticks"][end]}

    def _is_one_task(self, edges: Fields, start: Column, end: Column, *, has_repeats: bool) -> Column:
        """Where ids repeat, a loss between a start and an end may have taken the real end and the next start."""
        stream, clock = (edges["key"][start] >> 16).astype(np.uint16), self._prof.clocks(self._folder).device
        flips = [self.flips.count_before(stream, clock.ns(edges["ticks"][edge])) for edge in (start, end)]
        is_unbroken: Column = edges["losses"][start] == edges["losses"][end]
        return np.asarray(is_unbroken | ((flips[0] == flips[1]) & (not has_repeats)))
