"""Which ops are one collective, and who arrived when. Once the clocks are known, time decides.

In each match group the longest lane leads. Every op of the other lanes takes the leading op that ends nearest to it,
if the two are alike and ran at the same time. What is left over goes into another round, under a new leader.

    card 0   a 10-50               c 200-240   d 300-330    leads the first round
    card 1   a 45-50   b 100-130   c 210-240                b is left over, and leads the second
    card 2   a 20-50   b 120-130

That gives three matches, a, b and c, since d has no partner. Card 1 came last to a, and card 0 waited 35 for it.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from profetl.align.captures import Card
from profetl.align.clocks import Clocks
from profetl.align.ops import P2P, SYMMETRIC, Ops
from profetl.columns.arrays import Ints, Mask, mask, nullable
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.keys import firsts, order_by
from profetl.columns.segments import greatest, least, nearest
from profetl.diagnostics import Code, Diagnostics

UNMATCHED = Code(
    "align.unmatched",
    "info",
    "A collective has no counterpart on the other cards of its group, so who arrived last is unknown.",
    "Nothing, if it is at the edge of the window. Otherwise profile the same steps on all cards.",
)
GROUP_ASSUMED = Code(
    "align.group_assumed",
    "info",
    "Matched collectives do not state their group. It was taken from the digits in their names, or else to be one.",
    "Keep `communication.json`, the db or the raw data, if the job has several groups.",
)

_ROUNDS = 4  # each finds the collectives that the lanes tried before it lack


@dataclass(frozen=True)
class Arrivals:
    """One row per matched op. Times are on the measured clock, whatever offsets are published."""

    op: Ints  # a row of `Ops`
    match: Ints  # from 0, over all captures
    matches: int
    start: Ints

    def first(self, values: Ints) -> Ints:
        """For each row, the least value in its match."""
        return least(values, self.match, self.matches)[self.match]

    def last(self, values: Ints) -> Ints:
        return greatest(values, self.match, self.matches)[self.match]


def find_arrivals(ops: Ops, match_group: Ints, clocks: Clocks, transfers: Ints) -> Arrivals:
    """`match_group` has a value per lane, as for `Pairing`. `transfers` is the result of `match_sends`."""
    is_usable = match_group >= 0
    match_group = combined_key(match_group, clocks.root[ops.card[ops.lane_first]])  # only related clocks compare
    lanes_in = np.bincount(match_group)[match_group]
    is_usable &= (ops.style[ops.lane_first] != P2P) & (lanes_in >= 2)

    start, end = clocks.on_root(ops.card, ops.start), clocks.on_root(ops.card, ops.end)
    # Each match group gets its own stretch of one axis, so that one search serves them all.
    room = 2**61 // (len(match_group) + 1)
    axis = match_group[ops.lane] * 2 * room + np.clip(end, -room // 2, room // 2)
    leader = transfers.copy()  # per op, the leading op of its match
    left = np.flatnonzero(is_usable[ops.lane])
    for _ in range(_ROUNDS):
        if not len(left):
            break
        is_leading = _in_longest_lane(ops.lane[left], match_group)
        leading, left = left[is_leading], left[~is_leading]
        leading = leading[np.argsort(axis[leading], kind="stable")]
        leader[leading] = leading

        found = leading[nearest(axis[left], axis[leading])]
        miss = np.abs(end[left] - end[found])
        slack = ops.tolerance(left, found) + clocks.error[ops.card[left]] + clocks.error[ops.card[found]]
        overlap = np.minimum(end[left], end[found]) - np.maximum(start[left], start[found])
        # Two long ops that merely touch are one after the other, unless a root lets them run apart.
        shorter = np.where(ops.style[left] == SYMMETRIC, np.minimum(ops.dur[left], ops.dur[found]), 0)
        ran_at_once = overlap + slack >= np.minimum(shorter, 2 * slack)
        fits = np.flatnonzero(ops.alike(left, found) & ran_at_once)
        fits = fits[_closest_claims(ops.lane[left[fits]], found[fits], miss[fits])]
        leader[left[fits]] = found[fits]
        left = np.delete(left, fits)

    # Number the matches of two ops or more, in order of time.
    leaders = np.flatnonzero(np.bincount(leader[leader >= 0], minlength=len(end)) >= 2)
    leaders = leaders[np.argsort(end[leaders], kind="stable")]
    number = np.full(len(end) + 1, -1)  # ops without a leader read the sentinel at the end
    number[leaders] = np.arange(len(leaders))
    match = number[leader]
    op = np.flatnonzero(match >= 0)
    op = op[order_by(ops.card[op], match[op])]
    return Arrivals(op, match[op], len(leaders), start[op])


def report_assumptions(
    arrivals: Arrivals, ops: Ops, collectives: pa.Table, cards: list[Card], diagnostics: Diagnostics
) -> None:
    is_matched = np.zeros(len(ops.end), np.bool_)
    is_matched[arrivals.op] = True
    lane_has_matches = np.isin(ops.lane, np.unique(ops.lane[arrivals.op]))
    states_no_group = mask(collectives["comm_group"].is_null())[ops.row]
    for code, message, chosen in (
        (UNMATCHED, "collectives have no counterpart", ~is_matched & lane_has_matches & (ops.style != P2P)),
        (GROUP_ASSUMED, "collectives were matched without their group's hash", is_matched & states_no_group),
    ):
        for at, count in zip(*np.unique(ops.card[chosen], return_counts=True), strict=True):
            diagnostics.add(code(message, count=count, card=cards[at]["card"]))


def _in_longest_lane(lane: Ints, match_group: Ints) -> Mask:
    """Given some ops' lanes: which of the ops are in the lane that has most of them in its match group."""
    lengths = np.bincount(lane, minlength=len(match_group))
    longest_first = np.lexsort((-lengths, match_group))
    return np.isin(lane, longest_first[firsts(match_group[longest_first])])


def _closest_claims(lane: Ints, partner: Ints, miss: Ints) -> Ints:
    """Of the ops of one lane that claim the same partner, the position of the closest. Such rivals are adjacent."""
    claim = np.cumsum(firsts(lane, partner)) - 1
    closest = np.flatnonzero(miss == least(miss, claim, len(miss))[claim])
    return closest[firsts(claim[closest])]  # the first, in a tie


def arrivals_table(arrivals: Arrivals, ops: Ops, collectives: pa.Table, cards: pa.Table, capture: Ints) -> pa.Table:
    """`capture` numbers each card's capture."""
    card = ops.card[arrivals.op]
    latest = arrivals.last(arrivals.start)
    last_card = arrivals.first(np.where(arrivals.start == latest, card, len(cards)))
    in_capture = occurrence(least(capture[card], arrivals.match, arrivals.matches))
    own = collectives.select(["card", "rank", "id", "comm_group", "step", "start_ns"]).take(ops.row[arrivals.op])
    return pa.table(
        {
            "card": own["card"],
            "rank": own["rank"],
            "collective_id": own["id"],
            "comm_group": own["comm_group"],
            "match": in_capture[arrivals.match],
            "step": own["step"],
            "arrival_ns": own["start_ns"],
            "lateness_ns": arrivals.start - arrivals.first(arrivals.start),
            "waited_ns": latest - arrivals.start,
            "last_card": cards["card"].take(nullable(last_card)),
            "last_rank": cards["rank"].take(nullable(last_card)),
        }
    )
