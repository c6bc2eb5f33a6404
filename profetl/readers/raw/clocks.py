"""From counter ticks to Unix nanoseconds, rounded as the vendor's C++ parser rounds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profetl.ascend.anchors import ClockAnchor
from profetl.columns.arrays import Ints, Mask
from profetl.diagnostics import Code, Diagnostic
from profetl.readers.raw.folders import Folder

CLOCK_BORROWED = Code(
    "raw.clock_borrowed",
    "error",
    "A clock file is absent or damaged, so another one of the same process stood in. Durations are right, but start "
    "times may all be off by some microseconds.",
    "Copy the folder again, with its small files.",
)
CLOCK_LOST = Code(
    "raw.clock_lost",
    "error",
    "A clock file is absent or damaged, and nothing can stand in for it. The folder's rows have no start times.",
    "Copy the folder again, with its small files.",
)

_REACH_US = 100 * 86400e6  # picoseconds fit in int64 for 106 days


@dataclass(frozen=True)
class TickClock:
    """A counter that read `ticks` when the host's monotonic clock read `monotonic_ns`."""

    mhz: float
    ticks: int
    monotonic_ns: int
    epoch_ns: int  # Unix time less monotonic time

    @property
    def anchor_ns(self) -> int:
        return self.epoch_ns + self.monotonic_ns

    def is_plausible(self, ticks: NDArray[Any]) -> Mask:
        """False for a stamp of zero, and for one that is months from the anchor."""
        ticks = ticks.astype(np.int64, copy=False)
        reach = int(min(_REACH_US * self.mhz, 2**62))
        if not self.ticks:  # with no anchor, any stamp may be right
            return ticks > 0
        return (ticks > max(0, self.ticks - reach)) & (ticks < self.ticks + reach)

    def ns(self, ticks: NDArray[Any]) -> Ints:
        if not self.ticks:
            return self._since_boot(ticks.astype(np.int64)) + self.anchor_ns
        return self._picoseconds(ticks) // 1000 + self.anchor_ns

    def task_ns(self, ticks: NDArray[Any]) -> Ints:
        """As `ns`, for device tasks, whose monotonic time the vendor passes through a float."""
        if not self.ticks:
            return self.ns(ticks)
        whole, thousandths = np.divmod(self._picoseconds(ticks), 1000)
        whole += self.monotonic_ns
        # The vendor adds up the decimal digits as floats. Do the same where that can change the whole nanoseconds.
        step = np.spacing(float(whole.max(initial=0)))
        moved = np.flatnonzero((thousandths >= 1000 * (1 - step)) & (whole > 0))
        total = np.zeros(len(moved))
        for digits, powers in ((thousandths[moved], range(-3, 0)), (whole[moved], range(19))):
            for power in powers:
                digits, digit = np.divmod(digits, 10)
                total += digit * 10.0**power
        whole[moved] = total.astype(np.int64)
        return whole + self.epoch_ns

    def _since_boot(self, ticks: Ints) -> Ints:
        """With no anchor near them, the ticks may count years: too many for picoseconds."""
        if self.mhz == 1000:  # the stamps are monotonic nanoseconds already
            return ticks
        hertz = round(self.mhz * 1e6)
        seconds, rest = np.divmod(ticks, hertz)
        return np.asarray(np.clip(seconds, 0, 2**31) * 10**9 + np.rint(rest * (1e9 / hertz)).astype(np.int64))

    def _picoseconds(self, ticks: NDArray[Any]) -> Ints:
        microseconds = (ticks.astype(np.int64, copy=False) - self.ticks) / self.mhz
        np.clip(microseconds, -_REACH_US, _REACH_US, out=microseconds)
        microseconds *= 1e6
        return np.rint(microseconds, out=microseconds).astype(np.int64)


@dataclass(frozen=True)
class Clocks:
    """The clocks of one folder. `host/` and each `device_N/` have anchors of their own."""

    host: TickClock
    device: TickClock  # in `host/`, the host's again
    device_monotonic_ns: int  # the device's own monotonic clock at the anchor
    start_ns: int | None  # when collection began
    end_ns: int | None
    is_anchored: bool  # if not, differences of times hold but the times themselves mean nothing


def clocks_of(
    folder: Folder, siblings: Sequence[Folder], nominal_mhz: float, report: Callable[[Diagnostic], None]
) -> Clocks:
    """Read a folder's anchors. Its siblings stand in for the files that say nearly the same in every folder."""
    others = [other for other in siblings if other is not folder]
    lost: list[str] = []
    borrowed: list[str] = []

    start, end = ClockAnchor.parse("start_info", folder.start_info), ClockAnchor.parse("end_info", folder.end_info)
    stand_ins = (*(ClockAnchor.parse("start_info", other.start_info) for other in others), end)
    epoch_ns = next((found.boot_ns for found in (start, *stand_ins) if found), None)
    if epoch_ns is None:
        lost.append("start_info")
    elif start is None:
        borrowed.append("start_info")

    described = next((candidate for candidate in (folder, *others) if candidate.info), None)
    host_mhz = described.hardware("CPU", "Frequency") if described else None
    anchor = folder.log("host_start")
    if not described:
        lost.append("info.json")
    if not _is_anchor(anchor, host_mhz) and (host_mhz or folder.device is not None):
        anchor = next((log for other in others if _is_anchor(log := other.log("host_start"), host_mhz)), {})
        if anchor and folder.device is None:
            borrowed.append("host_start.log")
        else:  # a device's ticks are tied to its own copy of this file
            lost.append("host_start.log")
    monotonic_ns = anchor.get("clock_monotonic_raw", 0)
    host = TickClock(1000, 0, 0, epoch_ns or 0)
    if host_mhz:
        monotonic_ns += int(anchor.get("cntvct_diff", 0) * 1000 / host_mhz)
        host = TickClock(host_mhz, anchor.get("cntvct", 0), monotonic_ns, epoch_ns or 0)

    device, device_anchor = host, folder.log("dev_start")
    if folder.device is not None:
        if not (mhz := folder.hardware("DeviceInfo", "hwts_frequency")):
            lost = [name for name in lost if name != "info.json"]
            lost.append(f"info.json (durations assume a counter of {nominal_mhz:g} MHz)")
        if "cntvct" not in device_anchor:
            lost.append("dev_start.log")
        device = TickClock(mhz or nominal_mhz, device_anchor.get("cntvct", 0), monotonic_ns, epoch_ns or 0)

    if names := lost or borrowed:
        report((CLOCK_LOST if lost else CLOCK_BORROWED)(f"absent or damaged: {', '.join(names)}", file=folder.path))
    start_ns, end_ns = start.unix_ns if start else None, end.unix_ns if end else None
    return Clocks(host, device, device_anchor.get("clock_monotonic_raw", 0), start_ns, end_ns, not lost)


def _is_anchor(log: dict[str, int], host_mhz: float | None) -> bool:
    return "clock_monotonic_raw" in log and ("cntvct" in log or not host_mhz)
