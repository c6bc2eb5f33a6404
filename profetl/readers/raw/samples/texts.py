"""The C strings in records, as text columns."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, dictionary_array


def lengths(characters: NDArray[np.uint8]) -> Ints:
    """The length of the C string in each row."""
    first_zero = (characters == 0).argmax(axis=1)
    is_full = (first_zero == 0) & (characters[:, 0] != 0)
    return np.asarray(np.where(is_full, characters.shape[1], first_zero))


def strings(characters: NDArray[np.uint8], first_rows: Ints | None = None) -> pa.DictionaryArray:
    """The C string in each row; or with `first_rows`, those of each run of rows joined."""
    sizes = lengths(characters)
    offsets = np.concatenate([[0], sizes.cumsum()])
    if first_rows is not None:
        offsets = offsets[np.append(first_rows, len(sizes))]
    data = characters[np.arange(characters.shape[1]) < sizes[:, None]]
    joined = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, data))])
    distinct = joined.dictionary_encode()
    try:
        texts = distinct.dictionary.cast(pa.string())
    except pa.ArrowInvalid:
        texts = [text.decode(errors="replace") for text in distinct.dictionary.to_pylist()]
    return dictionary_array(np.asarray(distinct.indices), texts)
