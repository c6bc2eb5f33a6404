"""The pictures of a sweep and of a history."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from profetl.analysis.blocks import Bars, Block, Facts, Text, Trend
from profetl.analysis.comparison.parameters import REPEAT
from profetl.analysis.comparison.result import Comparison, median_of, op_key
from profetl.analysis.units import utc

METRICS = {
    "median_ns": "median time per launch",
    "p95_ns": "95th percentile of the time per launch",
    "mean_ns": "mean time per launch",
    "min_ns": "shortest launch",
    "max_ns": "longest launch",
    "total_ns": "total kernel time",
    "per_step_ns": "kernel time per step",
    "step_ns": "device time per step",
}
_MOST_CHARTS, _MOST_LINES, _MOST_BARS = 40, 7, 60
_LAST_NUMBER = re.compile(r"(?:(.*)/)?([^/]*?)(\d{1,18})([^\d/]*)" + REPEAT)

# A capture's place in a sweep: its chart, what the x axis counts, its line, and its x.
Place = tuple[str, str, str, float]


def sweep(comparison: Comparison) -> Iterator[Block]:
    """Lines over a number in the titles. The captures that lie on no line get bars."""
    groups: dict[tuple[str, str], dict[str, dict[float, list[Facts]]]] = defaultdict(lambda: defaultdict(dict))
    for capture, place in zip(comparison.captures, _places(comparison), strict=True):
        if place:
            groups[place[:2]][place[2]].setdefault(place[3], []).append(capture)
    drawn: set[str] = set()
    swept = [(key, lines) for key, lines in groups.items() if any(len(line) > 1 for line in lines.values())]
    for (chart, axis), every_line in swept[:_MOST_CHARTS]:
        lines = dict(list(every_line.items())[:_MOST_LINES])
        members = [capture for line in lines.values() for repeats in line.values() for capture in repeats]
        drawn |= {capture["title"] for capture in members}
        xs = sorted({x for line in lines.values() for x in line})
        metrics = [(comparison.whole_metric, False)]
        if comparison.metric != comparison.whole_metric and all(len(capture["ops"]) <= 1 for capture in members):
            metrics.append((comparison.metric, True))
        for metric, of_op in metrics:
            series = {name: [_value(line.get(x, []), metric, of_op) for x in xs] for name, line in lines.items()}
            yield Trend(_titled(chart, metric), [str(x) for x in xs], series, "ns", axis)
    metric = comparison.whole_metric
    rest = [capture for capture in comparison.captures if capture["title"] not in drawn and capture[metric]]
    if rest:
        titles, values = ([capture[key] for capture in rest[:_MOST_BARS]] for key in ("title", metric))
        yield Bars(_titled("", metric), titles, {METRICS[metric]: values}, "ns", horizontal=True)
    if len(rest) > _MOST_BARS:
        yield Text(f"{len(rest) - _MOST_BARS:,} more captures are in no chart.", "note")


def _places(comparison: Comparison) -> list[Place | None]:
    """x is the last numeric parameter that varies, or without a pattern the last number in the title."""
    if not comparison.parameters:
        matches = (_LAST_NUMBER.fullmatch(capture["title"]) for capture in comparison.captures)
        return [m and (m[1] or "", "N", f"{m[2]}N{m[4]}", int(m[3])) for m in matches]
    rows = [capture["parameters"] for capture in comparison.captures]
    numeric = [n for n in comparison.parameters if len({r[n] for r in rows if isinstance(r[n], (int, float))}) > 1]
    if not numeric:
        return [None] * len(rows)
    x = ([name for name in numeric if name != comparison.request.pivot] or numeric)[-1]
    others = [name for name in comparison.parameters if name != x]
    lines = [name for name in others if name == comparison.request.pivot] or others[-1:]
    charts = [name for name in others if name not in lines]
    return [None if row[x] is None else (_named(row, charts), x, _named(row, lines), row[x]) for row in rows]


def _named(row: Facts, names: Sequence[str]) -> str:
    return ", ".join(row[name] if isinstance(row[name], str) else f"{name}={row[name]}" for name in names)


def _value(captures: list[Facts], metric: str, of_op: bool) -> float | None:
    rows = [op for capture in captures for op in capture["ops"]] if of_op else captures
    return median_of(rows, metric)


def _titled(subject: str, metric: str) -> str:
    return f"{subject}: {METRICS[metric]}" if subject else METRICS[metric].capitalize()


def history(comparison: Comparison) -> Iterator[Block]:
    """For each series, the whole and its ops: those that changed, then the costliest. Changed series go first."""
    by_series = defaultdict(list)
    for capture in comparison.captures:
        by_series[capture["series"]].append(capture)
    ordered = sorted(by_series.items(), key=lambda item: not any(map(_has_changed, item[1])))
    for name, captures in ordered[:_MOST_CHARTS]:
        labels = [
            it["title"] if it["title"] != it["capture"] else utc(it["start_ns"]) or it["title"] for it in captures
        ]
        if not comparison.has_lone_ops or comparison.whole_metric == "step_ns" or comparison.request.by == "capture":
            yield _trend(name, labels, {"all": captures}, comparison.whole_metric)
        if comparison.request.by == "capture":
            continue
        costs: Counter[tuple[str, str | None]] = Counter()
        changed = set()
        for op in (op for capture in captures for op in capture["ops"]):
            costs[op_key(op)] += op["total_ns"] or 0
            changed |= {op_key(op)} if op.get("change_ratio") is not None else set()
        shown = sorted(costs, key=lambda key: (key not in changed, -costs[key]))[:_MOST_LINES]
        by_key = [{op_key(op): op for op in capture["ops"]} for capture in captures]
        if lines := {" ".join(filter(None, key)): [ops.get(key, {}) for ops in by_key] for key in shown}:
            yield _trend(name, labels, lines, comparison.metric)
    if len(ordered) > _MOST_CHARTS:
        yield Text(f"{len(ordered) - _MOST_CHARTS:,} more series are in no chart.", "note")


def _has_changed(capture: Facts) -> bool:
    return any(row.get("change_ratio") is not None for row in (capture, *capture["ops"]))


def _trend(subject: str, labels: list[str], lines: Mapping[str, list[Facts]], metric: str) -> Trend:
    marks = [(name, at) for name, rows in lines.items() for at, row in enumerate(rows) if row.get("change_ratio")]
    series = {name: [row.get(metric) for row in rows] for name, rows in lines.items()}
    return Trend(_titled(subject, metric), labels, series, "ns", marks=marks)
