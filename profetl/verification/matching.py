"""Which row of the raw data each row of an export is."""

import numpy as np

from profetl.columns.arrays import Ints
from profetl.columns.joins import combined_key, gather, lookup, occurrence


def match(our_key: Ints, our_time: Ints, their_key: Ints, their_time: Ints) -> tuple[Ints, int]:
    """For each of their rows, the position of ours or -1; and by how much their times are later, on the whole.

    A key that both sides have equally often is matched in order. Otherwise the nearest in time is taken.
    """
    size = max(our_key.max(initial=0), their_key.max(initial=0)) + 1
    are_as_many = (np.bincount(our_key, minlength=size) == np.bincount(their_key, minlength=size))[their_key]
    turn = np.append(_turns(our_key, our_time), _turns(their_key, their_time))
    exact = combined_key(np.append(our_key, their_key), turn)
    found = np.where(are_as_many, lookup(exact[len(our_key) :], exact[: len(our_key)]), -1)

    is_timed = (gather(our_time, found) >= 0) & (their_time >= 0)
    shifts = np.sort(their_time[is_timed] - our_time[found[is_timed]])
    shift = int(shifts[len(shifts) // 2]) if len(shifts) else 0

    rest = np.flatnonzero(~are_as_many)
    near = nearest(our_key, our_time, their_key[rest], their_time[rest] - shift)
    by_distance = np.argsort(np.abs(their_time[rest] - shift - gather(our_time, near)), kind="stable")
    near[by_distance[occurrence(near[by_distance]) > 0]] = -1  # a row of ours serves once
    found[rest] = near
    return found, shift


def around(our_key: Ints, our_time: Ints, key: Ints, time: Ints) -> tuple[Ints, Ints]:
    """For each key and time, our row of that key at or before the time, and the one after it; or -1."""
    place = combined_key(np.append(our_key, key), np.append(our_time, time))
    order = np.argsort(place[: len(our_key)], kind="stable")
    after = np.searchsorted(place[order], place[len(our_key) :], "right")
    before, later = (np.append(order, -1)[position] for position in (after - 1, after))
    return np.where(gather(our_key, before) == key, before, -1), np.where(gather(our_key, later) == key, later, -1)


def nearest(our_key: Ints, our_time: Ints, key: Ints, time: Ints) -> Ints:
    before, after = around(our_key, our_time, key, time)
    is_after_nearer = gather(our_time, after) - time < time - gather(our_time, before)
    return np.where((before < 0) | ((after >= 0) & is_after_nearer), after, before)


def _turns(key: Ints, time: Ints) -> Ints:
    in_time = np.argsort(time, kind="stable")
    turn = np.empty(len(key), np.int64)
    turn[in_time] = occurrence(key[in_time])
    return turn
