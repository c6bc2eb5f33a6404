"""Reductions over the segments of a column, without a loop over the segments.

`segment` gives each row's segment, from 0, and `segments` says how many there are, so that the result has a place for
the empty ones: `sums([5, 6, 7], segment=[0, 0, 2], segments=3)` is `[11, 0, 7]`.
"""

import numpy as np

from profetl.columns.arrays import Ints, Mask
from profetl.columns.keys import firsts

_VALUE_BITS = 40  # medians are exact within nine minutes of zero


def edges(segment: Ints) -> Ints:
    """Where each run of equal values starts, and then the length."""
    return np.flatnonzero(np.diff(segment, prepend=-1, append=-1)) if len(segment) else np.zeros(1, np.int64)


def spread_out(counts: Ints) -> tuple[Ints, Ints]:
    """For segments of these lengths: each row's segment, and its position there."""
    segment = np.repeat(np.arange(len(counts)), counts)
    return segment, np.arange(len(segment)) - (np.cumsum(counts) - counts)[segment]


def running_total(values: Ints) -> Ints:
    """For each row, the sum of those before it."""
    total: Ints = np.cumsum(values) - values
    return total


def sums(values: Ints | Mask, segment: Ints, segments: int) -> Ints:
    totals = np.zeros(segments, np.int64)
    np.add.at(totals, segment, values.astype(np.int64, copy=False))
    return totals


def least(values: Ints, segment: Ints, segments: int) -> Ints:
    """0 for an empty segment."""
    found = np.zeros(segments, np.int64)
    found[segment] = values
    np.minimum.at(found, segment, values)
    return found


def greatest(values: Ints, segment: Ints, segments: int) -> Ints:
    return -least(-values, segment, segments)


def heaviest(values: Ints, segment: Ints, segments: int) -> Ints:
    """The first row with each segment's greatest value; 0 for an empty segment."""
    rows = np.flatnonzero(values == greatest(values, segment, segments)[segment])
    return least(rows, segment[rows], segments)


def medians(values: Ints, segment: Ints, segments: int) -> Ints:
    """0 for an empty segment. One plain sort of segment and value together does it."""
    half = 1 << (_VALUE_BITS - 1)
    unsigned = np.clip(values, -half, half - 1) + half
    keys = np.sort((segment << _VALUE_BITS) | unsigned)
    ordered = np.append((keys & (2 * half - 1)) - half, 0)  # empty segments at the end read the sentinel
    counts = np.bincount(segment, minlength=segments)
    first = np.cumsum(counts) - counts
    return np.where(counts > 0, (ordered[first + (counts - 1) // 2] + ordered[first + counts // 2]) // 2, 0)


def nearest(values: Ints, among: Ints) -> Ints:
    """For each value, the position of the closest in `among`, which is sorted and not empty."""
    after = np.minimum(np.searchsorted(among, values), len(among) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(np.abs(among[before] - values) <= np.abs(among[after] - values), before, after)


def edges_by_size(sizes: Ints, limit: int) -> Ints:
    """Edges that cut rows into runs, each of which holds less than `limit` before its last row.

    `edges_by_size([4, 4, 4, 9, 1], 10)` is `[0, 3, 4, 5]`.
    """
    if sizes.sum() < limit:
        return np.array([0, len(sizes)])
    return np.append(np.flatnonzero(firsts((np.cumsum(sizes) - sizes) // limit)), len(sizes))
