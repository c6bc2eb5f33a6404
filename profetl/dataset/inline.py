"""Small parts, which travel inside their process's result and have no file.

A file costs three requests to a store, and Parquet's setup for each column outweighs the encoding of a few rows.
"""

from collections.abc import Iterable

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import plain

MOST_ROWS = 1 << 15
_MOST_PLAIN_BYTES = 4 << 20


class InlinePart(msgspec.Struct, frozen=True):
    """One card's rows of one table, in recorded time."""

    table: str
    card: int
    rows: int
    data: bytes


def encode(batches: Iterable[pa.RecordBatch]) -> bytes | None:
    """A compressed Arrow stream of the rows, or None if they are too large to be worked on whole."""
    decoded, size = [], 0
    for batch in batches:
        size += sum(map(_plain_bytes, batch.columns))
        if size > _MOST_PLAIN_BYTES:
            return None
        decoded.append(pa.record_batch(list(map(plain, batch.columns)), names=batch.schema.names))
    rows, sink = pa.Table.from_batches(decoded).combine_chunks(), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(pa.compress(sink.getvalue(), "zstd", asbytes=True))


def decode(data: bytes) -> pa.Table:
    stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read_buffer()
    return pa.ipc.open_stream(stream).read_all()


def _plain_bytes(column: pa.Array) -> int:
    """A small dictionary of call stacks may stand for a great deal of text."""
    if not pa.types.is_dictionary(column.type):
        return int(column.nbytes)
    return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py())
