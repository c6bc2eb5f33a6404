"""One table of one card while it is being filled: in memory when small, in scratch files when not."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.columns.arrays import whole


@dataclass
class _Piece:
    """Rows appended together. Columns that are absent are null."""

    rows: int
    columns: dict[str, pa.Array | Path]

    def column(self, name: str) -> pa.Array | None:
        stored = self.columns.get(name)
        if not isinstance(stored, Path):
            return stored
        with pa.OSFile(str(stored)) as file:
            return pa.ipc.open_stream(file).read_next_batch().column(0)


class Spool:
    def __init__(self, name: str, scratch: Path) -> None:
        self.schema = schema.table(name).arrow
        self.rows = 0
        self.memory_bytes = 0
        self._name = name
        self._scratch = scratch
        self._pieces: list[_Piece] = []

    def append(self, rows: int, columns: Mapping[str, pa.Array]) -> None:
        piece = _Piece(rows, {})
        for name, column in columns.items():
            if len(column) != rows:
                raise ValueError(f"{self._name}.{name} has {len(column)} rows, not {rows}")
            self._store(piece, name, column)
        self._pieces.append(piece)
        self.rows += rows

    def extend(self, other: "Spool") -> None:
        self._pieces += other._pieces
        self.rows += other.rows
        self.memory_bytes += other.memory_bytes

    def update(self, name: str, values: pa.Array, *, only_nulls: bool) -> None:
        """Set a column from one value per row, in the order of appending."""
        if len(values) != self.rows:
            raise ValueError(f"{self._name}.{name} needs {self.rows} values, not {len(values)}")
        kind, at = self.schema.field(name).type, 0
        for piece in self._pieces:
            new = values.slice(at, piece.rows)
            at += piece.rows
            if only_nulls and (old := piece.column(name)) is not None:
                if not old.null_count:
                    continue
                new = pc.coalesce(old.cast(kind), new.cast(kind))
            self._store(piece, name, new)

    def filled_columns(self) -> set[str]:
        """The columns with at least one value."""
        return {name for piece in self._pieces for name in piece.columns}

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        fields = pa.schema([self.schema.field(name) for name in columns]) if columns else self.schema
        for piece in self._pieces:
            arrays = [
                pa.nulls(piece.rows, field.type) if (column := piece.column(field.name)) is None else column
                for field in fields
            ]
            yield pa.record_batch([a.cast(f.type) for a, f in zip(arrays, fields, strict=True)], schema=fields)

    def pieces(self, column: str) -> Iterator[tuple[int, pa.Array | None]]:
        return ((piece.rows, piece.column(column)) for piece in self._pieces)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        fields = pa.schema([self.schema.field(name) for name in columns]) if columns else self.schema
        return pa.Table.from_batches(self.batches(columns), fields)

    def spill(self) -> None:
        """Move what is in memory to scratch, a file per column so that narrow reads stay cheap."""
        for piece in self._pieces:
            for name, column in piece.columns.items():
                if not isinstance(column, Path):
                    piece.columns[name] = path = self._scratch / f"{uuid.uuid4().hex}.arrow"
                    batch = pa.record_batch([column], [name])
                    with pa.ipc.new_stream(str(path), batch.schema) as writer:
                        writer.write_batch(batch)
        self.memory_bytes = 0

    def _store(self, piece: _Piece, name: str, column: pa.Array) -> None:
        kind = self.schema.field(name).type
        column = whole(column)
        if column.null_count == len(column):
            piece.columns.pop(name, None)
            return
        if pa.types.is_floating(column.type) and pa.types.is_integer(kind):
            raise TypeError(f"{self._name}.{name} holds integers, which must not pass through a float")
        piece.columns[name] = column if pa.types.is_dictionary(column.type) else column.cast(kind)
        self.memory_bytes += column.nbytes
