"""A new SQLite file with the vendor's tables. As in the vendor's own, a table with no rows is absent."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend import db_tables
from profetl.formats.sql import quoted
from profetl.formats.sqlite.insert import Loader, loading


class VendorDb:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.tables: set[str] = set()

    def create(self, table: str) -> None:
        if table not in self.tables:
            columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in db_tables.columns(table).items())
            self._loader.create(table, f"({columns})")
            self.tables.add(table)

    def insert(self, table: str, *batches: Mapping[str, Any] | pa.Table) -> None:
        """Columns that the table does not have are ignored."""
        names = db_tables.columns(table)
        chosen = []
        for batch in batches:
            given = batch if isinstance(batch, Mapping) else batch.schema.names
            chosen.append({name: batch[name] for name in names if name in given})
        arrays = [value for value in chosen[0].values() if isinstance(value, (pa.Array, pa.ChunkedArray, np.ndarray))]
        if all(map(len, arrays)):  # any other value is one for all rows
            self.create(table)
            self._loader.insert(table, *chosen)

    def insert_rows(self, table: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            self.insert(table, pa.Table.from_pylist(rows))

    def index(self, name: str, table: str, columns: str) -> None:
        if table in self.tables:
            self._loader.execute(f"CREATE INDEX {name} ON {table} ({columns})")


@contextmanager
def vendor_db(path: Path) -> Iterator[VendorDb]:
    """The file exists afterwards only if it got a table."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with loading(path) as loader:
        db = VendorDb(loader)
        yield db
    if not db.tables:
        path.unlink()
