"""Flows from a `SET_FLAG` to the `WAIT_FLAG` that it releases. Times here are picoseconds, as a cycle is under 1 ns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, ints, labels, mask, whole
from profetl.columns.joins import combined_key, gather, lookup, occurrence

_NUMBERED = r"(?s)^(?P<stem>.*?)(?P<number>[0-9]{0,9})$"
_SLACK_PS = 1500  # the vendor rounds both times, and passes them through 32-bit floats


class Flags:
    """Holds only integers, and only of the instructions that set or wait."""

    def __init__(self) -> None:
        self._stems: dict[str, int] = {}
        self._kinds: dict[str, int] = {}
        self._points = [np.empty((4, 0), np.int64)]  # side, key, time, kind
        self._slices = [np.empty((5, 0), np.int64)]  # side, key, start, end, id

    def keys(self, ids: pa.Array) -> Ints:
        """Ids such as `core0.veccore0_12` as integers, or -1."""
        keys, has_id = np.full(len(ids), -1, np.int64), mask(ids.is_valid())
        parts = pc.extract_regex(ids.filter(has_id), _NUMBERED)
        digits = pc.binary_join_element_wise("1", parts.field("number"), "")  # so that 01 is not 1
        keys[has_id] = _numbered(parts.field("stem"), self._stems) << 32 | ints(digits)
        return keys

    def add_points(self, points: pa.Table, opening_phase: int) -> None:
        kinds = _numbered(whole(points["category"]).fill_null("flow"), self._kinds)
        side = _side(points, ints(points["phase"]) != opening_phase)
        self._points.append(np.stack([side, ints(points["key"]), ints(points["ts"]), kinds]))

    def add_slices(self, slices: pa.Table, ids: Ints) -> None:
        names = pc.dictionary_encode(whole(slices["name"]))
        sets, waits = (
            mask(pc.match_substring(names.dictionary, word, ignore_case=True).take(names.indices))
            for word in ("set", "wait")
        )
        start, key = ints(slices["ts"]), ints(slices["key"])
        columns = np.stack([_side(slices, waits), key, start, start + ints(slices["dur"], 0), ids])
        self._slices.append(columns[:, sets | waits])

    def flows(self) -> tuple[pa.Table, int]:
        """Rows of `flows`, and how many points are in none."""
        (side, key, time, kind), slices = np.concatenate(self._points, axis=1), np.concatenate(self._slices, axis=1)
        self._points.clear()
        self._slices.clear()
        row = _bound(side, key, time, slices)
        source, target = np.flatnonzero(side % 2 == 0), np.flatnonzero(side % 2)
        turns = np.concatenate([occurrence(key[source]), occurrence(key[target])])  # an id may be used again
        flow = combined_key(np.concatenate([key[source], key[target]]), turns)
        target = gather(target, lookup(flow[: len(source)], flow[len(source) :]))
        is_whole = (key[source] >= 0) & (row[source] >= 0) & (gather(row, target) >= 0)
        source, target = source[is_whole], target[is_whole]
        flows = {"kind": labels(kind[source], list(self._kinds)), "from_id": row[source], "to_id": row[target]}
        return pa.table(flows), len(key) - 2 * len(source)


def _numbered(texts: pa.Array, numbers: dict[str, int]) -> Ints:
    coded = pc.dictionary_encode(texts)
    known = [numbers.setdefault(text, len(numbers)) for text in coded.dictionary.to_pylist()]
    return np.array(known, np.int64)[ints(coded.indices)]


def _side(rows: pa.Table, is_waiting: np.ndarray) -> Ints:
    """The lane, and in the lowest bit whether this end waits."""
    return np.asarray(ints(rows["lane"]) * 2 + is_waiting, np.int64)


def _bound(side: Ints, key: Ints, time: Ints, slices: Ints) -> Ints:
    """The id of each point's slice: the one with the flow's own id, else the one that ends nearest to it."""
    found = np.full(len(side), -1, np.int64)
    for each in np.unique(side):
        points, (_, keys, start, end, ids) = np.flatnonzero(side == each), slices[:, slices[0] == each]
        found[points] = gather(ids, lookup(key[points], keys))
        unnamed = np.flatnonzero(keys < 0)
        if len(unnamed) and len(points := points[found[points] < 0]):
            by_end, when = unnamed[np.argsort(end[unnamed], kind="stable")], time[points]
            after = np.searchsorted(end[by_end], when)
            near = by_end[np.clip([after - 1, after], 0, len(by_end) - 1)]
            away = np.maximum(np.maximum(start[near] - when, when - end[near]), 0)
            if each % 2:  # a wait is released at its very end, where the next may start
                away = np.where(np.abs(end[near] - when).min(axis=0) <= _SLACK_PS, np.abs(end[near] - when), away)
            best = near[away.argmin(axis=0), np.arange(len(points))]
            found[points] = np.where(away.min(axis=0) <= _SLACK_PS + (when >> 22), ids[best], -1)
    return found
