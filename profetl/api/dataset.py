"""A converted dataset, as `profetl.open` returns it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from profetl import schema
from profetl.analysis.blocks import Sections
from profetl.api.arguments import iterations_from, report_location, selection_from, top_from
from profetl.dataset import views
from profetl.dataset.reader import Answer, Store
from profetl.errors import UsageError, did_you_mean
from profetl.formats.sql import quoted
from profetl.storage.failures import explained
from profetl.viewer.notebook import Displayed

_OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "in", "not in")


class Dataset(Displayed):
    """The tables and views of one output folder. Results are Arrow tables, whose integers stay exact in pandas too."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __repr__(self) -> str:
        return f"<profetl.Dataset at {self._store.location}>"

    def _sections(self) -> Sections:
        from profetl.viewer.contents import contents

        return self._answer(contents)

    @property
    def is_complete(self) -> bool:
        """False if a card is partial or failed, or its input was unreachable; `diagnostics` says which, and why."""
        listing = self._store.manifest
        return not listing.unreachable and all(card.status == "ok" for card in listing.cards)

    @property
    def tables(self) -> tuple[str, ...]:
        """The names of the tables."""
        return schema.TABLES

    @property
    def views(self) -> tuple[str, ...]:
        """The names of the views."""
        return views.VIEWS

    def table(
        self, name: str, *, columns: Sequence[str] | None = None, filters: Sequence[tuple[str, str, Any]] = ()
    ) -> pa.Table:
        """A table or view. Only the columns and row groups that are needed are read.

        A row must pass every filter, such as `("rank", "in", [0, 1])` or `("dur_ns", ">", 1000)`. The operators are
        `=`, `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`. Compare with None to find nulls.
        """
        from profetl.dataset.sql import RELATIONS, Session, unknown_relation

        if name not in RELATIONS:
            raise UsageError(unknown_relation(name))

        def read(store: Store) -> pa.Table:
            with Session(store) as session:
                known = [row["column_name"] for row in session.rows(f"DESCRIBE SELECT * FROM {name}")]
                wanted = [columns] if isinstance(columns, str) else columns or known
                conditions = [_condition(item, name, known) for item in filters or ()]
                sql = (
                    f"SELECT {', '.join(_column(column, name, known) for column in wanted)} FROM {name}"
                    f" WHERE {' AND '.join(text for text, _ in conditions) or 'true'}"
                )
                with session.ask(sql, [value for _, values in conditions for value in values]) as result:
                    return exact(result.read_all())

        return self._answer(read)

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """The result of one DuckDB query over the tables and views. Each `?` in it takes the next parameter."""
        from profetl.dataset.sql import UserSession

        def ask(store: Store) -> pa.Table:
            with UserSession(store) as session, session.ask(query, parameters) as result:
                return exact(result.read_all())

        return self._answer(ask)

    def summary(
        self,
        *,
        capture: str | None = None,
        ranks: str | None = None,
        steps: str | None = None,
        time: str | None = None,
        find: str | None = None,
        top: int | None = None,
    ) -> dict[str, Any]:
        """What `profetl summary --json` prints. The selection is written as on the command line: `ranks="0-7"`."""
        from profetl.analysis.summary import summarise
        from profetl.api.results import Summary

        selection = selection_from(capture, ranks, steps, time)
        rows = top_from(top, 8 if find is None else 30)
        return Summary(self._answer(lambda store: summarise(store, selection, rows, find)))

    def findings(
        self, *, capture: str | None = None, ranks: str | None = None, steps: str | None = None, time: str | None = None
    ) -> pa.Table:
        """What to change: a row for each finding of `summary`, by capture and with the greatest saving first."""
        from profetl.analysis.findings.tables import findings_table

        selection = selection_from(capture, ranks, steps, time)
        return self._answer(lambda store: exact(findings_table(store, selection)))

    def critical_path(
        self, *, capture: str | None = None, ranks: str | None = None, steps: str | None = None, time: str | None = None
    ) -> pa.Table:
        """What each step's end waited for, across cards: a row for each segment, by capture and in order of time."""
        from profetl.analysis.findings.tables import critical_path_table

        selection = selection_from(capture, ranks, steps, time)
        return self._answer(lambda store: exact(critical_path_table(store, selection)))

    def diff(
        self,
        after: "Dataset",
        *,
        fail_above: str | None = None,
        capture_a: str | None = None,
        capture_b: str | None = None,
        ranks: str | None = None,
        top: int | None = None,
        ranks_a: str | None = None,
        ranks_b: str | None = None,
        steps: str | None = None,
        steps_a: str | None = None,
        steps_b: str | None = None,
        iterations: int | str | Sequence[int] | None = None,
        report: "str | os.PathLike[str] | None" = None,
    ) -> dict[str, Any]:
        """What `profetl diff --json` prints, with this dataset as the baseline. `failed` is the gate's outcome.

        `iterations` is one number for both sides, or a pair.
        """
        from profetl.analysis.diff import Operand, compare
        from profetl.api.results import Diff

        old = selection_from(capture_a, ranks if ranks_a is None else ranks_a, steps if steps_a is None else steps_a)
        new = selection_from(capture_b, ranks if ranks_b is None else ranks_b, steps if steps_b is None else steps_b)
        rows, target, (was, now) = top_from(top, 10), report_location(report), iterations_from(iterations)
        facts = self._answer(
            lambda a: after._answer(lambda b: compare(Operand(a, old, was), Operand(b, new, now), rows, fail_above))
        )
        if target:
            from profetl.writers.report.writing import diff_page

            with explained():
                target.write(diff_page(f"{self._store.location.name} -> {after._store.location.name}", facts))
        return Diff(facts)

    def _answer(self, work: Callable[[Store], Answer]) -> Answer:
        """Once a run has replaced the dataset, this one stays with the new."""

        def on(store: Store) -> Answer:
            self._store = store
            return work(store)

        return self._store.answer(on)


def store_of(dataset: Dataset) -> Store:
    """For the command line; the store is no part of the public API."""
    return dataset._store


def _column(column: str, table: str, known: Sequence[str]) -> str:
    if column not in known:
        hint = did_you_mean(str(column), known, f"It has: {', '.join(known)}.")
        raise UsageError(f"{table} has no column {column!r}. {hint}")
    return quoted(column)


def _condition(item: tuple[str, str, Any], table: str, known: Sequence[str]) -> tuple[str, list[Any]]:
    """A filter as SQL, and its parameters."""
    if not isinstance(item, (tuple, list)) or len(item) != 3 or item[1] not in _OPERATORS:
        raise UsageError(f"the filter {item!r}: expected (column, operator, value), with {', '.join(_OPERATORS)}.")
    column, operator, value = _column(item[0], table, known), item[1], item[2]
    if operator in ("in", "not in"):
        if isinstance(value, str) or not hasattr(value, "__iter__"):
            raise UsageError(f"the filter {item!r}: expected a list of values.")
        values = list(value)
        if not values:  # SQL has no empty list
            return "false" if operator == "in" else "true", []
        return f"{column} {operator} ({', '.join('?' for _ in values)})", values
    if value is None and operator in ("=", "==", "!="):
        return f"{column} IS NOT NULL" if operator == "!=" else f"{column} IS NULL", []
    return f"{column} {operator} ?", [value]


def exact(rows: pa.Table) -> pa.Table:
    """Make sums plain int64 where they fit, and tell pandas to keep integers with nulls as integers."""
    for at, field in enumerate(rows.schema):
        if field.type == pa.decimal128(38, 0):
            with suppress(pa.ArrowInvalid):
                rows = rows.set_column(at, field.name, rows.column(at).cast(pa.int64()))
    return rows.replace_schema_metadata(schema.pandas_metadata(rows.schema))
