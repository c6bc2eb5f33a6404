"""From a framework's stamps to Unix nanoseconds, rounded as its own parser rounds them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend.anchors import ClockAnchor
from profetl.columns.arrays import Ints, Mask
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.inputs.staging import Inputs
from profetl.readers.raw.folders import Folder, prof_directories

CLOCK_ASSUMED = Code(
    "framework.clock_assumed",
    "warning",
    "No file says what the framework's stamps count, so they were taken for a counter of 100 MHz that began at boot.",
    "Keep `profiler_info.json` and the `PROF_*` directory beside `FRAMEWORK`.",
)
CLOCK_LOST = Code(
    "framework.clock_lost",
    "error",
    "The files that tie the framework's stamps to the device's are absent or damaged. Its rows have no start times "
    "and no links to kernels, and their durations assume a counter of 100 MHz.",
    "Copy the capture again, with `profiler_info.json` and the small files of `PROF_*/host`.",
)

_USUAL_MHZ = 100.0
_REACH_US = 100 * 86400e6  # how far from its anchor a stamp can be true


@dataclass(frozen=True)
class FrameworkClock:
    """A counter that read `ticks` at `anchor_ns`."""

    mhz: float = _USUAL_MHZ
    ticks: int = 0
    anchor_ns: int = 0
    rounds: bool = False  # to the nearest nanosecond, not towards the anchor
    is_lost: bool = False  # its times cannot be compared with the process's other rows

    def is_plausible(self, stamps: Ints) -> Mask:
        """False for zero, and for a stamp that is months from the anchor."""
        reach = int(_REACH_US * self.mhz) if self.ticks else int(2**62 * min(1, self.mhz / 1000))
        return (stamps > max(0, self.ticks - reach)) & (stamps < min(self.ticks + reach, 2**63 - 1))

    def ns(self, stamps: Ints) -> Ints:
        """Only plausible stamps give a meaningful time."""
        elapsed = np.where(self.is_plausible(stamps), stamps - self.ticks, 0)
        if self.mhz in (1000, _USUAL_MHZ):
            return np.asarray(elapsed * int(1000 / self.mhz) + self.anchor_ns)
        scaled = np.rint(elapsed * 1000.0 / self.mhz) if self.rounds else elapsed * (1000 / self.mhz)
        return np.asarray(scaled.astype(np.int64) + self.anchor_ns)

    def published(self, ns: Ints, absent: Mask | None = None) -> pa.Array:
        return pa.nulls(len(ns), pa.int64()) if self.is_lost else pa.array(ns, mask=absent)


def torch_clock(inputs: Inputs, cards: ProcessTables) -> FrameworkClock:
    """The collector's anchors come first, then the framework's own, which differ by some microseconds."""
    info = _profiler_info(inputs)
    start, end = _section(info, "start_info"), _section(info, "end_info")
    host = _host_folder(inputs)
    boot_ns = _boot_ns(host)
    if boot_ns is None:
        boot_ns = _difference(end.get("collectionTimeEnd"), end.get("MonotonicTimeEnd"))
    mhz = host.hardware("CPU", "Frequency") if host else None
    if info:
        counts_ticks = start.get("syscnt_enable", False)
    elif host and host.info:
        # A killed job leaves no profiler_info.json. The collector names a frequency only where the counter is in use.
        counts_ticks = bool(mhz)
    else:
        counts_ticks = None
    clock = None
    if counts_ticks:
        own = _natural(start.get("start_cnt")), _natural(start.get("start_monotonic"))
        ticks, monotonic_ns = _anchor(host) or own
        mhz = mhz or _frequency(start.get("freq"))
        if ticks is not None and monotonic_ns is not None:
            clock = FrameworkClock(mhz, ticks, monotonic_ns)
    elif counts_ticks is not None:
        clock = FrameworkClock(mhz=1000)  # the stamps are monotonic nanoseconds
    return _placed(cards, clock, boot_ns)


def mindspore_clock(inputs: Inputs, cards: ProcessTables) -> FrameworkClock:
    host = _host_folder(inputs)
    clock = None
    if host and (anchor := _anchor(host)):
        clock = FrameworkClock(host.hardware("CPU", "Frequency") or _USUAL_MHZ, *anchor, rounds=True)
    return _placed(cards, clock, _boot_ns(host))


def _placed(cards: ProcessTables, clock: FrameworkClock | None, boot_ns: int | None) -> FrameworkClock:
    """Move a clock from monotonic to Unix time. If that cannot be done, it is usable only without CANN's rows."""
    if clock and boot_ns is not None:
        cards.info.clock = cards.info.clock or "unix"
        return replace(clock, anchor_ns=clock.anchor_ns + boot_ns)
    if any(card.rows(table) for card in (cards.host, *cards.devices) for table in ("api_calls", "tasks")):
        cards.report(CLOCK_LOST("the framework's rows cannot be placed in time"))
        return replace(clock or FrameworkClock(), is_lost=True)
    cards.info.clock = "monotonic"
    if not clock:
        cards.report(CLOCK_ASSUMED(f"times assume a counter of {_USUAL_MHZ:g} MHz"))
    return clock or FrameworkClock()


def _profiler_info(inputs: Inputs) -> dict[str, Any]:
    try:
        return next((inputs.json(file) for file in inputs.of_kind("profiler_info")), {})
    except InputError:
        return {}


def _section(info: dict[str, Any], key: str) -> dict[str, Any]:
    section = info.get(key)
    return section if isinstance(section, dict) else {}


def _host_folder(inputs: Inputs) -> Folder | None:
    return next((folders[0] for folders in prof_directories(inputs)), None)


def _anchor(host: Folder | None) -> tuple[int, int] | None:
    """The counter and the monotonic clock, read at one instant."""
    log = host.log("host_start") if host else {}
    return (log["cntvct"], log["clock_monotonic_raw"]) if {"cntvct", "clock_monotonic_raw"} <= log.keys() else None


def _boot_ns(host: Folder | None) -> int | None:
    """Unix time less monotonic time."""
    anchor = ClockAnchor.parse("start_info", host.start_info) if host else None
    return anchor.boot_ns if anchor else None


def _difference(unix_ns: Any, monotonic_ns: Any) -> int | None:
    unix_ns, monotonic_ns = _natural(unix_ns), _natural(monotonic_ns)
    return None if not unix_ns or monotonic_ns is None else int(unix_ns - monotonic_ns)


def _natural(value: Any) -> int | None:
    """A counter's reading or a time, which these files write as a number or as text."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**61 else None


def _frequency(value: Any) -> float:
    return float(value) if isinstance(value, (int, float)) and 1 <= value < 1e6 else _USUAL_MHZ
