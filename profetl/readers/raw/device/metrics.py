"""A device's `kernel_metrics`.

Each kernel gets the metrics of each kind of core: from its own reading for its main kind, from the sum of its blocks'
readings for the other kind if it is a mix kernel, and otherwise zeros, as in the vendor's export.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import NO_ROW, Column, Floats, Ints, Mask, Positions
from profetl.columns.keys import firsts, order_by, repeats
from profetl.diagnostics import Code
from profetl.formats.printing import object_of
from profetl.readers.raw.column_set import ColumnSet
from profetl.readers.raw.device.formulas import Core, Metrics, events_in, share
from profetl.readers.raw.device.frequency import Frequency
from profetl.readers.raw.device.readings import UNMATCHED_COUNTERS, PmuLog, Readings
from profetl.readers.raw.device.task_tables import Kernels
from profetl.readers.raw.device.tasks import Device
from profetl.readers.raw.layouts import layout

NO_BLOCK_COUNT = Code(
    "raw.no_block_count",
    "info",
    "Kernels have counters but no block count, as at profiler level 0. As in the vendor's export, their core times "
    "read 0, and so does a mix kernel's other kind of core; what that core counted is in `extra`.",
    "Cycles and ratios are right. For times, profile at level 1.",
)

Arrays: TypeAlias = dict[str, pa.Array]

L2_CACHE = layout(72, stream=(2, "<u2"), task=(4, "<u2"), counters=(8, ("<i8", 8)))


@dataclass
class _Counts(ColumnSet):
    """What kernels counted on one kind of core, over all their blocks."""

    blocks: Column
    cycles: Ints
    counters: Ints
    ns: Ints

    def only(self, chosen: Mask) -> "_Counts":
        """With zeros in the other rows."""
        if chosen.all():
            return self
        blocks, cycles, ns = (np.where(chosen, column, 0) for column in (self.blocks, self.cycles, self.ns))
        return _Counts(blocks, cycles, np.where(chosen[:, None], self.counters, 0), ns)

    def __add__(self, other: "_Counts") -> "_Counts":
        return _Counts(**{name: column + getattr(other, name) for name, column in vars(self).items()})


class KernelMetrics:
    def __init__(self, device: Device, kernels: Kernels, frequency: Frequency, *, is_lossy: bool) -> None:
        """`is_lossy` says that a record that describes a task may be lost."""
        self._prof, self._folder, self._tasks = device.prof, device.folder, device.tasks
        self._kernels, self._frequency, self._is_lossy = kernels, frequency, is_lossy
        self._log = PmuLog(device, kernels.is_kernel)
        cores: tuple[Core, ...] = ("aic", "aiv") if self._prof.chip.has_vector_cores else ("aic",)
        self._metrics = {core: Metrics(self._folder, self._prof.chip, core) for core in cores}
        self._columns = set(schema.table("kernel_metrics").arrow.names)
        self._sums, self._sum_of_task = self._sum_blocks()

    def add(self) -> None:
        card = self._prof.card(self._folder)
        l2, awaits_reading = self._l2_rates(), self._kernels.is_kernel.copy()
        for readings in self._log.of_kernels():
            is_first = awaits_reading[readings.task] & (repeats(readings.task)[0] == 0)
            readings = readings if is_first.all() else readings.take(is_first)
            awaits_reading[readings.task] = False
            rates = {name: _known(values[readings.task]) for name, values in l2.items()}
            card.append("kernel_metrics", self._rows(readings) | rates)
        if l2:
            rest = np.flatnonzero(awaits_reading & ~np.isnan(l2["l2_victim_rate"]))
            rates = {name: _known(values[rest]) for name, values in l2.items()}
            card.append("kernel_metrics", {"id": self._tasks.id[rest]} | rates)

    def _sum_blocks(self) -> tuple[_Counts, Positions]:
        """The sums of mix kernels' other kind of core, ending in a row of zeros; and each task's row among them."""
        tasks, chip = self._tasks, self._prof.chip
        may_be_mix = self._kernels.is_kernel & ((tasks.context >= 0) | chip.is_v6) & chip.has_vector_cores
        count = int(may_be_mix.sum())
        sum_of_task = np.full(len(tasks), NO_ROW, np.int32)
        sum_of_task[may_be_mix] = np.arange(count)
        blocks, cycles, ns = np.zeros((3, count + 1), np.int64)
        sums = _Counts(blocks, cycles, np.zeros((count + 1, self._log.width), np.int64), ns)
        if not count:
            return sums, sum_of_task
        for readings in self._log.of_blocks():
            row, expected = sum_of_task[readings.task], self._kernels.mix_blocks[readings.task]
            is_surplus = (expected > 0) & (sums.blocks[row] + repeats(row)[0] >= expected)
            order = np.flatnonzero((row != NO_ROW) & ~is_surplus)
            order = order[order_by(row[order])]
            heads = np.flatnonzero(firsts(row[order]))
            summed = row[order[heads]]
            sums.blocks[summed] += np.diff(heads, append=len(order))
            sums.cycles[summed] += np.add.reduceat(readings.cycles[order], heads)
            sums.counters[summed] += np.add.reduceat(readings.counters[order], heads)
            sums.ns[summed] += np.add.reduceat(readings.ns[order], heads)
        return sums, sum_of_task

    def _rows(self, readings: Readings) -> Arrays:
        task = readings.task
        main = _Counts(self._kernels.blocks[task], readings.cycles, readings.counters, readings.ns)
        has_no_blocks = (main.blocks <= 0) & (not self._prof.chip.is_v6)
        lost_blocks = has_no_blocks & ((self._tasks.launch[task] == NO_ROW) | self._is_lossy)
        untimed = int((has_no_blocks & ~lost_blocks).sum())
        self._prof.report(NO_BLOCK_COUNT("core times read 0", file=self._folder.path, count=untimed))
        sum_row = self._sum_of_task[task]
        other = self._sums.take(sum_row) if (sum_row != NO_ROW).any() else None

        columns: Arrays = {"id": pa.array(self._tasks.id[task])}
        extra: Arrays = {}
        for core in self._metrics:
            is_main = (readings.is_vector == (core == "aiv")) | (len(self._metrics) == 1)
            if other is None and not is_main.any():  # no kernel used this core: one narrow column of zeros serves
                names = self._of_core(core, task[:0], main.take(slice(0)))
                self._place(core, dict.fromkeys(names, pa.array(np.zeros(len(task), np.int8))), columns, extra)
                continue
            counts, is_unsure = main.only(is_main), np.zeros(len(task), np.bool_)
            if other is not None:
                shown, is_unsure, hidden = self._as_other_core(core, task, other, is_other=~is_main)
                counts += shown
                extra |= hidden
            is_untimed = is_unsure | (is_main & lost_blocks)
            values = {}
            for name, value in self._of_core(core, task, counts).items():
                is_null = is_untimed if name.endswith("_ns") else is_unsure
                values[name] = pa.array(value, mask=is_null if is_null.any() else None)
            self._place(core, values, columns, extra)
        if extra:
            columns["extra"] = object_of(extra)
        return columns

    def _as_other_core(self, core: Core, task: Column, sums: _Counts, is_other: Mask) -> tuple[_Counts, Mask, Arrays]:
        """For the kernels that ran mainly elsewhere: the counts to show, which are unsure, and what goes in `extra`.

        The vendor shows zeros where the host gave no count of these blocks. What they counted is kept in `extra`.
        """
        is_v6, mix_blocks = self._prof.chip.is_v6, self._kernels.mix_blocks[task]
        is_shown = is_other & ((mix_blocks > 0) | is_v6)
        shown = replace(sums, blocks=mix_blocks).only(is_shown)
        if self._log.is_incomplete or self._is_lossy:
            expected = np.minimum(mix_blocks, 1) if is_v6 else mix_blocks  # the 950 has one reading for all blocks
            may_be_short = (sums.blocks < expected) | ~is_shown
            return shown, is_other & (self._sum_of_task[task] != NO_ROW) & may_be_short, {}
        hidden: Arrays = {}
        if (is_hidden := is_other & ~is_shown & (sums.blocks > 0)).any():
            metrics = {"total_cycles": sums.cycles} | self._metrics[core].of(sums.counters, sums.cycles)
            hidden = {f"{core}_{name}": pa.array(values, mask=~is_hidden) for name, values in metrics.items()}
        return shown, np.zeros(len(task), np.bool_), hidden

    def _place(self, core: Core, values: Arrays, columns: Arrays, extra: Arrays) -> None:
        """Put each metric under its column, or in `extra` if it has none."""
        for name, value in values.items():
            if not self._folder.info and (name.endswith("_ns") or name == "cube_utilization"):
                continue  # these need the frequency and the number of cores, which were lost with info.json
            if f"{core}_{name}" in self._columns:
                columns[f"{core}_{name}"] = value
            elif name in self._columns:
                columns[name] = value
            else:
                extra[f"{core}_{name}"] = value

    def _of_core(self, core: Core, task: Column, counts: _Counts) -> dict[str, Column]:
        """The metrics by name."""
        tasks, chip, metrics, cycles = self._tasks, self._prof.chip, self._metrics[core], counts.cycles
        cores = int(self._folder.hardware("DeviceInfo", "ai_core_num" if core == "aic" else "aiv_num") or 0)
        if chip.is_v6:
            time = counts.ns.astype(np.float64)
        else:  # the cycles are summed over blocks, which run in rounds when there are more than cores
            mhz = self._frequency.at(tasks.end[task]) if chip.has_vector_cores else self._frequency.nominal_mhz
            rounds = -(-counts.blocks // cores) if cores else 0
            time = share(cycles * 1000.0 * rounds, mhz * counts.blocks)
            time = time if chip.is_read_in_cpp else np.round(time, -1)
        values = {"total_time_ns": _whole(time), "total_cycles": cycles} | metrics.of(counts.counters, cycles)
        if not metrics.is_pipes:
            return values
        pipes = {name.removesuffix("_ratio"): ratio for name, ratio in values.items() if name.endswith("_ratio")}
        values |= {f"{pipe}_time_ns": _whole(time * ratio) for pipe, ratio in pipes.items()}
        if pipes.keys() >= {"mte2", "mac", "vec"}:
            # The vendor divides the ratios as it prints them.
            values["memory_bound"] = share(pipes["mte2"].round(3), np.maximum(pipes["mac"], pipes["vec"]).round(3))
        if core == "aic" and "mac" in pipes and chip.scales_frequency == chip.has_vector_cores:
            available_cycles = (tasks.end[task] - tasks.start[task]) * (self._frequency.nominal_mhz * cores / 1000)
            values["cube_utilization"] = share(cycles, available_cycles)
        return values

    def _l2_rates(self) -> dict[str, Floats]:
        """For each task; NaN where there is none."""
        prof, file = self._prof, self._folder.file("l2_cache")
        if not file:
            return {}
        records = file.gather(L2_CACHE)
        keys = prof.packing.key(records["stream"], records["task"])
        task = self._log.in_order(keys, has_losses=file.integrity(L2_CACHE).is_incomplete)
        prof.report(UNMATCHED_COUNTERS("readings have no task", file=file.path, count=int((task == NO_ROW).sum())))
        events = events_in(self._folder.sample.get("l2CacheTaskProfilingEvents"))[:8]
        counters = records["counters"][:, : len(events)]
        requests, hits, victims = (counters[:, np.isin(events, of)].sum(axis=1) for of in prof.chip.l2_events)
        rates = {name: np.full(len(self._tasks) + 1, np.nan) for name in ("l2_hit_rate", "l2_victim_rate")}
        if prof.chip.scheduler == "hwts":  # on later chips the vendor withholds it too
            rates["l2_hit_rate"][task] = share(hits, requests)
        rates["l2_victim_rate"][task] = share(victims, requests)
        return {name: values[:-1] for name, values in rates.items()}


def _whole(values: Floats) -> Column:
    return np.rint(np.clip(values, -(2.0**62), 2.0**62)).astype(np.int64)


def _known(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
