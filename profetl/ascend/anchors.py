"""`start_info` and `end_info`: the side files that tie the host's monotonic clock to Unix time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_UNIX_KEYS = {"start_info": "collectionTimeBegin", "end_info": "collectionTimeEnd"}  # in microseconds
_MONOTONIC_KEY = "clockMonotonicRaw"  # in nanoseconds
_LATEST_UNIX_US = 2**52  # the year 2112, so that nanoseconds fit in 64 bits


@dataclass(frozen=True)
class ClockAnchor:
    """One instant, read on both clocks."""

    unix_ns: int
    monotonic_ns: int

    @property
    def boot_ns(self) -> int:
        """The Unix time at which the monotonic clock read zero. Add it to a monotonic time to get Unix time."""
        return self.unix_ns - self.monotonic_ns

    @classmethod
    def parse(cls, kind: str, content: Mapping[str, Any]) -> "ClockAnchor | None":
        """The anchor in the JSON of a `start_info` or an `end_info`, or None if a reading is absent or damaged."""
        unix_us, monotonic_ns = _integer(content.get(_UNIX_KEYS[kind])), _integer(content.get(_MONOTONIC_KEY))
        if unix_us is None or monotonic_ns is None or not 0 < unix_us < _LATEST_UNIX_US:
            return None
        return cls(unix_us * 1000, monotonic_ns)


def _integer(value: Any) -> int | None:
    """These files write most numbers as text."""
    return int(value) if re.fullmatch(r"-?\d{1,18}", str(value)) else None
