"""Why the device idles, and what the host did."""

from collections import defaultdict

import numpy as np

from profetl import limits
from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.idle import CAUSES, Gaps, find_gaps
from profetl.analysis.scope import Scope
from profetl.analysis.summary.ops import STATISTICS
from profetl.analysis.summary.section import Section
from profetl.analysis.units import duration, percent, ratio, summed_over
from profetl.columns.segments import greatest, sums
from profetl.dataset.views import view

_COUNT, _SHARE = Column("count", "count", "count"), Column("share", "share", "fraction")
_LONGEST, _LONGEST_ON_SCREEN = 10, 3
_WORDS = {"dispatch": "next op already queued"}  # which is all that is known of those gaps
_REPORTED = "kind = 'api_statistic'"
_OP_TIMES = ("host_total_ns", "host_self_ns", "device_total_ns", "device_self_ns")


def measure(scope: Scope) -> Facts | None:
    if not (scope.has("api_calls") or scope.has("framework_ops") or scope.has("reported_statistics", _REPORTED)):
        return None
    facts: Facts = {"is_too_large": not all(scope.once(_sweeps).values())}
    cards = [card for card in scope.cards if scope.session.store.rows("kernels", card["card"])]
    if not scope.has("kernels") or not (scope.has("api_calls") or scope.has("framework_ops")):
        return facts | {"idle_ns": None, "cards": 0, "causes": [], "host_calls": [], "longest": []}
    by_call, longest = [], []
    for card in cards:
        gaps = find_gaps(scope.session.store, scope.selection, card, scope.skew_ns[card["card"]])
        by_call += _by_call(gaps)
        longest += [scope.identity(card["card"]) | row for row in _longest(gaps, _LONGEST)]
    idle = sum(row["total_ns"] for row in by_call)
    return facts | {
        "idle_ns": idle,
        "cards": len(cards),
        "causes": _totals(by_call, ("cause",), idle),
        "host_calls": _totals([row for row in by_call if row["host_call"]], ("host_call", "cause"), idle)[: scope.top],
        "longest": _with_next_ops(scope, sorted(longest, key=lambda row: -row["dur_ns"])[:_LONGEST]),
    }


def _sweeps(scope: Scope) -> dict[str, bool]:
    """What the report can sum device time by, and whether that fits its memory."""
    fits = {}
    if scope.has("kernels") and (scope.has("framework_ops") or scope.has("markers")):
        fits["range"] = scope.size("kernels") <= limits.HOST_SWEEP_ROWS
    if fits and scope.has("framework_ops"):
        fits["framework op"] = fits["range"] and scope.size("framework_ops") <= limits.HOST_SWEEP_ROWS
    return fits


def _with_next_ops(scope: Scope, gaps: list[Facts]) -> list[Facts]:
    ids = ", ".join(str(gap["next_id"]) for gap in gaps) or "NULL"
    ops = scope.rows(f"""
        SELECT card, id, coalesce(op_type, name) AS name FROM kernels WHERE id IN ({ids})
        UNION ALL SELECT card, id, coalesce(op_type, name) FROM collectives WHERE id IN ({ids})""")
    names = {(op["card"], op["id"]): op["name"] for op in ops}
    return [gap | {"next_op": names.get((gap["card"], gap["next_id"]))} for gap in gaps]


def _by_call(gaps: Gaps) -> list[Facts]:
    key, names = ((gaps.call + 1) * len(CAUSES) + gaps.cause).astype(np.int64), [None, *gaps.call_names]
    count = np.bincount(key)
    total, most = sums(gaps.dur, key, len(count)), greatest(gaps.dur, key, len(count))
    return [
        {"host_call": names[at // len(CAUSES)], "cause": CAUSES[at % len(CAUSES)]}
        | {"count": int(count[at]), "total_ns": int(total[at]), "max_ns": int(most[at])}
        for at in np.flatnonzero(count).tolist()
    ]


def _longest(gaps: Gaps, count: int) -> list[Facts]:
    names = [*gaps.call_names, None]
    chosen = np.sort(np.argpartition(-gaps.dur, count)[:count]) if len(gaps.dur) > count else range(len(gaps.dur))
    return [
        {"start_ns": int(gaps.start[at]), "dur_ns": int(gaps.dur[at])}
        | {"cause": CAUSES[gaps.cause[at]], "host_call": names[gaps.call[at]]}
        | {"host_call_ns": int(gaps.call_ns[at]) or None, "next_id": int(gaps.next_id[at])}
        for at in chosen
    ]


def _totals(rows: list[Facts], keys: tuple[str, ...], idle: int) -> list[Facts]:
    """The rows of all cards, summed by these keys, the greatest first."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    totals = []
    for values, members in sorted(groups.items()):
        total = {figure: sum(row[figure] for row in members) for figure in ("count", "total_ns")}
        total["max_ns"] = max(row["max_ns"] for row in members)
        totals.append(dict(zip(keys, values, strict=True)) | total | {"share": ratio(total["total_ns"], idle)})
    return sorted(totals, key=lambda row: -row["total_ns"])


def show(facts: Facts) -> list[Block]:
    if not facts["idle_ns"]:
        return []
    summed = summed_over(facts["cards"])
    notable = [row for row in facts["causes"] if row["share"] >= 0.005]
    causes = ", ".join(f"{_WORDS.get(row['cause'], row['cause'])} {percent(row['share'])}" for row in notable)
    if [row["cause"] for row in facts["causes"]] == ["unknown"]:
        causes = "their causes are unknown, as no kernel is linked to its launch"
    longest = defaultdict(list)
    for row in facts["longest"][:_LONGEST_ON_SCREEN]:
        card = f" on {row['called']}" if facts["cards"] > 1 else ""
        longest[_place(row)].append(duration(row["dur_ns"]) + card)
    listing = "; ".join(f"{', '.join(gaps)} {place}" for place, gaps in longest.items())
    return [Text(f"{duration(facts['idle_ns'])} of gaps between ops{summed}: {causes}."), Text(f"Longest: {listing}.")]


def _place(gap: Facts) -> str:
    """A call that fills little of a gap is not its cause."""
    if not (call := gap["host_call"]):
        return f"before {gap['next_op'] or 'an unnamed op'}"
    return f"in {call}" if 2 * gap["host_call_ns"] > gap["dur_ns"] else f"only partly in {call}"


def detail(scope: Scope, facts: Facts) -> list[Block]:
    blocks = show(facts)
    if blocks and (causes := facts["causes"]):
        names, totals = ([row[key] for row in causes] for key in ("cause", "total_ns"))
        columns = [Column("host_call", "host call"), Column("cause", "cause"), *STATISTICS]
        blocks.append(Bars("Idle time by cause", names, {"idle": totals}, "ns", horizontal=True))
        blocks.append(Table(columns, facts["host_calls"], "Idle gaps, by the host call that ran longest in them"))
        columns = [Column("called", "card"), Column("dur_ns", "gap", "ns"), Column("next_op", "next op"), *columns[:2]]
        columns.insert(-1, Column("host_call_ns", "its part", "ns"))
        blocks.append(Table(columns, facts["longest"], "The longest gaps"))
    for by, fits in scope.once(_sweeps).items():
        table = _ranges if by == "range" else _framework_ops
        blocks.append(
            table(scope) if fits else Text(f"Too many rows to sum by {by}: select --ranks or --steps.", "note")
        )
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
    return Table([*columns, _SHARE], scope.rows(query), "Framework ops")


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
