"""The as-of join: of the rows with a key, which came last before a time, first after it, or nearest to it?

It joins records whose ids are reused, so that the id alone does not name a row.

    row  key  time          asked: key  time     before  after   nearest  count_before
    0    7    10                   7    12       0       2       0        1
    1    8    15                   7    30       2       NO_ROW  2        1
    2    7    30                   8    5        NO_ROW  1       1        0
                                   9    20       NO_ROW  NO_ROW  NO_ROW   0

Any integer is a key, also a negative one. There is no tolerance: the caller judges whether a match is near enough.
"""

from typing import Literal, NamedTuple

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Positions, row_slices
from profetl.columns.keys import firsts, order_by, pair

_LOW_HALF = 0xFFFFFFFF


class Place(NamedTuple):
    """Positions in `AsOfIndex.rows`. The key's rows are `first:end`, and the time falls just before `at`."""

    first: Positions
    at: Positions
    end: Positions


class AsOfIndex:
    """Rows of equal key and time keep their order, or take that of `ties`."""

    def __init__(self, keys: Column, times: Column, ties: Column | None = None) -> None:
        if ties is None and not (times[1:] < times[:-1]).any():  # as a log mostly is, which spares three copies
            self._times = times
            rows = time_ranks = order_by(keys)
        else:
            by_time = order_by(times)
            self._times = times[by_time]
            if ties is not None and not firsts(self._times).all():
                by_time = order_by(times, ties)
            time_ranks = order_by(keys[by_time])
            rows = by_time[time_ranks]
            del by_time
        is_first = firsts(keys[rows])
        self._keys = keys[rows[is_first]]
        del keys
        # A key and a time do not fit in one integer, but their ranks do. One binary search then finds both.
        self._ranks = pair(np.cumsum(is_first, dtype=np.int32) - 1, time_ranks)
        self._starts = np.append(np.flatnonzero(is_first), len(rows)).astype(np.int32)
        self.rows: Positions = np.append(rows, np.int32(NO_ROW))
        """The rows by key and then time. The last is a sentinel, so that position NO_ROW gives NO_ROW."""

    def before(self, keys: Column, times: Column) -> Positions:
        """The key's last row at or before each time."""
        first, at, _ = self.search(keys, times, "right")
        return self.rows[np.where(at > first, at - 1, NO_ROW)]

    def around(self, keys: Column, times: Column) -> tuple[Positions, Positions]:
        """The key's last row at or before each time, and its first row after."""
        first, at, end = self.search(keys, times, "right")
        return self.rows[np.where(at > first, at - 1, NO_ROW)], self.rows[np.where(at < end, at, NO_ROW)]

    def nearest(self, keys: Column, times: Column) -> Positions:
        """The nearer of the two rows of `around`. If they are equally near, the earlier."""
        if not len(self._times):
            return np.full(len(keys), NO_ROW, np.int32)
        first, at, end = self.search(keys, times, "right")
        has_earlier, has_later = at > first, at < end
        is_earlier_nearer = times - self._time_at(at - 1) <= self._time_at(at) - times
        takes_earlier = has_earlier & (is_earlier_nearer | ~has_later)
        return self.rows[np.select([takes_earlier, has_later], [at - 1, at], default=NO_ROW)]

    def count_before(self, keys: Column, times: Column) -> Positions:
        """How many of the key's rows are earlier than each time."""
        first, at, _ = self.search(keys, times, "left")
        return at - first

    def search(self, keys: Column, times: Column, side: Literal["left", "right"]) -> Place:
        """Where each key and time falls among `rows`: to the left or the right of the rows of that very time."""
        first, at, end = np.zeros((3, len(keys)), np.int32)
        if not len(self._keys):
            return Place(first, at, end)
        for part in row_slices(len(keys)):
            key_rank = np.searchsorted(self._keys[:-1], keys[part])
            first[part] = self._starts[key_rank]
            end[part] = np.where(self._keys[key_rank] == keys[part], self._starts[key_rank + 1], first[part])
            ranks = key_rank << 32 | np.searchsorted(self._times, times[part], side)
            order = order_by(key_rank)  # in order, the searches stay in the processor's cache
            at[part][order] = np.searchsorted(self._ranks, ranks[order])
            np.minimum(at[part], end[part], out=at[part])
        return Place(first, at, end)

    def _time_at(self, positions: Positions) -> Column:
        return self._times.take(self._ranks.take(positions, mode="clip") & _LOW_HALF)
