"""The second pass over a process's traces: each slice becomes a row of the table that it belongs in."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import counters, traces
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask, nullable
from profetl.columns.hashing import row_hash
from profetl.columns.joins import gather, lookup
from profetl.readers.text.export import TextExport
from profetl.readers.text.reports.tasks import runtime_types
from profetl.readers.text.trace.collect import CollectedEvents
from profetl.readers.text.trace.collectives import Collectives
from profetl.readers.text.trace.events import SLICE_KINDS, without_prefix
from profetl.readers.text.trace.flows import add_flows
from profetl.readers.text.trace.lanes import Lane
from profetl.readers.text.trace.to_cards import SliceRouter

_LEVELS = {prefix: level for level, prefix in traces.LEVEL_PREFIXES.items()} | {"GE": "model"}


def read_traces(export: TextExport) -> None:
    if not (wanted := _wanted_kinds(export)) or not (exports := export.exports("trace")):
        return
    collected = CollectedEvents(export, wanted)
    collected.read(exports)
    router = SliceRouter(export, collected)
    collectives = Collectives(router)
    for kind in ("framework_ops", "api_calls", "markers", "overlap"):
        for batch in router.batches(kind):
            router.add(kind, batch)
    for batch in router.batches("tasks"):
        collectives.note_tasks(router.add("tasks", batch, runtime_types(batch)), batch)
    for batch in router.batches("collectives"):
        collectives.add(batch)
    marker_places = _marker_places(router)
    for batch in router.batches("events"):
        _add_others(router, collectives, batch, marker_places)
    collectives.add_tasks()
    for batch in router.batches("counters"):
        _add_counters(router, batch)
    export.cards.end_stage()
    flows = list(router.batches("flows"))
    for lane, columns in add_flows(export, flows, router.lanes, router.slices, router.file):
        for card, rows in router.by_card(lane):
            card.append("flows", columns.take(rows))
    if len(marker_places):
        _describe_device_markers(export)


def _wanted_kinds(export: TextExport) -> set[str]:
    """The kinds of event that the wanted tables are made from. A flow may end at any slice."""
    wants = export.cards.wants
    if wants("flows"):
        return {*SLICE_KINDS, "flows", *filter(wants, ["counters"])}
    wanted = set(filter(wants, (*SLICE_KINDS, "counters")))
    if wants("kernels", "kernel_metrics", "comm_tasks"):
        wanted.add("tasks")
    if wants("comm_tasks", "comm_groups", "comm_transfers", "comm_packets"):
        wanted.add("collectives")
    if wants("steps", "framework_ops", "api_calls", "collectives", "markers"):
        wanted.add("events")
    return wanted


def _add_others(router: SliceRouter, collectives: Collectives, batch: pa.RecordBatch, marker_places: Ints) -> None:
    """Slices that only their layer or lane tells apart."""
    lanes, lane = router.lanes.all, ints(batch["lane"])
    category = batch["category"].cast(pa.string()).fill_null("")
    is_left = np.ones(len(batch), np.bool_)

    def on_lanes(test: Callable[[Lane], bool]) -> Mask:
        return np.array([test(each) for each in lanes], np.bool_)[lane]

    def take(chosen: Mask) -> pa.RecordBatch:
        """The chosen slices that no earlier case has taken."""
        rows = batch.filter(chosen & is_left)
        is_left[chosen] = False
        return rows

    if len(rows := take(mask(pc.equal(category, traces.ITERATION)))):
        model = router.lanes.found(r"Model ID:\s*(\d+)")[ints(rows["lane"])]
        router.add("steps", rows, {"model": pa.array(model, mask=(model < 0) | (model == NO_ID)), **_no_extra(rows)})
    if len(rows := take(on_lanes(lambda each: each.layer.name == "MindSpore") & mask(pc.equal(category, "")))):
        router.add("framework_ops", rows, {"category": pa.repeat("cpu_op", len(rows))})
    if len(rows := take(on_lanes(lambda each: each.layer.name == traces.CANN))):
        names = rows["name"].dictionary
        level = dictionary_array(
            ints(rows["name"].indices), [_LEVELS.get(name.partition("@")[0]) for name in names.to_pylist()]
        )
        router.add("api_calls", rows, {"name": without_prefix(names).take(rows["name"].indices), "level": level})
    if len(rows := take(on_lanes(_holds_collectives))):
        collectives.add(rows)
    is_marker = np.isin(row_hash(lane, ints(batch["start_ns"])), marker_places) & mask(batch["stream"].is_valid())
    if len(rows := take(is_marker)):
        router.add("markers", rows, _no_extra(rows))
    if len(rows := batch.filter(is_left)):
        _add_events(router, rows)


def _add_events(router: SliceRouter, rows: pa.RecordBatch) -> None:
    lanes, lane = router.lanes.all, ints(rows["lane"])
    category = rows["category"].cast(pa.string())
    names = {
        "layer": dictionary_array(lane, [_layer_of(each) for each in lanes]),
        "lane": dictionary_array(lane, [each.name for each in lanes]),
        "category": pc.if_else(pc.equal(category, ""), None, category),
    }
    router.add("events", rows, names)


def _layer_of(lane: Lane) -> str:
    """msprof's timeline draws the step trace among the streams. The other forms, and its own file, give it a layer."""
    return traces.STEP_TRACE if lane.name.startswith("Step Trace(") else lane.layer.name


def _holds_collectives(lane: Lane) -> bool:
    is_groups = lane.name in ("Communication", "Communication Kernel") or lane.name.startswith("Group ")
    return is_groups and lane.layer.name in traces.COMMUNICATION_LAYERS


def _no_extra(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return {"extra": pa.nulls(len(rows), pa.string())}


def _marker_places(router: SliceRouter) -> Ints:
    """The hash of the lane and start of each marker on a stream.

    Such a marker looks like any slice, but a flow from the marker on the host ends at it.
    """
    places = [np.empty(0, np.int64)]
    if not router.buffers["events"].rows:
        return places[0]
    for batch in router.buffers["flows"]:
        ends = batch.filter(pc.and_(batch["is_end"], pc.equal(batch["category"].cast(pa.string()), "MsTx")))
        places.append(row_hash(ints(ends["lane"]), ints(router.export.clock.wall(ends["start_ns"]))))
    return np.concatenate(places)


def _describe_device_markers(export: TextExport) -> None:
    """Only the marker on the host has the domain and the kind."""
    host = export.cards.host
    flows, sources = host.read("flows", ["from_id", "to_id"]), host.read("markers", ["id", "domain", "kind"])
    for card in export.cards.devices:
        source = gather(ints(flows["from_id"]), lookup(ints(card.read("markers", ["id"])["id"]), ints(flows["to_id"])))
        own = sources.take(nullable(lookup(source, ints(sources["id"]))))
        card.fill("markers", domain=own["domain"], kind=own["kind"])


def _add_counters(router: SliceRouter, batch: pa.RecordBatch) -> None:
    """Each distinct series is named once, from its first row. One that is not known keeps the trace's names."""
    lane, parts = ints(batch["lane"]), [batch[name] for name in ("name", "key", "instance")]
    codes = [ints(part.indices) for part in parts]
    series = ints(pa.array(row_hash(lane, *codes)).dictionary_encode().indices)
    described: list[tuple[str | None, ...]] = []
    scales = []
    for row in lookup(np.arange(series.max() + 1), series).tolist():
        layer = router.lanes.all[lane[row]].layer.name
        track, key, given = (part[row].as_py() for part in parts)
        if found := counters.in_trace(layer, track or "", key):
            described.append((found[0].layer, found[0].name, given or found[1], found[0].unit))
        else:
            described.append((layer, track, key if given is None else f"{key} {given}", None))
        scales.append(found[0].scale if found else 1.0)
    texts = zip(("layer", "name", "instance", "unit"), zip(*described, strict=True), strict=True)
    value = pc.multiply(batch["value"], gather(np.array(scales, np.float64), series))
    columns = {name: dictionary_array(series, text) for name, text in texts} | {
        "ts_ns": batch["start_ns"],
        "value": value,
    }
    rows = pa.record_batch(columns)
    for card, chosen in router.by_card(lane):
        card.append("counters", rows if len(chosen) == len(rows) else rows.take(chosen))
