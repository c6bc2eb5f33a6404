"""Each card's time from its first op to its last, cut into pieces of one kind.

    kernels       a 0-10            b 25-40
    collectives                        c 30-70           d 75-80
    pieces        a 0-10, gap 10-25, b 25-40, c 40-70, gap 70-75, d 75-80

A kernel hides whatever runs beside it. A gap belongs to the op that ends it, and is the host's if that op was launched
only after the device had run out of work. Pieces are also cut wherever an op starts or a wait ends.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from profetl.analysis.replay.collectives import Collectives
from profetl.analysis.replay.ops import NO_STEP, UNKNOWN, Ops, on_one_axis
from profetl.analysis.replay.spans import Spans
from profetl.columns.arrays import Ints, Mask
from profetl.columns.intervals import covered, union
from profetl.columns.keys import firsts
from profetl.columns.segments import least

# An `idle` gap precedes an op with no recorded launch. Before one that was queued, a short gap is `dispatch`, and
# a long one a `stall`, which nothing on record explains. `copy` is either, while a memory copy runs.
KINDS = ("computing", "transfer", "absent_rank", "host", "dispatch", "idle", "copy", "stall")
COMPUTING, TRANSFER, ABSENT_RANK, HOST, DISPATCH, IDLE, COPY, STALL = range(len(KINDS))
GAPS = range(HOST, len(KINDS))

_LONGEST_DISPATCH_NS = 200_000

# A collective that waited can seem to end before its last member came: by the clocks' error, or by a share of itself.
_SLACK_NS, _SLACK_SHARE = 100_000, 0.05


@dataclass(frozen=True)
class Timeline:
    """The pieces are in order of card and time. An empty piece follows each card's last."""

    op: Ints
    kind: NDArray[np.int8]
    start: Ints
    dur: Ints
    is_blocked: Mask  # by a matched collective, so that the other cards decide how long it lasts
    # One value per collective. A position is that of the piece which starts at the instant.
    arrives: Ints
    last_arrives: Ints
    ends: Ints
    needs_last: Mask  # False for one that ended before the last card came, such as a buffered send
    blocks: Mask  # it needs the last card, and its own card had stopped computing by its end

    @property
    def is_gap(self) -> Mask:
        return self.kind >= HOST

    def is_of(self, *kinds: int) -> Mask:
        return np.isin(self.kind, np.array(kinds, np.int8), kind="sort")  # a comparison for each kind


def cut(ops: Ops, collectives: Collectives, copies: Spans, instants: Ints) -> Timeline:
    """`instants` are further ones at which to cut, on the axis of `on_one_axis`."""
    shift = on_one_axis(ops)
    start, end, at = ops.start + shift, ops.end + shift, collectives.op
    waits = (collectives.waited, collectives.runner_up_wait, collectives.absent_wait)
    last_came, runner_up_came, absent_came = (np.minimum(start[at] + wait, end[at]) for wait in waits)
    edges, (starts, stops, last_arrives, *_) = _edges(start, end, last_came, runner_up_came, absent_came, instants)

    def reached(positions: Ints) -> Ints:
        """For each piece, how many of these are at its start or before."""
        return np.bincount(positions, minlength=len(edges)).cumsum()

    def running(rows: Ints, pieces: Ints | slice) -> Ints:
        """For each of some pieces, the earliest of these ops that runs during it, or -1."""
        if not len(rows):
            return np.full_like(edges[pieces], -1)
        first = reached(np.maximum.accumulate(stops[rows]))[pieces]
        return np.where(first < reached(starts[rows])[pieces], rows.take(first, mode="clip"), -1)

    op = running(np.flatnonzero(~ops.is_collective), slice(None))
    needs_last = (collectives.match >= 0) & (collectives.waited - ops.dur[at] <= _SLACK_NS + _SLACK_SHARE * ops.dur[at])
    blocks = needs_last & (op[stops[at] - 1] < 0)

    # The rest is about the pieces in which no kernel runs.
    rest = np.flatnonzero(op < 0)
    blocker, time = running(at[blocks], rest), edges[rest]
    collective = np.where(blocker >= 0, blocker, running(at, rest))
    previous = reached(starts)[rest] - 1
    following = np.minimum(previous + 1, len(start) - 1)
    is_last = (collective < 0) & ((following == previous) | (ops.card[following] != ops.card[previous]))
    # Between two kernels that a collective runs beside, the device may be waiting for the host all the same.
    beside = np.flatnonzero((collective >= 0) & ~ops.is_collective[following])
    is_late = ops.launched[following[beside]] + shift[previous[beside]] > time[beside]
    collective[beside[is_late & (start[following[beside]] < end[collective[beside]])]] = -1

    op[rest] = np.where(collective >= 0, collective, np.where(is_last, previous, following))
    recorded, dur = edges - shift[op], np.diff(edges, append=edges[-1])
    dur[rest[is_last]] = 0
    kind, is_blocked = np.full(len(edges), COMPUTING, np.int8), np.zeros(len(edges), np.bool_)

    inside = np.flatnonzero(collective >= 0)
    row, time = (ops.is_collective.cumsum() - 1)[collective[inside]], time[inside]
    kind[rest[inside]] = np.where((time >= last_came[row]) & (time < absent_came[row]), ABSENT_RANK, TRANSFER)
    is_blocked[rest[inside]] = blocker[inside] >= 0

    gap, previous, following = (column[collective < 0] for column in (rest, previous, following))
    copying = covered(union(copies.start, copies.end), edges[gap], edges[gap] + dur[gap])
    kind[gap] = _kind_of_gap(recorded[gap], dur[gap], ops.launched[following], copying)
    dur[gap] -= _unrecorded(ops, dur[gap], previous, following)
    return Timeline(op, kind, recorded, dur, is_blocked, starts[at], last_arrives.copy(), stops[at], needs_last, blocks)


def _edges(*instants: Ints) -> tuple[Ints, list[Ints]]:
    """The distinct instants in order, and the place of each among them."""
    every = np.concatenate(instants)
    order = np.argsort(every, kind="stable")  # merges runs
    is_new = firsts(ordered := every[order])
    every[order] = is_new.cumsum() - 1
    return ordered[is_new], np.split(every, np.cumsum([len(column) for column in instants[:-1]]))


def _kind_of_gap(start: Ints, dur: Ints, launched: Ints, copying: Ints) -> Ints:
    queued = dur - (launched - start).clip(0)
    is_stall = (queued > _LONGEST_DISPATCH_NS) & (2 * queued > dur)
    return np.select(
        [(launched > start) & ~is_stall, 2 * copying > dur, launched == UNKNOWN, is_stall],
        [HOST, COPY, IDLE, STALL],
        default=DISPATCH,
    )


def _unrecorded(ops: Ops, gap: Ints, previous: Ints, following: Ints) -> Ints:
    """The part of each gap in which steps ran that were not profiled or are not selected. It is equal on all cards."""
    if ops.step.min() == ops.step.max():
        return np.zeros_like(gap)
    before, after = ops.step[previous], ops.step[following]
    skips = np.flatnonzero((gap > 0) & (before != NO_STEP) & (after > before + 1))
    step = np.unique(after[skips], return_inverse=True)[1]
    unrecorded = np.zeros_like(gap)
    unrecorded[skips] = least(gap[skips], step, len(skips))[step]
    return unrecorded
