"""The ranges that mark steps."""

import re
from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Mask
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.derive.rows import Spans, TextTest, integers, like, matching, one_of, searched, spans, texts_where

PROFILER_STEP = r"ProfilerStep#(\d+)"
_DEVICE_LAYERS = ("Ascend Hardware", "Step Trace", "Communication", "HCCL")


class Mark(NamedTuple):
    """One step, as a range such as `ProfilerStep#3` marks it."""

    step: int
    start: int
    end: int | None  # None: until the capture ends
    on_device: bool


def find_marks(cards: ProcessTables, card: CardTables, pattern: str) -> list[Mark]:
    """The steps that the pattern marks.

    A range is often in several tables, so only the first table with a match counts, and the host's before the device's.
    """
    regex = re.compile(pattern)

    # Arrow's matcher is faster, but users write Python's syntax.
    test: TextTest = like(pattern) if pattern == PROFILER_STEP else searched(pattern)
    for on_device, owner in ((False, cards.host), (True, card)):
        for table in filter(owner.rows, ("framework_ops", "markers", "events")):
            chosen = matching(owner, table, "name", test)
            if chosen.any():
                chosen &= _is_on_device(owner, table) == on_device
                chosen[np.flatnonzero(chosen)] = spans(owner, table, chosen).timed
            if chosen.any():
                return _as_marks(
                    spans(owner, table, chosen), texts_where(owner, table, "name", chosen), regex, on_device
                )
    return []


def _is_on_device(card: CardTables, table: str) -> Mask:
    if table == "markers":
        return integers(card, table, "stream") >= 0
    if table == "events":
        return matching(card, table, "layer", one_of(*_DEVICE_LAYERS))
    return np.zeros(card.rows(table), np.bool_)


def _as_marks(rows: Spans, names: list[str], regex: re.Pattern[str], on_device: bool) -> list[Mark]:
    order = np.lexsort((-rows.end, rows.start))
    reach = np.maximum.accumulate(rows.end[order])
    order = order[np.append(True, rows.end[order[1:]] > reach[:-1])]  # a match inside another is no new step
    starts, ends = rows.start[order].tolist(), rows.end[order].tolist()
    numbers = [_number(regex, names[at]) for at in order]
    if -1 in numbers or len(set(numbers)) < len(numbers):  # the names do not number the steps
        numbers = list(range(len(numbers)))
    marks = []
    for number, start, end, next_start in zip(numbers, starts, ends, [*starts[1:], None], strict=True):
        is_instant = end <= start  # then its step lasts until the next mark
        marks.append(Mark(number, start, next_start if is_instant else end, on_device))
    return marks


def _number(regex: re.Pattern[str], name: str) -> int:
    found = regex.search(name)
    digits = found[1] if found and regex.groups else None
    return int(digits) if digits and digits.isdecimal() and len(digits) < 19 else -1
