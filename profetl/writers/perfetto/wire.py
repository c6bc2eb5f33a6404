"""Protocol buffers for whole columns.

A column of messages is a list of parts, which are joined only once, at the end. A part is bytes for all rows, or a
binary column whose nulls stand for an absent field.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints

Part = pa.Array | bytes

VARINT, FIXED64, DELIMITED = 0, 1, 2


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def tag(field: int, kind: int) -> bytes:
    return varint(field << 3 | kind)


def number(field: int, value: int) -> bytes:
    """One integer field."""
    return tag(field, VARINT) + varint(value)


def block(field: int, *contents: bytes | memoryview) -> bytes:
    """One text or message field."""
    return b"".join([tag(field, DELIMITED), varint(sum(map(len, contents))), *contents])


def numbers(field: int, values: NDArray[Any]) -> pa.Array:
    """An integer field for each row."""
    return _varints(tag(field, VARINT), values)


def fixed(field: int, values: NDArray[Any]) -> pa.Array:
    """An eight-byte field for each row: a double or a fixed64."""
    prefix = tag(field, FIXED64)
    cells = np.empty((len(values), len(prefix) + 8), np.uint8)
    cells[:, : len(prefix)] = np.frombuffer(prefix, np.uint8)
    cells[:, len(prefix) :] = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 8)
    return binary(cells, np.arange(len(values) + 1) * cells.shape[1])


def blocks(field: int, parts: Sequence[Part]) -> list[Part]:
    """A text or message field for each row. At least one part is a column."""
    size = sum(len(part) if isinstance(part, bytes) else np.diff(offsets(part)) for part in parts)
    return [_varints(tag(field, DELIMITED), np.asarray(size)), *parts]


def join(parts: Sequence[Part]) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"", null_handling="replace")


def binary(cells: NDArray[np.uint8] | memoryview, edges: Ints) -> pa.Array:
    buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(cells)]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)


def offsets(column: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(column.buffers()[1], np.int32)[column.offset : column.offset + len(column) + 1]


def _varints(prefix: bytes, values: NDArray[Any]) -> pa.Array:
    rest = values.astype(np.uint64)  # a negative number takes ten bytes
    fewest, most = (len(varint(int(value))) for value in (rest.min(initial=2**64 - 1), rest.max(initial=0)))
    cells = np.empty((len(values), len(prefix) + most), np.uint8)
    cells[:, : len(prefix)] = np.frombuffer(prefix, np.uint8)
    is_used = np.ones(cells.shape if fewest < most else 0, np.bool_)
    size = np.full(len(values), len(prefix) + fewest, np.int32)
    for at in range(most):
        low = rest.astype(np.uint8)
        rest >>= np.uint64(7)
        if at + 1 < fewest:
            low |= 128
        elif at + 1 < most:
            is_used[:, len(prefix) + at + 1] = goes_on = rest > 0
            low |= goes_on.view(np.uint8) << 7
            size += goes_on
        cells[:, len(prefix) + at] = low
    return binary(cells[is_used] if fewest < most else cells, np.concatenate([[0], np.cumsum(size)]))
