"""The figures of an operator profile, which the summary and the diff share."""

from collections import defaultdict

from profetl import limits
from profetl.analysis.blocks import Facts
from profetl.analysis.scope import Scope
from profetl.analysis.units import listed
from profetl.ascend.operators import SYNCHRONISING, layer

_IDLE_SHARE = 0.1  # of the longest block's time; a block that ends sooner did little but start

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

# Each CSV comes from a replay of its own, so a block's time is taken from one of them.
_BOARD_TIMES = f"""
    SELECT {_LAUNCH}, block, sub_block,
           round(first(value ORDER BY metric_group <> 'PipeUtilization', metric_group, value DESC))::BIGINT AS ns
    FROM block_metrics WHERE name IN ('aic_time', 'aiv_time') AND unit = 'ns' AND abs(value) < 1e18
    GROUP BY {_LAUNCH}, block, sub_block"""
# The mean of the blocks' ratios, weighted by their times, so that a block with nothing to do hardly counts.
_WEIGHTED = f"""
    SELECT r.card, r.operator, r.launch, r.core, r.pipe,
           coalesce(sum(r.value * t.ns) / nullif(sum(t.ns), 0), avg(r.value)) AS share
    FROM ({{}}) AS r LEFT JOIN ({_BOARD_TIMES}) AS t
    ON (r.card, r.operator, r.launch, r.block, rtrim(r.sub_block, '0'))
        IS NOT DISTINCT FROM (t.card, t.operator, t.launch, t.block, rtrim(t.sub_block, '0'))
    GROUP BY ALL"""

# The ways to a pipe's share, best first.
_COUNTERS = f"""
    SELECT {_LAUNCH}, block, sub_block, if(name LIKE 'aic%', 'cube', 'vector') AS core,
           replace(upper(split_part(name, '_', 2)), 'VEC', 'VECTOR') AS pipe, value
    FROM block_metrics
    WHERE regexp_matches(name, '^ai[cv]_(cube|mac|vec|scalar|mte[123]|fixpipe)_ratio$')"""
_COMPUTE_CHART = f"""
    SELECT {_LAUNCH}, block, sub_block, {_CORE.format("sub_block")}, upper(split_part(name, ' ', 1)) AS pipe, value
    FROM block_metrics WHERE metric_group = 'compute_chart' AND unit = 'fraction' AND name LIKE '% All Active%'"""
# The memory table has the other pipes, as `Pipe Vector Core1: MTE2 active rate`. It names the sub-block only in a mix
# kernel, and lists the cube's own pipes for vector cores too.
_ACTIVE_RATES = f"""
    SELECT {_LAUNCH}, block, sub_block, {_CORE.format("sub_block")}, pipe, value FROM (
        SELECT {_LAUNCH}, block, value,
               replace(upper(regexp_extract(name, ': (\\w+)', 1)), 'FIXP', 'FIXPIPE') AS pipe,
               coalesce(
                   nullif(lower(replace(regexp_extract(name, '^Pipe ?(.*):', 1), ' Core', '')), ''),
                   min(sub_block) OVER (PARTITION BY {_LAUNCH}, block)
               ) AS sub_block,
               metric_group = 'memory_table' AND regexp_matches(name, '^Pipe[^:]*: \\w+ active rate$') AS is_rate
        FROM block_metrics WHERE metric_group IN ('memory_table', 'basic_info', 'compute_chart')
    ) WHERE is_rate AND NOT (coalesce(sub_block, '') LIKE 'vec%' AND pipe IN ('MTE1', 'FIXPIPE'))"""
_MEMORY_TABLE = f"""
    SELECT * EXCLUDE (is_rate) FROM (
        SELECT *, true AS is_rate FROM ({_ACTIVE_RATES}) UNION ALL SELECT *, false FROM ({_COMPUTE_CHART})
    ) QUALIFY bool_or(is_rate) OVER (PARTITION BY {_LAUNCH})"""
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

_BLOCK_TIMES = f"""
    SELECT {_LAUNCH}, {_CORE.format("sub_block")}, concat_ws(' ', 'block', block, sub_block) AS place, ns,
           block AS position
    FROM ({_BOARD_TIMES})
    UNION ALL SELECT {_LAUNCH}, {_CORE.format("core")}, core, ns, TRY_CAST(regexp_extract(core, '\\d+') AS BIGINT)
    FROM ({_SPANS})"""
_BALANCE = f"""
    SELECT {_LAUNCH}, core, count(*) AS blocks, min(ns) AS min_ns, avg(ns) AS mean_ns, max(ns) AS max_ns,
           first(place ORDER BY ns DESC, place) AS slowest, max(ns) / nullif(avg(ns), 0) - 1 AS excess,
           count(*) FILTER (ns < {_IDLE_SHARE} * longest_ns) AS idle_blocks
    FROM (SELECT *, max(ns) OVER (PARTITION BY {_LAUNCH}) AS longest_ns FROM ({_BLOCK_TIMES}))
    GROUP BY {_LAUNCH}, core ORDER BY max_ns DESC, core"""
# What each simulated core has: a trace, totals, or both.
_SIMULATED_CORES = f"""
    SELECT {_LAUNCH}, core, count(start_ns) > 0 AS is_traced, sum(cycles) AS cycles, max(running_ns) AS costliest_ns
    FROM instructions WHERE core NOTNULL GROUP BY ALL ORDER BY core"""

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
        key_of(row): row | {"pipe_basis": None, "pipes": [], "balance": [], "untraced": None}
        for row in scope.rows(_LAUNCHES, cards)
    }
    _add_untraced(scope, found)
    _add_balance(scope, found)
    _add_pipes(scope, found)
    several = len({launch["card"] for launch in found.values()}) > 1
    ordered = sorted(found.values(), key=lambda launch: launch["dur_ns"] is None)
    return [launch | {"called": _called(scope, launch, several)} for launch in ordered]


def _add_untraced(scope: Scope, launches: dict[object, Facts]) -> None:
    """Where only some cores have a trace, it may be of those that had nothing to do. It then times nothing."""
    if scope.narrows_time:  # the selection, too, leaves cores without executions
        return
    cores: dict[object, list[Facts]] = defaultdict(list)
    for row in scope.rows(_SIMULATED_CORES):
        cores[key_of(row)].append(row)
    for key, launch in launches.items():
        traced, others = ([core for core in cores[key] if core["is_traced"] == has] for has in (True, False))
        if traced and others:
            has_busiest = _most(others, "cycles") > _most(traced, "cycles")
            launch["untraced"] = {
                "cores": [core["core"] for core in others],
                "has_busiest_core": has_busiest,
                "costliest_instruction_ns": _most(others, "costliest_ns") or None,
                "traced_ns": launch["dur_ns"],
            }
            if has_busiest:
                launch["dur_ns"] = None


def _most(rows: list[Facts], key: str) -> int:
    return int(max(row[key] or 0 for row in rows))


def _lacks_busiest_core(launch: Facts) -> bool:
    return bool(launch["untraced"] and launch["untraced"]["has_busiest_core"])


def _add_pipes(scope: Scope, launches: dict[object, Facts]) -> None:
    """Each launch takes its pipes' shares from the first of these bases that has any."""
    ratios = {"counters": _COUNTERS, "memory_table": _MEMORY_TABLE, "compute_chart": _COMPUTE_CHART}
    queries = {basis: _WEIGHTED.format(query) for basis, query in ratios.items()}
    if scope.size("instructions") <= limits.SUMMARY_SWEEP_ROWS:
        queries["timeline"] = _TIMELINE
    queries |= {"cycles": _SUMS.format("cycles"), "durations": _SUMS.format("dur_ns")}
    for basis, query in queries.items():
        if all(launch["pipes"] for launch in launches.values()):
            break
        for row in scope.rows(f"FROM ({query}) WHERE share NOTNULL ORDER BY share DESC, core, pipe"):
            launch = launches.get(key_of(row))
            if not launch or (basis == "timeline" and _lacks_busiest_core(launch)):
                continue
            if launch["pipe_basis"] in (None, basis):
                launch["pipe_basis"] = basis
                launch["pipes"].append(_without_key(row))
    for launch in launches.values():
        if launch["pipe_basis"] not in ("cycles", "durations"):  # those are parts of one whole already
            launch["pipes"] = _busiest_first(launch["pipes"], launch["balance"])


def _busiest_first(pipes: list[Facts], balance: list[Facts]) -> list[Facts]:
    """A share is of its own core's time, so that of a core which soon ends counts for little."""
    longest = {cores["core"]: cores["max_ns"] for cores in balance}
    if not all(longest.get(pipe["core"]) for pipe in pipes):
        return pipes
    return sorted(pipes, key=lambda pipe: -pipe["share"] * longest[pipe["core"]])


def _add_balance(scope: Scope, launches: dict[object, Facts]) -> None:
    for row in scope.rows(_BALANCE):
        if (launch := launches.get(key_of(row))) and not _lacks_busiest_core(launch):
            launch["balance"].append(_without_key(row))


def working(launch: Facts) -> list[Facts]:
    """The rows of its balance for the kinds of core that are not all idle."""
    return [cores for cores in launch["balance"] if cores["idle_blocks"] < cores["blocks"]]


def not_collected(scope: Scope) -> list[Facts]:
    """What an operator profile lacks, and how to collect it."""
    if scope.narrows_time or not (found := scope.once(launches)):
        return []
    simulated = [launch for launch in found if launch["is_simulated"]]
    untraced = sorted({core for launch in simulated if launch["untraced"] for core in launch["untraced"]["cores"]})
    whole_trace = "a copy that includes simulator/trace.json or visualize_data.bin"
    lacks = {
        ("timeline", whole_trace): any(launch["dur_ns"] is None and not launch["untraced"] for launch in simulated),
        (f"timeline of {listed(untraced)}", whole_trace): untraced,
        ("pipe utilisation", "msprof op --aic-metrics=PipeUtilization"): any(
            launch["pipe_basis"] in (None, "compute_chart") for launch in found if not launch["is_simulated"]
        ),
        ("source lines", "a kernel compiled with -g" + ("" if simulated else ", and msprof op --aic-metrics=Source")): (
            not scope.has("source_lines") and not scope.has("instructions", "source_line NOTNULL")
        ),
    }
    return [{"what": what, "collect_with": remedy} for (what, remedy), is_lacking in lacks.items() if is_lacking]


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
