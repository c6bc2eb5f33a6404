"""The figures of the vendor's step_trace_time, by its rule: an interval counts wholly for the step it starts in."""

from typing import NamedTuple

import numpy as np

from profetl.ascend.traces import COMMUNICATION, COMPUTING, FREE, NOT_OVERLAPPED
from profetl.columns.arrays import NO_TIME, Ints
from profetl.dataset.card_columns import Spans, like, matching, one_of, timed_pieces
from profetl.dataset.process_tables import CardTables

_NEVER = np.iinfo(np.int64).max
_ROUNDING_NS = 1000  # the vendor adds instants as float microseconds
_TRACK_OF = {
    "computing_ns": COMPUTING,
    "communication_ns": COMMUNICATION,
    "exposed_communication_ns": NOT_OVERLAPPED,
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
    """The first start and the last end among each step's rows, or `NO_TIME`. Rows of step -1 are left out."""
    first, last = np.full(steps + 1, _NEVER), np.full(steps + 1, NO_TIME)
    np.minimum.at(first, step, rows.start)
    np.maximum.at(last, step, rows.end)
    return np.where(last == NO_TIME, NO_TIME, first)[:-1], last[:-1]


class StepFigures(NamedTuple):
    """One value per step."""

    columns: dict[str, Ints]  # of the `steps` table, by name
    first_work: Ints  # `NO_TIME` for a step with no computing or communication
    last_wait: Ints  # the free time that starts in the step and lasts to its end or beyond

    def omitted_wait(self, step: int, stated_free_ns: int) -> int | None:
        """The last wait, if the input's own figure is short by just that, as in torch_npu's `analysis.db`."""
        wait, short_by = int(self.last_wait[step]), int(self.columns["free_ns"][step]) - stated_free_ns
        return wait if abs(short_by - wait) <= _ROUNDING_NS < short_by else None


def step_figures(card: CardTables, start: Ints, end: Ints) -> StepFigures:
    """`start` and `end` are the steps' ranges on the device."""
    sources = {name: ("overlap", one_of(track)) for name, track in _TRACK_OF.items()}
    sources["bubble_ns"] = ("collectives", like("^hcom_receive"))
    # Each array has a sentinel row at its end, where step -1, which is no step, collects.
    totals = {name: np.zeros(len(start) + 1, np.int64) for name in sources}
    firsts = {name: np.full(len(start) + 1, _NEVER) for name in sources}
    last, last_wait = np.full(len(start) + 1, NO_TIME), np.zeros(len(start) + 1, np.int64)
    for name, (table, test) in sources.items():
        for began, dur in timed_pieces(card, table, matching(card, table, "name", test)):
            step = step_at(began, start, end)
            np.add.at(totals[name], step, dur)
            np.minimum.at(firsts[name], step, began)
            np.maximum.at(last, step, began + dur)
            if name == "free_ns":
                is_last = began + dur >= end[step]
                last_wait[step[is_last]] = dur[is_last]
    exposed, bubble = totals["exposed_communication_ns"], totals["bubble_ns"]
    first_work = np.minimum(firsts["computing_ns"], firsts["communication_ns"])
    figures = totals | {
        "overlapped_ns": totals["communication_ns"] - exposed,
        "stage_ns": last - np.min(list(firsts.values()), axis=0) - bubble,
        "exposed_without_receive_ns": np.maximum(exposed - bubble, 0),
    }
    first_work[first_work == _NEVER] = NO_TIME
    return StepFigures({name: values[:-1] for name, values in figures.items()}, first_work[:-1], last_wait[:-1])
