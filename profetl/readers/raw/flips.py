"""Batches. Task ids wrap and streams are reused; host and device each report that as a flip."""

import numpy as np

from profetl.columns.arrays import Column, Ints, Positions
from profetl.columns.asof import AsOfIndex

DESTROYED = 0xFFFF  # the flip number of a stream that was destroyed


class Flips:
    def __init__(self, stream: Column, time_ns: Ints, task: Column, number: Column) -> None:
        self.stream, self.time_ns = stream.astype(np.uint16), time_ns
        self._task = np.append(np.where(number == DESTROYED, 0, task), 0)
        self.late_streams = self.stream[self._task[:-1] > 0]
        self._history = AsOfIndex(self.stream, time_ns)

    def count_before(self, stream: Column, time_ns: Ints) -> Positions:
        return self._history.count_before(stream, time_ns)

    def batches(self, stream: Column, task: Column, time_ns: Ints) -> Positions:
        """How often each task's stream had flipped.

        A flip can be reported late. The unbroken run of tasks just before it with ids below its own came after it.
        """
        batch = self.count_before(stream, time_ns)
        if self._task.any():
            _, following = self._history.around(stream, time_ns - 1)
            is_lower = task < self._task[following]
            last_higher = np.full(len(self._task), np.iinfo(np.int64).min)
            np.maximum.at(last_higher, following[~is_lower], time_ns[~is_lower])
            batch += is_lower & (time_ns > last_higher[following])
        return batch
