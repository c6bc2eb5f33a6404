"""Which figures changed on which night."""

from collections import defaultdict
from itertools import groupby

from profetl.analysis.blocks import Facts
from profetl.analysis.comparison.change_points import FEWEST_VALUES, change_points
from profetl.analysis.comparison.parameters import series_of
from profetl.analysis.comparison.result import Comparison, op_key
from profetl.analysis.units import listed


def add_changes(comparison: Comparison) -> None:
    """Gives each capture its `series`, and it and its ops a `change_ratio` where they changed."""
    by_series = defaultdict(list)
    for capture, series in zip(comparison.captures, _series(comparison), strict=True):
        capture["series"] = series
        by_series[series].append(capture)
    least = comparison.request.min_change
    for captures in by_series.values():
        # Lost data would pass for a gain, and the next night for a loss.
        whole = [capture for capture in captures if not capture["is_damaged"]]
        whole = whole if len(whole) >= FEWEST_VALUES else captures
        if comparison.tracks_captures:
            _mark(whole, comparison.whole_metric, least)
        by_op = defaultdict(list)
        for op in (op for capture in whole for op in capture["ops"]):
            by_op[op_key(op)].append(op)
        for rows in by_op.values():
            _mark(rows, comparison.metric, least)
    if short := [series for series, captures in by_series.items() if len(captures) < FEWEST_VALUES]:
        which = f" of {listed([series or 'the rest' for series in short])}" if len(by_series) > 1 else ""
        comparison.warnings.append(f"There are fewer than {FEWEST_VALUES} captures{which}, too few to mark a change.")


def _series(comparison: Comparison) -> list[str]:
    """The parameters name the series, but for those that count the nights."""
    captures = comparison.captures
    if not comparison.parameters:
        return series_of([capture["title"] for capture in captures])
    lasting = [
        name for name in comparison.parameters if not _counts_nights([it["parameters"][name] for it in captures])
    ]
    return [", ".join(f"{name}={capture['parameters'][name]}" for name in lasting) for capture in captures]


def _counts_nights(values: list[object]) -> bool:
    """Each of its many values holds for a while, and never comes back."""
    stretches = len(list(groupby(values)))
    return stretches == len(set(values)) and (stretches >= FEWEST_VALUES or stretches == len(values))


def _mark(rows: list[Facts], metric: str, least_change: float) -> None:
    known = [row for row in rows if row.get(metric)]
    for at, change in change_points([row[metric] for row in known], least_change).items():
        known[at]["change_ratio"] = change
