"""`trace_view.json`, or `msprof_*.json`: one card's timeline as the vendor lays it out."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import traces
from profetl.ascend.ids import HOST_DEVICE, LayerPid
from profetl.columns.arrays import dictionary_array, plain
from profetl.formats import printing
from profetl.formats.concat import Part
from profetl.formats.printing import join, micros_parts
from profetl.writers.insight.text import counters
from profetl.writers.insight.text.arguments import arguments, respelt
from profetl.writers.insight.text.export import Export
from profetl.writers.timeline import json_events, lanes
from profetl.writers.timeline.encoding import Bytes, in_threads
from profetl.writers.timeline.json_events import metadata
from profetl.writers.timeline.lanes import Lane
from profetl.writers.timeline.projection import Chunk, Projection, Style, Track
from profetl.writers.timeline.scope import scopes
from profetl.writers.timeline.sources import SliceSource

_FLOW_NAMES = {"async_npu": "torch_to_npu", "async_task_queue": "enqueue_to_dequeue"}


def write_trace(export: Export, layers: Iterable[str]) -> None:
    (scope,) = scopes(export.store, [export.card], export.selection, layers)
    has_iterations = export.is_among("events", "category", traces.STEP_TRACE_CATEGORIES[:1]).any()

    def as_the_vendor_draws(sources: list[SliceSource]) -> list[SliceSource]:
        """Memory has its own view, metrics are only in the reports, and of steps only iterations are slices."""
        drawn = [
            replace(source, joined=tuple(table for table in source.joined if table != "kernel_metrics"))
            for source in sources
            if source.table not in ("memory_samples", "steps")
        ]
        steps = [source for source in sources if source.table == "steps" and not has_iterations]
        return drawn + [replace(source, lane=_iteration_lane, name=_iteration_names) for source in steps]

    projection = Projection(export.store, scope, Style(extra_lanes=False, redraw=as_the_vendor_draws), export.scratch)
    if not projection.count:
        return
    layout = _Layout(export, projection.tracks)
    chunks = counters.whole_instants(chunk for chunk in projection if isinstance(chunk, Chunk))
    with export.path("trace_view" if export.has_framework else "msprof", ".json").open("wb") as file:
        file.write(b"[" + "".join(layout.metadata()).removeprefix(",").encode())
        file.writelines(in_threads(layout.encode, chunks))
        file.write(b"\n]\n")


def _iteration_lane(model: int | None) -> Lane | None:
    return None if model is None else Lane(lanes.HARDWARE, f"Step Trace(Model ID:{model})")


def _iteration_names(rows: dict[str, pa.Array]) -> pa.Array:
    return join("Iteration ", rows.get("step", pa.nulls(len(rows["id"]))).cast(pa.string()))


class _Layout:
    """The pid and tid of every lane."""

    def __init__(self, export: Export, tracks: list[Track]) -> None:
        self._tracks = tracks
        self._device: int = export.device
        self._process: int = export.card["pid"] or _process_of(export) or 1
        self._tids: dict[int, int] = {}
        for layer in dict.fromkeys(track.layer_number for track in tracks):
            members = [track for track in tracks if track.layer_number == layer and not track.lane.is_counter]
            given = {track.position: tid for track in members if (tid := _given_tid(track.lane)) is not None}
            taken = set(given.values())
            free = (tid for tid in count() if tid not in taken)
            by_name = {key: next(free) for key in dict.fromkeys(_name(t) for t in members if t.position not in given)}
            self._tids |= {t.position: by_name[_name(t)] for t in members if t.position not in given} | given

    def metadata(self) -> Iterator[str]:
        for pid, track in {self._pid(track): track for track in self._tracks}.items():
            label = "CPU" if track.lane.layer in lanes.HOST_LAYERS else f"NPU {self._device}"
            yield metadata("process_name", pid, 0, "name", track.lane.layer)
            yield metadata("process_labels", pid, 0, "labels", label)
            yield metadata("process_sort_index", pid, 0, "sort_index", track.layer_number)
        threads = {(self._pid(t), self._tids[t.position]): t for t in self._tracks if not t.lane.is_counter}
        for (pid, tid), track in threads.items():
            yield metadata("thread_name", pid, tid, "name", track.lane.name)
            yield metadata("thread_sort_index", pid, tid, "sort_index", track.position)

    def encode(self, chunk: Chunk) -> Iterator[Bytes]:
        if chunk.source.value:
            yield from counters.events(chunk, [self._pid(track) for track in chunk.tracks])
            return
        places = [f',"pid":{self._pid(track)},"tid":{self._tids[track.position]}' for track in chunk.tracks]
        where = dictionary_array(chunk.track, places)
        ts: list[Part] = ['"', *micros_parts(chunk.start), '"']
        more: list[Part] = [*printing.members({"cat": chunk.rows.get("category")})]
        if chunk.source.table == "steps":
            more = [f',"cat":"{traces.STEP_TRACE_CATEGORIES[0]}"']
        yield from json_events.slices(_names(chunk), where, ts, micros_parts(chunk.dur), more, arguments(chunk))
        if ends := chunk.ends:
            names = respelt(ends.kind, lambda kinds: pa.array([_FLOW_NAMES.get(k, k) for k in kinds.to_pylist()]))
            yield from json_events.flows(ends, names, ends.is_source, where, ts)

    def _pid(self, track: Track) -> int:
        if track.lane.layer == lanes.PYTHON:
            return self._process
        device = HOST_DEVICE if track.lane.layer in lanes.HOST_LAYERS else self._device
        return LayerPid(self._process, track.layer_number, device).pack()


def _process_of(export: Export) -> int | None:
    batches = (b for table in ("framework_ops", "api_calls") for b in export.store.batches(table, ["pid"], export.host))
    return next(filter(None, (pc.max(batch[0]).as_py() for batch in batches)), None)


def _given_tid(lane: Lane) -> int | None:
    found = re.fullmatch(r"(?:Thread|Stream) ([0-9]{1,15})", lane.name)
    return int(found[1]) if found else None


def _name(track: Track) -> tuple[str, str]:
    return track.lane.section, track.lane.name


def _names(chunk: Chunk) -> pa.Array:
    """A call is named `<level's prefix>@<name>`."""
    if chunk.source.table != "api_calls" or "level" not in chunk.rows:
        return chunk.names
    levels, names = (pc.dictionary_encode(column) for column in (chunk.rows["level"], chunk.names))
    pairs = np.asarray(names.indices, np.int64) << 32 | np.asarray(levels.indices.fill_null(len(levels.dictionary)))
    coded = pc.dictionary_encode(pa.array(pairs))
    name, level = divmod(np.asarray(coded.dictionary), 1 << 32)
    prefixes = [f"{traces.LEVEL_PREFIXES.get(text, text)}@" for text in levels.dictionary.to_pylist()]
    spelt = join(pa.array([*prefixes, ""]).take(level), plain(names.dictionary).take(name))
    return pa.DictionaryArray.from_arrays(coded.indices, spelt)
