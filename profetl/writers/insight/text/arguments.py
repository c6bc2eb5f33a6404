"""The `args` of a slice under the vendor's keys, by table. Each is a column of `,"key":value`."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.ascend import traces
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import distinct, ints, mask, nullable
from profetl.columns.reorder import ColumnChunk
from profetl.formats import printing
from profetl.formats.printing import join, member, members, micros
from profetl.writers.insight.text.kernels import first_of
from profetl.writers.insight.text.operators import vendor_list
from profetl.writers.timeline.projection import Chunk

_ROW_NUMBER = (1 << schema.ID_BITS) - 1


def arguments(chunk: Chunk) -> list[pa.Array]:
    return _BY_TABLE.get(chunk.source.table, _as_in_the_table)(chunk) + _spliced(chunk.rows.get("extra"))


def respelt(column: pa.Array | None, spell: Callable[[pa.Array], pa.Array]) -> pa.Array | None:
    if column is None:
        return None
    codes, values = distinct(column)
    return pa.DictionaryArray.from_arrays(codes, spell(values))


def _keyed(
    chunk: Chunk, keys: Mapping[str, str], rows: ColumnChunk | None = None, **defaults: int | str
) -> list[pa.Array]:
    """The vendor always writes some keys, and readers tell a slice's kind by them."""
    rows = chunk.rows | (rows or {})
    found = []
    for name, key in keys.items():
        if name in defaults:
            found.append(_always(key, rows.get(name), defaults[name], len(chunk)))
        elif rows.get(name) is not None and rows[name].null_count < len(chunk):
            found.append(member(key, rows[name]))
    return found


def _always(key: str, column: pa.Array | None, default: int | str, rows: int) -> pa.Array:
    fallback = _default_member(key, default)
    if column is None or column.null_count == rows:
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), fallback)
    found = member(key, column)
    if not found.null_count:
        return found
    texts = pa.concat_arrays([found.dictionary, fallback])
    return pa.DictionaryArray.from_arrays(found.indices.fill_null(len(found.dictionary)), texts)


@cache
def _default_member(key: str, default: int | str) -> pa.Array:
    return member(key, pa.array([default])).dictionary


def _number(key: str, column: pa.Array) -> pa.Array:
    """For a column whose values hardly repeat."""
    return join(f',"{key}":', column.cast(pa.string()))


def _time(key: str, column: pa.Array | None) -> list[pa.Array]:
    return [] if column is None else [join(f',"{key}":', micros(column))]


def _own_number(chunk: Chunk, name: str = "id") -> pa.Array:
    return pc.bit_wise_and(chunk.rows[name], _ROW_NUMBER)


def _link(chunk: Chunk, kind: str) -> pa.Array:
    """The row number of the slice where each row's flow of this kind starts. It stands for the vendor's ids."""
    found = np.full(len(chunk), -1, np.int64)
    if ends := chunk.ends:
        chosen = mask(pc.is_in(ends.kind, pa.array([kind])))
        found[ends.row[chosen]] = ends.source_number[chosen]
    return nullable(found)


def _framework_op(chunk: Chunk) -> list[pa.Array]:
    rows = chunk.rows
    category = rows.get("category", pa.nulls(len(chunk), pa.string()))
    is_op, is_frame = (pc.is_in(category, pa.array([name])) for name in ("cpu_op", "python_function"))
    changed = {
        **{name: respelt(rows.get(name), lambda v: vendor_list(v, ";")) for name in ("input_shapes", "input_dtypes")},
        **{
            name: respelt(rows.get(name), lambda v: vendor_list(v, "\n")) for name in ("call_stack", "module_hierarchy")
        },
    }
    for name, default in (("sequence_number", -1), ("forward_tid", 0)):
        changed[name] = pc.coalesce(rows.get(name, pa.nulls(len(chunk), pa.int64())), pc.if_else(is_op, default, None))
    found = [
        *_keyed(chunk, traces.FRAMEWORK_ARGS, changed),
        _number("correlation_id", _link(chunk, "async_task_queue")),
    ]
    for key, name in (("Python id", "id"), ("Python parent id", "parent_id")):
        if is_frame.true_count and name in rows:
            found.append(_number(key, pc.if_else(is_frame, _own_number(chunk, name), None)))
    return found


def _api_call(chunk: Chunk) -> list[pa.Array]:
    keys = {"tid": "Thread Id", "family": "Mode", "level": "level", "name": "id", "item": "item_id"}
    found = _keyed(chunk, keys, tid=0, family="N/A", level="N/A", item="0")
    return [*found, _number("connection_id", _own_number(chunk))]


def _task(chunk: Chunk) -> list[pa.Array]:
    kind = {"task_type": first_of(chunk.rows, "core_type", "task_type")}
    defaults: dict[str, int | str] = {"model": NO_ID, "task_type": "N/A", "task_number": NO_ID, "context": NO_ID}
    found = _keyed(chunk, traces.TASK_ARGS, kind, **defaults)
    return [*found, _number("connection_id", _link(chunk, "HostToDevice"))]


def _collective(chunk: Chunk) -> list[pa.Array]:
    flags = {
        name: respelt(chunk.rows.get(name), lambda v: pc.if_else(v, "yes", "no"))
        for name in ("is_relayed", "is_retried")
    }
    found = _keyed(chunk, traces.COLLECTIVE_ARGS, flags, model=NO_ID, algorithm="N/A")
    return [*found, _number("connection_id", _link(chunk, "HostToDevice"))]


def _comm_task(chunk: Chunk) -> list[pa.Array]:
    rows, invalid = chunk.rows, "INVALID_TYPE"
    keys = {name: key for name, key in traces.COMM_TASK_ARGS.items() if name != "estimated_ns"}
    defaults: dict[str, int | str] = {"transport": invalid, "data_type": invalid, "link": invalid}
    defaults |= dict.fromkeys(("src_group_rank", "dst_group_rank", "task_number", "context", "model"), NO_ID)
    found = _keyed(chunk, traces.COMM_TASK_KEYS | {"name": "task type"} | keys, None, **defaults)
    if "bytes" in rows:  # a byte in a nanosecond is a gigabyte in a second
        rate = np.divide(ints(rows["bytes"], 0), chunk.dur, out=np.zeros(len(chunk)), where=chunk.dur > 0)
        found.append(_number("bandwidth(GB/s)", pa.array(rate)))
    return found + _time(traces.COMM_TASK_ARGS["estimated_ns"], rows.get("estimated_ns"))


def _marker(chunk: Chunk) -> list[pa.Array]:
    return _keyed(chunk, traces.MARKER_ARGS, kind="N/A")


def _iteration(chunk: Chunk) -> list[pa.Array]:
    rows = chunk.rows
    instants = {"FP Start": rows.get("forward_start_ns"), "BP End": rows.get("backward_end_ns")}
    instants["Iteration End"] = pa.array(chunk.start + chunk.dur)
    found = _keyed(chunk, {"step": "Iteration ID", "dur_ns": "Iteration Time(ns)"})
    return found + [part for key, column in instants.items() for part in _time(key, column)]


def _as_in_the_table(chunk: Chunk) -> list[pa.Array]:
    return members({name: column for name, column in chunk.details.items() if name != "extra"})


def _spliced(extra: pa.Array | None) -> list[pa.Array]:
    """The members of `extra`, back among the others."""

    def inside(objects: pa.Array) -> pa.Array:
        text = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(objects), 1, -1))
        return pc.if_else(pc.equal(text, ""), "", join(",", printing.hide_keywords(text)))

    return [] if extra is None else [respelt(extra, inside)]


_BY_TABLE: dict[str, Callable[[Chunk], list[pa.Array]]] = {
    "framework_ops": _framework_op,
    "api_calls": _api_call,
    "tasks": _task,
    "collectives": _collective,
    "comm_tasks": _comm_task,
    "markers": _marker,
    "steps": _iteration,
    "events": lambda chunk: [],
    "overlap": lambda chunk: [],
}
