"""The PMU records of each chip, matched to their tasks.

A reading has its task's id, which is reused. On the STARS chips it also has a time, and belongs to the run of that id
that holds it. On the older chips, and in `l2_cache`, it has none: an id's nth reading belongs to its nth kernel, but
only if the two are as many, since one lost record would shift all the rest.

    kernel  id  ran            reading  id  time  by time   with no time
    0       7   10 to 20       0        7   19    0         0
    1       8   20 to 30       1        7   58    2         2
    2       7   50 to 60       2        8   29    1         none: two kernels have id 8, and one reading
    3       8   60 to 70

A mix kernel runs on both kinds of core. Its own reading is of its main kind, and each block on the other has one more.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, row_slices
from profetl.columns.asof import AsOfIndex
from profetl.columns.joins import gather, match_in_order
from profetl.columns.keys import pair
from profetl.diagnostics import Code
from profetl.readers.raw.column_set import ColumnSet
from profetl.readers.raw.device import ts_track
from profetl.readers.raw.device.dropped_records import RecordCounter
from profetl.readers.raw.device.tasks import Device
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.layouts import DEVICE_MAGIC, Records, layout
from profetl.readers.raw.record_file import RecordFile
from profetl.readers.raw.task_ids import NARROW_STREAM, task_key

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
).never_equal()  # fmt: skip
FFTS_V6 = layout(
    128, DEVICE_MAGIC, **_IDS, cycles=(8, "<i8"), flags=(20, "u1"), counters=(32, ("<i8", 10))
).never_equal()
AI_CORE = layout(128, DEVICE_MAGIC, task=(6, "<u2"), cycles=(16, "<i8"), counters=(32, ("<i8", 8)), stream=(96, "<u4"))
EVENT_COUNTS = tagged(112, stream=(10, "<u2"), task=(12, "<u2"), counters=(24, ("<i8", 8)), cycles=(88, "<i8"))

_EVENT_COUNTS_TAG = 4
_WHOLE, _BLOCK, _WHOLE_V6 = 40, 41, 42  # functions, in the header
_OTHER_CORE_V6, _OVERFLOWED = 2, 4  # in `role`
_FFTS_PLUS = 4  # a scheme, in `flags`
_NO_SUCH_CONTEXT = -2


@dataclass
class Readings(ColumnSet):
    task: Column  # its row in `Tasks`, or NO_ROW
    is_vector: Mask  # counted on vector cores, not on cube cores
    cycles: Ints
    counters: Ints  # a row of `PmuLog.width` for each reading
    ns: Ints  # the time on that core; only the 950 records it


class PmuLog:
    """A device's readings, a batch at a time."""

    def __init__(self, device: Device, is_kernel: Mask) -> None:
        self._device, self._prof, self._folder, self._is_kernel = device, device.prof, device.folder, is_kernel
        self.width = 10 if device.prof.chip.is_v6 else 8
        self._layout = FFTS_V6 if device.prof.chip.is_v6 else FFTS
        self._file = self._folder.file("ffts_profile")
        self._is_task_based = self._folder.sample.get("ai_core_profiling_mode") != "sample-based"

    @property
    def is_incomplete(self) -> bool:
        """Whether readings that have a time were lost."""
        return self._file.integrity(self._layout).is_incomplete

    def of_kernels(self) -> Iterator[Readings]:
        """One reading for each kernel, of the kind of core that it mainly ran on."""
        if self._prof.chip.scheduler in ("ts", "hwts"):
            yield from self._without_times()
        elif self._is_task_based:
            counter = RecordCounter(self._file)
            for chunk in self._file.chunks(self._layout):
                counter.losses(chunk, chunk.records["header"] >> 6 & 15)
                yield self._matched(self._by_time(chunk.records, is_main=True), self._file)
            counter.report(self._prof)

    def of_blocks(self) -> Iterator[Readings]:
        """Readings that add up to a mix kernel's other kind of core."""
        if self._is_task_based:
            for chunk in self._file.chunks(self._layout):
                readings = self._by_time(chunk.records, is_main=False)
                yield readings.take(readings.task != NO_ROW)

    def in_order(self, keys: Column, *, has_losses: bool) -> Column:
        """The task of each record that has no time. `has_losses` says that their file is incomplete."""
        tasks = self._device.tasks
        if has_losses and self._device.log.gaps:  # each side may have lost a different run, and still be as many
            return np.full(len(keys), NO_ROW)
        is_warm_up = ~tasks.is_kept & ~tasks.is_wrapper
        rows = np.flatnonzero(self._is_kernel | is_warm_up)
        return gather(rows, match_in_order(keys, tasks.key[rows]))

    @cached_property
    def _runs(self) -> AsOfIndex:
        tasks = self._device.tasks
        return AsOfIndex(pair(tasks.context, tasks.key), tasks.start)

    def _by_time(self, records: Records, *, is_main: bool) -> Readings:
        prof, function = self._prof, records["header"] & 63
        if prof.chip.is_v6:
            is_of_main_core = records["role"] & 3 != _OTHER_CORE_V6
            chosen = (function == _WHOLE_V6) & (is_of_main_core == is_main)
        else:
            chosen = function == (_WHOLE if is_main else _BLOCK)
        records = records if chosen.all() else records[chosen]
        if is_main:
            overflows = int(np.count_nonzero(records["role"] & _OVERFLOWED))
            prof.report(OVERFLOWED("kernels overflowed a counter", file=self._file.path, count=overflows))

        context, is_vector = self._contexts_and_cores(records, is_main=is_main)
        clock = prof.clocks(self._folder).device
        end = clock.task_ns(records["end"])
        task = self._runs.before(pair(context, prof.packing.key(records["first"], records["second"])), end)
        task[gather(self._device.tasks.end, task) < end] = NO_ROW
        ns = end - clock.task_ns(records["start"]) if prof.chip.is_v6 else np.zeros(len(records), np.int64)
        return Readings(task, is_vector, records["cycles"], records["counters"], ns)

    def _contexts_and_cores(self, records: Records, *, is_main: bool) -> tuple[Column, Mask]:
        """Each reading's subtask, or -1, and whether it is of vector cores."""
        is_flagged_vector = records["flags"] & 1 == 1
        if self._prof.chip.is_v6:
            return np.full(len(records), -1, np.int32), is_flagged_vector
        scheme, subtask = records["flags"] >> 13, records["subtask"]
        is_subtask = scheme == _FFTS_PLUS
        context = np.where(is_subtask, records["context"], np.int32(-1))
        is_mainly_cube = (scheme == 0) | (scheme == 5) | (is_subtask & ((subtask == 0) | (subtask == 6)))
        if is_main:
            return context, ~is_mainly_cube
        # Blocks on the kernel's main kind of core are already in its own reading, so they must match no task.
        is_on_other_core = is_flagged_vector == is_mainly_cube
        return np.where(is_on_other_core, context, _NO_SUCH_CONTEXT), is_flagged_vector

    def _without_times(self) -> Iterator[Readings]:
        prof, folder = self._prof, self._folder
        for kind, mode in (("aicore", "ai_core_profiling_mode"), ("aiVectorCore", "aiv_profiling_mode")):
            if folder.sample.get(mode) == "sample-based":
                continue
            if prof.chip.scheduler == "ts" and kind == "aicore":
                file, records = folder.file("ts_track"), with_tag(prof, folder, _EVENT_COUNTS_TAG, EVENT_COUNTS)
                integrity = ts_track.integrity(prof, folder)
            else:
                file = folder.file(kind)
                records, integrity = file.gather(AI_CORE), file.integrity(AI_CORE)
            keys = task_key(records["stream"] & NARROW_STREAM, records["task"], prof.chip)
            readings = Readings(
                task=self.in_order(keys, has_losses=integrity.is_incomplete),
                is_vector=np.full(len(keys), kind == "aiVectorCore"),
                cycles=records["cycles"],
                counters=records["counters"],
                ns=np.zeros(len(keys), np.int64),
            )
            for part in row_slices(len(readings)):
                yield self._matched(readings.take(part), file)

    def _matched(self, readings: Readings, file: RecordFile) -> Readings:
        is_matched = readings.task != NO_ROW
        self._prof.report(UNMATCHED_COUNTERS("readings have no task", file=file.path, count=int((~is_matched).sum())))
        return readings if is_matched.all() else readings.take(is_matched)
