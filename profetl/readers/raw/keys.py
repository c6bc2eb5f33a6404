"""Sorting and searching narrow integer keys. Results are positions, with -1 where nothing matches."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from profetl import limits
from profetl.columns.arrays import Ints, Mask
from profetl.columns.nesting import last_at_least

Column = NDArray[Any]
Positions = NDArray[np.int32]


def pair(high: Column, low: Column) -> Ints:
    """One key from two. `low` must be below 2^32 and not negative."""
    key = high.astype(np.int64)
    key <<= 32
    key |= low
    return key


def batches(rows: int) -> list[slice]:
    return [slice(at, min(at + limits.BATCH_ROWS, rows)) for at in range(0, rows, limits.BATCH_ROWS)]


def order_by(*columns: Column) -> Positions:
    """The stable order by these columns, the first being the most significant.

    Sorting values is several times faster than sorting positions, so each column is packed above its row number.
    """
    order, bits = None, len(columns[0]).bit_length()
    for column in reversed(columns):
        values = column if order is None else column[order]
        descents = np.count_nonzero(values[1:] < values[:-1])
        if not descents:
            continue
        if descents < 8 or (int(values.max()) - int(values.min())).bit_length() + bits > 63:
            step = np.argsort(values, kind="stable").astype(np.int32)
        else:
            packed = values.astype(np.int64)
            packed -= packed.min()
            packed <<= bits
            packed |= np.arange(len(packed), dtype=np.int32)
            packed.sort()
            packed &= (1 << bits) - 1
            step = packed.astype(np.int32)
        order = step if order is None else order[step]
    return np.arange(len(columns[0]), dtype=np.int32) if order is None else order


def firsts(*ordered: Column) -> Mask:
    """Where a run of equal rows begins."""
    begins = np.zeros(len(ordered[0]), np.bool_)
    begins[:1] = True
    for column in ordered:
        begins[1:] |= column[1:] != column[:-1]
    return begins


def repeats(*columns: Column) -> tuple[Positions, Positions]:
    """For each row, how many earlier rows are equal to it, and how many are in all."""
    order = order_by(*columns)
    starts = np.flatnonzero(firsts(*(column[order] for column in columns))).astype(np.int32)
    sizes = np.diff(starts, append=np.int32(len(order)))
    earlier, total = np.empty_like(order), np.empty_like(order)
    earlier[order] = np.arange(len(order), dtype=np.int32) - np.repeat(starts, sizes)
    total[order] = np.repeat(sizes, sizes)
    return earlier, total


class Occurrences:
    """Rows by key and turn. It takes any key, and a third of the memory of `columns.index.Index`."""

    def __init__(self, keys: Column) -> None:
        order = order_by(keys)
        self._keys, self._rows = keys[order], np.append(order, np.int32(-1))

    def find(self, keys: Column, nth: Column | int = 0) -> Positions:
        """The row of each key's first occurrence, or of a later one."""
        if not len(self._keys):
            return np.full(len(keys), -1, np.int32)
        at = np.searchsorted(self._keys, keys) + nth
        found = (at < len(self._keys)) & (self._keys.take(at, mode="clip") == keys)
        return self._rows[np.where(found, at, -1)]

    def count(self, keys: Column) -> Ints:
        return np.searchsorted(self._keys, keys, "right") - np.searchsorted(self._keys, keys)


class AsOfIndex:
    """Rows by key and time. Rows of equal time keep their order, or take that of `ties`."""

    def __init__(self, keys: Column, times: Column, ties: Column | None = None) -> None:
        by_time = order_by(times)
        self._times = times[by_time]
        if ties is not None and not firsts(self._times).all():
            by_time = order_by(times, ties)
        ranks = order_by(keys[by_time])
        rows = by_time[ranks]
        del by_time
        begins = firsts(keys[rows])
        self._keys = keys[rows[begins]]
        self._places = pair(np.cumsum(begins, dtype=np.int32) - 1, ranks)
        self._starts = np.append(np.flatnonzero(begins), len(rows)).astype(np.int32)
        self._rows = np.append(rows, np.int32(-1))

    def around(self, keys: Column, times: Column) -> tuple[Positions, Positions]:
        """The key's last row at or before each time, and its first row after."""
        first, at, end = self._search(keys, times, "right")
        return self._rows[np.where(at > first, at - 1, -1)], self._rows[np.where(at < end, at, -1)]

    def nearest(self, keys: Column, times: Column) -> Positions:
        """The key's row that is nearest to each time."""
        first, at, end = self._search(keys, times, "right")
        if not len(self._times):
            return at - 1
        before, after = (self._times[self._places.take(place, mode="clip") & 0xFFFFFFFF] for place in (at - 1, at))
        at -= (at == end) | ((at > first) & (times - before <= after - times))
        return self._rows[np.where(first < end, at, -1)]

    def count_before(self, keys: Column, times: Column) -> Positions:
        first, at, _ = self._search(keys, times, "left")
        return at - first

    def _search(
        self, keys: Column, times: Column, side: Literal["left", "right"]
    ) -> tuple[Positions, Positions, Positions]:
        """Where each key's rows begin, where the time falls among them, and where they end."""
        first, at, end = np.zeros((3, len(keys)), np.int32)
        for part in batches(len(keys) if len(self._keys) else 0):
            group = np.searchsorted(self._keys[:-1], keys[part])
            first[part] = self._starts[group]
            end[part] = np.where(self._keys[group] == keys[part], self._starts[group + 1], first[part])
            places, order = group << 32 | np.searchsorted(self._times, times[part], side), order_by(group)
            at[part][order] = np.searchsorted(self._places, places[order])  # in order, the searches stay in the cache
            np.minimum(at[part], end[part], out=at[part])
        return first, at, end


class Enclosing(AsOfIndex):
    """Calls by thread and time. A call holds the times in `(begin, end]`."""

    def __init__(self, thread: Column, begin: Column, end: Column) -> None:
        super().__init__(thread, begin, -end)
        self._ends = end[self._rows[:-1]]

    def find(self, thread: Column, time: Column, *, outer: bool = False) -> Positions:
        """The innermost call that holds each time. With `outer`, the call around that one, if it has any."""
        first, at, _ = self._search(thread, time, "left")
        if not len(self._ends):
            return at - 1
        at -= 1
        ended = np.flatnonzero((at >= first) & (self._ends[at] < time))
        at[ended] = last_at_least(self._ends, at[ended].astype(np.int64), time[ended])
        if outer:
            around = last_at_least(self._ends, np.maximum(at, 0).astype(np.int64), time)
            at = np.where(around >= first, around, at)
        return self._rows[np.where(at >= first, at, -1)]
