"""Rows of bytes from columns of parts, in one copy. JSON, CSV and protocol buffers are all written this way.

A part is a text or binary column, plain or dictionary-encoded, or one value for all rows. A null adds nothing.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl import resources

Part: TypeAlias = pa.Array | str | bytes

# Neighbouring parts with few values become one part with every pair of them, while that stays this small.
_PAIRS = 1024
_PAIR_BYTES = 1 << 17


class _CodedPart(NamedTuple):
    """A part as binary values without nulls, and which of them each row has."""

    values: pa.Array
    codes: NDArray[np.int32] | None  # None: one value for all rows, or if `is_plain` one for each
    is_plain: bool = False


def concat_rows(parts: Sequence[Part], rows: int) -> pa.Array:
    """Each row's parts end to end, as a binary column.

    All parts' values go into one array, and one `take` picks them row by row. The bytes that it returns are already
    the rows; only the edges between the parts of a row are dropped.
    """
    coded: list[_CodedPart] = []
    for part in map(_coded, parts):
        if coded and _can_pair(coded[-1], part, rows):
            coded[-1] = _paired(coded[-1], part)
        else:
            coded.append(part)
    picks = np.empty((len(coded), rows), np.int32)
    first = 0
    for pick, (values, codes, is_plain) in zip(picks, coded, strict=True):
        if is_plain:
            pick[:] = np.arange(first, first + rows, dtype=np.int32)
        elif codes is None:
            pick[:] = first
        else:
            np.add(codes, first, out=pick)
        first += len(values)
    cells = pc.take(pa.concat_arrays([part.values for part in coded]), picks.T.ravel(), boundscheck=False)
    return binary(cells.buffers()[2] or b"", offsets(cells)[:: len(coded)])


def lines(parts: Sequence[Part], rows: int) -> Iterator[memoryview]:
    """The bytes of all rows, in blocks of bounded size."""
    return (data(concat_rows(run, count)) for run, count in runs(parts, rows))


def runs(parts: Sequence[Part], rows: int) -> Iterator[tuple[list[Part], int]]:
    """The parts, cut into runs of rows that stay small when long texts are spelt out, and the length of each run."""
    coded = (part.dictionary for part in parts if isinstance(part, pa.DictionaryArray) and len(part.dictionary))
    widest = sum(int(np.diff(offsets(values)).max()) for values in coded)
    step = max(1, resources.current().spool_bytes // 6 // max(widest, 1))
    for first in range(0, rows, step):
        yield [p if isinstance(p, (str, bytes)) else p.slice(first, step) for p in parts], min(step, rows - first)


def sizes(part: Part) -> NDArray[np.int32] | int:
    """How many bytes a part adds to each row."""
    values, codes, is_plain = _coded(part)
    lengths = np.diff(offsets(values))
    if is_plain:
        return lengths
    return int(lengths[0]) if codes is None else lengths.take(codes)


def binary(cells: Any, edges: NDArray[Any]) -> pa.Array:
    """A binary column from its bytes and the edges between its rows."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(edges, np.int32)), pa.py_buffer(cells)]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)


def offsets(column: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(column.buffers()[1], np.int32)[column.offset : column.offset + len(column) + 1]


def data(column: pa.Array) -> memoryview:
    """The bytes of a text or binary column, end to end."""
    edges = offsets(column)
    return memoryview(column.buffers()[2] or b"")[edges[0] : edges[-1]]


def _coded(part: Part) -> _CodedPart:
    if isinstance(part, (str, bytes)):
        value = part.encode() if isinstance(part, str) else part
        return _CodedPart(binary(value, np.array([0, len(value)])), None)
    if not pa.types.is_dictionary(part.type):
        return _CodedPart(_without_nulls(part), None, is_plain=True)
    values, codes = _without_nulls(part.dictionary), part.indices
    if codes.null_count:
        values, codes = pa.concat_arrays([values, _coded(b"").values]), codes.fill_null(len(values))
    return _CodedPart(values, None if len(values) == 1 else np.asarray(codes, np.int32))


def _without_nulls(column: pa.Array) -> pa.Array:
    return (column.fill_null("") if column.null_count else column).view(pa.binary())


def _can_pair(left: _CodedPart, right: _CodedPart, rows: int) -> bool:
    if left.is_plain or right.is_plain:
        return False
    pairs = len(left.values) * len(right.values)
    size = left.values.nbytes * len(right.values) + right.values.nbytes * len(left.values)
    return pairs <= min(_PAIRS, rows // 8) and size <= _PAIR_BYTES


def _paired(left: _CodedPart, right: _CodedPart) -> _CodedPart:
    first, second = np.divmod(np.arange(len(left.values) * len(right.values)), len(right.values))
    values = pc.binary_join_element_wise(left.values.take(first), right.values.take(second), b"")
    if left.codes is None or right.codes is None:
        return _CodedPart(values, right.codes if left.codes is None else left.codes)
    return _CodedPart(values, left.codes * np.int32(len(right.values)) + right.codes)
