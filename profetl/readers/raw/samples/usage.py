"""What the profiled process used of its host: `host_cpu`, `host_mem`, `host_disk` and `host_network`.

As in the vendor's exports, a usage is stamped with the start of the period that it covers.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, ints, mask
from profetl.columns.joins import combined_key, gather, lookup
from profetl.readers.raw.column_set import Fields
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder, integer
from profetl.readers.raw.samples.lines import INTEGER, NUMBER, Lines, floats, numeric
from profetl.readers.raw.samples.sampler import Sampler, ToUnix, growth, previous, ratio

PAGE_BYTES = 4096
HEADER = rf"time\s+(?P<time>{INTEGER})$"
UPTIME = rf"(?P<seconds>{NUMBER})(?:\s+{NUMBER})?$"
# A line of /proc/PID/stat. The name in brackets may hold anything.
THREAD = rf"^{INTEGER} \(.*\)(?: [^ )]+){{11}}(?: {INTEGER}){{2}}(?: [^ )]+){{23}} \d{{1,9}}(?: [^)]*)?$"
INTERFACE = rf"(?P<name>[^\s:]+):\s*(?P<rx>{NUMBER})(?:\s+\d+){{7}}\s+(?P<tx>{NUMBER})\s"
IOTOP = (
    rf"\S+\s+\d+\s+\S+\s+\S+\s+(?P<read>{NUMBER})\s+(?P<read_unit>[BKMG])/s\s+(?P<write>{NUMBER})\s+"
    rf"(?P<write_unit>[BKMG])/s(?:\s+{NUMBER}\s+%\s+(?P<usage>{NUMBER})\s+%)?"
)


def read_cpu(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "host_cpu")
    lines = Lines(sampler.file)
    samples, sample_of = timed_blocks(sampler, lines, HEADER, sampler.host_monotonic)
    tick_hz, cpus = integer(folder.info.get("sysClockFreq")), integer(folder.info.get("cpuNums"))
    if not tick_hz or not cpus:
        return sampler.skip(len(samples["time"]), "info.json does not give the CPUs' number and clock")
    uptimes = lines.matching(UPTIME)
    uptime = gather(floats(uptimes["seconds"]), lookup(np.arange(len(samples["time"])), sample_of[uptimes["line"]]))
    period = np.round(np.diff(uptime) * tick_hz, 6)  # in ticks, from each sample to the next
    period[(uptime[1:] < 0) | (uptime[:-1] < 0) | (period <= 0)] = np.nan

    threads = _threads(lines)
    sample, cpu = sample_of[threads["line"]], threads["cpu"]
    ticks = growth(threads["ticks"], _in_previous_sample(sample, threads["id"]))
    is_counted = np.isfinite(ticks)
    start, cpu = sample[is_counted] - 1, cpu[is_counted]
    usage = np.minimum(ticks[is_counted] / period[start], 1)

    core = combined_key(start, cpu)
    first = lookup(np.arange(core.max(initial=-1) + 1), core)
    by_core = np.minimum(np.bincount(core, usage), 1)  # a thread that moved counts wholly for its last core
    sampler.add("CPU Usage", samples["time"][start[first]], cpu[first], {"usage": by_core})
    average = np.where(np.isnan(period), np.nan, np.bincount(start, usage, len(period)) / cpus)
    return sampler.add("CPU Usage", samples["time"][:-1], "Avg", {"usage": average})


def read_memory(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "host_mem")
    rows = Lines(sampler.file).table(INTEGER, size=NUMBER, resident=NUMBER)
    samples = sampler.stamped(numeric(rows, ints(rows["time"])), sampler.host_monotonic)
    resident = samples["resident"] * PAGE_BYTES
    usage = ratio(resident[1:], (integer(folder.info.get("memoryTotal")) or 0) * 1024)
    usage[np.diff(samples["losses"]) != 0] = np.nan
    sampler.add("Memory Usage", samples["time"][:-1], None, {"usage": usage})
    sampler.add("Memory Usage", samples["time"], None, {"resident": resident}, {"resident": "bytes"})


def read_disk(prof: ProfDirectory, folder: Folder) -> None:
    """The output of iotop. Its lines are counted to tell the time, so none after a lost one can be placed."""
    sampler = Sampler(prof, folder, "host_disk")
    lines = Lines(sampler.file)
    rows, start = lines.matching(IOTOP), lines.matching(rf"start_time\s+(?P<time>{INTEGER})$")
    hertz = integer(folder.sample.get("host_disk_freq")) or 0
    if hertz <= 0:
        return sampler.skip(rows.num_rows, "sample.json does not say how often the disk was sampled")
    placed = rows.filter(pc.equal(rows["losses"], 0)) if start.num_rows else rows[:0]
    sampler.file.report_damage(rows.num_rows - placed.num_rows, "samples cannot be given a time")
    if not placed.num_rows:
        return None
    time = sampler.host_monotonic(ints(start["time"])[-1] + np.arange(placed.num_rows) * 10**9 // hertz)
    values = {"usage": floats(placed["usage"]) / 100}
    for way in ("read", "write"):
        power = ints(pc.index_in(placed[f"{way}_unit"], pa.array(list("BKMG"))))
        values[f"{way}_bandwidth"] = floats(placed[way]) * 1024.0**power
    return sampler.add("Disk Usage", time, None, values)


def read_network(prof: ProfDirectory, folder: Folder) -> None:
    """The lines of /proc/net/dev. Only interfaces with a known speed count."""
    sampler = Sampler(prof, folder, "host_network")
    lines = Lines(sampler.file)
    samples, sample_of = timed_blocks(sampler, lines, HEADER, sampler.host_monotonic)
    speeds = _speeds(folder.info.get("netCard"))
    if not speeds:
        return sampler.skip(len(samples["time"]), "info.json names no network interface with a speed")
    rows = lines.matching(INTERFACE)
    interface = ints(pc.index_in(rows["name"], pa.array(list(speeds))))
    sample = np.where(interface >= 0, sample_of[ints(rows["line"])], -1)
    before = _in_previous_sample(sample, interface)
    moved = growth(floats(rows["rx"]), before) + growth(floats(rows["tx"]), before)
    is_counted, periods = np.isfinite(moved), max(0, len(samples["time"]) - 1)
    start = sample[is_counted] - 1
    bandwidth = ratio(np.bincount(start, moved[is_counted], periods), np.diff(samples["time"]) / 1e9)
    # The vendor takes every interface to be as fast as the one listed last.
    last = gather(interface[::-1], lookup(np.arange(1, periods + 1), sample[::-1]))
    capacity = np.bincount(start, minlength=periods) * np.array(list(speeds.values()))[last]
    values = {"usage": ratio(bandwidth, capacity), "bandwidth": np.where(capacity > 0, bandwidth, np.nan)}
    return sampler.add("Network Usage", samples["time"][:-1], None, values)


def timed_blocks(sampler: Sampler, lines: Lines, header: str, clock: ToUnix) -> tuple[Fields, Ints]:
    """As `Lines.blocks`, on the Unix clock."""
    blocks, block_of = lines.blocks(header)
    samples = sampler.stamped(blocks | {"block": np.arange(len(blocks["time"]))}, clock)
    return samples, lookup(block_of, samples["block"])


def _threads(lines: Lines) -> Fields:
    """Splitting these long lines is several times faster than capturing groups in them."""
    line = np.flatnonzero(mask(pc.match_substring_regex(lines.text, THREAD)))
    halves = pc.split_pattern(lines.text.take(line), ") ", max_splits=1, reverse=True)
    thread = pc.list_element(pc.split_pattern(pc.list_element(halves, 0), " ", max_splits=1), 0)
    words = pc.split_pattern(pc.list_element(halves, 1), " ", max_splits=37)
    user, system, cpu = (ints(pc.list_element(words, index)) for index in (11, 12, 36))
    return {"line": line, "id": ints(thread), "ticks": user + system, "cpu": cpu}


def _in_previous_sample(sample: Ints, key: Ints) -> Ints:
    """For each line, the line with its key in the sample before its own, or -1."""
    kept = np.flatnonzero(sample >= 0)
    before = np.full(len(sample), -1, np.int64)
    before[kept] = gather(kept, previous(key[kept]))
    return np.where(sample[before] == sample - 1, before, -1)


def _speeds(cards: Any) -> dict[str, float]:
    """Bytes per second by interface, from megabits."""
    if not isinstance(cards, list):
        return {}
    cards = [card for card in cards if isinstance(card, dict)]
    megabits = {str(card.get("netCardName")): integer(card.get("speed")) or 0 for card in cards}
    return {name: speed * 125_000.0 for name, speed in megabits.items() if speed > 0}
