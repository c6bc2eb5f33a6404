"""One row for each of many captures. All are measured by the same few queries, so more captures cost little more."""

from collections import Counter

from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.units import counted, listed, utc
from profetl.formats.natural_order import in_natural_order

MOST_IN_FULL = 3  # captures that `summary` prints whole

_TIME = """
    SELECT capture, nullif(count(DISTINCT step), 0) AS steps, avg(device_ns) FILTER (step NOTNULL) AS step_ns,
           sum(computing_ns) / sum(device_ns) AS computing_share, sum(free_ns) / sum(device_ns) AS free_share,
           nullif(sum(exposed_communication_ns), 0) / sum(device_ns) AS exposed_communication_share
    FROM {periods} JOIN cards USING (card) WHERE is_counted GROUP BY capture"""
_OPS = """
    SELECT capture, sum(count) AS kernels, sum(ns) AS kernel_ns, first(op ORDER BY ns DESC NULLS LAST, op) AS top_op
    FROM (
        SELECT capture, op, sum(count) AS count, sum(ns) AS ns FROM (
            SELECT capture, coalesce(op_type, kernel_type, 'unnamed') AS op, count, total_ns AS ns
            FROM op_statistics LEFT JOIN kernel_types USING (name)
            UNION ALL SELECT capture, op_type, count, total_ns FROM op_type_statistics WHERE is_reported
        ) GROUP BY capture, op
    ) GROUP BY capture"""
_WARNINGS = """
    SELECT capture, count(DISTINCT code) AS warnings FROM diagnostics JOIN cards USING (card)
    WHERE severity <> 'info' GROUP BY capture"""


def measure(scope: Scope) -> list[Facts]:
    store = scope.session.store
    cards = Counter(card["capture"] for card in scope.cards if card["capture"])
    failed = Counter(card["capture"] for card in scope.cards if card["status"] == "failed")
    rows: dict[str, Facts] = {
        name: {"capture": name, "title": store.title(name), "start_ns": store.capture_starts.get(name), "cards": count}
        for name, count in cards.items()
    }
    for query in (_TIME.format(periods=scope.periods), _OPS, _WARNINGS):
        for found in scope.rows(query):
            rows.get(found["capture"], {}).update(found)
    for card in scope.cards:
        if card["status"] != "ok" and (row := rows.get(card["capture"] or "")):
            row["status"] = "failed" if failed[card["capture"]] == row["cards"] else "partial"
    return sorted(rows.values(), key=lambda row: in_natural_order(row["title"]))


def show(rows: list[Facts]) -> list[Block]:
    columns = [Column("title", "capture"), Column("start", "start (UTC)")]
    columns += [Column("cards", "cards", "count")] if any(row["cards"] > 1 for row in rows) else []
    columns += [Column("steps", "steps", "count"), Column("step_ns", "step", "ns")]
    columns += [Column("kernels", "kernels", "count"), Column("kernel_ns", "kernel time", "ns")]
    columns += [Column("exposed_communication_share", "comm", "fraction"), Column("free_share", "free", "fraction")]
    columns += [Column("top_op", "top op"), Column("warnings", "warnings", "count"), Column("status", "status")]
    blocks: list[Block] = [
        Text(f"{counted(len(rows), 'capture')}.", "verdict"),
        Table(columns, [row | {"start": utc(row["start_ns"])} for row in rows], "Captures"),
    ]
    if damaged := [row["title"] for row in rows if "status" in row]:
        blocks.append(Text(f"Data is lost in {listed(damaged)}.", "warning"))
    return blocks
