"""Tracks, slices, flows and counters as the packets of `perfetto_trace.proto`."""

from collections.abc import Iterable
from enum import IntEnum
from itertools import chain

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import Ints, distinct, ints
from profetl.columns.reorder import ColumnChunk
from profetl.formats import protobuf
from profetl.formats.concat import Part, binary, concat_rows, data, lines, offsets
from profetl.formats.protobuf import block, blocks, number, numbers, pick
from profetl.writers.timeline.encoding import Bytes
from profetl.writers.timeline.flows import Ends
from profetl.writers.timeline.lanes import CRITICAL_PATH, STEPS, Lane
from profetl.writers.timeline.projection import Chunk, Track
from profetl.writers.timeline.scope import Group

PACKET = 1


class Packet(IntEnum):
    TIMESTAMP = 8
    SEQUENCE = 10
    EVENT = 11
    INTERNED = 12
    FLAGS = 13
    TRACK = 60


class Descriptor(IntEnum):
    UUID = 1
    NAME = 2
    PARENT = 5
    COUNTER = 8
    CHILD_ORDERING = 11
    RANK = 12


class Event(IntEnum):
    DETAIL = 4
    TYPE = 9
    NAME = 10
    TRACK = 11
    VALUE = 44
    FLOW = 47


class Detail(IntEnum):
    NAME = 1
    BOOL = 2
    INT = 4
    DOUBLE = 5
    JSON = 9
    TEXT = 17


class Interned(IntEnum):
    EVENT_NAMES = 2
    DETAIL_NAMES = 3
    DETAIL_TEXTS = 29


_BEGIN, _END, _SAMPLE = (number(Event.TYPE, kind) for kind in (1, 2, 4))
_SEQUENCE = number(Packet.SEQUENCE, 1)
_STATE_CLEARED, _STATE_NEEDED = number(Packet.FLAGS, 1), number(Packet.FLAGS, 2)
_RANKED_CHILDREN = number(Descriptor.CHILD_ORDERING, 3)
_BYTES_UNIT, _UNIT_NAME = number(3, 3), 6
_OWN_LANES = (Lane(STEPS, STEPS), Lane(CRITICAL_PATH, CRITICAL_PATH))


class PerfettoEncoder:
    """A slice's end follows its beginning in the file: Perfetto sorts by time, and keeps equal times in order."""

    def __init__(self, cards: int, first_ns: int) -> None:
        self._cards = cards
        self._origin_ns = min(first_ns, 0)  # Perfetto drops what lies before 0

    def head(self) -> bytes:
        return b""

    def tracks(self, tracks: list[Track], *, are_extra: bool) -> bytes:
        declared: dict[int, bytes] = {}
        for track in tracks:
            group, lane = track.group, track.lane
            card, layer = self._uuid(group, 0), self._uuid(group, 2 * track.layer_number + 2)
            if not are_extra and card not in declared:
                declared[card] = _descriptor(card, None, group.title, group.number, _RANKED_CHILDREN)
            if (own := self._track_uuid(track)) == card:
                continue
            if layer not in declared:
                declared[layer] = _descriptor(layer, card, lane.layer, track.layer_number, _RANKED_CHILDREN)
            counter = block(Descriptor.COUNTER, _unit(lane.unit)) if lane.is_counter else b""
            declared[own] = _descriptor(own, layer, lane.title, track.position, counter)
        return b"".join(declared.values())

    def chunk(self, chunk: Chunk) -> Iterable[Bytes]:
        start = chunk.start - self._origin_ns
        tracks = pick(numbers(Event.TRACK, np.array([self._track_uuid(track) for track in chunk.tracks])), chunk.track)
        if chunk.source.value:
            values = protobuf.fixed(Event.VALUE, np.asarray(chunk.rows[chunk.source.value], np.float64))
            return lines(_packets(start, _SEQUENCE, [_SAMPLE, tracks, values]), len(chunk))
        codes, names = distinct(chunk.names)
        interned = [_interned(Interned.EVENT_NAMES, names, 1)]
        event = [_BEGIN, tracks, pick(numbers(Event.NAME, np.arange(len(names)) + 1), codes)]
        event += _details(chunk.details, interned)
        if chunk.ends:
            event.append(_flows(chunk.ends, len(chunk)))
        begin = _packets(start, _SEQUENCE + _STATE_NEEDED, event)
        end = _packets(start + chunk.dur, _SEQUENCE, [_END, tracks])
        state = block(PACKET, _SEQUENCE, _STATE_CLEARED, block(Packet.INTERNED, *interned))
        return chain([state], lines(begin + end, len(chunk)))

    def tail(self) -> bytes:
        return b""

    def _track_uuid(self, track: Track) -> int:
        """Steps and the path lie on their group's own track, which is all that Perfetto shows when it opens a trace."""
        is_own = track.lane in _OWN_LANES and track.number == track.position
        return self._uuid(track.group, 0 if is_own else 2 * track.number + 1)

    def _uuid(self, group: Group, within: int) -> int:
        return within * self._cards + group.number + 1


def _descriptor(uuid: int, parent: int | None, name: str, rank: int, more: bytes) -> bytes:
    fields = [number(Descriptor.UUID, uuid), block(Descriptor.NAME, name.encode()), number(Descriptor.RANK, rank), more]
    return block(PACKET, _SEQUENCE, block(Packet.TRACK, *fields, number(Descriptor.PARENT, parent) if parent else b""))


def _unit(unit: str | None) -> bytes:
    if unit == "bytes":
        return _BYTES_UNIT
    return block(_UNIT_NAME, unit.encode()) if unit else b""


def _packets(time: Ints, fields: bytes, event: list[Part]) -> list[Part]:
    return blocks(PACKET, [numbers(Packet.TIMESTAMP, time), fields, *blocks(Packet.EVENT, event)])


def _interned(field: int, texts: pa.Array, first: int) -> memoryview:
    entries = [numbers(1, np.arange(len(texts)) + first), *blocks(2, [texts])]
    return data(concat_rows(blocks(field, entries), len(texts)))


def _details(details: ColumnChunk, interned: list[memoryview]) -> list[Part]:
    """A part for each column. Each distinct value is encoded once, and texts are added to `interned`."""
    parts: list[Part] = []
    texts = 0
    for position, (name, column) in enumerate(details.items()):
        codes, values = distinct(column)
        value: list[Part]
        if name.endswith("extra"):
            value = blocks(Detail.JSON, [values])
        elif pa.types.is_string(values.type):
            interned.append(_interned(Interned.DETAIL_TEXTS, values, texts + 1))
            value = [numbers(Detail.TEXT, np.arange(len(values)) + texts + 1)]
            texts += len(values)
        elif pa.types.is_floating(values.type):
            value = [protobuf.fixed(Detail.DOUBLE, np.asarray(values))]
        else:
            value = [numbers(Detail.BOOL if pa.types.is_boolean(values.type) else Detail.INT, ints(values))]
        parts.append(
            pick(concat_rows(blocks(Event.DETAIL, [number(Detail.NAME, position + 1), *value]), len(values)), codes)
        )
    if details:
        interned.append(_interned(Interned.DETAIL_NAMES, pa.array(list(details)), 1))
    return parts


def _flows(ends: Ends, rows: int) -> pa.Array:
    """Perfetto joins the slices that carry one flow id, from the earlier to the later."""
    fields = protobuf.fixed(Event.FLOW, ends.id)
    before = np.append(0, np.cumsum(np.bincount(ends.row, minlength=rows)))
    return binary(data(fields), offsets(fields)[before])
