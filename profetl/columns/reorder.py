"""A table's rows in a new order, a chunk at a time, in bounded memory."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl import limits
from profetl.columns.arrays import combine_chunks, distinct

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
    due = np.bincount(place[place >= 0] // CHUNK_ROWS, minlength=-(-total // CHUNK_ROWS))
    waiting: dict[int, list[pa.RecordBatch | Path]] = defaultdict(list)
    source, seen, held = iter(batches), 0, 0
    for number in range(len(due)):
        while due[number]:
            if held > limits.SPOOL_BYTES // 2:
                _spill(waiting.values(), scratch)
                held = 0
            batch = next(source)
            for chunk, piece in _split(batch, place[seen : seen + len(batch)]):
                waiting[chunk].append(piece)
                due[chunk] -= len(piece)
                held += piece.nbytes
            seen += len(batch)
        pieces = waiting.pop(number, [])
        held -= sum(piece.nbytes for piece in pieces if not isinstance(piece, Path))
        yield _assembled(pieces, number * CHUNK_ROWS, min(CHUNK_ROWS, total - number * CHUNK_ROWS))


def _split(batch: pa.RecordBatch, place: NDArray[Any]) -> Iterator[tuple[int, pa.RecordBatch]]:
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


def _spill(waiting: Iterable[list[pa.RecordBatch | Path]], scratch: Path) -> None:
    for pieces in waiting:
        if held := [piece for piece in pieces if not isinstance(piece, Path)]:
            path = scratch / f"{uuid.uuid4().hex}.arrow"
            with pa.ipc.new_stream(str(path), held[0].schema) as writer:
                writer.write_table(pa.Table.from_batches(held))
            pieces[:] = [*(piece for piece in pieces if isinstance(piece, Path)), path]


def _assembled(pieces: list[pa.RecordBatch | Path], first: int, size: int) -> ColumnChunk:
    batches: list[pa.RecordBatch] = []
    for piece in pieces:
        if isinstance(piece, Path):
            with pa.OSFile(str(piece)) as file:
                batches += pa.ipc.open_stream(file)
            piece.unlink()
        else:
            batches.append(piece)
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
