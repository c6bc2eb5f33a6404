"""The figures of an operator profile, which the summary and the diff share."""

from profetl import limits
from profetl.analysis.blocks import Facts
from profetl.analysis.scope import Scope
from profetl.ascend.operators import SYNCHRONISING, layer

_LAUNCH = "card, operator, launch"
_CORE = "CASE WHEN contains({0}, 'cube') THEN 'cube' WHEN contains({0}, 'vec') THEN 'vector' END AS core"
_WORK = f"NOT regexp_matches(coalesce(name, ''), '{SYNCHRONISING}') AND pipe NOT IN ('ALL', 'CACHEMISS')"

_LAUNCHES = f"""
    SELECT {_LAUNCH}, max(dur_ns) AS dur_ns, bool_or(is_simulated) AS is_simulated FROM (
        SELECT card, name AS operator, (extra->>'launch')::BIGINT AS launch, dur_ns, false AS is_simulated
        FROM kernels WHERE card IN (SELECT unnest(?))
        UNION ALL SELECT {_LAUNCH}, max(start_ns + dur_ns) - min(start_ns), true FROM instructions GROUP BY ALL
        UNION ALL SELECT DISTINCT {_LAUNCH}, NULL, true FROM source_lines
    ) GROUP BY ALL ORDER BY dur_ns DESC NULLS LAST, operator, launch, card"""

# The ways to a pipe's share, best first.
_COUNTERS = f"""
    SELECT {_LAUNCH}, if(name LIKE 'aic%', 'cube', 'vector') AS core,
           replace(upper(split_part(name, '_', 2)), 'VEC', 'VECTOR') AS pipe, avg(value) AS share
    FROM block_metrics
    WHERE regexp_matches(name, '^ai[cv]_(cube|mac|vec|scalar|mte[123]|fixpipe)_ratio$')
    GROUP BY ALL"""
_COMPUTE_CHART = f"""
    SELECT {_LAUNCH}, {_CORE.format("sub_block")}, upper(split_part(name, ' ', 1)) AS pipe, avg(value) AS share
    FROM block_metrics WHERE metric_group = 'compute_chart' AND unit = 'fraction' AND name LIKE '% All Active%'
    GROUP BY ALL"""
_SPANS = f"""
    SELECT {_LAUNCH}, core, max(start_ns + dur_ns) - min(start_ns) AS ns
    FROM instructions WHERE start_ns NOTNULL GROUP BY ALL"""
_TIMELINE = f"""
    WITH reach AS (
        SELECT {_LAUNCH}, core, pipe, start_ns, start_ns + dur_ns AS end_ns, max(start_ns + dur_ns) OVER (
            PARTITION BY {_LAUNCH}, core, pipe ORDER BY start_ns, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS covered_ns
        FROM instructions WHERE start_ns NOTNULL AND {_WORK}
    ), busy AS (
        SELECT {_LAUNCH}, {_CORE.format("core")}, pipe, sum(greatest(end_ns - greatest(start_ns, covered_ns), 0)) AS ns
        FROM reach GROUP BY 1, 2, 3, 4, 5
    ), whole AS (SELECT {_LAUNCH}, {_CORE.format("core")}, sum(ns) AS ns FROM ({_SPANS}) GROUP BY 1, 2, 3, 4)
    SELECT b.* EXCLUDE (ns), b.ns / nullif(w.ns, 0) AS share FROM busy AS b JOIN whole AS w
    ON (b.card, b.operator, b.launch, b.core) IS NOT DISTINCT FROM (w.card, w.operator, w.launch, w.core)"""
_SUMS = f"""
    SELECT {_LAUNCH}, core, pipe, cost / nullif(sum(cost) OVER (PARTITION BY {_LAUNCH}), 0) AS share FROM (
        SELECT {_LAUNCH}, {_CORE.format("core")}, pipe, sum({{0}}) AS cost
        FROM instructions WHERE {{0}} NOTNULL AND {_WORK} GROUP BY 1, 2, 3, 4, 5
    )"""

# Each CSV comes from a replay of its own, so a block's time is taken from one of them.
_BLOCK_TIMES = f"""
    SELECT {_LAUNCH}, {_CORE.format("sub_block")}, concat_ws(' ', 'block', block, sub_block) AS place,
           round(first(value ORDER BY metric_group <> 'PipeUtilization', metric_group, value DESC))::BIGINT AS ns,
           block AS position
    FROM block_metrics WHERE name IN ('aic_time', 'aiv_time') AND unit = 'ns' AND abs(value) < 1e18
    GROUP BY {_LAUNCH}, block, sub_block
    UNION ALL SELECT {_LAUNCH}, {_CORE.format("core")}, core, ns, TRY_CAST(regexp_extract(core, '\\d+') AS BIGINT)
    FROM ({_SPANS})"""
_BALANCE = f"""
    SELECT {_LAUNCH}, core, count(*) AS blocks, min(ns) AS min_ns, avg(ns) AS mean_ns, max(ns) AS max_ns,
           first(place ORDER BY ns DESC, place) AS slowest, max(ns) / nullif(avg(ns), 0) - 1 AS excess
    FROM ({_BLOCK_TIMES}) GROUP BY {_LAUNCH}, core ORDER BY max_ns DESC, core"""

# Totals where a launch has them, as only they have cycles; else its executions.
_INSTRUCTIONS = """
    SELECT *, coalesce(cycles / nullif(sum(cycles) OVER (), 0), total_ns / nullif(sum(total_ns) OVER (), 0)) AS share
    FROM (
        SELECT operator, address, name, min(pipe) AS pipe, min(source_line) AS source_line,
               coalesce(sum(count), count(start_ns)) AS count, sum(cycles) AS cycles,
               if(count(cycles) > 0, sum(running_ns), sum(dur_ns)) AS total_ns
        FROM instructions GROUP BY ALL
    ) ORDER BY cycles DESC NULLS LAST, total_ns DESC, operator, address, name LIMIT {}"""
_LINES = """
    SELECT operator, source_line, min(code) AS code, sum(count) AS count, sum(cycles) AS cycles,
           sum(running_ns) AS total_ns
    FROM source_lines GROUP BY ALL ORDER BY cycles DESC NULLS LAST, operator, source_line LIMIT {}"""
_TRACED_LINES = """
    SELECT operator, source_line, coalesce(sum(count), count(start_ns)) AS count, sum(cycles) AS cycles,
           if(count(cycles) > 0, sum(running_ns), sum(dur_ns)) AS total_ns
    FROM instructions WHERE source_line NOTNULL
    GROUP BY ALL ORDER BY cycles DESC NULLS LAST, total_ns DESC, operator, source_line LIMIT {}"""


def launches(scope: Scope) -> list[Facts]:
    """Each launch with its pipes and its balance, the longest first."""
    cards = [card["card"] for card in scope.cards if scope.session.store.subject(card) == "single_operator"]
    if not cards:
        return []
    found: dict[object, Facts] = {
        key_of(row): row | {"pipe_basis": None, "pipes": [], "balance": []} for row in scope.rows(_LAUNCHES, cards)
    }
    _add_pipes(scope, found)
    _add_balance(scope, found)
    several = len({launch["card"] for launch in found.values()}) > 1
    return [launch | {"called": _called(scope, launch, several)} for launch in found.values()]


def _add_pipes(scope: Scope, launches: dict[object, Facts]) -> None:
    """Each launch takes its pipes' shares from the first of these bases that has any."""
    queries = {"counters": _COUNTERS, "compute_chart": _COMPUTE_CHART}
    if scope.size("instructions") <= limits.SUMMARY_SWEEP_ROWS:
        queries["timeline"] = _TIMELINE
    queries |= {"cycles": _SUMS.format("cycles"), "durations": _SUMS.format("dur_ns")}
    for basis, query in queries.items():
        if all(launch["pipes"] for launch in launches.values()):
            break
        for row in scope.rows(f"FROM ({query}) WHERE share NOTNULL ORDER BY share DESC, core, pipe"):
            launch = launches.get(key_of(row))
            if launch and launch["pipe_basis"] in (None, basis):
                launch["pipe_basis"] = basis
                launch["pipes"].append(_without_key(row))


def _add_balance(scope: Scope, launches: dict[object, Facts]) -> None:
    for row in scope.rows(_BALANCE):
        if launch := launches.get(key_of(row)):
            launch["balance"].append(_without_key(row))


def _without_key(row: Facts) -> Facts:
    return {name: value for name, value in row.items() if name not in ("card", "operator", "launch")}


def key_of(row: Facts) -> tuple[int, str | None, int | None]:
    return row["card"], row["operator"], row["launch"]


def _called(scope: Scope, launch: Facts, on_several_cards: bool) -> str:
    name = layer(launch["operator"], launch["launch"]) or "The operator"
    return f"{name} on {scope.called(launch['card'])}" if on_several_cards else name


def block_times(scope: Scope) -> list[Facts]:
    return scope.rows(f"FROM ({_BLOCK_TIMES}) ORDER BY core, position, place")


def costliest_instructions(scope: Scope) -> list[Facts]:
    return scope.rows(_INSTRUCTIONS.format(scope.top))


def costliest_lines(scope: Scope) -> list[Facts]:
    has_totals = scope.has("source_lines") and not scope.narrows_time
    return scope.rows((_LINES if has_totals else _TRACED_LINES).format(scope.top))


def pipe_name(pipe: Facts) -> str:
    return f"{pipe['pipe']} of the {pipe['core']} cores" if pipe["core"] else str(pipe["pipe"])
