"""API calls, which are the only link between the host's records.

A launch, an operator's description and its tensors share no id. Each has only a thread and a time, and belongs to the
innermost call of a level that was open on that thread then. So every host join is an enclosing-interval search:

    call  thread  level  open        item            record       thread  time  its node
    0     5       node   100 to 200  MatMul          launch       5       150   0
    1     6       node   120 to 180  Relu            description  5       200   0
    2     5       node   200 to 300  Add             launch       6       150   1
                                                     launch       5       350   none

A call holds its end and not its beginning, as descriptions are stamped with the end of their call.

Most calls are one record. Some are two events, a start and an end, which are paired here.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import NO_ROW, Column, Ints, Positions, dictionary_array
from profetl.columns.joins import gather
from profetl.columns.keys import order_by, pair, repeats
from profetl.columns.nesting import IntervalIndex
from profetl.diagnostics import Code
from profetl.readers.raw.column_set import ColumnSet
from profetl.readers.raw.dictionaries import NO_TEXT, Codes
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import ACL, ACL_FAMILIES, COMMUNICATION, LEVELS, MODEL, NODE
from profetl.readers.raw.layouts import HOST_MAGIC, Records, layout

BEFORE_COLLECTION = Code(
    "raw.before_collection",
    "info",
    "Calls or tasks ended before collection began, or have no time. They are left out, as in the vendor's export.",
    "Nothing to do: they are the profiler's warm-up.",
)
HALF_A_CALL = Code(
    "raw.half_a_call",
    "warning",
    "Only the start or only the end of a call was recorded, as when it spans an edge of the capture.",
    "The call is left out. Start the profiler earlier or stop it later.",
)
UNNAMED = Code(
    "raw.unnamed",
    "warning",
    "Records refer to a name that the capture's dictionaries lack, so their name is null.",
    "Copy the `hash_dic` and `type_info_dic` files in `host/data` again; the profiler writes them when it stops.",
)

API = layout(
    40,
    HOST_MAGIC,
    level=(2, "<u2"),
    type=(4, "<u4"),
    thread=(8, "<u4"),
    request=(12, "<u4"),
    begin=(16, "<i8"),
    end=(24, "<i8"),
    item=(32, "<u8"),
).never_equal(unless=lambda records: records["end"] == _EVENT)  # the two ends of a call may share a tick
_EVENT = -1  # in place of the end: the record is one edge of a call


@dataclass
class _Records(ColumnSet):
    """The fields of `API`, with times in ticks."""

    level: Column
    type: Column
    thread: Column
    request: Column
    begin: Ints
    end: Ints
    item: Column  # a model's number, or the hash of a name
    row: Positions  # its place among the rows of `api_calls`, or NO_ROW if it is left out

    @staticmethod
    def of(records: Records) -> "_Records":
        fields = {name: records[name] for name in API.dtype.names or ()}
        return _Records(**fields, row=np.full(len(records), NO_ROW, np.int32))


@dataclass
class _LevelCalls(ColumnSet):
    """What a `Level` is built from."""

    thread: Column
    begin: Ints
    end: Ints
    row: Positions
    name: Column
    type: Codes


class Level:
    """The calls of one level. Each column ends in a sentinel row."""

    def __init__(self, calls: _LevelCalls) -> None:
        self.size = len(calls)
        self._index = _index_of(calls)
        calls.with_sentinel()
        self.thread, self.begin = calls.thread, calls.begin
        self.row = calls.row  # among the rows of `api_calls`
        self.name = calls.name  # of the operator or the communication task; at the model level, the model's number
        self.type = calls.type

    def find(self, thread: Column, ticks: Column, *, outer: bool = False) -> Positions:
        """The innermost call that holds each time. With `outer`, the call around that one, if there is any."""
        return self._index.innermost(thread, ticks, outer=outer)

    def free_index(self) -> None:
        """Save memory once every record is placed. `find` and `thread` are then gone."""
        del self._index, self.thread


class Calls:
    """Adds the rows of `api_calls`, and keeps the calls of the three levels that other records lie in."""

    def __init__(self, prof: ProfDirectory) -> None:
        self._prof = prof
        self._file = prof.host.file("api_event")
        clocks = prof.clocks(prof.host)
        self._clock = clocks.host
        self._first_tick = 1  # of the collection
        if clocks.start_ns and clocks.is_anchored and self._file:
            self._first_tick = bisect_left(range(2**62), clocks.start_ns, 1, key=self._ns)
        self._first_id, self._rows = 0, 0
        levels: dict[int, list[_LevelCalls]] = {MODEL: [], NODE: [], COMMUNICATION: []}
        set_aside = [_Records.of(np.empty(0, API.dtype))]
        for calls in self._ordinary(set_aside):
            self._add(calls, levels)
        self._unusual = self._resolved(_Records.concat(set_aside))
        self._add(self._unusual, levels)
        self._models, self.nodes, self.communication = (Level(_LevelCalls.concat(parts)) for parts in levels.values())
        integrity = self._file.integrity(API)
        self.is_incomplete = integrity.is_incomplete or not self._rows
        self.is_damaged = integrity.is_damaged

    def ids(self, rows: Column) -> Ints:
        """The `api_calls.id` of these rows."""
        return rows.astype(np.int64) + self._first_id

    def model_at(self, thread: Column, ticks: Column) -> Ints:
        """The number of the model whose call holds each time, or -1."""
        return self._models.name[self._models.find(thread, ticks)]

    def holding(self, thread: Column, ticks: Ints) -> Positions:
        """The row of the innermost call, of any level, that holds each time.

        Few tasks need this, so the calls are not kept for it, but read again.
        """
        if not len(ticks):
            return np.empty(0, np.int32)
        times, parts = np.append(np.sort(ticks), 2**62), []
        for calls in chain(self._ordinary([]), [self._unusual]):
            holds_a_time = times[np.searchsorted(times[:-1], calls.begin, "right")] <= calls.end
            parts.append(
                calls.take(np.flatnonzero(holds_a_time & (calls.level >= COMMUNICATION) & (calls.level <= ACL)))
            )
        calls = _Records.concat(parts)
        # Of nested ACL calls the outermost counts, unless the inner one records or awaits an event.
        is_acl = calls.level == ACL
        is_nested = is_acl & (_index_of(calls.take(is_acl)).innermost(calls.thread, calls.begin) != NO_ROW)
        is_event = np.isin(calls.type, self._types(ACL, "aclrtRecordEvent", "aclrtStreamWaitEvent"))
        calls.keep(~is_nested | is_event)
        return gather(calls.row, _index_of(calls).innermost(thread, ticks))

    def outer_nodes(self, nodes: Column) -> Column:
        """The node around each node, or else the node itself."""
        around = self.nodes.find(self.nodes.thread[nodes], self.nodes.begin[nodes])
        return np.where(around != NO_ROW, around, nodes)

    def _types(self, level: int, *names: str) -> list[int]:
        return [number for (of, number), name in self._prof.texts.type_names.items() if of == level and name in names]

    def _ns(self, tick: int) -> int:
        return int(self._clock.ns(np.array([tick]))[0])

    def _ordinary(self, set_aside: list[_Records]) -> Iterator[_Records]:
        """Whole calls of the collection window. The others are set aside, as later records decide what they are."""
        rows = 0
        for chunk in self._file.chunks(API):
            calls = _Records.of(chunk.records)
            is_ordinary = (calls.end >= self._first_tick) & (calls.end >= calls.begin) & (calls.begin > 0)
            if not is_ordinary.all():
                set_aside.append(calls.take(~is_ordinary))
                calls = calls.take(is_ordinary)
            calls.row = np.arange(rows, rows + len(calls), dtype=np.int32)
            rows += len(calls)
            yield calls

    def _resolved(self, calls: _Records) -> _Records:
        """Pair the events, and give a call that ended before collection a row only if it is part of loading a model."""
        is_event = calls.end == _EVENT
        calls = _Records.concat([calls.take(~is_event), self._paired(calls.take(is_event & (calls.begin > 0)))])
        is_reversed = calls.end < calls.begin
        self._file.report_damage(int(is_reversed.sum()), "calls end before they begin")
        is_timed = (calls.begin > 0) & ~is_reversed
        loads = calls.take((calls.level == MODEL) & np.isin(calls.type, self._types(MODEL, "ModelLoad")))
        is_in_load = _index_of(loads).innermost(calls.thread, calls.end) != NO_ROW
        is_kept = is_timed & ((calls.end >= self._first_tick) | is_in_load)
        early = int((~is_kept & ~is_reversed).sum())
        self._prof.report(BEFORE_COLLECTION("calls are left out", file=self._file.path, count=early))
        calls.row = np.where(is_kept, self._rows + np.cumsum(is_kept) - 1, NO_ROW).astype(np.int32)
        return calls.take(is_timed)

    def _paired(self, events: _Records) -> _Records:
        """An event does not say which edge it is. Those that agree in all but time alternate, from a start."""
        keys = events.level, events.type, events.thread, events.request, events.item
        order = order_by(*keys, events.begin)
        nth, total = repeats(*(key[order] for key in keys))
        is_start = (nth % 2 == 0) & (nth + 1 < total)
        if self._file.integrity(API).is_incomplete:  # one lost edge would pair each later end with the next start
            is_start &= total == 2
        starts = np.flatnonzero(is_start)
        halves = len(order) - 2 * len(starts)
        self._prof.report(HALF_A_CALL("calls lack their start or end", file=self._file.path, count=halves))
        calls = events.take(order[starts])
        calls.end = events.begin[order[starts + 1]]
        return calls.take(order_by(calls.end))

    def _add(self, calls: _Records, levels: dict[int, list[_LevelCalls]]) -> None:
        """Add the calls' rows, and file them under their `levels`."""
        texts = self._prof.texts
        encoded = pa.array(pair(calls.level, calls.type)).dictionary_encode()
        kind, kinds = np.asarray(encoded.indices), [divmod(key, 2**32) for key in encoded.dictionary.to_pylist()]
        type_name = np.array([texts.code(texts.type_names.get(key)) for key in kinds], np.int32)[kind]
        name, item = type_name.copy(), np.full(len(calls), NO_TEXT, np.int32)
        for level, parts in levels.items():
            at = np.flatnonzero(calls.level == level)
            items = calls.item[at]
            subject: Column
            if level == MODEL:
                subject = np.where(items < NO_ID, items.astype(np.int64), -1)
                item[at] = texts.of_numbers(items, {})
            elif level == NODE:
                subject = item[at] = texts.of_hashes(items)
            else:
                subject = name[at] = texts.of_hashes(items)
            part = _LevelCalls(calls.thread[at], calls.begin[at], calls.end[at], calls.row[at], subject, type_name[at])
            parts.append(part.take(part.end > part.begin))

        has_row = calls.row != NO_ROW
        if not has_row.all():
            calls, kind, name, item = calls.take(has_row), kind[has_row], name[has_row], item[has_row]
        start = self._clock.ns(calls.begin)
        families = [ACL_FAMILIES.get(number >> 16) if level == ACL else None for level, number in kinds]
        columns = {
            "start_ns": start,
            "dur_ns": self._clock.ns(calls.end) - start,
            "name": texts.column(name),
            "item": texts.column(item),
            "level": dictionary_array(kind, [LEVELS.get(level, str(level)) for level, _ in kinds]),
            "family": dictionary_array(kind, families),
            "pid": None if self._prof.pid is None else np.full(len(start), self._prof.pid, np.int32),
            "tid": calls.thread,
        }
        unnamed = int(np.count_nonzero(name == NO_TEXT))
        self._prof.report(UNNAMED("calls have no name", file=self._file.path, count=unnamed))
        if len(start) and self._prof.cards.wants("api_calls"):
            self._first_id = int(self._prof.cards.host.append("api_calls", columns)[0]) - self._rows
        self._rows += len(start)


def _index_of(calls: _Records | _LevelCalls) -> IntervalIndex:
    return IntervalIndex(calls.thread, calls.begin, calls.end, holds_start=False)
