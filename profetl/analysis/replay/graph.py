"""The cards' timelines, tied together at the matched collectives, and replayed with other durations.

A card runs its pieces in order. A collective ends its transfer time after its last member arrives, and the card goes on
only then. So the nodes are each card's start, the ends of its matched collectives, the anchors of its host's pace, and
its finish; all the pieces between two nodes are one sum. A wave holds the nodes whose inputs are known, one per card at
most.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from profetl.analysis.replay.collectives import Collectives
from profetl.analysis.replay.ops import Ops
from profetl.analysis.replay.pacing import Pacing
from profetl.analysis.replay.timeline import Timeline
from profetl.columns.arrays import Ints, Mask
from profetl.columns.graphs import components
from profetl.columns.segments import edges, least, medians, running_total

_NEVER = -(1 << 60)
_START, _COLLECTIVE, _ANCHOR, _FINISH = range(4)  # the roles of nodes

_Bound = tuple[Ints, Ints]  # an earlier node of the same card, and the least time since then


@dataclass(frozen=True)
class Durations:
    pieces: Ints  # of the timeline; the replay works out those that are blocked
    transfers: Ints  # per collective, from the last present card's arrival to its end
    # Whether the absent ranks of each collective keep their own pace. If not, they gain what the cards present gain.
    absent_keep_pace: bool | Mask = False
    # Whether each card's host launches at its own pace. If not, it is late only by the gaps in `pieces`.
    hosts_keep_pace: bool | Mask = True


class Graph:
    def __init__(
        self, ops: Ops, collectives: Collectives, timeline: Timeline, pacing: Pacing | None, cards: int
    ) -> None:
        self._timeline, self._pacing = timeline, pacing
        self.recorded = Durations(timeline.dur, ops.dur[collectives.op] - collectives.waited)
        bounds = edges(ops.card[timeline.op])
        self.first_piece, self.last_piece = bounds[:-1], bounds[1:] - 1
        self.cards = ops.card[timeline.op[self.first_piece]]  # those with ops

        row = np.flatnonzero(collectives.match >= 0)
        card, match = ops.card[collectives.op[row]], collectives.match[row]
        self._matches = int(match.max(initial=-1)) + 1
        self.job = components(cards + self._matches, card, cards + match)[:cards]  # equal for cards that are tied
        offset = _offsets(card, match, ops.start[collectives.op[row]] + collectives.waited[row], self.job)
        begins, job = timeline.start[self.first_piece] - offset[self.cards], self.job[self.cards]
        self.begins = begins - least(begins, job, cards)[job]
        self.finishes = self.begins + np.add.reduceat(timeline.dur, self.first_piece)

        # A collective that computing hides need only be over when the card next stops for one.
        stops = np.sort(np.append(timeline.ends[timeline.blocks], self.last_piece))
        waiting = np.flatnonzero(timeline.needs_last)
        anchors = np.setdiff1d(pacing.anchors, self.first_piece) if pacing else self.first_piece[:0]
        parts = [self.first_piece, stops[np.searchsorted(stops, timeline.ends[waiting])], anchors, self.last_piece]
        piece, role = np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        ended = np.full(len(piece), -1)
        ended[role == _COLLECTIVE] = waiting
        order = np.argsort(piece, kind="stable")
        piece, role, ended = piece[order], role[order], ended[order]
        awaited = np.append(collectives.match, self._matches)[ended]  # the nodes of no collective await a spare match
        source = np.searchsorted(piece, timeline.arrives[row], side="right") - 1  # the node before each arrival
        first = np.searchsorted(piece, self.first_piece)
        wave = _waves(first, awaited, source, match, timeline.start[piece] - offset[ops.card[timeline.op[piece]]])

        # From here on, nodes and arrivals are in order of their waves.
        order, sent = np.argsort(wave, kind="stable"), np.argsort(wave[source], kind="stable")
        place = np.argsort(order)

        def latest(*roles: int) -> Ints:
            """For each node, the last of these up to it."""
            return place[np.maximum.accumulate(np.where(np.isin(role, roles), np.arange(len(role)), 0))]

        self._before, self._source = place[order - 1], place[source[sent]]
        self._met = latest(_START, _COLLECTIVE)[order - 1]
        self._anchor, self._source_anchor = (latest(_START, _ANCHOR)[at] for at in (order - 1, source[sent]))
        self._piece, self._ended, self._awaited = piece[order], ended[order], awaited[order]
        self._arrival, self._match = timeline.arrives[row[sent]], match[sent]
        bounds = edges(wave[order])
        self._waves = list(pairwise(zip(bounds.tolist(), np.searchsorted(self._source, bounds).tolist(), strict=True)))

    def replay(self, durations: Durations) -> int:
        """When the last card finishes, counted from the first card's start."""
        follows, arrives = self._bounds(durations)
        transfer = np.append(durations.transfers, 0)[self._ended]
        time, arrived = np.empty(len(transfer), np.int64), np.full(self._matches + 1, _NEVER)
        time[: len(self.begins)] = self.begins
        for (low, sent_low), (high, sent_high) in self._waves:
            nodes, sent = slice(low, high), slice(sent_low, sent_high)
            if low:
                ready = arrived[self._awaited[nodes]] + transfer[nodes]
                for node, later in follows:
                    np.maximum(ready, time[node[nodes]] + later[nodes], out=ready)
                time[nodes] = ready
            for node, later in arrives:
                np.maximum.at(arrived, self._match[sent], time[node[sent]] + later[sent])
        return int(time.max())

    def _bounds(self, durations: Durations) -> tuple[list[_Bound], list[_Bound]]:
        """Those of the nodes, and those of the arrivals."""
        piece, pacing = self._piece, self._pacing
        keep_pace = np.broadcast_to(durations.hosts_keep_pace, len(self.job))
        own = np.where(self._timeline.is_blocked, 0, durations.pieces)
        if pacing:
            own[pacing.worked_out(keep_pace)] = 0
        done = running_total(own)
        follows = [(self._before, done[piece] - done[piece[self._before]])]
        arrives = [(self._source, done[self._arrival] - done[piece[self._source]])]
        if pacing and keep_pace.any():
            delay = pacing.delays(durations.pieces, done, keep_pace)
            anchor = piece[self._anchor]
            follows.append((self._anchor, done[piece] - done[anchor] + delay[np.maximum(piece - 1, anchor)]))
            anchor = piece[self._source_anchor]
            arrives.append((self._source_anchor, done[self._arrival] - done[anchor] + delay[self._arrival]))
        if np.any(durations.absent_keep_pace):
            is_held = np.append(np.broadcast_to(durations.absent_keep_pace, len(durations.transfers)), False)
            recorded = running_total(self._timeline.dur)
            change = np.append(durations.transfers - self.recorded.transfers, 0)[self._ended]
            taken = recorded[piece] - recorded[piece[self._met]] + change
            follows.append((self._met, np.where(is_held[self._ended], taken, 0)))
        return follows, arrives


def _offsets(card: Ints, match: Ints, last_arrival: Ints, job: Ints) -> Ints:
    """How far each card's times are ahead of those of its job's first card, whatever offsets were published."""
    cards = len(job)
    offset, is_known = np.zeros(cards, np.int64), job == np.arange(cards)
    while not is_known.all():
        instant, known = np.full(len(match), _NEVER), is_known[card]
        instant[match[known]] = last_arrival[known] - offset[card[known]]
        new = ~known & (instant[match] != _NEVER)
        ahead = last_arrival[new] - instant[match[new]]
        rough = least(ahead, card[new], cards)  # medians are exact only near zero
        offset += rough + medians(ahead - rough[card[new]], card[new], cards)
        is_known[card[new]] = True
    return offset


def _waves(first: Ints, awaited: Ints, source: Ints, match: Ints, recorded: Ints) -> Ints:
    """Each node's wave. `first` is each card's first node, and `source` the node after which a `match` is reached."""
    nodes = len(awaited)
    wave, missing = np.zeros(nodes, np.int64), np.bincount(match, minlength=int(awaited.max()) + 1)
    sent_from = np.searchsorted(source, np.arange(nodes + 1))
    sent_count = np.diff(sent_from)
    head, stop = first.copy(), np.append(first[1:], nodes)
    for number in range(nodes):
        if not len(head):
            break
        is_ready = missing[awaited[head]] == 0
        if not is_ready.any():  # a wrong match has made a cycle, which the earliest node breaks
            is_ready[recorded[head].argmin()] = True
        ready = head[is_ready]
        wave[ready] = number
        count = sent_count[ready]
        ends = count.cumsum()
        np.subtract.at(missing, match[np.arange(ends[-1]) + (sent_from[ready] + count - ends).repeat(count)], 1)
        head += is_ready
        if not (goes_on := head < stop).all():
            head, stop = head[goes_on], stop[goes_on]
    return wave
