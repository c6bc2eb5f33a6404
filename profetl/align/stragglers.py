"""Who the others wait for.

Arriving late is not enough: a card that waited for a slow one in one group arrives late in the next. The slow card is
the one that is late and has itself waited less than its peers, the cards that do the same work.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.align.arrivals import Arrivals
from profetl.align.captures import CardRow
from profetl.align.clocks import Clocks
from profetl.align.groups import Groups
from profetl.align.offsets import called
from profetl.align.ops import P2P, SYMMETRIC, Ops
from profetl.align.segments import components, edges, greatest, least, medians, sums
from profetl.columns.arrays import Ints, Mask, ints
from profetl.columns.joins import combined_key

_MIN_SHARE = 0.03  # of the step time
_MIN_COST_NS = 200_000
_MIN_DEVIATIONS = 6  # in median deviations of the peers' waiting
_CAUSES = {"compute": "it computes for longer", "host": "its host leaves it idle", "link": "its transfers are slower"}


def find_peers(cards: list[CardRow], ops: Ops, circle: Ints, groups: Groups) -> Ints:
    """Equal for cards that share groups within one pipeline stage. Stages wait for each other by design."""
    lanes = ops.lane_first[circle >= 0]
    card, count = ops.card[lanes], len(cards)
    capture = np.unique([row["capture"] for row in cards], return_inverse=True)[1]
    group = combined_key(capture[card], ops.group[lanes])
    stage, is_pipe = np.full(count, -1), np.zeros(len(lanes), np.bool_)
    for lane in np.flatnonzero(ops.style[lanes] == P2P).tolist():
        at = int(card[lane])
        known = groups.find(at, ops.group_names[ops.group[lanes[lane]]])
        is_pipe[lane] = cards[at]["pp_size"] != 1 and not (known and "cp" in (known.kind or ""))
        if known and known.kind == "pp" and (place := known.places.get(at)) is not None:
            stage[at] = place
    members = np.unique(group * count + card)
    size = np.bincount(members // count, minlength=len(lanes))
    # Sends in the group of all cards do not say who is in one pipeline.
    joins = is_pipe & (size[group] < np.bincount(capture)[capture[card]])
    pipeline = components(count + len(lanes), card[joins], count + group[joins])[members % count]
    pipelines_in = np.bincount(np.unique(members // count * count + pipeline) // count, minlength=len(lanes))
    within_stage = (pipelines_in == size)[group] & ~np.isin(group, group[is_pipe])
    return combined_key(components(count + len(lanes), card[within_stage], count + group[within_stage])[:count], stage)


class Waiting:
    """Each card's waiting against its peers', over the time that all of them recorded."""

    def __init__(
        self, ops: Ops, arrivals: Arrivals, clocks: Clocks, peers: Ints, transit: Ints, steps: dict[str, Ints]
    ) -> None:
        cards = len(peers)
        is_collective = ops.style[arrivals.op] != P2P
        self.matched = np.bincount(ops.card[arrivals.op[is_collective]], minlength=cards)
        # A card with nothing matched is its own only peer.
        self._peers = peers = combined_key(peers, clocks.root, np.where(self.matched > 0, -1, np.arange(cards)))
        self.is_judged = np.bincount(peers)[peers] > 1

        end = clocks.on_root(ops.card, ops.end)
        opens = greatest(least(end, ops.card, cards), peers, cards)[peers]
        closes = least(greatest(end, ops.card, cards), peers, cards)[peers]
        slack = ops.tolerance(np.arange(len(end)), np.arange(len(end)))
        is_shared = (end >= opens[ops.card] - slack) & (end <= closes[ops.card] + slack)

        # A slow link holds the others up inside the collective, just as a late start does before it.
        op, card = arrivals.op, ops.card[arrivals.op]
        fastest = arrivals.first(transit[op])
        slower = np.where((fastest > 0) & (ops.style[op] == SYMMETRIC), transit[op] - fastest, 0)
        ready = arrivals.start + slower
        waited = arrivals.last(ready) - ready

        def total(values: Ints) -> Ints:
            return sums(values * (is_collective & is_shared[op]), card, cards)

        self.waited = total(waited)
        in_pipe = sums(ops.dur * (is_shared & (ops.style == P2P)), ops.card, cards)
        spared = -self._over_peers(self.waited + in_pipe, high=True)
        self.cost = np.maximum(np.minimum(spared, total(ready - arrivals.first(ready))), 0)
        self.times_last = total(((waited == 0) & (ready > arrivals.first(ready))).astype(np.int64))

        span = greatest(ops.end, ops.card, cards) - least(ops.start, ops.card, cards)
        self.step_time = np.maximum(np.where(steps["time"] > 0, steps["time"], span), 1)
        usual = np.where(np.bincount(peers)[peers] >= 4, self._spread(self.waited + in_pipe), 0)
        threshold = np.maximum(np.maximum(_MIN_SHARE * self.step_time, _MIN_COST_NS), _MIN_DEVIATIONS * usual)
        self.is_straggler: Mask = self.is_judged & (self.cost > threshold)

        # Steps that only some peers recorded must not count as longer computing.
        computing = steps["computing"] * least(steps["count"], peers, cards)[peers] // np.maximum(steps["count"], 1)
        compute = self._over_peers(computing)
        link = np.maximum(self._over_peers(total(slower)), self._over_peers(total(ops.dur[op] - waited)))
        self._shares = np.stack([compute, self.cost - np.maximum(compute, 0) - np.maximum(link, 0), link])
        self._has_steps = least(steps["computing"], peers, cards)[peers] > 0

    def cause(self, card: int) -> str | None:
        cause = list(_CAUSES)[int(self._shares[:, card].argmax())]
        return cause if cause == "link" or self._has_steps[card] else None

    def _over_peers(self, values: Ints, *, high: bool = False) -> Ints:
        """Each value less the median of the card's peers. Of two middle ones, the lower counts, or the higher."""
        if high:
            return -self._over_peers(-values)
        order = np.lexsort((values, self._peers))
        bounds = edges(self._peers[order])
        first, size = np.repeat(bounds[:-1], np.diff(bounds)), np.repeat(np.diff(bounds), np.diff(bounds))
        middle = first + np.maximum(size - 2, 0) // 2
        middle += (np.arange(len(order)) <= middle) & (size > 1)  # step over the card itself
        excess = np.empty_like(values)
        excess[order] = values[order] - values[order][middle]
        return excess

    def _spread(self, values: Ints) -> Ints:
        """The median deviation among the half of the peers that waits longest, which holds no slow card."""
        count = len(values)
        above = values - medians(values, self._peers, count)[self._peers]
        peers, upper = self._peers[above >= 0], values[above >= 0]
        return medians(np.abs(upper - medians(upper, peers, count)[peers]), peers, count)[self._peers]


def step_totals(steps: pa.Table, cards: pa.Array) -> dict[str, Ints]:
    steps = steps.filter(steps["computing_ns"].is_valid())
    card, computing = ints(pc.index_in(steps["card"], cards)), ints(steps["computing_ns"])
    time = computing + ints(steps["exposed_communication_ns"], 0) + ints(steps["free_ns"], 0)
    figures = {"computing": computing, "time": time, "count": np.ones(len(card), np.int64)}
    return {name: sums(values, card, len(cards)) for name, values in figures.items()}


def stragglers_table(cards: list[CardRow], waiting: Waiting, expected: dict[str, int | None]) -> pa.Table:
    """A verdict on every card of a capture that has several, or should have."""
    captures = defaultdict(list)
    for at, card in enumerate(cards):
        if card["form"] not in ("operator", "horizon"):
            captures[card["capture"]].append(at)
    rows = []
    for capture, members in captures.items():
        if (size := max(expected[capture] or 0, len(members))) < 2:
            continue
        judged = int(waiting.is_judged[members].sum())
        scope = f" among the cards present ({judged} of {size})" if judged < size else ""
        slowest = max(members, key=lambda at: (waiting.is_straggler[at], waiting.cost[at]))
        otherwise = f"not a straggler; the slowest{scope} is {called(cards[slowest])}"
        otherwise = otherwise if waiting.is_straggler[slowest] else f"no straggler{scope}"
        for at in members:
            rows.append({"card": cards[at]["card"], "rank": cards[at]["rank"]})
            rows[-1] |= _verdict(waiting, at, called(cards[at]), scope, otherwise)
    return pa.Table.from_pylist(rows, schema.table("stragglers").arrow)


def _verdict(waiting: Waiting, at: int, name: str, scope: str, otherwise: str) -> dict[str, Any]:
    if not waiting.is_judged[at]:
        lacking = (
            "no other card of its pipeline stage is present" if waiting.matched[at] else "it has no matched collective"
        )
        return {"verdict": f"not judged: {lacking}"}
    row = {"waited_ns": int(waiting.waited[at]), "times_last": int(waiting.times_last[at])}
    if not waiting.is_straggler[at]:
        return row | {"is_straggler": False, "cost_ns": 0, "cost_ratio": 0.0, "verdict": otherwise}
    cost, cause = int(waiting.cost[at]), waiting.cause(at)
    share = cost / int(waiting.step_time[at])
    verdict = f"{name} is a straggler{scope}: the others wait {cost / 1e6:,.1f} ms for it, {share:.0%} of the step time"
    verdict += f", because {_CAUSES[cause]}" if cause else ""
    return row | {"is_straggler": True, "cost_ns": cost, "cost_ratio": share, "cause": cause, "verdict": verdict}
