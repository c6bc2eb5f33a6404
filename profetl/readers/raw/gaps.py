"""When a file lost records, so that joins across those times can be distrusted.

If the records stamped 10, 20, 70 and 80 are whole and bytes are damaged between the second and the third, the gap is
from 20 to 70. A loss at either end of the file makes a gap with no limit on that side.
"""

import numpy as np

from profetl.columns.arrays import Column, Ints, Mask
from profetl.columns.keys import firsts
from profetl.readers.raw.clocks import TickClock

_EVER = 2**62


class Gaps:
    def __init__(self, losses: Column, ticks: Ints, total: int, clock: TickClock) -> None:
        """`losses` counts the lossy places before each record in file order, and `total` those in the whole file."""
        if not total:
            self._starts, self._ends = np.empty((2, 0), np.int64)
            return
        if not len(ticks):  # everything was lost
            self._starts, self._ends = np.array([-_EVER]), np.array([_EVER])
            return
        runs = np.flatnonzero(firsts(losses))  # where each unbroken stretch of records begins
        # Records are only roughly in time order, so a gap reaches as far as the records on either side overlap.
        latest = clock.ns(np.maximum.accumulate(np.maximum.reduceat(ticks, runs)))
        earliest = clock.ns(np.minimum.accumulate(np.minimum.reduceat(ticks, runs)[::-1])[::-1])
        last = clock.ns(ticks[np.append(runs[1:], len(ticks)) - 1])
        starts = np.append(-_EVER, np.minimum(last, np.append(earliest[1:], _EVER)))
        ends = np.append(np.maximum(clock.ns(ticks[runs]), np.append(-_EVER, latest[:-1])), _EVER)
        lossy = np.diff(losses[runs], prepend=0, append=total) > 0
        order = np.argsort(starts[lossy])
        self._starts, self._ends = starts[lossy][order], np.maximum.accumulate(ends[lossy][order])

    def __bool__(self) -> bool:
        return bool(len(self._starts))

    def touch(self, start_ns: Ints, end_ns: Ints) -> Mask:
        """Whether records may have been lost within each interval."""
        reach = np.append(-_EVER, self._ends)[np.searchsorted(self._starts, end_ns)]
        return np.asarray(reach > start_ns)
