"""One table of one card while it is being filled: in memory when small, in scratch files when not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.columns.arrays import ints, with_codes
from profetl.columns.spill import SpillBuffer

_NUMBERS = (pa.int64(), pa.float64())


@dataclass
class _Piece:
    """Rows appended together. Columns that are absent are null."""

    rows: int
    columns: dict[str, pa.Array | SpillBuffer]  # spilled to a file each, so that one can be read or replaced alone

    def column(self, name: str) -> pa.Array | None:
        if isinstance(stored := self.columns.get(name), SpillBuffer):
            (batch,) = stored
            return batch.column(0)
        return stored


class Spool:
    def __init__(self, name: str, scratch: Path) -> None:
        self.types = schema.table(name).types
        self.rows = 0
        self.memory_bytes = 0
        self._name = name
        self._scratch = scratch
        self._pieces: list[_Piece] = []
        self._plain: set[str] = set()  # the columns that were at least once given with no dictionary encoding
        self._coded: set[str] = set()  # and those at least once given with one
        self._stored_bytes = 0  # ever, in memory or not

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
        self._coded |= other._coded
        self._stored_bytes += other._stored_bytes
        self.rows += other.rows
        self.memory_bytes += other.memory_bytes

    def update(self, name: str, values: pa.Array, *, only_nulls: bool) -> None:
        """Set a column from one value per row, in the order of appending."""
        if len(values) != self.rows:
            raise ValueError(f"{self._name}.{name} needs {self.rows} values, not {len(values)}")
        kind, at = self.types[name], 0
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

    def has(self, column: str) -> bool:
        return any(column in piece.columns for piece in self._pieces)

    def coded_columns(self) -> set[str]:
        """The text columns that were only ever given as codes into a dictionary."""
        return {name for name in self.filled_columns() - self._plain if self.types[name] == pa.string()}

    def plain_bytes(self) -> int:
        """About the size of the values once decoded. A small dictionary of call stacks may stand for much text."""
        coded = (piece.column(name) for piece in self._pieces for name in self._coded & piece.columns.keys())
        return self._stored_bytes + sum(_text_bytes(it) for it in coded if isinstance(it, pa.DictionaryArray))

    def batches(
        self,
        columns: Sequence[str] | None = None,
        coded: Collection[str] = (),
        constants: Mapping[str, int | None] | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """`constants` gives columns one value for all rows, whatever they hold."""
        fields, types = _fields(self._name, tuple(columns or ()), frozenset(coded))
        longest = max((piece.rows for piece in self._pieces), default=0)
        repeated = {name: pa.repeat(pa.scalar(it, types[name]), longest) for name, it in (constants or {}).items()}
        for piece in self._pieces:
            arrays, nulls = [], {}
            for name, kind in types.items():
                column = repeated[name].slice(0, piece.rows) if name in repeated else piece.column(name)
                if column is None:
                    if kind.id not in nulls:
                        nulls[kind.id] = pa.nulls(piece.rows, kind)
                    column = nulls[kind.id]
                arrays.append(column if column.type == kind else column.cast(kind))
            yield pa.RecordBatch.from_arrays(arrays, schema=fields)

    def pieces(self, column: str) -> Iterator[tuple[int, pa.Array | None]]:
        return ((piece.rows, piece.column(column)) for piece in self._pieces)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.Table.from_batches(self.batches(columns), _fields(self._name, tuple(columns or ()), frozenset())[0])

    def spill(self) -> None:
        """Move what is in memory to scratch."""
        for piece in self._pieces if self.memory_bytes else ():
            for name, column in piece.columns.items():
                if not isinstance(column, SpillBuffer):
                    piece.columns[name] = buffer = SpillBuffer(self._scratch)
                    buffer.add(pa.RecordBatch.from_arrays([column], [name]))
                    buffer.spill()
        self.memory_bytes = 0

    def _store(self, piece: _Piece, name: str, column: pa.Array) -> None:
        kind, given = self.types[name], column.type
        if column.null_count == len(column):
            piece.columns.pop(name, None)
            return
        if isinstance(given, pa.DictionaryType) and not column.dictionary.null_count:
            self._coded.add(name)
            column = _with_narrow_codes(column)
        else:
            self._plain.add(name)
            if given != kind:
                if pa.types.is_floating(given) and pa.types.is_integer(kind):
                    raise TypeError(f"{self._name}.{name} holds integers, which must not pass through a float")
                is_narrow = pa.types.is_integer(given) and given.bit_width < 64 and kind in _NUMBERS
                column = column if is_narrow else column.cast(kind)
        piece.columns[name] = column
        size = column.nbytes
        self.memory_bytes += size
        self._stored_bytes += size


@lru_cache(maxsize=1024)
def _fields(table: str, columns: tuple[str, ...], coded: frozenset[str]) -> tuple[pa.Schema, dict[str, pa.DataType]]:
    """The schema of some columns, or of all, and its types. Making it takes longer than reading a small table."""
    arrow = schema.table(table).arrow
    fields = pa.schema([arrow.field(name) for name in columns]) if columns else arrow
    fields = with_codes(fields, coded) if coded else fields
    return fields, dict(zip(fields.names, fields.types, strict=True))


def _text_bytes(column: pa.DictionaryArray) -> int:
    lengths = np.append(ints(pc.binary_length(column.dictionary)), 0)  # a null's code is -1: the last
    return int(lengths[ints(column.indices)].sum())


def _with_narrow_codes(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """A byte for each row, if the dictionary is small enough."""
    if len(column.dictionary) >= 128:
        return column
    return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int8(), safe=False), column.dictionary, safe=False)
