"""Flows: the points that share an id are linked, and each is bound to the slice that it lies on."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.columns.arrays import Ints, Mask, combine_chunks, dictionary_array, ints, mask, nullable
from profetl.columns.hashing import row_hash
from profetl.columns.joins import gather, lookup, occurrence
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


class Slices:
    """The start, duration, id and connection number of each slice on a lane that flows touch."""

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

    def on_lanes(self, lane: Ints) -> Iterator[tuple[Ints, Ints]]:
        """For each lane that has slices: the positions of the points on it, and its slices."""
        order = np.argsort(lane, kind="stable")
        for points in np.split(order, np.flatnonzero(np.diff(lane[order])) + 1) if len(lane) else ():
            if parts := self._lanes.get(lane[points[0]]):
                parts[:] = [np.concatenate(parts, axis=1)]
                if parts[0].size:
                    yield points, parts[0]


def add_flows(
    export: TextExport, batches: list[pa.RecordBatch], lanes: Lanes, slices: Slices, file: str | None
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """Batches of `flows` rows, each with the lanes that they start on."""
    if not batches:
        return
    points = pa.Table.from_batches(batches)
    batches.clear()
    lane, time = ints(points["lane"]), ints(points["start_ns"])
    category = combine_chunks(points["category"].unify_dictionaries())
    kind = ints(category.indices)
    folder = np.array([each.layer.folder_device for each in lanes.all], np.int64)[lane]
    key = row_hash(kind, folder, ints(combine_chunks(points["number"]).dictionary_encode().indices))
    source, target = _links(key, time, mask(points["is_start"]), mask(points["is_end"]))
    del points, key, folder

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
    """Pairs of points. Where an id is used again, its n-th end belongs to its n-th start, or else to its last."""
    is_stepped = np.isin(key, key[~is_start & ~is_end])
    starts, ends = np.flatnonzero(is_start & ~is_stepped), np.flatnonzero(is_end & ~is_stepped)
    starts = starts[np.argsort(key[starts], kind="stable")]
    by_key = ends[np.argsort(key[ends], kind="stable")]
    start_keys, end_keys = key[starts], key[by_key]
    first, last = np.searchsorted(start_keys, end_keys), np.searchsorted(start_keys, end_keys, "right") - 1
    nth = np.arange(len(ends)) - np.searchsorted(end_keys, end_keys)
    source = np.full(len(key), -1, np.int64)
    source[by_key] = gather(starts, np.where(last >= first, np.minimum(first + nth, last), -1))

    chain = np.flatnonzero(is_stepped)
    chain = chain[np.lexsort((is_end[chain], time[chain], ~is_start[chain], key[chain]))]
    follows = (key[chain[:-1]] == key[chain[1:]]) & ~is_start[chain[1:]]
    source[chain[1:][follows]] = chain[:-1][follows]
    target = np.flatnonzero(source >= 0)
    return source[target], target


def _targets(slices: Slices, lane: Ints, time: Ints, kind: Ints) -> tuple[Ints, Ints]:
    """The id and connection number of the slice at each end. Slices with one start take that moment's ends in turn."""
    ids, connections = np.full((2, len(lane)), -1, np.int64)
    for points, (start, duration, slice_id, connection) in slices.on_lanes(lane):
        order = np.lexsort((-duration, start))
        first, last = (np.searchsorted(start[order], time[points], side) for side in ("left", "right"))
        if (is_tied := last - first > 1).any():
            turn = occurrence(row_hash(kind[points[is_tied]], time[points[is_tied]]))
            first[is_tied] = np.minimum(first[is_tied] + turn, last[is_tied] - 1)
        found = _or_around(gather(order, np.where(first < last, first, -1)), time[points], start, duration)
        ids[points], connections[points] = gather(slice_id, found), gather(connection, found)
    return ids, connections


def _sources(slices: Slices, lane: Ints, time: Ints, wanted: Ints) -> Ints:
    """The id of the slice at each start. Calls nest, and the connection number tells which one launched the task."""
    ids = np.full(len(lane), -1, np.int64)
    for points, (start, duration, slice_id, connection) in slices.on_lanes(lane):
        when, found = time[points], np.full(len(points), -1, np.int64)
        if (connection >= 0).any():
            named = lookup(wanted[points], connection)
            spans = (wanted[points] >= 0) & (start[named] <= when) & (when <= start[named] + duration[named])
            found = np.where(spans, named, -1)
        order = np.lexsort((duration, start))
        at = order[np.minimum(np.searchsorted(start[order], when), len(order) - 1)]
        found = np.where((found < 0) & (start[at] == when), at, found)
        ids[points] = gather(slice_id, _or_around(found, when, start, duration))
    return ids


def _or_around(found: Ints, time: Ints, start: Ints, duration: Ints) -> Ints:
    if (missing := found < 0).any():
        found[missing] = innermost(time[missing], start, start + duration)
    return found
