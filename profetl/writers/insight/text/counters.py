"""Counter events in the vendor's names and units. Insight takes a lane's series from the keys of one event."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import counters
from profetl.columns.arrays import dictionary_array
from profetl.formats.concat import lines
from profetl.formats.printing import micros
from profetl.writers.timeline.json_events import string
from profetl.writers.timeline.lanes import Lane
from profetl.writers.timeline.projection import Chunk


def whole_instants(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The chunks, with a counter chunk's last instant moved into the next, so that no event is cut in two."""
    held = None
    for chunk in chunks:
        if held is not None and held.tracks is chunk.tracks:
            rows = {name: pa.concat_arrays([held.rows[name], column]) for name, column in chunk.rows.items()}
            chunk = replace(chunk, track=np.concatenate([held.track, chunk.track]), rows=rows)
        elif held is not None:
            yield held
        held = None
        if chunk.source.value:
            last = int(np.searchsorted(chunk.start, chunk.start[-1]))
            chunk, held = _cut(chunk, slice(last)), _cut(chunk, slice(last, None))
        if len(chunk):
            yield chunk
    if held is not None:
        yield held


def events(chunk: Chunk, pids: Sequence[int]) -> Iterator[memoryview]:
    """An event for each counter and instant, with a key for each of its series."""
    names, keys, tails, scales = zip(*(_spelling(track.lane) for track in chunk.tracks), strict=True)
    openings = [f',\n{{"name":{string(name)},"pid":{pid},"tid":0,"ts":"' for name, pid in zip(names, pids, strict=True)]
    counter = np.unique([opening + tail for opening, tail in zip(openings, tails, strict=True)], return_inverse=True)[1]
    order = np.lexsort((chunk.track, counter[chunk.track], chunk.start))
    track, time = chunk.track[order], chunk.start[order]
    goes_on = (time[1:] == time[:-1]) & (counter[track[1:]] == counter[track[:-1]]) & (track[1:] != track[:-1])
    opens, closes = np.append(True, ~goes_on), np.append(~goes_on, True)
    values = np.asarray(chunk.rows["value"])[order] / np.array(scales)[track]
    parts = [
        dictionary_array(np.where(opens, track, -1), openings),
        micros(pa.array(time, mask=~opens)),
        pc.if_else(opens, '","args":{', ","),
        dictionary_array(track, [f"{string(key)}:" for key in keys]),
        pa.array(values).cast(pa.string()),
        dictionary_array(np.where(closes, track, -1), [f'{tail}}},"ph":"C"}}' for tail in tails]),
    ]
    return lines(parts, len(order))


def _spelling(lane: Lane) -> tuple[str, str, str, float]:
    """The counter's name, the series' key, any member that names the instance, and what to divide values by."""
    instance = lane.note or ""
    series = counters.named(lane.layer, lane.name)
    if series is None:
        return lane.name, instance or lane.unit or "value", "", 1.0
    tail = ""
    if series.instance_key and instance:
        is_number = instance.isascii() and instance.isdecimal() and str(int(instance)) == instance
        tail = f",{string(series.instance_key)}:{instance if is_number else string(instance)}"
    return series.track.replace("{}", instance), series.key.replace("{}", instance), tail, series.scale


def _cut(chunk: Chunk, rows: slice) -> Chunk:
    return replace(chunk, track=chunk.track[rows], rows={name: column[rows] for name, column in chunk.rows.items()})
