"""Encode the timeline as Trace Event JSON."""

from collections.abc import Iterator

import pyarrow as pa

from profetl.columns.arrays import dictionary_array
from profetl.dataset.reader import Store
from profetl.formats import printing
from profetl.formats.concat import lines
from profetl.writers import Options, WriteTask
from profetl.writers.timeline import files, json_events
from profetl.writers.timeline.encoding import Bytes
from profetl.writers.timeline.json_events import metadata, string
from profetl.writers.timeline.lanes import CRITICAL_PATH
from profetl.writers.timeline.projection import Chunk, Style, Track

_PIDS_PER_CARD = 1000
_EXACT_SPAN_NS = 1 << 51  # 26 days: up to here, microseconds in a double still round to the right nanosecond


class ChromeEncoder:
    """The format has no groups, so each layer of each card is a process, numbered in the order of display."""

    def __init__(self, cards: int, first_ns: int) -> None:
        self._origin_ns = first_ns

    def head(self) -> bytes:
        # The origin is text, since a JSON number of 19 digits is read as a double. The first event has no comma.
        return (
            f'{{"displayTimeUnit":"ns","metadata":{{"origin_ns":"{self._origin_ns}"}},"traceEvents":[\n'
            '{"name":"trace_origin","pid":0,"tid":0,"args":{"origin_ns":'
            f'"{self._origin_ns}"}},"ph":"M"}}'
        ).encode()

    def tracks(self, tracks: list[Track], *, are_extra: bool) -> bytes:
        events = []
        if not are_extra:
            for pid, track in {_pid(track): track for track in tracks}.items():
                is_path = track.lane.layer == CRITICAL_PATH
                title = track.group.title if is_path else f"{track.group.title}: {track.lane.layer}"
                events.append(metadata("process_name", pid, 0, "name", title))
                events.append(metadata("process_sort_index", pid, 0, "sort_index", 0 if is_path else pid))
        for track in tracks:
            if not track.lane.is_counter:
                events.append(metadata("thread_name", _pid(track), _tid(track), "name", track.lane.title))
                events.append(metadata("thread_sort_index", _pid(track), _tid(track), "sort_index", track.position))
        return "".join(events).encode()

    def chunk(self, chunk: Chunk) -> Iterator[Bytes]:
        ts = printing.micros_parts(chunk.start - self._origin_ns)
        if chunk.source.value:
            openings = dictionary_array(chunk.track, [_counter_opening(track) for track in chunk.tracks])
            values = chunk.rows[chunk.source.value].cast(pa.string())
            yield from lines([openings, values, '},"ts":', *ts, ',"ph":"C"}'], len(chunk))
            return
        where = dictionary_array(chunk.track, [f',"pid":{_pid(track)},"tid":{_tid(track)}' for track in chunk.tracks])
        dur, args = printing.micros_parts(chunk.dur), printing.members(chunk.details)
        yield from json_events.slices(chunk.names, where, ts, dur, [], args)
        if ends := chunk.ends:
            yield from json_events.flows(ends, ends.kind, ends.is_first, where, ts)

    def tail(self) -> bytes:
        return b"\n]}\n"


def _counter_opening(track: Track) -> str:
    name, unit = string(track.lane.title), string(track.lane.unit or "value")
    return f',\n{{"name":{name},"pid":{_pid(track)},"args":{{{unit}:'


def _pid(track: Track) -> int:
    return (track.group.number + 1) * _PIDS_PER_CARD + track.layer_number


def _tid(track: Track) -> int:
    return track.number + 1  # 0 would be shown as the process's main thread


def plan(store: Store, options: Options) -> list[WriteTask]:
    style = Style(extra_lanes=True, binds_by_time=True)
    return files.plan(store, options, files.Format("chrome", ".json", style, ChromeEncoder, _EXACT_SPAN_NS))
