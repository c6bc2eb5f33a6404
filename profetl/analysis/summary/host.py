"""Why the device idles, and what the host did."""

from profetl import limits
from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.ops import STATISTICS
from profetl.analysis.summary.section import Section
from profetl.analysis.units import duration, percent, ratio
from profetl.dataset.views import view

_COUNT, _SHARE = Column("count", "count", "count"), Column("share", "share", "fraction")
_REPORTED = "kind = 'api_statistic'"
_OP_TIMES = ("host_total_ns", "host_self_ns", "device_total_ns", "device_self_ns")


def measure(scope: Scope) -> Facts | None:
    if not (scope.has("api_calls") or scope.has("framework_ops") or scope.has("reported_statistics", _REPORTED)):
        return None
    swept = max(scope.size("kernels", "api_calls"), scope.size("framework_ops"))
    facts: Facts = {"is_too_large": swept > limits.SUMMARY_SWEEP_ROWS}
    if facts["is_too_large"] or not scope.has("kernels") or not scope.has("api_calls"):
        return facts | {"idle_ns": None, "causes": [], "host_calls": []}
    gaps = scope.session.keep(
        "gap_totals",
        """SELECT coalesce(cause, 'unknown') AS cause, host_call, count(*) AS count, sum(dur_ns)::BIGINT AS total_ns,
                  max(dur_ns) AS max_ns
           FROM idle_gaps AS g WHERE NOT EXISTS (  -- the time between two selected steps is no gap
               SELECT 1 FROM selection.windows AS w
               WHERE w.card = g.card AND w.end_ns >= g.start_ns AND w.end_ns < g.start_ns + g.dur_ns
           ) GROUP BY ALL""",
    )
    totals = "sum(count) AS count, sum(total_ns) AS total_ns, max(max_ns) AS max_ns"
    causes = scope.rows(f"SELECT cause, {totals} FROM {gaps} GROUP BY ALL ORDER BY total_ns DESC, cause")
    calls = scope.rows(f"""SELECT host_call, cause, {totals} FROM {gaps} WHERE host_call NOTNULL
                           GROUP BY ALL ORDER BY total_ns DESC, host_call, cause LIMIT {scope.top}""")
    idle = sum(row["total_ns"] for row in causes)
    for row in (*causes, *calls):
        row["share"] = ratio(row["total_ns"], idle)
    return facts | {"idle_ns": idle, "causes": causes, "host_calls": calls}


def show(facts: Facts) -> list[Block]:
    if facts["is_too_large"]:
        return [Text("Too many rows to explain idle time here: select --ranks or --steps, or query idle_gaps.", "note")]
    if not facts["idle_ns"] or [row["cause"] for row in facts["causes"]] == ["unknown"]:
        return []
    causes = ", ".join(f"{row['cause']} {percent(row['share'])}" for row in facts["causes"] if row["share"] >= 0.005)
    return [Text(f"{duration(facts['idle_ns'])} of gaps between ops: {causes}.")]


def detail(scope: Scope, facts: Facts) -> list[Block]:
    blocks = show(facts)
    if blocks and (causes := facts["causes"]):
        names, totals = ([row[key] for row in causes] for key in ("cause", "total_ns"))
        columns = [Column("host_call", "host call"), Column("cause", "cause"), *STATISTICS]
        blocks.append(Bars("Idle time by cause", names, {"idle": totals}, "ns", horizontal=True))
        blocks.append(Table(columns, facts["host_calls"], "Idle gaps, by the host call that ran longest in them"))
    if not facts["is_too_large"] and scope.has("kernels"):
        blocks += [_ranges(scope), _framework_ops(scope)]
    return [*blocks, _api_calls(scope)]


def _ranges(scope: Scope) -> Table:
    rows = scope.rows(f"""
        SELECT kind, coalesce(name, '(outside any)') AS name, nullif(sum(count), 0) AS count,
               nullif(sum(range_ns), 0) AS range_ns, sum(kernel_ns) AS kernel_ns,
               nullif(sum(collective_ns), 0) AS collective_ns,
               sum(kernel_ns) / nullif((SELECT sum(dur_ns) FROM kernels), 0) AS share
        FROM range_statistics GROUP BY 1, 2 HAVING sum(kernel_ns) + sum(collective_ns) > 0
        ORDER BY kernel_ns DESC, kind, name LIMIT {scope.top}""")
    columns = [Column("name", "range"), Column("kind", "kind"), _COUNT, Column("range_ns", "its own span", "ns")]
    columns += [Column("kernel_ns", "kernels", "ns"), _SHARE, Column("collective_ns", "collectives", "ns")]
    return Table(columns, rows, "Device time by enclosing range, nested ranges included")


def _framework_ops(scope: Scope) -> Table:
    times = {key: key.removesuffix("_ns").replace("_", " ") for key in _OP_TIMES}
    sums = ", ".join(f"sum({key}) AS {key}" for key in times)
    query = f"""
        SELECT *, device_self_ns / nullif(sum(device_self_ns) OVER (), 0) AS share FROM (
            SELECT coalesce(name, '(no op)') AS name, sum(count) AS count, {sums}
            FROM framework_op_statistics GROUP BY 1
        ) ORDER BY device_self_ns DESC, host_self_ns DESC, name LIMIT {scope.top}"""
    columns = [Column("name", "framework op"), _COUNT, *(Column(key, title, "ns") for key, title in times.items())]
    return Table([*columns, _SHARE], scope.rows(query) if scope.has("framework_ops") else [], "Framework ops")


def _api_calls(scope: Scope) -> Table:
    """The view's own SQL, over no self times: they are not shown, and take a sort of every call."""
    rows = scope.rows(f"""
        WITH api_self_times AS (SELECT 0 AS card, 0 AS id, 0 AS self_ns WHERE false)
        SELECT name, level, sum(count) AS count, sum(total_ns) AS total_ns, sum(total_ns) / sum(count) AS mean_ns,
               min(min_ns) AS min_ns, max(max_ns) AS max_ns
        FROM ({view("api_statistics").sql})
        GROUP BY ALL ORDER BY total_ns DESC NULLS LAST, name, level LIMIT {scope.top}""")
    return Table([Column("name", "API"), Column("level", "level"), *STATISTICS], rows, "CANN calls")


SECTION = Section("host", "Host", measure, show, detail)
