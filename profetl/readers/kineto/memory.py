"""The `[memory]` events of a device's caching allocator: its totals over time, and the life of each allocation."""

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import dictionary_array, ints, nullable
from profetl.readers.framework.allocator import FREE, MALLOC, Allocator
from profetl.readers.framework.files import Records, joined_texts
from profetl.readers.kineto.events import thread_of
from profetl.readers.kineto.links import Links
from profetl.readers.kineto.trace import Trace

_COMPONENT = "PyTorch"
_TOTALS = ("allocated", "reserved")


def add_memory(trace: Trace, links: Links) -> None:
    if not trace.count("memory"):
        return
    # The trace lists them thread by thread.
    rows = trace.read("memory", "start_ns", "pid", "tid", "device", "address", "bytes", *_TOTALS).sort_by("start_ns")
    samples = {"ts_ns": rows["start_ns"], "kind": "allocator", "component": _COMPONENT}
    totals = {f"{total}_bytes": rows[total] for total in _TOTALS}
    trace.cards.append_by_device("memory_samples", ints(rows["device"]), samples | totals)

    rows = rows.filter(rows["address"].is_valid())  # early releases give none
    time, size = ints(rows["start_ns"]), ints(rows["bytes"], 0)
    numbers = {name: ints(rows[name]) for name in ("device", "address")}
    numbers |= {total: ints(rows[total]) for total in _TOTALS if not rows[total].null_count}
    zeros = np.zeros(len(rows), np.int8)
    numbers |= {"time": time, "bytes": size, "event": np.where(size < 0, FREE, MALLOC), "component": zeros}
    owner = _op_names(trace).take(nullable(links.ops.holding(thread_of(rows), time)))
    Allocator(trace.cards, (_COMPONENT,)).add_allocations([Records(numbers, {"owner": owner}, zeros)])


def _op_names(trace: Trace) -> pa.DictionaryArray:
    if not trace.count("ops"):
        return dictionary_array(np.zeros(0), [])
    return joined_texts(trace.read("ops", "name")["name"].chunks)
