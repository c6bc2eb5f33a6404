"""Stream and task ids as device records pack them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from profetl.columns.arrays import Ints
from profetl.readers.raw.chips import Chip


def unpack(first: NDArray[Any], second: NDArray[Any], chip: Chip, is_wide: bool) -> tuple[Ints, Ints]:
    """Flag bits in the first field say that the two have traded places, in whole or in part."""
    s, t = first.astype(np.int64), second.astype(np.int64)
    if chip.is_v6:
        return np.zeros_like(s), s | t << 16
    if is_wide:
        swapped = s >= 0x8000
        return np.where(swapped, t, s) & 0x7FFF, np.where(swapped, t & 0x8000 | s & 0x7FFF, t)
    borrowed = s & 0x1000 != 0
    swapped = ~borrowed & (s & 0x2000 != 0)
    task = np.select([borrowed, swapped], [s & 0xE000 | t & 0x1FFF, t & 0xF000 | s & 0x0FFF], t)
    return np.where(swapped, t, s) & 0x7FF, task


def task_key(stream: NDArray[Any], task: NDArray[Any], chip: Chip) -> NDArray[np.uint32]:
    """One number for a stream and a task. The 950 numbers its tasks across streams."""
    task = task.astype(np.uint32)
    return task if chip.is_v6 else stream.astype(np.uint32) << 16 | task & 0xFFFF
