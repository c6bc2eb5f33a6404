"""What a figure is per: the mean for one card, and for one step or iteration where both sides have those."""

from functools import cache

from profetl.analysis.scope import Scope
from profetl.analysis.whole_steps import whole_steps
from profetl.dataset.sql import Session


class Side(Scope):
    """One side of a diff. `iterations` is how often the user says that it ran its work, which overrules its steps."""

    def __init__(self, session: Session, top: int, iterations: int | None) -> None:
        super().__init__(session, top)
        self.iterations = iterations
        self.cached_rows = cache(self.rows)  # for the queries that several sections ask; leave their rows as they are


def per(old: Side, new: Side) -> str:
    return "iteration" if old.iterations else "step" if old.has_steps and new.has_steps else "window"


def per_step(old: Side, new: Side) -> bool:
    return per(old, new) == "step"


def is_reported(scope: Scope) -> bool:
    """Whether the vendor's op_statistic must stand in for the kernels."""
    return not scope.has("kernels") and scope.has("reported_statistics", "kind = 'op_statistic'")


def work(side: Side, table: str, *, stepwise: bool) -> tuple[str, int]:
    """The kernels or collectives that count, as SQL, and the number that their sums are divided by."""
    if table == "kernels" and is_reported(side):
        rows = "(SELECT card, op_type AS kernel_type, total_ns AS dur_ns, count AS runs FROM op_type_statistics)"
        return rows, periods_of(side, rows, side.periods if stepwise else None)  # its totals cover all steps
    if not side.has(table):
        return table, 0
    source = "typed_kernels" if table == "kernels" else table
    rows = f"(SELECT *, 1 AS runs FROM {source} {in_steps(side, stepwise=stepwise)})"
    return rows, periods_of(side, rows, whole_steps(side) if stepwise else None)


def in_steps(side: Scope, *, stepwise: bool) -> str:
    """A join that keeps the rows of the steps that count."""
    return f"SEMI JOIN {whole_steps(side)} USING (card, step)" if stepwise else ""


def periods_of(side: Side, rows: str, steps: str | None) -> int:
    """Only of the cards that have such rows: one whose export has only step figures must not lower the mean."""
    periods = f"{steps} WHERE card IN (SELECT card FROM {rows})" if steps else f"(SELECT DISTINCT card FROM {rows})"
    return int(side.cached_rows(f"SELECT count(*) AS n FROM {periods}")[0]["n"]) * (side.iterations or 1)


def waits_differ(old: Side, new: Side) -> bool:
    """Whether only one side knows the wait between steps. Then it is left out of both."""
    known = {
        row["has_wait"]
        for side in (old, new)
        for row in side.cached_rows(f"SELECT DISTINCT has_wait FROM {whole_steps(side)}")
    }
    return len(known) > 1
