"""Text columns made of other columns, and numbers found in text."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import combine_chunks


def prefixed(prefix: str, numbers: NDArray[Any] | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def number_in(texts: pa.Array | pa.ChunkedArray, pattern: str) -> pa.Array:
    """What the pattern's group `n`, of at most 18 digits, finds in each text."""
    return pc.struct_field(pc.extract_regex(combine_chunks(texts), pattern), "n").cast(pa.int64())


def objects(**columns: NDArray[Any] | pa.Array) -> pa.Array:
    """A JSON object for each row, from columns of finite numbers and of text. A null is written as one."""
    return object_of([member(key, _literals(column).fill_null("null")) for key, column in columns.items()])


def member(key: str, literals: pa.Array) -> pa.Array:
    """`"key":literal` for each row that has a literal, which is a number or JSON text."""
    return prefixed(json.dumps(key, ensure_ascii=False) + ":", literals)


def object_of(members: Sequence[pa.Array]) -> pa.Array:
    """A JSON object of the members that each row has, or null if it has none. Give at least one column."""
    pieces = (pc.binary_join_element_wise(",", column, "") for column in members)
    text = pc.binary_join_element_wise(*pieces, "", null_handling="replace")
    inside = pc.if_else(pc.equal(text, ""), None, pc.utf8_slice_codeunits(text, 1))
    return pc.binary_join_element_wise("{", inside, "}", "")


def _literals(column: NDArray[Any] | pa.Array) -> pa.Array:
    column = column if isinstance(column, pa.Array) else pa.array(column)
    if not (pa.types.is_dictionary(column.type) or pa.types.is_string(column.type)):
        return column.cast(pa.string())
    used = column.cast(pa.string()).dictionary_encode()
    quoted = pa.array([json.dumps(text, ensure_ascii=False) for text in used.dictionary.to_pylist()], pa.string())
    return quoted.take(used.indices)
