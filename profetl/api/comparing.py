"""Comparing the captures of one or more datasets."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from profetl.analysis.blocks import Sections
from profetl.api.arguments import report_location, selection_from, top_from
from profetl.api.dataset import Dataset, exact, store_of
from profetl.api.jobs import Where, open
from profetl.errors import UsageError
from profetl.pipeline.job import names
from profetl.storage.failures import explained
from profetl.viewer.notebook import display_as

if TYPE_CHECKING:
    from profetl.analysis.comparison import Comparison

_OPS_IN_REPORT = 50  # of each capture


def compare(
    datasets: Where | Dataset | Iterable[Where | Dataset],
    *,
    capture: str | None = None,
    ranks: str | None = None,
    steps: str | None = None,
    time: str | None = None,
    by: str = "type",
    op: str | Iterable[str] = (),
    warmup: int = 0,
    iterations: int | None = None,
    pattern: str | None = None,
    pivot: str | None = None,
    baseline: str | None = None,
    metric: str | None = None,
    history: bool = False,
    min_change: str = "3%",
    top: int | None = None,
    report: Where | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pa.Table:
    """A row for each capture and op, as `profetl compare --format csv` prints. Doubts go to the `profetl` logger."""
    found = comparison(
        datasets,
        capture=capture,
        ranks=ranks,
        steps=steps,
        time=time,
        by=by,
        op=op,
        warmup=warmup,
        iterations=iterations,
        pattern=pattern,
        pivot=pivot,
        baseline=baseline,
        metric=metric,
        history=history,
        min_change=min_change,
        top=top,
        report=report,
        storage_options=storage_options,
    )
    for warning in found.warnings:
        logging.getLogger("profetl").warning("%s", warning)
    rows = exact(found.table(top))
    display_as(rows, lambda: _sections(found, top))
    return rows


def _sections(found: "Comparison", top: int | None) -> Sections:
    from profetl.analysis.comparison.display import detailed

    return detailed(found, top or _OPS_IN_REPORT)


def comparison(
    datasets: Where | Dataset | Iterable[Where | Dataset],
    *,
    capture: str | None = None,
    ranks: str | None = None,
    steps: str | None = None,
    time: str | None = None,
    op: str | Iterable[str] = (),
    min_change: str = "3%",
    top: int | None = None,
    report: Where | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> "Comparison":
    """The same for those who show it. This is no part of the public API."""
    from profetl.analysis import comparison as comparing
    from profetl.analysis.comparison.display import detailed
    from profetl.analysis.units import share_from

    selection, least = selection_from(capture, ranks, steps, time), share_from("--min-change", min_change)
    request = comparing.Request(selection, ops=names(op), min_change=least, **settings)
    rows, target = top_from(top, _OPS_IN_REPORT), report_location(report, storage_options)
    listed = [datasets] if isinstance(datasets, (str, os.PathLike, Dataset)) else list(datasets)
    if not listed:
        raise UsageError("there is nothing to compare. Give one dataset or more.")
    opened = [it if isinstance(it, Dataset) else open(it, storage_options=storage_options) for it in listed]

    first, *others = map(store_of, opened)
    with explained():
        found = first.answer(lambda store: comparing.compare([store, *others], request))
        if target:
            from profetl.writers.report.writing import page_of

            target.write(page_of(target.name.removesuffix(".html"), {"Comparison": detailed(found, rows)}))
    return found
