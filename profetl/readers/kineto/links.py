"""What on the host launched each piece of device work, and the flows between operators.

Work shares its `correlation` with the runtime call that launched it. Its `External id` is that of its operator, except
where Kineto knew none: some releases then repeat the correlation there, and those of 2023 always do. Then the
operator is the innermost one that was open on the call's thread.

    event             thread  time    correlation  External id
    aten::mm          1       0-50                 12
    cudaLaunchKernel  1       20-30   700          12
    gemm                      40-90   700          12            aten::mm, by its id
    cudaLaunchKernel  1       35-45   701          701
    reduce                    90-95   701          701           aten::mm, which holds the call
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_ROW, NO_TIME, Ints, combine_chunks, dictionary_array, ints, mask
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, lookup, shared_keys
from profetl.columns.nesting import IntervalIndex
from profetl.diagnostics import Code
from profetl.readers.kineto.events import thread_of
from profetl.readers.kineto.trace import Trace

UNLINKED_FLOWS = Code(
    "kineto.unlinked_flows",
    "info",
    "A torch.profiler trace has flow events with no partner, or that touch no operator, as at the window's edges.",
    "Nothing. They were left out; the slices are all there.",
)


class Ranges:
    """Host events, to find the one that was open on a thread at some time."""

    def __init__(self, rows: pa.Table) -> None:
        start = ints(rows["start_ns"], 0)
        self._index = IntervalIndex(thread_of(rows), start, start + ints(rows["dur_ns"], 0))

    def holding(self, thread: Ints, time: Ints) -> Ints:
        found = self._index.innermost(thread, np.maximum(time, 0))
        return np.where(time == NO_TIME, NO_ROW, found).astype(np.int64)


class Launch(NamedTuple):
    """For each piece of work, the ids of its call and operator or -1, and where and when it was launched."""

    call_id: Ints
    op_id: Ints
    thread: Ints
    time: Ints


class Links:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._ops = trace.read("ops", "id", "pid", "tid", "start_ns", "dur_ns", "external")
        calls = trace.read("calls", "id", "pid", "tid", "start_ns", "correlation")
        self.ops = Ranges(self._ops)
        self._op_id, self._op_thread = ints(self._ops["id"]), thread_of(self._ops)
        self._op_start = ints(self._ops["start_ns"])
        self._call_id, self._call_thread = ints(calls["id"]), thread_of(calls)
        self._call_start = ints(calls["start_ns"], NO_TIME)
        self._by_external, self._by_correlation = (
            KeyIndex(_id(self._ops["external"])),
            KeyIndex(_id(calls["correlation"])),
        )

    def launch_of(self, work: pa.RecordBatch) -> Launch:
        correlation, external = _id(work["correlation"]), _id(work["external"])
        call = self._by_correlation.first(correlation)
        named = self._by_external.first(np.where(external == correlation, -1, external))
        thread = np.where(call >= 0, gather(self._call_thread, call), gather(self._op_thread, named))
        time = np.where(call >= 0, gather(self._call_start, call), gather(self._op_start, named, NO_TIME))
        op = np.where(named >= 0, named, self.ops.holding(thread, time))
        return Launch(gather(self._call_id, call), gather(self._op_id, op), thread, time)

    def add_launch_flows(self, launch: Launch, ids: Ints) -> None:
        """Row by row, so that their order does not depend on the size of the batches."""
        sources = np.column_stack([launch.call_id, launch.op_id])
        row, kind = np.nonzero(sources >= 0)
        kinds = dictionary_array(kind, ["HostToDevice", "async_npu"])
        self._trace.cards.host.append("flows", {"from_id": sources[row, kind], "to_id": ids[row], "kind": kinds})

    def add_operator_flows(self) -> None:
        """The trace's own flows, such as `fwdbwd` from a forward operator to its backward one."""
        if not self._trace.count("flows"):
            return
        rows = self._trace.read("flows", "category", "number", "is_start", "pid", "tid", "start_ns")
        rows = rows.set_column(0, "category", rows["category"].cast(pa.string()))
        op_id = gather(self._op_id, self.ops.holding(thread_of(rows), ints(rows["start_ns"])))
        is_start = mask(rows["is_start"])
        starts, ends = rows.filter(is_start), rows.filter(~is_start)
        start_key, end_key = shared_keys(starts, ends, ("category", "number"))
        source, target = gather(op_id[is_start], lookup(end_key, start_key)), op_id[~is_start]
        linked = (source >= 0) & (target >= 0)
        kind = combine_chunks(pc.filter(ends["category"], linked))
        self._trace.cards.host.append("flows", {"from_id": source[linked], "to_id": target[linked], "kind": kind})
        unused = int((~linked).sum() + (~np.isin(start_key, end_key[linked])).sum())
        self._trace.cards.report(
            UNLINKED_FLOWS("flow events link no two operators", file=self._trace.file, count=unused)
        )


def _id(column: pa.Array | pa.ChunkedArray) -> Ints:
    """Kineto writes 0 for none."""
    numbers = ints(column)
    return np.where(numbers > 0, numbers, -1)
