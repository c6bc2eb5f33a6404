"""API calls. They are the only link between host records: each belongs to the call that was open on its thread."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Column, Ints, Positions, dictionary_array
from profetl.columns.keys import order_by, pair, repeats
from profetl.columns.nesting import IntervalIndex
from profetl.diagnostics import Code
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import ACL, ACL_FAMILIES, COMMUNICATION, LEVELS, MODEL, NODE
from profetl.readers.raw.layouts import HOST_MAGIC, layout
from profetl.readers.raw.record_file import Fields, joined, padded, taken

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
)
_EVENT = -1  # in place of the end: the record is one edge of a call


class Level:
    """The calls of one level. Each column has a last row for position -1."""

    def __init__(self, calls: Fields) -> None:
        self._index = IntervalIndex(calls["thread"], calls["begin"], calls.pop("end"), holds_start=False)
        self.size = len(calls["begin"])
        self.columns = padded(calls)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def find(self, thread: Column, time: Column, *, outer: bool = False) -> Positions:
        return self._index.innermost(thread, time, outer=outer)

    def close(self) -> None:
        """Free what only `find` and the placing of records need."""
        del self._index, self.columns["thread"], self.columns["row"], self.columns["type"]


class Calls:
    """Adds the `api_calls` rows. A call's `row` is its place among them, or -1 if it is left out."""

    def __init__(self, prof: ProfDirectory) -> None:
        self._prof = prof
        self._file = prof.host.file("api_event")
        clocks = prof.clocks(prof.host)
        self._clock = clocks.host
        self._first_tick = 1
        if clocks.start_ns and clocks.is_anchored and self._file:
            self._first_tick = bisect_left(range(2**62), clocks.start_ns, 1, key=self._ns)
        self._first_id, self._rows = 0, 0
        frames: dict[int, list[Fields]] = {MODEL: [], NODE: [], COMMUNICATION: []}
        unusual: list[Fields] = []
        for calls in self._ordinary(unusual):
            self._add(calls, frames)
        self._late = self._settled(joined(unusual or [_fields(np.empty(0, API.dtype))]))
        self._add(self._late, frames)
        self.models, self.nodes, self.communication = (Level(joined(parts)) for parts in frames.values())

    @property
    def is_incomplete(self) -> bool:
        return self._file.is_incomplete or not self._rows

    def ids(self, rows: Column) -> Ints:
        return rows.astype(np.int64) + self._first_id

    def holding(self, thread: Column, time: Ints) -> Column:
        """The row of the innermost call that holds each time. Few tasks need this, so the calls are read again."""
        if not len(time):
            return np.empty(0, np.int32)
        times, parts = np.append(np.sort(time), 2**62), []

        def keep(calls: Fields) -> None:
            holds = times[np.searchsorted(times[:-1], calls["begin"], "right")] <= calls["end"]
            rows = np.flatnonzero(holds & (calls["level"] >= COMMUNICATION) & (calls["level"] <= ACL))
            parts.append({name: calls[name][rows] for name in ("thread", "begin", "end", "row", "level", "type")})

        for calls in self._ordinary([]):
            keep(calls)
        keep(self._late)
        calls = joined(parts)
        # An ACL call made inside another is that call's own business, unless it records or awaits an event.
        acl = taken(calls, calls["level"] == ACL)
        is_inner = _index_of(acl).innermost(calls["thread"], calls["begin"]) >= 0
        is_event = np.isin(calls["type"], self._types(ACL, "aclrtRecordEvent", "aclrtStreamWaitEvent"))
        level = Level(taken(calls, (calls["level"] != ACL) | ~is_inner | is_event))
        return level["row"][level.find(thread, time)]

    def outer_nodes(self, nodes: Column) -> Column:
        """The node around each node, or else the node itself."""
        around = self.nodes.find(self.nodes["thread"][nodes], self.nodes["begin"][nodes])
        return np.where(around >= 0, around, nodes)

    def _types(self, level: int, *names: str) -> list[int]:
        return [number for (of, number), name in self._prof.texts.type_names.items() if of == level and name in names]

    def _ns(self, tick: int) -> int:
        return int(self._clock.ns(np.array([tick]))[0])

    def _ordinary(self, unusual: list[Fields]) -> Iterator[Fields]:
        """Whole calls of the collection window. The others are put aside, as their fate depends on later records."""
        rows = 0
        for chunk in self._file.chunks(API):
            calls = _fields(chunk.records)
            is_ordinary = (calls["end"] >= self._first_tick) & (calls["end"] >= calls["begin"]) & (calls["begin"] > 0)
            if not is_ordinary.all():
                unusual.append(taken(calls, ~is_ordinary))
                calls = taken(calls, is_ordinary)
            calls["row"] = np.arange(rows, rows := rows + len(calls["end"]), dtype=np.int32)
            yield calls

    def _settled(self, calls: Fields) -> Fields:
        """Pair the events, and keep an early call only if it is part of loading a model."""
        is_event = calls["end"] == _EVENT
        calls = joined([taken(calls, ~is_event), self._paired(taken(calls, is_event & (calls["begin"] > 0)))])
        is_reversed = calls["end"] < calls["begin"]
        self._file.report_damage(int(is_reversed.sum()), "calls end before they begin")
        is_timed = (calls["begin"] > 0) & ~is_reversed
        loads = taken(calls, (calls["level"] == MODEL) & np.isin(calls["type"], self._types(MODEL, "ModelLoad")))
        in_load = _index_of(loads).innermost(calls["thread"], calls["end"]) >= 0
        is_kept = is_timed & ((calls["end"] >= self._first_tick) | in_load)
        early = int((~is_kept & ~is_reversed).sum())
        self._prof.report(BEFORE_COLLECTION("calls are left out", file=self._file.path, count=early))
        calls["row"] = np.where(is_kept, self._rows + np.cumsum(is_kept) - 1, -1).astype(np.int32)
        return taken(calls, is_timed)

    def _paired(self, events: Fields) -> Fields:
        keys = [events[name] for name in ("level", "type", "thread", "request", "item")]
        order = order_by(*keys, events["begin"])
        nth, total = repeats(*(key[order] for key in keys))
        is_start = (nth % 2 == 0) & (nth + 1 < total)
        if self._file.is_incomplete:  # one lost edge would pair each later end with the next call's start
            is_start &= total == 2
        starts = np.flatnonzero(is_start)
        halves = len(order) - 2 * len(starts)
        self._prof.report(HALF_A_CALL("calls lack their start or end", file=self._file.path, count=halves))
        calls = taken(events, order[starts]) | {"end": events["begin"][order[starts + 1]]}
        return taken(calls, order_by(calls["end"]))

    def _add(self, calls: Fields, frames: dict[int, list[Fields]]) -> None:
        texts, item = self._prof.texts, np.full(len(calls["row"]), -1, np.int32)
        kinds = pa.array(pair(calls["level"], calls["type"])).dictionary_encode()
        kind, distinct = np.asarray(kinds.indices), [divmod(key, 2**32) for key in kinds.dictionary.to_pylist()]
        type_name = np.array([texts.code(texts.type_names.get(key)) for key in distinct], np.int32)[kind]
        name = type_name.copy()
        for level, parts in frames.items():
            rows = np.flatnonzero(calls["level"] == level)
            frame = {column: calls[column][rows] for column in ("thread", "begin", "end", "row")}
            if level == MODEL:
                frame["model"] = np.where(calls["item"][rows] < NO_ID, calls["item"][rows].astype(np.int64), -1)
                item[rows] = texts.of_numbers(calls["item"][rows], {})
            else:
                frame["name"], frame["type"] = texts.of_hashes(calls["item"][rows]), type_name[rows]
                (item if level == NODE else name)[rows] = frame["name"]
            parts.append(taken(frame, frame["end"] > frame["begin"]))

        rows = slice(None) if (calls["row"] >= 0).all() else calls["row"] >= 0  # type: ignore[assignment]
        start, kind = self._clock.ns(calls["begin"][rows]), kind[rows]
        columns = {
            "start_ns": start,
            "dur_ns": self._clock.ns(calls["end"][rows]) - start,
            "name": texts.column(name[rows]),
            "item": texts.column(item[rows]),
            "level": dictionary_array(kind, [LEVELS.get(level, str(level)) for level, _ in distinct]),
            "family": dictionary_array(
                kind, [ACL_FAMILIES.get(n >> 16) if level == ACL else None for level, n in distinct]
            ),
            "pid": self._prof.pid and np.full(len(start), self._prof.pid, np.int32),
            "tid": calls["thread"][rows],
        }
        self._prof.report(UNNAMED("calls have no name", file=self._file.path, count=columns["name"].null_count))
        if len(start) and self._prof.cards.wants("api_calls"):
            self._first_id = int(self._prof.cards.host.append("api_calls", columns)[0]) - self._rows
        self._rows += len(start)


def _index_of(calls: Fields) -> IntervalIndex:
    return IntervalIndex(calls["thread"], calls["begin"], calls["end"], holds_start=False)


def _fields(records: Column) -> Fields:
    return {name: records[name] for name in API.dtype.names or ()}
