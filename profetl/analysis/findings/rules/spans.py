"""Rules that choose spans of time, such as a host's calls. They save the critical path's time within those spans."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from re import search

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.analysis.findings.rules.rule import Advice, Rule, advice_from
from profetl.analysis.replay.model import Model, required_model
from profetl.analysis.replay.ops import card_ids, on_one_axis
from profetl.analysis.replay.spans import host_spans
from profetl.analysis.replay.timeline import HOST, IDLE
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, ints, nullable
from profetl.columns.intervals import Intervals, covered, overlaps, subtract, time_order, union
from profetl.columns.joins import lookup
from profetl.columns.segments import greatest, least
from profetl.formats.sql import literal

WAITS_FOR_HOST = (HOST, IDLE)
LONG_GAP_NS = 200_000_000

# A host's rows are on one card of its process, and its clock is not the device's.
_ON_HOST = """
    SELECT h.* REPLACE (c.card AS card, h.start_ns - coalesce(k.skew_ns, 0) AS start_ns)
    FROM ({rows}) AS h JOIN cards AS c ON c.host_card = h.card LEFT JOIN {skews} AS k ON k.card = c.card
    WHERE c.card IN ({cards}) AND h.start_ns NOTNULL AND h.dur_ns > 0"""
_HOST_ROWS = """
    SELECT card, name, start_ns, dur_ns FROM api_calls
    UNION ALL SELECT card, name, start_ns, dur_ns FROM framework_ops WHERE category = 'cpu_op'"""
_WORKING = """
    SELECT card, start_ns, dur_ns FROM api_calls
    UNION ALL SELECT card, start_ns, dur_ns FROM framework_ops WHERE name LIKE 'aten::%'"""
_COLLECTIONS = "framework_ops", "category = 'GC'"  # `gc_pause` has their time
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True, kw_only=True)
class SpanRule(Rule):
    """Time goes to the first rule that has it in a span and fires, so none counts twice.

    `query` gives the `card`, `name`, `start_ns` and `dur_ns` of each span. It may add the share of the time that would
    be saved, as `gain`, and an `until_ns` if a span acts past its end. It can read `{calls}`, `{steps}`, and the path's
    `{long_gaps}` with the `filled_ns` in which the host ran a call or an op.
    """

    calls: str | None = None  # a regular expression for the names of the API calls and framework ops in `{calls}`
    query: str = "SELECT * FROM {calls}"
    needs: Callable[[Model], bool] = lambda _: True  # a quick test, without which the query is not run
    kinds: tuple[int, ...] = WAITS_FOR_HOST  # the pieces of the path that it may save


class PathClock:
    """The path's pieces on one axis, on which the cards lie end to end."""

    def __init__(self, model: Model) -> None:
        ops, timeline, cards = model.ops, model.timeline, model.shape[0]
        self._model, self._piece = model, np.sort(model.path, kind="stable")
        self._shift = least(on_one_axis(ops), ops.card, cards)
        self._first, self._last = least(ops.start, ops.card, cards), greatest(ops.end, ops.card, cards)
        self._card = model.piece_card[self._piece]
        self._start = timeline.start[self._piece] + self._shift[self._card]
        self._end = self._start + timeline.dur[self._piece]

    def time_in(self, kinds: Sequence[int]) -> Intervals:
        chosen = self._model.timeline.is_of(*kinds)[self._piece]
        return Intervals(self._start[chosen], self._end[chosen])

    def cards_with(self, kinds: Sequence[int]) -> str:
        """Their ids, for SQL."""
        cards = np.unique(self._card[self._model.timeline.is_of(*kinds)[self._piece]])
        return ", ".join(map(str, card_ids(self._model.scope)[cards].tolist()))

    def place(self, card: Ints, time: Ints) -> Ints:
        """Of times on cards that are given by id. One outside its card's work moves to the nearer end of that."""
        at = lookup(card, card_ids(self._model.scope))
        placed: Ints = np.clip(time, self._first[at], self._last[at]) + self._shift[at]
        return placed

    def step_at(self, time: Ints) -> Ints:
        piece = self._piece[np.minimum(np.searchsorted(self._end, time, side="right"), len(self._end) - 1)]
        return self._model.ops.step[self._model.timeline.op[piece]]


def apply(rules: Sequence[SpanRule], model: Model) -> Iterator[Advice]:
    scope = model.scope
    claimed = None
    for rule in rules:
        enough = rule.least * model.total_ns
        if model.path_by_kind[list(rule.kinds)].sum() < enough:
            continue
        calls = {name: ns for name, ns in scope.once(_host_totals).items() if rule.calls and search(rule.calls, name)}
        if (rule.calls and sum(calls.values()) < enough) or not rule.needs(model):
            continue
        clock = scope.once(path_clock)
        if not len(spans := scope.session.read(_query(model, rule, calls))):
            continue
        claimed = _collecting(model) if claimed is None else claimed
        free = subtract(clock.time_in(rule.kinds), claimed)
        cases, spanned = _cases(clock, spans, free)
        if ints(cases["path_ns"]).sum() < enough:
            continue
        for said in list(advice_from(model, [rule], f"SELECT * FROM {scope.session.hold('spans', cases)}")):
            taken = subtract(free, subtract(free, spanned))
            claimed = union(np.append(claimed.start, taken.start), np.append(claimed.end, taken.end))
            yield said


def path_clock(scope: Scope) -> PathClock:
    return PathClock(required_model(scope))


def has_long_gaps(model: Model) -> bool:
    """Without the host's calls, a gap tells nothing."""
    return bool(len(_long_gaps(model))) and model.scope.has("api_calls")


def on_device_clock(scope: Scope, host_rows: str, cards: str) -> str:
    return _ON_HOST.format(rows=host_rows, skews=scope.skews, cards=cards)


def _cases(clock: PathClock, spans: pa.Table, free: Intervals) -> tuple[pa.Table, Intervals]:
    """Of spans that nest or overlap, the one that began first has the time."""
    card, recorded, dur = (ints(spans[name]) for name in ("card", "start_ns", "dur_ns"))
    until = ints(spans["until_ns"]) if "until_ns" in spans.column_names else recorded + dur
    start, end = clock.place(card, recorded), clock.place(card, until)
    order = time_order(start, end - start)
    own_start = np.empty_like(start)
    own_start[order] = np.maximum(start[order], np.append(0, np.maximum.accumulate(end[order])[:-1]))
    path = np.minimum(covered(free, own_start, end), dur)
    gain = spans["gain"].cast(pa.float64()) if "gain" in spans.column_names else pa.scalar(1.0)
    figures = {
        "rule": np.zeros_like(dur),
        "topic": pa.nulls(len(dur), pa.string()),
        "subject": spans["name"],
        "count": np.ones_like(dur),
        "total_ns": dur,
        "path_ns": path,
        "saving_ns": pc.multiply(pa.array(path.astype(np.float64)), gain),
        "step": nullable(clock.step_at(start)),
        "end_ns": recorded + dur,
    }
    cases = pa.table(dict(zip(spans.column_names, spans.columns, strict=True)) | figures)
    return cases.filter(end > start), union(start, end)


def _query(model: Model, rule: SpanRule, names: Iterable[str]) -> str:
    scope, tables = model.scope, {}
    if rule.calls:
        named = f"SELECT * FROM ({_HOST_ROWS}) WHERE name IN ({', '.join(map(literal, names))})"
        tables["calls"] = f"({on_device_clock(scope, named, scope.once(path_clock).cards_with(rule.kinds))})"
    if "{long_gaps}" in rule.query:
        piece = _long_gaps(model)
        card, start = card_ids(scope)[model.piece_card[piece]], model.timeline.start[piece]
        filled = _filled(scope, card, start, start + (dur := model.timeline.dur[piece]))
        gaps = {"card": card, "name": ["gap"] * len(card), "start_ns": start, "dur_ns": dur, "filled_ns": filled}
        tables["long_gaps"] = scope.session.hold("long_gaps", pa.table(gaps))
    return rule.query.format(steps=len(model.steps), **tables, **rule.limits)


def _long_gaps(model: Model) -> Ints:
    return model.on_path(model.timeline.is_of(*WAITS_FOR_HOST) & (model.timeline.dur >= LONG_GAP_NS))


def _filled(scope: Scope, card: Ints, start: Ints, end: Ints) -> Ints:
    """For how much of each gap the host worked. Its calls stream past, and only those in any card's gap are held."""
    clock, gaps, kept = scope.once(path_clock), union(start, end), [Intervals(_NONE, _NONE)]
    for batch in scope.session.batches(on_device_clock(scope, _WORKING, clock.cards_with(WAITS_FOR_HOST))):
        owner, began, dur = (ints(batch[name]) for name in ("card", "start_ns", "dur_ns"))
        at = np.flatnonzero(overlaps(gaps, began, ended := began + dur))
        kept.append(union(clock.place(owner[at], began[at]), clock.place(owner[at], ended[at])))
    return covered(union(*np.concatenate(kept, axis=1)), clock.place(card, start), clock.place(card, end))


def _collecting(model: Model) -> Intervals:
    """The time of Python's garbage collections, on the path's axis."""
    if not model.scope.has(*_COLLECTIONS):
        return Intervals(_NONE, _NONE)
    spans = host_spans(model.scope, model.ops, *_COLLECTIONS)
    return union(spans.start, spans.end)


def _host_totals(scope: Scope) -> dict[str, int]:
    """The time under each name. By this one scan, each rule knows whether its calls could matter."""
    if not scope.has("api_calls") and not scope.has("framework_ops"):
        return {}
    totals = f"SELECT name, sum(dur_ns) AS ns FROM ({_HOST_ROWS}) WHERE name NOTNULL AND dur_ns > 0 GROUP BY name"
    return {row["name"]: row["ns"] for row in scope.rows(totals)}
