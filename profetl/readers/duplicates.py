"""Find data that a binary or log file holds twice, as a retried download or `>>` leaves it."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from profetl import resources
from profetl.columns.arrays import Column, Mask
from profetl.columns.keys import firsts

Fingerprints = NDArray[np.uint64]
SHORTEST_COPY = 16  # bytes; fewer may be equal by chance
_MOST_COPIES = 8
_RECENT_RECORDS = 1024


def single_size(path: Path, size: int, shortest: int = SHORTEST_COPY) -> int:
    """The size of a file's content, if the file is that content several times over; otherwise `size`."""
    for copies in range(_MOST_COPIES, 1, -1):
        unit, rest = divmod(size, copies)
        if not rest and unit >= shortest and is_copy(path, path, size - unit, offset=unit):
            return single_size(path, unit, shortest)
    return size


def is_copy(original: Path, other: Path, size: int, offset: int = 0) -> bool:
    """Whether `other`, from `offset`, holds the first `size` bytes of `original`. Zeros are damage, and no copy."""
    is_blank, step = True, 256  # most files differ at once
    with original.open("rb", buffering=0) as first, other.open("rb", buffering=0) as second:
        second.seek(offset)
        while size > 0:
            piece = first.read(min(step, size))
            if not piece or piece != second.read(len(piece)):
                return False
            is_blank = is_blank and not piece.strip(b"\0")
            size, step = size - len(piece), resources.current().chunk_bytes
    return not is_blank


def of_bytes(data: NDArray[np.uint8], size: int) -> Fingerprints:
    """A 64-bit fingerprint of each record of `size` bytes, a multiple of four."""
    words = data.view("<u4" if size % 8 else "<u8").reshape(len(data) // size, -1)
    return np.asarray(np.einsum("ij,j->i", words, _factors(words.shape[1])))


def of_columns(columns: Sequence[Column]) -> Fingerprints:
    """A 64-bit fingerprint of each row of integer columns."""
    total = np.zeros(len(columns[0]), np.uint64)
    for column, factor in zip(columns, _factors(len(columns)), strict=True):
        total += column.astype(np.uint64) * factor
    return total


@cache
def _factors(count: int) -> Fingerprints:
    """Odd numbers that look random, and are the same in every run."""
    return np.asarray(np.frombuffer(hashlib.shake_128().digest(8 * count), "<u8") | np.uint64(1))


class SeenRecords:
    """Finds the records that a file has held before, one batch after another.

    Records that bear a time are equal only if one is a copy, with one exception. A thread may write equal records
    with one stamp, as for an operator with many like tensors. Such a group is a copy only if its first record is,
    or if it continues a run of copies:

        record  A1  A1  B1  C2  A1  A1  B1     the digit is the stamp
        copy    no  no  no  no  yes yes yes
    """

    def __init__(self, scratch: Path) -> None:
        self._earlier = _EarlierRecords(scratch)
        self._recent = np.empty((3, 0), np.int64)  # thread, time and verdict, as a group may span two batches

    def copies(self, fingerprints: Fingerprints, time: Column, thread: Column, may_be_equal: Mask | bool) -> Mask:
        is_copy = self._is_known(fingerprints, time)
        if is_copy.any():
            threads, times, known = np.concatenate([self._recent, _rows(thread, time, is_copy)], axis=1)
            order = np.argsort(threads, kind="stable")
            is_head = firsts(threads[order], times[order])
            known[order] = known[order][is_head][np.cumsum(is_head) - 1]
            recent, place = self._recent.shape[1], np.arange(len(known))
            is_sure = known != 0
            is_sure[:recent] = self._recent[2] != 0
            is_sure[recent:] = is_copy & (is_sure[recent:] | np.logical_not(may_be_equal))
            is_original = np.concatenate([~is_sure[:recent], ~is_copy])
            last_sure, last_original = (np.maximum.accumulate(np.where(m, place, -1)) for m in (is_sure, is_original))
            is_copy = (last_sure > last_original)[recent:]
        last = _rows(*(column[-_RECENT_RECORDS:] for column in (thread, time, is_copy)))
        self._recent = np.concatenate([self._recent, last], axis=1)[:, -_RECENT_RECORDS:]
        return is_copy

    def _is_known(self, fingerprints: Fingerprints, time: Column) -> Mask:
        """Only records of the same time are compared. Files are roughly in time order, so that is little work."""
        known, time = np.zeros(len(time), np.bool_), time.astype(np.int64)
        if not len(time):
            return known
        order: Column | slice = slice(None)
        if (time[1:] < time[:-1]).any():
            order = np.argsort(time, kind="stable")
            time, fingerprints = time[order], fingerprints[order]
        if len(tied := np.flatnonzero(time[1:] == time[:-1])):
            rows = np.union1d(tied, tied + 1)
            rows = rows[np.argsort(fingerprints[rows], kind="stable")]
            known[rows] = ~firsts(fingerprints[rows])
        for times, earlier in self._earlier.during(time[0], time[-1]):
            if len(shared := time[own := _between(time, times)]):
                known[own] |= np.isin(fingerprints[own], earlier[_between(times, shared)])
        if not known.all():
            self._earlier.add(time, fingerprints)
        known[order] = known.copy()
        return known


class _EarlierRecords:
    """The times and fingerprints of earlier batches, each in time order. Most lie in a scratch file."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / f"{uuid.uuid4().hex}.seen"
        self._held: list[tuple[Column, Fingerprints]] = []
        self._stored: list[tuple[int, int, slice]] = []  # the first and last time, and the words of the file

    def add(self, time: Column, fingerprints: Fingerprints) -> None:
        if sum(2 * times.nbytes for times, _ in self._held) > resources.current().spool_bytes // 16:
            with self._path.open("ab") as file:
                for times, earlier in self._held:
                    at = file.tell() // times.itemsize
                    file.writelines([times.tobytes(), earlier.tobytes()])
                    self._stored.append((int(times[0]), int(times[-1]), slice(at, at + 2 * len(times))))
            self._held = []
        self._held.append((time, fingerprints))

    def during(self, start: int, end: int) -> Iterator[tuple[Column, Fingerprints]]:
        """The batches that may hold a record of that time. The file is mapped, so a search reads only a few pages."""
        yield from self._held
        for first, last, words in self._stored:
            if first <= end and start <= last:
                times, earlier = np.split(np.memmap(self._path, np.int64, "r")[words], 2)
                yield times, earlier.view(np.uint64)


def _between(times: Column, others: Column) -> slice:
    """Those of the sorted `times` that lie from the first to the last of `others`."""
    return slice(times.searchsorted(others[0]), times.searchsorted(others[-1], "right"))


def _rows(*columns: Column) -> Column:
    return np.stack([column.astype(np.int64) for column in columns])
