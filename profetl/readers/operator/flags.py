"""Flows from a `SET_FLAG` to the `WAIT_FLAG` that it releases. Times here are picoseconds, as a cycle is under 1 ns.

A trace draws such a flow as two points with one id, and each point has to be tied to its instruction's slice. In the
trace of all cores the slices carry that id too. In a core's own trace they do not, and the time has to tell.

    pipe    slice      time    point of flow 7
    MTE2    SET_FLAG   10-11   its start, at 10
    VECTOR  WAIT_FLAG   2-12   its end, at 12
    VECTOR  WAIT_FLAG  12-30                     holds 12 too, but a wait is released at its end

An id may be used again, so its n-th start goes with its n-th end.
"""

from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, combine_chunks, dictionary_array, ints, mask
from profetl.columns.joins import combined_key, gather, lookup, occurrence

_NUMBERED = r"(?s)^(?P<stem>.*?)(?P<number>[0-9]{0,9})$"
_SLACK_PS = 1500  # the vendor rounds both times
_FLOAT_BITS = 22  # and passes them through 32-bit floats, which keep only so many


class _Points(NamedTuple):
    """The starts and ends of flows."""

    side: Ints  # see `_side`
    key: Ints  # the flow's id, or -1
    time: Ints
    kind: Ints


class _Slices(NamedTuple):
    """The instructions that set or wait."""

    side: Ints
    key: Ints
    start: Ints
    end: Ints
    id: Ints  # of its row in the card's tables


_Rows = TypeVar("_Rows", _Points, _Slices)


class Flags:
    """Holds only integers, and only of the instructions that set or wait."""

    def __init__(self) -> None:
        none = np.empty(0, np.int64)
        self._stems: dict[str, int] = {}
        self._kinds: dict[str, int] = {}
        self._points = [_Points(none, none, none, none)]  # those that are in no flow yet
        self._slices = [_Slices(none, none, none, none, none)]
        self._flows: list[Ints] = []  # three rows each: kind, source, target

    def keys(self, ids: pa.Array) -> Ints:
        """Ids such as `core0.veccore0_12` as integers, or -1."""
        keys, has_id = np.full(len(ids), -1, np.int64), mask(ids.is_valid())
        parts = pc.extract_regex(ids.filter(has_id), _NUMBERED)
        digits = pc.binary_join_element_wise("1", parts.field("number"), "")  # so that 01 is not 1
        keys[has_id] = (_numbered(parts.field("stem"), self._stems) << 32) | ints(digits)
        return keys

    def add(self, point_events: pa.Table, is_target: Mask, slice_events: pa.Table, ids: Ints) -> None:
        """One batch. The flows that its ids settle need not be held until the end."""
        kinds = _numbered(combine_chunks(point_events["category"]).fill_null("flow"), self._kinds)
        points = _Points(_side(point_events, is_target), ints(point_events["key"]), ints(point_events["ts"]), kinds)
        names = pc.dictionary_encode(combine_chunks(slice_events["name"]))
        sets, waits = (
            mask(pc.match_substring(names.dictionary, word, ignore_case=True).take(names.indices))
            for word in ("set", "wait")
        )
        start = ints(slice_events["ts"])
        end = start + ints(slice_events["dur"], 0)
        slices = _where(_Slices(_side(slice_events, waits), ints(slice_events["key"]), start, end, ids), sets | waits)
        slice_of = _by_id(points, slices)
        used = self._link(points, slice_of, slices)
        self._points.append(_without(points, used))
        self._slices.append(_without(slices, slice_of[used]))

    def flows(self) -> tuple[pa.Table, int]:
        """Rows of `flows`, and how many points are in none."""
        points, slices = _joined(self._points), _joined(self._slices)
        self._points.clear()
        self._slices.clear()
        slice_of = _by_id(points, slices)
        is_unbound = slice_of < 0
        slice_of[is_unbound] = _by_time(_where(points, is_unbound), slices)
        unused = len(slice_of) - len(self._link(points, slice_of, slices))
        kind, source, target = np.concatenate(self._flows, axis=1)
        self._flows.clear()
        order = np.lexsort((target, source))
        flows = {
            "kind": dictionary_array(kind[order], list(self._kinds)),
            "from_id": source[order],
            "to_id": target[order],
        }
        return pa.table(flows), unused

    def _link(self, points: _Points, slice_of: Ints, slices: _Slices) -> Ints:
        """Keep the flows that have a slice at both ends. Returns their points."""
        is_waiting = points.side % 2 == 1
        source, target = np.flatnonzero(~is_waiting), np.flatnonzero(is_waiting)
        target = gather(target, _in_turn(points.key[source], points.key[target]))
        is_complete = (points.key[source] >= 0) & (slice_of[source] >= 0) & (gather(slice_of, target) >= 0)
        source, target = source[is_complete], target[is_complete]
        self._flows.append(np.stack([points.kind[source], slices.id[slice_of[source]], slices.id[slice_of[target]]]))
        return np.concatenate([source, target])


def _where(rows: _Rows, chosen: Mask) -> _Rows:
    return type(rows)(*(column[chosen] for column in rows))


def _without(rows: _Rows, positions: Ints) -> _Rows:
    return type(rows)(*(np.delete(column, positions) for column in rows))


def _joined(parts: list[_Rows]) -> _Rows:
    return type(parts[0])(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _numbered(texts: pa.Array, numbers: dict[str, int]) -> Ints:
    """Each text's number. New texts are added to `numbers`."""
    coded = pc.dictionary_encode(texts)
    known = [numbers.setdefault(text, len(numbers)) for text in coded.dictionary.to_pylist()]
    return np.array(known, np.int64)[ints(coded.indices)]


def _side(rows: pa.Table, is_waiting: Mask) -> Ints:
    """The lane, and in the lowest bit whether this end waits."""
    return np.asarray(ints(rows["lane"]) * 2 + is_waiting, np.int64)


def _in_turn(keys: Ints, among: Ints) -> Ints:
    """Like `lookup`, but the second use of a key finds its second use."""
    both = combined_key(np.concatenate([keys, among]), np.concatenate([occurrence(keys), occurrence(among)]))
    return lookup(both[: len(keys)], both[len(keys) :])


def _by_id(points: _Points, slices: _Slices) -> Ints:
    """For each point, the slice of its side that has its id, or -1."""
    count, named = len(points.key), np.flatnonzero(slices.key >= 0)
    if not len(named):
        return np.full(count, -1, np.int64)
    keys = combined_key(np.append(points.side, slices.side[named]), np.append(points.key, slices.key[named]))
    return gather(named, _in_turn(keys[:count], keys[count:]))


def _by_time(points: _Points, slices: _Slices) -> Ints:
    """For each point, the slice of its side and without an id that it lies on or next to, or -1."""
    found = np.full(len(points.side), -1, np.int64)
    for side in np.unique(points.side):
        unnamed = np.flatnonzero((slices.side == side) & (slices.key < 0))
        if not len(unnamed):
            continue
        here = np.flatnonzero(points.side == side)
        time = points.time[here]
        by_end = unnamed[np.argsort(slices.end[unnamed], kind="stable")]
        after = np.searchsorted(slices.end[by_end], time)
        # Two rows of candidates: the last slice to end before each point, and the next.
        near = by_end[np.clip([after - 1, after], 0, len(by_end) - 1)]
        distance = np.maximum(np.maximum(slices.start[near] - time, time - slices.end[near]), 0)
        if side % 2:  # a wait is released at its very end, where the next may start
            from_end = np.abs(slices.end[near] - time)
            distance = np.where(from_end.min(axis=0) <= _SLACK_PS, from_end, distance)
        best = near[distance.argmin(axis=0), np.arange(len(here))]
        found[here] = np.where(distance.min(axis=0) <= _SLACK_PS + (time >> _FLOAT_BITS), best, -1)
    return found
