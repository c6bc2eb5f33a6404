"""Extra lanes for slices that overlap without nesting, which Perfetto would drop or give a wrong duration."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profetl import resources
from profetl.columns.arrays import Ints, Mask
from profetl.columns.nesting import last_at_least


class Slices(NamedTuple):
    """By start, the longest first."""

    place: Ints
    track: NDArray[Any]
    start: Ints
    end: Ints
    is_linked: Mask  # it has a flow that binds by time


class Overflow:
    """Finds the slices that a viewer cannot draw on their own track."""

    def __init__(self) -> None:
        self._still_open: Slices | None = None
        self._moved: dict[int, list[Ints]] = defaultdict(list)  # by track: places, starts and ends

    def add(self, slices: Slices) -> None:
        """Take the next stretch of time. Slices that start together must come together."""
        first_place = slices.place[0]
        if self._still_open:
            slices = Slices(*map(np.concatenate, zip(self._still_open, slices, strict=True)))
        place, track, start, end, is_linked = slices
        by_track = np.argsort(track.astype(np.min_scalar_type(track.max())), kind="stable")
        for rows in filter(len, np.split(by_track, np.cumsum(np.bincount(track))[:-1])):
            is_moved = crossing(start, end, rows)
            if is_linked.any():
                is_moved |= hiding(start[rows], is_linked[rows] & ~is_moved)
            moved = rows[is_moved]
            if len(moved := moved[place[moved] >= first_place]):
                self._moved[int(track[rows[0]])].append(np.stack([place[moved], start[moved], end[moved]]))
        is_open = np.flatnonzero(end > start[-1])
        self._still_open = Slices._make(column[is_open] for column in slices)

    def extra_lanes(self) -> Iterator[tuple[int, Ints, Ints]]:
        """Each track that overflows, the places of the slices that leave it, and their extra lanes, from 0."""
        for track, parts in sorted(self._moved.items()):
            place, start, end = np.concatenate(parts, axis=1)
            yield track, place, side_by_side(start, end)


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
