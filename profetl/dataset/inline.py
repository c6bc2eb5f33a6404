"""Small parts, which travel inside their process's result and have no file.

Parquet's setup for each column outweighs the encoding of a few rows.
"""

from collections.abc import Iterable

import msgspec
import pyarrow as pa

from profetl import resources
from profetl.dataset.spool import Spool

_MOST_ROWS = 1 << 15


class InlinePart(msgspec.Struct, frozen=True):
    """One card's rows of one table, in recorded time."""

    table: str
    card: int
    rows: int
    data: bytes


def is_small(spool: Spool) -> bool:
    """Whether the rows can be worked on whole, and be one row group."""
    return spool.rows <= _MOST_ROWS and spool.plain_bytes() <= resources.current().spool_bytes // 24


def encode(batches: Iterable[pa.RecordBatch]) -> bytes:
    """A compressed Arrow stream of the rows."""
    rows, sink = pa.Table.from_batches(batches).combine_chunks(), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(pa.compress(sink.getvalue(), "zstd", asbytes=True))


def decode(data: bytes) -> pa.Table:
    stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read_buffer()
    return pa.ipc.open_stream(stream).read_all()
