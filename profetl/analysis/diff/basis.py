"""What makes two sides comparable: each figure is the mean for one card and, where both sides have steps, one step."""

from profetl.analysis.scope import Scope
from profetl.analysis.units import counted


def per_step(old: Scope, new: Scope) -> bool:
    return old.has_steps and new.has_steps


def work(scope: Scope, table: str, *, stepwise: bool) -> tuple[str, int]:
    """The kernels or collectives that count, as SQL, and the number that their sums are divided by."""
    if not scope.has(table):
        return table, 0
    if not stepwise:
        return table, scope.row(f"SELECT count(DISTINCT card) AS n FROM {table}")["n"]
    steps = f"(SELECT * FROM {scope.periods} WHERE is_counted)"
    rows = f"(SELECT * FROM {table} SEMI JOIN {steps} USING (card, step))"
    # A card whose export has only step figures must not lower the mean.
    return rows, scope.row(f"SELECT count(*) AS n FROM {steps} WHERE card IN (SELECT card FROM {rows})")["n"]


def caveats(old: Scope, new: Scope) -> list[str]:
    texts = []
    for side, scope, other in (("before", old, new), ("after", new, old)):
        if other.has_steps and not scope.has_steps:
            texts.append(f"There are no steps {side}, so whole windows are compared, whatever their lengths.")
        if other.has("kernels") and not scope.has("kernels"):
            texts.append(f"There are no kernels {side}, so ops are not compared.")
        if damaged := sum(card["status"] != "ok" for card in scope.cards):
            texts.append(f"Data is lost on {counted(damaged, 'card')} {side}, which may pass for a change.")
        if (captures := len({card["capture"] for card in scope.cards})) > 1:
            texts.append(f"{captures} captures are pooled {side}; --capture-{'a' if scope is old else 'b'} picks one.")
    if len(old.cards) != len(new.cards) and old.is_timeline:
        texts.append(f"{counted(len(old.cards), 'card')} before and {len(new.cards):,} after; figures are per card.")
    return texts
