"""Which ops are one collective, and who arrived when. Once the clocks are known, time decides."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from profetl.align.clocks import Clocks
from profetl.align.ops import P2P, Ops
from profetl.columns.arrays import Ints, nullable
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.segments import edges, greatest, least, nearest

_ROUNDS = 4  # each finds the collectives that the lanes tried before it lack


@dataclass(frozen=True)
class Arrivals:
    """One row per matched op. Times are on the measured clock, whatever offsets are published."""

    op: Ints
    match: Ints  # from 0, over all captures
    matches: int
    start: Ints

    def first(self, values: Ints) -> Ints:
        """For each row, the least value in its match."""
        return least(values, self.match, self.matches)[self.match]

    def last(self, values: Ints) -> Ints:
        return greatest(values, self.match, self.matches)[self.match]


def find_arrivals(ops: Ops, match_group: Ints, clocks: Clocks) -> Arrivals:
    """`circle` is per lane, as for `Pairing`."""
    lane_card = ops.card[ops.lane_first]
    is_usable = match_group >= 0
    match_group = combined_key(match_group, clocks.root[lane_card])
    lanes_in = np.bincount(match_group)[match_group]
    # Among more than two cards, nothing says whom a send is for.
    is_usable &= np.where(ops.style[ops.lane_first] == P2P, lanes_in == 2, lanes_in >= 2)

    start, end = clocks.on_root(ops.card, ops.start), clocks.on_root(ops.card, ops.end)
    room = 2**61 // (len(match_group) + 1)
    axis = match_group[ops.lane] * 2 * room + np.clip(end, -room // 2, room // 2)  # the circles one after the other
    leader = np.full(len(end), -1)
    left = np.flatnonzero(is_usable[ops.lane])
    for _ in range(_ROUNDS):
        if not len(left):
            break
        lengths = np.bincount(ops.lane[left], minlength=len(match_group))
        order = np.lexsort((-lengths, match_group))
        is_leading = np.isin(ops.lane[left], order[edges(match_group[order])[:-1]])
        leading, left = left[is_leading], left[~is_leading]
        leading = leading[np.argsort(axis[leading], kind="stable")]
        leader[leading] = leading

        found = leading[nearest(axis[left], axis[leading])]
        miss = np.abs(end[left] - end[found])
        slack = ops.tolerance(left, found) + clocks.error[ops.card[left]] + clocks.error[ops.card[found]]
        ran_at_once = np.maximum(start[left], start[found]) <= np.minimum(end[left], end[found]) + slack
        fits = np.flatnonzero(ops.alike(left, found) & np.where(ops.style[left] == P2P, miss <= slack, ran_at_once))
        # Ops of one lane that want the same partner are adjacent. The closest gets it.
        wish = np.cumsum(np.diff(ops.lane[left[fits]] << 31 | found[fits], prepend=-1) != 0) - 1
        closest = miss[fits] == least(miss[fits], wish, len(fits))[wish]
        fits = fits[closest][edges(wish[closest])[:-1]]
        leader[left[fits]] = found[fits]
        left = np.delete(left, fits)

    leaders = np.flatnonzero(np.bincount(leader[leader >= 0], minlength=len(end)) >= 2)
    leaders = leaders[np.argsort(end[leaders], kind="stable")]
    number = np.full(len(end) + 1, -1)
    number[leaders] = np.arange(len(leaders))
    op = np.flatnonzero(number[leader] >= 0)
    op = op[np.argsort(ops.card[op] << 31 | number[leader[op]], kind="stable")]
    return Arrivals(op, number[leader[op]], len(leaders), start[op])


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
