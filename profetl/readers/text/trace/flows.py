"""Flows: the points that share an id are linked, and each is bound to the slice that it lies on.

A trace draws an arrow as a start point (`s`), perhaps some steps (`t`) and an end point (`f`). A point has an id, a
lane and a time, but names no slice, while a row of `flows` links two slices by their ids.

    point  id  lane      time        slice  lane      start  duration  connection_id
    s      9   Thread 1  105         A      Thread 1  100    50        9
    f      9   Stream 2  400         B      Thread 1  104    5
                                     C      Stream 2  400    30        9

`_links` pairs the two points by their id. `_targets` binds the end to C, which starts at that very time. The start
lies on both A and B, and `_sources` takes A, as it has C's connection id. So the flow is from A to C.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.columns.arrays import NO_ROW, Ints, Mask, combine_chunks, dictionary_array, ints, mask, nullable
from profetl.columns.hashing import row_hash
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, occurrence
from profetl.columns.nesting import innermost
from profetl.columns.spill import SpillBuffer
from profetl.diagnostics import Code
from profetl.readers.text.export import TextExport
from profetl.readers.text.trace.lanes import Lanes, number

CUT_FLOW = Code(
    "trace.cut_flow",
    "warning",
    "A flow of a trace has only one end, or leads to no slice, as when the window opened or closed in its course.",
    "It is left out. The slices at its ends are kept.",
)
UNBOUND_FLOW = Code(
    "trace.unbound_flow",
    "info",
    "A flow starts where the trace has no slice. At level 0 the frameworks remove the CANN calls.",
    "It is kept with its time and thread, and a null `from_id`, and is not drawn. Supply the `PROF_*` folder, or "
    "profile at level 1, to link kernels to their calls.",
)


class _LaneSlices(NamedTuple):
    start: Ints
    duration: Ints
    id: Ints
    connection: Ints  # the vendor's `connection_id`, which a call shares with the task that it launched; or -1


class Slices:
    """The slices on the lanes that flows touch."""

    def __init__(self, flows: SpillBuffer) -> None:
        self._touched = {lane for batch in flows for lane in batch["lane"].unique().to_pylist()}
        self._lanes: dict[int, list[Ints]] = defaultdict(list)

    def add(self, batch: pa.RecordBatch, ids: Ints) -> None:
        lanes = self._touched.intersection(batch["lane"].unique().to_pylist())
        if not lanes:
            return
        names, lane = batch.schema.names, ints(batch["lane"])
        usable = mask(batch["start_ns"].is_valid())
        if "category" in names:  # frames lie on the same lanes as the operators, which flows are about
            usable = usable & ~mask(
                pc.equal(batch["category"].dictionary, "python_function").take(batch["category"].indices)
            )
        connection = ints(batch["connection"]) if "connection" in names else np.full(len(ids), -1)
        columns = np.stack([ints(batch["start_ns"]), ints(batch["dur_ns"], 0), ids, connection])
        for each in lanes:
            self._lanes[each].append(columns[:, usable & (lane == each)])

    def on_lanes(self, lane: Ints) -> Iterator[tuple[Ints, _LaneSlices]]:
        """For each lane that has slices: the positions of the points on it, and its slices."""
        if not len(lane):
            return
        order = np.argsort(lane, kind="stable")
        for points in np.split(order, np.flatnonzero(np.diff(lane[order])) + 1):
            if parts := self._lanes.get(lane[points[0]]):
                parts[:] = [np.concatenate(parts, axis=1)]  # in place, so that the parts are freed
                if parts[0].size:
                    yield points, _LaneSlices(*parts[0])


def add_flows(
    export: TextExport, batches: list[pa.RecordBatch], lanes: Lanes, slices: Slices, file: str | None
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """Batches of `flows` rows, each with the lanes that they start on."""
    if not batches:
        return
    points = pa.Table.from_batches(batches)
    batches.clear()  # the caller's list would keep them in memory
    # The ids are the widest column, so they go first and are not copied.
    numbered = points["number"].dictionary_encode()
    flow = ints(pa.chunked_array([chunk.indices for chunk in numbered.chunks]))
    points = points.select(["lane", "start_ns", "category", "is_start", "is_end"])
    del numbered
    lane, time = ints(points["lane"]), ints(points["start_ns"])
    category = combine_chunks(points["category"].unify_dictionaries())
    kind = ints(category.indices)
    folder = np.array([each.layer.folder_device for each in lanes.all], np.int64)[lane]
    key, is_start, is_end = row_hash(kind, folder, flow), mask(points["is_start"]), mask(points["is_end"])
    del points, folder, flow
    export.cards.end_stage()
    source, target = _links(key, time, is_start, is_end)
    del key

    is_linked = np.zeros(len(lane), np.bool_)
    is_linked[source] = is_linked[target] = True
    export.cards.report(CUT_FLOW("flows have only one end", file=file, count=int((~is_linked).sum())))
    to_id, connection = _targets(slices, lane[target], time[target], kind[target])
    from_id = _sources(slices, lane[source], time[source], connection)
    kept = np.flatnonzero(to_id >= 0)
    export.cards.report(CUT_FLOW("flows lead to no slice", file=file, count=len(source) - len(kept)))
    export.cards.report(UNBOUND_FLOW("flows start on no slice", file=file, count=int((from_id[kept] < 0).sum())))
    tid = np.array([number(each.tid) for each in lanes.all], np.int64)
    for first in range(0, len(kept), resources.current().batch_rows):
        rows = kept[first : first + resources.current().batch_rows]
        at, is_bound = source[rows], from_id[rows] >= 0
        columns = {"kind": dictionary_array(kind[at], category.dictionary), "from_id": nullable(from_id[rows])}
        if not is_bound.all():
            columns["from_ns"] = pa.array(time[at], mask=is_bound)
            columns["from_tid"] = nullable(np.where(is_bound, -1, tid[lane[at]]))
        yield lane[at], pa.record_batch(columns | {"to_id": to_id[rows]})


def _links(key: Ints, time: Ints, is_start: Mask, is_end: Mask) -> tuple[Ints, Ints]:
    """The point at each arrow's start, and the one at its end."""
    source = np.full(len(key), NO_ROW, np.int64)
    has_steps = np.isin(key, key[~is_start & ~is_end])

    # Where an id is used again, its n-th end belongs to its n-th start, or else to its last.
    starts, ends = np.flatnonzero(is_start & ~has_steps), np.flatnonzero(is_end & ~has_steps)
    starts = starts[np.argsort(key[starts], kind="stable")]
    ends = ends[np.argsort(key[ends], kind="stable")]
    start_keys, end_keys = key[starts], key[ends]
    first, last = np.searchsorted(start_keys, end_keys), np.searchsorted(start_keys, end_keys, "right") - 1
    nth = np.arange(len(ends)) - np.searchsorted(end_keys, end_keys)
    source[ends] = gather(starts, np.where(last >= first, np.minimum(first + nth, last), NO_ROW))

    # A flow with steps is a chain from its start, in which each point is linked to the next in time.
    chain = np.flatnonzero(has_steps)
    chain = chain[np.lexsort((is_end[chain], time[chain], ~is_start[chain], key[chain]))]
    follows = (key[chain[:-1]] == key[chain[1:]]) & ~is_start[chain[1:]]
    source[chain[1:][follows]] = chain[:-1][follows]

    target = np.flatnonzero(source != NO_ROW)
    return source[target], target


def _targets(slices: Slices, lane: Ints, time: Ints, kind: Ints) -> tuple[Ints, Ints]:
    """The id and connection id of the slice at each end: one that starts at that time, or else the innermost.

    If several start at once, that moment's n-th end takes the n-th of them, longest first.
    """
    ids, connections = np.full((2, len(lane)), -1, np.int64)
    for points, on_lane in slices.on_lanes(lane):
        when = time[points]
        order = np.lexsort((-on_lane.duration, on_lane.start))
        first, end = (np.searchsorted(on_lane.start[order], when, side) for side in ("left", "right"))
        if (is_tied := end - first > 1).any():
            nth = occurrence(row_hash(kind[points[is_tied]], when[is_tied]))
            first[is_tied] = np.minimum(first[is_tied] + nth, end[is_tied] - 1)
        starts_then = gather(order, np.where(first < end, first, NO_ROW))
        found = _or_innermost(starts_then, when, on_lane)
        ids[points], connections[points] = gather(on_lane.id, found), gather(on_lane.connection, found)
    return ids, connections


def _sources(slices: Slices, lane: Ints, time: Ints, connection: Ints) -> Ints:
    """The id of the slice at each start. Calls nest, so several may lie there.

    The best is the one with the target's connection id, then the shortest that starts at that time, then the innermost.
    """
    ids = np.full(len(lane), -1, np.int64)
    for points, on_lane in slices.on_lanes(lane):
        when, wanted, start = time[points], connection[points], on_lane.start
        connected = KeyIndex(on_lane.connection).first(wanted)
        is_connected = (connected != NO_ROW) & (start[connected] <= when)
        is_connected &= when <= start[connected] + on_lane.duration[connected]
        order = np.lexsort((on_lane.duration, start))
        next_to_start = order[np.minimum(np.searchsorted(start[order], when), len(order) - 1)]
        found = np.select([is_connected, start[next_to_start] == when], [connected, next_to_start], default=NO_ROW)
        ids[points] = gather(on_lane.id, _or_innermost(found, when, on_lane))
    return ids


def _or_innermost(found: Ints, time: Ints, slices: _LaneSlices) -> Ints:
    if (missing := found == NO_ROW).any():
        found[missing] = innermost(time[missing], slices.start, slices.start + slices.duration)
    return found
