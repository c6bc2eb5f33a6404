"""Copies of /proc, from the host or from a device's own Linux: all CPUs and memory, and those of each process."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Floats, Ints, ints
from profetl.columns.joins import gather, lookup
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.samples.lines import INTEGER, Lines, floats
from profetl.readers.raw.samples.sampler import Sampler, growth, previous, ratio
from profetl.readers.raw.samples.usage import PAGE_BYTES, timed_blocks

HEADER = rf"TimeStamp:\s*(?P<time>{INTEGER})$"
STATES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal", "guest", "guest_nice")
CPU = r"(?P<cpu>cpu\d*)" + "".join(rf"\s+(?P<{state}>{INTEGER})" for state in STATES)
STAT = rf"(?P<id>{INTEGER}) \((?P<name>.*)\)(?: \S+){{11}} (?P<user>{INTEGER}) (?P<system>{INTEGER})"
STATM = rf"(?P<size>{INTEGER}) (?P<resident>{INTEGER}) (?P<shared>{INTEGER})(?: \d+){{4}}$"
MEMINFO = {
    "MemTotal": "total", "MemFree": "free", "Buffers": "buffers", "Cached": "cached", "Shmem": "shared",
    "CommitLimit": "commit_limit", "Committed_AS": "committed", "HugePages_Total": "huge_pages",
    "HugePages_Free": "free_huge_pages",
}  # fmt: skip


class Snapshots:
    """A file in which each sample is a time stamp, and then the text of some files of /proc."""

    def __init__(self, prof: ProfDirectory, folder: Folder, kind: str) -> None:
        self.sampler = Sampler(prof, folder, kind)
        self.side = "Host" if folder.device is None else "Device"
        self._lines = Lines(self.sampler.file)
        samples, self._sample_of = timed_blocks(self.sampler, self._lines, HEADER, self.sampler.monotonic)
        self.time = samples["time"]

    def matching(self, pattern: str) -> tuple[pa.Table, Ints]:
        """The lines of whole samples that start with the pattern, and the sample of each."""
        rows = self._lines.matching(pattern)
        sample = self._sample_of[ints(rows["line"])]
        return rows.filter(sample >= 0), sample[sample >= 0]

    def once(self, pattern: str, *groups: str) -> Floats:
        """For each sample, the sum of the groups in its first line that matches, or NaN."""
        rows, sample = self.matching(pattern)
        total = np.sum([floats(rows[group]) for group in groups], axis=0)
        found = lookup(np.arange(len(self.time)), sample)
        return np.where(found >= 0, gather(total, found), np.nan)


def read_cpus(prof: ProfDirectory, folder: Folder) -> None:
    """The share of each state since the previous sample. The instance is a core, or `all`."""
    file = Snapshots(prof, folder, "host_sys_cpu" if folder.device is None else "SystemCpuUsage")
    rows, sample = file.matching(CPU)
    cpu = pc.replace_substring(pc.replace_substring_regex(rows["cpu"], "^cpu$", "all"), "cpu", "")
    before = previous(ints(pc.index_in(cpu, pc.unique(cpu))))
    ticks = {state: growth(ints(rows[state]), before) for state in STATES[:8]}  # `user` includes the guests' time
    total = np.sum(list(ticks.values()), axis=0)
    shares = {state: ratio(spent, total) for state, spent in ticks.items()}
    file.sampler.add(f"{file.side} CPU", file.time[sample], cpu, shares, dict.fromkeys(shares, "fraction"))


def read_memory(prof: ProfDirectory, folder: Folder) -> None:
    file = Snapshots(prof, folder, "host_sys_mem" if folder.device is None else "Memory")
    units = {name: "count" if "pages" in name else "bytes" for name in MEMINFO.values()}
    values = {
        name: file.once(rf"{key}:\s*(?P<size>{INTEGER})", "size") * (1024 if units[name] == "bytes" else 1)
        for key, name in MEMINFO.items()
    }
    file.sampler.add(f"{file.side} Memory", file.time, None, values, units)


def read_process_cpus(prof: ProfDirectory, folder: Folder) -> None:
    """A process's share of all CPUs since the previous sample. The instance is its id."""
    for pid, kind in _processes(folder, "CpuUsage"):
        file = Snapshots(prof, folder, kind)
        before = np.arange(len(file.time)) - 1
        used, total = growth(file.once(STAT, "user", "system"), before), growth(file.once(CPU, *STATES[:8]), before)
        values = {"process_usage": ratio(used, total)}
        file.sampler.add(f"{file.side} CPU", file.time, pid, values, dict.fromkeys(values, "fraction"))


def read_process_memory(prof: ProfDirectory, folder: Folder) -> None:
    for pid, kind in _processes(folder, "Memory"):
        file = Snapshots(prof, folder, kind)
        values = {f"process_{part}": file.once(STATM, part) * PAGE_BYTES for part in ("size", "resident", "shared")}
        file.sampler.add(f"{file.side} Memory", file.time, pid, values, dict.fromkeys(values, "bytes"))


def _processes(folder: Folder, suffix: str) -> list[tuple[str, str]]:
    return [(kind.removesuffix(f"-{suffix}"), kind) for kind in folder.kinds if kind.endswith(f"-{suffix}")]
