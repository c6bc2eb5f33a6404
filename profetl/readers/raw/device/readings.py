"""The PMU records of each chip, matched to their tasks."""

from collections.abc import Iterator

import numpy as np

from profetl.columns.arrays import Column, Positions, batches
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.keys import pair, repeats
from profetl.diagnostics import Code
from profetl.readers.raw.device.dropped_records import RecordCounter
from profetl.readers.raw.device.tasks import Tasks
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.layouts import DEVICE_MAGIC, Records, layout
from profetl.readers.raw.record_file import Fields, RecordFile, taken
from profetl.readers.raw.task_ids import task_key

UNMATCHED_COUNTERS = Code(
    "raw.unmatched_counters",
    "warning",
    "Hardware counters were recorded for a task that is absent, or that lost records leave in doubt.",
    "Those counters are left out. Synchronise before starting and stopping the profiler.",
)
OVERFLOWED = Code(
    "raw.counter_overflow",
    "warning",
    "A kernel ran so long that a hardware counter overflowed, so its metrics are too low.",
    "Its duration is right. Distrust the metrics of the longest kernels, or sample the counters instead.",
)

_IDS = {"header": (0, "<u2"), "first": (4, "<u2"), "second": (6, "<u2"), "role": (17, "u1")}
_IDS |= {"start": (112, "<i8"), "end": (120, "<i8")}
FFTS = layout(
    128, DEVICE_MAGIC, **_IDS, subtask=(16, "u1"), context=(18, "<u2"), flags=(20, "<u2"), cycles=(32, "<i8"),
    counters=(48, ("<i8", 8)),
)  # fmt: skip
FFTS_V6 = layout(128, DEVICE_MAGIC, **_IDS, cycles=(8, "<i8"), flags=(20, "u1"), counters=(32, ("<i8", 10)))
AI_CORE = layout(128, DEVICE_MAGIC, task=(6, "<u2"), cycles=(16, "<i8"), counters=(32, ("<i8", 8)), stream=(96, "<u4"))
EVENT_COUNTS = tagged(112, stream=(10, "<u2"), task=(12, "<u2"), counters=(24, ("<i8", 8)), cycles=(88, "<i8"))

_WHOLE, _BLOCK, _WHOLE_V6 = 40, 41, 42
_FFTS_PLUS = 4


class Readings:
    """Batches of `task`, `is_vector`, `cycles` and `counters`; on the 950 also `ns`, the time on that core."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._prof, self._folder = tasks, tasks.prof, tasks.folder
        self.width = 10 if tasks.prof.chip.is_v6 else 8
        self._file = self._folder.file("ffts_profile")
        self._is_on = self._folder.sample.get("ai_core_profiling_mode") != "sample-based"
        if self._file and self._is_on:
            self._history = AsOfIndex(pair(tasks["context"], tasks["key"]), tasks["start"])

    def of_kernels(self) -> Iterator[Fields]:
        """One reading for each kernel, of the kind of core that it mainly ran on."""
        if self._prof.chip.scheduler in ("ts", "hwts"):
            yield from self._in_order()
        elif self._is_on:
            counter = RecordCounter(self._file)
            for chunk in self._file.chunks(FFTS_V6 if self._prof.chip.is_v6 else FFTS):
                counter.losses(chunk, chunk.records["header"] >> 6 & 15)
                readings = self._by_time(chunk.records, is_main=True)
                yield self._matched(readings, self._file)
            counter.report(self._prof)

    def of_blocks(self) -> Iterator[Fields]:
        """Readings that add up to a mix kernel's other kind of core."""
        for chunk in self._file.chunks(FFTS_V6 if self._prof.chip.is_v6 else FFTS) if self._is_on else ():
            readings = self._by_time(chunk.records, is_main=False)
            yield taken(readings, readings["task"] >= 0)

    def _by_time(self, records: Records, *, is_main: bool) -> Fields:
        prof, function = self._prof, records["header"] & 63
        if prof.chip.is_v6:
            chosen = (function == _WHOLE_V6) & ((records["role"] & 3 != 2) == is_main)
        else:
            chosen = function == (_WHOLE if is_main else _BLOCK)
        records = records if chosen.all() else records[chosen]
        context, is_vector = np.full(len(records), -1, np.int32), records["flags"] & 1 == 1
        if not prof.chip.is_v6:
            scheme, subtask = records["flags"] >> 13, records["subtask"]
            context = np.where(scheme == _FFTS_PLUS, records["context"], context)
            is_cube = (scheme == 0) | (scheme == 5) | ((scheme == _FFTS_PLUS) & ((subtask == 0) | (subtask == 6)))
            if is_main:
                is_vector = ~is_cube
            else:  # blocks of the kernel's main kind are already in its own reading
                context = np.where(is_vector == is_cube, context, -2)
        key = task_key(*prof.unpack(records["first"], records["second"]), prof.chip)
        clock = prof.clocks(self._folder).device
        end = clock.task_ns(records["end"])
        overflows = np.count_nonzero(records["role"] & 4) if is_main else 0
        prof.report(OVERFLOWED("kernels overflowed a counter", file=self._file.path, count=int(overflows)))
        task, _ = self._history.around(pair(context, key), end)
        task[(self._tasks["end"][task] < end) if len(self._tasks) else ...] = -1
        readings = {"task": task, "is_vector": is_vector, "cycles": records["cycles"], "counters": records["counters"]}
        return readings | ({"ns": end - clock.task_ns(records["start"])} if prof.chip.is_v6 else {})

    def _in_order(self) -> Iterator[Fields]:
        prof, folder = self._prof, self._folder
        for kind, mode in (("aicore", "ai_core_profiling_mode"), ("aiVectorCore", "aiv_profiling_mode")):
            if folder.sample.get(mode) == "sample-based":
                continue
            if prof.chip.scheduler == "ts" and kind == "aicore":
                file, records = folder.file("ts_track"), with_tag(prof, folder, 4, EVENT_COUNTS)
            else:
                file, records = folder.file(kind), folder.file(kind).gather(AI_CORE)
            task = in_order(self._tasks, task_key(records["stream"] & 0x7FF, records["task"], prof.chip), file)
            readings = {"task": task, "is_vector": np.full(len(task), kind != "aicore")}
            readings |= {"cycles": records["cycles"], "counters": records["counters"]}
            yield from (self._matched(taken(readings, part), file) for part in batches(len(task)))

    def _matched(self, readings: Fields, file: RecordFile) -> Fields:
        is_matched = readings["task"] >= 0
        self._prof.report(UNMATCHED_COUNTERS("readings have no task", file=file.path, count=int((~is_matched).sum())))
        return readings if is_matched.all() else taken(readings, is_matched)


def in_order(tasks: Tasks, keys: Column, file: RecordFile) -> Positions:
    """Match records that have no time: an id's nth record belongs to its nth kernel, if they are as many."""
    is_counted = tasks["is_kernel"] | (~tasks["is_kept"] & ~tasks["is_wrapper"])
    rows = np.flatnonzero(is_counted).astype(np.int32)
    index, (nth, total) = KeyIndex(tasks["key"][rows]), repeats(keys)
    is_sure = index.count(keys) == total
    if file.is_incomplete and tasks.spans.gaps:  # each side may have lost a different run
        is_sure &= False
    return np.append(rows, np.int32(-1))[np.where(is_sure, index.nth(keys, nth), -1)]
