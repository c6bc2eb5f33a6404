"""`socpmu`: what the units outside the cores counted during each kernel. Its samples take that kernel's start."""

import re

import numpy as np

from profetl.columns.arrays import Floats, Ints, ints
from profetl.columns.joins import combined_key, gather, match_in_order
from profetl.dataset.process_tables import CardTables
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.device.formulas import events_in
from profetl.readers.raw.device.readings import UNMATCHED_COUNTERS
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import layout
from profetl.readers.raw.samples.sampler import Sampler, ratio

READING = layout(80, stream=(10, "<u2"), task=(12, "<u2"), unit=(14, "<u2"), counters=(16, ("<i8", 8)))
READING_V6 = layout(80, unit=(6, "<u2"), stream=(10, "<u2"), task=(12, "<u4"), counters=(16, ("<i8", 8)))
L2, TLB, PAGE_FAULTS = 1, 2, 4


def read_soc_pmu(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "socpmu")
    readings = sampler.file.gather(READING_V6 if prof.chip.is_v6 else READING)
    for unit in np.unique(readings["unit"]).tolist():
        of_unit = taken(readings, readings["unit"] == unit)
        if not (values := _values(unit, of_unit["counters"], folder, prof)):
            sampler.skip(len(of_unit["task"]), f"the events of unit {unit} are not known")
            continue
        kernels = sampler.card.read("kernels", ["stream", "start_ns"])
        kernel = _kernel_of(sampler.card, of_unit, by_stream=not prof.chip.is_v6)
        prof.report(UNMATCHED_COUNTERS("readings have no task", file=sampler.file.path, count=int((kernel < 0).sum())))
        start, stream = (ints(kernels[name])[kernel[kernel >= 0]] for name in ("start_ns", "stream"))
        units = {name: "fraction" if name.endswith("_rate") else "count" for name in values}
        sampler.add("SoC PMU", start, stream, taken(values, kernel >= 0), units)


def _values(unit: int, counters: Ints, folder: Folder, prof: ProfDirectory) -> Fields:
    def total(events: list[int], *wanted: int) -> Floats:
        slots = [events.index(event) for event in wanted if event in events[:8]]
        if len(slots) < len(wanted):
            return np.full(len(counters), np.nan)
        return np.asarray(counters[:, slots].sum(axis=1), np.float64)

    if unit == PAGE_FAULTS:
        return {"page_faults": counters[:, 0]}
    if unit == TLB and (listed := re.search(r"(?i)smmu\s*:([^;]*)", str(folder.sample.get("npuEvents")))):
        events = events_in(listed[1])
        parts = {"tlb_hit_rate": total(events, 0x8C, 0x8D), "tlb_miss_rate": total(events, 0x2)}
        return {name: ratio(part, total(events, 0x8A), if_none=0) for name, part in parts.items()}
    if unit == L2 and (events := events_in(folder.sample.get("l2CacheTaskProfilingEvents"))):
        if prof.chip.is_v6:
            requests, victims = total(events, 0x0), total(events, 0x74, 0x75)
            hits = requests - total(events, 0x81, 0x82, 0x83) - victims
        else:
            requests, hits, victims = (total(events, *wanted) for wanted in prof.chip.l2_events)
        return {"l2_hit_rate": ratio(hits, requests, if_none=0), "l2_victim_rate": ratio(victims, requests, if_none=0)}
    return {}


def _kernel_of(card: CardTables, readings: Fields, by_stream: bool) -> Ints:
    """Readings have no time: an id's nth reading belongs to its nth kernel, if they are as many."""
    kernels = card.read("kernels", ["stream", "task_number", "start_ns"])
    in_time = np.argsort(ints(kernels["start_ns"]), kind="stable")
    ids = [np.append(ints(kernels["task_number"])[in_time], readings["task"])]
    if by_stream:
        ids.append(np.append(ints(kernels["stream"])[in_time], readings["stream"]))
    kernel_key, reading_key = np.split(combined_key(*ids), [len(in_time)])
    return gather(in_time, match_in_order(reading_key, kernel_key))
