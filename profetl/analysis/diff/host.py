"""The change on the host: during which calls the device idled, and the calls' own time."""

from functools import partial

from profetl.analysis.blocks import Column, Facts
from profetl.analysis.diff import ranking, time_split
from profetl.analysis.diff.basis import Side, in_steps, per_step, periods_of, waits_differ, work
from profetl.analysis.diff.ranking import Means
from profetl.analysis.diff.section import Section
from profetl.analysis.whole_steps import whole_steps

# N steps have N - 1 gaps between them, so each of those weighs a little more.
_GAPS = """
    SELECT coalesce(host_call, 'no call') AS host_call, cause, sum(weight) AS n, sum(weight * dur_ns) AS ns FROM (
        SELECT *, if(is_between, {between} / count(*) FILTER (is_between) OVER (), 1) AS weight FROM (
            SELECT g.*, {is_between} AS is_between FROM (FROM idle_gaps {in_steps}) AS g
        )
    ) WHERE weight > 0 GROUP BY ALL"""
_ENDS_AT_STEP = """EXISTS (
    SELECT 1 FROM steps AS s WHERE s.card = g.card AND s.step = g.step AND s.device_start_ns = g.start_ns + g.dur_ns)"""
_CALLS = {
    "api_calls": "SELECT card, start_ns, name, self_ns FROM api_calls JOIN api_self_times USING (card, id)",
    "framework_ops": """
        SELECT card, start_ns, regexp_replace(name, '^ProfilerStep#\\d+$', 'ProfilerStep') AS name,
               host_self_ns AS self_ns
        FROM framework_op_times""",
}
_IN_HOST_STEPS = """
    SELECT c.* FROM ({calls}) AS c ASOF JOIN (FROM steps SEMI JOIN {steps} USING (card, step)) AS s
    ON c.card = s.card AND c.start_ns >= s.start_ns WHERE c.start_ns < s.start_ns + s.dur_ns"""


def idle(old: Side, new: Side) -> Facts | None:
    free = time_split.both(old, new).get("free")
    if not free or not all(side.has("kernels") and side.has("api_calls") for side in (old, new)):
        return None
    stepwise = per_step(old, new)
    before, after = (_gaps(side, stepwise, has_waits=not stepwise or not waits_differ(old, new)) for side in (old, new))
    return ranking.rank(["host_call", "cause"], before, after, old.top, free)


def _gaps(side: Side, stepwise: bool, *, has_waits: bool) -> Means:
    if not (periods := work(side, "kernels", stepwise=stepwise)[1]):
        return {}
    parts = {"is_between": _ENDS_AT_STEP if stepwise else "false", "in_steps": in_steps(side, stepwise=stepwise)}
    return ranking.means(side.rows(_GAPS.format(between=periods * has_waits, **parts)), ["host_call", "cause"], periods)


def calls(table: str, old: Side, new: Side) -> Facts | None:
    if not (old.has(table) and new.has(table)):
        return None
    before, after = (_self_times(side, table, per_step(old, new)) for side in (old, new))
    return ranking.rank(["name"], before, after, old.top) if before and after else None


def _self_times(side: Side, table: str, stepwise: bool) -> Means:
    steps = whole_steps(side) if stepwise else None
    if not (periods := periods_of(side, table, steps)):
        return {}
    rows = _IN_HOST_STEPS.format(calls=_CALLS[table], steps=steps) if steps else _CALLS[table]
    totals = side.rows(f"SELECT name, count(*) AS n, coalesce(sum(self_ns), 0) AS ns FROM ({rows}) GROUP BY name")
    return ranking.means(totals, ["name"], periods)


IDLE = Section(
    "idle",
    "Free time by the host call that filled each gap",
    idle,
    partial(ranking.show, [Column("host_call", "host call"), Column("cause", "cause")], "in no gap between ops"),
)
_show_calls = partial(ranking.show, [Column("name", "name")], "")
FRAMEWORK_OPS = Section("host_ops", "Host time by framework op", partial(calls, "framework_ops"), _show_calls)
CALLS = Section("host_calls", "Host time by API call", partial(calls, "api_calls"), _show_calls)
