"""Sets of half-open time intervals, as a start and an end column.

The union of 0 to 5, 3 to 8 and 10 to 12 is 0 to 8 and 10 to 12. Subtracting 4 to 11 leaves 0 to 4 and 11 to 12.
"""

from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Ints, Mask


class Intervals(NamedTuple):
    start: Ints
    end: Ints


def union(start: Ints, end: Ints) -> Intervals:
    """Sorted, disjoint intervals that cover the same time. Touching ones merge and empty ones vanish."""
    lasting = end > start
    order = np.argsort(start[lasting], kind="stable")
    start, reach = start[lasting][order], np.maximum.accumulate(end[lasting][order])
    opens = np.ones(len(start), np.bool_)
    opens[1:] = start[1:] > reach[:-1]
    return Intervals(start[opens], reach[np.append(opens[1:], opens[:1])])


def subtract(kept: Intervals, removed: Intervals) -> Intervals:
    """The time in `kept` and not in `removed`. Both must be unions."""
    edges = np.sort(np.concatenate([*kept, *removed]), kind="stable")

    def covers(intervals: Intervals) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
        opened = np.searchsorted(intervals.start, edges[:-1], "right")
        return opened > np.searchsorted(intervals.end, edges[:-1], "right")

    inside = covers(kept) & ~covers(removed)
    return union(edges[:-1][inside], edges[1:][inside])


def covered(intervals: Intervals, start: Ints, end: Ints) -> Ints:
    """How much of the time from each `start` to its `end` lies in `intervals`, which must be sorted and disjoint."""
    if not len(intervals.start):
        return np.zeros_like(start)
    lengths, edges = intervals.end - intervals.start, np.stack([start, np.maximum(start, end)])
    latest = np.maximum(np.searchsorted(intervals.start, edges, side="right") - 1, 0)
    so_far = np.cumsum(lengths)[latest] - np.clip(intervals.end[latest] - edges, 0, lengths[latest])
    inside: Ints = so_far[1] - so_far[0]
    return inside


def overlaps(intervals: Intervals, start: Ints, end: Ints) -> Mask:
    """Whether `covered` is positive, for spans that are not empty. This is several times as quick."""
    following = np.searchsorted(intervals.end, start, side="right")
    found: Mask = np.append(intervals.start, np.iinfo(np.int64).max)[following] < end
    return found


def time_order(start: Ints, dur: Ints) -> Ints:
    """By start; of equal starts the longest is first, so that a parent precedes its children."""
    order = np.argsort(start, kind="stable")
    ordered = start[order]
    same = ordered[1:] == ordered[:-1]
    del ordered
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same)) if same.any() else order[:0]
    rows = order[tied]
    order[tied] = rows[np.lexsort((-dur[rows], start[rows]))]
    return order
