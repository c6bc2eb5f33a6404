"""Pack cards into a table's published files, moving their instants onto the aligned clock."""

import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from profetl import resources, schema
from profetl.dataset.manifest import DataFile, Segment
from profetl.dataset.parquet import write_file
from profetl.dataset.reader import open_parquet, read_group, with_null_columns
from profetl.storage.location import Location

WORK = ".work"


@dataclass(frozen=True)
class CardSegment:
    """One card's rows of one table, in a part or in a published file."""

    file: DataFile
    segment: Segment
    shift_ns: int  # still to be subtracted
    lacks_columns: bool = False  # an older profetl wrote the file


def plan(pieces: Sequence[CardSegment]) -> list[list[CardSegment]]:
    """Runs of cards of about `FILE_BYTES`. Every run but the last is at least half that."""
    files: list[list[CardSegment]] = []
    size = 0
    for piece in pieces:
        if not files or (
            size >= resources.current().file_bytes // 2 and size + piece.segment.bytes > resources.current().file_bytes
        ):
            files.append([])
            size = 0
        files[-1].append(piece)
        size += piece.segment.bytes
    return files


def is_ready(pieces: Sequence[CardSegment]) -> bool:
    """Whether the pieces are one whole file that needs no shift and no new column."""
    file = pieces[0].file
    return (
        not pieces[0].lacks_columns
        and len(pieces) == len(file.segments)
        and all(
            (piece.file.path, piece.segment, piece.shift_ns) == (file.path, segment, 0)
            for piece, segment in zip(pieces, file.segments, strict=True)
        )
    )


def pack(dataset: Location, table: str, listed_as: str, pieces: Sequence[CardSegment], scratch: str | None) -> DataFile:
    """Publish the pieces as one file. A ready file is copied, or stays where it is. A repeat writes the same file."""
    if is_ready(pieces):
        file = pieces[0].file
        if not file.path.startswith(WORK):
            return file
        (dataset / file.path).copy_to(dataset / listed_as)
        return msgspec.structs.replace(file, path=listed_as)

    def cards() -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
        with ExitStack() as stack:
            opened = None
            for piece in pieces:
                if piece.file.path != opened:
                    stack.close()
                    opened, source = piece.file.path, stack.enter_context(open_parquet(dataset, piece.file))
                yield piece.segment.card, _shifted(source, table, piece)

    with drafts(dataset, scratch) as folder:
        most_rows = max(piece.segment.rows for piece in pieces)
        file = write_file(Path(folder) / "draft", listed_as, table, cards(), most_rows=most_rows)
        (dataset / listed_as).receive(Path(folder) / "draft")
    return file


def publish_rows(dataset: Location, table: str, rows: pa.Table, scratch: str | None) -> DataFile:
    """Publish a small table that is already on the aligned clock."""
    with drafts(dataset, scratch) as folder:
        cards = [(None, rows.to_batches())]
        file = write_file(Path(folder) / "draft", new_name(table, 0), table, cards, most_rows=len(rows))
        (dataset / file.path).receive(Path(folder) / "draft")
    return file


def drafts(dataset: Location, scratch: str | None) -> "tempfile.TemporaryDirectory[str]":
    """A local folder for unfinished files. On the dataset's own disk if it has one, so that a move is a rename."""
    if work := (dataset / WORK).local:
        work.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="draft-", dir=work or scratch)


def shift(rows: pa.Table, table: str, by_ns: int | pa.ChunkedArray) -> pa.Table:
    for name in schema.table(table).instants:
        at = rows.schema.get_field_index(name)
        rows = rows.set_column(at, name, pc.subtract_checked(rows.column(at), by_ns))
    return rows


def _shifted(source: pq.ParquetFile, table: str, piece: CardSegment) -> Iterator[pa.RecordBatch]:
    for group in range(piece.segment.first_group, piece.segment.first_group + piece.segment.groups):
        rows = with_null_columns(read_group(source, group), schema.table(table).arrow)
        yield from (shift(rows, table, piece.shift_ns) if piece.shift_ns else rows).to_batches()


def new_name(table: str, number: int) -> str:
    """Never used before, so that no reader can mistake a new file for one that an older manifest lists."""
    return f"parquet/{table}/part-{number:05}-{uuid.uuid4().hex[:12]}.parquet"
