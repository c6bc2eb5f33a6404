"""Extra lanes for slices that overlap without nesting, which Perfetto would drop or give a wrong duration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from profetl import resources
from profetl.columns.arrays import Ints, Mask
from profetl.columns.nesting import last_at_least


def crossing(start: Ints, end: Ints, rows: NDArray[Any]) -> Mask:
    """Which of `rows` begin inside an earlier one and end after it. They come by start, the longest first."""
    found = np.zeros(len(rows), np.bool_)
    still_open = np.empty(0, np.int64)
    for first in range(0, len(rows), resources.current().batch_rows):
        block = rows[first : first + resources.current().batch_rows]
        starts, ends = start[block], end[block]
        still_open = still_open[still_open > starts[0]]
        every_end = np.concatenate([still_open, ends])
        if len(still_open) or (starts[1:] < ends[:-1]).any():
            # Among the ends in falling order, look for the last one that is past a start and is an earlier slice's.
            falling = np.argsort(every_end, kind="stable")[::-1]
            ordered = every_end[falling]
            later = len(ordered) - np.searchsorted(ordered[::-1], starts, "right")
            suspects = np.flatnonzero((later > 0) & (ordered[later - 1] < ends))
            nearest = last_at_least(-falling, later[suspects], 1 - len(still_open) - suspects)
            found[first + suspects] = (nearest >= 0) & (ordered[nearest] < ends[suspects])
        still_open = every_end
    return found


def side_by_side(start: Ints, end: Ints) -> Ints:
    """A lane for each slice, from 0, such that no two on a lane overlap or start together. They come by start.

    A slice takes over the lane that has been free for longest, and after a gap the lanes start from 0 again.
    """
    end = np.maximum(end, start + 1)
    position = np.arange(len(start))
    by_end = np.argsort(end, kind="stable")
    running = position + 1 - np.searchsorted(end[by_end], start, "right")
    after_gap = running == 1
    raised = np.cumsum(after_gap) * (len(start) + 1)
    in_use = np.maximum.accumulate(running + raised) - raised
    opens_lane = after_gap | (in_use > np.roll(in_use, 1))
    first_on_lane = np.where(opens_lane, position, by_end[position - in_use])
    while not opens_lane[first_on_lane].all():
        first_on_lane = first_on_lane[first_on_lane]
    return np.asarray(in_use[first_on_lane] - 1, np.int64)


def hiding(start: Ints, is_linked: Mask) -> Mask:
    """Which slices start together with an earlier one that has a flow. A JSON flow would bind to them instead."""
    last_linked = np.maximum.accumulate(np.where(is_linked, np.arange(len(start), dtype=np.int32), -1))[:-1]
    return np.append(False, (last_linked >= 0) & (start[last_linked] == start[1:]))
