"""The framework ops that the host runs while the device waits for it."""

import numpy as np

from profetl.analysis.findings.rules.spans import WAITS_FOR_HOST, on_device_clock, path_clock
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.ops import card_ids
from profetl.analysis.units import duration, percent
from profetl.columns.arrays import distinct, ints
from profetl.columns.intervals import covered
from profetl.columns.segments import sums

_MOST_OPS = 200_000  # of one card: its first steps show what the rest would
_LEAST_SHARE = 0.1  # of the wait
_OPS_NAMED = 2

# The outermost ops, such as `aten::linear` but not the `aten::addmm` in it, with the kernels that they launched.
_OUTERMOST = f"""
    WITH ops AS MATERIALIZED (
        SELECT card, id, name, tid, start_ns, dur_ns FROM framework_ops
        WHERE card = {{host}} AND category = 'cpu_op' AND start_ns >= {{since}} ORDER BY start_ns LIMIT {_MOST_OPS}
    ), outermost AS (
        SELECT * FROM ops WHERE name LIKE '%::%' QUALIFY coalesce(start_ns >= max(start_ns + dur_ns) OVER (
            PARTITION BY tid ORDER BY start_ns, dur_ns DESC, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), true)
    ), launched AS (
        SELECT o.id, sum(k.dur_ns)::BIGINT AS device_ns
        FROM (
            SELECT ops.tid, ops.start_ns, kernels.dur_ns FROM kernels JOIN ops ON ops.id = kernels.framework_op_id
            WHERE kernels.card = {{card}}
        ) AS k ASOF JOIN outermost AS o ON o.tid = k.tid AND o.start_ns <= k.start_ns
        WHERE k.start_ns < o.start_ns + o.dur_ns GROUP BY o.id
    )
    SELECT * FROM outermost LEFT JOIN launched USING (id)"""


def busiest_ops(model: Model) -> str:
    """Sentences on the card that waits longest, or nothing."""
    scope, timeline = model.scope, model.timeline
    gaps = model.on_path(timeline.is_of(*WAITS_FOR_HOST))
    if not len(gaps) or not scope.has("framework_ops", "category = 'cpu_op'"):
        return ""
    at = sums(timeline.dur[gaps], model.piece_card[gaps], model.shape[0]).argmax()
    card, since = int(card_ids(scope)[at]), timeline.start[gaps[model.piece_card[gaps] == at]].min()
    host = scope.row(f"SELECT coalesce(host_card, card) AS card FROM cards WHERE card = {card}")["card"]
    rows = _OUTERMOST.format(host=host, card=card, since=since)
    if not len(ops := scope.session.read(on_device_clock(scope, rows, str(card)))):
        return ""
    clock, dur, cards = scope.once(path_clock), ints(ops["dur_ns"]), ints(ops["card"])
    start, end = (clock.place(cards, ints(ops["start_ns"]) + length) for length in (0, dur))
    idle = clock.time_in(WAITS_FOR_HOST)
    whole = max(int(covered(idle, start.min(keepdims=True), end.max(keepdims=True))[0]), 1)
    codes, names = distinct(ops["name"].combine_chunks())
    device = ints(ops["device_ns"], 0)
    waited, host_ns, device_ns, launching, count = (
        sums(values, ints(codes), len(names))
        for values in (covered(idle, start, end), dur, device, device > 0, dur > 0)
    )
    parts = [
        f"{names[op].as_py()} ({percent(min(waited[op] / whole, 1))} of the wait) takes the host"
        f" {duration(host_ns[op] / count[op])} a call"
        + (f" for {duration(device_ns[op] / count[op])} of kernels" if 2 * launching[op] > count[op] else "")
        for op in np.argsort(-waited, kind="stable")[:_OPS_NAMED]
        if waited[op] >= _LEAST_SHARE * whole
    ]
    text = f" {'; '.join(parts)}." if parts else ""
    if scope.has("framework_ops", "category = 'python_function'"):
        text += " Recording Python stacks slows the host: check this without with_stack."
    return text
