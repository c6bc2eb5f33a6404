"""DuckDB over exactly the files that a dataset's manifest lists. It reads nothing else and writes nothing."""

import re
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from uuid import uuid4

import duckdb
import pyarrow as pa

from profetl import resources, schema
from profetl.dataset import sql_selection, views
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.dataset.sql_files import READ_ONLY, ListedFiles
from profetl.errors import ProfetlError, StorageError, UsageError, did_you_mean
from profetl.formats.sql import literal, path_text, quoted
from profetl.storage.failures import explanation, is_disk_full

RELATIONS = tuple(sorted((*schema.TABLES, *views.VIEWS)))

_TYPES = {"int": "BIGINT", "instant": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}
_MISTAKES = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)


class Session:
    """The tables and views of a dataset, or of a selection of it, under their own names. Threads take turns in it."""

    def __init__(
        self,
        store: Store,
        selection: Selection | None = None,
        scratch: str | None = None,
        *,
        memory_bytes: int | None = None,
        whole_collectives: bool = False,
        within: Mapping[str, str] | None = None,
        shares: "Session | None" = None,
    ) -> None:
        """`within` gives some tables a further condition.

        It `shares` another's threads, memory and file footers, which spares most of the cost of opening it.
        """
        self.store, self._within = store, within or {}
        self.selection = selection or Selection()
        self._conditions = sql_selection.Conditions(store, self.selection, whole_collectives=whole_collectives)
        self._defined: set[str] = set()
        self._turn = threading.RLock()
        self._closing = ExitStack()
        self._paths: dict[str, list[str]]
        if shares:
            self._connection, self._paths = self._closing.enter_context(shares._catalog()), shares._paths
        else:
            self._connect(scratch, memory_bytes)
        self._connection.execute(self._conditions.setup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def rows(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        """The small result of one of our own queries."""
        with self._running(sql):
            result = self._connection.execute(sql, list(parameters))  # a relation would be bound twice
            names = [column[0] for column in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def keep(self, name: str, sql: str, *parameters: Any) -> str:
        """Run one of our own queries once, and return the name under which later ones read its result."""
        with self._running(sql):
            self._connection.execute(f"CREATE TABLE IF NOT EXISTS selection.{name} AS {sql}", list(parameters))
        return f"selection.{name}"

    def hold(self, name: str, rows: pa.Table) -> str:
        """Let our own queries read rows that were computed outside SQL, and return the name for it."""
        with self._turn:
            self._connection.register(f"held_{name}", rows)
        return f"held_{name}"

    def add_rows(self, table: str, rows: pa.Table) -> None:
        """Let our own queries see further rows in a table."""
        self._defined.add(table)
        both = f"{self._table(table)} UNION ALL BY NAME SELECT * FROM {self.hold(f'more_{table}', rows)}"
        self._define(views.named_in(both))
        self._connection.execute(f"CREATE OR REPLACE VIEW {table} AS {both}")

    def batches(self, sql: str, *parameters: Any) -> Iterator[pa.RecordBatch]:
        """The result of one of our own queries, in pieces. Read it to its end before the next query."""
        with self._running(sql):
            yield from _reader(self._connection.sql(sql, params=list(parameters)))

    def read(self, sql: str, *parameters: Any) -> pa.Table:
        """The same in one table, which has its columns even if it has no rows."""
        with self._running(sql):
            return _reader(self._connection.sql(sql, params=list(parameters))).read_all()

    @contextmanager
    def ask(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[pa.RecordBatchReader]:
        """A query whose mistakes, whenever they show, are a `UsageError`. A user's own SQL needs a `UserSession`."""
        with self._file_errors():
            words = set(re.findall(r"\w+", sql.lower()))
            lists_them = re.search(r"\b(show|describe\W*$|information_schema|duckdb_|pragma|sqlite_)", sql.lower())
            self._define([name for name in RELATIONS if lists_them or name in words])
            try:
                if "pivot" in words and ";" not in (bare := sql.rstrip("; \t\r\n")):
                    sql = f"FROM ({bare}\n)"  # DuckDB does not say whether a pivot writes, but no subquery can
                elif [s.type for s in self._connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                    raise UsageError("expected one query that only reads, such as SELECT, DESCRIBE or SHOW TABLES.")
                yield _reader(self._connection.sql(sql, params=list(parameters)))
            except duckdb.PermissionException:
                raise UsageError("a query reads this dataset's tables and views, and no other file.") from None
            except _MISTAKES as error:
                raise UsageError(_explained(str(error))) from None

    def _connect(self, scratch: str | None, memory_bytes: int | None) -> None:
        spill = self._closing.enter_context(tempfile.TemporaryDirectory(prefix="profetl-sql-", dir=scratch))
        threads = resources.current().threads
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": path_text(spill),
            "threads": threads,
        }
        if memory_bytes:
            config["memory_limit"] = f"{memory_bytes * max(1, threads // 2)}B"
        self._connection = self._closing.enter_context(duckdb.connect(config=config))
        self._paths = self._mount()
        allowed = ", ".join(literal(path) for paths in self._paths.values() for path in paths)
        self._connection.execute(
            "SET enable_progress_bar = false; SET GLOBAL parquet_metadata_cache = true;"
            f" SET allowed_paths = [{allowed}]; SET enable_external_access = false; SET lock_configuration = true;"
        )

    @contextmanager
    def _catalog(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A further connection to this database, with names of its own."""
        with self._turn:
            connection = self._connection.cursor()
        with connection:
            name = f"session_{uuid4().hex}"
            connection.execute(f"ATTACH ':memory:' AS {name}; USE {name}")
            yield connection
            connection.execute(f"USE memory; DETACH {name}")

    @contextmanager
    def _running(self, sql: str) -> Iterator[None]:
        with self._turn, self._file_errors():
            self._define(views.named_in(sql))
            yield

    def _define(self, names: Sequence[str]) -> None:
        """Only when first used, since DuckDB opens a file to define its table."""
        for name in names:
            if name not in self._defined:
                self._defined.add(name)
                sql = views.view(name).sql if name in views.VIEWS else self._table(name)
                self._define(views.named_in(sql))
                self._connection.execute(f"CREATE VIEW {name} AS\n{sql}")

    def _table(self, name: str) -> str:
        absent = self.store.absent_columns(name)
        stand_ins = {c.name: f"NULL::{_TYPES.get(c.type, 'VARCHAR')}" for c in schema.table(name).columns}
        if name == "captures" and "title" in absent and self._paths[name] and self.store.titles:
            cases = " ".join(f"WHEN {literal(key)} THEN {literal(title)}" for key, title in self.store.titles.items())
            stand_ins["title"] = f"CASE capture {cases} END"
        columns = ", ".join(f"{sql} AS {quoted(c)}" if c in absent else quoted(c) for c, sql in stand_ins.items())
        if not self._paths[name]:
            return f"SELECT {columns} WHERE false"
        # A folder named like `rank=3` above the dataset must not become a column.
        files = f"read_parquet([{', '.join(map(literal, self._paths[name]))}], hive_partitioning = false)"
        chosen = f"{self._conditions.of(name)} AND ({self._within.get(name, 'true')})"
        return f"SELECT * FROM (SELECT {columns} FROM {files}) AS t WHERE {chosen}"

    def _mount(self) -> dict[str, list[str]]:
        """The paths by which DuckDB opens each table's files."""
        listed = {table: [file.path for file in self.store.manifest.files(table)] for table in schema.TABLES}
        root = self.store.location.url
        if not self._may_open_directly():
            files = ListedFiles(self.store)
            self._connection.register_filesystem(files)
            root = f"{files.protocol}:/"
        return {table: [f"{root}/{path}" for path in paths] for table, paths in listed.items()}

    def _may_open_directly(self) -> bool:
        """DuckDB would read some characters of a path as a pattern, and takes only UTF-8."""
        url = self.store.location.url
        return bool(self.store.location.local) and path_text(url) == url and not re.search(r"[*?\[\\]", url)

    @contextmanager
    def _file_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise ProfetlError("the query ran out of memory. Narrow it to fewer cards or steps.") from None
        except (duckdb.Error, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            if is_disk_full(error):
                raise ProfetlError(explanation(error)) from None
            if outage := re.search(f"{StorageError.__name__}: (.*)", str(error)):  # DuckDB keeps only its text
                raise StorageError(outage[1]) from None
            if "parquet" not in str(error).lower() and not isinstance(error, FileNotFoundError):
                raise ProfetlError(f"the query failed: {error}") from None
            raise ProfetlError(
                f"{self.store.location}: a file that the manifest lists is missing or damaged"
                f" ({str(error).splitlines()[0]}). If a run is writing the dataset, try again after it;"
                " otherwise convert again."
            ) from None


class UserSession(Session):
    """For SQL that a user wrote.

    DuckDB may write wherever it may read, and a `COPY` can hide in a `SELECT`. So here it is given no path on the
    disk, only a file system that cannot write.
    """

    def _may_open_directly(self) -> bool:
        return False

    @contextmanager
    def _file_errors(self) -> Iterator[None]:
        try:
            with super()._file_errors():
                yield
        except ProfetlError as error:
            if READ_ONLY in str(error):
                raise UsageError(f"{READ_ONLY}. To save its result, redirect the output.") from None
            raise


def _reader(result: duckdb.DuckDBPyRelation) -> pa.RecordBatchReader:
    to_reader = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader  # renamed in DuckDB 1.5
    return to_reader(resources.current().batch_rows)


def _explained(message: str) -> str:
    """DuckDB suggests columns well, but for a table it may offer one of its own catalogue."""
    if match := re.search(r'Table with name "?(.+?)"? does not exist', message):
        return unknown_relation(match[1])
    return message.replace("Candidate bindings:", "Did you mean:")


def unknown_relation(name: str) -> str:
    hint = did_you_mean(name.lower(), RELATIONS, "The query SHOW TABLES lists them.")
    return f"there is no table or view {name!r}. {hint}"
