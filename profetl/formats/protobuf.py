"""Protocol buffers for whole columns.

A column of messages is a list of parts, which are concatenated only once, at the end. A null is an absent field.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl.formats.concat import Part, binary, sizes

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
    """A text or message field for each row."""
    size = np.asarray(sum(map(sizes, parts)))
    if not size.ndim:
        return [tag(field, DELIMITED) + varint(int(size)), *parts]
    if not len(size) or (most := size.max()) - (least := size.min()) > len(size) // 4:
        return [_varints(tag(field, DELIMITED), size), *parts]
    return [pick(_varints(tag(field, DELIMITED), np.arange(least, most + 1)), size - least), *parts]


def pick(values: pa.Array, codes: NDArray[Any] | pa.Array) -> pa.Array:
    """The part `values[codes]`."""
    return pa.DictionaryArray.from_arrays(codes, values, safe=False)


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
