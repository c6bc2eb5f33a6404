"""The vendor's names for PMU metrics, and the `kernel_metrics` columns they map to."""

import re
from functools import cache
from typing import NamedTuple

from profetl import schema

# The unit in a CSV header: the column's suffix, and what to multiply by. The vendor's GB and KB are binary.
_UNITS = {"us": ("_ns", 1000.0), "gb/s": ("_bytes_per_s", 2.0**30), "kb": ("_bytes", 1024.0), "%": ("", 0.01)}
_RENAMED = {"aicore_time": "aic_total_time", "aiv_time": "aiv_total_time"}


class Metric(NamedTuple):
    column: str
    scale: float  # column value = vendor value * scale; round it for an integer column


def from_csv(header: str) -> Metric | None:
    """The column for a header such as `aic_mac_time(us)` or `vec_exe_ratio`, if it is a known metric."""
    name, _, unit = header.strip().lower().removesuffix(")").partition("(")
    suffix, scale = _UNITS.get(unit, ("", 1.0))
    column = _column(name.strip(), suffix)
    return Metric(column, scale) if column else None


@cache
def from_db(name: str) -> Metric | None:
    """The column for a `TASK_PMU_INFO` name. These carry no unit, and times are already nanoseconds."""
    for suffix, scale in (("", 1.0), ("_ns", 1.0), _UNITS["gb/s"], _UNITS["kb"]):
        if column := _column(name.lower(), suffix):
            return Metric(column, scale)
    return None


def _column(name: str, suffix: str) -> str | None:
    name = re.sub(r"_exe(?=_)|_extra$", "", _RENAMED.get(name, name)) + suffix
    known = schema.table("kernel_metrics").arrow.names[3:-1]
    return next((column for column in (name, f"aic_{name}") if column in known), None)
