"""Steps: which there are, the time each holds on the device, and the step of each kernel and collective.

A step is marked on the host, but the device runs behind. So a step's work is what it launched, and its range on the
device runs from the first of that work to the last, or to the step's end on the host if that is later.

    host     ProfilerStep#1 0-100            ProfilerStep#2 100-200
    kernel   launched  ran       step
    A        10        20-60     1
    B        90        95-130    1           step 1 holds the device over 20-130
    C        none      60-70     1           it has no launch, but ran in that range
    D        110       130-150   2           step 2 holds it over 130-200

Steps come from `--step-marker` if that matches, else from the passes with `--infer-steps`. Otherwise they are the
input's own, completed from `ProfilerStep#N` ranges and from the step numbers on the work.
With none of these, the whole window is one step without a number.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from profetl.columns.arrays import NO_TIME, Ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.nesting import innermost
from profetl.dataset.card_columns import Spans, integers, joined, matching, one_of, spans, time_range
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.derive.launches import Launches
from profetl.derive.marks import PROFILER_STEP, Mark, find_marks, pass_marks
from profetl.derive.step_figures import FIGURES, extremes, step_at, step_figures
from profetl.diagnostics import Code

NO_MARKER = Code(
    "derive.step_marker_unmatched",
    "warning",
    "`--step-marker` matches no framework operator, marker, event, kernel or API call of a card.",
    "Look up the names with `profetl summary --find`. The card keeps the steps that its input marks.",
)
NO_PASSES = Code(
    "derive.no_passes",
    "warning",
    "`--infer-steps` finds no whole pass in a card's kernels.",
    "Profile several passes, or use `--step-marker`. The card keeps the steps that its input marks.",
)

_WORK = ("kernels", "collectives")


class _Key(NamedTuple):
    """What tells steps apart."""

    number: int | None
    model: int | None = None  # of a graph's iteration
    start: int | None = None  # only where an earlier step has the same number and model


_WHOLE_WINDOW = _Key(None)


@dataclass
class _Step:
    """A row of the `steps` table in the making. What is known first is kept, so the input wins over what is derived."""

    number: int | None
    on_device: bool = False  # whether its span was measured there, and not on the host
    id: int | None = None
    start: int | None = None
    dur: int | None = None
    others: dict[str, Any] = field(default_factory=dict)  # the remaining columns that have a value

    @property
    def span(self) -> tuple[int, int] | None:
        return None if self.start is None else (self.start, self.start + (self.dur or 0))

    def fill_span(self, start: int | None, dur: int | None) -> None:
        if self.start is None:
            self.start = start
        if self.dur is None:
            self.dur = dur

    def fill(self, columns: dict[str, Any]) -> None:
        self.others = columns | self.others

    def row(self) -> dict[str, Any]:
        own = {"id": self.id, "step": self.number, "start_ns": self.start, "dur_ns": self.dur}
        return self.others | {name: value for name, value in own.items() if value is not None}


def derive_steps(
    cards: ProcessTables,
    card: CardTables,
    launches: Launches,
    lost: Ints | None,
    *,
    marker: str | None,
    infer: bool,
    overrule: bool,
) -> None:
    """`lost` holds the times of lost launches, if known. With `overrule`, the vendor's figures are not trusted."""
    work = joined(spans(card, table) for table in _WORK)
    user_marks = _asked_marks(cards, card, marker, infer)
    if user_marks:  # they replace whatever the input says of steps
        steps: dict[_Key, _Step] = {}
        given_numbers = np.full(len(work.id), -1)
    else:
        steps = _given_steps(card, overrule)
        given_numbers = np.concatenate([integers(card, table, "step") for table in _WORK])
    end_of_work = int(work.end.max(initial=NO_TIME))
    for mark in user_marks or find_marks(cards, card, PROFILER_STEP):
        _add_mark(steps, mark, end_of_work)
    for mark in user_marks:
        steps[_Key(mark.step)].fill({"is_inferred": True} if mark.text is None else {"marker": mark.text})
    _add_implied_steps(steps, given_numbers, has_work=bool(work.timed.any()))
    if not steps:
        return

    # A graph's iterations divide the device's time only when the host marks no steps.
    counted = [step for step in steps.values() if not step.on_device] or list(steps.values())
    start, end = _device_ranges(card, counted, work, given_numbers, launches)
    # Work with no start belongs to the step that launched it, whose free time it overstates as lost work does.
    asked = launches.time_of(work.id[~work.timed])
    if len(untimed := asked[asked != NO_TIME]):
        lost = untimed if lost is None else np.append(lost, untimed)
    _fill_figures(cards, card, counted, start, end, lost)

    position = step_at(work.start, start, end)
    position[~work.timed] = np.where(asked == NO_TIME, -1, innermost(asked, *_host_spans(counted)))
    derived = gather(_numbers(counted, missing=-1), position)
    update = card.replace if user_marks else card.fill
    update("kernels", step=nullable(derived[: card.rows("kernels")]))
    update("collectives", step=nullable(derived[card.rows("kernels") :]))
    _store(cards, card, list(steps.values()))


def _asked_marks(cards: ProcessTables, card: CardTables, marker: str | None, infer: bool) -> list[Mark]:
    marks = find_marks(cards, card, marker) if marker else []
    if marker and not marks:
        cards.report(NO_MARKER(f"no range, mark, kernel or call is named like {marker!r}"))
    if infer and not marks and not (marks := pass_marks(card)):
        cards.report(NO_PASSES("the kernels do not repeat in whole passes"))
    return marks


def _given_steps(card: CardTables, overrule: bool) -> dict[_Key, _Step]:
    """The reader's rows. A step's span and its figures may come from different files, and are merged here."""
    steps: dict[_Key, _Step] = {}
    ignored = {"id", "step", "start_ns", "dur_ns"}  # fields of `_Step`
    if overrule:
        ignored.update(FIGURES)
    for row in card.read("steps").to_pylist() if card.rows("steps") else ():
        key, start = _Key(row["step"], row["model"]), row["start_ns"]
        if key in steps and start is not None and steps[key].start not in (None, start):
            key = key._replace(start=start)
        step = steps.setdefault(key, _Step(key.number))
        if step.id is None:
            step.id = row["id"]
        step.fill_span(start, row["dur_ns"])
        step.fill({name: value for name, value in row.items() if value is not None and name not in ignored})
        step.on_device = any(name in step.others for name in ("model", "forward_start_ns", "backward_end_ns"))
    return steps


def _add_mark(steps: dict[_Key, _Step], mark: Mark, end_of_work: int) -> None:
    end = max(end_of_work, mark.start) if mark.end is None else mark.end
    steps.setdefault(_Key(mark.step), _Step(mark.step, mark.on_device)).fill_span(mark.start, end - mark.start)


def _add_implied_steps(steps: dict[_Key, _Step], given_numbers: Ints, *, has_work: bool) -> None:
    """Add the steps that only the work's numbers name, or else the whole window as one step."""
    known = {key.number for key in steps}
    for number in set(np.unique(given_numbers[given_numbers >= 0]).tolist()) - known:
        steps[_Key(number)] = _Step(number)
    if has_work and any(step.number is not None and step.span for step in steps.values()):
        steps.pop(_WHOLE_WINDOW, None)  # it would count everything again
    if has_work and not steps:
        steps[_WHOLE_WINDOW] = _Step(None)


def _numbers(steps: list[_Step], *, missing: int) -> Ints:
    return np.array([missing if step.number is None else step.number for step in steps], np.int64)


def _host_spans(steps: list[_Step]) -> tuple[Ints, Ints]:
    start, end = np.array([step.span or (NO_TIME, NO_TIME) for step in steps], np.int64).T
    return start, end


def _device_ranges(
    card: CardTables, steps: list[_Step], work: Spans, given_numbers: Ints, launches: Launches
) -> tuple[Ints, Ints]:
    """From the first work that a step launched to the end of its last, or to its end on the host if that is later."""
    span_start, span_end = _host_spans(steps)
    numbers = _numbers(steps, missing=-2)  # not -1, which would match the work that has no number
    as_measured = np.array([step.on_device for step in steps]) & (span_start != NO_TIME)
    is_whole_window = len(steps) == 1 and not steps[0].span and (numbers[0] < 0 or (given_numbers < 0).all())
    if is_whole_window:
        edges = np.sort(np.concatenate([time_range(card, table) for table in (*_WORK, "overlap")]))
        return (edges[:1], edges[-1:]) if len(edges) else (span_start, span_end)

    # The launch decides which step owns a piece of work. Without one, the number that the input gives it does.
    owner = lookup(given_numbers, numbers)
    if (span_start != NO_TIME).any():
        launched = launches.time_of(work.id)
        if (launched == NO_TIME).all() and (owner < 0).all():
            launched = work.start  # nothing links any work to a step, so its own start must do
        owner = np.where(launched == NO_TIME, owner, innermost(launched, span_start, span_end))
    start, end = extremes(work, np.where(work.timed, owner, -1), len(steps))
    end = np.where(start == NO_TIME, NO_TIME, np.maximum(end, span_end))
    return np.where(as_measured, span_start, start), np.where(as_measured, span_end, end)


def _fill_figures(
    cards: ProcessTables, card: CardTables, steps: list[_Step], start: Ints, end: Ints, lost: Ints | None
) -> None:
    figures = step_figures(card, start, end)
    columns, first_work = figures.columns, figures.first_work
    if lost is not None:
        step_of_lost = innermost(lost, *_host_spans(steps))
        lost_in = np.bincount(step_of_lost[step_of_lost >= 0], minlength=len(steps))
        for step, count in zip(steps, lost_in.tolist(), strict=True):
            step.fill({"lost_launches": len(lost) if step.number is None else count})
    for at, step in enumerate(steps):
        if step.number is None:  # the whole window
            host_start = _first_operator_start(cards.host)
        else:
            host_start = None if step.on_device else step.start
        if start[at] != NO_TIME:
            step.fill({"device_start_ns": int(start[at]), "device_end_ns": int(end[at])})
            step.fill_span(int(start[at]), int(end[at] - start[at]))
        if first_work[at] != NO_TIME:
            step.fill({name: int(values[at]) for name, values in columns.items()})
            step.fill({"omitted_free_ns": figures.omitted_wait(at, step.others["free_ns"])})
            if host_start is not None:
                step.fill({"preparing_ns": int(first_work[at]) - host_start})


def _first_operator_start(host: CardTables) -> int | None:
    is_op = matching(host, "framework_ops", "category", one_of("cpu_op"))
    starts = integers(host, "framework_ops", "start_ns", is_op, NO_TIME)
    starts = starts[starts != NO_TIME]
    return int(starts.min()) if len(starts) else None


def _store(cards: ProcessTables, card: CardTables, steps: list[_Step]) -> None:
    """Replace the card's `steps` table."""
    steps = sorted(steps, key=lambda step: (step.start or 0, step.number or 0))
    new = [step for step in steps if step.id is None]
    for step, new_id in zip(new, cards.new_ids("steps", len(new)).tolist(), strict=True):
        step.id = new_id
    card.clear("steps")
    card.append_rows("steps", [step.row() for step in steps])
