"""Steps: which there are, the time each holds on the device, and the step of each kernel and collective."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from profetl.columns.arrays import Ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.nesting import innermost
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.derive.launches import Launches
from profetl.derive.marks import PROFILER_STEP, Mark, find_marks
from profetl.derive.rows import NO_TIME, Spans, integers, joined, matching, one_of, reach, spans
from profetl.derive.step_figures import FIGURES, extremes, step_at, step_figures
from profetl.diagnostics import Code

NO_MARKER = Code(
    "derive.step_marker_unmatched",
    "warning",
    "`--step-marker` matches no framework operator, marker or event of a card.",
    "Look up the names with `profetl summary --find`. The card keeps the steps that its input marks.",
)

_WORK = ("kernels", "collectives")


@dataclass
class _Step:
    row: dict[str, Any]  # of the `steps` table, without its nulls
    on_device: bool = False  # whether its span was measured there

    @property
    def span(self) -> tuple[int, int] | None:
        start = self.row.get("start_ns")
        return None if start is None else (start, start + self.row.get("dur_ns", 0))


def derive_steps(
    cards: ProcessTables, card: CardTables, launches: Launches, lost: Ints, *, marker: str | None, overrule: bool
) -> None:
    """`lost` holds the times of launches with no task. With `overrule`, the vendor's figures are not trusted."""
    work = joined(spans(card, table) for table in _WORK)
    marks = find_marks(cards, card, marker) if marker else []
    if marker and not marks:
        cards.report(NO_MARKER(f"no range or mark is named like {marker!r}"))
    steps = {} if marks else _given_steps(card, overrule)
    given_numbers = np.concatenate([integers(card, table, "step") for table in _WORK])
    if marks:
        given_numbers = np.full(len(work.id), -1)
    last = int(work.end.max(initial=NO_TIME))
    for mark in marks or find_marks(cards, card, PROFILER_STEP):
        _add_mark(steps, mark, last)
    counted = _counted(steps, given_numbers, has_work=bool(work.timed.any()))
    if not steps:
        return
    start, end = _device_ranges(card, counted, work, given_numbers, launches)
    # Work with no start belongs to the step that launched it, whose free time it overstates as lost work does.
    asked = launches.time_of(work.id[~work.timed])
    _fill_figures(cards, card, counted, start, end, np.concatenate([lost, asked[asked != NO_TIME]]))

    numbers = np.array([step.row.get("step", -1) for step in counted], np.int64)
    position = step_at(work.start, start, end)
    position[~work.timed] = np.where(asked == NO_TIME, -1, innermost(asked, *_host_spans(counted)))
    derived = gather(numbers, position)
    update = card.replace if marks else card.fill
    update("kernels", step=nullable(derived[: card.rows("kernels")]))
    update("collectives", step=nullable(derived[card.rows("kernels") :]))

    rows = sorted((step.row for step in steps.values()), key=lambda row: (row.get("start_ns", 0), row.get("step", 0)))
    unnumbered = [row for row in rows if "id" not in row]
    for row, number in zip(unnumbered, cards.new_ids("steps", len(unnumbered)).tolist(), strict=True):
        row["id"] = number
    card.clear("steps")
    card.append_rows("steps", rows)


def _given_steps(card: CardTables, overrule: bool) -> dict[tuple[Any, ...], _Step]:
    """The reader's rows. A step's span and its figures may come from different files."""
    steps: dict[tuple[Any, ...], _Step] = {}
    for given in card.read("steps").to_pylist():
        row = {name: value for name, value in given.items() if value is not None and not (overrule and name in FIGURES)}
        key: tuple[Any, ...] = (row.get("step"), row.get("model"))
        if key in steps and "start_ns" in row and steps[key].row.get("start_ns") not in (None, row["start_ns"]):
            key += (row["start_ns"],)
        step = steps.setdefault(key, _Step({}))
        step.row = row | step.row
        step.on_device = not step.row.keys().isdisjoint(("model", "forward_start_ns", "backward_end_ns"))
    return steps


def _add_mark(steps: dict[tuple[Any, ...], _Step], mark: Mark, last: int) -> None:
    step = steps.setdefault((mark.step, None), _Step({"step": mark.step}, mark.on_device))
    end = max(last, mark.start) if mark.end is None else mark.end
    step.row = {"start_ns": mark.start, "dur_ns": end - mark.start} | step.row


def _counted(steps: dict[tuple[Any, ...], _Step], given_numbers: Ints, *, has_work: bool) -> list[_Step]:
    """The steps that divide the device's time. A graph's iterations do so only when the host marks no steps."""
    numbered = {key[0] for key in steps}
    for number in set(np.unique(given_numbers[given_numbers >= 0]).tolist()) - numbered:
        steps[number, None] = _Step({"step": number})
    if has_work and any(key[0] is not None and step.span for key, step in steps.items()):
        steps.pop((None, None), None)  # the whole window would count everything again
    if has_work and not steps:
        steps[None, None] = _Step({})
    return [step for step in steps.values() if not step.on_device] or list(steps.values())


def _host_spans(steps: list[_Step]) -> tuple[Ints, Ints]:
    start, end = np.array([step.span or (NO_TIME, NO_TIME) for step in steps], np.int64).T
    return start, end


def _device_ranges(
    card: CardTables, steps: list[_Step], work: Spans, given_numbers: Ints, launches: Launches
) -> tuple[Ints, Ints]:
    """From the first work that a step launched to the end of its last, or to its end on the host if that is later."""
    span_start, span_end = _host_spans(steps)
    numbers = np.array([step.row.get("step", -2) for step in steps], np.int64)
    as_measured = np.array([step.on_device for step in steps]) & (span_start != NO_TIME)
    if len(steps) == 1 and not steps[0].span and (numbers[0] < 0 or (given_numbers < 0).all()):
        edges = np.sort(np.concatenate([reach(card, table) for table in (*_WORK, "overlap")]))
        return (edges[:1], edges[-1:]) if len(edges) else (span_start, span_end)

    owner = lookup(given_numbers, numbers)
    if (span_start != NO_TIME).any():
        launched = launches.time_of(work.id)
        if (launched == NO_TIME).all() and (owner < 0).all():
            launched = work.start
        owner = np.where(launched == NO_TIME, owner, innermost(launched, span_start, span_end))
    start, end = extremes(work, np.where(work.timed, owner, -1), len(steps))
    end = np.where(start == NO_TIME, NO_TIME, np.maximum(end, span_end))
    return np.where(as_measured, span_start, start), np.where(as_measured, span_end, end)


def _fill_figures(
    cards: ProcessTables, card: CardTables, steps: list[_Step], start: Ints, end: Ints, lost: Ints
) -> None:
    columns = step_figures(card, start, end)
    first_work = columns.pop("first_work_ns")
    lost_in = np.bincount(innermost(lost, *_host_spans(steps)) + 1, minlength=len(steps) + 1)[1:]
    for at, step in enumerate(steps):
        began = None if step.on_device else step.row.get("start_ns")
        figures = {"lost_launches": int(lost_in[at])}
        if "step" not in step.row:
            is_op = matching(cards.host, "framework_ops", "category", one_of("cpu_op"))
            starts = integers(cards.host, "framework_ops", "start_ns", is_op, NO_TIME)
            began = int(starts[starts != NO_TIME].min()) if (starts != NO_TIME).any() else None
            figures["lost_launches"] = len(lost)
        if start[at] != NO_TIME:
            figures |= {"device_start_ns": int(start[at]), "device_end_ns": int(end[at])}
            figures |= {"start_ns": int(start[at]), "dur_ns": int(end[at] - start[at])}
        if first_work[at] != NO_TIME:
            figures |= {name: int(values[at]) for name, values in columns.items()}
            if began is not None:
                figures["preparing_ns"] = int(first_work[at]) - began
        step.row = figures | step.row
