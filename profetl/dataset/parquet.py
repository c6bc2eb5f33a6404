"""Writing the Parquet files of a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from profetl import limits, schema
from profetl.dataset.manifest import DataFile, Segment


def write_file(
    path: Path, listed_as: str, table: str, cards: Iterable[tuple[int | None, Iterable[pa.RecordBatch]]]
) -> DataFile:
    """Write each card's batches as row groups of its own. Rows given under None get no segment."""
    spec = schema.table(table)
    # Ids and instants rise steadily, so their differences are small; the other columns repeat a few values.
    rising = [c.name for c in spec.columns if c.type == "instant" or c.name == "id" or c.name.endswith("_id")]
    path.parent.mkdir(parents=True, exist_ok=True)
    segments = []
    groups = rows = 0
    with (
        pa.OSFile(str(path), "wb") as sink,
        pq.ParquetWriter(
            sink,
            spec.arrow,
            compression="zstd",
            use_dictionary=[name for name in spec.arrow.names if name not in rising],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=[
                c.name for c in spec.columns if c.type == "instant" or c.name in ("card", "rank", "step")
            ],
        ) as writer,
    ):
        for card, batches in cards:
            first_group, first_row, first_byte = groups, rows, sink.tell()
            for group in _row_groups(batches):
                writer.write_table(group, row_group_size=len(group))
                groups += 1
                rows += len(group)
            if card is not None:
                segments.append(
                    Segment(card, first_group, groups - first_group, rows - first_row, sink.tell() - first_byte)
                )
    return DataFile(listed_as, rows, path.stat().st_size, tuple(segments))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Groups of at most `BATCH_ROWS` rows, and fewer where rows are wide."""
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        for start in range(0, len(batch), limits.BATCH_ROWS):
            piece = batch.slice(start, limits.BATCH_ROWS)
            if pending and (rows + len(piece) > limits.BATCH_ROWS or size > limits.SPOOL_BYTES // 4):
                yield pa.Table.from_batches(pending)
                pending, rows, size = [], 0, 0
            pending.append(piece)
            rows += len(piece)
            size += piece.nbytes
    if pending:
        yield pa.Table.from_batches(pending)
