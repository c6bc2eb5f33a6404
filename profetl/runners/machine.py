"""How many workers this machine, or this container, can carry."""

import math
import os
from dataclasses import replace
from pathlib import Path

from profetl import resources
from profetl.resources import Resources

WORKER_BYTES = 1536 << 20


def resources_for(workers: int | None) -> Resources:
    """The resources of a job that asks for so many workers, or leaves the number to the machine."""
    return replace(resources.current(), threads=workers or default_workers())


def default_workers(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    import loky

    return max(1, int(min(loky.cpu_count(), _memory_limit(cgroup) / WORKER_BYTES)))


def _memory_limit(cgroup: Path) -> float:
    """The machine's memory, or the lowest limit of a control group that this process is in."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    for group in _own_groups(cgroup):
        for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroup v2 and v1
            if (text := _text(group / name)).isdigit():  # with no limit, it reads `max`
                limit = min(limit, int(text))
    return limit


def _own_groups(cgroup: Path) -> list[Path]:
    """In a container the root is its own group. Under Slurm or systemd, the limit sits further down."""
    own = Path(_text(Path("/proc/self/cgroup")).partition("0::/")[2])
    return [cgroup / group for group in (own, *own.parents)]


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
