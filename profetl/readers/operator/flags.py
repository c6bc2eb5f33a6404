"""Flows from a `SET_FLAG` to the `WAIT_FLAG` that it releases. Times here are picoseconds, as a cycle is under 1 ns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, combine_chunks, dictionary_array, ints, mask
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
        self._flows: list[Ints] = []  # kind, source, target

    def keys(self, ids: pa.Array) -> Ints:
        """Ids such as `core0.veccore0_12` as integers, or -1."""
        keys, has_id = np.full(len(ids), -1, np.int64), mask(ids.is_valid())
        parts = pc.extract_regex(ids.filter(has_id), _NUMBERED)
        digits = pc.binary_join_element_wise("1", parts.field("number"), "")  # so that 01 is not 1
        keys[has_id] = _numbered(parts.field("stem"), self._stems) << 32 | ints(digits)
        return keys

    def add(self, points: pa.Table, is_target: Mask, slices: pa.Table, ids: Ints) -> None:
        """One batch. The flows that its ids settle need not be held until the end."""
        kinds = _numbered(combine_chunks(points["category"]).fill_null("flow"), self._kinds)
        ends = np.stack([_side(points, is_target), ints(points["key"]), ints(points["ts"]), kinds])
        names = pc.dictionary_encode(combine_chunks(slices["name"]))
        sets, waits = (
            mask(pc.match_substring(names.dictionary, word, ignore_case=True).take(names.indices))
            for word in ("set", "wait")
        )
        start = ints(slices["ts"])
        flags = np.stack([_side(slices, waits), ints(slices["key"]), start, start + ints(slices["dur"], 0), ids])
        flags = flags[:, sets | waits]
        rows = _by_id(ends, flags)
        used = self._link(ends, rows, flags)
        self._points.append(np.delete(ends, used, axis=1))
        self._slices.append(np.delete(flags, rows[used], axis=1))

    def flows(self) -> tuple[pa.Table, int]:
        """Rows of `flows`, and how many points are in none."""
        points, slices = np.concatenate(self._points, axis=1), np.concatenate(self._slices, axis=1)
        self._points.clear()
        self._slices.clear()
        rows = _by_id(points, slices)
        rows[rows < 0] = _by_time(points[:, rows < 0], slices)
        unused = len(rows) - len(self._link(points, rows, slices))
        kind, source, target = np.concatenate(self._flows, axis=1)
        self._flows.clear()
        order = np.lexsort((target, source))
        flows = {
            "kind": dictionary_array(kind[order], list(self._kinds)),
            "from_id": source[order],
            "to_id": target[order],
        }
        return pa.table(flows), unused

    def _link(self, points: Ints, rows: Ints, slices: Ints) -> Ints:
        """Keep the flows that have a slice at both ends. Returns their points."""
        side, key, _, kind = points
        source, target = np.flatnonzero(side % 2 == 0), np.flatnonzero(side % 2)
        target = gather(target, _in_turn(key[source], key[target]))
        is_whole = (key[source] >= 0) & (rows[source] >= 0) & (gather(rows, target) >= 0)
        source, target = source[is_whole], target[is_whole]
        self._flows.append(np.stack([kind[source], slices[-1, rows[source]], slices[-1, rows[target]]]))
        return np.concatenate([source, target])


def _numbered(texts: pa.Array, numbers: dict[str, int]) -> Ints:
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


def _by_id(points: Ints, slices: Ints) -> Ints:
    """In the trace of all cores, a flow and its two slices share their id."""
    named = np.flatnonzero(slices[1] >= 0)
    if not len(named):
        return np.full(points.shape[1], -1, np.int64)
    keys = combined_key(*np.concatenate([points[:2], slices[:2, named]], axis=1))
    return gather(named, _in_turn(keys[: points.shape[1]], keys[points.shape[1] :]))


def _by_time(points: Ints, slices: Ints) -> Ints:
    """The slice without an id that each point lies on, or next to."""
    (sides, keys, start, end, _), found = slices, np.full(points.shape[1], -1, np.int64)
    for side in np.unique(points[0]):
        if len(unnamed := np.flatnonzero((sides == side) & (keys < 0))):
            here, by_end = np.flatnonzero(points[0] == side), unnamed[np.argsort(end[unnamed], kind="stable")]
            when = points[2, here]
            after = np.searchsorted(end[by_end], when)
            near = by_end[np.clip([after - 1, after], 0, len(by_end) - 1)]
            away = np.maximum(np.maximum(start[near] - when, when - end[near]), 0)
            if side % 2:  # a wait is released at its very end, where the next may start
                away = np.where(np.abs(end[near] - when).min(axis=0) <= _SLACK_PS, np.abs(end[near] - when), away)
            best = near[away.argmin(axis=0), np.arange(len(here))]
            found[here] = np.where(away.min(axis=0) <= _SLACK_PS + (when >> 22), best, -1)
    return found
