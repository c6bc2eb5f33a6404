"""The host's side of the graph: an op cannot start before its launch, however early the device is free for it.

    launches   a   b   c    synchronise........    d
    device      aaaaaaa bbbbbbb ccccccccccccccc     ddd

The host keeps its recorded pace until it waits for the device. The op that it launches next, here `d`, is an anchor: it
stays as far behind the device as it was, and later launches count from it. A wait that is not on record would pin the
replay to the recorded run, so wherever the host may have waited, it is taken to have.
"""

from dataclasses import dataclass

import numpy as np

from profetl import limits
from profetl.analysis.idle import SYNCHRONISES
from profetl.analysis.replay.ops import UNKNOWN, Ops, on_one_axis
from profetl.analysis.replay.spans import host_spans
from profetl.analysis.replay.timeline import HOST, Timeline
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, Mask
from profetl.columns.keys import firsts
from profetl.columns.segments import medians, running_total, sums

_FULL_QUEUE = 500  # ops; a runtime holds launches back from about twice this many tasks
_LONG_PAUSE = 20  # times the card's usual time between two launches


@dataclass(frozen=True)
class Pacing:
    anchors: Ints  # the pieces at which they start
    bound: Ints  # the pieces at which the ops start that cannot precede their launches
    lead: Ints  # by how long each of those was launched before it started
    slack: Ints  # the gaps that these launches explain, so that the replay works them out
    _timeline: Timeline
    _card: Ints  # of each op

    def delays(self, pieces: Ints, done: Ints, keep_pace: Mask) -> Ints:
        """For each piece, how long the device has had to wait for launches since the last anchor.

        `pieces` are the changed durations, and `done` the running total of the device's work. Where a change shortens a
        wait for the host, the host has become that much faster.
        """
        timeline, delay = self._timeline, np.zeros_like(done)
        ahead = running_total(np.where(timeline.kind == HOST, pieces, timeline.dur)) - done
        anchor = self.anchors[np.searchsorted(self.anchors, self.bound, side="right") - 1]
        delay[self.bound] = (ahead[self.bound] - ahead[anchor] - self.lead).clip(0) * self._of(self.bound, keep_pace)
        # No delay exceeds the recorded time since its anchor, so this floor starts the running maximum afresh there.
        floor = np.zeros_like(done)
        floor[self.anchors] = running_total(timeline.dur)[self.anchors]
        np.maximum.accumulate(floor, out=floor)
        delays: Ints = np.maximum.accumulate(delay + floor) - floor
        return delays

    def worked_out(self, keep_pace: Mask) -> Ints:
        return self.slack[self._of(self.slack, keep_pace)]

    def _of(self, pieces: Ints, by_card: Mask) -> Mask:
        return by_card[self._card[self._timeline.op[pieces]]]


def find_pacing(scope: Scope, ops: Ops, timeline: Timeline) -> Pacing | None:
    """None where no card has both launches and synchronisations on record. The recorded gaps then stay."""
    if not (ops.launched != UNKNOWN).any():
        return None
    cards, shift = len(scope.cards), on_one_axis(ops)
    calls = host_spans(scope, ops, "api_calls", f"regexp_matches(name, '{SYNCHRONISES}')")
    is_paced = sums(calls.end > calls.start, calls.card, cards) > 0
    first = firsts(ops.card)
    start = ops.start + shift
    # What was launched before the card's first op began counts from there.
    launched = np.maximum(np.where(ops.launched == UNKNOWN, 0, ops.launched + shift), start[first][first.cumsum() - 1])
    so_far = np.maximum.accumulate(np.minimum(launched, start))
    pause = np.diff(so_far, prepend=0) * ~first
    usual = medians(pause[pause > 0], ops.card[pause > 0], cards)[ops.card]
    has_synchronised = np.diff(np.searchsorted(np.sort(calls.end), so_far, side="right"), prepend=0) > 0
    queued = np.arange(len(start)) - np.searchsorted(start, so_far)
    may_have_waited = first | has_synchronised | (pause > _LONG_PAUSE * usual) | (queued >= _FULL_QUEUE)

    is_bound = ~may_have_waited & (ops.launched != UNKNOWN)
    since = np.maximum.accumulate(np.where(may_have_waited, np.arange(len(start)), 0))
    is_anchor = np.zeros_like(first)
    is_anchor[since[is_bound]] = True
    is_paced &= sums(is_anchor, ops.card, cards) <= limits.ANCHORS_PER_CARD
    if not (is_bound := is_bound & is_paced[ops.card]).any():
        return None
    is_late = np.zeros_like(first)
    is_late[timeline.op[timeline.kind == HOST]] = True
    piece = np.searchsorted(timeline.start + shift[timeline.op], start)
    return Pacing(
        np.unique(piece[first | (is_anchor & is_paced[ops.card])]),
        piece[is_bound],
        np.where(is_late, 0, start - so_far)[is_bound],
        np.flatnonzero((timeline.kind == HOST) & is_bound[timeline.op]),
        timeline,
        ops.card,
    )
