"""Measure the difference between the clocks of cards that share a group.

The members of an all-reduce start when each is ready, but they end together. So the ends of one collective on two cards
are one instant read on two clocks, and such a pair is an anchor. Usually the n-th ops of two lanes are the same:

    card 0   100-400    900-1000   1500-1900
    card 1   380-450    700-1051   1800-1949    the ends are 50, 51 and 49 later, so its clock is 50 ahead

That is tried for many lanes at once. Only the pairs for which it fails go to `search`, one at a time. Each lane is
measured against one partner, so the work grows with the number of cards and not with its square.
"""

from collections import defaultdict
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from profetl.align.drift import fit
from profetl.align.ops import P2P, SYMMETRIC, UNEVEN, Ops
from profetl.align.search import search
from profetl.columns.arrays import Floats, Ints, Mask
from profetl.columns.graphs import components
from profetl.columns.joins import combined_key
from profetl.columns.segments import edges, medians, spread_out, sums

_ROUNDS = 3  # partners that a lane tries, in case the first is the odd one
_AGREEING = 0.8  # the share of the n-th ops that must end together
_GROSS = 20  # tolerances; a shift by one period misses by this much where the period breaks

_FLOOR_NS = 1_000  # even the smallest collectives of real cards end about this far apart
_SKEW, _MAX_SKEW_NS = 4e-4, 5_000  # and long ones further, by a share of their duration, the same way each time
_LONE_NS = 12_000  # nothing confirms a single anchor
P2P_BIAS_NS = 30_000  # a receive ends some 26 µs after its send


@dataclass(frozen=True)
class Measurements:
    """`card`'s clock less `partner`'s, at `time` on the former. One row per pair of lanes."""

    card: Ints
    partner: Ints
    group: Ints  # the match group
    anchors: Ints  # how many
    time: Ints
    value: Ints
    deviation: Floats  # standard, of `value`
    bias: Ints  # bounds the error that more anchors would not lessen; 0 for symmetric collectives
    slope: Floats  # the drift: how fast `value` changes
    slope_deviation: Floats

    def joined(self, *others: "Measurements") -> "Measurements":
        return Measurements(*(np.concatenate([getattr(m, f.name) for m in (self, *others)]) for f in fields(self)))

    def where(self, chosen: Mask | Ints) -> "Measurements":
        return Measurements(*(getattr(self, f.name)[chosen] for f in fields(self)))


class Refusal(NamedTuple):
    """Nothing of a card could be matched in this group."""

    group: int
    reason: str


class Pairing:
    """`match_group` is equal for the lanes that may hold the same collectives, and -1 for a lane to leave out."""

    def __init__(self, ops: Ops, match_group: Ints, cards: int) -> None:
        self._ops, self._match_group = ops, match_group
        self._card = ops.lane_card
        self.shifted: dict[int, list[int]] = defaultdict(list)  # by card, the groups where it is numbered otherwise
        self.refused: dict[int, Refusal] = {}  # by card
        style = np.where(match_group >= 0, ops.lane_style, -1)

        found = self._against_longest(np.flatnonzero(style == SYMMETRIC))
        # The other styles do not end together, so they only bridge the parts of the cluster that are still apart.
        for weaker in (P2P, UNEVEN):
            part_of_card = components(cards, found.card, found.partner)
            found = found.joined(self._between_parts(np.flatnonzero(style == weaker), part_of_card))
        self.measurements = found

    def _against_longest(self, lanes: Ints) -> Measurements:
        """Measure each lane against the longest of its match group. Those that fail try the longest among them."""
        lanes = lanes[np.lexsort((-self._ops.lane_length[lanes], self._match_group[lanes]))]
        found, _ = self._measure(lanes[:0], lanes[:0])  # no rows yet
        for _round in range(_ROUNDS):
            bounds = edges(self._match_group[lanes])
            longest = np.repeat(lanes[bounds[:-1]], np.diff(bounds))
            is_other = lanes != longest
            more, is_matched = self._measure(lanes[is_other], longest[is_other])
            found, lanes = found.joined(more), lanes[is_other][~is_matched]
        return self._without_guesses(found)

    def _between_parts(self, lanes: Ints, part_of_card: Ints) -> Measurements:
        """In each match group, take each part's lowest card, and measure it against the one before."""
        group = self._match_group
        _, lowest = np.unique(combined_key(group[lanes], part_of_card[self._card[lanes]]), return_index=True)
        lanes = np.sort(lanes[lowest])
        lanes = lanes[np.argsort(group[lanes], kind="stable")]
        has_next = np.flatnonzero(group[lanes[1:]] == group[lanes[:-1]])
        found, _ = self._measure(lanes[has_next + 1], lanes[has_next])
        return self._without_guesses(found)

    def _without_guesses(self, found: Measurements) -> Measurements:
        """One or two anchors rest on the order alone, which means nothing on a card that is out of step elsewhere."""
        out_of_step = [*self.shifted, *self.refused]
        is_doubtful = np.isin(found.card, out_of_step) | np.isin(found.partner, out_of_step)
        return found.where((found.anchors > 2) | ~is_doubtful)

    def _measure(self, lanes: Ints, partners: Ints) -> tuple[Measurements, Mask]:
        """Measure each lane against its partner. Also returns which lanes were matched."""
        batches = (self._measure_batch(lanes[run], partners[run]) for run in self._ops.batches(lanes))
        (first, *others), is_matched, was_searched = zip(*batches, strict=True)
        found = first.joined(*others).where(np.argsort(np.concatenate(was_searched), kind="stable"))  # in any batches
        return found, np.concatenate(is_matched)

    def _measure_batch(self, lanes: Ints, partners: Ints) -> tuple[Measurements, Mask, Mask]:
        """The same, and which of the measurements took a search."""
        ops = self._ops
        pair, ours, theirs = self._in_order(lanes, partners)
        parts, needs_search = [(pair, ours, theirs)], np.bincount(pair, minlength=len(lanes)) == 0
        for at in np.flatnonzero(needs_search).tolist():
            card, group = int(self._card[lanes[at]]), int(ops.lane_group[lanes[at]])
            anchors = search(ops, lanes[at], partners[at])
            if isinstance(anchors, str):
                self.refused.setdefault(card, Refusal(group, reason=anchors))
                continue
            parts.append((np.full(len(anchors.ours), at), anchors.ours, anchors.theirs))
            if ops.lane_style[lanes[at]] != P2P and (ops.seq[anchors.ours] != ops.seq[anchors.theirs]).any():
                self.shifted[card].append(group)
        pair, ours, theirs = (np.concatenate(column) for column in zip(*parts, strict=True))
        bounds = edges(pair)
        matched, counts = pair[bounds[:-1]], np.diff(bounds)
        line = fit(ops.end[ours], ops.end[ours] - ops.end[theirs], counts)

        style = ops.style[ours[bounds[:-1]]]
        shorter = medians(np.minimum(ops.dur(ours), ops.dur(theirs)), spread_out(counts)[0], len(counts))
        bias = np.select([style == P2P, style == UNEVEN], [P2P_BIAS_NS, P2P_BIAS_NS + shorter], default=0)
        deviation = np.hypot(line.deviation, np.where(counts == 1, _LONE_NS, _FLOOR_NS))
        deviation = np.hypot(deviation, np.minimum(_SKEW * shorter, _MAX_SKEW_NS))
        found = Measurements(
            card=self._card[lanes[matched]],
            partner=self._card[partners[matched]],
            group=self._match_group[lanes[matched]],
            anchors=counts,
            time=line.time,
            value=line.value,
            deviation=deviation,
            bias=bias,
            slope=line.slope,
            slope_deviation=line.slope_deviation,
        )
        return found, np.isin(np.arange(len(lanes)), matched), needs_search[matched]

    def _in_order(self, lanes: Ints, partners: Ints) -> tuple[Ints, Ints, Ints]:
        """The anchors of the pairs whose n-th ops plainly are the same collective. That is nearly all of them.

        Returns, for each anchor, its position in `lanes`, the lane's op and the partner's op.
        """
        ops = self._ops
        equally_long = np.flatnonzero(ops.lane_length[lanes] == ops.lane_length[partners])
        counts = ops.lane_length[lanes[equally_long]]
        pair, position = spread_out(counts)
        ours, theirs = (ops.lane_first[side[equally_long]][pair] + position for side in (lanes, partners))
        miss = np.abs(fit(ops.end[ours], ops.end[ours] - ops.end[theirs], counts).residual)
        allowed = ops.tolerance(ours, theirs)
        agrees = miss <= allowed
        is_odd = (miss > _GROSS * allowed) | ~ops.alike(ours, theirs)
        is_plain = (sums(agrees, pair, len(counts)) >= _AGREEING * counts) & (sums(is_odd, pair, len(counts)) == 0)
        kept = agrees & is_plain[pair]
        return equally_long[pair[kept]], ours[kept], theirs[kept]
