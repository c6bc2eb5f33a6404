"""Pair the cards' sends and receives, and say what that rests on."""

import numpy as np

from profetl.align.captures import Card
from profetl.align.clocks import Clocks
from profetl.align.groups import Groups
from profetl.align.ops import P2P, Ops
from profetl.ascend.sends import Sends, pair_sends
from profetl.columns.arrays import Ints, Positions
from profetl.columns.joins import combined_key
from profetl.diagnostics import Code, Diagnostics

BY_TIME = Code(
    "align.sends_by_time",
    "info",
    "A send does not name its peer. In a group not known to have just two members, it was paired with the op that ends "
    "with it.",
    "Nothing. If ranks of the group are absent, an op may have been paired with one that only happened to end with it.",
)
BY_ORDER = Code(
    "align.sends_by_order",
    "info",
    "In a group of two, the n-th send was paired with the n-th receive, although the two do not end together.",
    "Nothing, if both cards recorded the same steps.",
)
DOUBTFUL = Code(
    "align.sends_doubtful",
    "info",
    "A send or receive had several possible partners. It was paired with the one that ends closest to it.",
    "Nothing. Its `waited_ns` may be for the wrong peer. Profiler metadata that lists the pipeline groups narrows it.",
)
UNPAIRED = Code(
    "align.sends_unpaired",
    "info",
    "A send or receive has no partner on the other cards of its group, so whom it waited for is unknown.",
    "Profile the same steps on all ranks of the group.",
)


def match_sends(
    cards: list[Card], ops: Ops, match_group: Ints, clocks: Clocks, groups: Groups, diagnostics: Diagnostics
) -> Positions:
    """For each op, the op that stands for its transfer. It is -1 for all but paired sends and receives."""
    lanes = np.flatnonzero((ops.lane_style == P2P) & (match_group >= 0))
    card = ops.lane_card
    pipeline, members, stage = np.full((3, len(card)), -1)
    for at in lanes.tolist():
        name = ops.group_names[ops.lane_group[at]]
        pipeline[at], members[at], stage[at] = groups.place_of_sends(int(card[at]), name)
    group = combined_key(match_group, clocks.root[card], pipeline)  # only related clocks compare
    rows, lane = ops.rows_of(lanes[np.bincount(group)[group[lanes]] > 1])
    card = card[lane]
    sends = Sends(
        group=combined_key(group[lane]),
        members=members[lane],
        card=card,
        stage=stage[lane],
        direction=ops.direction[rows].astype(np.int64),
        size=ops.elements[rows].astype(np.int64),
        start=clocks.on_root(card, ops.start[rows]),
        end=clocks.on_root(card, ops.end[rows]),
        error=clocks.error[card],
    )
    paired = pair_sends(sends)
    has_partner = paired.leader >= 0
    for code, message, chosen in (
        (BY_TIME, "sends and receives were paired by when they end", has_partner & (sends.members != 2)),
        (BY_ORDER, "sends and receives were paired by their order alone", paired.by_order_alone),
        (DOUBTFUL, "sends and receives had several possible partners", paired.is_doubtful),
        (UNPAIRED, "sends and receives have no partner", ~has_partner),
    ):
        for at, count in zip(*np.unique(card[chosen], return_counts=True), strict=True):
            diagnostics.add(code(message, count=count, card=cards[at]["card"]))
    leader = np.full(len(ops.end), -1, np.int32)
    leader[rows[has_partner]] = rows[paired.leader[has_partner]]
    return leader
