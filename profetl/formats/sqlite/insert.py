"""Putting many rows into a new SQLite file, quickly.

SQLite creates the tables and the indexes. Rows that come in the order of their key are written as finished pages.
From the first batch that does not, a table is filled by SQLite, which is several times slower. So is a tiny one.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import Ints, combine_chunks, ints, plain
from profetl.errors import ProfetlError
from profetl.formats.concat import binary, concat_rows, data, offsets
from profetl.formats.sql import quoted
from profetl.formats.sqlite import cells
from profetl.formats.sqlite.trees import PAGE_SIZE, Tree, page_file

# The file is moved into place only when it is whole, so it needs no journal.
PRAGMAS = (f"page_size = {PAGE_SIZE}", "journal_mode = OFF", "synchronous = OFF", "cache_size = -16384", "threads = 2")
_ROWS_AT_ONCE = 1 << 14
_FEW_ROWS = 256  # SQLite inserts so few in less time than encoding their columns takes
_ROWIDS = range(1 << 56)  # others take a longer kind of varint
_ARRAYS = (pa.Array, pa.ChunkedArray, np.ndarray)

_Batch = dict[str, pa.Array]


@dataclass
class _Table:
    """One whose rows have all come in order so far."""

    types: dict[str, str]  # by column, in the order of storage
    key: list[str]
    has_rowids: bool
    tree: Tree
    last_key: tuple[int, ...] = ()


class Loader:
    """The file is whole only after `execute` or `finish`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._uncreated: list[str] = []  # statements, which wait for the next connection
        self._tiny: dict[str, list[list[_Batch]]] = {}  # the tables with few rows so far, and those rows
        self._in_order: dict[str, _Table] = {}

    def create(self, table: str, definition: str) -> None:
        """The definition must have no constraint or default besides keys."""
        self._uncreated.append(f"CREATE TABLE {table} {definition}")
        self._tiny[table] = []

    def insert(self, table: str, *batches: Mapping[str, Any]) -> None:
        """Add rows. A value is an array, or one value for all rows. Several batches of one length are interleaved."""
        arrays = [value for value in batches[0].values() if isinstance(value, _ARRAYS)]
        count = len(arrays[0]) if arrays else 1
        whole = [{name: _as_array(value, count) for name, value in batch.items()} for batch in batches]
        parts = [
            [{name: column.slice(first, _ROWS_AT_ONCE) for name, column in batch.items()} for batch in whole]
            for first in range(0, count, _ROWS_AT_ONCE)
        ]
        if table in self._tiny:
            self._tiny[table] += parts
            if sum(len(part) * _length(part) for part in self._tiny[table]) <= _FEW_ROWS:
                return
            parts = self._tiny.pop(table)
            with self._connection() as connection:
                if described := _described(connection, table):
                    self._in_order[table] = described
        for part in parts:
            if table not in self._in_order or not self._append(self._in_order[table], part):
                self._finish_tree(table)
                with self._connection() as connection:
                    _insert_by_sql(connection, table, part)

    def execute(self, sql: str) -> None:
        self.finish()
        with self._connection() as connection:
            connection.execute(sql)

    def finish(self) -> None:
        for table in list(self._in_order):
            self._finish_tree(table)
        if self._tiny:
            with self._connection() as connection:
                for table, parts in self._tiny.items():
                    for part in parts:
                        _insert_by_sql(connection, table, part)
            self._tiny.clear()

    def _finish_tree(self, table: str) -> None:
        if table in self._in_order:
            with page_file(self._path) as file:
                self._in_order.pop(table).tree.finish(file)

    def _append(self, table: _Table, batches: Sequence[_Batch]) -> bool:
        """Returns whether the rows could be written as pages."""
        batches = [{name: _as_declared(column, table.types[name]) for name, column in b.items()} for b in batches]
        if not all(_is_stored_as_given(column, table.types[name]) for b in batches for name, column in b.items()):
            return False
        count = _length(batches)
        if (keys := _rising_keys(table, batches, count)) is None:
            return False
        table.last_key = tuple(int(key[-1]) for key in keys)
        # A column that is the rowid is null in the record.
        stored = [None if table.has_rowids and name in table.key else name for name in table.types]
        encoded = []
        for at, batch in enumerate(batches):
            rowids = keys[0][at :: len(batches)] if table.has_rowids else None
            encoded.append(cells.encode([batch.get(name or "") for name in stored], rowids, count))
        with page_file(self._path) as file:
            table.tree.add(file, _interleaved(encoded))
        return True

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """It is short-lived, so that SQLite remembers nothing of the file while pages are added."""
        with closing(sqlite3.connect(self._path)) as connection:
            connection.executescript("".join(f"PRAGMA {pragma};" for pragma in PRAGMAS) + "BEGIN")
            while self._uncreated:
                connection.execute(self._uncreated.pop(0))
            yield connection
            connection.commit()


@contextmanager
def loading(path: Path) -> Iterator[Loader]:
    path.touch()
    try:
        yield (loader := Loader(path))
        loader.finish()
    except sqlite3.Error as error:
        raise ProfetlError(f"{path.name} could not be written: {error}. Check the free space.") from None


def _insert_by_sql(connection: sqlite3.Connection, table: str, batches: Sequence[_Batch]) -> None:
    names = [name for name in batches[0] if any(b[name].null_count < len(b[name]) for b in batches)] or list(batches[0])
    rows = [zip(*(plain(batch[name]).to_pylist() for name in names), strict=True) for batch in batches]
    sql = f"INSERT INTO {quoted(table)} ({', '.join(map(quoted, names))}) VALUES ({', '.join('?' * len(names))})"
    connection.executemany(sql, (row for turn in zip(*rows, strict=True) for row in turn))


def _length(batches: Sequence[_Batch]) -> int:
    return len(next(iter(batches[0].values())))


def _described(connection: sqlite3.Connection, name: str) -> _Table | None:
    """None if the table's key is not made of integers, or needs an index of its own."""
    columns = connection.execute("SELECT name, type, pk FROM pragma_table_info(?) ORDER BY cid", [name]).fetchall()
    types = {column: kind for column, kind, _ in columns}
    key = [column for column, _, place in sorted(columns, key=lambda row: row[2]) if place]
    (root, sql), *indexes = connection.execute("SELECT rootpage, sql FROM sqlite_master WHERE tbl_name = ?", [name])
    if indexes or any(types[column] != "INTEGER" for column in key):
        return None
    has_rowids = not sql.endswith("WITHOUT ROWID")
    order = types if has_rowids else dict.fromkeys([*key, *types])
    return _Table({c: types[c] for c in order}, key, has_rowids, Tree.of_table(root, has_rowids=has_rowids))


def _as_declared(column: pa.Array, declared: str) -> pa.Array:
    """torch_npu declares its operators' times as text."""
    return column.cast(pa.string()) if declared == "TEXT" and pa.types.is_integer(column.type) else column


def _is_stored_as_given(column: pa.Array, declared: str) -> bool:
    """Any other conversion between numbers and text is left to SQLite."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if column.null_count == len(column):
        return True
    if kind == pa.string():
        return declared == "TEXT"
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return is_number and kind == column.type and declared in ("INTEGER", "NUMERIC", "REAL")


def _rising_keys(table: _Table, batches: Sequence[_Batch], count: int) -> list[Ints] | None:
    """The key's columns, if each row's key is above that of the row before."""
    if table.has_rowids and not batches[0].keys() & table.key:
        keys = [np.arange(count * len(batches)) + (table.last_key or (0,))[0] + 1]
    else:
        given = [batches[0].get(name) for name in table.key]
        if len(batches) > 1 or not all(key and pa.types.is_integer(key.type) and not key.null_count for key in given):
            return None
        keys = [ints(key) for key in given]
        rises = np.zeros(count - 1, np.bool_)
        for key in reversed(keys):
            rises = (key[1:] > key[:-1]) | (key[1:] == key[:-1]) & rises
        if not rises.all() or tuple(int(key[0]) for key in keys) <= table.last_key:
            return None
    return None if table.has_rowids and not all(int(end) in _ROWIDS for end in keys[0][[0, -1]]) else keys


def _interleaved(columns: Sequence[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    lengths = np.stack([np.diff(offsets(column)) for column in columns], axis=1)
    return binary(data(concat_rows(columns, len(lengths))), np.append(0, np.cumsum(lengths)))


def _as_array(value: Any, count: int) -> pa.Array:
    if not isinstance(value, _ARRAYS):
        return pa.repeat(value, count)
    column = pa.array(value) if isinstance(value, np.ndarray) else combine_chunks(value)
    return plain(column) if pa.types.is_dictionary(column.type) and column.dictionary.null_count else column
