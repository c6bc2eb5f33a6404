"""Plan and write the SQLite file."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import sqlite_utils

from profetl import resources, schema
from profetl.columns.segments import edges_by_size
from profetl.columns.spill import coalesce_batches
from profetl.columns.texts import long_text_bytes
from profetl.dataset import views
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import ProfetlError
from profetl.formats.sql import literal, path_text, quoted
from profetl.formats.sqlite.insert import PRAGMAS, loading
from profetl.writers import Options, WriteTask

FILE = "profile.sqlite"

NO_SEARCH = Code(
    "sqlite.no_search",
    "warning",
    "This Python's SQLite is older than 3.34 or lacks FTS5, so `profile.sqlite` has no `names_fts` index.",
    "Search the `names` table with LIKE, or export again with a newer Python.",
)

_TYPES = {"int": "INTEGER", "instant": "INTEGER", "bool": "INTEGER", "float": "REAL", "text": "TEXT", "json": "TEXT"}
_REFERENCES = {"card": "cards", "to_card": "cards", "host_card": "cards", "last_card": "cards"}


def plan(store: Store, options: Options) -> list[WriteTask]:
    options.selection.cards(store)
    return [partial(_write, options.selection)]


def _write(selection: Selection, store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    path = folder / FILE
    try:
        names = _load(path, _rows(store, selection, scratch))
        with closing(_open(path)) as database:
            database.execute(f"PRAGMA temp_store_directory = {literal(path_text(scratch))}")
            try:
                _create_indexes(database)
            finally:
                database.execute("PRAGMA temp_store_directory = ''")  # it holds for the whole process
            findings = _create_search(database, names)
            database.execute(f"PRAGMA user_version = {schema.VERSION}")
            database.conn.commit()
            for name in views.VIEWS:  # last, as an old SQLite cannot parse them
                database.create_view(name, "\n" + views.view(name).sql)
            database.conn.commit()
    except sqlite3.OperationalError as error:
        raise ProfetlError(
            f"{FILE} could not be written: {error}. Check the free space, or leave sqlite out of --to."
        ) from None
    return findings


def _open(path: Path) -> sqlite_utils.Database:
    database = sqlite_utils.Database(path, execute_plugins=False)
    for pragma in PRAGMAS:
        database.execute(f"PRAGMA {pragma}")
    return database


def _definition(table: schema.Table) -> str:
    lines = [f"{quoted(column.name)} {_TYPES[column.type]}" for column in table.columns]
    if table.key:
        lines.append(f"PRIMARY KEY ({', '.join(map(quoted, table.key))})")
    lines += [
        f"FOREIGN KEY ({column}) REFERENCES {target} (card)"
        for column, target in _REFERENCES.items()
        if column in table.arrow.names and (column, target) != ("card", table.name)
    ]
    if table.describes:
        lines.append(f"FOREIGN KEY (card, id) REFERENCES {table.describes} (card, id)")
    # Rows stored in key order need no second tree for the key.
    storage = " WITHOUT ROWID" if len(table.key) > 1 else ""
    return f"( -- {table.row}\n  " + ",\n  ".join(lines) + f"\n){storage}"


def _rows(store: Store, selection: Selection, scratch: Path) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Tables with ids come by card and id, since rows in the order of their key load fastest."""
    has_ids = {table: schema.table(table).key == ("card", "id") for table in schema.TABLES}
    if selection == Selection():
        for table in schema.TABLES:
            cards = sorted(segment.card for file in store.manifest.files(table) for segment in file.segments)
            order = cards if cards and has_ids[table] else [None]
            batches = (batch for card in order for batch in store.batches(table, card=card, coded=True))
            for batch in coalesce_batches(batches):  # many cards are tiny
                edges = edges_by_size(long_text_bytes(batch), resources.current().spool_bytes // 4)
                yield from ((table, batch[first:end]) for first, end in pairwise(edges.tolist()))
        return
    from profetl.dataset.sql import Session

    with Session(store, selection, str(scratch)) as session:
        for table in schema.TABLES:
            query = f"SELECT * FROM {table}" + (" ORDER BY card, id" if has_ids[table] else "")
            yield from ((table, batch) for batch in session.batches(query))


def _load(path: Path, rows: Iterator[tuple[str, pa.RecordBatch]]) -> Counter[tuple[str, str]]:
    """Insert the rows. Returns how often each table has each name."""
    names: Counter[tuple[str, str]] = Counter()
    with loading(path) as loader:
        for table in schema.TABLES:
            loader.create(table, _definition(schema.table(table)))
        for table, batch in rows:
            if filled := {name: batch[name] for name in batch.schema.names if batch[name].null_count < len(batch)}:
                loader.insert(table, filled)
            if "name" in batch.schema.names and table != "cards":
                counts = pc.value_counts(batch["name"].drop_null())
                keys = ((table, name) for name in counts.field("values").to_pylist())
                names.update(dict(zip(keys, counts.field("counts").to_pylist(), strict=True)))
    return names


def _create_indexes(database: sqlite_utils.Database) -> None:
    for table in map(schema.table, schema.TABLES):
        for columns in table.indexes:
            database.table(table.name).create_index(columns)
    # Sampled statistics, so that the planner knows that `card` alone selects almost nothing.
    database.executescript("PRAGMA analysis_limit = 1000; ANALYZE;")


def _create_search(database: sqlite_utils.Database, names: Counter[tuple[str, str]]) -> list[Diagnostic]:
    """Each distinct name once, with an index that finds any three letters or more of it."""
    table = database.create_table("names", {"name": str, "source": str, "count": int})
    rows = ((name, source, count) for (source, name), count in sorted(names.items()))
    database.conn.executemany("INSERT INTO names VALUES (?, ?, ?)", rows)
    database.conn.commit()
    try:
        table.enable_fts(["name"], tokenize="trigram")
    except sqlite3.OperationalError as error:
        if "no such" not in str(error):
            raise
        return [NO_SEARCH(f"SQLite {sqlite3.sqlite_version} cannot index names: {error}", file=FILE)]
    return []
