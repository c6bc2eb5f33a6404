"""The figures of the vendor's step_trace_time, by its rule: an interval counts wholly for the step it starts in."""

import numpy as np

from profetl.columns.arrays import Ints
from profetl.derive.overlap import COMMUNICATION, COMPUTING, EXPOSED, FREE
from profetl.derive.rows import NO_TIME, Spans, joined, like, matching, one_of, spans
from profetl.intake.cards import Card

_TRACK_OF = {
    "computing_ns": COMPUTING,
    "communication_ns": COMMUNICATION,
    "exposed_communication_ns": EXPOSED,
    "free_ns": FREE,
}
FIGURES = (*_TRACK_OF, "overlapped_ns", "stage_ns", "bubble_ns", "exposed_without_receive_ns", "preparing_ns")


def step_at(times: Ints, start: Ints, end: Ints) -> Ints:
    """For each time, the earliest step whose range holds it, or -1."""
    order = np.argsort(start, kind="stable")
    found = np.searchsorted(np.maximum.accumulate(end[order]), times, "right")
    step = order[np.minimum(found, len(order) - 1)]
    return np.where((found < len(order)) & (start[step] <= times), step, -1)


def extremes(rows: Spans, step: Ints, steps: int) -> tuple[Ints, Ints]:
    """The first start and the last end among each step's rows."""
    first, last = np.full(steps + 1, np.iinfo(np.int64).max), np.full(steps + 1, NO_TIME)
    np.minimum.at(first, step, rows.start)
    np.maximum.at(last, step, rows.end)
    return np.where(last == NO_TIME, NO_TIME, first)[:-1], last[:-1]


def step_figures(card: Card, start: Ints, end: Ints) -> dict[str, Ints]:
    """One value per step. `first_work_ns` is `NO_TIME` for a step with no computing or communication."""
    overlap = spans(card, "overlap")
    rows = {name: overlap.where(matching(card, "overlap", "name", one_of(track))) for name, track in _TRACK_OF.items()}
    rows["bubble_ns"] = spans(card, "collectives").where(matching(card, "collectives", "name", like("^hcom_receive")))
    steps = {name: step_at(found.start, start, end) for name, found in rows.items()}

    def reach(*names: str) -> tuple[Ints, Ints]:
        return extremes(joined(rows[name] for name in names), np.concatenate([steps[n] for n in names]), len(start))

    figures = {name: _totals(rows[name], steps[name], len(start)) for name in rows}
    exposed, bubble = figures["exposed_communication_ns"], figures["bubble_ns"]
    first, last = reach(*rows)
    return figures | {
        "overlapped_ns": figures["communication_ns"] - exposed,
        "stage_ns": last - first - bubble,
        "exposed_without_receive_ns": np.maximum(exposed - bubble, 0),
        "first_work_ns": reach("computing_ns", "communication_ns")[0],
    }


def _totals(rows: Spans, step: Ints, steps: int) -> Ints:
    totals = np.zeros(steps + 1, np.int64)
    np.add.at(totals, step, rows.end - rows.start)
    return totals[:-1]
