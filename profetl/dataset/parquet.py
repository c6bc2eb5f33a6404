"""Writing the Parquet files of a table."""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from profetl import resources, schema
from profetl.columns.arrays import combine_chunks, row_slices, with_codes
from profetl.columns.segments import edges_by_size
from profetl.columns.texts import long_text_bytes
from profetl.dataset.manifest import DataFile, Segment

# On fewer rows, zstd and dictionaries save next to nothing, and setting them up for each column takes most of the time.
_TINY_ROWS = 512
_FILTERED = ("card", "rank", "step", "id", "to_id")  # queries skip row groups by these, and by time


def write_file(
    path: Path,
    listed_as: str,
    table: str,
    cards: Iterable[tuple[int | None, Iterable[pa.RecordBatch] | pa.Table]],
    coded: Collection[str] = (),
    most_rows: int | None = None,
) -> DataFile:
    """Write each card's batches as row groups of its own, or its table as one. Rows given under None get no segment.

    The `coded` text columns come as dictionaries, which are written eight times as fast. They read back as text.
    `most_rows` is the number that the largest card has, where that is known.
    """
    spec = schema.table(table)
    # Ids and instants rise steadily, so their differences are small; the other columns repeat a few values,
    # but for measurements, which a dictionary only slows down.
    rising = [c.name for c in spec.columns if c.type == "instant" or c.name == "id" or c.name.endswith("_id")]
    repeating = [c.name for c in spec.columns if c.name not in rising and c.type != "float"]
    is_tiny = most_rows is not None and most_rows < _TINY_ROWS
    path.parent.mkdir(parents=True, exist_ok=True)
    segments = []
    groups = rows = 0
    with (
        pa.OSFile(bytes(path), "wb") as sink,
        pq.ParquetWriter(
            sink,
            with_codes(spec.arrow, coded),
            store_schema=False,
            write_page_checksum=True,
            compression="snappy" if is_tiny else "zstd",
            use_dictionary=list(coded) if is_tiny else repeating,
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=[c.name for c in spec.columns if c.type == "instant" or c.name in _FILTERED],
        ) as writer,
    ):
        writer.add_key_value_metadata(spec.arrow.metadata)
        for card, batches in cards:
            first_group, first_row, first_byte = groups, rows, sink.tell()
            for group in [batches] if isinstance(batches, pa.Table) else _row_groups(batches):
                writer.write_table(_with_compact_codes(group, coded), row_group_size=len(group))
                groups += 1
                rows += len(group)
            if card is not None:
                segments.append(
                    Segment(card, first_group, groups - first_group, rows - first_row, sink.tell() - first_byte)
                )
    return DataFile(listed_as, rows, path.stat().st_size, tuple(segments))


def _with_compact_codes(rows: pa.Table, coded: Collection[str]) -> pa.Table:
    for name in coded:
        rows = rows.set_column(rows.schema.get_field_index(name), name, _compacted(rows[name]))
    return rows


def _compacted(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """The column under one dictionary that holds only the texts in use, once each."""
    joined = combine_chunks(column)
    codes, texts = joined.indices, joined.dictionary
    if len(texts) > 32:
        used = codes.dictionary_encode()
        codes, texts = used.indices, texts.take(used.dictionary)
    if len((distinct := texts.dictionary_encode()).dictionary) < len(texts):
        codes, texts = distinct.indices.take(codes), distinct.dictionary
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Groups of at most `batch_rows` rows, and fewer where rows are wide. Readers take a group at a time."""
    most_rows, most_bytes = resources.current().batch_rows, max(resources.current().spool_bytes // 4, 1)
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for piece, piece_bytes in (piece for batch in batches for piece in _pieces(batch, most_bytes)):
        if pending and (rows + len(piece) > most_rows or size > most_bytes):
            yield pa.Table.from_batches(pending)
            pending, rows, size = [], 0, 0
        pending.append(piece)
        rows, size = rows + len(piece), size + piece_bytes
    if pending:
        yield pa.Table.from_batches(pending)


def _pieces(batch: pa.RecordBatch, most_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Each with its size. A text that many rows share is stored once here, but a reader may decode it for each."""
    for part in row_slices(len(batch)):
        text_bytes = long_text_bytes(rows := batch[part])
        for first, end in pairwise(edges_by_size(text_bytes, most_bytes).tolist()):
            piece = rows[first:end]
            yield piece, max(piece.nbytes, int(text_bytes[first:end].sum()))
