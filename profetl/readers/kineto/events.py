"""A batch of a trace's events, sorted into kinds by their category, with their `args` as columns."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns import decimals
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask, nullable
from profetl.columns.texts import number_in
from profetl.formats.json import document
from profetl.formats.json.scanner import Objects

Columns = dict[str, pa.Array]

EARLIEST_UNIX_NS = 10**18  # 2001

# Categories, in any case. Early releases had `Operator`, `Runtime`, `Kernel`, `Memcpy` and `Memset`.
_OP = "cpu_op|operator|user_annotation"
_FRAME = "python_function"
_CALL = r"(\w+_)?(runtime|driver)"
_KERNEL = "kernel|collective_comm"
_COPY = "(gpu_)?mem(cpy|set)"
_LAUNCH_FLOW = "ac2g|async|async_gpu|async_cpu_to_gpu"  # these repeat what `correlation` says

_COLLECTIVE_KERNEL = r"(void )?((nccl|rccl|msccl)\w*kernel|hcom|hccl).*"
_COLLECTIVE_RANGE = r"(nccl|hccl|xccl):.*"
_EXTERNAL = ("External id", "external id")
# These only link events, or follow from other columns.
_REDUNDANT = (*_EXTERNAL, "correlation", "Ev Idx", "Record function id", "Python id", "Python parent id")
_PLACE = ("device", "stream")
_DIRECTIONS = {"H": "host", "D": "device", "P": "peer", "A": "array"}


@dataclass
class Events:
    """Every batch has `order`, the event's position among those given."""

    pid: pa.DictionaryArray  # of every event, as text
    batches: dict[str, pa.RecordBatch] = field(default_factory=dict)


def classify(objects: Objects, base_ns: int) -> Events:
    args = objects.nested("args")
    phase, category, name, pid, tid = (objects.labels(key) for key in ("ph", "cat", "name", "pid", "tid"))
    start = objects.ns("ts")
    start = pc.if_else(pc.less(start, EARLIEST_UNIX_NS), pc.add(start, base_ns), start)
    is_slice, is_instant, is_flow = _like(phase, "X"), _like(phase, "i"), _like(phase, "[sf]")
    is_timed = mask(start.is_valid())
    is_kernel = is_slice & _like(category, _KERNEL)
    is_described = args.has("Collective name")
    is_on_device = ints(args.integers("Device Type")) > 0  # 0 is the host's memory
    tests = {
        "metadata": _like(phase, "M"),
        "ops": is_slice & _like(category, f"{_OP}|{_FRAME}"),
        "calls": is_slice & _like(category, _CALL),
        "collectives": is_kernel & (is_described | _like(name, _COLLECTIVE_KERNEL) | ~_like(category, "kernel")),
        "kernels": is_kernel,
        "copies": is_slice & _like(category, _COPY),
        "markers": is_slice & _like(category, "gpu_user_annotation"),
        "memory": is_instant & is_timed & _like(name, r"\[memory\]") & is_on_device,
        "others": is_slice | is_instant,
        "counters": _like(phase, "C") & is_timed,
        "launch_flows": is_flow & _like(category, _LAUNCH_FLOW),
        "flows": is_flow & is_timed,
        "unknown": np.ones(len(objects), np.bool_),
    }
    left = np.ones(len(objects), np.bool_)
    for kind, passes in tests.items():  # the first test that an event passes decides
        tests[kind], left = left & passes, left & ~passes
    del tests["launch_flows"]
    tests["collective_ops"] = tests["ops"] & (is_described | _like(name, _COLLECTIVE_RANGE))

    common = {
        "order": pa.array(np.arange(len(objects))),
        "name": name,
        "category": category,
        "pid": _last_number(pid),
        "tid": _last_number(tid),
        "start_ns": start,
        "dur_ns": pc.if_else(is_instant, 0, objects.ns("dur")),
    }
    rows, events = pa.record_batch(common), Events(pid)
    for kind, chosen in tests.items():
        if chosen.any():
            own = rows.filter(chosen)
            columns = dict(zip(own.column_names, own.columns, strict=True))
            events.batches[kind] = pa.record_batch(_DETAILS[kind](columns, objects.where(chosen), args.where(chosen)))
    return events


def thread_of(rows: pa.Table | pa.RecordBatch) -> Ints:
    return (ints(rows["pid"]) << 32) + ints(rows["tid"])


def per_label(labels: pa.DictionaryArray, translate: Callable[[str], str | None]) -> pa.DictionaryArray:
    """Each distinct text is translated once."""
    return dictionary_array(ints(labels.indices), [translate(text) for text in labels.dictionary.to_pylist()])


def json_list(text: str) -> list[Any] | None:
    found = document.value_at(text, 0)
    return found[0] if found and isinstance(found[0], list) else None


def _op(common: Columns, events: Objects, args: Objects) -> Columns:
    """`record_function` ranges are `cpu_op` too, and inputs are spelled as torch_npu does, so that the two compare."""
    used = ("Sequence number", "Fwd thread id", "Input Dims", "Input dims", "Input type", "Call stack", "flops")
    forward = args.integers("Fwd thread id")
    return common | {
        "category": dictionary_array(_like(common["category"], _FRAME).astype(np.int8), ["cpu_op", _FRAME]),
        "sequence_number": nullable(ints(args.integers("Sequence number"))),
        "forward_tid": pc.if_else(pc.greater(forward, 0), forward, None),
        "input_shapes": per_label(args.labels("Input Dims", "Input dims"), _shapes),
        "input_dtypes": per_label(args.labels("Input type"), _dtypes),
        "call_stack": per_label(args.labels("Call stack"), lambda text: text.strip(";").replace(";", "\n") or None),
        "module_hierarchy": per_label(args.labels("Module Hierarchy"), lambda text: text or None),
        "flops": args.integers("flops"),
        "extra": args.rest((*used, "Module Hierarchy", *_REDUNDANT)),
        "external": args.integers(*_EXTERNAL),
    }


def _shapes(text: str) -> str | None:
    """`2,3;;[4],[5]` for a matrix, a scalar and a list of two vectors."""
    if (inputs := json_list(text)) is None:
        return text
    listed = (json.dumps(dims, separators=(",", ":")).removeprefix("[").removesuffix("]") for dims in inputs)
    return ";".join(listed) or None


def _dtypes(text: str) -> str | None:
    inputs = json_list(text)
    return text if inputs is None else ";".join(str(dtype or "None") for dtype in inputs) or None


def _links(args: Objects) -> Columns:
    return {"correlation": args.integers("correlation"), "external": args.integers(*_EXTERNAL)}


def _call(common: Columns, events: Objects, args: Objects) -> Columns:
    return common | _links(args) | {"extra": args.rest(("cbid", *_REDUNDANT))}


def _place(common: Columns, args: Objects) -> Columns:
    """A device's events have its number as their pid, and their stream as their tid."""
    device, stream = (pc.coalesce(args.integers(a), common[b]) for a, b in zip(_PLACE, ("pid", "tid"), strict=True))
    return common | {"device": device, "stream": stream}


def _kernel(common: Columns, events: Objects, args: Objects) -> Columns:
    details = {
        "task_type": dictionary_array(np.zeros(len(args)), ["KERNEL"]),
        "op_type": per_label(events.labels("name"), function_name),
        "block_num": decimals.integers(per_label(args.labels("grid"), _blocks).dictionary_decode()),
        "extra": args.rest((*_PLACE, *_REDUNDANT)),
    }
    return _place(common, args) | _links(args) | details


def function_name(signature: str) -> str:
    """`at::native::reduce_kernel` for `void at::native::reduce_kernel<512, 1>(float*)`."""
    plain = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    removed = 1
    while removed:
        plain, removed = re.subn(r"<[^<>]*>", "", plain)
    return (re.split("[(<]", plain)[0].split() or [signature])[-1]


def _blocks(grid: str) -> str | None:
    sizes = json_list(grid)
    return str(math.prod(sizes)) if sizes and len(sizes) <= 3 and set(map(type, sizes)) == {int} else None


def _copy(common: Columns, events: Objects, args: Objects) -> Columns:
    details = {
        "task_type": per_label(events.labels("cat"), lambda category: category[-6:].upper()),
        "bytes": args.integers("bytes"),
        "direction": per_label(events.labels("name"), _direction),
        "extra": args.rest(("bytes", "memory bandwidth (GB/s)", *_PLACE, *_REDUNDANT)),
    }
    return _place(common, args) | _links(args) | details


def _direction(name: str) -> str | None:
    found = re.search(r"\b([HDPA])to([HDPA])\b", name)
    return f"{_DIRECTIONS[found[1]]} to {_DIRECTIONS[found[2]]}" if found else None


def _description(args: Objects) -> Columns:
    """What PyTorch says of a collective, on its `record_param_comms` op and in later releases on its kernel too."""
    texts = {
        "operation": "Collective name",
        "dtype": "dtype",
        "group": "Process Group Name",
        "group_kind": "Process Group Description",
        "group_ranks": "Process Group Ranks",
    }
    numbers = {"elements_in": "In msg nelems", "elements_out": "Out msg nelems", "size": "Group size", "seq": "Seq"}
    columns = {name: args.text(key) for name, key in texts.items()}
    return columns | {name: args.integers(key) for name, key in numbers.items()}


def _collective(common: Columns, events: Objects, args: Objects) -> Columns:
    return _place(common, args) | _links(args) | _description(args) | {"extra": args.rest(("device", *_REDUNDANT))}


def _memory(common: Columns, events: Objects, args: Objects) -> Columns:
    keys = {
        "device": "Device Id",
        "address": "Addr",
        "bytes": "Bytes",
        "allocated": "Total Allocated",
        "reserved": "Total Reserved",
    }
    return common | {name: args.integers(key) for name, key in keys.items()}


def _lane(common: Columns, events: Objects) -> Columns:
    return common | {"layer": events.labels("pid"), "lane": events.labels("tid")}


def _other(common: Columns, events: Objects, args: Objects) -> Columns:
    return _lane(common, events) | {"device": args.integers("device"), "extra": args.rest(("Ev Idx",))}


def _counters(common: Columns, events: Objects, args: Objects) -> Columns:
    """A row for each key of `args`."""
    owner, keys, values = args.members()
    rows = {name: column.take(owner) for name, column in _lane(common, events).items()}
    return rows | {"instance": keys, "value": decimals.floats(values)}


def _flow(common: Columns, events: Objects, args: Objects) -> Columns:
    return common | {"number": events.text("id"), "is_start": pa.array(_like(events.labels("ph"), "s"))}


_DETAILS: dict[str, Callable[[Columns, Objects, Objects], Columns]] = {
    "metadata": lambda common, events, args: _lane(common, events) | {"value": args.text("name", "labels")},
    "ops": _op,
    "calls": _call,
    "collectives": _collective,
    "collective_ops": lambda common, events, args: common | _description(args),
    "kernels": _kernel,
    "copies": _copy,
    "markers": lambda common, events, args: _place(common, args) | {"extra": args.rest((*_PLACE, *_REDUNDANT))},
    "memory": _memory,
    "others": _other,
    "counters": _counters,
    "flows": _flow,
    "unknown": lambda common, events, args: common,
}


def _like(labels: pa.DictionaryArray, pattern: str) -> Mask:
    passes = mask(pc.match_substring_regex(labels.dictionary, f"(?is)^(?:{pattern})$"))
    return np.append(passes, False)[ints(labels.indices)]


def _last_number(labels: pa.DictionaryArray) -> pa.Array:
    """7 for `7`, `stream 7` and `[TP01] 7`."""
    return number_in(labels.dictionary, r"(?:^|\s)(?P<n>-?\d{1,18})(?:\.0)?\s*\Z").take(labels.indices)
