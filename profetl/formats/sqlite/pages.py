"""The pages of a SQLite file, read as its format document lays them out (sqlite.org/fileformat2.html).

A table is a B-tree. Its interior pages hold only the numbers of their children, and its leaf pages hold the rows.
This module finds and reads the leaves, and `records` decodes them.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from profetl import progress
from profetl.errors import InputError

Bytes: TypeAlias = NDArray[np.uint8]

MAGIC = b"SQLite format 3\0"
FILE_HEADER = 100
INTERIOR, LEAF = 5, 13
LOST = 0  # stands for a page, or a whole branch, that cannot be found
PADDING = 32  # after the last page of a buffer, so that a word can be read at any byte
_MAX_DEPTH = 20
LOCKED_BYTE = 1 << 30
_COPY_AGAIN = "Copy the file again from the machine that wrote it."


class Pages:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        with path.open("rb") as file:
            header = file.read(FILE_HEADER)
        _check_header(header, name)
        page_size = int.from_bytes(header[16:18])
        self.size = 65536 if page_size == 1 else page_size
        self.usable = self.size - header[20]  # less the bytes that are reserved at each page's end
        is_power_of_two = self.size & (self.size - 1) == 0
        if not is_power_of_two or self.usable < 480:
            raise InputError(name, "its SQLite header is damaged", _COPY_AGAIN)
        self.count = path.stat().st_size // self.size
        # The header's page count is valid only if the change counter equals the copy that was written with it.
        declared_count = int.from_bytes(header[28:32]) if header[24:28] == header[92:96] else self.count
        self.missing = max(declared_count - self.count, 0)  # pages that were cut off
        self._has_free_pages = any(header[36:40])

    def leaves(self, root: int) -> list[int]:
        """The numbers of a table's leaf pages in row order, with `LOST` for what cannot be reached."""
        with self.path.open("rb", buffering=0) as file:
            found = np.concatenate(list(self._descend(file, [root], set(), 0)))
        is_first = np.zeros(len(found), np.bool_)  # in a damaged tree, two branches may name one page
        is_first[np.unique(found, return_index=True)[1]] = True
        numbers: list[int] = np.where(is_first & (found <= self.count), found, LOST).tolist()
        return numbers

    def read(self, numbers: Sequence[int]) -> Bytes:
        """These pages, back to back. Neighbours are read together."""
        data = np.zeros(len(numbers) * self.size + PADDING, np.uint8)
        progress.count_read(len(numbers) * self.size)
        edges = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(numbers)]
        with self.path.open("rb", buffering=0) as file:
            for first, last in pairwise(edges):
                file.seek((numbers[first] - 1) * self.size)
                file.readinto(data[first * self.size : last * self.size].data)
        return data

    def runs_into_zeros(self, numbers: Sequence[int]) -> list[bool]:
        """Whether the page after each was zeroed. Those zeros may have begun inside this page's last value."""
        if self._has_free_pages:  # a free page may be all zeros, as is the one that SQLite locks
            return [False] * len(numbers)
        with self.path.open("rb", buffering=0) as file:
            return [n * self.size != LOCKED_BYTE and self._page(file, n + 1)[:8] == bytes(8) for n in numbers]

    def overflow(self, number: int, size: int) -> bytes | None:
        """The `size` bytes of a long row that continue on a chain of pages, or None if the chain is broken."""
        if size > self.count * self.usable:
            return None
        parts = []
        with self.path.open("rb", buffering=0) as file:
            while size > 0:
                if not (page := self._page(file, number)):
                    return None
                parts.append(page[4 : min(4 + size, self.usable)])
                number, size = int.from_bytes(page[:4]), size - len(parts[-1])
        return None if number else b"".join(parts)

    def _page(self, file: BinaryIO, number: int) -> bytes:
        if not 0 < number <= self.count:
            return b""
        file.seek((number - 1) * self.size)
        return file.read(self.size)

    def _descend(self, file: BinaryIO, siblings: list[int], seen: set[int], depth: int) -> Iterator[list[int]]:
        for at, number in enumerate(siblings):
            page = self._page(file, number)
            start = FILE_HEADER if number == 1 else 0
            kind = page[start] if page else None
            if kind == LEAF:
                yield siblings[at:]  # all leaves are at one depth, so the siblings need not be read
                return
            if kind == INTERIOR and number not in seen and depth < _MAX_DEPTH:
                seen.add(number)
                yield from self._descend(file, self._children(page, start), seen, depth + 1)
            else:
                yield [LOST]

    def _children(self, page: bytes, start: int) -> list[int]:
        """An interior page's cells each begin with a child's number, and its 12-byte header ends in the last one."""
        count = int.from_bytes(page[start + 3 : start + 5])
        end = start + 12 + 2 * count
        may_be_empty = start > 0  # only the file's first page
        if end > self.usable or (count == 0 and not may_be_empty):
            return [LOST]
        cells = np.frombuffer(page, ">u2", count, start + 12).astype(np.int64)
        is_inside = np.append((cells >= end) & (cells < self.usable - 4), True)
        places = np.where(is_inside, np.append(cells, start + 8), 0)
        numbers = np.frombuffer(page, np.uint8)[places[:, None] + np.arange(4)].view(">u4")[:, 0]
        children: list[int] = np.where(is_inside, numbers, LOST).tolist()
        return children


def _check_header(header: bytes, name: str) -> None:
    if not header:
        raise InputError(name, "the file is empty, as when an export is interrupted", "Export it again.")
    if header.startswith(b"version https://git-lfs"):
        raise InputError(name, "it is a Git LFS pointer, not the database", "Run `git lfs pull`.")
    if not header.startswith(MAGIC) or len(header) < FILE_HEADER:
        raise InputError(name, "it does not start as a SQLite database does", _COPY_AGAIN)
    if int.from_bytes(header[56:60]) > 1:
        raise InputError(name, "its text is UTF-16, and only UTF-8 is read", "Use the original file.")
