"""Each card's clock against its root: the lowest card that collectives connect it to.

The graph of measurements is solved three times: for the drift rates, for rough offsets that put all measurements on
one time axis, and for the offsets at one common moment.
"""

from dataclasses import dataclass, replace

import numpy as np

from profetl.align.graph import Solution, solve
from profetl.align.ops import Ops
from profetl.align.pairing import Measurements
from profetl.columns.arrays import Floats, Ints, Mask
from profetl.columns.segments import greatest, least, sums

_DEVIATIONS = 3  # in the stated error
_PER_RATE = 1e12  # rates are solved as whole parts of this
_SUSPECTS = 12  # groups that are tried as the one at fault
_DISTRUSTED_NS = 1e15  # as a bias, this keeps a measurement out of every path that can do without it
_SHARP_DRIFT = 2e-6  # a drift is reported if known this well, or if it clearly is not zero


@dataclass(frozen=True)
class Clocks:
    """One value per card."""

    root: Ints
    middle: Ints  # of the root's collectives, on its clock; `offset` holds for this moment
    offset: Ints
    error: Ints  # holds from the card's first collective to its last
    drift: Floats  # NaN if the anchors do not show it
    clear_drift: Floats  # 0 unless it clearly is not
    anchors: Ints  # how many the offset rests on
    is_weak: Mask  # reached through collectives that do not end together
    contradictions: Ints  # how many of its measurements were left out

    def on_root(self, card: Ints, time: Ints) -> Ints:
        """Recorded instants as time since `middle` on the root's clock, with the drift taken out."""
        since = time - self.offset[card] - self.middle[card]
        return since - (self.clear_drift[card] * since).astype(np.int64)


def estimate(ops: Ops, found: Measurements, cards: int) -> Clocks:
    bias = found.bias.astype(np.float64)
    slopes = np.rint(found.slope * _PER_RATE).astype(np.int64)
    rates = solve(cards, found.card, found.partner, slopes, found.slope_deviation * _PER_RATE, np.zeros(len(slopes)))
    rate, rate_deviation = rates.value / _PER_RATE, rates.deviation / _PER_RATE

    # Groups are busy at different times, so each measurement is first carried along the drift to one moment.
    rough = solve(cards, found.card, found.partner, found.value, found.deviation, bias)
    first = least(ops.end[ops.lane_first], ops.lane_card, cards)
    last = greatest(ops.end[ops.lane_edges[1:] - 1], ops.lane_card, cards)
    middle = (first + (last - first) // 2)[rough.root]
    since = found.time - rough.value[found.card] - middle[found.card]
    value = found.value - ((rate[found.card] - rate[found.partner]) * since).astype(np.int64)
    deviation = np.hypot(found.deviation, found.slope_deviation * since)
    offsets = _by_majority(cards, replace(found, value=value, deviation=deviation))

    # The error must hold for the collective that is furthest from that moment.
    reach = np.maximum(np.abs(first - offsets.value - middle), np.abs(last - offsets.value - middle))
    error = _DEVIATIONS * np.hypot(offsets.deviation, rate_deviation * reach) + offsets.bias + np.abs(rate) * reach
    is_clear = np.abs(rate) > _DEVIATIONS * rate_deviation

    def per_card(values: Ints) -> Ints:
        return sums(values, found.card, cards) + sums(values, found.partner, cards)

    return Clocks(
        root=offsets.root,
        middle=middle,
        offset=offsets.value,
        error=np.ceil(error).astype(np.int64),
        drift=np.where(is_clear | (rate_deviation <= _SHARP_DRIFT), rate, np.nan),
        clear_drift=np.where(is_clear, rate, 0),
        anchors=per_card(np.where(offsets.contradicted, 0, found.anchors)),
        is_weak=offsets.bias > 0,
        contradictions=sums(offsets.contradicted, found.card, cards),
    )


def _by_majority(cards: int, found: Measurements) -> Solution:
    """A group can be precise and wrong, as when its collectives always end late on one card.

    The best paths then run through it, and several sound groups seem to contradict them. So each group near the dispute
    is left out in turn, and the solution that contradicts the fewest groups wins.
    """

    def without(is_left_out: Mask) -> Solution:
        bias = np.where(is_left_out, _DISTRUSTED_NS, found.bias)
        solution = solve(cards, found.card, found.partner, found.value, found.deviation, bias)
        return replace(solution, contradicted=solution.contradicted | is_left_out)

    def disputed(solution: Solution) -> Ints:
        return np.unique(found.group[solution.contradicted])

    best = without(np.zeros(len(found.group), np.bool_))
    if len(disputed(best)) > 1:
        involved = np.union1d(found.card[best.contradicted], found.partner[best.contradicted])
        nearby = found.group[np.isin(found.card, involved) | np.isin(found.partner, involved)]
        for group in list(dict.fromkeys([*disputed(best), *nearby]))[:_SUSPECTS]:
            trial = without(found.group == group)
            if trial.bias.max() < _DISTRUSTED_NS and len(disputed(trial)) < len(disputed(best)):
                best = trial
    return best
