"""Text columns made of other columns, numbers found in text, and the room that text takes."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, combine_chunks, distinct, ints

_LONG_BYTES = 256


def prefixed(prefix: str, numbers: NDArray[Any] | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def number_in(texts: pa.Array | pa.ChunkedArray, pattern: str) -> pa.Array:
    """What the pattern's group `n`, of at most 18 digits, finds in each text. For texts that repeat."""
    codes, values = distinct(combine_chunks(texts))
    found = map(re.compile(pattern, re.ASCII).search, values.to_pylist())
    return pa.array([match and int(match["n"]) for match in found], pa.int64()).take(codes)


def long_text_bytes(batch: pa.RecordBatch) -> Ints:
    """For each row, the bytes of its long texts, such as call stacks, once they are decoded.

    Batches that are counted in rows stay small only without these. Most columns have none, and cost no pass.
    """
    total = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        is_coded = pa.types.is_dictionary(column.type)
        texts = column.dictionary if is_coded else column
        if texts.type == pa.string() and texts.get_total_buffer_size() > _LONG_BYTES and texts.null_count < len(texts):
            lengths = ints(pc.binary_length(texts), 0)
            if (is_long := lengths > _LONG_BYTES).any():
                lengths = np.append(lengths * is_long, 0)  # a null's code is -1: the last
                total += lengths[ints(column.indices)] if is_coded else lengths[:-1]
    return total
