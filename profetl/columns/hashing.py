"""One number for a key of several columns, with no sorting and no state, so that batches can be hashed apart."""

import numpy as np

from profetl.columns.arrays import Ints

_MULTIPLIER = np.int64(0x5851F42D4C957F2D)  # odd, so multiplying loses no bit


def row_hash(*columns: Ints) -> Ints:
    """A 64-bit hash of each row. It may be negative."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        # The shift is unsigned. A signed one would give -1, which stands for null, the same hash as 0.
        high_bits = (key.view(np.uint64) >> 29).view(np.int64)
        key = (key ^ high_bits) * _MULTIPLIER + column
    return key
