"""What-ifs on computing time."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from profetl.analysis.replay.graph import Durations
from profetl.analysis.replay.model import Model, required_model
from profetl.analysis.replay.peers import Comparison, compare, over_peers
from profetl.analysis.replay.timeline import ABSENT_RANK, COMPUTING, TRANSFER
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Floats, Ints, Mask
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.segments import greatest, least, sums

_CHANCE_VARIANCE_RATIO = 4


class Evening:
    """A stage is a set of peers. A card outside a pipeline has one too, which is compared with no other."""

    def __init__(self, model: Model) -> None:
        self._model, self._stage = model, model.peers.of
        self._stages = int(self._stage.max()) + 1
        self._is_computing = model.timeline.kind == COMPUTING
        self.cards = compare(model.totals.computing, model.totals.is_comparable, self._stage, model.step_ns)
        # Per card: what makes a slow one like its peers.
        self._mended: Floats = np.where(
            self.cards.stands_out, _ratio(self.cards.usual, self.cards.usual + self.cards.excess), 1
        )

    def cards_like_peers(self) -> Durations:
        """What the peers spend longer in collectives that have no match is taken for a wait, which goes too."""
        model, cards, timeline = self._model, self.cards, self._model.timeline
        unmatched = model.is_unmatched & timeline.is_of(TRANSFER, ABSENT_RANK)
        own = model.grid(timeline.dur[unmatched], timeline.op[unmatched]).mean(axis=1).astype(np.int64)
        slow, stages = np.flatnonzero(cards.stands_out), self._stages
        on_slow, excess = least(own[slow], self._stage[slow], stages), cards.excess[slow]
        waited = np.clip(own - on_slow[self._stage], 0, greatest(excess, self._stage[slow], stages)[self._stage])
        shorter = model.scaled(unmatched, _ratio(own - waited, own)[:, None])
        return replace(shorter, pieces=shorter.pieces - self._excess())

    def _excess(self) -> Ints:
        """Of each piece. A slow card's excess lies in the kernels in whose time it exceeds its peers."""
        model, cards, timeline = self._model, self.cards, self._model.timeline
        piece = np.flatnonzero(
            self._is_computing & np.isin(self._stage, self._stage[cards.stands_out])[model.piece_card]
        )
        op, dur = timeline.op[piece], timeline.dur[piece]
        row = combined_key(model.ops.card[op], model.ops.name[op])  # one name on one card
        rows = int(row.max()) + 1
        card, name = (greatest(column[op], row, rows) for column in (model.ops.card, model.ops.name))
        own = sums(dur * model.is_comparable.ravel()[model.cell[op]], row, rows)
        own //= np.maximum(model.is_comparable.sum(axis=1), 1)[card]
        alike = combined_key(self._stage[card], name)
        over = np.where(np.bincount(alike)[alike] > 1, over_peers(own, alike).clip(0), own)
        share = np.minimum(cards.excess * cards.stands_out / np.maximum(sums(over, card, len(self._stage)), 1), 1)
        excess = np.zeros_like(timeline.dur)
        excess[piece] = dur * (share[card] * over / np.maximum(own, 1))[row]
        return excess

    @cached_property
    def stages(self) -> Comparison:
        """Each stage against the others of its pipeline, with its slow cards mended."""
        model = self._model
        count = self._by_stage(model.totals.is_comparable)
        mean = self._computing_by_stage(self._mended) // np.maximum(count, 1)
        return compare(mean, count > 0, self._pipeline, model.step_ns)

    def stages_evened(self) -> Durations:
        """Each stage takes an equal share of its pipeline's work. What runs once a step, as an optimiser, stays."""
        model, timeline = self._model, self._model.timeline
        runs = combined_key(model.cell, model.ops.name)
        is_once = self._is_computing & (np.bincount(runs)[runs] == 1)[timeline.op]
        whole, once = (
            sums(timeline.dur * part, model.piece_card, model.shape[0]) for part in (self._is_computing, is_once)
        )
        stays = 2 * once < whole  # or else there is one microbatch
        factor = 1 + (self._evening(self._mended) - 1) * _ratio(whole, whole - once * stays)
        return model.scaled(self._is_computing & ~(is_once & stays[model.piece_card]), factor.clip(0)[:, None])

    def ops_at_their_mean(self) -> Durations:
        """Among peers and over steps. A slow card stays as slow."""
        return replace(self._model.recorded, pieces=self._at_mean(self._mended))

    def all_even(self) -> Ints:
        """The pieces if the same work were spread evenly over cards, stages and steps."""
        model, same = self._model, np.ones(len(self._stage))
        own = model.computing.sum(axis=1)
        # The mean over ops does not reach a card without kernels.
        unseen = np.where(model.has_kernels, 1, _ratio(_means(own, self._stage)[self._stage], own))
        factor = (self._evening(same) * unseen)[model.piece_card]
        pieces = self._at_mean(same)
        return np.where(self._is_computing, pieces * factor, pieces).astype(np.int64)

    @cached_property
    def _pipeline(self) -> Ints:
        """Per stage: equal for those of one job's pipeline."""
        model = self._model
        job = np.where(model.peers.in_pipeline, model.graph.job, len(self._stage) + self._stage)
        return greatest(job, self._stage, self._stages)

    def _by_stage(self, grid: Ints | Mask) -> Ints:
        totals = np.zeros((self._stages, grid.shape[1]), np.int64)
        np.add.at(totals, self._stage, grid * self._model.totals.is_comparable)
        return totals

    def _computing_by_stage(self, mended: Floats) -> Ints:
        return self._by_stage((self._model.totals.computing * mended[:, None]).astype(np.int64))

    def _evening(self, mended: Floats) -> Floats:
        count = self._by_stage(self._model.totals.is_comparable).sum(axis=1)
        load = self._computing_by_stage(mended).sum(axis=1) / np.maximum(count, 1)
        pipeline = np.where(count > 0, self._pipeline, self._pipeline.max() + 1)
        return _ratio(_means(load, pipeline)[pipeline], load)[self._stage]

    def _at_mean(self, mended: Floats) -> Ints:
        timeline, ops = self._model.timeline, self._model.ops
        taken = sums(np.where(self._is_computing, timeline.dur, 0), timeline.op, len(ops.card))
        kernel, named, alike = self._alike
        fair, factor = taken[kernel] * mended[ops.card[kernel]], np.ones(len(taken))
        ran = taken[kernel] > 0
        of_name, of_place = _means(fair, named, ran)[named], _means(fair, alike, ran)[alike]
        # The places of one name are one op, as in each microbatch, unless they differ by more than chance.
        runs, places = np.bincount(named), np.bincount(greatest(named, alike, int(alike.max(initial=-1)) + 1))
        between = np.bincount(named, np.square(of_place - of_name)) / np.maximum(places - 1, 1)
        within = np.bincount(named, np.square(fair - of_place)) / np.maximum(runs - places, 1)
        factor[kernel] = _ratio(np.where((between < _CHANCE_VARIANCE_RATIO * within)[named], of_name, of_place), fair)
        return np.where(self._is_computing, timeline.dur * factor[timeline.op], timeline.dur).astype(np.int64)

    @cached_property
    def _alike(self) -> tuple[Ints, Ints, Ints]:
        """The kernels; a number for each name in a stage; and one for each place, the nth of that name in a step."""
        model, ops = self._model, self._model.ops
        kernel = np.flatnonzero(~ops.is_collective & model.is_comparable.ravel()[model.cell])
        names, name = np.unique(ops.name[kernel], return_inverse=True)
        named = np.unique(self._stage[ops.card[kernel]] * len(names) + name, return_inverse=True)[1]
        nth = occurrence(model.cell[kernel] * len(names) + name)
        return kernel, named, combined_key(named * len(kernel) + nth)


def evening_of(model: Model) -> Evening:
    return model.scope.once(_evening)


def _evening(scope: Scope) -> Evening:
    return Evening(required_model(scope))


def _means(values: Ints | Floats, segment: Ints, counts: Mask | None = None) -> Floats:
    means: Floats = np.bincount(segment, values) / np.maximum(np.bincount(segment, counts), 1)
    return means


def _ratio(wanted: Ints | Floats, actual: Ints | Floats) -> Floats:
    """1 where there is nothing to scale."""
    return np.where(actual > 0, wanted / np.where(actual > 0, actual, 1), 1)
