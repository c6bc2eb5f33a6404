"""One card's idle gaps and their causes.

The view `idle_gaps` defines them, and a test holds this module to it. They are found again here because the view sorts
every host call, while this holds only the gaps and lets the calls stream past them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_TIME, Ints, Mask, ints, mask
from profetl.columns.joins import gather, lookup
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.dataset.selection_rules import rule

CAUSES = ("event wait", "dispatch", "host synchronisation", "late launch", "unknown")
SYNCHRONISES = "(?i:synchronize)|^(aclrtMemcpy|MemCopySync|MemcpySync)$"
_LATEST = np.iinfo(np.int64).max


class Gaps(NamedTuple):
    """In order of time."""

    start: Ints
    dur: Ints
    cause: Ints  # in `CAUSES`
    call: Ints  # in `call_names`: the host call that ran longest in it, or -1
    call_ns: Ints  # for how much of it
    call_names: list[str]
    next_id: Ints  # of the op that ends it


def find_gaps(store: Store, selection: Selection, card: CardRow, skew_ns: int) -> Gaps:
    host = card["host_card"] or card["card"]
    start, end, next_id, op_id = _between_ops(store, selection, card)
    launch = _Ends(_launches(store, host, card["card"], next_id))
    calls, synchronisations, waits = _Calls(start, end), _Blocking(start, end), _Blocking(start, end)
    for batch, began, ended in _timed(store, "api_calls", host, "name", skew_ns):
        launch.see(batch, ended)
        calls.see(batch["name"], began, ended)
        synchronisations.see(_is_like(batch["name"], SYNCHRONISES), began, ended)
    for batch, began, ended in _timed(store, "tasks", card["card"], "task_type"):
        waits.see(_is_like(batch["task_type"], "(?i)wait"), began, ended)
    launched = launch.times()
    if (has_only_op := (launched == NO_TIME) & (op_id >= 0)).any():
        op = _Ends(op_id[has_only_op])
        for batch, _, ended in _timed(store, "framework_ops", host, None, skew_ns):
            op.see(batch, ended)
        launched[has_only_op] = op.times()

    dur, is_known = end - start, launched != NO_TIME
    late_by = np.where(is_known, launched, start) - start
    cases = [
        (2 * waits.longest > dur) & (2 * late_by < dur),
        is_known & (late_by <= 0),
        synchronisations.began_before | (2 * synchronisations.longest > dur),
        is_known,
    ]
    cause = np.select(cases, range(len(cases)), len(cases))
    return Gaps(start, dur, cause, *calls.longest(), list(calls.names), next_id)


def _between_ops(store: Store, selection: Selection, card: CardRow) -> tuple[Ints, Ints, Ints, Ints]:
    """Each gap's start and end, and the id and the framework op of the work that ends it."""
    windows, names = selection.windows(store, card), ["id", "framework_op_id", "start_ns", "dur_ns"]
    pieces = [np.empty((len(names), 0), np.int64)]
    for table in ("kernels", "collectives"):
        for batch in store.batches(table, [*names, "step"], card["card"]):
            columns = np.stack([ints(batch[name]) for name in names])
            is_timed = (columns[2] > 0) & mask(batch["dur_ns"].is_valid())
            pieces.append(columns[:, is_timed & rule(table).selects(batch, selection, windows)])
    ids, op_id, start, dur = np.concatenate(pieces, axis=1)
    order = np.argsort(start, kind="stable")
    idle_from, after = np.maximum.accumulate((start + dur)[order])[:-1], order[1:]
    # The time between two selected steps is no gap.
    ends = np.array([window.end_ns for window in windows], np.int64)
    is_gap = (start[after] > idle_from) & (np.searchsorted(ends, idle_from) == np.searchsorted(ends, start[after]))
    after = after[is_gap]
    return idle_from[is_gap], start[after], ids[after], op_id[after]


def _launches(store: Store, host: int, card: int, ids: Ints) -> Ints:
    """The ids of the calls that launched this work, or -1."""
    pieces = [np.empty((2, 0), np.int64)]
    for batch in store.batches("flows", ["kind", "to_card", "from_id", "to_id"], host, coded=True):
        chosen = _is_like(batch["kind"], "^HostToDevice$") & (ints(batch["to_card"]) == card)
        pieces.append(np.stack([ints(batch["from_id"])[chosen], ints(batch["to_id"])[chosen]]))
    source, target = np.concatenate(pieces, axis=1)
    return gather(source, lookup(ids, target))


def _timed(
    store: Store, table: str, card: int, text: str | None, skew_ns: int = 0
) -> Iterator[tuple[pa.RecordBatch, Ints, Ints]]:
    """The rows that have times, with their starts and ends on the device's clock."""
    for rows in store.batches(table, ["id", "start_ns", "dur_ns", *filter(None, [text])], card, coded=True):
        batch = rows
        if rows["start_ns"].null_count or rows["dur_ns"].null_count:
            batch = rows.filter(pc.and_(rows["start_ns"].is_valid(), rows["dur_ns"].is_valid()))
        if len(batch):
            start = ints(batch["start_ns"]) - skew_ns
            yield batch, start, start + ints(batch["dur_ns"])


def _is_like(texts: pa.DictionaryArray, pattern: str) -> Mask:
    passes = np.append(mask(pc.match_substring_regex(texts.dictionary, pattern)), False)  # a null is -1: the last
    return passes[ints(texts.indices)]


class _Ends:
    """When the rows with these ids end."""

    def __init__(self, ids: Ints) -> None:
        self._order = np.argsort(ids, kind="stable")
        self._ids, self._end = ids[self._order], np.full(len(ids), NO_TIME)

    def see(self, batch: pa.RecordBatch, end: Ints) -> None:
        ids = ints(batch["id"])
        here = slice(*np.searchsorted(self._ids, [ids.min(), ids.max() + 1]))
        found = lookup(self._ids[here], ids)
        self._end[here] = np.where(found < 0, self._end[here], end[found])

    def times(self) -> Ints:
        times = np.empty_like(self._end)
        times[self._order] = self._end
        return times


class _Blocking:
    """For each gap, the waits that end in it: how much the `longest` fills, and whether one `began_before` it."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._start, self._end = start, end
        self.longest, self.began_before = np.zeros(len(start), np.int64), np.zeros(len(start), np.bool_)

    def see(self, chosen: Mask, began: Ints, ended: Ints) -> None:
        began, ended = began[chosen], ended[chosen]
        gap = np.searchsorted(self._start, ended, "right") - 1
        ends_in_gap = ended <= gather(self._end, gap, NO_TIME)
        gap, began, ended = gap[ends_in_gap], began[ends_in_gap], ended[ends_in_gap]
        np.maximum.at(self.longest, gap, ended - np.maximum(began, self._start[gap]))
        self.began_before[gap[began <= self._start[gap]]] = True


class _Calls:
    """For each gap, the call that fills most of it: one that begins in it, or the one that reaches furthest into it."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._start, self._end = start, end
        self.names: dict[str, int] = {}
        self._within, self._before = _Greatest(len(start)), _Greatest(len(start))

    def see(self, names: pa.DictionaryArray, began: Ints, ended: Ints) -> None:
        codes = [self.names.setdefault(name, len(self.names)) for name in names.dictionary.to_pylist()]
        name = np.array([*codes, -1])[ints(names.indices)]
        following = np.searchsorted(self._start, began)
        at = np.flatnonzero(began < gather(self._end, following - 1, NO_TIME))
        gap = following[at] - 1
        self._within.offer(gap, np.minimum(ended[at], self._end[gap]) - began[at], began[at], name[at])
        at = np.flatnonzero(following < len(self._start))
        at = at[ended[at] > self._start[following[at]]]
        self._before.offer(following[at], ended[at], began[at], name[at])

    def longest(self) -> tuple[Ints, Ints]:
        """Its name, and how much of the gap it fills."""
        reach = np.maximum.accumulate(self._before.value)
        is_further = np.diff(reach, prepend=0) > 0
        reaching = np.maximum.accumulate(np.where(is_further, np.arange(len(reach)), 0))
        filled = np.minimum(reach, self._end) - self._start
        name = np.where(filled >= np.maximum(self._within.value, 1), self._before.name[reaching], self._within.name)
        return name, np.maximum(filled, self._within.value)


class _Greatest:
    """For each slot, the name of the call with the greatest positive value. In a tie, of the one that began first."""

    def __init__(self, slots: int) -> None:
        self.value, self._began = np.zeros(slots, np.int64), np.full(slots, NO_TIME)
        self.name = np.full(slots, -1)

    def offer(self, slot: Ints, value: Ints, began: Ints, name: Ints) -> None:
        self._began[slot[value > self.value[slot]]] = _LATEST
        np.maximum.at(self.value, slot, value)
        best = np.flatnonzero(value == self.value[slot])
        best = best[began[best] < self._began[slot[best]]]
        np.minimum.at(self._began, slot[best], began[best])
        best = best[began[best] == self._began[slot[best]]][::-1]  # so that the first of equals is written last
        self.name[slot[best]] = name[best]
