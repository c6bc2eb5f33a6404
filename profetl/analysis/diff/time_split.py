"""The change in step time, with idle time apart from kernel time."""

from profetl.analysis.blocks import Block, Column, Facts, Table
from profetl.analysis.diff.basis import per_step, work
from profetl.analysis.diff.section import Gate, Section, change, change_columns
from profetl.analysis.scope import Scope

_NAMES = {
    "device": "device time",
    "computing": "computing",
    "exposed_communication": "exposed communication",
    "free": "free (idle)",
    "kernel": "kernel time",
}


def compare(old: Scope, new: Scope) -> Facts | None:
    figures = {key: change(*pair) for key, pair in _both(old, new).items()}
    if not any(figure["change_ns"] for figure in figures.values()):
        return None
    return {"per": "step" if per_step(old, new) else "window", "figures": figures}


def show(facts: Facts) -> list[Block]:
    rows = [row | {"name": _NAMES[key]} for key, row in facts["figures"].items() if row["before_ns"] or row["after_ns"]]
    return [Table([Column("name", f"per {facts['per']} and card"), *change_columns()], rows)]


def gates(old: Scope, new: Scope) -> list[Gate]:
    """Slower kernels can hide in a host-bound step's free time, so they have a gate of their own.

    A window's length is the user's choice, so without steps only the kernels are judged.
    """
    figures = _both(old, new)
    names = {"device": "device time per step", "kernel": "kernel time per step"}
    names = names if per_step(old, new) else {"kernel": "total kernel time"}
    return [Gate(name, *figures[key]) for key, name in names.items() if key in figures]


def _both(old: Scope, new: Scope) -> dict[str, tuple[int, int]]:
    before, after = (_figures(scope, per_step(old, new)) for scope in (old, new))
    return {key: (before[key], after[key]) for key in _NAMES if None not in (before.get(key), after.get(key))}


def _figures(scope: Scope, stepwise: bool) -> Facts:
    divisor = "count(*)" if stepwise else "count(DISTINCT card)"
    means = ", ".join(f"round(sum({key}_ns) / {divisor})::BIGINT AS {key}" for key in _NAMES if key != "kernel")
    figures = scope.row(f"SELECT {means} FROM {scope.periods} WHERE is_counted")
    kernels, periods = work(scope, "kernels", stepwise=stepwise)
    if periods:
        figures |= scope.row(f"SELECT round(sum(dur_ns) / {periods})::BIGINT AS kernel FROM {kernels}")
    return figures


SECTION = Section("time", "Time", compare, show, gates)
