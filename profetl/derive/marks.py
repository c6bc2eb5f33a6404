"""What marks steps: ranges, kernels or calls by their names, or the inferred passes."""

import re
from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Mask
from profetl.dataset.card_columns import Spans, TextTest, integers, like, matching, one_of, searched, spans, texts_where
from profetl.dataset.process_tables import CardTables, ProcessTables

PROFILER_STEP = r"ProfilerStep#(\d+)"
_RANGES = ("framework_ops", "markers", "events")
_DEVICE_LAYERS = ("Ascend Hardware", "Step Trace", "Communication", "HCCL")


class Mark(NamedTuple):
    """One step, as a range such as `ProfilerStep#3` marks it."""

    step: int
    start: int
    end: int | None  # None: until the capture ends
    on_device: bool
    text: str | None = None  # None: it was inferred


def find_marks(cards: ProcessTables, card: CardTables, pattern: str) -> list[Mark]:
    """The steps that the pattern marks.

    A range is often in several tables, so only the first table with a match counts, and the host's before the device's.
    """
    regex = re.compile(pattern)

    # Arrow's matcher is faster, but users write Python's syntax.
    test: TextTest = like(pattern) if pattern == PROFILER_STEP else searched(pattern)
    places = [(table, on_device) for on_device in (False, True) for table in _RANGES]
    if pattern != PROFILER_STEP:
        places += [("kernels", True), ("api_calls", False)]
    for table, on_device in places:
        owner = card if on_device else cards.host
        chosen = matching(owner, table, "name", test) if owner.rows(table) else np.zeros(0, np.bool_)
        if chosen.any():
            chosen &= _is_on_device(owner, table) == on_device
            chosen[np.flatnonzero(chosen)] = spans(owner, table, chosen).timed
        if chosen.any():
            marks = _as_marks(spans(owner, table, chosen), texts_where(owner, table, "name", chosen), regex, on_device)
            return marks if table in _RANGES else _until_next(marks)  # a kernel or a call only begins its step
    return []


def pass_marks(card: CardTables) -> list[Mark]:
    """The inferred passes as steps. One that the window cuts would pass for a short step, so it is none."""
    is_pass = matching(card, "repeats", "kind", one_of("pass"))
    rows = card.read("repeats", ["number", "start_ns", "dur_ns", "is_partial"]).filter(is_pass).to_pylist()
    marks = [Mark(row["number"], row["start_ns"], row["start_ns"] + row["dur_ns"], True) for row in rows]
    marks = [*_until_next(marks)[:-1], *marks[-1:]]
    return [mark for mark, row in zip(marks, rows, strict=True) if not row["is_partial"]]


def _until_next(marks: list[Mark]) -> list[Mark]:
    ends = [*(mark.start for mark in marks[1:]), None]
    return [mark._replace(end=end) for mark, end in zip(marks, ends, strict=False)]


def _is_on_device(card: CardTables, table: str) -> Mask:
    if table == "markers":
        return integers(card, table, "stream") >= 0
    if table == "events":
        return matching(card, table, "layer", one_of(*_DEVICE_LAYERS))
    return np.full(card.rows(table), table == "kernels")


def _as_marks(rows: Spans, names: list[str], regex: re.Pattern[str], on_device: bool) -> list[Mark]:
    order = np.lexsort((-rows.end, rows.start))
    reach = np.maximum.accumulate(rows.end[order])
    order = order[np.append(True, rows.end[order[1:]] > reach[:-1])]  # a match inside another is no new step
    starts, ends = rows.start[order].tolist(), rows.end[order].tolist()
    numbers = [_number(regex, names[at]) for at in order]
    if -1 in numbers or len(set(numbers)) < len(numbers):  # the names do not number the steps
        numbers = list(range(len(numbers)))
    marks = []
    for at, number, start, end, next_start in zip(order, numbers, starts, ends, [*starts[1:], None], strict=True):
        is_instant = end <= start  # then its step lasts until the next mark
        marks.append(Mark(number, start, next_start if is_instant else end, on_device, names[at]))
    return marks


def _number(regex: re.Pattern[str], name: str) -> int:
    found = regex.search(name)
    digits = found[1] if found and regex.groups else None
    return int(digits) if digits and digits.isdecimal() and len(digits) < 19 else -1
