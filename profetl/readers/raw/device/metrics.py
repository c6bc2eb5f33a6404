"""A device's `kernel_metrics`."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import Column
from profetl.columns.keys import firsts, order_by, repeats
from profetl.diagnostics import Code
from profetl.formats.printing import object_of
from profetl.readers.raw.device.formulas import Core, Floats, Metrics, events_in, share
from profetl.readers.raw.device.frequency import Frequency
from profetl.readers.raw.device.readings import UNMATCHED_COUNTERS, Readings, in_order
from profetl.readers.raw.device.tasks import Tasks
from profetl.readers.raw.layouts import layout
from profetl.readers.raw.record_file import Fields, taken
from profetl.readers.raw.task_ids import task_key

NO_BLOCK_COUNT = Code(
    "raw.no_block_count",
    "info",
    "Kernels have counters but no block count, as at profiler level 0. As in the vendor's export, their core times "
    "read 0, and so does a mix kernel's other kind of core; what that core counted is in `extra`.",
    "Cycles and ratios are right. For times, profile at level 1.",
)

Arrays: TypeAlias = dict[str, pa.Array]

L2_CACHE = layout(72, stream=(2, "<u2"), task=(4, "<u2"), counters=(8, ("<i8", 8)))


class KernelMetrics:
    def __init__(self, tasks: Tasks, frequency: Frequency) -> None:
        self._tasks, self._prof, self._folder, self._frequency = tasks, tasks.prof, tasks.folder, frequency
        self._readings = Readings(tasks)
        cores: tuple[Core, ...] = ("aic", "aiv") if self._prof.chip.has_vector_cores else ("aic",)
        self._metrics = {core: Metrics(self._folder, self._prof.chip, core) for core in cores}
        self._columns = set(schema.table("kernel_metrics").arrow.names)

    def add(self) -> None:
        tasks, card = self._tasks, self._prof.card(self._folder)
        self._sum_blocks()
        l2, is_due = self._l2_rates(), tasks["is_kernel"].copy()
        for readings in self._readings.of_kernels():
            chosen = is_due[readings["task"]] & (repeats(readings["task"])[0] == 0)
            readings = readings if chosen.all() else taken(readings, chosen)
            is_due[readings["task"]] = False
            rates = {name: _known(values[readings["task"]]) for name, values in l2.items()}
            card.append("kernel_metrics", self._rows(readings) | rates)
        if l2:
            rest = np.flatnonzero(is_due & ~np.isnan(l2["l2_victim_rate"]))
            card.append("kernel_metrics", {"id": tasks["id"][rest]} | {n: _known(v[rest]) for n, v in l2.items()})

    def _sum_blocks(self) -> None:
        """Add up the readings of each mix kernel's other kind of core. The last sum is of none."""
        tasks, chip = self._tasks, self._prof.chip
        mixed = np.flatnonzero(tasks["is_kernel"] & ((tasks["context"] >= 0) | chip.is_v6) & chip.has_vector_cores)
        self._place = np.full(len(tasks), -1, np.int32)
        self._place[mixed] = np.arange(len(mixed))
        self._sums = {name: np.zeros(len(mixed) + 1, np.int64) for name in ("blocks", "cycles", "ns")}
        self._sums["counters"] = np.zeros((len(mixed) + 1, self._readings.width), np.int64)
        for readings in self._readings.of_blocks() if len(mixed) else ():
            place, expected = self._place[readings["task"]], tasks["mix_blocks"][readings["task"]]
            counts = (place >= 0) & ((expected <= 0) | (self._sums["blocks"][place] + repeats(place)[0] < expected))
            order = np.flatnonzero(counts)[order_by(place[counts])]
            heads, readings["blocks"] = np.flatnonzero(firsts(place[order])), counts.astype(np.int64)
            for name in self._sums.keys() & readings.keys():
                self._sums[name][place[order[heads]]] += np.add.reduceat(readings[name][order], heads)

    def _rows(self, readings: Fields) -> Arrays:
        tasks, task, is_v6 = self._tasks, readings["task"], self._prof.chip.is_v6
        main = {name: readings[name] for name in readings.keys() & self._sums.keys()} | {
            "blocks": tasks["blocks"][task]
        }
        has_no_blocks = (main["blocks"] <= 0) & (not is_v6)
        lost_blocks = has_no_blocks & ((tasks["launch"][task] < 0) | tasks.is_lossy)
        untimed = int((has_no_blocks & ~lost_blocks).sum())
        self._prof.report(NO_BLOCK_COUNT("core times read 0", file=self._folder.path, count=untimed))
        place, mix_blocks = self._place[task], tasks["mix_blocks"][task]
        other = taken(self._sums, place) if (place >= 0).any() else None
        columns: Arrays = {"id": pa.array(tasks["id"][task])}
        extra: Arrays = {}
        for core in self._metrics:
            is_main = (readings["is_vector"] == (core == "aiv")) | (len(self._metrics) == 1)
            if other is None and not is_main.any():  # no kernel used this core: one narrow column of zeros serves
                unused = self._of_core(core, task[:0], taken(main, slice(0)))
                self._file(core, dict.fromkeys(unused, pa.array(np.zeros(len(task), np.int8))), columns, extra)
                continue
            counted, is_unsure = _only(main, is_main), None
            if other is not None:
                is_shown = ~is_main & ((mix_blocks > 0) | is_v6)
                shown = _only(other | {"blocks": mix_blocks}, is_shown)
                counted = {name: values + shown[name] for name, values in counted.items()}
                if self._folder.file("ffts_profile").is_incomplete or tasks.is_lossy:
                    expected = np.minimum(mix_blocks, 1) if is_v6 else mix_blocks
                    is_unsure = ~is_main & (place >= 0) & ((other["blocks"] < expected) | ~is_shown)
                elif (is_hidden := ~is_main & ~is_shown & (other["blocks"] > 0)).any():
                    hidden = {"total_cycles": other["cycles"]} | self._metrics[core].of(
                        other["counters"], other["cycles"]
                    )
                    extra |= {f"{core}_{name}": pa.array(values, mask=~is_hidden) for name, values in hidden.items()}
            values = self._of_core(core, task, counted)
            is_untimed = (is_main & lost_blocks) | (False if is_unsure is None else is_unsure)
            masks = {name: is_untimed if name.endswith("_ns") and is_untimed.any() else is_unsure for name in values}
            self._file(
                core, {name: pa.array(value, mask=masks[name]) for name, value in values.items()}, columns, extra
            )
        return columns | ({"extra": object_of(extra)} if extra else {})

    def _file(self, core: Core, values: Arrays, columns: Arrays, extra: Arrays) -> None:
        """Put each metric under its column, or in `extra` if it has none."""
        for name, value in values.items():
            if not self._folder.info and (name.endswith("_ns") or name == "cube_utilization"):
                continue  # these need the frequency and the number of cores, which were lost with info.json
            column = next((c for c in (f"{core}_{name}", name) if c in self._columns), None)
            (columns if column else extra)[column or f"{core}_{name}"] = value

    def _of_core(self, core: Core, task: Column, counted: Fields) -> Fields:
        tasks, chip, metrics, cycles = self._tasks, self._prof.chip, self._metrics[core], counted["cycles"]
        cores = int(self._folder.hardware("DeviceInfo", "ai_core_num" if core == "aic" else "aiv_num") or 0)
        if chip.is_v6:
            time = counted["ns"].astype(np.float64)
        else:  # the cycles are summed over blocks, which run in rounds when there are more than cores
            mhz = self._frequency.at(tasks["end"][task]) if chip.has_vector_cores else self._frequency.nominal_mhz
            rounds = -(-counted["blocks"] // cores) if cores else 0
            time = share(cycles * 1000.0 * rounds, mhz * counted["blocks"])
            time = time if chip.is_read_in_cpp else np.round(time, -1)
        values = {"total_time_ns": _whole(time), "total_cycles": cycles} | metrics.of(counted["counters"], cycles)
        if not metrics.is_pipes:
            return values
        pipes = {name.removesuffix("_ratio"): ratio for name, ratio in values.items() if name.endswith("_ratio")}
        values |= {f"{pipe}_time_ns": _whole(time * ratio) for pipe, ratio in pipes.items()}
        if pipes.keys() >= {"mte2", "mac", "vec"}:
            # The vendor divides the ratios as it prints them.
            values["memory_bound"] = share(pipes["mte2"].round(3), np.maximum(pipes["mac"], pipes["vec"]).round(3))
        if core == "aic" and "mac" in pipes and chip.scales_frequency == chip.has_vector_cores:
            had = (tasks["end"][task] - tasks["start"][task]) * (self._frequency.nominal_mhz * cores / 1000)
            values["cube_utilization"] = share(cycles, had)
        return values

    def _l2_rates(self) -> dict[str, Floats]:
        """For each task; NaN where there is none."""
        prof, file = self._prof, self._folder.file("l2_cache")
        if not file:
            return {}
        records = file.gather(L2_CACHE)
        task = in_order(self._tasks, task_key(*prof.unpack(records["stream"], records["task"]), prof.chip), file)
        prof.report(UNMATCHED_COUNTERS("readings have no task", file=file.path, count=int((task < 0).sum())))
        events = np.array([*events_in(self._folder.sample.get("l2CacheTaskProfilingEvents")), *[0] * 8][:8])
        requests, hits, victims = (
            records["counters"][:, np.isin(events, of)].sum(axis=1) for of in prof.chip.l2_events
        )
        rates = {name: np.full(len(self._tasks) + 1, np.nan) for name in ("l2_hit_rate", "l2_victim_rate")}
        if prof.chip.scheduler == "hwts":  # on later chips the vendor withholds it too
            rates["l2_hit_rate"][task] = share(hits, requests)
        rates["l2_victim_rate"][task] = share(victims, requests)
        return {name: values[:-1] for name, values in rates.items()}


def _only(fields: Fields, chosen: Column) -> Fields:
    """Zero in the other rows."""
    return fields if chosen.all() else {name: (values.T * chosen).T for name, values in fields.items()}


def _whole(values: Floats) -> Column:
    return np.rint(np.clip(values, -(2.0**62), 2.0**62)).astype(np.int64)


def _known(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
