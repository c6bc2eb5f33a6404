"""Writing the Parquet files of a table."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from profetl import resources, schema
from profetl.columns.arrays import combine_chunks, with_codes
from profetl.dataset.manifest import DataFile, Segment

_ROWS_FOR_ZSTD = 512  # on fewer it saves next to nothing, and setting it up for each column doubles the time


def write_file(
    path: Path,
    listed_as: str,
    table: str,
    cards: Iterable[tuple[int | None, Iterable[pa.RecordBatch]]],
    coded: Collection[str] = (),
    most_rows: int | None = None,
) -> DataFile:
    """Write each card's batches as row groups of its own. Rows given under None get no segment.

    The `coded` text columns come as dictionaries, which are written eight times as fast. They read back as text.
    `most_rows` is the number that the largest card has, where that is known.
    """
    spec = schema.table(table)
    # Ids and instants rise steadily, so their differences are small; the other columns repeat a few values,
    # but for measurements, which a dictionary only slows down.
    rising = [c.name for c in spec.columns if c.type == "instant" or c.name == "id" or c.name.endswith("_id")]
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
            compression="zstd" if most_rows is None or most_rows >= _ROWS_FOR_ZSTD else "snappy",
            use_dictionary=[c.name for c in spec.columns if c.name not in rising and c.type != "float"],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=[
                c.name for c in spec.columns if c.type == "instant" or c.name in ("card", "rank", "step")
            ],
        ) as writer,
    ):
        writer.add_key_value_metadata(spec.arrow.metadata)
        for card, batches in cards:
            first_group, first_row, first_byte = groups, rows, sink.tell()
            for group in _row_groups(batches):
                columns = [_compacted(group[name]) if name in coded else group[name] for name in group.column_names]
                writer.write_table(pa.table(columns, schema=group.schema), row_group_size=len(group))
                groups += 1
                rows += len(group)
            if card is not None:
                segments.append(
                    Segment(card, first_group, groups - first_group, rows - first_row, sink.tell() - first_byte)
                )
    return DataFile(listed_as, rows, path.stat().st_size, tuple(segments))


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
    """Groups of at most `BATCH_ROWS` rows, and fewer where rows are wide."""
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        for start in range(0, len(batch), resources.current().batch_rows):
            piece = batch.slice(start, resources.current().batch_rows)
            if pending and (
                rows + len(piece) > resources.current().batch_rows or size > resources.current().spool_bytes // 4
            ):
                yield pa.Table.from_batches(pending)
                pending, rows, size = [], 0, 0
            pending.append(piece)
            rows += len(piece)
            size += piece.nbytes
    if pending:
        yield pa.Table.from_batches(pending)
