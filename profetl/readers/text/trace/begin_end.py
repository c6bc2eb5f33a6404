"""The durations of slices that a trace gives as a begin and an end event."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, combine_chunks, ints, mask, nullable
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
        self._order = self._duration = np.empty(0, np.int64)
        self._unpaired = 0
        if not edges.rows:
            return
        rows = edges.read(["order", "lane", "start_ns", "number", "is_start"])
        lane, time, begins = ints(rows["lane"]), ints(rows["start_ns"]), mask(rows["is_start"])
        pid = np.array([number(each.layer.pid) for each in lanes.all], np.int64)[lane]
        given = ints(combine_chunks(rows["number"]).dictionary_encode().indices)
        stack = row_hash(given, np.where(given < 0, lane, pid))
        # Time gives the order, unless each begin is followed by its end: then slices may overlap without nesting.
        listed = np.argsort(stack, kind="stable")
        repeats = (np.diff(stack[listed]) == 0) & (begins[listed[1:]] == begins[listed[:-1]])
        order = np.lexsort((time * np.isin(stack, stack[listed[1:][repeats]]), stack))
        duration = _paired(order, stack, time, begins)
        self._order, self._duration = ints(rows["order"])[begins], duration[begins]
        self._unpaired = len(rows) - 2 * int((duration >= 0).sum())

    def finding(self, file: str | None) -> Diagnostic:
        return UNPAIRED("begin or end events have no partner", file=file, count=self._unpaired)

    def completed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not len(self._order) or not batch["dur_ns"].null_count:
            return batch
        order = ints(batch["order"])
        at = np.minimum(np.searchsorted(self._order, order), len(self._order) - 1)
        paired = nullable(gather(self._duration, np.where(self._order[at] == order, at, -1)))
        return batch.set_column(batch.schema.get_field_index("dur_ns"), "dur_ns", pc.coalesce(batch["dur_ns"], paired))


def _paired(order: Ints, stack: Ints, time: Ints, begins: Mask) -> Ints:
    """The duration for each begin, or -1. A begin's end is the next event of its stack at its depth."""
    depth = np.cumsum(np.where(begins[order], 1, -1)) + ~begins[order]
    by_depth = np.lexsort((depth, stack[order]))
    order, depth = order[by_depth], depth[by_depth]
    first, second = order[:-1], order[1:]
    is_pair = begins[first] & ~begins[second] & (stack[first] == stack[second]) & (depth[:-1] == depth[1:])
    duration = np.full(len(order), -1, np.int64)
    duration[first[is_pair]] = np.maximum(time[second[is_pair]] - time[first[is_pair]], -1)
    return duration
