"""Which interval lies inside which. A lane is any integer, such as a thread; results are positions, -1 for none.

Intervals include both their ends here, and may overlap in part: of those that hold something, the innermost is the
one that started last.
"""

import numpy as np

from profetl.columns.arrays import Ints
from profetl.columns.joins import combined_key, gather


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
    """For each point, the innermost interval in its lane that holds it."""
    if not len(start):
        return np.full(len(points), -1, np.int64)
    if lane is None or point_lane is None:
        lane, point_lane = np.zeros(len(start), np.int64), np.zeros(len(points), np.int64)
    keys = _lane_then_time(np.concatenate([lane, point_lane]), np.concatenate([start, points]))
    order = _outermost_first(keys[: len(start)], end)
    started = np.searchsorted(keys[order], keys[len(start) :], "right")
    found = gather(order, last_at_least(end[order], started, points))
    return np.where(lane[found] == point_lane, found, -1)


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
    if not len(values):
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
