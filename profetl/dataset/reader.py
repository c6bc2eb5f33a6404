"""Reading a published dataset. Only the files that its manifest lists are ever opened.

A dataset may be older than today's schema. A table that it lacks has no rows, and a column that it lacks is null.
`Store.absent_columns` decides that, for the batches here and for SQL alike. Only `captures.title` is made up for it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from profetl import resources, schema
from profetl.columns.arrays import with_codes
from profetl.dataset import manifest
from profetl.dataset.card_row import CardRow
from profetl.dataset.manifest import DataFile, Manifest, Segment, Subject
from profetl.dataset.titles import titles_of
from profetl.errors import ProfetlError, StorageError
from profetl.storage.location import Location
from profetl.storage.ranges import RemoteFile

Answer = TypeVar("Answer")

_COLUMNS_AT_ONCE = 16
_ROWS_FOR_THREADS = 1 << 15


@contextmanager
def open_parquet(
    dataset: Location, file: DataFile, metadata: pq.FileMetaData | None = None, coded: Sequence[str] = ()
) -> Iterator[pq.ParquetFile]:
    location = dataset / file.path
    with pa.OSFile(bytes(location.local)) if location.local else RemoteFile(location, file.bytes) as stream:
        yield pq.ParquetFile(stream, metadata=metadata, read_dictionary=list(coded), pre_buffer=not location.local)


def is_intact(dataset: Location, file: DataFile) -> bool:
    """Reads all of the file, and compares each page with its checksum."""
    location = dataset / file.path
    with pa.OSFile(bytes(location.local)) if location.local else RemoteFile(location, file.bytes) as stream:
        try:
            source = pq.ParquetFile(stream, page_checksum_verification=True)
            return sum(len(read_group(source, group)) for group in range(source.num_row_groups)) == file.rows
        except (pa.ArrowInvalid, OSError):
            return False


def read_group(source: pq.ParquetFile, group: int, columns: list[str] | None = None) -> pa.Table:
    """A small row group is read in less time than it takes to hand its columns to threads."""
    is_large = source.metadata.row_group(group).num_rows >= _ROWS_FOR_THREADS
    return source.read_row_group(group, columns, use_threads=is_large and resources.current().threads > 1)


def with_null_columns(rows: pa.Table, fields: pa.Schema) -> pa.Table:
    """The rows under these fields, with nulls where they have no such column."""
    held = dict(zip(rows.column_names, rows.columns, strict=True))
    columns = [held[f.name] if f.name in held else pa.nulls(len(rows), f.type) for f in fields]
    return pa.table(columns, names=fields.names)


class Store:
    """A dataset's tables, card by card. Picklable; every writer and analysis starts from one."""

    def __init__(self, location: Location, listing: Manifest | None = None) -> None:
        listing = listing or manifest.load(location)
        if listing is None:
            raise ProfetlError(
                f"{location}: this is no profetl dataset, as it has no {manifest.NAME}."
                " Give the folder that `profetl convert -o` wrote."
            )
        self.location = location
        self.manifest = listing
        self._footers: dict[str, pq.FileMetaData] = {}
        self._absent: dict[str, list[str]] = {}
        self._filled: dict[tuple[str, int], dict[str, bool]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location, self.manifest)

    def answer(self, work: Callable[["Store"], Answer]) -> Answer:
        """`work(self)`, begun again on the new dataset if a run replaces this one under it.

        A published file never changes and its name is never used again, so the answer is of one dataset, whole.
        """
        store = self
        while True:
            try:
                return work(store)
            except StorageError:
                raise  # asking a store that is down for the manifest would only double the wait
            except (ProfetlError, OSError):
                latest = manifest.load(store.location)
                if latest is None or latest.tables == store.manifest.tables:
                    raise
                store = Store(store.location, latest)

    @cached_property
    def cards(self) -> list[CardRow]:
        """The rows of `cards`, by capture and rank."""
        return list(self.read("cards").to_pylist())

    @cached_property
    def capture_starts(self) -> dict[str, int | None]:
        return {row["capture"]: row["start_ns"] for row in self.read("captures").to_pylist()}

    @cached_property
    def titles(self) -> dict[str, str]:
        """Each capture's title by its name, in order of time. A dataset from before titles has them too."""
        stored = {}
        if "title" not in self.absent_columns("captures"):
            stored = {row["capture"]: row["title"] for row in self.read("captures").to_pylist()}
        return stored if stored and all(stored.values()) else titles_of(self.cards)

    def title(self, capture: str | None) -> str:
        return self.titles.get(capture or "", capture or "")

    @cached_property
    def step_numbers(self) -> list[int]:
        return sorted(self.read("steps", ["step"])["step"].drop_null().unique().to_pylist())

    def has_device(self, card: Mapping[str, Any]) -> bool:
        """Some exports do not name their device, so its rows count too. A failed card may have had one."""
        if card["device"] is not None or card["status"] == "failed":
            return True
        return any(self.rows(table, card["card"]) for table in ("kernels", "collectives", "overlap"))

    def subject(self, card: Mapping[str, Any]) -> Subject:
        """What a row of `cards` is a profile of. Ask this, and never which form it was read from."""
        return self.manifest.subjects.get(card["form"], "job")

    def files(self, table: str) -> list[Location]:
        return [self.location / file.path for file in self.manifest.tables.get(schema.table(table).name, ())]

    def absent_columns(self, table: str) -> list[str]:
        """The columns of today's schema that no file holds. All files of one table have the same columns."""
        if table not in self._absent:
            files = self.manifest.files(table)
            stored = set(self._footer(files[0]).schema.names) if files else set()
            self._absent[table] = [name for name in schema.table(table).arrow.names if name not in stored]
        return self._absent[table]

    def lacks_columns(self, table: str, file: DataFile) -> bool:
        return bool(self._footer(file).schema.names != schema.table(table).arrow.names)

    def rows(self, table: str, card: int | None = None) -> int:
        if card is None:
            return self.manifest.rows(table)
        if not self._segments[table]:
            return len(self.read(table, ["card"], card)) if self.manifest.rows(table) else 0
        return self._segments[table][card][1].rows if card in self._segments[table] else 0

    def card_rows(self, card: int) -> int:
        """One card's rows, in the tables that are packed card by card."""
        return sum(segments[card][1].rows for segments in self._segments.values() if card in segments)

    def batches(
        self, table: str, columns: Sequence[str] | None = None, card: int | None = None, *, coded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """A table, or one card's rows of it, a row group at a time. The order is always the same, but not by time.

        With `coded`, text comes dictionary-encoded, which is quicker and smaller where it repeats.
        """
        names = list(columns or schema.table(table).arrow.names)
        if card is None:
            for file in self.manifest.files(table):
                yield from self._groups(table, file, None, names, coded)
        elif not self._segments[table]:
            for batch in self.batches(table, list(dict.fromkeys([*names, "card"])), coded=coded):
                yield batch.filter(pc.equal(batch["card"], card)).select(names)
        elif card in self._segments[table]:
            yield from self._groups(table, *self._segments[table][card], names, coded)

    def read(self, table: str, columns: Sequence[str] | None = None, card: int | None = None) -> pa.Table:
        arrow = schema.table(table).arrow
        fields = pa.schema([arrow.field(name) for name in columns or arrow.names], arrow.metadata)
        return pa.Table.from_batches(self.batches(table, columns, card), fields)

    def filled_columns(self, table: str, card: int, among: Sequence[str] | None = None) -> list[str]:
        """The columns in which this card has at least one value."""
        names = schema.table(table).arrow.names if among is None else among
        if not self.rows(table, card):
            return []
        known = self._filled.setdefault((table, card), {})
        if not known.keys() >= set(names):
            known |= dict.fromkeys(self._large_columns(table, card), True)
        unknown = [name for name in names if name not in known]
        for first in range(0, len(unknown), _COLUMNS_AT_ONCE):
            found = dict.fromkeys(unknown[first : first + _COLUMNS_AT_ONCE], False)
            for batch in self.batches(table, list(found), card, coded=True):
                found |= {name: True for name in found if batch[name].null_count < len(batch)}
                if all(found.values()):
                    break
            known |= found
        return [name for name in names if known[name]]

    def _large_columns(self, table: str, card: int) -> list[str]:
        """Those that take more room in the card's first row group than nulls could."""
        if card not in self._segments[table]:
            return []
        file, segment = self._segments[table][card]
        group = self._footer(file).row_group(segment.first_group)
        chunks = map(group.column, range(group.num_columns))
        return [c.path_in_schema for c in chunks if c.total_uncompressed_size > 256 + group.num_rows // 16]

    @cached_property
    def _segments(self) -> dict[str, dict[int, tuple[DataFile, Segment]]]:
        return {
            table: {segment.card: (file, segment) for file in self.manifest.files(table) for segment in file.segments}
            for table in schema.TABLES
        }

    def _groups(
        self, table: str, file: DataFile, segment: Segment | None, columns: list[str], coded: bool
    ) -> Iterator[pa.RecordBatch]:
        fields = pa.schema([schema.table(table).arrow.field(name) for name in columns])
        absent = set(self.absent_columns(table)).intersection(columns)
        stored = [name for name in columns if name not in absent]
        texts = [field.name for field in fields if coded and field.type == pa.string()]
        with self._open(file, [name for name in texts if name not in absent]) as source:
            first, count = (segment.first_group, segment.groups) if segment else (0, source.num_row_groups)
            for group in range(first, first + count):
                rows = read_group(source, group, stored)
                if table == "captures" and "title" in absent:
                    names = read_group(source, group, ["capture"])["capture"].to_pylist()
                    titles = pa.array(map(self.title, names), pa.string())
                    rows = pa.table({name: rows[name] for name in stored} | {"title": titles})
                    rows = with_null_columns(rows, fields).cast(with_codes(fields, texts))
                yield from (with_null_columns(rows, with_codes(fields, texts)) if absent else rows).to_batches()

    def _footer(self, file: DataFile) -> pq.FileMetaData:
        if file.path not in self._footers:
            with self._open(file) as source:
                self._footers[file.path] = source.metadata
        return self._footers[file.path]

    @contextmanager
    def _open(self, file: DataFile, coded: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        try:
            with open_parquet(self.location, file, self._footers.get(file.path), coded) as source:
                self._footers[file.path] = source.metadata
                yield source
        except (FileNotFoundError, pa.ArrowInvalid):
            raise ProfetlError(
                f"{self.location / file.path}: the manifest lists this file, but it is missing or damaged."
                " If a run is writing the dataset, try again after it; otherwise convert again."
            ) from None
