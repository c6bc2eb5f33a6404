"""Who the others wait for.

Arriving late is not enough: a card that waited for a slow one in one group arrives late in the next. The slow card is
the one that is late and has itself spent less time waiting than its peers.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.align.arrivals import Arrivals
from profetl.align.clocks import Clocks
from profetl.align.ops import P2P, SYMMETRIC, Ops
from profetl.align.peers import over_peers
from profetl.columns.arrays import Ints, Mask, combine_chunks, ints
from profetl.columns.joins import combined_key, lookup
from profetl.columns.segments import greatest, least, medians, sums

CAUSES = ("compute", "host", "link")
_MIN_SHARE = 0.03  # of the step time
_MIN_COST_NS = 200_000
_MIN_DEVIATIONS = 6  # median deviations among the peers
_STEP_BITS = 40
_FEWER_OPS, _SAME_COUNT, _SAME_OPS = range(3)  # how far a card's step can be compared with its peers'


class _Steps:
    """One row per card and step, to compare each card with its peers step by step.

    A collective that a card failed to record looks like time that it did not wait. So a step in which it or its peers
    lack some counts only as much as its sound steps typically do.
    """

    def __init__(self, card: Ints, step: Ints, op_type: Ints, peers: Ints) -> None:
        self.keys, self._row_of_op, count = np.unique(_key(card, step), return_inverse=True, return_counts=True)
        self._card, self._cards = self.keys >> _STEP_BITS, len(peers)
        self._peers = combined_key(peers[self._card], self.keys & (1 << _STEP_BITS) - 1)
        has_all_ops = count == greatest(count, self._peers, len(count))[self._peers]
        contents = self.of_ops((op_type + 2) ** 3)  # differs if each of two cards lacks another type
        has_match = (over_peers(-contents, self._peers) == 0) & (np.bincount(self._peers)[self._peers] > 1)
        self._trust = np.select([has_all_ops & has_match, has_all_ops], [_SAME_OPS, _SAME_COUNT], default=_FEWER_OPS)

    def of_ops(self, values: Ints) -> Ints:
        return sums(values, self._row_of_op, len(self.keys))

    def excess(self, values: Ints) -> Ints:
        """Per card, by how much its steps exceed those of its peers."""
        excess, card, cards = over_peers(values, self._peers), self._card, self._cards
        best = greatest(self._trust, card, cards)
        is_best = self._trust == best[card]
        typical = np.where(
            best > _FEWER_OPS, medians(excess[is_best], card[is_best], cards), least(excess, card, cards)
        )
        return sums(np.where(self._trust == _SAME_OPS, excess, typical[card]), card, cards)


def _key(card: Ints, step: Ints) -> Ints:
    key: Ints = card << _STEP_BITS | np.clip(step + 1, 0, (1 << _STEP_BITS) - 1)
    return key


class Waiting:
    """Each attribute has one value per card. `collectives` and `steps` are the tables, and `ids` the cards'."""

    def __init__(
        self,
        ops: Ops,
        arrivals: Arrivals,
        clocks: Clocks,
        peers: Ints,
        *,
        collectives: pa.Table,
        steps: pa.Table,
        ids: pa.Array,
    ) -> None:
        cards = len(peers)
        step, transit = ints(collectives["step"])[ops.row], ints(collectives["transit_ns"], 0)[ops.row]
        transit = np.where(ops.style == SYMMETRIC, transit, 0)
        late = self._arrive(ops, arrivals, transit, cards)
        # A card with nothing matched is its own only peer. Cards are compared step by step, so one that has no steps
        # is no peer of those that have.
        self.has_steps: Mask = sums(step >= 0, ops.card, cards) > 0
        peers = combined_key(peers, clocks.root, self.has_steps, np.where(self.matched > 0, -1, np.arange(cards)))
        self.is_judged = np.bincount(peers)[peers] > 1

        def on_all_peers(totals: Ints) -> Mask:
            return least(totals, peers, cards)[peers] > 0

        kept = (step >= 0) | _while_all_record(ops, clocks, peers)
        op_type = ints(combine_chunks(collectives["op_type"]).dictionary_encode().indices)[ops.row]
        by_step = _Steps(ops.card[kept], step[kept], op_type[kept], peers)
        transit = np.where(on_all_peers(sums(transit, ops.card, cards))[ops.card], transit, 0)
        spared = by_step.excess(-by_step.of_ops((ops.dur - transit)[kept]))
        self.cost = np.maximum(np.minimum(spared, late), 0)

        card, computing = ints(pc.index_in(steps["card"], ids)), ints(steps["computing_ns"], 0)
        time = computing + ints(steps["exposed_communication_ns"], 0) + ints(steps["free_ns"], 0)
        time = sums(np.where(computing > 0, time, 0), card, cards)
        span = greatest(ops.end, ops.card, cards) - least(ops.start, ops.card, cards)
        self.step_time = np.maximum(np.where(time > 0, time, span), 1)
        threshold = np.maximum(_MIN_SHARE * self.step_time, _MIN_DEVIATIONS * _usual_spread(spared, peers))
        self.is_straggler: Mask = self.is_judged & (self.cost > np.maximum(threshold, _MIN_COST_NS))

        row = lookup(_key(card, ints(steps["step"])), by_step.keys)
        compute = np.maximum(by_step.excess(sums(computing[row >= 0], row[row >= 0], len(by_step.keys))), 0)
        link = np.maximum(by_step.excess(by_step.of_ops(transit[kept])), 0)
        self._cause = np.stack([compute, spared - compute - link, link]).argmax(axis=0)
        self._has_figures = on_all_peers(time)

    def cause(self, card: int) -> str | None:
        """Without step figures, computing and idling cannot be told apart."""
        cause = CAUSES[int(self._cause[card])]
        return cause if cause == "link" or self._has_figures[card] else None

    def _arrive(self, ops: Ops, arrivals: Arrivals, transit: Ints, cards: int) -> Ints:
        """Returns each card's total lateness. A slow link holds the others up just as a late start does."""
        op = arrivals.op

        def total(values: Ints | Mask) -> Ints:
            return sums(np.where(ops.style[op] == P2P, 0, values), ops.card[op], cards)

        fastest = arrivals.first(transit[op])
        ready = arrivals.start + np.where(fastest > 0, transit[op] - fastest, 0)
        waited, late = arrivals.last(ready) - ready, ready - arrivals.first(ready)
        self.matched, self.waited = total(np.ones(len(op), np.int64)), total(waited)
        self.times_last = total((waited == 0) & (late > 0))
        return total(late)


def _while_all_record(ops: Ops, clocks: Clocks, peers: Ints) -> Mask:
    """The ops between the latest first one and the earliest last one among the card's peers."""
    cards, end, every = len(peers), clocks.on_root(ops.card, ops.end), np.arange(len(ops.end))
    opens = greatest(least(end, ops.card, cards), peers, cards)[peers][ops.card]
    closes = least(greatest(end, ops.card, cards), peers, cards)[peers][ops.card]
    slack = ops.tolerance(every, every)
    return (end >= opens - slack) & (end <= closes + slack)


def _usual_spread(spared: Ints, peers: Ints) -> Ints:
    """The median deviation in the half of the peers that waits longest, which holds no slow card. 0 among few."""
    cards = len(peers)
    is_fast = spared <= medians(spared, peers, cards)[peers]
    fast, values = peers[is_fast], spared[is_fast]
    spread = medians(np.abs(values - medians(values, fast, cards)[fast]), fast, cards)
    return np.where(np.bincount(peers)[peers] >= 4, spread[peers], 0)
