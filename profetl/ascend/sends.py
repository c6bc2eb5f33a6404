"""Which send belongs to which receive. A point-to-point op does not name its peer, so order and time must tell.

In a group of two, the n-th send of one card is the n-th receive of the other. In a larger group, the two ends of a
transfer finish together. When several transfers finish at once, an op that has one candidate left chooses first:

    stage 0   batch, ends at 100     fits stage 1 only, so it takes that
    stage 1   batch, ends at 127     fits stages 0 and 2, and stage 2 better
    stage 2   batch, ends at 128     is left with stage 3
    stage 3   batch, ends at 155
"""

import re
from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Ints, Mask
from profetl.columns.joins import combined_key, lookup, occurrence
from profetl.columns.segments import greatest, least, sums

SEND, BATCH, RECEIVE = 1, 0, -1
TOGETHER_NS = 100_000  # a receive ends some 26 µs after its send
_NEIGHBOURS = 32  # in order of their ends, among which an op's partner is sought
_OVERLAPPING = 0.8  # the share of the n-th ops that must run at once, for their order to be trusted


class Sends(NamedTuple):
    """Point-to-point ops, with times on one clock. -1 is unknown."""

    group: Ints  # from 0; equal for the ops that may belong together
    members: Ints  # of the group
    card: Ints
    stage: Ints  # the card's place, if the group is a pipeline
    direction: Ints
    size: Ints  # elements
    start: Ints
    end: Ints
    error: Ints  # of the card's clock


class Paired(NamedTuple):
    """A value per op."""

    leader: Ints  # the op that stands for its transfer, or -1 if it has no partner
    by_order_alone: Mask  # it does not end with its partner
    is_doubtful: Mask  # another partner would have fitted as well


def direction_of(op_type: str) -> int:
    sends, receives = (bool(re.search(word, op_type, re.IGNORECASE)) for word in ("send", "rec(ei)?v"))
    return SEND * sends + RECEIVE * receives


def pair_sends(ops: Sends) -> Paired:
    leader = np.full(len(ops.end), -1)
    by_order_alone, is_doubtful = np.zeros(len(leader), np.bool_), np.zeros(len(leader), np.bool_)
    one, other = _in_order(ops)
    leader[one] = leader[other] = one
    by_order_alone[one] = by_order_alone[other] = np.abs(ops.end[one] - ops.end[other]) > _slack(ops, one, other)

    one, other = _ending_together(ops, np.flatnonzero(leader < 0))
    miss = np.abs(ops.end[one] - ops.end[other])
    # Only an interleaved schedule sends from the last stage to the first, so other partners go first.
    wraps = (np.minimum(ops.stage[one], ops.stage[other]) >= 0) & (np.abs(ops.stage[one] - ops.stage[other]) > 1)
    for may_choose in (~wraps, wraps):
        while len(free := np.flatnonzero(may_choose & (leader[one] < 0) & (leader[other] < 0))):
            best, is_forced = _best_pairs(one[free], other[free], miss[free], len(leader))
            first, second = one[free[best]], other[free[best]]
            leader[first] = leader[second] = first
            is_doubtful[first] = is_doubtful[second] = ~is_forced

    # A batch can serve two peers at once, so an op that is left over may join one that has a partner.
    single, batch = np.append(one, other), np.append(other, one)
    joins = np.flatnonzero((leader[single] < 0) & (leader[batch] >= 0) & (ops.direction[batch] == BATCH))
    joins = joins[ops.members[single[joins]] != 2]
    joins = joins[np.unique(combined_key(leader[batch[joins]], ops.card[single[joins]]), return_index=True)[1]]
    joins = joins[ops.card[single[joins]] != ops.card[_partners(leader)[batch[joins]]]]
    leader[single[joins]] = leader[batch[joins]]
    is_doubtful[single[joins]] = True
    return Paired(leader, by_order_alone, is_doubtful)


def _slack(ops: Sends, one: Ints, other: Ints) -> Ints:
    slack: Ints = TOGETHER_NS + ops.error[one] + ops.error[other]
    return slack


def _partners(leader: Ints) -> Ints:
    """The other op of each pair."""
    partner = leader.copy()
    followers = np.flatnonzero((leader >= 0) & (leader != np.arange(len(leader))))
    partner[leader[followers]] = followers
    return partner


def _in_order(ops: Sends) -> tuple[Ints, Ints]:
    """The pairs in groups of two, where both cards recorded the same transfers."""
    rows = np.flatnonzero(ops.members == 2)
    rows = rows[np.argsort(ops.start[rows], kind="stable")]
    group, card, count = ops.group[rows], ops.card[rows], len(ops.group)
    is_lower = card == least(card, group, count)[group]
    way = combined_key(group, np.where(is_lower, ops.direction[rows], -ops.direction[rows]))
    key = combined_key(way, occurrence(combined_key(way, card)))
    found = lookup(key[is_lower], key[~is_lower])
    one, other, its_way = rows[is_lower][found >= 0], rows[~is_lower][found[found >= 0]], way[is_lower][found >= 0]
    apart = np.maximum(ops.start[one], ops.start[other]) - np.minimum(ops.end[one], ops.end[other])
    pairs = np.bincount(its_way, minlength=count)
    is_trusted = (2 * pairs == np.bincount(way, minlength=count)) & (
        sums(apart <= _slack(ops, one, other), its_way, count) >= _OVERLAPPING * pairs
    )
    return one[is_trusted[its_way]], other[is_trusted[its_way]]


def _ending_together(ops: Sends, rows: Ints) -> tuple[Ints, Ints]:
    """Every two of these ops that can be the ends of one transfer."""
    rows = rows[np.lexsort((ops.end[rows], ops.group[rows]))]
    reach = TOGETHER_NS + 2 * greatest(ops.error, ops.group, len(ops.group))[ops.group]
    ones, others = [rows[:0]], [rows[:0]]
    for distance in range(1, _NEIGHBOURS):
        one, other = rows[:-distance], rows[distance:]
        is_near = (ops.group[one] == ops.group[other]) & (ops.end[other] - ops.end[one] <= reach[one])
        if not is_near.any():
            break
        ones.append(one[is_near])
        others.append(other[is_near])
    one, other = np.concatenate(ones), np.concatenate(others)
    ways = ops.direction[one] * ops.direction[other]
    sizes_differ = (ways != 0) & (np.minimum(ops.size[one], ops.size[other]) >= 0) & (ops.size[one] != ops.size[other])
    stages = np.abs(ops.stage[one] - ops.stage[other])
    are_neighbours = (np.minimum(ops.stage[one], ops.stage[other]) < 0) | (stages == 1)
    are_neighbours |= stages == ops.members[one] - 1
    fits = (ops.card[one] != ops.card[other]) & (ways <= 0) & ~sizes_differ & are_neighbours
    fits &= ops.end[other] - ops.end[one] <= _slack(ops, one, other)
    return one[fits], other[fits]


def _best_pairs(one: Ints, other: Ints, miss: Ints, count: int) -> tuple[Ints, Mask]:
    """The candidates that are the first choice of both their ops, and whether one of the two had no other."""
    both = np.append(one, other)
    choices = np.bincount(both)
    is_forced = np.minimum(choices[one], choices[other]) == 1
    place = np.argsort(np.lexsort((miss, ~is_forced)))
    first_choice = least(np.tile(place, 2), both, count)
    is_best = (first_choice[one] == place) & (first_choice[other] == place)
    best = np.flatnonzero(is_best)
    return best, is_forced[best]
