"""What makes two sides comparable: each figure is the mean for one card and, where both sides have steps, one step."""

from profetl.analysis.scope import Scope
from profetl.analysis.units import counted


def per_step(old: Scope, new: Scope) -> bool:
    return old.has_steps and new.has_steps


def is_reported(scope: Scope) -> bool:
    """Whether the vendor's op_statistic must stand in for the kernels."""
    return not scope.has("kernels") and scope.has("reported_statistics", "kind = 'op_statistic'")


def work(scope: Scope, table: str, *, stepwise: bool) -> tuple[str, int]:
    """The kernels or collectives that count, as SQL, and the number that their sums are divided by."""
    steps = f"(SELECT * FROM {scope.periods} WHERE is_counted)"
    if table == "kernels" and is_reported(scope):
        rows = "(SELECT card, op_type AS kernel_type, total_ns AS dur_ns, count AS runs FROM op_type_statistics)"
        steps = scope.periods  # its totals cover them all
    elif scope.has(table):
        in_steps = f"SEMI JOIN {steps} USING (card, step)" if stepwise else ""
        rows = f"(SELECT *, 1 AS runs FROM {'typed_kernels' if table == 'kernels' else table} {in_steps})"
    else:
        return table, 0
    # A card whose export has only step figures must not lower the mean.
    periods = f"{steps} WHERE card IN (SELECT card FROM {rows})" if stepwise else f"(SELECT DISTINCT card FROM {rows})"
    return rows, scope.row(f"SELECT count(*) AS n FROM {periods}")["n"]


def caveats(old: Scope, new: Scope) -> list[str]:
    texts, stepwise = [], per_step(old, new)
    for side, scope, other in (("before", old, new), ("after", new, old)):
        if other.has_steps and not scope.has_steps:
            texts.append(f"There are no steps {side}, so whole windows are compared, whatever their lengths.")
        if (other.has("kernels") or is_reported(other)) and not work(scope, "kernels", stepwise=stepwise)[1]:
            where = f"in the steps {side}" if stepwise else side
            texts.append(f"There are no kernels {where}, so ops are not compared.")
        if damaged := sum(card["status"] != "ok" for card in scope.cards):
            texts.append(f"Data is lost on {counted(damaged, 'card')} {side}, which may pass for a change.")
        if (captures := len({card["capture"] for card in scope.cards})) > 1:
            texts.append(f"{captures} captures are pooled {side}; --capture-{'a' if scope is old else 'b'} picks one.")
    if len(old.cards) != len(new.cards) and old.is_timeline:
        texts.append(f"{counted(len(old.cards), 'card')} before and {len(new.cards):,} after; figures are per card.")
    return texts
