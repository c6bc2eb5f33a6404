"""Pack cards into a table's published files, moving their instants onto the aligned clock."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, islice
from pathlib import Path
from typing import TypeAlias, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources, schema
from profetl.dataset import inline
from profetl.dataset.manifest import DataFile, Segment
from profetl.dataset.parquet import write_file
from profetl.dataset.read_result import StoredPart
from profetl.dataset.reader import open_parquet, read_group, with_null_columns
from profetl.errors import ProfetlError
from profetl.storage.location import Location

WORK = ".work"

Source: TypeAlias = DataFile | StoredPart | bytes  # a published file, a part in a file, or an inline part
_CardRows: TypeAlias = tuple[int, Iterable[pa.RecordBatch] | pa.Table]

_REQUEST_BYTES = 32 << 20
_INLINE_ROWS, _INLINE_BYTES = 1 << 13, 4 << 20  # of the inline parts that are worked on together


@dataclass(frozen=True)
class CardSegment:
    """One card's rows of one table, in a part or in a published file."""

    source: Source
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
    source = pieces[0].source
    file = source.file if isinstance(source, StoredPart) else source
    if isinstance(file, DataFile) and list(pieces) == [CardSegment(source, segment, 0) for segment in file.segments]:
        return file
    return None


def pack(dataset: Location, table: str, listed_as: str, pieces: Sequence[CardSegment], scratch: str | None) -> DataFile:
    """Publish the pieces as one file. A ready file is copied, or stays where it is. A repeat writes the same file."""
    file, source = ready_file(pieces), pieces[0].source
    if file and not isinstance(source, StoredPart):
        return file
    with drafts(dataset, scratch) as folder:
        draft = Path(folder) / "draft"
        if file and isinstance(source, StoredPart):
            _extract(dataset, source, scratch, draft)
            file = msgspec.structs.replace(file, path=listed_as)
        else:
            cards = _cards(dataset, table, pieces, scratch, Path(folder))
            file = write_file(draft, listed_as, table, cards, most_rows=max(piece.segment.rows for piece in pieces))
        (dataset / listed_as).receive(draft)
    return file


def _cards(
    dataset: Location, table: str, pieces: Sequence[CardSegment], scratch: str | None, folder: Path
) -> Iterator[_CardRows]:
    """Each piece's card, and its rows on the aligned clock."""
    for source, neighbours in groupby(pieces, lambda piece: None if isinstance(piece.source, bytes) else piece.source):
        if source is None:
            yield from _inline_cards(table, neighbours)
            continue
        if isinstance(source, StoredPart):
            _extract(dataset, source, scratch, folder / "part")
            opening = open_parquet(Location.of(folder), msgspec.structs.replace(source.file, path="part"))
        else:
            opening = open_parquet(dataset, source)
        with opening as opened:
            for piece in neighbours:
                first, count = piece.segment.first_group, piece.segment.groups
                groups = (read_group(opened, group) for group in range(first, first + count))
                yield piece.segment.card, _shifted(groups, table, piece.shift_ns)


def local_copy(scratch: str, path: str) -> Location:
    """Where a file of parts stays after it was sent to a store, so that it need not be read back."""
    return Location.of(scratch) / "sent" / path


def _extract(dataset: Location, part: StoredPart, scratch: str | None, target: Path) -> None:
    """Make a file of the part, from the copy in `scratch` if this machine wrote it."""
    source = dataset / part.file.path
    if scratch and (copy := local_copy(scratch, part.file.path)).exists():
        source = copy
    end = part.start + part.file.bytes
    with target.open("wb") as sink:
        for start in range(part.start, end, _REQUEST_BYTES):
            sink.write(source.read(min(_REQUEST_BYTES, end - start), start))
        if sink.tell() != part.file.bytes:
            raise ProfetlError(f"{source}: this file was cut short during the run. Run again.")


def _inline_cards(table: str, pieces: Iterable[CardSegment]) -> Iterator[_CardRows]:
    """Tiny cards get their null columns and their shift together, as a call for each costs more than its rows."""
    for run in _decoded_runs(pieces):
        counts = [len(rows) for _, rows in run]
        rows = pa.concat_tables([rows for _, rows in run], promote_options="default").combine_chunks()
        rows = with_null_columns(rows, schema.table(table).arrow)
        rows = shift(rows, table, pa.array(np.repeat([piece.shift_ns for piece, _ in run], counts)))
        for (piece, _), count, end in zip(run, counts, accumulate(counts), strict=True):
            own = rows.slice(end - count, count)
            yield piece.segment.card, own if count <= resources.current().batch_rows else own.to_batches()


def _decoded_runs(pieces: Iterable[CardSegment]) -> Iterator[list[tuple[CardSegment, pa.Table]]]:
    run: list[tuple[CardSegment, pa.Table]] = []
    rows = size = 0
    for piece in pieces:
        decoded = inline.decode(cast("bytes", piece.source))
        run.append((piece, decoded))
        rows, size = rows + len(decoded), size + decoded.get_total_buffer_size()
        if rows >= _INLINE_ROWS or size >= _INLINE_BYTES:
            yield run
            run, rows, size = [], 0, 0
    if run:
        yield run


def publish_rows(dataset: Location, table: str, rows: pa.Table, scratch: str | None) -> DataFile:
    """Publish a table that is already on the aligned clock, and is not packed card by card."""
    return publish_runs(dataset, table, [rows], scratch)


def publish_runs(dataset: Location, table: str, runs: Iterable[pa.Table], scratch: str | None) -> DataFile:
    """The same for one that comes in runs of rows."""
    runs = iter(runs)
    first = list(islice(runs, 2))
    most_rows = sum(map(len, first)) if len(first) < 2 else None
    with drafts(dataset, scratch) as folder:
        cards = [(None, (batch for rows in chain(first, runs) for batch in rows.to_batches()))]
        file = write_file(Path(folder) / "draft", new_name(table, 0), table, cards, most_rows=most_rows)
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
