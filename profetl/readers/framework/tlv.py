"""Files of `u16 type, u32 length, body`, where a body is a fixed part and then texts framed in the same way.

Walking such a chain takes a step per record. Instead, every place that looks like a record is found at once, and kept
if its fields add up to its length. That also finds the boundary again after damage.

    type  length  fixed part  id  length  text  id  length  text
    1     26      8 bytes     1   3       add   2   3       f32     8 + (6 + 3) + (6 + 3) = 26, so it is a record
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl import limits, resources
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints

Bytes = NDArray[np.uint8]
HEADER = np.dtype([("type", "<u2"), ("length", "<u4")])
_TYPES = 32  # the collectors reserve no more
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class TlvLayout:
    size: int  # of the fixed part
    numbers: Mapping[str, tuple[int, str]]  # offset and type
    texts: Mapping[str, int] = field(default_factory=dict)  # field ids; every record begins with the first

    def read_numbers(self, data: Bytes, at: Ints) -> dict[str, NDArray[Any]]:
        if not self.numbers:
            return {}
        offsets, formats = zip(*self.numbers.values(), strict=True)
        kind = np.dtype({"names": list(self.numbers), "formats": formats, "offsets": offsets, "itemsize": self.size})
        fixed = values_at(data, at, f"V{self.size}").view(kind)
        return {name: fixed[name].copy() for name in self.numbers}


@dataclass(frozen=True)
class TlvChunk:
    """The whole records in one stretch of a file."""

    data: Bytes
    offset: int
    start: Ints
    end: Ints
    fields: Mapping[int, tuple[Ints, Ints, Ints]]  # by id: the record, and where its text starts and ends

    def text(self, field_id: int) -> tuple[pa.DictionaryArray, int]:
        """A field of every record, and how many were damaged. Absent, empty and damaged texts are null."""
        codes = np.full(len(self.start), -1, np.int64)
        if field_id not in self.fields:
            return dictionary_array(codes, [""]), 0
        record, start, end = self.fields[field_id]
        # Every second value of this array is what lies between two texts. As nulls, these are never read.
        edges = pa.py_buffer(np.stack([start, end], axis=1).astype(np.int32))
        valid = pa.py_buffer(np.full(len(start) // 4 + 1, 0b01010101, np.uint8))
        spaced = pa.Array.from_buffers(pa.binary(), 2 * len(start) - 1, [valid, edges, pa.py_buffer(self.data)])
        encoded = pc.dictionary_encode(spaced)
        found, distinct = ints(encoded.indices)[::2], encoded.dictionary
        zeroed = _holds_zero(distinct)[found]
        codes[record] = np.where(zeroed | (start == end), -1, found)
        return dictionary_array(codes, _decoded(distinct)), int(zeroed.sum())


def values_at(data: Bytes, at: Ints, kind: Any) -> NDArray[Any]:
    """The value that begins at each byte offset."""
    kind = np.dtype(kind)
    return np.ndarray(max(0, len(data) - kind.itemsize + 1), kind, data.data, strides=(1,))[at]


def detect(path: Path, layouts: Sequence[TlvLayout]) -> TlvLayout | None:
    """The layout that the records fit. The files name no version, and their head may be damaged."""
    size, at, step = path.stat().st_size, 0, _SAMPLE_BYTES
    while at < size:
        data = np.fromfile(path, np.uint8, step, offset=at)
        fits = [len(_scan(data, at, layout, is_last=True)[0].start) for layout in layouts]
        if max(fits):
            return layouts[fits.index(max(fits))]
        at += step if at + step >= size else step // 2  # samples overlap, so that no record is cut in all of them
        step = min(4 * step, 2 * limits.MAX_FIELD_BYTES)
    return None


def is_chain(path: Path) -> bool:
    """Whether the file begins as a chain of records, whatever is in them."""
    size, at = path.stat().st_size, 0
    for _ in range(8):
        header = np.fromfile(path, HEADER, 1, offset=at)
        if not len(header) or header["type"][0] >= _TYPES or not header["length"][0]:
            return False
        if (at := at + HEADER.itemsize + int(header["length"][0])) >= size:
            break
    return at <= size


def chunks(path: Path, layout: TlvLayout, size: int) -> Iterator[TlvChunk]:
    """The records in the first `size` bytes."""
    at, step = 0, 8 * resources.current().chunk_bytes
    while at < size:
        data = np.fromfile(path, np.uint8, min(step, size - at), offset=at)
        chunk, done = _scan(data, at, layout, is_last=at + step >= size)
        if len(chunk.start):
            yield chunk
        at, step = at + done, 8 * resources.current().chunk_bytes if done else 2 * step


def _scan(data: Bytes, offset: int, layout: TlvLayout, *, is_last: bool) -> tuple[TlvChunk, int]:
    """The whole records, and how many bytes are dealt with."""
    head = HEADER.itemsize + layout.size  # the bytes by which a record is recognised
    if layout.texts:
        head += HEADER.itemsize
    start, end = _candidates(data, layout, head)
    # An open record goes on in the next chunk, so the next scan starts with it.
    is_open = end > len(data) if is_last else end >= len(data)
    whole, fields = _walk_fields(data, start + HEADER.itemsize + layout.size, end, ~is_open)
    if not layout.texts:  # nothing in it shows whether its tail was zeroed, but the next record's type does
        whole &= (end == len(data)) | (data.take(end, mode="clip") != 0)
    kept = np.flatnonzero(whole if is_last else whole | is_open)
    kept = kept[_outermost(start[kept], end[kept])]
    if len(kept) and is_open[kept[-1]]:
        kept, done = kept[:-1], int(start[kept[-1]])
    elif is_last:
        done = len(data)
    else:
        done = max(len(data) - head, int(end[kept].max(initial=0)))
    place = np.full(len(start), -1, np.int64)
    place[kept] = np.arange(len(kept))
    return TlvChunk(data, offset, start[kept], end[kept], _by_id(fields, place)), done


def _candidates(data: Bytes, layout: TlvLayout, head: int) -> tuple[Ints, Ints]:
    """Where records may start and end. One telling byte is sought first: the first text's id, or else the length."""
    first = next(iter(layout.texts.values()), None)
    shift, byte = (2, layout.size) if first is None else (HEADER.itemsize + layout.size, first)
    start = np.flatnonzero(data[shift:][: max(0, len(data) - head + 1)] == byte)
    start = start[values_at(data, start, "<u2") < _TYPES]
    length = values_at(data, start + 2, "<u4").astype(np.int64)
    if first is None:
        fits = (length == layout.size) & (data[start] != 0)
    else:
        room = length - (head - HEADER.itemsize)
        fits = (data[start + shift + 1] == 0) & (values_at(data, start + shift + 2, "<u4") <= room)
        fits &= length < limits.MAX_FIELD_BYTES
    return start[fits], start[fits] + HEADER.itemsize + length[fits]


def _walk_fields(data: Bytes, at: Ints, end: Ints, inside: Mask) -> tuple[Mask, list[tuple[Ints, ...]]]:
    """Step through the fields of all records together. Returns which records they fill exactly, and the fields."""
    whole = inside & (at == end)
    record = np.flatnonzero(inside & (at < end))
    at, end, seen = at[record], end[record], np.zeros(len(record), np.int64)
    fields: list[tuple[Ints, ...]] = []
    while len(record):
        ids = values_at(data, at, "<u2").astype(np.int64)
        start = at + HEADER.itemsize
        at = start + values_at(data, at + 2, "<u4")
        # Zeros read as empty fields of id 0, so only a record's first field may have it.
        bit = 1 << (ids % _TYPES)
        sound = (ids < _TYPES) & (at <= end) & ((seen & bit) == 0) & ((ids > 0) | (seen == 0))
        sound &= (at == start) | (data.take(at - 1, mode="clip") != 0)
        fields.append((ids, record, start, at))
        whole[record[sound & (at == end)]] = True
        more = sound & (at + HEADER.itemsize <= end)
        record, at, end, seen = record[more], at[more], end[more], (seen | bit)[more]
    return whole, fields


def _outermost(start: Ints, end: Ints) -> Mask:
    """Bytes within a record can look like another by chance."""
    kept = np.ones(len(start), np.bool_)
    if (start[1:] < end[:-1]).any():
        inside = np.flatnonzero(start[1:] < np.maximum.accumulate(end)[:-1]) + 1
        reach = 0
        for at in inside.tolist():
            if kept[at - 1]:
                reach = max(reach, int(end[at - 1]))
            kept[at] = start[at] >= reach
    return kept


def _by_id(fields: list[tuple[Ints, ...]], place: Ints) -> dict[int, tuple[Ints, Ints, Ints]]:
    if not fields:
        return {}
    ids, record, start, end = (np.concatenate(column) for column in zip(*fields, strict=True))
    record = place[record]
    ids = np.where(record >= 0, ids, _TYPES)
    by_id = {}
    for field_id in np.flatnonzero(np.bincount(ids)[:_TYPES]).tolist():
        chosen = np.flatnonzero(ids == field_id)
        chosen = chosen[np.argsort(record[chosen], kind="stable")]
        by_id[field_id] = (record[chosen], start[chosen], end[chosen])
    return by_id


def _holds_zero(texts: pa.Array) -> Mask:
    edges = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1)
    zeros = np.flatnonzero(np.frombuffer(texts.buffers()[2] or b"", np.uint8, edges[-1]) == 0)
    return np.diff(np.searchsorted(zeros, edges)) > 0


def _decoded(texts: pa.Array) -> pa.Array:
    try:
        return texts.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([text.decode(errors="replace") for text in texts.to_pylist()], pa.string())
