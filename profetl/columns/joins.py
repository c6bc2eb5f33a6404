"""Joins on integer keys. Each returns positions, with NO_ROW where nothing matches."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import NO_ROW, Column, Ints, Positions, combine_chunks, ints
from profetl.columns.index import KeyIndex
from profetl.columns.keys import repeats


def lookup(keys: Column, among: Column) -> Ints:
    """For each key, the position of its first occurrence in `among`. Negative keys match too.

    `lookup([70, 50], among=[20, 70, 70])` is `[1, NO_ROW]`. To ask more than once, keep a `KeyIndex`.
    """
    if not len(keys) or not len(among):
        return np.full(len(keys), NO_ROW)
    return KeyIndex(among, signed=True).first(keys)


def match_in_order(keys: Column, among: Column) -> Ints:
    """Match a key's nth row to its nth in `among`, if both have it equally often: one lost row would shift the rest.

    `match_in_order([7, 8, 7], among=[7, 7, 8, 8])` is `[0, NO_ROW, 1]`.
    """
    index, (nth, total) = KeyIndex(among, signed=True), repeats(keys)
    return np.where(index.count(keys) == total, index.nth(keys, nth), NO_ROW)


def gather(values: Column, positions: Ints | Positions, missing: int = -1) -> Column:
    """`values[positions]`, with `missing` where a position is NO_ROW."""
    if not len(values):
        return np.full(len(positions), missing, values.dtype)
    return np.where(positions >= 0, values[positions], missing)


def combined_key(*columns: Column) -> Ints:
    """One int64 per row, equal where all the columns are equal and ordered as they are."""
    order = np.lexsort(columns[::-1])
    changes = np.zeros(len(order), np.bool_)
    for column in columns:
        ordered = column[order]
        changes[1:] |= ordered[1:] != ordered[:-1]
    key = np.empty(len(order), np.int64)
    key[order] = np.cumsum(changes)
    return key


def occurrence(keys: Column) -> Ints:
    """For each row, how many earlier rows have its key."""
    return repeats(keys)[0].astype(np.int64)


def shared_keys(ours: pa.Table, theirs: pa.Table, names: Sequence[str]) -> tuple[Ints, Ints]:
    """A number for each row of each side, equal where the named columns are."""
    both = pa.concat_tables([ours.select(names), theirs.select(names)])
    codes = [ints(combine_chunks(both[name]).dictionary_encode().indices) for name in names]
    key = combined_key(*codes) if codes else np.zeros(len(ours) + len(theirs), np.int64)
    return key[: len(ours)], key[len(ours) :]
