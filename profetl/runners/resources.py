"""How many workers this machine, or this container, can carry."""

import math
import os
from pathlib import Path

WORKER_BYTES = 1536 << 20


def default_workers(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    for group in _own_groups(cgroup):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu/cpu.cfs_quota_us", group / "cpu/cpu.cfs_period_us")
        if quota:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
        memory = min([memory, *_numbers(group / "memory.max"), *_numbers(group / "memory/memory.limit_in_bytes")])
    return max(1, int(min(cores, memory / WORKER_BYTES)))


def _own_groups(cgroup: Path) -> list[Path]:
    """In a container the root is its own group. Under Slurm or systemd, the limit sits further down."""
    try:
        own = Path(Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip())
    except OSError:
        own = Path()
    return [cgroup / group for group in (own, *own.parents)]


def _numbers(*files: Path) -> list[int]:
    """The numbers in the files; none if a file is absent or says that there is no limit."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []
