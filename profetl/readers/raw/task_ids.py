"""Stream and task ids: how device records pack them, and the one key that the joins make of the two."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from profetl.columns.arrays import Column, Ints
from profetl.readers.raw.chips import Chip

STREAMS = 1 << 16  # how many stream numbers a key has room for
NARROW_STREAM, WIDE_STREAM = 0x7FF, 0x7FFF  # the bits of a device record's field that are the stream


@dataclass(frozen=True)
class IdPacking:
    """How a capture's device records pack a stream and a task into two 16-bit fields."""

    chip: Chip
    has_wide_streams: bool  # stream numbers have 15 bits, not 11

    def unpack(self, first: Column, second: Column) -> tuple[Ints, Ints]:
        """The stream, which is 0 on the 950, and the task.

        Flag bits in the first field say that the two have traded places, in whole or in part.
        """
        s, t = first.astype(np.int64), second.astype(np.int64)
        if self.chip.is_v6:
            return np.zeros_like(s), s | t << 16
        if self.has_wide_streams:
            swapped = s >= 0x8000
            return np.where(swapped, t, s) & WIDE_STREAM, np.where(swapped, t & 0x8000 | s & 0x7FFF, t)
        borrowed = s & 0x1000 != 0
        swapped = ~borrowed & (s & 0x2000 != 0)
        task = np.select([borrowed, swapped], [s & 0xE000 | t & 0x1FFF, t & 0xF000 | s & 0x0FFF], t)
        return np.where(swapped, t, s) & NARROW_STREAM, task

    def key(self, first: Column, second: Column) -> NDArray[np.uint32]:
        return task_key(*self.unpack(first, second), self.chip)


def task_key(stream: Column, task: Column, chip: Chip) -> NDArray[np.uint32]:
    """One number for a stream and a task. The 950 numbers its tasks across streams, so there it is the task alone."""
    if chip.is_v6:
        return task.astype(np.uint32)
    return np.asarray(stream.astype(np.uint32) << 16 | task.astype(np.uint16), np.uint32)


def stream_of(key: Column) -> NDArray[np.uint16]:
    return (key >> 16).astype(np.uint16)


def task_of(key: Column) -> NDArray[np.uint16]:
    return key.astype(np.uint16)
