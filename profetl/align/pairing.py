"""Measure the difference between the clocks of cards that share a group."""

from collections import defaultdict
from dataclasses import dataclass, fields

import numpy as np

from profetl.align.drift import Floats, fit
from profetl.align.ops import P2P, SYMMETRIC, UNEVEN, Ops
from profetl.align.search import search
from profetl.columns.arrays import Ints, Mask
from profetl.columns.joins import combined_key
from profetl.columns.segments import components, edges, greatest, medians, spread_out, sums

_ROUNDS = 3  # partners that a lane tries, in case the first is the odd one
_AGREEING = 0.8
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
    anchors: Ints
    time: Ints
    value: Ints
    deviation: Floats
    bias: Ints  # bounds the error that more anchors would not lessen; 0 for symmetric collectives
    slope: Floats
    slope_deviation: Floats

    def joined(self, other: "Measurements") -> "Measurements":
        return Measurements(*(np.concatenate([getattr(m, f.name) for m in (self, other)]) for f in fields(self)))


class Pairing:
    """`circle` is equal for the lanes that may hold the same collectives, and -1 for a lane to leave out."""

    def __init__(self, ops: Ops, match_group: Ints, cards: int) -> None:
        self._ops, self._circle = ops, match_group
        self._card = ops.card[ops.lane_first]
        self.shifted: dict[int, list[int]] = defaultdict(list)  # by card, the groups where it is numbered otherwise
        self.refused: dict[int, tuple[int, str]] = {}  # by card, a group where nothing matched, and why
        style = np.where(match_group >= 0, ops.style[ops.lane_first], -1)

        lanes = np.flatnonzero(style == SYMMETRIC)
        lanes = lanes[np.lexsort((-ops.lane_length[lanes], match_group[lanes]))]
        found = self._measure(lanes[:0], lanes[:0])[0]
        for _ in range(_ROUNDS):
            bounds = edges(match_group[lanes])
            longest = np.repeat(lanes[bounds[:-1]], np.diff(bounds))
            lanes, longest = lanes[lanes != longest], longest[lanes != longest]
            more, matched = self._measure(lanes, longest)
            found, lanes = found.joined(more), lanes[~matched]

        found = self._without_guesses(found)

        # The other styles only bridge the parts that are still apart, each through its lowest card in the group.
        for weaker in (P2P, UNEVEN):
            part = components(cards, found.card, found.partner)[self._card]
            lanes = np.flatnonzero(style == weaker)
            lanes = np.sort(lanes[np.unique(combined_key(match_group[lanes], part[lanes]), return_index=True)[1]])
            lanes = lanes[np.argsort(match_group[lanes], kind="stable")]
            follows = np.flatnonzero(match_group[lanes[1:]] == match_group[lanes[:-1]])
            found = found.joined(self._without_guesses(self._measure(lanes[follows + 1], lanes[follows])[0]))
        self.measurements = found

    def _without_guesses(self, found: Measurements) -> Measurements:
        """One or two anchors rest on the order alone, which means nothing on a card that is out of step elsewhere."""
        out_of_step = [*self.shifted, *self.refused]
        is_doubtful = np.isin(found.card, out_of_step) | np.isin(found.partner, out_of_step)
        kept = (found.anchors > 2) | ~is_doubtful
        return Measurements(*(getattr(found, field.name)[kept] for field in fields(found)))

    def _measure(self, lanes: Ints, partners: Ints) -> tuple[Measurements, Mask]:
        """Also returns which lanes were matched."""
        ops = self._ops
        pair, ours, theirs = self._in_order(lanes, partners)
        parts = [(pair, ours, theirs)]
        for at in np.setdiff1d(np.arange(len(lanes)), pair).tolist():
            card, first = int(self._card[lanes[at]]), ops.lane_first[lanes[at]]
            anchors = search(ops, lanes[at], partners[at])
            if isinstance(anchors, str):
                self.refused.setdefault(card, (int(ops.group[first]), anchors))
                continue
            parts.append((np.full(len(anchors.ours), at), anchors.ours, anchors.theirs))
            if ops.style[first] != P2P and (ops.seq[anchors.ours] != ops.seq[anchors.theirs]).any():
                self.shifted[card].append(int(ops.group[first]))
        pair, ours, theirs = (np.concatenate(column) for column in zip(*parts, strict=True))
        bounds = edges(pair)
        matched, counts = pair[bounds[:-1]], np.diff(bounds)
        lines = fit(ops.end[ours], ops.end[ours] - ops.end[theirs], counts)

        style = ops.style[ours[bounds[:-1]]]
        shorter = medians(np.minimum(ops.dur[ours], ops.dur[theirs]), spread_out(counts)[0], len(counts))
        bias = np.where(style == SYMMETRIC, 0, P2P_BIAS_NS + np.where(style == UNEVEN, shorter, 0))
        deviation = np.hypot(lines.deviation, np.where(counts == 1, _LONE_NS, _FLOOR_NS))
        deviation = np.hypot(deviation, np.minimum(_SKEW * shorter, _MAX_SKEW_NS))
        cards = self._card[lanes[matched]], self._card[partners[matched]]
        found = Measurements(
            *cards, counts, lines.time, lines.value, deviation, bias, lines.slope, lines.slope_deviation
        )
        return found, np.isin(np.arange(len(lanes)), matched)

    def _in_order(self, lanes: Ints, partners: Ints) -> tuple[Ints, Ints, Ints]:
        """The anchors of the pairs whose n-th ops plainly are the same collective. That is nearly all of them."""
        ops = self._ops
        even = np.flatnonzero(ops.lane_length[lanes] == ops.lane_length[partners])
        counts = ops.lane_length[lanes[even]]
        pair, position = spread_out(counts)
        ours, theirs = (ops.lane_first[side[even]][pair] + position for side in (lanes, partners))
        miss = np.abs(fit(ops.end[ours], ops.end[ours] - ops.end[theirs], counts).residual)
        allowed = ops.tolerance(ours, theirs)
        agrees = miss <= allowed
        is_odd = (miss > _GROSS * allowed) | ~ops.alike(ours, theirs)
        is_plain = sums(agrees.astype(np.int64), pair, len(even)) >= _AGREEING * counts
        is_plain &= greatest(is_odd.astype(np.int64), pair, len(even)) == 0
        kept = agrees & is_plain[pair]
        return even[pair[kept]], ours[kept], theirs[kept]
