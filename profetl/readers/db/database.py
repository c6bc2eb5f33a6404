"""One of the vendor's SQLite files: its tables by the columns present, its strings and its enumerations."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.ascend import db_tables
from profetl.columns.arrays import Ints, dictionary_array
from profetl.columns.index import KeyIndex
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats.sqlite.pages import LOST, Pages
from profetl.formats.sqlite.records import ROWID, Kind, decode
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs

DAMAGED = Code(
    "db.damaged",
    "error",
    "Pages of a SQLite file are cut off, zeroed or overwritten. The count is of those pages.",
    "The rows on the other pages were kept, and a name that was lost is null. Copy or export the file again.",
)
UNFINISHED = Code(
    "db.unfinished_write",
    "info",
    "A SQLite file has a write-ahead log or a journal beside it: a program has it open, or was stopped.",
    "Nothing. A private copy was brought to its last committed state, and that was read.",
)

# Columns by name. Integers are NumPy arrays with -1 for NULL, floats have NaN for it, and text is an Arrow array.
DbRows: TypeAlias = dict[str, Any]
Tidy: TypeAlias = Callable[[pa.Array], pa.Array]


def plain(name: str) -> str:
    """Releases spell one column `allocationTime` and `allocation_time`."""
    return name.lower().replace("_", "")


@dataclass(frozen=True)
class Table:
    name: str
    root: int
    columns: tuple[str, ...]
    positions: Mapping[str, int]  # by plain name


class Database:
    def __init__(self, inputs: Inputs, file: InputFile) -> None:
        self.file = file.path
        self._findings: list[Diagnostic] = []
        self._damaged: dict[str, int] = {}
        try:
            self._pages = Pages(self._committed(inputs, file), file.path)
        except OSError as error:
            inputs.had_read_error = True
            raise InputError(file.path, f"it cannot be read ({error.strerror})", "Check its permissions.") from None
        self.tables = self._read_schema()
        if not self.tables:
            cause = "its list of tables is cut off or damaged" if self._damaged else "it has no tables"
            raise InputError(file.path, cause, "Copy or export the file again.")

    def has(self, table: str, column: str | None = None) -> bool:
        found = self.tables.get(plain(table))
        return found is not None and (column is None or plain(column) in found.positions)

    def batches(self, table: str, ints: str = "", floats: str = "", texts: str = "") -> Iterator[DbRows]:
        """The named columns, in stored order. One that is absent is all NULL; `a|b` is the first of those present."""
        if found := self.tables.get(plain(table)):
            yield from self._batches(found, _kinds(ints, floats, texts))

    def read(self, table: str, ints: str = "", floats: str = "", texts: str = "") -> DbRows:
        empty = {name.partition("|")[0]: _nulls(kind, 0) for name, kind in _kinds(ints, floats, texts).items()}
        return _joined([empty, *self.batches(table, ints, floats, texts)])

    def count(self, table: str) -> int:
        return sum(len(rows["rowid"]) for rows in self.batches(table, "rowid"))

    def text(self, ids: Ints, tidy: Tidy | None = None) -> pa.DictionaryArray:
        """The strings of these ids, with null for `N/A`. `tidy` is applied once to each distinct one."""
        index, strings = self._strings
        return _chosen(index.first(ids), strings, tidy)

    def enum(self, table: str, ids: Ints, tidy: Tidy | None = None) -> pa.DictionaryArray:
        """The names of these ids, by the file's own `ENUM_` table if it has one."""
        names = dict(db_tables.ENUMS[table])
        own = self.read(table, "id", texts="name")
        names |= dict(zip(own["id"].tolist(), own["name"].to_pylist(), strict=True))
        texts = pa.array([None if name in db_tables.NO_NAME else name for name in names.values()], pa.string())
        return _chosen(KeyIndex(np.array(list(names))).first(ids), texts, tidy)

    def findings(self) -> Iterator[Diagnostic]:
        """Call this after reading."""
        yield from self._findings
        if missing := self._pages.missing:
            cause = f"the file is cut short, to {self._pages.count:,} of its {self._pages.count + missing:,} pages"
            yield DAMAGED(cause, file=self.file, count=missing)
        for table, pages in sorted(self._damaged.items()):
            yield DAMAGED(f"pages of the table {table} are missing or damaged", file=self.file, count=pages)

    @cached_property
    def _strings(self) -> tuple[KeyIndex, pa.Array]:
        rows = self.read("STRING_IDS", "id", texts="value")
        return KeyIndex(rows["id"]), rows["value"]

    def _batches(self, table: Table, kinds: Mapping[str, Kind]) -> Iterator[DbRows]:
        positions: dict[str, tuple[int | None, Kind]] = {}
        for choices, kind in kinds.items():
            present = (table.positions[name] for name in map(plain, choices.split("|")) if name in table.positions)
            positions[choices.partition("|")[0]] = next(present, None), kind
        wanted = {position: kind for position, kind in positions.values() if position is not None}
        leaves = self._pages.leaves(table.root)
        numbers = [number for number in leaves if number != LOST]
        damaged, step = len(leaves) - len(numbers), max(resources.current().chunk_bytes // self._pages.size, 1)
        pending: list[DbRows] = []
        count = 0
        for at in range(0, len(numbers), step):
            found = decode(self._pages, numbers[at : at + step], len(table.columns), wanted)
            damaged += found.damaged_pages
            count += found.rows
            pending.append(
                {
                    name: _nulls(kind, found.rows) if position is None else _as_kind(found.columns[position], kind)
                    for name, (position, kind) in positions.items()
                }
            )
            if count and (count + found.rows > resources.current().batch_rows or at + step >= len(numbers)):
                yield _joined(pending)
                pending, count = [], 0
        if damaged:
            self._damaged[table.name] = max(damaged, self._damaged.get(table.name, 0))

    def _read_schema(self) -> dict[str, Table]:
        columns = ("type", "name", "tbl_name", "rootpage", "sql")
        master = Table("sqlite_master", 1, columns, {plain(name): at for at, name in enumerate(columns)})
        tables = {}
        for rows in self._batches(master, _kinds("rootpage", "", "type name sql")):
            for entry in pa.table(rows).to_pylist():
                if entry["type"] != "table" or entry["rootpage"] < 1 or (entry["name"] or "").startswith("sqlite_"):
                    continue
                if table := _declared(entry["name"], entry["rootpage"], entry["sql"]):
                    tables[plain(table.name)] = table
                else:
                    self._findings.append(DAMAGED(f"the table {entry['name']} cannot be understood", file=self.file))
        return tables

    def _committed(self, inputs: Inputs, file: InputFile) -> Path:
        """The file, or a copy of it into which SQLite has played its log or journal."""
        path = inputs.path(file)
        logs = {ending: path.with_name(path.name + ending) for ending in ("-wal", "-journal")}
        for log in inputs.of_kind("db_wal"):
            if log.path == f"{file.path}-wal":
                logs["-wal"] = inputs.path(log)
        logs = {ending: log for ending, log in logs.items() if log.is_file() and log.stat().st_size}
        if not logs:
            return path
        copy = Path(tempfile.mkdtemp(dir=inputs.scratch), "copy.db")
        for ending, source in {"": path, **logs}.items():
            shutil.copyfile(source, f"{copy}{ending}")
        try:
            with closing(sqlite3.connect(copy)) as connection:
                connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
                connection.execute("PRAGMA journal_mode = DELETE").fetchall()
        # SQLite's message may quote damaged bytes, and it runs out of memory on a row whose size is damaged.
        except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
            cause = str(error) or "a row is too large"
            self._findings.append(DAMAGED(f"the log beside it cannot be applied: {cause}", file=file.path))
            return path
        self._findings.append(UNFINISHED(f"read together with its {' and '.join(logs)} file", file=file.path))
        return copy


def _declared(name: str, root: int, sql: str) -> Table | None:
    """Let SQLite parse the `CREATE TABLE`, in an empty database in which it may run no query."""
    forbidden = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_RECURSIVE)
    if not (sql or "").upper().startswith("CREATE TABLE"):
        return None
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_DENY if action in forbidden else sqlite3.SQLITE_OK
            )
            connection.execute(sql)
            connection.set_authorizer(None)
            query = "SELECT name, upper(type), pk FROM pragma_table_xinfo(?) WHERE hidden != 2"
            columns = connection.execute(query, [name]).fetchall()
            has_key_index = connection.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name])
            key_is_rowid = not has_key_index.fetchall()
    except (sqlite3.Error, ValueError):
        return None
    positions = {plain(column): ROWID if key and key_is_rowid else at for at, (column, _, key) in enumerate(columns)}
    return Table(name, root, tuple(column[0] for column in columns), positions) if columns else None


def _kinds(ints: str, floats: str, texts: str) -> dict[str, Kind]:
    groups: tuple[tuple[str, Kind], ...] = ((ints, "int"), (floats, "float"), (texts, "text"))
    return {name: kind for names, kind in groups for name in names.split()}


def _nulls(kind: Kind, rows: int) -> Any:
    if kind == "text":
        return pa.nulls(rows, pa.string())
    return np.full(rows, -1 if kind == "int" else np.nan)


def _as_kind(column: Any, kind: Kind) -> Any:
    """An integer key is decoded as integers, whatever was asked for."""
    if kind == "text":
        return column if isinstance(column, pa.Array) else pa.array(column).cast(pa.string())
    return column.astype(np.float64, copy=False) if kind == "float" else column


def _joined(parts: list[DbRows]) -> DbRows:
    joined = {}
    for name, first in parts[0].items():
        columns = [part[name] for part in parts]
        joined[name] = pa.concat_arrays(columns) if isinstance(first, pa.Array) else np.concatenate(columns)
    return joined


def _chosen(positions: Ints, texts: pa.Array, tidy: Tidy | None) -> pa.DictionaryArray:
    """`texts[positions]`, with a dictionary of only the texts in use."""
    is_used = np.zeros(len(texts) + 1, np.bool_)
    is_used[positions] = True
    used = np.flatnonzero(is_used[:-1])
    chosen = texts.take(used) if tidy is None else tidy(texts.take(used))
    has_text = np.asarray(pc.invert(pc.is_in(chosen, pa.array([db_tables.NOT_AVAILABLE, "", None]))))
    codes = np.full(len(texts) + 1, -1, np.int32)
    codes[used[has_text]] = np.arange(np.count_nonzero(has_text))
    return dictionary_array(codes[positions], chosen.filter(has_text))
