"""Pack cards into a table's published files, moving their instants onto the aligned clock."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources, schema
from profetl.dataset import inline
from profetl.dataset.manifest import DataFile, Segment
from profetl.dataset.parquet import write_file
from profetl.dataset.reader import open_parquet, read_group, with_null_columns
from profetl.storage.location import Location

WORK = ".work"


@dataclass(frozen=True)
class CardSegment:
    """One card's rows of one table, in a part or in a published file."""

    source: DataFile | bytes  # the bytes of an inline part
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


def ready_file(pieces: Sequence[CardSegment]) -> DataFile | None:
    """The file that holds just these pieces, if they need no shift and no new column."""
    file = pieces[0].source
    if isinstance(file, DataFile) and list(pieces) == [CardSegment(file, segment, 0) for segment in file.segments]:
        return file
    return None


def pack(dataset: Location, table: str, listed_as: str, pieces: Sequence[CardSegment], scratch: str | None) -> DataFile:
    """Publish the pieces as one file. A ready file is copied, or stays where it is. A repeat writes the same file."""
    if file := ready_file(pieces):
        if not file.path.startswith(WORK):
            return file
        (dataset / file.path).copy_to(dataset / listed_as)
        return msgspec.structs.replace(file, path=listed_as)

    def cards() -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
        for source, neighbours in groupby(pieces, lambda piece: piece.source):
            if isinstance(source, bytes):
                for piece in neighbours:
                    yield piece.segment.card, _shifted([inline.decode(source)], table, piece.shift_ns)
                continue
            with open_parquet(dataset, source) as opened:
                for piece in neighbours:
                    first, count = piece.segment.first_group, piece.segment.groups
                    groups = (read_group(opened, group) for group in range(first, first + count))
                    yield piece.segment.card, _shifted(groups, table, piece.shift_ns)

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


def _shifted(groups: Iterable[pa.Table], table: str, by_ns: int) -> Iterator[pa.RecordBatch]:
    for group in groups:
        rows = with_null_columns(group, schema.table(table).arrow)
        yield from (shift(rows, table, by_ns) if by_ns else rows).to_batches()


def new_name(table: str, number: int) -> str:
    """Never used before, so that no reader can mistake a new file for one that an older manifest lists."""
    return f"parquet/{table}/part-{number:05}-{uuid.uuid4().hex[:12]}.parquet"
