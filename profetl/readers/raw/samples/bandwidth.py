"""Traffic to memory and through the last-level cache: `hbm`, `ddr` and `llc`."""

import numpy as np
import pyarrow.compute as pc

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Floats, Ints, ints
from profetl.columns.joins import combined_key, lookup
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import layout
from profetl.readers.raw.samples.lines import DECIMAL, Lines, floats, scaled
from profetl.readers.raw.samples.sampler import Sampler, ratio, seconds_counted

HBM = layout(24, time=(0, "<u8"), count=(8, "<u8"), is_write=(16, "<u4"), stack=(20, "<u4"))
HBM_2 = layout(32, is_write=(8, "<u4"), stack=(12, "<u4"), count=(16, "<u8"), time=(24, "<u8"))
DDR = layout(20, time=(0, "<u4"), count=(4, "<u4"), is_write=(8, "<u4"), master=(16, "<u4"))
LLC = layout(24, time=(0, "<u8"), count=(8, "<u8"), event=(16, "<u4"), cache=(20, "<u4"))
LLC_2 = layout(24, count=(4, "<u4"), event=(8, "<u4"), cache=(12, "<u4"), time=(16, "<u8"))

# For each mode: the events that count traffic, hits and lookups.
LLC_EVENTS = {
    "read": ((0x00, 0x01), (0x02, 0x13, 0x22, 0x36), (0x20, 0x34)),
    "write": ((0x00, 0x01), (0x03, 0x14, 0x23, 0x37), (0x21, 0x35)),
}
LINE_BYTES = 64
LLC_COUNT_BYTES = 64 * LINE_BYTES  # the vendor's throughput is 64 lines for each count
PERF_LINE = rf"(?P<time>{DECIMAL})\s+(?:(?P<count>\d{{1,20}})|<not counted>)\s+[^\s/]+/(?P<event>\w+)/"


def read_hbm(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "hbm")
    hbm = sampler.records(HBM_2, sampler.unix) if sampler.is_format_2 else sampler.records(HBM, sampler.relative_us)
    rate = ratio(hbm["count"] * 32.0, seconds_counted(hbm, hbm["stack"], hbm["is_write"]))
    read, write = np.where(hbm["is_write"], np.nan, rate), np.where(hbm["is_write"], rate, np.nan)
    sampler.add("HBM", hbm["time"], hbm["stack"], {"read_bandwidth": read, "write_bandwidth": write})


def read_ddr(prof: ProfDirectory, folder: Folder) -> None:
    """Each sample has records for every controller, and for one chosen master beside those for all masters."""
    sampler = Sampler(prof, folder, "ddr")
    records = sampler.records(DDR, sampler.relative_us)
    samples, sample = _grouped(records)
    seconds = _seconds_from_start(sampler, samples)
    count_bytes = 32.0 if prof.chip.scheduler == "hwts" else 16.0
    values = {}
    for prefix, of_master in (("", records["master"] == NO_ID), ("master_", records["master"] != NO_ID)):
        for way, of_way in (("read", records["is_write"] == 0), ("write", records["is_write"] != 0)):
            counted = _total(records, sample, of_master & of_way)
            values[f"{prefix}{way}_bandwidth"] = ratio(counted * count_bytes, seconds)
    sampler.add("DDR", samples["time"], None, values, dict.fromkeys(values, "bytes/s"))


def read_llc(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "llc")
    if prof.chip.scheduler == "ts":
        return _read_perf_stat(sampler)
    records = sampler.records(LLC_2, sampler.unix) if sampler.is_format_2 else sampler.records(LLC, sampler.relative_us)
    mode = str(folder.sample.get("llc_profiling"))
    if mode not in LLC_EVENTS:
        return sampler.skip(len(records["time"]), "sample.json does not say whether reads or writes were counted")
    samples, sample = _grouped(records, "cache")
    traffic, hits, lookups = (_total(records, sample, np.isin(records["event"], ids)) for ids in LLC_EVENTS[mode])
    values = {
        f"{mode}_throughput": ratio(traffic * LLC_COUNT_BYTES, seconds_counted(samples, samples["cache"])),
        f"{mode}_hit_rate": ratio(hits, lookups, if_none=0),
    }
    return sampler.add("LLC", samples["time"], samples["cache"], values)


def _read_perf_stat(sampler: Sampler) -> None:
    """The 310 keeps the output of `perf stat`: either traffic, or the lines that each CPU holds."""
    rows = Lines(sampler.file).matching(PERF_LINE)
    events = pc.unique(rows["event"])
    fields = {"time": scaled(rows["time"], 9), "count": np.nan_to_num(floats(rows["count"]))}
    fields |= {"event": ints(pc.index_in(rows["event"], events)), "losses": ints(rows["losses"])}
    records = sampler.stamped(fields, sampler.since_start)
    samples, sample = _grouped(records)
    totals = {name: _total(records, sample, records["event"] == code) for code, name in enumerate(events.to_pylist())}
    for name, lines in totals.items():
        if name.startswith("dsid"):
            sampler.add("LLC", samples["time"], name[4:], {"occupancy": lines * LINE_BYTES}, {"occupancy": "bytes"})
    seconds = _seconds_from_start(sampler, samples)
    for way in ("read", "write"):
        if {f"{way}_allocate", f"{way}_noallocate", f"{way}_hit"} <= totals.keys():
            lines = totals[f"{way}_allocate"] + totals[f"{way}_noallocate"]
            values = {
                f"{way}_throughput": ratio(lines * LINE_BYTES, seconds),
                f"{way}_hit_throughput": ratio(totals[f"{way}_hit"] * LINE_BYTES, seconds),
                f"{way}_hit_rate": ratio(totals[f"{way}_hit"], lines, if_none=0),
            }
            sampler.add("LLC Bandwidth", samples["time"], None, values)


def _seconds_from_start(sampler: Sampler, samples: Fields) -> Floats:
    """As `seconds_counted`, for counters that began with the collection."""
    seconds = seconds_counted(samples)
    if len(seconds) and not samples["losses"][0]:
        seconds[0] = (samples["time"][0] - sampler.since_start(np.zeros(1))[0]) / 1e9
    return seconds


def _grouped(records: Fields, *keys: str) -> tuple[Fields, Ints]:
    """The first record of each sample, which is the records of one time and keys; and each record's sample."""
    sample = combined_key(records["time"], *(records[key] for key in keys))
    return taken(records, lookup(np.arange(sample.max(initial=-1) + 1), sample)), sample


def _total(records: Fields, sample: Ints, chosen: np.ndarray) -> Floats:
    """Each sample's sum over the chosen records. NaN for a sample that has fewer of them than others have."""
    held = np.bincount(sample, chosen)
    is_whole = (held == held.max(initial=0)) & (held > 0)
    counts = np.where(chosen, records["count"].astype(np.float64), 0)
    return np.where(is_whole, np.bincount(sample, counts), np.nan)
