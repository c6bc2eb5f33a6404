"""The enclosing-interval search: which interval holds a point, or another interval?

It says in which call a record was written, and which call made which. A lane is any integer, such as a thread.
Intervals may overlap in part: of those that hold something, the innermost is the one that started last.

    row  interval    parent          point   innermost   innermost, without the start
    0    10 to 90    NO_ROW          20      1           0
    1    20 to 40    0               40      1           1
    2    50 to 60    0               45      0           0
                                     95      NO_ROW      NO_ROW
"""

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.joins import combined_key, gather


class IntervalIndex:
    """Intervals by lane and time. An interval holds its end, and also its start if `holds_start`."""

    def __init__(self, lane: Column, start: Column, end: Column, *, holds_start: bool = True) -> None:
        self._by_start = AsOfIndex(lane, start, ties=-end)  # of those that start together, the longest comes first
        self._ends = end[self._by_start.rows[:-1]]
        self._holds_start = holds_start

    def innermost(self, lane: Column, points: Column, *, outer: bool = False) -> Positions:
        """The innermost interval that holds each point. With `outer`, the next that holds it, if there is another."""
        if not len(self._ends):
            return np.full(len(points), NO_ROW, np.int32)
        first_of_lane, at, _ = self._by_start.search(lane, points, "right" if self._holds_start else "left")
        at -= 1  # the last to have started, which mostly is the answer
        has_ended = np.flatnonzero((at >= first_of_lane) & (self._ends[at] < points))
        at[has_ended] = last_at_least(self._ends, at[has_ended].astype(np.int64), points[has_ended])
        if outer:
            around = last_at_least(self._ends, np.maximum(at, 0).astype(np.int64), points)
            at = np.where(around >= first_of_lane, around, at)
        return self._by_start.rows[np.where(at >= first_of_lane, at, NO_ROW)]


def parents(start: Ints, end: Ints, lane: Ints | None = None) -> Ints:
    """For each interval, the innermost other in its lane that holds all of it. Of equals, the first is outermost."""
    lane = np.zeros(len(start), np.int64) if lane is None else lane
    order = _outermost_first(_lane_then_time(lane, start), end)
    ends, lanes = end[order], lane[order]
    found = last_at_least(ends, np.arange(len(order)), ends)
    result = np.empty(len(order), np.int64)
    result[order] = gather(order, np.where(lanes[found] == lanes, found, -1))
    return result


def innermost(points: Ints, start: Ints, end: Ints, point_lane: Ints | None = None, lane: Ints | None = None) -> Ints:
    """For each point, the innermost interval in its lane that holds it. To ask more than once, keep the index."""
    if lane is None or point_lane is None:
        lane, point_lane = np.zeros(len(start), np.int64), np.zeros(len(points), np.int64)
    return IntervalIndex(lane, start, end).innermost(point_lane, points).astype(np.int64)


def depths(parent: Ints) -> Ints:
    """How many ancestors each interval has."""
    depth, above = (parent >= 0).astype(np.int64), parent.copy()
    climbing = np.flatnonzero(above >= 0)
    while len(climbing):
        depth[climbing] += depth[above[climbing]]
        above[climbing] = above[above[climbing]]
        climbing = climbing[above[climbing] >= 0]
    return depth


def last_at_least(values: Ints, before: Ints, floor: Ints) -> Ints:
    """For each query, the last position below `before` whose value reaches `floor`.

    All queries climb a tree of maxima together and then descend it, so any input takes a logarithmic number of passes.
    """
    found = np.full(len(before), -1, np.int64)
    if not len(values) or not len(before):
        return found
    asked = np.flatnonzero((before > 0) & (np.maximum.accumulate(values)[before - 1] >= floor))
    node, floor = before[asked] - 1, floor[asked]
    levels = [values]
    while len(asked):
        hit = levels[-1][node] >= floor
        inside, least = node[hit], floor[hit]
        for level in reversed(levels[:-1]):
            inside = 2 * inside + (level[2 * inside + 1] >= least)
        found[asked[hit]] = inside
        # The node above may take in the one that just failed, but never anything at or past `before`.
        asked, node, floor = asked[~hit], (node[~hit] - 1) >> 1, floor[~hit]
        pairs = levels[-1][: len(levels[-1]) & ~1]
        levels.append(np.maximum(pairs[0::2], pairs[1::2]))
    return found


def _lane_then_time(lane: Ints, time: Ints) -> Ints:
    """One sort key for both."""
    if not len(lane) or lane.min() == lane.max():
        return time
    span = int(time.max()) - int(time.min()) + 1
    lanes = np.unique(lane)
    if len(lanes) * span < 1 << 63:
        return np.asarray(np.searchsorted(lanes, lane) * span + (time - time.min()), np.int64)
    return combined_key(lane, time)


def _outermost_first(key: Ints, end: Ints) -> Ints:
    order = np.argsort(key, kind="stable")
    ordered = key[order]
    return np.lexsort((-end, key)) if (ordered[1:] == ordered[:-1]).any() else order
