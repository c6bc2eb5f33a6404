"""A change split among keys, the greatest first. The rows shown and the remainder always add up to the whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.diff.section import change, change_columns, status_of
from profetl.analysis.units import listed, shortened, written

# By key: how often it ran and for how many nanoseconds, as means.
Means = Mapping[tuple[Any, ...], tuple[float, int]]

_NAMED = 6


def means(rows: Sequence[Facts], keys: Sequence[str], periods: float = 1) -> Means:
    """From rows with those keys, `n` and `ns`."""
    return {tuple(row[key] for key in keys): (row["n"] / periods, round(row["ns"] / periods)) for row in rows}


def rank(
    keys: Sequence[str], before: Means, after: Means, top: int, whole: Sequence[int] | None = None
) -> Facts | None:
    """`whole` is the figure on each side that the keys explain a part of. By default they explain all."""
    rows: list[Facts] = []
    for key in sorted(before.keys() | after.keys(), key=str):
        (old_count, old_ns), (new_count, new_ns) = before.get(key, (0, 0)), after.get(key, (0, 0))
        if (old_count, old_ns) != (new_count, new_ns):
            counts = {"status": status_of(key, before, after), "before_count": old_count, "after_count": new_count}
            rows.append(dict(zip(keys, key, strict=True)) | counts | change(old_ns, new_ns))
    if not rows:
        return None
    rows.sort(key=lambda row: -abs(row["change_ns"]))
    explained = [sum(ns for _, ns in side.values()) for side in (before, after)]
    whole = whole or explained
    facts = {"changed": len(rows), "top": rows[:top]}
    for status in ("appeared", "vanished"):
        facts[status] = [{key: row[key] for key in keys} for row in rows if row["status"] == status]
    return facts | {
        "others_change_ns": sum(row["change_ns"] for row in rows[top:]),
        "unattributed": change(whole[0] - explained[0], whole[1] - explained[1]),
        "total": change(whole[0], whole[1]),
    }


def show(columns: Sequence[Column], unattributed: str, facts: Facts) -> list[Block]:
    """`unattributed` names the time that no key accounts for."""
    first = columns[0].key
    rows = [row | {"runs": _runs(row)} for row in facts["top"]]
    if others := facts["changed"] - len(rows):
        rows.append({first: f"({others:,} more)", "change_ns": facts["others_change_ns"]})
    rest = facts["unattributed"]
    if max(abs(rest["before_ns"]), abs(rest["after_ns"])) > facts["changed"]:  # more than the rounding of the means
        rows.append(rest | {first: f"({unattributed})"})
    if len(rows) > 1:
        rows.append(facts["total"] | {first: "(all)"})
    blocks: list[Block] = [Table([*columns, *change_columns(), Column("runs", "runs")], rows)]
    for status in ("appeared", "vanished"):
        if len(facts[status]) > sum(row["status"] == status for row in facts["top"]):
            names = list(dict.fromkeys(shortened(row[first] or "unnamed") for row in facts[status]))
            blocks.append(Text(f"{len(facts[status]):,} {status}: {listed(names, _NAMED)}.", "note"))
    return blocks


def _runs(row: Facts) -> str:
    before, after = (written(row[f"{side}_count"], "count") for side in ("before", "after"))
    if row["status"] != "changed":
        return f"{after if row['status'] == 'appeared' else before}, {row['status']}"
    return before if before == after else f"{before} -> {after}"
