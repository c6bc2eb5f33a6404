"""The change on the host: during which calls the device idled, and how long its ops and calls took."""

from collections import defaultdict
from functools import partial

import numpy as np

from profetl.analysis.blocks import Block, Column, Facts
from profetl.analysis.diff import ranking, time_split
from profetl.analysis.diff.basis import Side, per_step, periods_of, waits_differ, work
from profetl.analysis.diff.ranking import Means
from profetl.analysis.diff.section import Section
from profetl.analysis.idle import CAUSES, Gaps, find_gaps
from profetl.analysis.whole_steps import whole_steps
from profetl.columns.arrays import Floats

_TIMES = {
    "api_calls": "SELECT card, start_ns, name, dur_ns AS ns FROM api_calls",
    "framework_ops": """
        SELECT card, start_ns, regexp_replace(name, '^ProfilerStep#\\d+$', 'ProfilerStep') AS name, host_self_ns AS ns
        FROM framework_op_times""",
}
_IN_HOST_STEPS = """
    SELECT c.* FROM ({calls}) AS c ASOF JOIN (FROM steps SEMI JOIN {steps} USING (card, step)) AS s
    ON c.card = s.card AND c.start_ns >= s.start_ns WHERE c.start_ns < s.start_ns + s.dur_ns"""
_DEVICE_STEPS = """
    SELECT card, device_start_ns, device_end_ns FROM steps SEMI JOIN {steps} USING (card, step)
    WHERE device_start_ns NOTNULL AND device_end_ns NOTNULL ORDER BY device_start_ns"""


def idle(old: Side, new: Side) -> Facts | None:
    free = time_split.both(old, new).get("free")
    if not free or not all(side.has("kernels") and side.has("api_calls") for side in (old, new)):
        return None
    stepwise = per_step(old, new)
    has_waits = stepwise and not waits_differ(old, new)
    before, after = (_gaps(side, stepwise=stepwise, has_waits=has_waits) for side in (old, new))
    return ranking.rank(["host_call", "cause"], before, after, old.top, free)


def _gaps(side: Side, *, stepwise: bool, has_waits: bool) -> Means:
    if not (periods := work(side, "kernels", stepwise=stepwise)[1]):
        return {}
    store, steps = side.session.store, defaultdict(list)
    for row in side.rows(_DEVICE_STEPS.format(steps=whole_steps(side))):
        steps[row["card"]].append((row["device_start_ns"], row["device_end_ns"]))
    totals: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(2))
    for card in side.cards:
        if not store.rows("kernels", card["card"]) or (stepwise and not steps[card["card"]]):
            continue
        gaps = find_gaps(store, side.selection, card, side.skew_ns[card["card"]])
        weight = _weights(gaps, steps[card["card"]], has_waits) if stepwise else np.ones(len(gaps.dur))
        key = np.where(2 * gaps.call_ns > gaps.dur, gaps.call + 1, 0) * len(CAUSES) + gaps.cause
        counts, times, names = np.bincount(key, weight), np.bincount(key, weight * gaps.dur), ["none", *gaps.call_names]
        for at in np.flatnonzero(counts).tolist():
            totals[names[at // len(CAUSES)], CAUSES[at % len(CAUSES)]] += counts[at], times[at]
    return {key: (round(float(n) / periods, 6), round(ns / periods)) for key, (n, ns) in totals.items()}


def _weights(gaps: Gaps, steps: list[tuple[int, int]], has_waits: bool) -> Floats:
    """A gap within a step counts once. N steps have N - 1 gaps between them, so each of those counts a little more."""
    start, end = np.array(steps, np.int64).T
    ends = gaps.start + gaps.dur
    step = np.searchsorted(start, ends, "right") - 1
    is_between = (step > 0) & (ends == start[step])
    is_within = (step >= 0) & (gaps.start >= start[step]) & (ends <= end[step])
    return np.where(is_between, has_waits * len(steps) / max(1, int(is_between.sum())), is_within)


def times(table: str, old: Side, new: Side) -> Facts | None:
    if not (old.has(table) and new.has(table)):
        return None
    before, after = (_means(side, table, per_step(old, new)) for side in (old, new))
    return ranking.rank(["name"], before, after, old.top) if before and after else None


def _means(side: Side, table: str, stepwise: bool) -> Means:
    steps = whole_steps(side) if stepwise else None
    if not (periods := periods_of(side, table, steps)):
        return {}
    rows = _IN_HOST_STEPS.format(calls=_TIMES[table], steps=steps) if steps else _TIMES[table]
    totals = side.rows(f"SELECT name, count(*) AS n, coalesce(sum(ns), 0) AS ns FROM ({rows}) GROUP BY name")
    return ranking.means(totals, ["name"], periods)


def _show(columns: list[Column], facts: Facts) -> list[Block]:
    """Which call fills a gap is often chance, so those that appeared or vanished get no list."""
    return ranking.show(columns, "in no gap between ops", facts)[:1]


IDLE = Section(
    "idle",
    "Free time",
    idle,
    partial(_show, [Column("host_call", "call that filled most of the gap"), Column("cause", "cause")]),
)
FRAMEWORK_OPS = Section(
    "host_ops",
    "Host time by framework op",
    partial(times, "framework_ops"),
    partial(_show, [Column("name", "op, without those that it calls")]),
)
CALLS = Section(
    "host_calls",
    "Host time by API call",
    partial(times, "api_calls"),
    partial(_show, [Column("name", "call, with those that it makes")]),
)
