"""The ops that changed, appeared or vanished, ranked by the time that each explains."""

from functools import partial
from typing import Any

from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.diff.basis import per_step, work
from profetl.analysis.diff.section import Section, change, change_columns, status_of
from profetl.analysis.scope import Scope
from profetl.analysis.units import listed, written


def compare(table: str, by_shape: bool, old: Scope, new: Scope) -> Facts | None:
    def both_have(column: str) -> bool:
        return all(side.has(table, f"{column} NOTNULL") for side in (old, new))

    if by_shape and not both_have("input_shapes"):
        return None
    if table == "kernels":
        keys = {"op_type": "kernel_type"}
    else:  # where a side has no types, names stand in on both
        keys = {"op_type": f"coalesce({'op_type, ' if both_have('op_type') else ''}name, 'unnamed')"}
    keys |= {"input_shapes": "input_shapes"} if by_shape else {}
    before, after = (_means(scope, table, keys, per_step(old, new)) for scope in (old, new))
    if not (before and after) and (table == "kernels" or not (old.has("kernels") and new.has("kernels"))):
        return None  # not collected, rather than gone
    rows: list[Facts] = []
    for key in sorted(before.keys() | after.keys(), key=str):
        (old_count, old_ns), (new_count, new_ns) = before.get(key, (0, 0)), after.get(key, (0, 0))
        if (old_count, old_ns) != (new_count, new_ns):
            status = status_of(key, before, after)
            counts = {"status": status, "before_count": old_count, "after_count": new_count}
            rows.append(dict(zip(keys, key, strict=True)) | counts | change(old_ns, new_ns))
    if not rows:
        return None
    rows.sort(key=lambda row: -abs(row["change_ns"]))
    facts = {"changed": len(rows), "top": rows[: old.top]}
    for status in ("appeared", "vanished"):
        facts[status] = [{key: row[key] for key in keys} for row in rows if row["status"] == status]
    return facts


def _means(scope: Scope, table: str, keys: dict[str, str], stepwise: bool) -> dict[tuple[Any, ...], tuple[float, int]]:
    source, periods = work(scope, table, stepwise=stepwise)
    if not periods:
        return {}
    named = ", ".join(f"{sql} AS {key}" for key, sql in keys.items())
    totals = "coalesce(sum(runs), 0) AS n, coalesce(sum(dur_ns), 0) AS ns"
    rows = scope.rows(f"SELECT {named}, {totals} FROM {source} GROUP BY ALL")
    return {tuple(row[key] for key in keys): (row["n"] / periods, round(row["ns"] / periods)) for row in rows}


def show(facts: Facts) -> list[Block]:
    rows = [row | {"runs": _runs(row)} for row in facts["top"]]
    columns = [Column("op_type", "op type"), Column("input_shapes", "input shapes"), *change_columns()]
    blocks: list[Block] = [Table([*columns, Column("runs", "runs")], rows)]
    if facts["changed"] > len(rows):
        blocks.append(Text(f"The largest {len(rows):,} of {facts['changed']:,} changes.", "note"))
    for status in ("appeared", "vanished"):
        if len(facts[status]) > sum(row["status"] == status for row in rows):
            types = list(dict.fromkeys(row["op_type"] for row in facts[status]))
            blocks.append(Text(f"{len(facts[status]):,} {status}: {listed(types, 6)}.", "note"))
    return blocks


def _runs(row: Facts) -> str:
    before, after = (written(row[f"{side}_count"], "count") for side in ("before", "after"))
    if row["status"] != "changed":
        return f"{after if row['status'] == 'appeared' else before}, {row['status']}"
    return before if before == after else f"{before} -> {after}"


TYPES = Section("op_types", "Ops by type", partial(compare, "kernels", False), show)
SHAPES = Section("op_shapes", "Ops by type and shape", partial(compare, "kernels", True), show)
COLLECTIVES = Section("collectives", "Collectives, waiting included", partial(compare, "collectives", False), show)
