"""One trace of an operator, a batch at a time.

In the trace of all cores a process is a core and a thread is a pipe, both by name. In a core's own trace a process is
a pipe, by number, and its threads only keep overlapping instructions apart.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import limits, resources
from profetl.ascend.operators import layer
from profetl.columns import decimals
from profetl.columns.arrays import Ints, Mask, combine_chunks, dictionary_array, ints, mask
from profetl.columns.keys import pair
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code
from profetl.formats.json.events import read_events
from profetl.formats.json.scanner import Objects
from profetl.inputs.process import InputFile
from profetl.readers.operator.costs import address
from profetl.readers.operator.flags import Flags
from profetl.readers.operator.launches import Launch, Report

SKIPPED = Code(
    "operator.events_skipped",
    "warning",
    "Events of an operator's trace lack a time or their other half, or are of a kind that profetl does not know.",
    "They are left out. If the simulator was stopped, run it to its end.",
)

_PIPES = {"10": "SCALAR", "20": "SCALARLDST", "30": "VECTOR", "60": "MTE2", "70": "MTE3", "90": "FLOWCTRL"}
_PIPES |= {"100": "ALL", "110": "CACHEMISS"}
_PHASES = pa.array(["X", "i", "I", "B", "E", "s", "t", "f", "C", "M"])
# Positions in `_PHASES`. Whole slices and instants come before `_BEGIN`, and a flow's start before its other points.
_BEGIN, _END, _FLOW, _COUNTER, _METADATA = 3, 4, 5, 8, 9
_STAGES = pa.array(["cache_time", "ccu_time"])  # an instruction's wait before it starts, drawn with its address
# By its usual roots, and by its own folders, as it may be installed anywhere.
_TOOLKIT = re.compile(r"ascend-toolkit|/cann(-[\w.]+)?/|/(aarch64|x86_64)-linux/|/tikcpp/|/asc/(impl|include)/")
_DESCRIBED = ("pc_addr", "code", "detail")


class Trace:
    def __init__(
        self, launch: Launch, file: InputFile, core: str | None, report: Report, *, is_simulated: bool
    ) -> None:
        self._launch, self._file, self._core, self._report = launch, file, core, report
        self._is_simulated = is_simulated
        self._card = ProcessTables(launch.cards.scratch).host
        self._lanes: dict[tuple[str, str], int] = {}  # numbers each pid and tid
        self._names: dict[tuple[str, str | None], str] = {}  # of processes and threads, which may come last
        self._lanes_of: dict[str, list[np.ndarray]] = defaultdict(list)  # by table, each row's lane
        self._open: pa.Table | None = None  # slices that have begun
        self._flags = Flags()
        self._skipped = 0

    def read(self, span: tuple[int, int] | None) -> None:
        path = self._launch.inputs.path(self._file)
        for events, samples, names in read_events(path, self._file.path, self._report, _columns, span):
            self._names |= names
            lane = self._lane_numbers(events)
            key = self._flags.keys(combine_chunks(events["id"]))
            events = events.drop_columns(["pid", "tid", "id"]).append_column("lane", [lane]).append_column("key", [key])
            phase, has_time = ints(events["phase"]), mask(events["ts"].is_valid())
            self._skipped += int(((phase < 0) | (~has_time & (phase != _METADATA))).sum())
            slices = self._paired(events.filter(has_time & (phase >= 0) & (phase < _FLOW)))
            is_point = has_time & (phase >= _FLOW) & (phase < _COUNTER)
            ids = self._add_slices(slices)
            self._flags.add(events.filter(is_point), phase[is_point] != _FLOW, slices, ids)
            if len(samples):
                self._lanes_of["counters"].append(lane[ints(samples["row"])])
                self._card.append("counters", samples.drop_columns("row"))

    def finish(self) -> CardTables:
        """The rows, now that every lane has its name."""
        launch = self._launch
        places = [self._place(*lane) for lane in self._lanes]
        cores, pipes = [core for core, _ in places], [pipe for _, pipe in places]
        layers = [layer(launch.operator, launch.number, core) or None for core in cores]
        named = {
            "instructions": {"core": cores, "pipe": pipes},
            "events": {"layer": layers, "lane": pipes},
            "counters": {"layer": layers},
        }
        for table, parts in self._lanes_of.items():
            lanes = np.concatenate(parts)
            self._card.replace(
                table, **{column: dictionary_array(lanes, texts) for column, texts in named[table].items()}
            )
        self._lanes_of.clear()
        flows, unbound = self._flags.flows()
        for batch in flows.to_batches(resources.current().batch_rows):
            self._card.append("flows", batch)
        count = self._skipped + unbound + (len(self._open) if self._open else 0)
        self._report(SKIPPED("events are incomplete or of an unknown kind", file=self._file.path, count=count))
        return self._card

    def _place(self, pid: str, tid: str) -> tuple[str | None, str | None]:
        """A lane's core and pipe."""
        process, thread = self._names.get((pid, None)), self._names.get((pid, tid), tid)
        if pid.isdigit() and self._is_simulated and (self._core or not re.match(r"core\d", process or "")):
            return self._core, process or _PIPES.get(pid, pid)
        return process or pid or None, thread or None

    def _lane_numbers(self, events: pa.Table) -> np.ndarray:
        pid, tid = (pc.dictionary_encode(combine_chunks(events[key]).fill_null("")) for key in ("pid", "tid"))
        pairs = pc.dictionary_encode(pa.array(pair(ints(pid.indices), ints(tid.indices))))
        pids, tids = pid.dictionary.to_pylist(), tid.dictionary.to_pylist()
        lanes = ((pids[both >> 32], tids[both & 0xFFFFFFFF]) for both in pairs.dictionary.to_pylist())
        numbers = np.array([self._lanes.setdefault(lane, len(self._lanes)) for lane in lanes], np.int32)
        return numbers[ints(pairs.indices)]

    def _paired(self, slices: pa.Table) -> pa.Table:
        """Whole slices, in the order in which they end in the file.

        Within a lane and an id, each pass pairs every begin with an end that directly follows it, and takes both out:
        `B1 B2 E E B3` leaves `B1 E B3`, and then `B3`, which stays open until the next batch.
        """
        if self._open:
            slices = pa.concat_tables([self._open, slices])
        phase, ts = ints(slices["phase"]), ints(slices["ts"])
        halves = np.flatnonzero(phase >= _BEGIN)
        if not len(halves):
            return slices
        opener = np.where(phase < _BEGIN, np.arange(len(phase)), -1)  # for each row that ends a slice, its first row
        dur = ints(slices["dur"], 0).copy()
        lane, key = ints(slices["lane"]), ints(slices["key"])
        halves = halves[np.lexsort((key[halves], lane[halves]))]
        for _ in range(limits.MAX_NESTING):  # from the innermost pairs outwards
            first, second = halves[:-1], halves[1:]
            is_begin_then_end = phase[first] < phase[second]
            at = np.flatnonzero(is_begin_then_end & (lane[first] == lane[second]) & (key[first] == key[second]))
            if not len(at):
                break
            opener[second[at]] = first[at]
            dur[first[at]] = np.maximum(_ns(ts[second[at]]) - _ns(ts[first[at]]), 0) * 1000
            halves = np.delete(halves, np.concatenate([at, at + 1]))
        self._skipped += int((phase[halves] == _END).sum())
        self._open = _compact(slices.take(np.sort(halves[phase[halves] == _BEGIN])))
        return slices.set_column(slices.column_names.index("dur"), "dur", [dur]).take(opener[opener >= 0])

    def _add_slices(self, slices: pa.Table) -> Ints:
        """Returns their ids. What is not an instruction is an event: a user's mark, or a slice measured on a board."""
        lane, ids = np.asarray(slices["lane"]), np.empty(len(slices), np.int64)
        is_core = np.array([bool(self._core or re.match(r"core\d", pid)) for pid, _ in self._lanes], np.bool_)
        is_mark = mask(pc.match_substring(slices["extra"], '"trace_start"')) | mask(pc.is_in(slices["name"], _STAGES))
        is_instruction = (mask(slices["address"].is_valid()) | is_core[lane]) & ~is_mark & self._is_simulated
        for table, chosen in (("instructions", is_instruction), ("events", ~is_instruction)):
            if not len(rows := slices.filter(chosen)):
                continue
            ids[chosen] = self._launch.cards.new_ids(table, len(rows))
            columns: dict[str, Any] = {"id": ids[chosen], "name": rows["name"]}
            columns |= {"start_ns": _ns(ints(rows["ts"])), "dur_ns": _ns(ints(rows["dur"], 0))}
            if table == "instructions":
                code = combine_chunks(rows["code"])
                columns |= self._launch.key | {name: rows[name] for name in ("address", "detail", "extra")}
                columns |= {"source_line": _each(code, _source_line), "call_stack": _each(code, _call_stack)}
            else:
                columns |= {"category": rows["category"], "extra": _all_arguments(rows)}
            self._card.append(table, columns)
            self._lanes_of[table].append(lane[chosen])
        return ids


def _columns(events: Objects) -> tuple[pa.Table, pa.Table, dict[tuple[str, str | None], str]]:
    """Every event, with its times in picoseconds; the counters' samples; and the names of lanes."""
    phase, arguments = ints(pc.index_in(events.raw("ph"), _PHASES)), events.nested("args")
    addresses = arguments.labels("pc_addr")
    ts = decimals.scaled(events.raw("ts"), 6)
    table = pa.table(
        {
            "phase": phase,
            "pid": events.text("pid"),
            "tid": events.text("tid"),
            "id": events.text("id"),
            "ts": ts,
            "dur": decimals.scaled(events.raw("dur"), 6),
            "name": events.text("name"),
            "category": events.text("cat"),
            "address": pa.array(map(_address, addresses.dictionary.to_pylist()), pa.int64()).take(addresses.indices),
            "code": arguments.labels("code", tidy=_without_empty),
            "detail": _without_empty(arguments.text("detail")),
            "extra": arguments.rest(_DESCRIBED),
        }
    )
    is_sample = (phase == _COUNTER) & mask(ts.is_valid())
    rows, keys, values = arguments.where(is_sample).members()
    rows = np.flatnonzero(is_sample)[rows]
    samples = {"row": rows, "ts_ns": _ns(ints(ts)[rows]), "name": table["name"].take(rows), "instance": keys}
    return table, pa.table(samples | {"value": decimals.floats(values)}), dict(_names(events, phase == _METADATA))


def _names(events: Objects, is_metadata: Mask) -> Iterator[tuple[tuple[str, str | None], str]]:
    events = events.where(is_metadata)
    columns = (*map(events.text, ("name", "pid", "tid")), events.nested("args").text("name"))
    for kind, pid, tid, name in zip(*(column.to_pylist() for column in columns), strict=True):
        if name and kind in ("process_name", "thread_name"):
            yield (pid, tid if kind == "thread_name" else None), name


def _ns(ps: Ints) -> Ints:
    return (ps + 500) // 1000


def _compact(rows: pa.Table) -> pa.Table:
    """So that rows which are carried from batch to batch do not gather every batch's dictionary."""
    code = pc.dictionary_encode(combine_chunks(rows["code"].cast(pa.string())))
    return rows.set_column(rows.column_names.index("code"), "code", code)


def _without_empty(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _all_arguments(rows: pa.Table) -> pa.Array:
    """`events` has no columns for an instruction's arguments."""
    members = [pc.utf8_slice_codeunits(rows["extra"], 1, -1)]
    for key, column in (("address", rows["address"]), ("code", rows["code"]), ("detail", rows["detail"])):
        coded = pc.dictionary_encode(combine_chunks(column))
        texts = [json.dumps({key: value}, ensure_ascii=False)[1:-1] for value in coded.dictionary.to_pylist()]
        members.append(pa.array(texts, pa.string()).take(coded.indices))
    joined = reduce(lambda a, b: pc.coalesce(pc.binary_join_element_wise(a, b, ","), a, b), members)
    return pc.binary_join_element_wise("{", joined, "}", "")


def _each(texts: pa.DictionaryArray, change: Callable[[str], str | None]) -> pa.Array:
    return dictionary_array(ints(texts.indices), [change(text) for text in texts.dictionary.to_pylist()] or [None])


_address = lru_cache(1 << 16)(address)


@lru_cache(1 << 14)
def _source_line(stack: str) -> str | None:
    """The first frame that is the user's own code, and not the toolkit's."""
    frames = stack.strip().split("\n")
    return next((frame for frame in frames if not _TOOLKIT.search(frame)), frames[0]).strip() or None


def _call_stack(stack: str) -> str | None:
    return stack if "\n" in stack.strip() else None
