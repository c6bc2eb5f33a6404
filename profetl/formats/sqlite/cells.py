"""Rows as SQLite stores them, encoded a column at a time. `records` shows the layout, and decodes it.

SQLite gives each integer the fewest bytes that hold it, but reads any size. Here all integers of a column take the
size of its largest, so that neighbouring columns form one block of fixed width. Texts, nulls and zeros interrupt it.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import Column, Floats, Ints, Mask, ints, mask
from profetl.formats.concat import Part, binary, concat_rows, sizes

# Some bytes of each row: the same for all, one NumPy item for each, or a text or binary column.
_Field: TypeAlias = bytes | Column | pa.Array

_NULL, _INT64, _FLOAT, _ZERO, _TEXT = 0, 6, 7, 8, 13  # serial types
_INTEGER_BYTES = (1, 2, 3, 4, 6, 8)  # of the types 1 to 6


class _Values(NamedTuple):
    serial_type: list[_Field]
    content: list[_Field]


def encode(columns: Sequence[pa.Array | None], rowids: Ints | None, count: int) -> pa.Array:
    """Each row's cell: its size, its rowid if the table has those, and its record. A column of None is all nulls."""
    encoded = [_values(column) for column in columns]
    types = [field for values in encoded for field in values.serial_type]
    types_size = _size(types)
    # The header's size counts its own bytes. SQLite allows too few columns for those to be more than two.
    header = [*_varints(types_size + 1 + (types_size >= 127)), *types]
    record = [*header, *(field for values in encoded for field in values.content)]
    fields = [*_varints(_size(record)), *(_varints(rowids) if rowids is not None else ()), *record]
    parts: list[Part] = []
    for is_fixed, group in groupby(fields, lambda field: not isinstance(field, pa.Array)):
        neighbours = list(group)
        parts += [_fixed(neighbours, count)] if is_fixed else neighbours
    if len(parts) == 1 and isinstance(parts[0], pa.BinaryArray):
        return parts[0]
    return concat_rows(parts, count)


def _values(column: pa.Array | None) -> _Values:
    if column is None or column.null_count == len(column):
        return _Values([bytes([_NULL])], [])
    is_valid = mask(column.is_valid()) if column.null_count else None
    if pa.types.is_floating(column.type):
        return _floats(np.asarray(column, np.float64))
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return _integers(ints(column, 0), is_valid)
    serial_type = np.asarray(sizes(column), np.int64) * 2 + _TEXT
    return _Values(_varints(serial_type if is_valid is None else serial_type * is_valid), [column])


def _integers(values: Ints, is_valid: Mask | None) -> _Values:
    """`values` is 0 where a row is not valid."""
    least, most = int(values.min()), int(values.max())
    bits = max(most, ~least).bit_length() + 1
    serial_type, size = next((at + 1, size) for at, size in enumerate(_INTEGER_BYTES) if bits <= 8 * size)
    if least == most and is_valid is None:
        if most in (0, 1):
            return _Values([bytes([_ZERO + most])], [])
        return _Values([bytes([serial_type])], [most.to_bytes(size, signed=True)])
    low_bytes = np.dtype({"names": ["low"], "formats": [f"V{size}"], "offsets": [8 - size], "itemsize": 8})
    content = values.astype(">i8").view(low_bytes)["low"]
    if is_valid is None and (size == 1 or values.all()):
        return _Values([bytes([serial_type])], [content])
    is_stored = values != 0  # a zero in several bytes is how `records` tells an overwritten value
    types = np.where(is_stored, np.uint8(serial_type), np.uint8(_ZERO))
    return _Values([types if is_valid is None else types * is_valid], [_where(is_stored, content)])


def _floats(values: Floats) -> _Values:
    """As SQLite does, this stores NaN as NULL, and a whole number as an integer. A REAL column reads it as a float."""
    is_valid = ~np.isnan(values)
    is_whole = (np.floor(values) == values) & (np.abs(values) < 2.0**63)
    if not is_whole.any() and is_valid.all():
        return _Values([bytes([_FLOAT])], [values.astype(">f8")])
    whole = np.where(is_whole, values, 0).astype(np.int64)
    if (is_whole == is_valid).all():
        return _integers(whole, None if is_valid.all() else is_valid)
    is_zero = values == 0
    serial_type = np.select([is_zero, is_whole, is_valid], [_ZERO, _INT64, _FLOAT], _NULL).astype(np.uint8)
    content = np.where(is_whole, whole, values.view(np.int64)).astype(">i8")
    return _Values([serial_type], [_where(is_valid & ~is_zero, content)])


def varint(value: int) -> bytes:
    """Seven bits to a byte, the highest first. It must be below 2^56."""
    shifts = range((max(value.bit_length(), 1) - 1) // 7 * 7, -1, -7)
    return bytes(value >> shift & 127 | (128 if shift else 0) for shift in shifts)


def _varints(values: Column | int) -> list[_Field]:
    values = np.asarray(values)
    least, most = int(values.min()), int(values.max())
    if least == most:
        return [varint(most)]
    fields: list[_Field] = []
    for shift in range(7 * len(varint(most)) - 7, 0, -7):
        high = (values >> shift).astype(np.uint8) | np.uint8(128)
        fields.append(high if least >> shift else _where(values >> shift > 0, high))
    return [*fields, values.astype(np.uint8) & np.uint8(127)]


def _where(is_present: Mask, items: Column) -> _Field:
    """The field in which only some rows have their item."""
    if is_present.all():
        return items
    return binary(items[is_present].tobytes(), np.append(0, np.cumsum(is_present, dtype=np.int32)) * items.itemsize)


def _size(fields: Sequence[_Field]) -> Column | int:
    fixed = sum(_width(field) for field in fields if not isinstance(field, pa.Array))
    size: Column | int = sum((sizes(field) for field in fields if isinstance(field, pa.Array)), fixed)
    return size


def _width(field: bytes | Column) -> int:
    return len(field) if isinstance(field, bytes) else field.itemsize


def _fixed(fields: Sequence[bytes | Column], count: int) -> Part:
    """Fields of fixed width as one part."""
    template = b"".join(field if isinstance(field, bytes) else bytes(field.itemsize) for field in fields)
    if all(isinstance(field, bytes) for field in fields):
        return template
    block, offset = bytearray(template) * count, 0
    for field in fields:
        if not isinstance(field, bytes):
            np.ndarray(count, field.dtype, block, offset, (len(template),))[:] = field
        offset += _width(field)
    return binary(block, np.arange(count + 1, dtype=np.int32) * len(template))
