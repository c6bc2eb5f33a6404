"""Finding the rows of one file among those of another. Their times may differ a little, and either may have gaps."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import Ints, Mask, combine_chunks, ints
from profetl.columns.joins import gather, lookup, occurrence

NO_TIME = -(2**62)
BY_TASK = (("stream", "task_number", "context"), ("stream", "task_number"))

_SLACK_NS = 250  # the step of a float that holds microseconds since 1970
_MIXER = np.int64(0x5851F42D4C957F2D)


def row_hash(*columns: Ints) -> Ints:
    """A 64-bit hash of each row."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        key = (key ^ (key >> 29)) * _MIXER + column
    return key


def match(ours: pa.Table, theirs: pa.Table, keys: Sequence[Sequence[str]]) -> Ints:
    """For each of our rows a position in theirs, or -1; no position twice. Each key is tried on what is left.

    Among rows with an equal key, the nearest in time matches if the two overlap. Rows with no time match in order,
    and only if both sides have equally many: a row with another's name would be worse than one with none.
    """
    found = np.full(len(ours), -1, np.int64)
    if not len(ours) or not len(theirs):
        return found
    (start, end), (their_start, their_end) = _spans(ours), _spans(theirs)
    taken = np.zeros(len(theirs) + 1, np.bool_)
    for columns in keys:
        left, right = np.flatnonzero(found < 0), np.flatnonzero(~taken[:-1])
        if not len(left) or not len(right):
            break
        key, is_known = _key(ours.select(columns).take(left), theirs.select(columns).take(right))
        key, their_key = key[: len(left)], key[len(left) :]
        timed = start[left] != NO_TIME
        rows = left[is_known & timed]
        near = gather(right, _nearest(key[is_known & timed], start[rows], their_key, their_start[right]))
        overlap = (start[rows] <= their_end[near] + _SLACK_NS) & (their_start[near] <= end[rows] + _SLACK_NS)
        rows, near = rows[overlap & (near >= 0)], near[overlap & (near >= 0)]
        closest_first = np.argsort(np.abs(start[rows] - their_start[near]), kind="stable")
        winners = closest_first[np.unique(near[closest_first], return_index=True)[1]]
        found[rows[winners]] = near[winners]
        taken[found] = True
        if (untimed := is_known & ~timed).any():
            free = np.flatnonzero(~taken[right])
            free = free[np.argsort(their_start[right[free]], kind="stable")]
            found[left[untimed]] = gather(right[free], _in_order(key[untimed], their_key[free]))
            taken[found] = True
    return found


def _spans(rows: pa.Table) -> tuple[Ints, Ints]:
    start = ints(rows["start_ns"], NO_TIME)
    return start, start + ints(rows["dur_ns"], 0)


def _key(ours: pa.Table, theirs: pa.Table) -> tuple[Ints, Mask]:
    """The keys of both sides, and which of ours have their first column."""
    columns = []
    for name in ours.column_names:
        if pa.types.is_integer(ours[name].type):
            columns.append(np.concatenate([ints(ours[name]), ints(theirs[name])]))
        else:
            texts = pa.concat_arrays([combine_chunks(side[name].cast(pa.string())) for side in (ours, theirs)])
            columns.append(ints(texts.dictionary_encode().indices))
    return row_hash(*columns), columns[0][: len(ours)] >= 0


def _nearest(key: Ints, time: Ints, their_key: Ints, their_time: Ints) -> Ints:
    count = len(their_key)
    order = np.lexsort((np.concatenate([their_time, time]), np.concatenate([their_key, key])))
    is_theirs = order < count
    candidates, rows = order[is_theirs], order[~is_theirs] - count
    after = np.cumsum(is_theirs)[~is_theirs]
    sides = [candidates[np.clip(at, 0, count - 1)] for at in (after - 1, after)]
    far = np.iinfo(np.int64).max
    distances = [np.where(their_key[side] == key[rows], np.abs(their_time[side] - time[rows]), far) for side in sides]
    found = np.empty(len(key), np.int64)
    found[rows] = np.where(np.minimum(*distances) == far, -1, np.where(distances[0] <= distances[1], *sides))
    return found


def _in_order(key: Ints, their_key: Ints) -> Ints:
    def numbered(keys: Ints) -> Ints:
        before = occurrence(keys)
        return row_hash(keys, before, occurrence(keys[::-1])[::-1])

    return lookup(numbered(key), numbered(their_key))
