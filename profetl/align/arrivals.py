"""Which ops are one collective, and who arrived when. Once the clocks are known, time decides.

In each match group the longest lane leads. Every op of the other lanes takes the leading op that ends nearest to it,
if the two are alike and ran at the same time. What is left over goes into another round, under a new leader.

    card 0   a 10-50               c 200-240   d 300-330    leads the first round
    card 1   a 45-50   b 100-130   c 210-240                b is left over, and leads the second
    card 2   a 20-50   b 120-130

That gives three matches, a, b and c, since d has no partner. Card 1 came last to a, and card 0 waited 35 for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from profetl import resources
from profetl.align.captures import Card
from profetl.align.clocks import Clocks
from profetl.align.ops import P2P, SYMMETRIC, Ops
from profetl.columns.arrays import Ints, Positions, nullable, row_slices
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.keys import firsts, order_by
from profetl.columns.segments import edges, edges_by_size, least, nearest, sums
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
    match: Positions  # of each op: from 0, over all captures; -1 if it has none
    matches: int


def find_arrivals(ops: Ops, match_group: Ints, clocks: Clocks, transfers: Positions) -> Arrivals:
    """`match_group` has a value per lane, as for `Pairing`. `transfers`, from `match_sends`, is overwritten."""
    is_usable = match_group >= 0
    match_group = combined_key(match_group, clocks.root[ops.lane_card])  # only related clocks compare
    is_usable &= (ops.lane_style != P2P) & (np.bincount(match_group)[match_group] >= 2)

    leader = transfers  # per op, the leading op of its match
    for _ in range(_ROUNDS):
        left = ops.count_by_lane(leader < 0) * is_usable
        longest_first = np.lexsort((-left, match_group))
        if not len(lanes := longest_first[left[longest_first] > 0]):
            break
        is_leading = firsts(match_group[lanes])
        _follow_leaders(ops, clocks, match_group, lanes[is_leading], lanes[~is_leading], leader)

    # Number the matches of two ops or more, in order of time.
    is_followed = np.zeros(len(leader) + 1, np.bool_)  # ops without a leader go to the sentinel at the end
    for part in row_slices(len(leader)):
        is_followed[leader[part][leader[part] != np.arange(part.start, part.stop)]] = True
    leaders = np.flatnonzero(is_followed[:-1])
    card = ops.lane_card[np.searchsorted(ops.lane_edges, leaders, side="right") - 1]
    leaders = leaders[np.argsort(clocks.on_root(card, ops.end[leaders]), kind="stable")]
    number = np.full(len(leader) + 1, -1, np.int32)
    number[leaders] = np.arange(len(leaders))
    for part in row_slices(len(leader)):
        leader[part] = number[leader[part]]
    return Arrivals(leader, len(leaders))


def _follow_leaders(
    ops: Ops, clocks: Clocks, match_group: Ints, leading: Ints, others: Ints, leader: Positions
) -> None:
    """One round, on the ops that have no `leader` yet. Both kinds of lanes are in order of their match groups."""
    room = 2**61 // (len(match_group) + 1)

    def left_in(lanes: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints]:
        """The ops, with their lanes, their times on the measured clock, and their ends on one axis for all groups."""
        rows, lane = ops.rows_of(lanes)
        rows, lane = rows[is_left := leader[rows] < 0], lane[is_left]
        start, end = (clocks.on_root(ops.lane_card[lane], times[rows]) for times in (ops.start, ops.end))
        return rows, lane, start, end, match_group[lane] * 2 * room + np.clip(end, -room // 2, room // 2)

    for run in ops.batches(others):
        ours, lane, start, end, axis = left_in(others[run])
        theirs = left_in(leading[np.isin(match_group[leading], match_group[others[run]])])
        order = np.argsort(theirs[-1], kind="stable")
        found, found_lane, found_start, found_end, _ = _taken(theirs, order[nearest(axis, theirs[-1][order])])
        error = clocks.error[ops.lane_card]
        slack = ops.tolerance(ours, found) + error[lane] + error[found_lane]
        overlap = np.minimum(end, found_end) - np.maximum(start, found_start)
        # Two long ops that merely touch are one after the other, unless a root lets them run apart.
        shorter = np.where(ops.style[ours] == SYMMETRIC, np.minimum(ops.dur(ours), ops.dur(found)), 0)
        ran_at_once = overlap + slack >= np.minimum(shorter, 2 * slack)
        fits = np.flatnonzero(ops.alike(ours, found) & ran_at_once)
        fits = fits[_closest_claims(lane[fits], found[fits], np.abs(end - found_end)[fits])]
        leader[ours[fits]] = found[fits]
    for run in ops.batches(leading):
        rows = ops.rows_of(leading[run])[0]
        leader[rows] = np.where(leader[rows] < 0, rows, leader[rows])


def report_assumptions(arrivals: Arrivals, ops: Ops, cards: list[Card], diagnostics: Diagnostics) -> None:
    is_matched = arrivals.match >= 0
    matched = ops.count_by_lane(is_matched)
    unmatched = (ops.lane_length - matched) * (matched > 0) * (ops.lane_style != P2P)
    assumed = ops.count_by_lane(is_matched & (ops.states_group == 0))
    for code, message, by_lane in (
        (UNMATCHED, "collectives have no counterpart", unmatched),
        (GROUP_ASSUMED, "collectives were matched without their group's hash", assumed),
    ):
        count = sums(by_lane, ops.lane_card, len(cards))
        for at in np.flatnonzero(count):
            diagnostics.add(code(message, count=count[at], card=cards[at]["card"]))


def _closest_claims(lane: Ints, partner: Ints, miss: Ints) -> Ints:
    """Of the ops of one lane that claim the same partner, the position of the closest. Such rivals are adjacent."""
    claim = np.cumsum(firsts(lane, partner)) - 1
    closest = np.flatnonzero(miss == least(miss, claim, len(miss))[claim])
    return closest[firsts(claim[closest])]  # the first, in a tie


def arrival_rows(arrivals: Arrivals, ops: Ops, clocks: Clocks, cards: pa.Table, capture: Ints) -> Iterator[pa.Table]:
    """`collective_arrivals`, a few cards at a time and by capture, which `capture` numbers for each card."""
    lanes = np.argsort(capture[ops.lane_card], kind="stable")
    card_edges = edges(ops.lane_card[lanes])
    sizes = np.diff(np.append(0, np.cumsum(ops.lane_length[lanes]))[card_edges])
    bounds = card_edges[edges_by_size(sizes, resources.current().batch_rows)].tolist()

    def matched() -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
        """The ops, with their lanes, their matches, and their starts on the measured clock."""
        for first, end in pairwise(bounds):
            rows, lane = ops.rows_of(lanes[first:end])
            rows, lane = rows[is_matched := arrivals.match[rows] >= 0], lane[is_matched]
            yield (
                rows,
                lane,
                arrivals.match[rows].astype(np.int64),
                clocks.on_root(ops.lane_card[lane], ops.start[rows]),
            )

    earliest, latest, last_card = (np.full(arrivals.matches, value) for value in (2**62, -(2**62), len(cards)))
    for _, _, match, start in matched():
        np.minimum.at(earliest, match, start)
        np.maximum.at(latest, match, start)
    for _, lane, match, start in matched():
        np.minimum.at(last_card, match[is_last := start == latest[match]], ops.lane_card[lane[is_last]])
    in_capture, names = occurrence(capture[last_card]), pa.array(ops.group_names, pa.string())

    for unordered in matched():
        card = ops.lane_card[unordered[1]]
        rows, lane, match, start = _taken(unordered, order_by(capture[card], card, unordered[2]))
        own, last = (cards.select(["card", "rank"]).take(at) for at in (ops.lane_card[lane], last_card[match]))
        yield pa.table(
            {
                "card": own["card"],
                "rank": own["rank"],
                "collective_id": nullable(ops.id[rows].astype(np.int64)),
                "comm_group": names.take(nullable(np.where(ops.states_group[rows], ops.lane_group[lane], -1))),
                "match": in_capture[match],
                "step": nullable(ops.step[rows].astype(np.int64)),
                "arrival_ns": ops.start[rows],
                "lateness_ns": start - earliest[match],
                "waited_ns": latest[match] - start,
                "last_card": last["card"],
                "last_rank": last["rank"],
            }
        )


def _taken(columns: tuple[Ints, ...], rows: Ints | Positions) -> list[Ints]:
    return [column[rows] for column in columns]
