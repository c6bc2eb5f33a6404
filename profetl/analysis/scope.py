"""The cards and the time that an analysis looks at."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from threading import RLock
from typing import Any, TypeVar, cast

from profetl import resources
from profetl.analysis.older_sends import pair_older_sends
from profetl.columns.threads import map_ahead
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.dataset.sql import Session
from profetl.dataset.views import view

T = TypeVar("T")

_SMALL_ROWS = 1_000_000  # in all the tables of a scope

_FROM_STEPS = """
    SELECT card, step, sum(computing_ns) AS computing_ns, sum(coalesce(exposed_communication_ns, 0)) AS exposed_ns,
           sum(coalesce(free_ns, 0) + coalesce(omitted_free_ns, 0)) AS free_ns,
           sum(coalesce(lost_launches, 0)) AS lost_launches
    FROM step_breakdown WHERE device_ns > 0 GROUP BY capture, card, step
    QUALIFY step NOTNULL OR count(step) OVER (PARTITION BY capture) = 0"""

_FROM_INTERVALS = """
    SELECT card, NULL::BIGINT AS step, sum(ns * (name = 'Computing')::INT) AS computing_ns,
           sum(ns * (name = 'Communication(Not Overlapped)')::INT) AS exposed_ns,
           sum(ns * (name = 'Free')::INT) AS free_ns, 0 AS lost_launches
    FROM (
        SELECT o.card, o.name, least(o.start_ns + o.dur_ns, w.end_ns) - greatest(o.start_ns, w.start_ns) AS ns
        FROM overlap AS o JOIN selection.windows AS w USING (card)
    ) WHERE ns > 0 GROUP BY card"""


class Scope:
    """SQL here sees only the selected rows. `top` is how many rows a ranking should hold."""

    def __init__(self, session: Session, top: int) -> None:
        self.session = session
        self.selection = session.selection
        self.top = top
        self.cards = self.selection.cards(session.store)
        self._has: dict[tuple[str, str], bool] = {}
        self._results: dict[object, object] = {}
        self._computing: dict[object, RLock] = {}

    @property
    def whole(self) -> "Scope":
        """The scope that this is a chunk of, or else itself."""
        return self

    @property
    def is_timeline(self) -> bool:
        """False for operator profiles and benchmarks, which have no steps, kernels or host."""
        subjects = {self.session.store.subject(card) for card in self.cards if card["status"] != "failed"}
        return not subjects or "job" in subjects

    @property
    def narrows_time(self) -> bool:
        return self.selection.narrows_time

    def rows(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        return self.session.rows(sql, *parameters)

    def row(self, sql: str, *parameters: Any) -> dict[str, Any]:
        """The first row, or an empty dict."""
        return next(iter(self.rows(sql, *parameters)), {})

    def has(self, table: str, condition: str = "true") -> bool:
        if (table, condition) not in self._has:
            query = f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"
            self._has[table, condition] = bool(self.session.store.rows(table) and self.rows(query))
        return self._has[table, condition]

    def once(self, compute: Callable[["Scope"], T]) -> T:
        """`compute(self)`, for what several sections need. A thread that asks meanwhile waits for it."""
        with self._computing.setdefault(compute, RLock()):
            if compute not in self._results:
                self._results[compute] = compute(self)
        return cast(T, self._results[compute])

    def of_whole(self, keep: Callable[["Scope"], str]) -> str:
        """`once`, for a kept table that is of the whole capture even where this scope is a chunk."""
        return self.once(keep)

    def close(self) -> None:
        """The results refer back to this scope, so they would stay in memory until the next garbage collection."""
        self._results.clear()

    def size(self, *tables: str) -> int:
        """Selected rows."""
        return sum(self.row(f"SELECT count(*) AS n FROM {table}")["n"] for table in tables if self.has(table))

    def has_device(self, card: Mapping[str, Any]) -> bool:
        return self.session.store.has_device(card)

    def called(self, card: int) -> str:
        """`rank 3`, else `device 3`, or the card's name where those do not tell it from the others."""
        return self._names.get(card, str(card))

    def identity(self, card: int) -> dict[str, Any]:
        """The keys by which JSON names a card."""
        return {"card": card, "rank": self._by_id.get(card, {}).get("rank"), "called": self.called(card)}

    def per_card(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Rows that have a `card`, with its identity and in the order of the cards."""
        order = {card: at for at, card in enumerate(self._by_id)}
        return [self.identity(row["card"]) | row for row in sorted(rows, key=lambda row: order[row["card"]])]

    @cached_property
    def periods(self) -> str:
        """Names a table of where each card's time went: a row per step, or one for the window or the selected time.

        A step that lost device tasks would pass for a short or idle one, so it `is_counted` only if all steps did.
        """
        source = _FROM_INTERVALS if self.selection.time_ns and self.has("overlap") else _FROM_STEPS
        return self.session.keep(
            "periods",
            f"""SELECT card, step, computing_ns::BIGINT AS computing_ns, exposed_ns::BIGINT AS exposed_communication_ns,
                       free_ns::BIGINT AS free_ns, (computing_ns + exposed_ns + free_ns)::BIGINT AS device_ns,
                       lost_launches::BIGINT AS lost_launches,
                       lost_launches = 0 OR min(lost_launches) OVER (PARTITION BY card) > 0 AS is_counted
                FROM ({source})""",
        )

    @cached_property
    def skews(self) -> str:
        """Names a table of each card's `skew_ns`. An older dataset has it worked out from all its launches."""
        # DuckDB would join the launches of every card, and only then drop those of the measured ones.
        unmeasured = ", ".join(str(card["card"]) for card in self.cards if card["skew_min_ns"] is None) or "NULL"
        return self.session.keep(
            "skews",
            f"""WITH flows AS (FROM main.flows WHERE to_card IN ({unmeasured}))
                SELECT card, skew_ns FROM ({view("clock_skews").sql})""",
        )

    @cached_property
    def skew_ns(self) -> dict[int, int]:
        """The same by card."""
        return {row["card"]: row["skew_ns"] for row in self.rows(f"FROM {self.skews}")}

    @cached_property
    def has_steps(self) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {self.periods} WHERE step NOTNULL LIMIT 1"))

    @cached_property
    def _by_id(self) -> dict[int, dict[str, Any]]:
        return {card["card"]: dict(card) for card in self.session.store.cards}

    @cached_property
    def _names(self) -> dict[int, str]:
        captures = {card["capture"] for card in self.cards}
        cards = [card for card in self._by_id.values() if card["capture"] in captures]
        names = {card["card"]: card["name"] for card in cards}
        cards = [card for card in cards if self.has_device(card)] or cards  # one with no device is no rank
        share_one_rank = len({card["rank"] for card in cards}) == 1
        keys = ("device", "rank") if share_one_rank else ("rank",)  # the later wins
        for key in keys:
            uses = Counter(card[key] for card in cards)
            names |= {c["card"]: f"{key} {c[key]}" for c in cards if c[key] is not None and uses[c[key]] == 1}
        return names


@contextmanager
def opened(
    store: Store, selection: Selection, top: int, scratch: str | None = None, shares: Session | None = None
) -> Iterator[Scope]:
    limit = resources.current().sql_bytes
    with Session(store, selection, scratch, memory_bytes=limit, whole_collectives=True, shares=shares) as session:
        pair_older_sends(session)
        with closing(Scope(session, top)) as scope:
            yield scope


def each_scope(
    work: Callable[[Scope], T], store: Store, selections: Sequence[Selection], top: int, scratch: str | None = None
) -> list[T]:
    """The work's result for each selection. Small ones are all fixed cost, so several are worked on at once."""

    def result(selection: Selection) -> T:
        with opened(store, selection, top, scratch, shared) as scope:
            return work(scope)

    sizes = (sum(store.card_rows(card["card"]) for card in selection.cards(store)) for selection in selections)
    are_small = len(selections) > 1 and max(sizes) <= _SMALL_ROWS
    with Session(store, None, scratch, memory_bytes=resources.current().sql_bytes) as shared:
        return list(map_ahead(result, selections) if are_small else map(result, selections))


def by_capture(store: Store, selection: Selection) -> dict[str | None, Selection]:
    """The selection within each capture that it touches. Cards are compared only within a capture."""
    names = list(dict.fromkeys(card["capture"] for card in selection.cards(store)))
    if len(names) < 2:
        return dict.fromkeys(names, selection)
    return {name: replace(selection, captures=(name,)) for name in names if name}
