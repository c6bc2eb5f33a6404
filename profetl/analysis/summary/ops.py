"""Which operators cost most."""

from profetl import limits
from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.kernel_batches import in_batches
from profetl.analysis.scope import Scope
from profetl.analysis.summary import rates
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, ratio, summed_over

STATISTICS = [
    Column("count", "count", "count"),
    Column("total_ns", "total", "ns"),
    Column("share", "share", "fraction"),
    Column("mean_ns", "mean", "ns"),
    Column("min_ns", "min", "ns"),
    Column("max_ns", "max", "ns"),
]

_RATES = [Column("bound", "bound"), Column("achieved", "achieved (of peak)")]
_PIPES = {
    "aic_mac_ratio": "cube",
    "aic_vec_ratio": "vector",
    "aic_scalar_ratio": "scalar",
    "aic_mte1_ratio": "MTE1",
    "aic_mte2_ratio": "MTE2",
    "aic_mte3_ratio": "MTE3",
    "aic_fixpipe_ratio": "fixpipe",
    "aiv_vec_ratio": "AIV vector",
    "aiv_scalar_ratio": "AIV scalar",
    "aiv_mte2_ratio": "AIV MTE2",
    "aiv_mte3_ratio": "AIV MTE3",
}
_BARS = 12
_TRUSTED_METRICS = f"""
    LEFT JOIN kernel_metrics AS m ON m.card = k.card AND m.id = k.id
         AND (greatest(m.aic_total_time_ns, m.aiv_total_time_ns) / {limits.CORE_TIME_FACTOR} > k.dur_ns) IS NOT TRUE"""

_TYPES = """
    SELECT op_type, string_agg(DISTINCT core_type, ', ' ORDER BY core_type) AS core_type, sum(count) AS count,
           sum(total_ns) AS total_ns, min(min_ns) AS min_ns, max(max_ns) AS max_ns, bool_or(is_reported) AS is_reported
    FROM (
        SELECT coalesce(op_type, kernel_type, 'unnamed') AS op_type, core_type, count, total_ns, min_ns, max_ns,
               false AS is_reported
        FROM op_statistics LEFT JOIN kernel_types USING (name)
        {reported}
    ) GROUP BY op_type ORDER BY total_ns DESC NULLS LAST, op_type"""
_REPORTED = """UNION ALL SELECT op_type, core_type, count, total_ns, min_ns, max_ns, true
               FROM op_type_statistics WHERE is_reported"""


def measure(scope: Scope) -> Facts | None:
    is_reported = scope.has("reported_statistics", "kind = 'op_statistic'")
    if not scope.is_timeline or (not scope.has("kernels") and not is_reported):
        return None
    types = scope.rows(_TYPES.format(reported=_REPORTED if is_reported else ""))
    total = sum(row["total_ns"] or 0 for row in types)
    rated = rates.by_type(scope)
    top = [
        row
        | {"share": ratio(row["total_ns"], total), "mean_ns": ratio(row["total_ns"], row["count"])}
        | rates.NO_RATES
        | rated.get(row["op_type"], {})
        for row in types[: scope.top]
    ]
    cards = scope.row("""SELECT count(DISTINCT card) AS cards FROM (
        SELECT card FROM kernels UNION ALL SELECT card FROM reported_statistics WHERE kind = 'op_statistic')""")
    return {"total_ns": total, "op_types": len(types), "top": top} | cards


def show(facts: Facts) -> list[Block]:
    table = Table([Column("op_type", "op type"), *STATISTICS, *_RATES], _with_rates(facts["top"]))
    return [chart(facts["top"]), table, _extent(facts)]


def chart(top: list[Facts]) -> Bars:
    names, totals = ([row[key] for row in top[:_BARS]] for key in ("op_type", "total_ns"))
    return Bars("Kernel time by op type", names, {"total": totals}, "ns", horizontal=True)


def _with_rates(rows: list[Facts]) -> list[Facts]:
    return [row | {"achieved": rates.achieved(row)} for row in rows]


def detail(scope: Scope, facts: Facts) -> list[Block]:
    top = _with_rates(facts["top"])
    blocks: list[Block] = [
        chart(top),
        Table([Column("op_type", "op type"), Column("core_type", "core"), *STATISTICS, *_RATES], top, "Op types"),
        _extent(facts),
    ]
    if scope.has("kernels"):
        blocks += _by_shape(scope, facts["total_ns"])
    return blocks


def _extent(facts: Facts) -> Text:
    shown, types = len(facts["top"]), counted(facts["op_types"], "op type")
    extent = summed_over(facts["cards"]) or " in all"
    time = f"{duration(facts['total_ns'])} of kernel time{extent}" if facts["total_ns"] else "their times are unknown"
    text = f"{shown:,} of {types}; {time}." if shown < facts["op_types"] else f"{types}; {time}."
    if any(row["is_reported"] for row in facts["top"]):
        text += " Where a card has no kernels, the vendor's op_statistic stands in."
    return Text(text, "note")


def _by_shape(scope: Scope, total_ns: int) -> list[Block]:
    """A pipe's utilisation is weighted by the kernels' durations. The vendor writes 0 for a core that did not run."""
    pipes = [pipe for pipe in _PIPES if scope.has("kernel_metrics", f"{pipe} > 0")]
    weighted = "".join(
        f", sum(m.{pipe} * k.dur_ns) AS {pipe}, sum(k.dur_ns) FILTER (m.{pipe} NOTNULL) AS {pipe}_ns" for pipe in pipes
    )
    means = "".join(f", nullif(sum({pipe}) / sum({pipe}_ns), 0) AS {pipe}" for pipe in pipes)
    sums = f"""
        SELECT k.name, k.kernel_type AS op_type, k.input_shapes, count(*) AS count, count(k.dur_ns) AS timed_count,
               sum(k.dur_ns) AS total_ns {weighted}
        FROM typed_kernels AS k {_TRUSTED_METRICS if pipes else ""} GROUP BY ALL"""
    rows = scope.rows(f"""
        SELECT *, total_ns / nullif({total_ns}, 0) AS share, count(*) OVER () AS groups FROM (
            SELECT name, op_type, input_shapes, sum(count) AS count, sum(total_ns)::HUGEINT AS total_ns,
                   sum(total_ns) / sum(timed_count) AS mean_ns {means}
            FROM {in_batches(scope, "shape_sums", sums)} GROUP BY ALL
        ) ORDER BY total_ns DESC NULLS LAST, name, op_type, input_shapes LIMIT {scope.top}""")
    columns = [Column("name", "op"), Column("op_type", "type"), Column("input_shapes", "input shapes"), *STATISTICS]
    columns += [Column(pipe, _PIPES[pipe], "fraction") for pipe in pipes]
    has_shapes = any(row["input_shapes"] for row in rows)
    if not (pipes or has_shapes) and len({row["op_type"] for row in rows}) == len(rows):
        return []  # it would repeat the table of types
    title = f"Ops by {'shape' if has_shapes else 'name'}" + (", with pipe utilisation" if pipes else "")
    blocks: list[Block] = [Table(columns, rows, title)]
    if rows[0]["groups"] > len(rows):
        blocks.append(Text(f"The costliest {len(rows):,} of {rows[0]['groups']:,}.", "note"))
    return blocks


SECTION = Section("ops", "Top ops", measure, show, detail)
