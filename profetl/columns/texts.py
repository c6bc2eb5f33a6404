"""Text columns made of other columns, and numbers found in text."""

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
