"""Making integer keys, and sorting rows by them. The indexes in `index`, `asof` and `nesting` are built from these."""

import numpy as np

from profetl.columns.arrays import Column, Ints, Mask, Positions, row_slices

_LONG_RUN = 64  # rows


def pair(high: Column, low: Column) -> Ints:
    """One key from two. `low` must be below 2^32 and not negative."""
    key = high.astype(np.int64)
    key <<= 32
    key |= low
    return key


def order_by(*columns: Column, ties: Positions | None = None) -> Positions:
    """The order by these columns, the first being the most significant. Equal rows keep theirs, or that of `ties`."""
    order = ties
    for column in reversed(columns):
        step = _stable_order(column if order is None else column[order])
        if step is not None:
            order = step if order is None else order[step]
    return np.arange(len(columns[0]), dtype=np.int32) if order is None else order


def firsts(*ordered: Column) -> Mask:
    """Where a run of equal rows begins."""
    begins = np.zeros(len(ordered[0]), np.bool_)
    begins[:1] = True
    for column in ordered:
        begins[1:] |= column[1:] != column[:-1]
    return begins


def repeats(*columns: Column) -> tuple[Positions, Positions]:
    """For each row, how many earlier rows are equal to it, and how many are in all."""
    order = order_by(*columns)
    is_first = firsts(*(column[order] for column in columns))
    if is_first.all():
        return np.zeros_like(order), np.ones_like(order)
    starts = np.flatnonzero(is_first).astype(np.int32)
    sizes = np.diff(starts, append=np.int32(len(order)))
    earlier, total = np.empty_like(order), np.empty_like(order)
    earlier[order] = np.arange(len(order), dtype=np.int32) - np.repeat(starts, sizes)
    total[order] = np.repeat(sizes, sizes)
    return earlier, total


def _stable_order(values: Column) -> Positions | None:
    """None if the values are in order already.

    NumPy's stable sort is quick on 16 bits, where it is a radix sort, and on long sorted runs, which it merges.
    Otherwise sorting values is faster than sorting positions, so where both fit in 63 bits, each value is packed
    above its row number.
    """
    descents = np.count_nonzero(values[1:] < values[:-1])
    if not descents:
        return None
    row_bits = len(values).bit_length()
    if descents * _LONG_RUN < len(values) or not np.can_cast(values.dtype, np.int64):
        return np.argsort(values, kind="stable").astype(np.int32)
    lowest = int(values.min())
    value_bits = (int(values.max()) - lowest).bit_length()
    if value_bits <= 16:
        return np.argsort(np.subtract(values, lowest, dtype=np.int64).astype(np.uint16), kind="stable").astype(np.int32)
    if value_bits + row_bits > 63:
        return np.argsort(values, kind="stable").astype(np.int32)
    packed = values.astype(np.int64)
    del values  # often a copy that only this call holds
    packed -= lowest
    packed <<= row_bits
    for part in row_slices(len(packed)):
        packed[part] |= np.arange(part.start, part.stop)
    packed.sort()
    packed &= (1 << row_bits) - 1
    return packed.astype(np.int32)
