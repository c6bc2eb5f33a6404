"""The durations of slices that a trace gives as a begin and an end event.

An end does not name its begin. It closes the latest open one of its stack, as a bracket does. A stack is a lane for the
phases `B` and `E`, and a process's `id` for `b` and `e`. The events of a stack are given a depth, and at each depth a
begin is followed by its own end:

    event  time  depth  duration
    B      10    1      40
    B      20    2      10
    E      30    2
    E      50    1
    B      60    1      null      the window closed before its end
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_ROW, Ints, Mask, combine_chunks, ints, mask, nullable
from profetl.columns.hashing import row_hash
from profetl.columns.joins import gather
from profetl.columns.spill import SpillBuffer
from profetl.diagnostics import Code, Diagnostic
from profetl.readers.text.trace.lanes import Lanes, number

UNPAIRED = Code(
    "trace.unpaired",
    "warning",
    "A trace has begin events with no end, or ends with no begin, as when the window cuts through a slice.",
    "A begin is kept with a null duration.",
)


class Durations:
    def __init__(self, edges: SpillBuffer, lanes: Lanes) -> None:
        self._order = np.empty(0, np.int64)  # each begin's position among the trace's events, ascending
        self._duration = np.empty(0, np.int64)
        self._unpaired = 0
        if not edges.rows:
            return
        rows = edges.read(["order", "lane", "start_ns", "number", "is_start"])
        lane, time, begins = ints(rows["lane"]), ints(rows["start_ns"]), mask(rows["is_start"])
        pid = np.array([number(each.layer.pid) for each in lanes.all], np.int64)[lane]
        async_id = ints(combine_chunks(rows["number"]).dictionary_encode().indices)
        stack = row_hash(async_id, np.where(async_id < 0, lane, pid))
        duration = _durations(_nesting_order(stack, time, begins), stack, time, begins)
        self._order, self._duration = ints(rows["order"])[begins], duration[begins]
        self._unpaired = len(rows) - 2 * int((duration >= 0).sum())

    def finding(self, file: str | None) -> Diagnostic:
        return UNPAIRED("begin or end events have no partner", file=file, count=self._unpaired)

    def completed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch of slices, with the durations of those that are begin events."""
        if not len(self._order) or not batch["dur_ns"].null_count:
            return batch
        order = ints(batch["order"])
        at = np.minimum(np.searchsorted(self._order, order), len(self._order) - 1)
        paired = nullable(gather(self._duration, np.where(self._order[at] == order, at, NO_ROW)))
        return batch.set_column(batch.schema.get_field_index("dur_ns"), "dur_ns", pc.coalesce(batch["dur_ns"], paired))


def _nesting_order(stack: Ints, time: Ints, begins: Mask) -> Ints:
    """The events by stack, and then by time.

    A stack that is listed as begin, end, begin, end keeps that order instead: its slices may overlap without nesting.
    """
    listed = np.argsort(stack, kind="stable")
    repeats_phase = (np.diff(stack[listed]) == 0) & (begins[listed[1:]] == begins[listed[:-1]])
    is_nested = np.isin(stack, stack[listed[1:][repeats_phase]])
    return np.lexsort((np.where(is_nested, time, 0), stack))


def _durations(order: Ints, stack: Ints, time: Ints, begins: Mask) -> Ints:
    """The duration for each begin, or -1. A begin's end is the next event of its stack at its depth."""
    still_open = np.cumsum(np.where(begins[order], 1, -1))
    depth = np.where(begins[order], still_open, still_open + 1)  # an end is as deep as the slice that it closes
    by_depth = np.lexsort((depth, stack[order]))
    order, depth = order[by_depth], depth[by_depth]
    first, second = order[:-1], order[1:]
    is_pair = begins[first] & ~begins[second] & (stack[first] == stack[second]) & (depth[:-1] == depth[1:])
    duration = np.full(len(order), -1, np.int64)
    duration[first[is_pair]] = np.maximum(time[second[is_pair]] - time[first[is_pair]], -1)
    return duration
