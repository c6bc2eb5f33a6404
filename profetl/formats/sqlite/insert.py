"""Putting many rows into a new SQLite file, quickly.

Binding values and running statements are the cost, so a statement here inserts many rows, and a column that does not
vary is written into its SQL. ADBC's own ingest binds every value and runs once a row. With it, converting a million
raw rows took 16% more CPU time to `sqlite`, and 12% more to `insight-db`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import combine_chunks
from profetl.errors import ProfetlError
from profetl.formats.sql import quoted

# The file is moved into place only when it is whole, so it needs no journal.
PRAGMAS = ("page_size = 16384", "journal_mode = OFF", "synchronous = OFF", "cache_size = -16384", "threads = 2")
_VALUES_PER_STATEMENT = 256
_ARRAYS = (pa.Array, pa.ChunkedArray, np.ndarray)


class Loader:
    def __init__(self, connection: adbc.AdbcConnection) -> None:
        self._connection = connection

    def execute(self, sql: str, columns: list[pa.Array] | None = None) -> None:
        """Run a statement, once for each row of `columns` if it has parameters."""
        with adbc.AdbcStatement(self._connection) as statement:
            statement.set_sql_query(sql)
            if columns:
                statement.bind(pa.RecordBatch.from_arrays(columns, [str(at) for at in range(len(columns))]))
            statement.execute_update()

    def insert(self, table: str, *batches: Mapping[str, Any]) -> None:
        """Add rows. A value is an array, or one value for all rows. Several batches of one length are interleaved."""
        arrays = [value for value in batches[0].values() if isinstance(value, _ARRAYS)]
        count = len(arrays[0]) if arrays else 1
        if not count:
            return
        bound: list[pa.Array] = []
        terms: dict[int, str | int] = {}  # by a value's identity: its SQL literal, or its place in `bound`
        for value in (value for batch in batches for value in batch.values()):
            if id(value) in terms:  # batches may share an array
                continue
            column = _as_array(value, count)
            # A statement runs once for each bound row, so the first column is bound even if it is constant.
            if bound and (literal := _constant(column)):
                terms[id(value)] = literal
            else:
                terms[id(value)] = len(bound)
                bound.append(column)

        def row(batch: Mapping[str, Any], at: int) -> str:
            listed = (terms[id(value)] for value in batch.values())
            return ", ".join(term if isinstance(term, str) else f"?{at * len(bound) + term + 1}" for term in listed)

        def statement(width: int) -> str:
            """`OR FAIL` spares SQLite the preparation to undo a statement."""
            rows = "), (".join(row(batch, at) for at in range(width) for batch in batches)
            return f"INSERT OR FAIL INTO {quoted(table)} ({', '.join(map(quoted, batches[0]))}) VALUES ({rows})"

        # One run of the wide statement inserts `width` rows. Preparing it pays only if it runs more often than that.
        width = max(1, _VALUES_PER_STATEMENT // max(len(bound), len(batches)))
        in_wide = count // width * width if count > width * width else 0
        if in_wide:
            strides = [pa.array(np.arange(at, in_wide, width)) for at in range(width)]
            self.execute(statement(width), [column.take(rows) for rows in strides for column in bound])
        if in_wide < count:
            self.execute(statement(1), [column.slice(in_wide) for column in bound])


@contextmanager
def loading(path: Path) -> Iterator[Loader]:
    """One transaction on the file."""
    try:
        with adbc_driver_sqlite.connect(path.absolute().as_uri()) as file, adbc.AdbcConnection(file) as connection:
            loader = Loader(connection)
            for statement in (*(f"PRAGMA {pragma}" for pragma in PRAGMAS), "BEGIN"):
                loader.execute(statement)
            yield loader
            loader.execute("COMMIT")
    except adbc.Error as error:
        raise ProfetlError(f"{path.name} could not be written: {error}. Check the free space.") from None


def _as_array(value: Any, count: int) -> pa.Array:
    if not isinstance(value, _ARRAYS):
        return pa.repeat(value, count)
    column = pa.array(value) if isinstance(value, np.ndarray) else combine_chunks(value)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _constant(column: pa.Array) -> str | None:
    """The value that every row has, as SQL, if it is null, an integer or 0.0, which SQL spells exactly."""
    if column.null_count == len(column):
        return "NULL"
    if column.null_count or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return None
    if column[0] != column[-1]:
        return None
    low, high = (value.as_py() for value in pc.min_max(column).values())
    return repr(low) if low == high and (isinstance(low, int) or low == 0) else None
