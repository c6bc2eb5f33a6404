"""A file that holds its content more than once, as a retried download or `>>` leaves it.

The file is cut wherever its first bytes come again. A stretch that another one starts with is a copy, whole or broken
off. Equal rows are never compared with each other, so they all stay.

    header a b | header a b         one copy is kept
    header a | header a b           the whole one is kept
    header a b | header c d         two files that were joined: both are kept
"""

import itertools
from pathlib import Path
from typing import IO

from profetl.diagnostics import Code

REPEATED = Code(
    "input.repeated_content",
    "warning",
    "A CSV or JSON file holds its content more than once, as after a retried download. The count is of extra copies.",
    "Nothing: it was read once.",
)

_HEAD_BYTES = 1 << 12
_BLOCK_BYTES = 1 << 20
_SHORTEST_COPY = 16
_MOST_COPIES = 64


def without_copies(path: Path, target: Path) -> int:
    """Write the content once to `target`, if the file has copies of it. Returns how many it has."""
    with path.open("rb") as file:
        stretches = _stretches(file, path.stat().st_size)
        kept: list[range] = []
        for stretch in sorted(stretches, key=len, reverse=True):
            if not any(_starts_with(file, longer, stretch) for longer in kept):
                kept.append(stretch)
        if len(kept) == len(stretches):
            return 0
        target.parent.mkdir(parents=True, exist_ok=True)
        once = target.with_name(f"{target.name}.once")
        with once.open("wb") as sink:
            for stretch in sorted(kept, key=lambda stretch: stretch.start):
                sink.writelines(_read(file, stretch[at : at + _BLOCK_BYTES]) for at in _block_starts(stretch))
    once.replace(target)
    # In a small file the first bytes may span more than one copy, so that one pass leaves some.
    return len(stretches) - len(kept) + without_copies(target, target)


def _stretches(file: IO[bytes], size: int) -> list[range]:
    head = file.read(min(_HEAD_BYTES, size // 2))
    starts = [0]
    for offset in range(1, size, _BLOCK_BYTES):
        block, at = _read(file, range(offset, offset + _BLOCK_BYTES + len(head) - 1)), -1
        while (at := block.find(head, at + 1)) >= 0:
            if offset + at - starts[-1] < _SHORTEST_COPY or len(starts) == _MOST_COPIES:
                return []  # a pattern, such as a run of zeros
            starts.append(offset + at)
    return [range(start, end) for start, end in itertools.pairwise([*starts, size])]


def _starts_with(file: IO[bytes], longer: range, stretch: range) -> bool:
    """A line end may have been put between the copies."""
    tail = _read(file, stretch[-_SHORTEST_COPY:])
    stretch = stretch[: len(stretch) - len(tail) + len(tail.rstrip())]
    longer = longer[: len(stretch)]
    return all(
        _read(file, stretch[at : at + _BLOCK_BYTES]) == _read(file, longer[at : at + _BLOCK_BYTES])
        for at in _block_starts(stretch)
    )


def _block_starts(stretch: range) -> range:
    return range(0, len(stretch), _BLOCK_BYTES)


def _read(file: IO[bytes], stretch: range) -> bytes:
    file.seek(stretch.start)
    return file.read(len(stretch))
