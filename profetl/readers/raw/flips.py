"""Flips, which tell apart the uses of one task id.

A stream's task ids have 16 bits, so they wrap; and a destroyed stream's number is given to a new one. Host and device
each report either as a flip. A task's batch is the number of its stream's flips before it.

A flip can be reported late. It then bears the id that the stream had reached, and the unbroken run of lower ids just
before it belongs to the new batch:

    time    10     20     30     40     50            60
    record  65534  65535  0      1      flip at id 2  3
    batch   0      0      1      1                    1
"""

import numpy as np

from profetl.columns.arrays import Column, Ints, Positions
from profetl.columns.asof import AsOfIndex

DESTROYED = 0xFFFF  # the flip number of a stream that was destroyed


class Flips:
    """The flips that one side, the host or the device, reports of one device."""

    def __init__(self, stream: Column, time_ns: Ints, task: Column, number: Column) -> None:
        self.stream, self.time_ns = stream.astype(np.uint16), time_ns
        self._id_reached = np.append(np.where(number == DESTROYED, 0, task), np.int64(0))  # ends in a sentinel
        self.late_streams = self.stream[self._id_reached[:-1] > 0]
        self._by_time = AsOfIndex(self.stream, time_ns)

    def count_before(self, stream: Column, time_ns: Ints) -> Positions:
        return self._by_time.count_before(stream, time_ns)

    def batches(self, stream: Column, task: Column, time_ns: Ints) -> Positions:
        """How often each task's stream had flipped."""
        batch = self.count_before(stream, time_ns)
        if len(self.late_streams):
            _, next_flip = self._by_time.around(stream, time_ns - 1)
            is_lower = task < self._id_reached[next_flip]
            last_higher_ns = np.full(len(self._id_reached), np.iinfo(np.int64).min)
            np.maximum.at(last_higher_ns, next_flip[~is_lower], time_ns[~is_lower])
            batch[is_lower & (time_ns > last_higher_ns[next_flip])] += 1
        return batch
