"""Cut bytes into records, and find the record boundary again after damage."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from profetl import progress, resources
from profetl.columns.arrays import Ints, Mask
from profetl.readers.raw.layouts import Layout, Magic

Bytes = NDArray[np.uint8]
_SEARCH_RECORDS = 256


class Stretch:
    """Files that continue one another, read as one."""

    def __init__(self, paths: Sequence[Path], sizes: Sequence[int], starts_whole: bool) -> None:
        self._paths = paths
        self._starts = [0, *accumulate(sizes)]
        self.size = self._starts[-1]
        self.starts_whole = starts_whole  # whether its first byte is known to begin a record

    def file_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def read(self, start: int, size: int) -> Bytes:
        data = np.zeros(max(0, min(size, self.size - start)), np.uint8)
        progress.count_read(len(data))
        done = 0
        while done < len(data):
            index = self.file_at(start + done)
            part = min(len(data) - done, self._starts[index + 1] - start - done)
            with self._paths[index].open("rb") as file:
                file.seek(start + done - self._starts[index])
                file.readinto(data[done : done + part].data)
            done += part
        return data


def whole_records(stretch: Stretch, layout: Layout) -> Iterator[tuple[int, Bytes]]:
    """Runs of whole records, each with its offset. Whatever lies between them is damaged."""
    if layout.magic:
        return _by_magic(stretch, layout.size, layout.magic)
    return _by_position(stretch, layout.size)


def begins_a_record(head: bytes, layout: Layout) -> bool:
    """Whether these first bytes of a file are a record, and are followed by another or by nothing."""
    if not layout.magic or len(head) < layout.size:
        return False
    marked = _marked(np.frombuffer(head, np.uint8), layout.magic, layout.size + 1, layout.size)
    return bool(marked.all()) and layout.magic.confirms(head)


def chained(starts: Ints, sizes: Ints, total: int) -> tuple[Ints, Ints, int]:
    """Pick records of varying size out of the places that look like one. Also counts the places where bytes were lost.

    A record counts if another, or the end, follows it. The chain from the first is followed by doubling.
    """
    is_followed = np.isin(starts + sizes, np.append(starts, total))
    starts, sizes = starts[is_followed], sizes[is_followed]
    jump, reached = np.append(np.searchsorted(starts, starts + sizes), len(starts)), np.zeros(1, np.int64)
    while reached[-1] < len(starts):
        reached, jump = np.concatenate([reached, jump[reached]]), jump[jump]
    reached = reached[reached < len(starts)]
    starts, sizes = starts[reached], sizes[reached]
    return starts, sizes, int(np.count_nonzero(np.append(0, starts + sizes) != np.append(starts, total)))


def _chunk_records(size: int) -> int:
    return max(1, min(resources.current().batch_rows, 8 * resources.current().chunk_bytes // size))


def _marked(data: Bytes, magic: Magic, limit: int, step: int) -> Mask:
    """Whether the magic is in place for a record at each `step` below `limit`. Past the data's end it may be."""
    marked = np.ones(len(range(0, limit, step)), np.bool_)
    for shift, byte in enumerate(magic.value.to_bytes(2, "little")):
        found = data[magic.offset + shift :: step][: len(marked)]
        marked[: len(found)] &= found == byte
    return marked


def _by_magic(stretch: Stretch, size: int, magic: Magic) -> Iterator[tuple[int, Bytes]]:
    """A record is whole if the next one's magic follows it; otherwise its own tail may be the damaged part."""
    at, count = 0, _chunk_records(size)
    if not stretch.starts_whole:
        at = _next_record(stretch, 0, size, magic)
    while at + size <= stretch.size:
        data = stretch.read(at, count * size + magic.offset + 2)
        held = min(count, len(data) // size)
        marked = _marked(data, magic, held * size + 1, size)
        whole = held if marked.all() else max(0, int(marked.argmin()) - 1)
        if whole:
            yield at, data[: whole * size]
        at += whole * size
        if whole < held:
            at, count = _next_record(stretch, at + 1, size, magic), 8  # more damage may be near, so read little
        count = min(2 * count, _chunk_records(size))


def _next_record(stretch: Stretch, start: int, size: int, magic: Magic) -> int:
    window = _SEARCH_RECORDS * size
    for at in range(start, stretch.size, window):
        data = stretch.read(at, window + 2 * size)
        places = max(0, min(window, len(data) - size + 1))
        marked = _marked(data, magic, places + size, 1)
        for place in np.flatnonzero(marked[:places] & marked[size:]).tolist():
            # A run of zeros can end in the bytes before the magic.
            may_be_zeroed = magic.offset and (start or at + place >= size) and not data[place]
            if not may_be_zeroed and magic.confirms(data[place : place + size].tobytes()):
                return int(at + place)
    return stretch.size


def _by_position(stretch: Stretch, size: int) -> Iterator[tuple[int, Bytes]]:
    """With no magic, count from the end that is known to be whole. A blank record may have spoilt its neighbours."""
    step = _chunk_records(size) * size
    first_record = 0 if stretch.starts_whole else stretch.size % size
    for at in range(first_record, stretch.size - size + 1, step):
        before = size if at >= size else 0
        data = stretch.read(at - before, before + step + size)
        blank = np.asarray(data[: len(data) // size * size].reshape(-1, size).max(axis=1) == 0)
        spoilt = blank.copy()
        spoilt[1:] |= blank[:-1]
        spoilt[:-1] |= blank[1:]
        spoilt = spoilt[before // size :][: step // size]
        for first, last in np.flatnonzero(np.diff(spoilt, prepend=True, append=True)).reshape(-1, 2).tolist():
            yield at + first * size, data[before + first * size : before + last * size]
