"""Ratios to a baseline: one capture, or for each capture the one that differs from it in a single parameter."""

from collections import defaultdict
from statistics import median

from profetl.analysis.blocks import Facts
from profetl.analysis.comparison.parameters import column_of
from profetl.analysis.comparison.result import PER_LAUNCH, Comparison, op_key
from profetl.analysis.units import listed, ratio
from profetl.dataset.titles import matching
from profetl.errors import UsageError


def partners(captures: list[Facts], baseline: str) -> list[list[Facts]]:
    """For each capture, those that it is measured against. Several are repeats, whose median counts."""
    typed, sign, value = baseline.partition("=")
    name = column_of(typed)
    is_title = any(capture["title"] == baseline for capture in captures)
    if is_title or not (sign and captures and name in captures[0]["parameters"]):
        words = [word.strip() for word in baseline.split(",")]
        chosen = [title for _, title in matching(words, [(it["capture"], it["title"]) for it in captures])]
        if len(chosen) > 1:
            raise UsageError(
                f"--baseline {baseline} matches {listed(chosen)}. Name one capture, or with --pattern a parameter's"
                " value, such as impl=torch."
            )
        return [[capture for capture in captures if capture["title"] in chosen]] * len(captures)

    def others(capture: Facts) -> tuple[object, ...]:
        return tuple(each for key, each in capture["parameters"].items() if key != name)

    bases = defaultdict(list)
    for capture in captures:
        if _is_value(capture["parameters"][name], value):
            bases[others(capture)].append(capture)
    if not bases:
        known = [str(each) for each in dict.fromkeys(it["parameters"][name] for it in captures) if each is not None]
        raise UsageError(f"--baseline {baseline}: no capture has that {typed}. There are {listed(known, 8)}.")
    return [[] if it["parameters"][name] is None else bases.get(others(it), []) for it in captures]


def _is_value(value: object, text: str) -> bool:
    try:
        return value == (float(text) if isinstance(value, (int, float)) else text)
    except ValueError:
        return False


def are_unlike(captures: list[Facts], found: list[list[Facts]]) -> bool:
    """Whether a capture shares no op with its baseline."""
    return any(
        capture["ops"] and base["ops"] and not {op["op"] for op in capture["ops"]} & {op["op"] for op in base["ops"]}
        for capture, bases in zip(captures, found, strict=False)
        for base in bases
    )


def add_ratios(comparison: Comparison, found: list[list[Facts]]) -> None:
    """An op is measured against the same op. Captures of one op each are measured against each other."""
    metric, whole = comparison.metric, comparison.whole_metric
    uneven, alone = [], []
    for capture, bases in zip(comparison.captures, found, strict=True):
        capture["ratio"] = _ratio(capture, bases, whole)
        same = defaultdict(list)
        for base in bases:
            for op in base["ops"]:
                are_lone = len(base["ops"]) == len(capture["ops"]) == 1
                same[op_key(capture["ops"][0] if are_lone else op)].append(op)
        for op in capture["ops"]:
            op["ratio"] = _ratio(op, same[op_key(op)], metric)
        if any(op["launches"] != base["launches"] for op in capture["ops"] for base in same[op_key(op)]):
            uneven.append(capture["title"])
        if not bases:
            alone.append(capture["title"])
    if alone:
        comparison.warnings.append(f"There is no baseline for {listed(alone)}.")
    if uneven and metric in (*PER_LAUNCH, "total_ns"):
        doubt = (
            "totals are fair only if they ran as many iterations"
            if metric == "total_ns"
            else "if a launch does other work there, only --metric total says which is faster"
        )
        comparison.warnings.append(f"The number of launches is not the baseline's in {listed(uneven)}: {doubt}.")


def _ratio(row: Facts, bases: list[Facts], metric: str) -> float | None:
    values = [base[metric] for base in bases if base.get(metric)]
    return ratio(row.get(metric), median(values)) if values else None
