"""From a framework's stamps to Unix nanoseconds, rounded as its own parser rounds them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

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
_REACH_US = 100 * 86400e6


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
    start, end = (part if isinstance(part := info.get(key), dict) else {} for key in ("start_info", "end_info"))
    host = _host_folder(inputs)
    epoch_ns = _epoch_ns(host)
    if epoch_ns is None:
        epoch_ns = _difference(end.get("collectionTimeEnd"), end.get("MonotonicTimeEnd"))
    mhz = host.hardware("CPU", "Frequency") if host else None
    # A killed job leaves no profiler_info.json. The collector names a frequency only where the counter is in use.
    counts_ticks = start.get("syscnt_enable", False) if info else bool(mhz) if host and host.info else None
    clock = None
    if counts_ticks:
        own = _whole(start.get("start_cnt")), _whole(start.get("start_monotonic"))
        ticks, monotonic_ns = _anchor(host) or own
        mhz = mhz or _frequency(start.get("freq"))
        if ticks is not None and monotonic_ns is not None:
            clock = FrameworkClock(mhz, ticks, monotonic_ns)
    elif counts_ticks is not None:
        clock = FrameworkClock(1000)
    return _placed(cards, clock, epoch_ns)


def mindspore_clock(inputs: Inputs, cards: ProcessTables) -> FrameworkClock:
    host = _host_folder(inputs)
    clock = None
    if host and (anchor := _anchor(host)):
        clock = FrameworkClock(host.hardware("CPU", "Frequency") or _USUAL_MHZ, *anchor, rounds=True)
    return _placed(cards, clock, _epoch_ns(host))


def _placed(cards: ProcessTables, clock: FrameworkClock | None, epoch_ns: int | None) -> FrameworkClock:
    if clock and epoch_ns is not None:
        cards.info.clock = cards.info.clock or "unix"
        return replace(clock, anchor_ns=clock.anchor_ns + epoch_ns)
    if any(card.rows(table) for card in (cards.host, *cards.devices) for table in ("api_calls", "tasks")):
        cards.report(CLOCK_LOST("the framework's rows cannot be placed in time"))
        return replace(clock or FrameworkClock(), is_lost=True)
    cards.info.clock = "monotonic"
    cards.report(CLOCK_ASSUMED(f"times assume a counter of {_USUAL_MHZ:g} MHz", count=not clock))
    return clock or FrameworkClock()


def _profiler_info(inputs: Inputs) -> dict[str, Any]:
    try:
        return next((inputs.json(file) for file in inputs.of_kind("profiler_info")), {})
    except InputError:
        return {}


def _host_folder(inputs: Inputs) -> Folder | None:
    return next((folders[0] for folders in prof_directories(inputs)), None)


def _anchor(host: Folder | None) -> tuple[int, int] | None:
    log = host.log("host_start") if host else {}
    return (log["cntvct"], log["clock_monotonic_raw"]) if {"cntvct", "clock_monotonic_raw"} <= log.keys() else None


def _epoch_ns(host: Folder | None) -> int | None:
    """Unix time less monotonic time."""
    began = _whole(host.start_info.get("collectionTimeBegin")) if host else None
    return _difference(began * 1000, host.start_info.get("clockMonotonicRaw")) if host and began else None


def _difference(unix_ns: Any, monotonic_ns: Any) -> int | None:
    unix_ns, monotonic_ns = _whole(unix_ns), _whole(monotonic_ns)
    return None if not unix_ns or monotonic_ns is None else int(unix_ns - monotonic_ns)


def _whole(value: Any) -> int | None:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**61 else None


def _frequency(value: Any) -> float:
    return float(value) if isinstance(value, (int, float)) and 1 <= value < 1e6 else _USUAL_MHZ
