"""Building a table's B-tree from cells that come in key order (sqlite.org/fileformat2.html, section 1.6).

Each page is filled and written once. Between two pages stands a divider, which goes up a level with the number of the
page before it. With three cells to a page:

    with rowids   leaves (1 2 3) (4 5 6) (7)    dividers 3, 6, which are copies of a rowid
    without       leaves (1 2 3) (5 6 7)        divider 4, which is the row itself

Interior levels divide like the second kind.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from struct import pack
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from profetl.formats.concat import data, offsets
from profetl.formats.sqlite.pages import INTERIOR, LEAF, LOCKED_BYTE

PAGE_SIZE = 1 << 14

_KEY_LEAF, _KEY_INTERIOR = 10, 2  # the page types of a table without rowids
_PAGE_COUNT_AT = 28
# How much of a record stays in its cell, before the rest overflows. The format fixes these.
_LEAST_LOCAL = (PAGE_SIZE - 12) * 32 // 255 - 23
_MOST_LOCAL = {LEAF: PAGE_SIZE - 35, _KEY_LEAF: (PAGE_SIZE - 12) * 64 // 255 - 23}


class PageFile:
    """A SQLite file that no connection has open."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.count = file.seek(0, 2) // PAGE_SIZE

    def number_after(self, number: int) -> int:
        """SQLite keeps one page free for its locks."""
        return number + 1 + (number * PAGE_SIZE == LOCKED_BYTE)

    def append(self, *content: bytes | memoryview) -> int:
        number = self.number_after(self.count)
        self._file.writelines((bytes(PAGE_SIZE * (number - self.count - 1)), *content))
        self.count = number
        return number

    def overwrite(self, offset: int, *content: bytes | memoryview) -> None:
        self._file.seek(offset)
        self._file.writelines(content)
        self._file.seek(0, 2)


@contextmanager
def page_file(path: Path) -> Iterator[PageFile]:
    with path.open("r+b", buffering=16 * PAGE_SIZE) as opened:
        yield (file := PageFile(opened))
        file.overwrite(_PAGE_COUNT_AT, file.count.to_bytes(4))


class Tree:
    """One level of an empty table's tree, and through it those above. The table has its rows only after `finish`."""

    def __init__(self, root: int, kind: int) -> None:
        self._root, self._kind = root, kind
        self._waiting = pa.array([], pa.binary())  # the cells of the page that is not yet full
        self._above: Tree | None = None

    @staticmethod
    def of_table(root: int, *, has_rowids: bool) -> "Tree":
        return Tree(root, LEAF if has_rowids else _KEY_LEAF)

    def add(self, file: PageFile, cells: pa.Array) -> None:
        cells = pa.concat_arrays([self._waiting, self._overflowed(file, cells)])
        content, edges = data(cells), offsets(cells).astype(np.int64)
        used = edges + 2 * np.arange(len(edges))  # a cell has a pointer of two bytes
        room = PAGE_SIZE - (8 if self._kind in _MOST_LOCAL else 12)
        goes_up = int(self._kind != LEAF)
        first, dividers = 0, []
        while used[-1] - used[first] > room:
            # A cell must stay behind, since no page may be empty.
            end = min(int(used.searchsorted(used[first] + room, "right")) - 1, len(cells) - 1 - goes_up)
            divider = content[edges[end - 1 + goes_up] : edges[end + goes_up]]
            last_child: bytes | memoryview = b""
            if self._kind == LEAF:
                divider = divider[_varint_end(divider, 0) : _varint_end(divider, _varint_end(divider, 0))]
            elif self._kind != _KEY_LEAF:
                last_child, divider = divider[:4], divider[4:]
            number = file.append(*self._page(content, edges[first : end + 1], last_child))
            dividers.append(number.to_bytes(4) + divider)
            first = end + goes_up
        self._waiting = pa.concat_arrays([cells[first:]])  # a copy, which lets go of the others
        if dividers:
            self._above = self._above or Tree(self._root, INTERIOR if self._kind in (LEAF, INTERIOR) else _KEY_INTERIOR)
            self._above.add(file, pa.array(dividers, pa.binary()))

    def finish(self, file: PageFile, last_child: bytes = b"") -> None:
        if self._above:
            number = file.append(*self._page(data(self._waiting), offsets(self._waiting), last_child))
            self._above.finish(file, number.to_bytes(4))
        elif len(self._waiting):
            page = self._page(data(self._waiting), offsets(self._waiting), last_child)
            file.overwrite((self._root - 1) * PAGE_SIZE, *page)

    def _page(
        self, content: memoryview, edges: np.ndarray, last_child: bytes | memoryview
    ) -> tuple[bytes | memoryview, ...]:
        """A header, a pointer to each cell, free space, and the cells at the end."""
        cells = content[edges[0] : edges[-1]]
        start = PAGE_SIZE - len(cells)
        pointers = (edges[:-1] + (start - edges[0])).astype(">u2").tobytes()
        head = pack(">BHHHB", self._kind, 0, len(edges) - 1, start, 0) + last_child + pointers
        return head.ljust(start, b"\0"), cells

    def _overflowed(self, file: PageFile, cells: pa.Array) -> pa.Array:
        """The cells, with the ends of long records moved to chains of pages."""
        if self._kind not in _MOST_LOCAL:
            return cells
        parts, first = [], 0
        for row in np.flatnonzero(np.diff(offsets(cells)) > _MOST_LOCAL[self._kind]).tolist():
            parts += [cells[first:row], pa.array([self._shortened(file, cells[row].as_py())], pa.binary())]
            first = row + 1
        return pa.concat_arrays([*parts, cells[first:]]) if parts else cells

    def _shortened(self, file: PageFile, cell: bytes) -> bytes:
        start = _varint_end(cell, 0)
        start = _varint_end(cell, start) if self._kind == LEAF else start
        if (size := len(cell) - start) <= _MOST_LOCAL[self._kind]:
            return cell
        step = PAGE_SIZE - 4
        local = _LEAST_LOCAL + (size - _LEAST_LOCAL) % step
        end = start + (local if local <= _MOST_LOCAL[self._kind] else _LEAST_LOCAL)
        chain = file.number_after(file.count)
        for at in range(end, len(cell), step):
            following = file.number_after(file.number_after(file.count)) if at + step < len(cell) else 0
            file.append(following.to_bytes(4), cell[at : at + step].ljust(step, b"\0"))
        return cell[:end] + chain.to_bytes(4)


def _varint_end(cell: bytes | memoryview, at: int) -> int:
    while cell[at] & 128:
        at += 1
    return at + 1
