"""Which cards ran together.

An input may hold several runs, or several profiling windows of one run, and no file says which folders belong
together. Ranks are placed one after the other. Each process of a rank joins the capture that fits it best among those
that lack the rank, or starts a new one. The best evidence is the rhythm of its collectives, which is the spacing of
their ends: no clock offset changes that.

    process   rank  starts  its all-reduces end after
    a         0     10:00   0, 12, 31 ms                starts a capture
    b         0     10:05   0, 17, 25 ms                starts another, because the first has rank 0
    c         1     10:04   0, 12, 31 ms                joins a by its rhythm, although b is nearer in time
    d         1     10:06   no collectives              joins b, which is near and still lacks rank 1
"""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from profetl.align.ops import SYMMETRIC, Ops
from profetl.columns.arrays import Ints
from profetl.columns.graphs import components
from profetl.dataset.card_row import CardRow

_SECOND = 10**9
# How far apart the clocks of one job may be, when no rhythm proves that they are one.
_SAME_JOB_NS = 2 * 3600 * _SECOND  # with a group or a window in common
_RANKED_NS = 15 * 60 * _SECOND  # with ranks that complete each other
_STRANGERS_NS = 60 * _SECOND  # with such ranks, but groups of their own
_AT_ONCE_NS = 2 * _SECOND

# Two rhythms agree if their first ends scatter by no more than a fixed time plus a drift.
_RHYTHM_OPS = 64
_RHYTHM_NS = 100_000
_MAX_DRIFT = 50e-6
_NEIGHBOURS = 8  # captures tried on either side of a process's time


class Card(CardRow):
    """A row of `cards` while it is aligned. Its instants are as recorded, and its JSON columns are left out."""

    subject: str  # what it is a profile of; see `Manifest.subjects`
    is_host_only: bool  # it has no device, while others of its capture have


@dataclass
class _Process:
    cards: list[int]  # positions in the list of cards
    row: Card  # of its first card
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
    holders: dict[Hashable, _Process] = field(default_factory=dict)  # by slot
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


class _Cost(NamedTuple):
    """How badly a process fits a capture. Lower is better, and an earlier field outweighs all later ones."""

    lacks_rhythm: bool
    has_other_label: bool
    shares_no_group: bool
    scatter: int  # of the rhythm, in powers of two, so that a slight difference decides nothing
    folder_distance: int  # minus the number of folders that their paths share
    is_out_of_order: bool  # unless it is its rank's n-th process and this the n-th capture
    time_distance: int


def find_captures(cards: list[Card], ops: Ops) -> list[list[int]]:
    """The positions of each capture's cards, in rising order. `cards` is in rank order."""
    fixed: dict[Hashable, list[int]] = defaultdict(list)
    windows: dict[str | None, list[_Process]] = defaultdict(list)
    for process in _processes(cards, ops):
        row = process.row
        if row["capture"]:
            fixed["given", row["capture"]] += process.cards
        elif row["subject"] == "benchmark":
            fixed["benchmark", row["form"]] += process.cards
        elif row["subject"] == "single_operator" or row["clock"] == "simulated":
            fixed[row["card"]] += process.cards
        else:
            windows[row["profile_window"]].append(process)
    found = [capture.cards for processes in windows.values() for capture in _gather(processes)]
    return [sorted(members) for members in (*fixed.values(), *found)]


def span_of(card: Card) -> tuple[int, int] | None:
    start = card["session_start_ns"] if card["start_ns"] is None else card["start_ns"]
    return None if start is None else (start, card["end_ns"] or card["session_end_ns"] or start)


def _processes(cards: list[Card], ops: Ops) -> list[_Process]:
    by_host: dict[int, _Process] = {}
    of_card = []
    for at, card in enumerate(cards):
        process = by_host.setdefault(card["host_card"] or card["card"], _Process([], card, None, []))
        process.cards.append(at)
        process.slots.append(_slot(card))
        if spans := [span for span in (process.span, span_of(card)) if span]:
            process.span = min(span[0] for span in spans), max(span[1] for span in spans)
        of_card.append(process)
    # A graph whose nodes are the cards and then the groups, with an edge for each lane.
    family = components(len(cards) + len(ops.group_names), ops.lane_card, len(cards) + ops.lane_group)
    lanes = (ops.lane_card, ops.lane_style, ops.lane_group, ops.lane_first, np.minimum(ops.lane_length, _RHYTHM_OPS))
    for at, style, group, row, length in zip(*(column.tolist() for column in lanes), strict=True):
        of_card[at].family = int(family[at])
        if length >= 3:
            of_card[at].rhythms[style, group] = ops.end[row : row + length]
    return list(by_host.values())


def _slot(card: Card) -> Hashable:
    if (rank := card["rank"]) is not None:
        return int(rank)
    if card["device"] is not None:
        return "device", card["host_uid"] or card["host"], card["device"]
    return "card", card["card"]


def _gather(processes: list[_Process]) -> list[_Capture]:
    by_slot: dict[Hashable, list[_Process]] = defaultdict(list)
    for process in sorted(processes, key=lambda process: process.span is None):  # those without times go last
        by_slot[process.span is None, process.slots[0]].append(process)
    captures: list[_Capture] = []  # in order of time
    for rivals in by_slot.values():
        _place(sorted(rivals, key=lambda process: process.start), captures)
    return captures


def _place(rivals: list[_Process], captures: list[_Capture]) -> None:
    """Place the processes of one rank, best fit first. Those that fit nowhere start new captures."""
    one_for_each = len(rivals) == len(captures)
    offers = []
    for at, process in enumerate(rivals):
        places = set(_nearby(process, captures))
        if one_for_each:
            places.add(at)
        for place in places:
            cost = _cost(process, captures[place], is_only=len(rivals) == 1, in_order=one_for_each and place == at)
            if cost is not None:
                offers.append((cost, at, place))

    unplaced = dict(enumerate(rivals))
    for _, at, place in sorted(offers):
        if at in unplaced and not any(slot in captures[place].holders for slot in rivals[at].slots):
            captures[place].add(unplaced.pop(at))

    for process in unplaced.values():
        nearby = (captures[place] for place in _nearby(process, captures))
        capture = next((capture for capture in nearby if _is_twin(process, capture)), None)
        if capture is None:
            capture = _Capture(process)
            insort(captures, capture, key=lambda capture: capture.first.start)
        capture.add(process)


def _nearby(process: _Process, captures: list[_Capture]) -> Iterable[int]:
    """The positions of the captures that are worth trying."""
    if not process.span:
        may_join_any = process.row["rank"] is not None or process.row["status"] == "failed"
        return range(len(captures)) if may_join_any else ()
    middle = bisect(captures, process.start, key=lambda capture: capture.first.start)
    return range(max(middle - _NEIGHBOURS, 0), min(middle + _NEIGHBOURS, len(captures)))


def _cost(process: _Process, capture: _Capture, *, is_only: bool, in_order: bool) -> _Cost | None:
    """None if the process cannot belong there. `is_only` says that its rank has no other process."""
    row, first = process.row, capture.first.row
    if _known_to_differ(row["world_size"], first["world_size"]):
        return None
    scatter = _scatter(process, capture)
    rhythm_agrees = scatter is not None and scatter <= 1
    has_other_label = row["label"] != first["label"]
    if not rhythm_agrees:
        gap = _gap(process, capture.first)
        if has_other_label or gap > _longest_gap(process, capture):
            return None
        rhythm_disagrees = scatter is not None
        if rhythm_disagrees and not is_only and gap > _AT_ONCE_NS:
            return None
    return _Cost(
        lacks_rhythm=not rhythm_agrees,
        has_other_label=has_other_label,
        shares_no_group=process.family not in capture.families,
        scatter=int(scatter * 32).bit_length() if rhythm_agrees and scatter else 0,
        folder_distance=-_shared_folders(process, capture.first),
        is_out_of_order=not in_order,
        time_distance=abs(process.start - capture.first.start) if process.span else 0,
    )


def _longest_gap(process: _Process, capture: _Capture) -> int:
    """How far from the capture in time the process may be, when no rhythm ties it there."""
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
    is_elsewhere = _known_to_differ(holder.row["host"], process.row["host"])
    is_elsewhere |= _known_to_differ(holder.row["device"], process.row["device"])
    if _gap(process, holder) > (_RANKED_NS if is_elsewhere else 0):
        return False
    is_copy = abs(process.start - holder.start) < 1000 and process.folder != holder.folder
    scatter = _scatter(process, capture)
    return scatter is not None and scatter <= 1 and not is_copy


def _shared_folders(one: _Process, other: _Process) -> int:
    """How many folders their paths have in common, from the top."""
    shared = 0
    for ours, theirs in zip(one.folder, other.folder, strict=False):
        if ours != theirs:
            break
        shared += 1
    return shared


def _known_to_differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _gap(one: _Process, other: _Process) -> int:
    """The time between the two. 0 if they overlap, or if either has no times."""
    if not one.span or not other.span:
        return 0
    return max(one.span[0] - other.span[1], other.span[0] - one.span[1], 0)


def _scatter(process: _Process, capture: _Capture) -> float | None:
    """How much the ends of shared collectives scatter, in tolerances. None with nothing to compare."""
    found = None
    for style, group in sorted(process.rhythms.keys() & capture.rhythms.keys()):
        ours, theirs = process.rhythms[style, group], capture.rhythms[style, group]
        count = min(len(ours), len(theirs))
        apart = np.sort(ours[:count] - theirs[:count])
        allowed = _RHYTHM_NS + _MAX_DRIFT * int(ours[count - 1] - ours[0])
        outliers = count // 8  # left out at either end
        scatter = int(apart[-1 - outliers] - apart[outliers]) / allowed
        if scatter <= 1:
            return scatter
        if style == SYMMETRIC:  # the other styles may disagree in one job
            found = scatter
    return found
