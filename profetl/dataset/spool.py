"""One table of one card while it is being filled: in memory when small, in scratch files when not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.columns.arrays import combine_chunks, with_codes
from profetl.columns.spill import SpillBuffer

_NUMBERS = (pa.int64(), pa.float64())


@dataclass
class _Piece:
    """Rows appended together. Columns that are absent are null."""

    rows: int
    columns: dict[str, SpillBuffer]  # a buffer each, so that one column can be read or replaced alone

    def column(self, name: str) -> pa.Array | None:
        if name not in self.columns:
            return None
        (batch,) = self.columns[name]
        return batch.column(0)


class Spool:
    def __init__(self, name: str, scratch: Path) -> None:
        self.schema = schema.table(name).arrow
        self.rows = 0
        self.memory_bytes = 0
        self._name = name
        self._scratch = scratch
        self._pieces: list[_Piece] = []
        self._plain: set[str] = set()  # the columns that were at least once given with no dictionary encoding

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
        self._plain |= other._plain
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

    def coded_columns(self) -> set[str]:
        """The text columns that were only ever given as codes into a dictionary."""
        return {name for name in self.filled_columns() - self._plain if self.schema.field(name).type == pa.string()}

    def batches(self, columns: Sequence[str] | None = None, coded: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        fields = pa.schema([self.schema.field(name) for name in columns]) if columns else self.schema
        fields = with_codes(fields, coded) if coded else fields
        for piece in self._pieces:
            nulls = {
                kind: pa.nulls(piece.rows, kind) for kind in {f.type for f in fields if f.name not in piece.columns}
            }
            arrays = [
                nulls[f.type] if (column := piece.column(f.name)) is None else column.cast(f.type) for f in fields
            ]
            yield pa.record_batch(arrays, schema=fields)

    def pieces(self, column: str) -> Iterator[tuple[int, pa.Array | None]]:
        return ((piece.rows, piece.column(column)) for piece in self._pieces)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        fields = pa.schema([self.schema.field(name) for name in columns]) if columns else self.schema
        return pa.Table.from_batches(self.batches(columns), fields)

    def spill(self) -> None:
        """Move what is in memory to scratch."""
        for piece in self._pieces if self.memory_bytes else ():
            for buffer in piece.columns.values():
                buffer.spill()
        self.memory_bytes = 0

    def _store(self, piece: _Piece, name: str, column: pa.Array) -> None:
        kind = self.schema.field(name).type
        column = combine_chunks(column)
        if column.null_count == len(column):
            piece.columns.pop(name, None)
            return
        if pa.types.is_floating(column.type) and pa.types.is_integer(kind):
            raise TypeError(f"{self._name}.{name} holds integers, which must not pass through a float")
        if pa.types.is_dictionary(column.type) and not column.dictionary.null_count:
            column = _with_narrow_codes(column)
        else:
            self._plain.add(name)
            is_narrow = pa.types.is_integer(column.type) and column.type.bit_width < 64 and kind in _NUMBERS
            column = column if is_narrow else column.cast(kind)
        piece.columns[name] = SpillBuffer(self._scratch)
        piece.columns[name].add(pa.RecordBatch.from_arrays([column], [name]))
        self.memory_bytes += column.nbytes


def _with_narrow_codes(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """A byte for each row, if the dictionary is small enough."""
    if len(column.dictionary) >= 128:
        return column
    return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int8(), safe=False), column.dictionary, safe=False)
