"""Joins on integer keys. Each returns positions, with -1 where nothing matches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, combine_chunks, ints


def lookup(keys: NDArray[Any], among: NDArray[Any]) -> Ints:
    """For each key, the position of its first occurrence in `among`."""
    if not len(among):
        return np.full(len(keys), -1, np.int64)
    order = np.argsort(among, kind="stable")
    found = order[np.minimum(np.searchsorted(among[order], keys), len(among) - 1)]
    return np.where(among[found] == keys, found, -1)


def gather(values: NDArray[Any], positions: Ints, missing: int = -1) -> NDArray[Any]:
    """`values[positions]`, with `missing` where a position is -1."""
    if not len(values):
        return np.full(len(positions), missing, values.dtype)
    return np.where(positions >= 0, values[positions], missing)


def combined_key(*columns: NDArray[Any]) -> Ints:
    """One int64 per row, equal where all the columns are equal and ordered as they are."""
    order = np.lexsort(columns[::-1])
    changes = np.zeros(len(order), np.bool_)
    for column in columns:
        ordered = column[order]
        changes[1:] |= ordered[1:] != ordered[:-1]
    key = np.empty(len(order), np.int64)
    key[order] = np.cumsum(changes)
    return key


def occurrence(keys: NDArray[Any]) -> Ints:
    """For each row, how many earlier rows have its key."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    counts = np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return counts


def shared_keys(ours: pa.Table, theirs: pa.Table, names: Sequence[str]) -> tuple[Ints, Ints]:
    """A number for each row of each side, equal where the named columns are."""
    both = pa.concat_tables([ours.select(names), theirs.select(names)])
    codes = [ints(combine_chunks(both[name]).dictionary_encode().indices) for name in names]
    key = combined_key(*codes) if codes else np.zeros(len(ours) + len(theirs), np.int64)
    return key[: len(ours)], key[len(ours) :]
