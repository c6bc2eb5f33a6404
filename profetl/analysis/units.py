"""Figures and names as people read them. JSON output keeps the exact values."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, Literal

from profetl.errors import UsageError

Unit = Literal["text", "id", "count", "number", "ns", "bytes", "bytes/s", "flop/s", "fraction"]

_SCALES: dict[str, tuple[tuple[float, str], ...]] = {
    "ns": ((1e9, "s"), (1e6, "ms"), (1e3, "us"), (1, "ns")),
    "bytes": ((2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")),
    "bytes/s": ((1e12, "TB/s"), (1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s"), (1, "B/s")),
    "flop/s": ((1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s"), (1, "FLOP/s")),
    "fraction": ((0.01, "%"),),
}
_LONGEST_NAME = 60


def scale(value: float, unit: Unit) -> tuple[float, str]:
    """The divisor that suits a value, and its symbol."""
    scales = _SCALES.get(unit, ((1, ""),))
    return next((step for step in scales if abs(value) >= step[0]), scales[-1])


def written(value: Any, unit: Unit, *, signed: bool = False) -> str:
    if value is None:
        return ""
    if unit in ("text", "id"):
        return str(value)
    divisor, symbol = scale(value, unit)
    size = value / divisor
    sign = "+" if signed and value else ""
    if unit == "fraction":
        return f"{size:{sign},.1f}%"
    if symbol and not value:
        return "0"
    digits = 1 if abs(size) >= 100 else 2
    if divisor == 1 and unit != "number" and (size == int(size) or symbol):  # a whole count, or the smallest unit
        digits = 0
    return f"{size:{sign},.{digits}f} {symbol}".rstrip()


def duration(ns: float | None) -> str:
    return written(ns, "ns")


def percent(share: float | None) -> str:
    return written(share, "fraction")


def utc(instant_ns: int | None) -> str | None:
    """To the minute. None for a clock that counts from a boot or from a simulation's start."""
    if instant_ns is None or instant_ns < 10**18:
        return None
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=instant_ns // 10**9)).strftime("%Y-%m-%d %H:%M")


def share_from(flag: str, text: str) -> float:
    """The reverse of `percent`, for what a user typed."""
    if not (match := re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*%\s*", str(text))):
        raise UsageError(f"{flag} {text}: expected a percentage with its sign, such as 5%.")
    return float(f"{match[1]}e-2")


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def listed(items: Sequence[str], most: int = 4) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def runs(numbers: Iterable[int]) -> tuple[tuple[int, int], ...]:
    """The first and the last of each run of consecutive numbers."""
    groups = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    members = [[number for _, number in group] for _, group in groups]
    return tuple((run[0], run[-1]) for run in members)


def spans(numbers: Iterable[int]) -> str:
    """Such as `0-7, 12`."""
    return listed([span(*run) for run in runs(numbers)], 8)


def span(first: int, last: int) -> str:
    return f"{first}-{last}" if first < last else str(first)


def summed_over(cards: int) -> str:
    """The clause that follows a total, if it is of several cards."""
    return f", summed over {cards:,} cards" if cards > 1 else ""


def shortened(name: str) -> str:
    """A GPU kernel is named by its whole C++ signature."""
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def opening(text: str) -> str:
    """As the start of a sentence. It may begin with a card's own name, which keeps its case."""
    return text[0].upper() + text[1:] if text.startswith(("rank ", "ranks ", "device ", "no ", "not ")) else text
