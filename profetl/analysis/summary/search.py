"""The timed rows that are named like a text, across cards."""

from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.ops import STATISTICS

_MATCHES = """
    SELECT source, name, card, count(*) AS count, sum(dur_ns)::BIGINT AS total_ns, min(dur_ns) AS min_ns,
           max(dur_ns) AS max_ns, min(start_ns) AS first_ns
    FROM (
        SELECT 'kernels' AS source, name, card, start_ns, dur_ns FROM kernels
        WHERE contains(lower(name), lower($1)) OR contains(lower(op_type), lower($1))
        UNION ALL
        SELECT source, name, card, start_ns, dur_ns FROM slices ANTI JOIN kernels USING (card, id)
        WHERE contains(lower(name), lower($1)) AND NOT is_wrapper AND source <> 'overlap'
    ) GROUP BY ALL"""


def find(scope: Scope, text: str) -> Facts:
    matches = scope.session.keep("matches", _MATCHES, text)
    names = scope.rows(f"""
        SELECT source, name, sum(count) AS count, sum(total_ns) AS total_ns, sum(total_ns) / sum(count) AS mean_ns,
               min(min_ns) AS min_ns, max(max_ns) AS max_ns, count(*) OVER () AS names,
               list({{'card': card, 'count': count, 'total_ns': total_ns, 'first_ns': first_ns}}) AS cards
        FROM {matches} GROUP BY source, name ORDER BY total_ns DESC NULLS LAST, source, name LIMIT {scope.top}""")
    total = max((row.pop("names") for row in names), default=0)
    return {"text": text, "names": total, "top": [row | {"cards": scope.per_card(row["cards"])} for row in names]}


def show(facts: Facts) -> list[Block]:
    if not facts["top"]:
        return [Text(f"No name contains {facts['text']!r}.")]
    rows = [row | {"cards": len(row["cards"]), "slowest": _slowest(row["cards"])} for row in facts["top"]]
    columns = [Column("name", "name"), Column("source", "table"), Column("cards", "cards", "count"), *STATISTICS]
    blocks: list[Block] = [Table([*columns, Column("slowest", "most on")], rows)]
    if facts["names"] > len(rows):
        blocks.append(Text(f"The longest {len(rows):,} of {facts['names']:,} names; --top shows more.", "note"))
    return blocks


def _slowest(cards: list[Facts]) -> str | None:
    return str(max(cards, key=lambda card: card["total_ns"] or 0)["called"]) if len(cards) > 1 else None
