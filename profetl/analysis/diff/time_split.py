"""The change in step time, with idle time apart from kernel time."""

from profetl.analysis.blocks import Block, Column, Facts, Table
from profetl.analysis.diff.basis import Side, per, per_step, waits_differ, work
from profetl.analysis.diff.section import Section, change, change_columns
from profetl.analysis.whole_steps import whole_steps

_NAMES = {
    "device": "device time",
    "computing": "computing",
    "exposed_communication": "exposed communication",
    "free": "free (idle)",
    "kernel": "kernel time",
}


def compare(old: Side, new: Side) -> Facts | None:
    figures = {key: change(*pair) for key, pair in both(old, new).items()}
    if not any(figure["change_ns"] for figure in figures.values()):
        return None
    return {"per": per(old, new), "figures": figures}


def show(facts: Facts) -> list[Block]:
    rows = [row | {"name": _NAMES[key]} for key, row in facts["figures"].items() if row["before_ns"] or row["after_ns"]]
    return [Table([Column("name", f"per {facts['per']} and card"), *change_columns()], rows)]


def both(old: Side, new: Side) -> dict[str, tuple[int, int]]:
    """The figures that both sides have."""
    before, after = (
        _figures(side, rows, per_step(old, new)) for side, rows in zip((old, new), periods(old, new), strict=True)
    )
    return {key: (before[key], after[key]) for key in _NAMES if None not in (before.get(key), after.get(key))}


def periods(old: Side, new: Side) -> list[str]:
    """Each side's steps or windows, as SQL."""
    if not per_step(old, new):
        return [f"(FROM {side.periods} WHERE is_counted)" for side in (old, new)]
    if not waits_differ(old, new):
        return [whole_steps(side) for side in (old, new)]
    shortened = ", ".join(f"{key} - coalesce(wait_ns, 0) AS {key}" for key in ("device_ns", "free_ns"))
    return [f"(SELECT * REPLACE ({shortened}) FROM {whole_steps(side)})" for side in (old, new)]


def _figures(side: Side, rows: str, stepwise: bool) -> Facts:
    divisor = "count(*)" if stepwise else f"(count(DISTINCT card) * {side.iterations or 1})"
    means = ", ".join(f"round(sum({key}_ns) / {divisor})::BIGINT AS {key}" for key in _NAMES if key != "kernel")
    figures = dict(side.cached_rows(f"SELECT {means} FROM {rows}")[0])
    kernels, count = work(side, "kernels", stepwise=stepwise)
    if count:
        figures |= side.cached_rows(f"SELECT round(sum(dur_ns) / {count})::BIGINT AS kernel FROM {kernels}")[0]
    return figures


SECTION = Section("time", "Time", compare, show)
