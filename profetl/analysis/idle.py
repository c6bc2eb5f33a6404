"""One card's idle gaps and their causes.

The view `idle_gaps` defines them, and a test holds this module to it. They are found again here because the view sorts
every host call, while this holds only the gaps and lets the calls stream past them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import NO_TIME, Ints, Mask, Positions, ints, mask, row_slices
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, lookup
from profetl.columns.keys import firsts, order_by
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.dataset.selection_rules import rule

CAUSES = ("event wait", "dispatch", "host synchronisation", "late launch", "unknown")
SYNCHRONISES = "(?i:synchronize)|^(aclrtMemcpy|MemCopySync|MemcpySync)$"
_GREATEST = np.iinfo(np.int64).max


class Gaps(NamedTuple):
    """In order of time."""

    start: Ints
    dur: Ints
    cause: NDArray[np.int8]  # in `CAUSES`
    call: Positions  # in `call_names`: the host call that ran longest in it, or -1
    call_ns: Ints  # for how much of it
    call_names: list[str]
    next_id: Ints  # of the op that ends it


def find_gaps(store: Store, selection: Selection, card: CardRow, skew_ns: int) -> Gaps:
    host = card["host_card"] or card["card"]
    start, end, next_id, op_id = _between_ops(store, selection, card)
    launched = np.full(len(start), NO_TIME)
    if (op_id >= 0).any():  # the op's end stands in where no call is linked
        op = _Ends(op_id, launched)
        for batch, _, ended in _timed(store, "framework_ops", host, None, skew_ns):
            op.see(batch, ended)
        del op
    del op_id
    launch = _Ends(_launches(store, host, card["card"], next_id), launched)
    calls, synchronisations, waits = _Calls(start, end), _Blocking(start, end), _Blocking(start, end)
    for batch, began, ended in _timed(store, "api_calls", host, "name", skew_ns):
        launch.see(batch, ended)
        calls.see(batch["name"], began, ended)
        synchronisations.see(_is_like(batch["name"], SYNCHRONISES), began, ended)
    del launch
    for batch, began, ended in _timed(store, "tasks", card["card"], "task_type"):
        waits.see(_is_like(batch["task_type"], "(?i)wait"), began, ended)

    cause = np.empty(len(start), np.int8)
    for part in row_slices(len(start)):
        is_known = launched[part] != NO_TIME
        late_by = np.where(is_known, launched[part], start[part]) - start[part]
        cases = [
            waits.fills_most[part] & (2 * late_by < end[part] - start[part]),
            is_known & (late_by <= 0),
            synchronisations.began_before[part] | synchronisations.fills_most[part],
            is_known,
        ]
        cause[part] = np.select(cases, range(len(cases)), len(cases))
    return Gaps(start, end - start, cause, *calls.longest(), list(calls.names), next_id)


def _between_ops(store: Store, selection: Selection, card: CardRow) -> tuple[Ints, Ints, Ints, Ints]:
    """Each gap's start and end, and the id and the framework op of the work that ends it."""
    windows, names = selection.windows(store, card), ["id", "framework_op_id", "start_ns", "dur_ns"]
    tables, count = ("kernels", "collectives"), 0
    ops = np.empty((len(names), sum(store.rows(table, card["card"]) for table in tables)), np.int64)
    for table in tables:
        for batch in store.batches(table, [*names, "step"], card["card"]):
            is_timed = (ints(batch["start_ns"]) > 0) & mask(batch["dur_ns"].is_valid())
            kept = np.flatnonzero(is_timed & rule(table).selects(batch, selection, windows))
            ops[:, count : count + len(kept)] = [ints(batch[name])[kept] for name in names]
            count += len(kept)
    ids, op_id, start, dur = ops[:, :count]
    order = order_by(start)
    idle_from = (start + dur)[order[:-1]]
    np.maximum.accumulate(idle_from, out=idle_from)
    is_gap, ends = np.empty(len(idle_from), np.bool_), np.array([window.end_ns for window in windows], np.int64)
    for part in row_slices(len(idle_from)):
        since, until = idle_from[part], start[order[1:][part]]
        # The time between two selected steps is no gap.
        is_gap[part] = (until > since) & (np.searchsorted(ends, since) == np.searchsorted(ends, until))
    after = order[1:][is_gap]
    return idle_from[is_gap], start[after], ids[after], op_id[after]


def _launches(store: Store, host: int, card: int, ids: Ints) -> Ints:
    """The ids of the calls that launched this work, or `_GREATEST`."""
    index, calls = KeyIndex(ids), np.full(len(ids), _GREATEST)
    for batch in store.batches("flows", ["kind", "to_card", "from_id", "to_id"], host, coded=True):
        chosen = _is_like(batch["kind"], "^HostToDevice$") & (ints(batch["to_card"]) == card)
        flow, work = index.pairs(ints(batch["to_id"])[chosen])
        np.minimum.at(calls, work, ints(batch["from_id"], _GREATEST)[chosen][flow])
    return calls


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
    """Writes into `times` when the rows with these ids end."""

    def __init__(self, ids: Ints, times: Ints) -> None:
        self._order = order_by(ids)
        self._ids, self._times = ids[self._order], times

    def see(self, batch: pa.RecordBatch, end: Ints) -> None:
        ids = ints(batch["id"])
        here = slice(*np.searchsorted(self._ids, [ids.min(), ids.max() + 1]))
        found = lookup(self._ids[here], ids)
        self._times[self._order[here][found >= 0]] = end[found[found >= 0]]


class _Blocking:
    """For each gap, whether one of the waits that end in it `fills_most` of it, and whether one `began_before` it."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._start, self._end = start, end
        self.fills_most, self.began_before = np.zeros((2, len(start)), np.bool_)

    def see(self, chosen: Mask, began: Ints, ended: Ints) -> None:
        began, ended = began[chosen], ended[chosen]
        gap = np.searchsorted(self._start, ended, "right") - 1
        ends_in_gap = ended <= gather(self._end, gap, NO_TIME)
        gap, began, ended = gap[ends_in_gap], began[ends_in_gap], ended[ends_in_gap]
        start = self._start[gap]
        self.fills_most[gap[2 * (ended - np.maximum(began, start)) > self._end[gap] - start]] = True
        self.began_before[gap[began <= start]] = True


class _Calls:
    """For each gap, the call that fills most of it: one that begins in it, or the one that reaches furthest into it."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._start, self._end = start, end
        self.names: dict[str, int] = {}
        self._within, self._before = _Greatest(len(start)), _Greatest(len(start))

    def see(self, names: pa.DictionaryArray, began: Ints, ended: Ints) -> None:
        codes = [self.names.setdefault(name, len(self.names)) for name in names.dictionary.to_pylist()]
        outer = _outermost(began, ended)  # a call fills no more of a gap than the one around it
        name, began, ended = np.array([*codes, -1])[ints(names.indices)[outer]], began[outer], ended[outer]
        following = np.searchsorted(self._start, began)
        at = np.flatnonzero(began < gather(self._end, following - 1, NO_TIME))
        gap = following[at] - 1
        self._within.offer(gap, np.minimum(ended[at], self._end[gap]) - began[at], began[at], name[at])
        at = np.flatnonzero(following < len(self._start))
        at = at[ended[at] > self._start[following[at]]]
        self._before.offer(following[at], ended[at], began[at], name[at])

    def longest(self) -> tuple[Positions, Ints]:
        """Its name, and how much of the gap it fills. Call this once, after the last `see`."""
        reach, name, filled = self._before.value, self._within.name, self._within.value
        np.maximum.accumulate(reach, out=reach)
        for part in row_slices(len(reach)):
            from_before = np.minimum(reach[part], self._end[part]) - self._start[part]
            gap = part.start + np.flatnonzero(from_before >= np.maximum(filled[part], 1))
            name[gap] = self._before.name[np.searchsorted(reach, reach[gap])]
            filled[part] = np.maximum(filled[part], from_before)
        return name, filled


def _outermost(began: Ints, ended: Ints) -> Ints:
    """The rows that no earlier one encloses."""
    order = np.argsort(began, kind="stable")  # they are nearly in order, for which this sort is the quickest
    return order[firsts(np.maximum.accumulate(ended[order]))]


class _Greatest:
    """For each slot, the name of the call with the greatest positive value. In a tie, of the one that began first."""

    def __init__(self, slots: int) -> None:
        self.value, self._began = np.zeros(slots, np.int64), np.full(slots, NO_TIME)
        self.name = np.full(slots, -1, np.int32)

    def offer(self, slot: Ints, value: Ints, began: Ints, name: Ints) -> None:
        self._began[slot[value > self.value[slot]]] = _GREATEST
        np.maximum.at(self.value, slot, value)
        best = np.flatnonzero(value == self.value[slot])
        best = best[began[best] < self._began[slot[best]]]
        np.minimum.at(self._began, slot[best], began[best])
        best = best[began[best] == self._began[slot[best]]][::-1]  # so that the first of equals is written last
        self.name[slot[best]] = name[best]
