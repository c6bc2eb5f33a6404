"""A table's rows in a new order, a chunk at a time, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl import resources
from profetl.columns.arrays import Ints, combine_chunks, distinct, row_slices
from profetl.columns.segments import edges_by_size
from profetl.columns.spill import SpillBuffer
from profetl.columns.texts import long_text_bytes

# Part of the formats rather than working sizes: a Perfetto trace interns its names anew for each chunk.
CHUNK_ROWS = 1 << 15
CHUNK_TEXT_BYTES = 16 << 20  # rows with long texts come in shorter chunks

ColumnChunk = dict[str, pa.Array]
Placed = tuple[Iterable[pa.RecordBatch], NDArray[Any]]  # a table, and the new position of each of its rows, or -1

_SMALL_DICTIONARY_BYTES = 1 << 16


class _Gathered(NamedTuple):
    """One table's rows of one chunk, in the order in which they came."""

    rows: SpillBuffer
    place: Ints  # of each row
    text_bytes: Ints  # likewise


def reorder_batches(tables: Sequence[Placed], total: int, scratch: Path) -> Iterator[list[ColumnChunk]]:
    """The `total` positions in chunks, each with the columns of every table. A position with no row is null.

    A chunk leaves as soon as its last row has come, so a table that is nearly in order is never held. Rows that wait
    too long go to scratch files. A table that has no rows in a chunk has no columns there.
    """
    for first, end, chunk in _chunks(tables, np.append(np.arange(0, total, CHUNK_ROWS), total), scratch):
        text_bytes = np.zeros(end - first, np.int64)
        for table in chunk:
            text_bytes[table.place - first] += table.text_bytes
        parts: Iterable[tuple[int, int, Sequence[_Gathered]]] = [(first, end, chunk)]
        if len(edges := edges_by_size(text_bytes, CHUNK_TEXT_BYTES)) > 2:
            parts = _chunks([(table.rows.drain(), table.place) for table in chunk], first + edges, scratch)
        for start, stop, part in parts:
            yield [_assembled(table, start, stop - start) for table in part]


def _chunks(tables: Sequence[Placed], edges: Ints, scratch: Path) -> Iterator[tuple[int, int, Sequence[_Gathered]]]:
    """Each two edges, and every table's rows between them."""
    streams = [_gathered(table, edges, scratch) for table in tables]
    for first, end in pairwise(edges.tolist()):
        yield first, end, [next(stream) for stream in streams]


def _gathered(table: Placed, edges: Ints, scratch: Path) -> Iterator[_Gathered]:
    batches, place = table
    missing = np.zeros(len(edges) - 1, np.int64)  # rows, by chunk
    for part in row_slices(len(place)):
        missing += np.bincount(np.searchsorted(edges, place[part], "right"), minlength=len(edges))[1:]
    waiting: dict[int, SpillBuffer] = defaultdict(lambda: SpillBuffer(scratch))
    notes: dict[int, list[Ints]] = defaultdict(lambda: [np.empty((2, 0), np.int64)])
    held_bytes = np.zeros(len(missing), np.int64)  # in memory, by chunk
    source, seen = iter(batches), 0
    for number in range(len(missing)):
        while missing[number]:
            if held_bytes.sum() > resources.current().spool_bytes // 2:
                for buffer in waiting.values():
                    buffer.spill()
                held_bytes[:] = 0
            batch = next(source)
            for chunk, piece, at in _split(batch, place[seen : seen + len(batch)], edges):
                waiting[chunk].add(piece)
                notes[chunk].append(np.stack([at, long_text_bytes(piece)]))
                missing[chunk] -= len(piece)
                held_bytes[chunk] += piece.nbytes
            seen += len(batch)
        held_bytes[number] = 0
        yield _Gathered(waiting[number], *np.concatenate(notes[number], axis=1))
        del waiting[number], notes[number]


def _split(batch: pa.RecordBatch, place: NDArray[Any], edges: Ints) -> Iterator[tuple[int, pa.RecordBatch, Ints]]:
    """The number of each chunk that gets rows of the batch, those rows, and their places."""
    wanted = np.flatnonzero(place >= 0)
    if not len(wanted):
        return
    chunk = np.searchsorted(edges, place[wanted], "right") - 1
    if len(wanted) < len(place) or (chunk[1:] < chunk[:-1]).any():
        order = np.argsort(chunk, kind="stable")
        batch, place, chunk = batch.take(wanted[order]), place[wanted[order]], chunk[order]
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), len(chunk)]):
        columns = [_trimmed(column) for column in batch.slice(first, end - first).columns]
        yield int(chunk[first]), pa.record_batch(columns, batch.schema.names), place[first:end]


def _trimmed(column: pa.Array) -> pa.Array:
    """Without the part of a large dictionary that these rows do not use."""
    if pa.types.is_dictionary(column.type) and column.dictionary.nbytes > _SMALL_DICTIONARY_BYTES:
        return pa.DictionaryArray.from_arrays(*distinct(column))
    return column


def _assembled(gathered: _Gathered, first: int, size: int) -> ColumnChunk:
    """The chunk of `size` positions from `first`, with each row at its place."""
    if not len(gathered.place):
        return {}
    table = pa.Table.from_batches(gathered.rows.drain())
    rows = {name: combine_chunks(table[name]) for name in table.column_names}
    place = gathered.place - first
    if len(place) == size and (place[1:] > place[:-1]).all():
        return rows
    origin = np.full(size, -1, np.int32)
    origin[place] = np.arange(len(place))
    indices = pa.array(origin, mask=origin < 0)
    return {name: column.take(indices) for name, column in rows.items()}
