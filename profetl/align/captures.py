"""Which cards ran together.

Ranks are placed one after the other. Each process of a rank joins the capture that fits it best among those that lack
the rank, or starts a new one. The best evidence is the rhythm of its collectives, which no clock offset changes.
"""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np

from profetl.align.ops import SYMMETRIC, Ops
from profetl.columns.arrays import Ints
from profetl.columns.segments import components

CardRow = dict[str, Any]

_SECOND = 10**9
# How far apart the clocks of one job may be, when no rhythm proves that they are one.
_SAME_JOB_NS = 2 * 3600 * _SECOND  # with a group or a window in common
_RANKED_NS = 15 * 60 * _SECOND  # with ranks that complete each other
_STRANGERS_NS = 60 * _SECOND  # with such ranks, but groups of their own
_AT_ONCE_NS = 2 * _SECOND

_RHYTHM_OPS = 64
_RHYTHM_NS = 100_000
_MAX_DRIFT = 50e-6
_NEIGHBOURS = 8  # captures tried on either side of a process's time


@dataclass
class _Process:
    cards: list[int]
    row: CardRow
    span: tuple[int, int] | None
    slots: list[Hashable]  # what a capture holds only once: a rank, else a host's device
    family: int | None = None  # equal for processes that groups connect
    rhythms: dict[tuple[int, int], Ints] = field(default_factory=dict)  # the first ends, by style and group

    @property
    def start(self) -> int:
        return self.span[0] if self.span else 0

    @property
    def folder(self) -> list[str]:
        return str(self.row["source"] or self.row["name"]).split("/")[:-1]


@dataclass
class _Capture:
    first: _Process
    cards: list[int] = field(default_factory=list)
    holders: dict[Hashable, _Process] = field(default_factory=dict)
    families: set[int] = field(default_factory=set)
    rhythms: dict[tuple[int, int], Ints] = field(default_factory=dict)

    def add(self, process: _Process) -> None:
        self.cards += process.cards
        for slot in process.slots:
            self.holders.setdefault(slot, process)
        for key, ends in process.rhythms.items():
            self.rhythms.setdefault(key, ends)
        if process.family is not None:
            self.families.add(process.family)


def find_captures(cards: list[CardRow], ops: Ops) -> list[list[int]]:
    """The positions of each capture's cards, in rising order. `cards` is in rank order."""
    fixed: dict[Hashable, list[int]] = defaultdict(list)
    windows: dict[str | None, list[_Process]] = defaultdict(list)
    for process in _processes(cards, ops):
        row = process.row
        if row["capture"]:
            fixed["given", row["capture"]] += process.cards
        elif row["form"] == "horizon":
            fixed["horizon"] += process.cards
        elif row["form"] == "operator" or row["clock"] == "simulated":
            fixed[row["card"]] += process.cards
        else:
            windows[row["profile_window"]].append(process)
    found = [capture.cards for processes in windows.values() for capture in _gather(processes)]
    return [sorted(members) for members in (*fixed.values(), *found)]


def span_of(card: CardRow) -> tuple[int, int] | None:
    start = card["session_start_ns"] if card["start_ns"] is None else card["start_ns"]
    return None if start is None else (start, card["end_ns"] or card["session_end_ns"] or start)


def _processes(cards: list[CardRow], ops: Ops) -> list[_Process]:
    by_host: dict[int, _Process] = {}
    of_card = []
    for at, card in enumerate(cards):
        process = by_host.setdefault(card["host_card"] or card["card"], _Process([], card, None, []))
        process.cards.append(at)
        unranked = card["card"] if card["device"] is None else (card["host_uid"] or card["host"], card["device"])
        process.slots.append((None, unranked) if card["rank"] is None else card["rank"])
        if spans := [span for span in (process.span, span_of(card)) if span]:
            process.span = min(span[0] for span in spans), max(span[1] for span in spans)
        of_card.append(process)
    first = ops.lane_first
    family = components(len(cards) + len(ops.group_names), ops.card[first], len(cards) + ops.group[first])
    lanes = (ops.card[first], ops.style[first], ops.group[first], first, np.minimum(ops.lane_length, _RHYTHM_OPS))
    for at, style, group, row, length in zip(*(column.tolist() for column in lanes), strict=True):
        of_card[at].family = int(family[at])
        if length >= 3:
            of_card[at].rhythms[style, group] = ops.end[row : row + length]
    return list(by_host.values())


def _gather(processes: list[_Process]) -> list[_Capture]:
    rivals: dict[Hashable, list[_Process]] = defaultdict(list)
    for process in sorted(processes, key=lambda process: process.span is None):
        rivals[process.span is None, process.slots[0]].append(process)
    captures: list[_Capture] = []  # in order of time
    for turn in rivals.values():
        _place(sorted(turn, key=lambda process: process.start), captures)
    return captures


def _place(turn: list[_Process], captures: list[_Capture]) -> None:
    """Place the processes of one rank, best fit first."""
    in_step = len(turn) == len(captures)
    offers = []
    for at, process in enumerate(turn):
        for place in {*_around(process, captures), *([at] if in_step else [])}:
            if cost := _cost(process, captures[place], is_only=len(turn) == 1, in_order=in_step and place == at):
                offers.append((cost, at, place))
    waiting = dict(enumerate(turn))
    for _, at, place in sorted(offers):
        if at in waiting and not any(slot in captures[place].holders for slot in turn[at].slots):
            captures[place].add(waiting.pop(at))
    for process in waiting.values():
        nearby = (captures[place] for place in _around(process, captures))
        if not (capture := next((capture for capture in nearby if _is_twin(process, capture)), None)):
            insort(captures, capture := _Capture(process), key=lambda capture: capture.first.start)
        capture.add(process)


def _around(process: _Process, captures: list[_Capture]) -> Iterable[int]:
    if not process.span:
        return range(len(captures) if process.row["rank"] is not None or process.row["status"] == "failed" else 0)
    middle = bisect(captures, process.start, key=lambda capture: capture.first.start)
    return range(max(middle - _NEIGHBOURS, 0), min(middle + _NEIGHBOURS, len(captures)))


def _cost(process: _Process, capture: _Capture, *, is_only: bool, in_order: bool) -> tuple[int, ...] | None:
    """Lower is better. None if the process cannot belong there."""
    row, first = process.row, capture.first.row
    scatter = _scatter(process, capture)
    agrees = scatter is not None and scatter <= 1
    related = process.family in capture.families
    sizes = row["world_size"], first["world_size"]
    if None not in sizes and sizes[0] != sizes[1]:
        return None
    if not agrees and (row["label"] != first["label"] or _gap(process, capture.first) > _reach(process, capture)):
        return None
    if scatter is not None and not agrees and not is_only and _gap(process, capture.first) > _AT_ONCE_NS:
        return None
    closeness = int(scatter * 32).bit_length() if agrees and scatter else 0
    shared = len(list(takewhile(bool, map(eq, process.folder, capture.first.folder))))
    distance = abs(process.start - capture.first.start) if process.span else 0
    return not agrees, row["label"] != first["label"], not related, closeness, -shared, not in_order, distance


def _reach(process: _Process, capture: _Capture) -> int:
    row, first = process.row, capture.first.row
    if process.family in capture.families or row["profile_window"]:
        return _SAME_JOB_NS
    if row["rank"] is None or first["rank"] is None:
        return _AT_ONCE_NS
    are_strangers = process.family is not None and capture.families and not (row["world_size"] and first["world_size"])
    return _STRANGERS_NS if are_strangers else _RANKED_NS


def _is_twin(process: _Process, capture: _Capture) -> bool:
    """Whether it took part in the capture although its rank is taken. A copy in another folder did not."""
    holder = capture.holders.get(process.slots[0])
    if not holder or holder.row["label"] != process.row["label"]:
        return False
    # On the same device at another time, it is another window, however alike the two are.
    is_elsewhere = any(
        None not in (pair := (holder.row[key], process.row[key])) and pair[0] != pair[1] for key in ("host", "device")
    )
    if _gap(process, holder) > (_RANKED_NS if is_elsewhere else 0):
        return False
    is_copy = abs(process.start - holder.start) < 1000 and process.folder != holder.folder
    scatter = _scatter(process, capture)
    return scatter is not None and scatter <= 1 and not is_copy


def _gap(one: _Process, other: _Process) -> int:
    return max(one.span[0] - other.span[1], other.span[0] - one.span[1], 0) if one.span and other.span else 0


def _scatter(process: _Process, capture: _Capture) -> float | None:
    """How much the ends of shared collectives scatter, in tolerances. None with nothing to compare."""
    found = None
    for key in sorted(process.rhythms.keys() & capture.rhythms.keys()):
        ours, theirs = process.rhythms[key], capture.rhythms[key]
        count = min(len(ours), len(theirs))
        apart = np.sort(ours[:count] - theirs[:count])
        allowed = _RHYTHM_NS + _MAX_DRIFT * int(ours[count - 1] - ours[0])
        scatter = int(apart[-1 - count // 8] - apart[count // 8]) / allowed
        if scatter <= 1:
            return scatter
        if key[0] == SYMMETRIC:  # the other styles may disagree in one job
            found = scatter
    return found
