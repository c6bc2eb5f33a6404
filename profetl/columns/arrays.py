"""Moving between NumPy and Arrow without passing integers through floats."""

from collections.abc import Collection, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl import resources

Column = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Positions = NDArray[np.int32]  # row numbers, kept narrow where there is one for each of many rows

NO_ROW = -1  # the position that a join gives where nothing matches

NO_TIME = -(2**63)  # a null time in a NumPy column. It sorts first, and a difference from it overflows.

_SIGNED = {pa.int64().id: np.int64, pa.int32().id: np.int32, pa.int8().id: np.int8}


def ints(column: pa.Array | pa.ChunkedArray, missing: int = -1) -> Ints:
    """An integer column as int64, with `missing` for nulls. `to_numpy` alone would make floats of it."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if isinstance(column, pa.Int64Array) and not column.null_count:
        return cast("Ints", column.to_numpy())
    if not (isinstance(column, pa.Array) and column.type.id in _SIGNED and len(column)):
        column = column.cast(pa.int64())
        return np.asarray(column.fill_null(missing) if column.null_count else column, dtype=np.int64)
    validity, data = column.buffers()
    end = column.offset + len(column)
    values = np.frombuffer(data, _SIGNED[column.type.id], end)[column.offset :].astype(np.int64, copy=False)
    return np.where(_bits(validity, column), values, missing) if column.null_count else values


def mask(column: pa.Array | pa.ChunkedArray) -> Mask:
    """A boolean column, with false for nulls."""
    column = combine_chunks(column)
    if isinstance(column, pa.BooleanArray) and len(column):
        validity, data = column.buffers()
        return _bits(data, column) & _bits(validity, column) if column.null_count else _bits(data, column)
    return np.asarray(column.fill_null(False), dtype=np.bool_)


def _bits(bitmap: pa.Buffer, column: pa.Array) -> Mask:
    """Read straight from the buffer, as a call into Arrow costs more than the work does on a short column."""
    first, skipped = divmod(column.offset, 8)
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8)[first:], count=skipped + len(column), bitorder="little")
    return bits[skipped:].view(np.bool_)


def row_slices(rows: int) -> list[slice]:
    """Slices that cover this many rows, so that the temporary columns of a calculation stay small."""
    size = resources.current().batch_rows
    return [slice(at, min(at + size, rows)) for at in range(0, rows, size)]


def nullable(values: NDArray[Any], missing: int = -1) -> pa.Array:
    """An Arrow column with null wherever `values` holds `missing`."""
    return pa.array(values, mask=values == missing)


def dictionary_array(codes: NDArray[Any], texts: Sequence[str | None] | pa.Array) -> pa.DictionaryArray:
    """The text column `texts[codes]`, without copying any text. A negative code is null."""
    texts = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())
    absent = codes < 0
    if texts.null_count:
        absent = absent | np.asarray(texts.is_null())[np.maximum(codes, 0)]
    return pa.DictionaryArray.from_arrays(
        pa.array(codes.astype(np.int32), mask=absent if absent.any() else None),
        texts.fill_null("") if texts.null_count else texts,
    )


def distinct(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each row's code and the distinct values, in the order of their first use. A null has a null code."""
    if not pa.types.is_dictionary(column.type):
        coded = pc.dictionary_encode(column)
        return coded.indices, coded.dictionary
    coded = pc.dictionary_encode(column.indices)
    return coded.indices, column.dictionary.take(coded.dictionary)


def plain(column: pa.Array) -> pa.Array:
    """The column with no dictionary encoding."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def with_codes(fields: pa.Schema, coded: Collection[str]) -> pa.Schema:
    """The schema in which these text columns are codes into a dictionary."""
    return pa.schema([f.with_type(pa.dictionary(pa.int32(), f.type)) if f.name in coded else f for f in fields])


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column in one piece."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
