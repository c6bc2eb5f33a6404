"""A table's rows in a new order, a chunk at a time, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl import resources
from profetl.columns.arrays import combine_chunks, distinct
from profetl.columns.spill import SpillBuffer

# Part of the formats rather than a working size: a Perfetto trace interns its names anew for each chunk.
CHUNK_ROWS = 1 << 15

ColumnChunk = dict[str, pa.Array]

_PLACE = "_place"
_SMALL_DICTIONARY_BYTES = 1 << 16


def reorder_batches(
    batches: Iterable[pa.RecordBatch], place: NDArray[Any], total: int, scratch: Path
) -> Iterator[ColumnChunk]:
    """Row `i` goes to position `place[i]` of `total`, or nowhere if that is -1. A position with no row is null.

    A chunk leaves as soon as its last row has come, so a table that is nearly in order is never held. Rows that wait
    too long go to scratch files. A chunk that gets no rows has no columns.
    """
    missing = np.bincount(place[place >= 0] // CHUNK_ROWS, minlength=-(-total // CHUNK_ROWS))  # rows, by chunk
    waiting: dict[int, SpillBuffer] = defaultdict(lambda: SpillBuffer(scratch))
    held_bytes = np.zeros(len(missing), np.int64)  # in memory, by chunk
    source, seen = iter(batches), 0
    for number in range(len(missing)):
        while missing[number]:
            if held_bytes.sum() > resources.current().spool_bytes // 2:
                for buffer in waiting.values():
                    buffer.spill()
                held_bytes[:] = 0
            batch = next(source)
            for chunk, piece in _split(batch, place[seen : seen + len(batch)]):
                waiting[chunk].add(piece)
                missing[chunk] -= len(piece)
                held_bytes[chunk] += piece.nbytes
            seen += len(batch)
        pieces = list(waiting.pop(number).drain()) if number in waiting else []
        held_bytes[number] = 0
        yield _assembled(pieces, number * CHUNK_ROWS, min(CHUNK_ROWS, total - number * CHUNK_ROWS))


def _split(batch: pa.RecordBatch, place: NDArray[Any]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The number of each chunk that gets rows of the batch, and those rows with their places."""
    wanted = np.flatnonzero(place >= 0)
    if not len(wanted):
        return
    batch = batch.append_column(_PLACE, pa.array(place))
    chunk = place[wanted] // CHUNK_ROWS
    if len(wanted) < len(place) or (chunk[1:] < chunk[:-1]).any():
        order = np.argsort(chunk, kind="stable")
        batch, chunk = batch.take(wanted[order]), chunk[order]
    edges = [0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), len(chunk)]
    for first, end in pairwise(edges):
        columns = [_trimmed(column) for column in batch.slice(first, end - first).columns]
        yield int(chunk[first]), pa.record_batch(columns, batch.schema.names)


def _trimmed(column: pa.Array) -> pa.Array:
    """Without the part of a large dictionary that these rows do not use."""
    if pa.types.is_dictionary(column.type) and column.dictionary.nbytes > _SMALL_DICTIONARY_BYTES:
        return pa.DictionaryArray.from_arrays(*distinct(column))
    return column


def _assembled(batches: list[pa.RecordBatch], first: int, size: int) -> ColumnChunk:
    """The chunk of `size` positions from `first`, with each row at its place."""
    if not batches:
        return {}
    table = pa.Table.from_batches(batches)
    rows = {name: combine_chunks(table[name]) for name in table.column_names}
    place = np.asarray(rows.pop(_PLACE)) - first
    if len(place) == size and (place[1:] > place[:-1]).all():
        return rows
    origin = np.full(size, -1, np.int32)
    origin[place] = np.arange(len(place))
    indices = pa.array(origin, mask=origin < 0)
    return {name: column.take(indices) for name, column in rows.items()}
