"""A batch of trace events, classified into kinds by what they hold.

A layer's name may come at the end of the file, or be lost with it, so the kinds do not depend on it.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.ascend import traces
from profetl.ascend.counters import INSTANCE_KEYS
from profetl.columns import decimals
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask
from profetl.formats.json.scanner import Objects
from profetl.readers.text.export import flags, known

Columns = dict[str, pa.Array]

SLICE_KINDS = ("framework_ops", "api_calls", "tasks", "collectives", "comm_tasks", "overlap", "markers", "events")

# These only link events, or follow from other columns.
_REDUNDANT = ("connection_id", "correlation_id", "Python id", "Python parent id", "bandwidth(GB/s)")
_INSTANT_KEY = re.compile(r"FP Start|BP End|Iteration End|(Reduce|GetNext) (Start|End).*")
_NO_VALUE = pa.array(["", "N/A", "INVALID_TYPE", "RESERVED"])
_LEVELS = {"hccl": "communication", "AscendCL": "acl"}


@dataclass
class ClassifiedEvents:
    """Every batch has `order`, the event's position among those given, and `lane`, a position in `lanes`."""

    count: int
    lanes: list[tuple[str, str]]  # pid and tid
    batches: dict[str, pa.RecordBatch] = field(default_factory=dict)
    metadata: list[tuple[int, str, str]] = field(default_factory=list)  # lane, name and value
    latest: int = 0  # the latest time, which tells the clock
    unknown: int = 0  # events of an unknown phase
    untimed: int = 0  # events with no readable time


class _Events:
    def __init__(self, events: Objects) -> None:
        self.objects = events
        self.args = events.nested("args")
        self.phase = events.labels("ph")
        self.category = events.labels("cat")
        self.is_instant = _among(self.phase, "iInR")
        self.start = events.ns("ts")
        pid, tid = (events.labels(key) for key in ("pid", "tid"))
        # A lane is a distinct pair of codes. They count from 1, so that 0 can stand for an absent pid or tid.
        width = len(tid.dictionary) + 1
        pairs = pa.array((ints(pid.indices) + 1) * width + ints(tid.indices) + 1).dictionary_encode()
        pids, tids = (["", *map(_plain_number, texts.dictionary.to_pylist())] for texts in (pid, tid))
        self.lane = ints(pairs.indices)
        self.lanes = [(pids[pair // width], tids[pair % width]) for pair in pairs.dictionary.to_pylist()]

    def common(self, rows: Ints) -> Columns:
        return {"order": pa.array(rows), "lane": pa.array(self.lane[rows]), "start_ns": self.start.take(rows)}


def classify_events(objects: Objects, wanted: Collection[str]) -> ClassifiedEvents:
    events = _Events(objects)
    result = ClassifiedEvents(len(objects), events.lanes, latest=pc.max(events.start).as_py() or 0)
    is_slice, is_counter, is_flow, is_end, is_metadata = (
        _among(events.phase, phases) for phases in ("XBbiInR", "C", "stf", "Ee", "M")
    )
    timed = mask(events.start.is_valid())
    result.unknown = int((~(is_slice | is_counter | is_flow | is_end | is_metadata)).sum())
    result.untimed = int(((is_counter | is_flow | is_slice) & ~timed).sum())
    if is_metadata.any():
        names, values = objects.where(is_metadata).text("name"), events.args.where(is_metadata)
        texts = values.text("name", "labels", "sort_index").fill_null("").to_pylist()
        result.metadata = list(zip(events.lane[is_metadata].tolist(), names.to_pylist(), texts, strict=True))
    if "counters" in wanted and (is_counter := is_counter & timed).any():
        result.batches["counters"] = pa.record_batch(_counters(events, is_counter))
    is_flow &= timed & ~_among(events.category, [traces.DATA_WAIT])
    if "flows" in wanted and is_flow.any():
        result.batches["flows"] = pa.record_batch(_flows(events, is_flow))
    if (is_edge := is_end | _among(events.phase, "Bb")).any():
        result.batches["edges"] = pa.record_batch(_edges(events, is_edge & timed))
    for kind, chosen in _kinds(events, is_slice).items():
        if kind in wanted and chosen.any():
            result.batches[kind] = pa.record_batch(_slices(events, kind, chosen))
    return result


def _kinds(events: _Events, left: Mask) -> dict[str, Mask]:
    """The slices of each kind. The first test that a slice passes decides."""
    args = events.args
    tests: dict[str, Callable[[], Mask]] = {
        "framework_ops": lambda: _among(events.category, traces.FRAMEWORK_CATEGORIES),
        "api_calls": lambda: args.has("level") & args.has("Mode"),
        "tasks": lambda: args.has("Task Type") & args.has("Task Id") & ~args.has("Thread Id"),  # else a DPU's
        "comm_tasks": lambda: args.has("transport type") & args.has("task id"),
        "collectives": lambda: args.has("alg_type"),
        "markers": lambda: args.has("event_type"),
    }
    kinds = {}
    for kind, test in tests.items():
        kinds[kind] = left & test()
        left = left & ~kinds[kind]
    kinds["overlap"] = np.zeros(len(left), np.bool_)
    rest = events.objects.where(left)
    is_bare = mask(events.args.where(left).rest().is_null()) & ~rest.has("cat")
    kinds["overlap"][left] = _among(rest.labels("name"), traces.OVERLAP_NAMES) & is_bare
    return kinds | {"events": left & ~kinds["overlap"]}


def _slices(events: _Events, kind: str, chosen: Mask) -> Columns:
    rows, slices, args = np.flatnonzero(chosen), events.objects.where(chosen), events.args.where(chosen)
    columns = events.common(rows)
    columns["name"] = slices.labels("name", tidy=without_prefix if kind == "api_calls" else None)
    columns["dur_ns"] = slices.ns("dur")
    if (is_instant := events.is_instant[rows]).any():
        columns["dur_ns"] = pc.if_else(is_instant, 0, columns["dur_ns"])
    if kind in ("framework_ops", "events"):
        columns["category"] = events.category.take(rows)
    if kind in ("api_calls", "tasks", "collectives"):
        columns["connection"] = args.integers("connection_id")
    columns |= _DETAILS[kind](args)
    if (extra := columns.get("extra")) is not None and extra.null_count < len(extra):
        columns["extra"] = pc.replace_substring(extra, '":"N/A"', '":null')
    return columns


def _framework_op(args: Objects) -> Columns:
    def listed(separator: str) -> Callable[[pa.Array], pa.Array]:
        return lambda texts: _present(pc.replace_substring_regex(texts, r";\r?\n", separator))

    keys = traces.FRAMEWORK_ARGS
    forward = args.integers(keys["forward_tid"])
    return {
        "sequence_number": known(args.integers(keys["sequence_number"])),
        "forward_tid": pc.if_else(pc.greater(forward, 0), forward, None),
        "flops": known(args.integers(keys["flops"])),
        **{name: args.labels(keys[name], tidy=listed(";")) for name in ("input_shapes", "input_dtypes")},
        **{name: args.labels(keys[name], tidy=listed("\n")) for name in ("call_stack", "module_hierarchy")},
        "extra": args.rest((*keys.values(), *_REDUNDANT)),
    }


def _api_call(args: Objects) -> Columns:
    level = args.labels("level", tidy=lambda texts: pa.array([_level(text) for text in texts.to_pylist()], pa.string()))
    family = args.labels("Mode", tidy=_present)
    return {
        "level": level,
        "family": dictionary_array(np.where(_among(level, ["acl"]), ints(family.indices), -1), family.dictionary),
        "item": args.labels("item_id", tidy=lambda texts: _present(pc.if_else(pc.equal(texts, "0"), None, texts))),
        "extra": args.rest((*traces.API_ARGS.values(), "Thread Id", "id", *_REDUNDANT)),
    }


def _task(args: Objects) -> Columns:
    columns = _by_schema(args, "tasks", traces.TASK_ARGS)
    columns["stream"] = known(args.integers("Physic Stream Id", "Stream Id"))
    return columns | {"extra": args.rest((*traces.TASK_ARGS.values(), "Stream Id", *_REDUNDANT))}


def _collective(args: Objects) -> Columns:
    extra = args.rest((*traces.COLLECTIVE_ARGS.values(), "rank_size", *_REDUNDANT))
    size = known(args.integers("rank_size"))
    return _by_schema(args, "collectives", traces.COLLECTIVE_ARGS) | {"extra": extra, "size": size}


def _comm_task(args: Objects) -> Columns:
    columns = _by_schema(args, "comm_tasks", traces.COMM_TASK_ARGS) | _by_schema(args, "tasks", traces.COMM_TASK_KEYS)
    no_notify = pa.array(["-1", "N/A", str(2**63 - 1), str(2**64 - 1)])
    columns["notify_number"] = args.labels("notify_id", tidy=lambda t: pc.if_else(pc.is_in(t, no_notify), None, t))
    used = (*traces.COMM_TASK_ARGS.values(), *traces.COMM_TASK_KEYS.values(), "task type", *_REDUNDANT)
    return columns | {"extra": args.rest(used)}


def _marker(args: Objects) -> Columns:
    return _by_schema(args, "markers", traces.MARKER_ARGS) | {"extra": args.rest(traces.MARKER_ARGS.values())}


def _other(args: Objects) -> Columns:
    instants = [key for key in args.members()[1].unique().to_pylist() if _INSTANT_KEY.fullmatch(key)]
    return {
        "step": known(args.integers("Iteration ID")),
        "stream": known(args.integers("Physic Stream Id")),
        "forward_start_ns": args.ns("FP Start"),
        "backward_end_ns": args.ns("BP End"),
        "extra": args.rest(instants),
    }


_DETAILS: dict[str, Callable[[Objects], Columns]] = {
    "framework_ops": _framework_op,
    "api_calls": _api_call,
    "tasks": _task,
    "collectives": _collective,
    "comm_tasks": _comm_task,
    "overlap": lambda args: {},
    "markers": _marker,
    "events": _other,
}


def _counters(events: _Events, chosen: Mask) -> Columns:
    """A row for each key of `args`."""
    counters, args = events.objects.where(chosen), events.args.where(chosen)
    owner, keys, values = args.members(without=INSTANCE_KEYS)
    return events.common(np.flatnonzero(chosen)[owner]) | {
        "name": counters.labels("name").take(owner),
        "key": keys.dictionary_encode(),
        "instance": args.labels(*INSTANCE_KEYS).take(owner),
        "value": decimals.floats(values),
    }


def _flows(events: _Events, chosen: Mask) -> Columns:
    rows, flows = np.flatnonzero(chosen), events.objects.where(chosen)
    return events.common(rows) | {
        "category": flows.labels("cat", "name"),
        "number": flows.raw("id"),
        "is_start": pa.array(_among(events.phase, "s")[rows]),
        "is_end": pa.array(_among(events.phase, "f")[rows]),
    }


def _edges(events: _Events, chosen: Mask) -> Columns:
    """The two halves of slices that are given as a begin and an end. Lower case ones pair by `id`, not by lane."""
    rows = np.flatnonzero(chosen)
    number = pc.if_else(_among(events.phase, "be")[rows], events.objects.where(chosen).raw("id").fill_null(""), None)
    return events.common(rows) | {"number": number, "is_start": pa.array(_among(events.phase, "Bb")[rows])}


def _by_schema(args: Objects, table: str, keys: Mapping[str, str]) -> Columns:
    specs = {column.name: column for column in schema.table(table).columns}
    columns = {}
    for name, key in keys.items():
        if specs[name].type == "int":
            columns[name] = args.ns(key) if specs[name].unit == "ns" else known(args.integers(key))
        else:
            columns[name] = flags(args.raw(key)) if specs[name].type == "bool" else args.labels(key, tidy=_present)
    return columns


def _among(column: pa.DictionaryArray, texts: Collection[str]) -> Mask:
    wanted = set(texts)
    is_wanted = [text in wanted for text in column.dictionary.to_pylist()]
    if not any(is_wanted):
        return np.zeros(len(column), np.bool_)
    return np.array([*is_wanted, False]).take(ints(column.indices) if column.null_count else np.asarray(column.indices))


def _present(texts: pa.Array) -> pa.Array:
    is_absent = pc.is_in(texts, _NO_VALUE)
    return pc.if_else(is_absent, None, texts) if is_absent.true_count else texts


def without_prefix(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, r"^[A-Za-z]+@", "", max_replacements=1)


def _level(text: str) -> str:
    return _LEVELS.get(text, text.lower())


def _plain_number(text: str) -> str:
    return text.removesuffix(".0")
