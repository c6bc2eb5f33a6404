"""Many captures side by side: a sweep, or with `history` the nights of one benchmark.

request        what the user asked for
measures       the figures of each capture and of its ops
parameters     what titles spell
baseline       ratios
history        which figures changed when, by `change_points`
result         the rows, as an Arrow table or pivoted
display        the same as blocks, with `charts`
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from profetl.analysis.blocks import Facts
from profetl.analysis.comparison import baseline, history, parameters
from profetl.analysis.comparison.measures import measure
from profetl.analysis.comparison.request import Request
from profetl.analysis.comparison.result import Comparison
from profetl.analysis.scope import by_capture, opened
from profetl.analysis.units import listed
from profetl.dataset import titles
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.errors import UsageError
from profetl.formats.natural_order import in_natural_order

__all__ = ["Comparison", "Request", "compare", "overview"]

_DAY_NS = 86_400 * 10**9


def overview(store: Store, selection: Selection, scratch: str | None = None) -> Comparison:
    """The comparison that suits a dataset: a history if its captures are of several nights, else a sweep."""
    names = list(by_capture(store, selection))
    days = {start // _DAY_NS for name in names if (start := store.capture_starts.get(name or ""))}
    is_history = parameters.are_nights([store.title(name) for name in names], len(days))
    return compare([store], Request(selection, history=is_history), scratch)


def compare(stores: Sequence[Store], request: Request, scratch: str | None = None) -> Comparison:
    captures = _measured(stores, request, scratch)
    warnings = list(_doubts(captures, request))
    captures.sort(key=lambda capture: in_natural_order(capture["title"]))
    names = _add_parameters(captures, request, warnings)
    if request.history:
        captures.sort(key=lambda capture: (capture["start_ns"] is None, capture["start_ns"] or 0))
    if request.pivot and parameters.column_of(request.pivot) in names:
        request = replace(request, pivot=parameters.column_of(request.pivot))
    if request.pivot not in (None, "title", *names):
        hint = f"one of {', '.join(names)}, or title" if names else "title, or a parameter of --pattern"
        raise UsageError(f"--pivot {request.pivot}: expected {hint}.")
    partners = baseline.partners(captures, request.baseline) if request.baseline else []
    comparison = Comparison(request, captures, names, *_metrics(captures, partners, request), warnings)
    if request.baseline:
        baseline.add_ratios(comparison, partners)
    if request.history:
        history.add_changes(comparison)
    return comparison


def _measured(stores: Sequence[Store], request: Request, scratch: str | None) -> list[Facts]:
    captures = []
    for store, names in zip(stores, _selected(stores, request.selection.captures), strict=True):
        if not names:
            continue
        selection = replace(request.selection, captures=tuple(names) if len(names) < len(store.titles) else ())
        with opened(store, selection, 1, scratch) as scope:
            found = (capture for capture in measure(scope, request) if capture["capture"] in names)
            captures += [it | {"title": names[it["capture"]], "dataset": str(store.location)} for it in found]
    return captures


def _selected(stores: Sequence[Store], words: Sequence[str]) -> list[dict[str, str]]:
    """Each dataset's selected captures, with titles that differ across all. The datasets' folders settle clashes."""
    own = [store.titles for store in stores]
    if max(Counter(title for each in own for title in each.values()).values(), default=0) > 1:
        folders = titles.shortest(
            {str(at + 1): tuple(str(store.location).split("/")) for at, store in enumerate(stores)}
        )
        are_lone = all(len(each) == 1 for each in own)
        own = [
            {name: folder if are_lone else f"{folder}/{title}" for name, title in each.items()}
            for folder, each in zip(folders.values(), own, strict=True)
        ]
    if not words:
        return own
    chosen = set(titles.matching(words, [pair for each in own for pair in each.items()]))
    return [{name: title for name, title in each.items() if (name, title) in chosen} for each in own]


def _doubts(captures: list[Facts], request: Request) -> Iterator[str]:
    if empty := [capture["title"] for capture in captures if not capture["ops"]]:
        causes = ["past the warm-up"] * bool(request.warmup) + ["named like --op"] * bool(request.ops)
        yield f"There are no kernels{' ' * bool(causes)}{' and '.join(causes)} in {listed(empty)}."
    if damaged := [capture["title"] for capture in captures if capture["is_damaged"]]:
        yield f"Data is lost in {listed(damaged)}, which may pass for a change."
    if len(chips := sorted({chip for capture in captures for chip in capture["chips"]})) > 1:
        yield f"The captures are of different chips: {listed(chips)}."


def _add_parameters(captures: list[Facts], request: Request, warnings: list[str]) -> list[str]:
    """Returns their names."""
    found: list[parameters.Parameters] = [{} for _ in captures]
    if request.pattern:
        found = parameters.parse(request.pattern, [capture["title"] for capture in captures])
    for capture, values in zip(captures, found, strict=True):
        capture["parameters"] = values
    if others := [it["title"] for it in captures if it["parameters"] and set(it["parameters"].values()) == {None}]:
        warnings.append(f"--pattern does not match {listed(others)}.")
    return list(found[0]) if found else []


def _metrics(captures: list[Facts], partners: list[list[Facts]], request: Request) -> tuple[str, str]:
    """The figure by which ops are judged, and that for whole captures."""
    working = [capture for capture in captures if capture["ops"] or capture["step_ns"]]

    def most_have(key: str) -> bool:
        return 2 * sum(capture[key] is not None for capture in working) > len(working)

    whole = "per_step_ns" if most_have("per_step_ns") else "total_ns"
    if request.metric == "per_step" and not any(capture["per_step_ns"] for capture in working):
        raise UsageError("--metric per_step: these captures have no steps. Say how often they ran with --iterations.")
    if request.metric:
        return f"{request.metric}_ns", f"{request.metric}_ns" if request.metric in ("total", "per_step") else whole
    if whole == "per_step_ns" or most_have("step_ns"):
        return "per_step_ns", "step_ns" if most_have("step_ns") and not request.ops else whole
    # One fused kernel is no slower for taking longer than each of the three that it replaces.
    has_medians = any(op.get("median_ns") for capture in working for op in capture["ops"])
    return whole if baseline.are_unlike(captures, partners) else "median_ns" if has_medians else "mean_ns", whole
