"""The model of one scope, and what a change to it would save."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from profetl import limits, resources
from profetl.analysis.replay.chunks import ChunkScope, opened_chunk, plan_chunks
from profetl.analysis.replay.collectives import NO_MATCH, Collectives, read_collectives
from profetl.analysis.replay.graph import Durations, Graph
from profetl.analysis.replay.ops import NO_STEP, Handover, Ops, columns, on_one_axis, read_ops
from profetl.analysis.replay.pacing import find_pacing
from profetl.analysis.replay.peers import Peers, find_peers
from profetl.analysis.replay.spans import spans_of
from profetl.analysis.replay.timeline import COMPUTING, DISPATCH, HOST, IDLE, KINDS, STALL, cut
from profetl.analysis.replay.totals import Totals, comparable, stated
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Floats, Ints, Mask
from profetl.columns.keys import firsts
from profetl.columns.segments import greatest, least, spread_out, sums
from profetl.columns.threads import thread_pool

T = TypeVar("T")

_GROUPS_WITHIN_A_STAGE = """
    SELECT card, (hash(comm_group) >> 1)::BIGINT AS group FROM comm_groups
    WHERE regexp_matches(kind, '(^|[_-])(dp|tp|cp|ep|exp)($|[_-])') AND kind NOT LIKE '%pp%'"""
_LONGEST_STEP = "SELECT max(computing_ns + coalesce(exposed_communication_ns, 0) + free_ns) AS ns FROM steps"
_COPIES = "SELECT * FROM tasks WHERE task_type ILIKE 'memcpy%'"


class Extent(NamedTuple):
    """What one model covers."""

    name: str
    steps: list[int]
    total_ns: int
    is_rough: bool  # cards wait for one another across its edges


class Model:
    """A grid has a row per card and a column per step, and a cell is one place in it."""

    def __init__(self, scope: Scope, ops: Ops, collectives: Collectives) -> None:
        self.scope, self.ops, self.collectives = scope, ops, collectives
        self._chunk = chunk = scope if isinstance(scope, ChunkScope) else None
        self.is_whole = chunk is None
        self.is_cut = chunk is not None and chunk.chunk.parts > 1  # it has only part of a step
        self.is_resumed = chunk is not None and chunk.handover is not None
        self.has_whole_steps = not (self.is_cut or scope.selection.time_ns)
        counted_until, on_axis = _counted_until(ops, len(scope.cards), chunk.handover if chunk else None)
        self.timeline = cut(ops, collectives, spans_of(scope, ops, _COPIES), on_axis)
        # With no other card to wait for, no change but one to the gaps themselves moves the device against its host.
        pacing = find_pacing(scope, ops, self.timeline) if (collectives.match >= 0).any() else None
        self.graph = Graph(ops, collectives, self.timeline, pacing, len(scope.cards))
        steps = np.unique(ops.step[firsts(ops.step)])
        self.steps = steps[steps != NO_STEP] if len(steps) > 1 else steps
        self.path, self._origin = self._walk_back()
        if self.is_resumed:
            is_new = self.timeline.start[self.path] >= counted_until[ops.card[self.timeline.op[self.path]]]
            self.path, self._origin = self.path[is_new], self._origin + int(self.timeline.dur[self.path[~is_new]].sum())
        self.total_ns = int(self.timeline.dur[self.path].sum())
        self.step_ns = self.total_ns // len(self.steps)

    @property
    def extent(self) -> Extent:
        name = self._chunk.chunk.name if self._chunk else "the capture"
        return Extent(name, self.steps.tolist(), self.total_ns, is_rough=self.is_cut and self.shape[0] > 1)

    @property
    def handover(self) -> Handover:
        graph = self.graph
        end, job = self.timeline.start[graph.last_piece], graph.job[graph.cards]
        ahead = greatest(graph.finishes, job, len(graph.job))[job] - graph.finishes
        return Handover(graph.cards, end, end + ahead, int(self.steps[-1]))

    @cached_property
    def recorded(self) -> Durations:
        """An absent stage waits for the ones present in turn, so only other absent ranks keep their own pace."""
        return replace(self.graph.recorded, absent_keep_pace=self.undue_waits)

    @cached_property
    def undue_waits(self) -> Mask:
        """The collectives that waited for an absent rank, other than between pipeline stages, which wait by design."""
        collectives = self.collectives
        waits: Mask = collectives.absent_wait > collectives.waited
        if waits.any() and (is_due := self.peers.in_pipeline[self.ops.card[collectives.op]]).any():
            waits &= ~is_due | np.isin(collectives.group, columns(self.scope, _GROUPS_WITHIN_A_STAGE)["group"])
        return waits

    def saving_by_totals(self, excess: int) -> int:
        """Where only part of a step is replayed: that part's share of what a card takes longer in the whole step."""
        whole = self.scope.row(f"{_LONGEST_STEP} WHERE coalesce(step, {NO_STEP}) = {self.steps[0]}")["ns"]
        return excess * self.step_ns // whole if whole else 0

    def saving(self, changed: Durations) -> int:
        """Of one step. A gap that nothing explains may be a wait for something unseen, so neither replay has it."""
        return self._explained_step - self.replayed_step(self.without(changed, IDLE, STALL))

    def saving_of_gaps(self, changed: Durations) -> int:
        """The same for a change to the gaps themselves. Both replays keep those that the host may have caused."""
        return self._recorded_step - self.replayed_step(self.without(changed, STALL))

    def without(self, durations: Durations, *kinds: int) -> Durations:
        return replace(durations, pieces=np.where(self.timeline.is_of(*kinds), 0, durations.pieces))

    def replayed_step(self, durations: Durations) -> int:
        """Counted as the real step is, from the start of the card on which the path begins."""
        return (self.graph.replay(durations) - self._origin) // len(self.steps)

    def scaled(self, pieces: Mask, factor: Floats) -> Durations:
        """The recorded durations, with those of some pieces multiplied by their cell's factor in a grid."""
        dur = self.timeline.dur
        factors = np.broadcast_to(factor, self.shape).ravel()[self.cell[self.timeline.op]]
        return replace(self.recorded, pieces=np.where(pieces, dur * factors, dur).astype(np.int64))

    def collective_of(self, op: Ints) -> Ints:
        row: Ints = self.ops.is_collective.cumsum()[op] - 1
        return row

    def on_path(self, pieces: Mask) -> Ints:
        return self.path[pieces[self.path]]

    def share_of_path(self, pieces: Mask) -> float:
        return int(self.timeline.dur[self.on_path(pieces)].sum()) / self.total_ns

    @cached_property
    def path_by_kind(self) -> Ints:
        """The path's time in each of `KINDS`."""
        return sums(self.timeline.dur[self.path], self.timeline.kind[self.path].astype(np.int64), len(KINDS))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scope.cards), len(self.steps)

    @cached_property
    def cell(self) -> Ints:
        """Of each op."""
        return self.ops.card * len(self.steps) + np.searchsorted(self.steps, self.ops.step)

    def grid(self, values: Ints | Mask, op: Ints) -> Ints:
        """The sums of some ops' values."""
        return sums(values, self.cell[op], self.shape[0] * self.shape[1]).reshape(self.shape)

    @cached_property
    def piece_card(self) -> Ints:
        return self.ops.card[self.timeline.op]

    @cached_property
    def is_unmatched(self) -> Mask:
        """Of each piece: whether it belongs to a collective that no other card has."""
        is_unmatched = np.zeros_like(self.ops.is_collective)
        is_unmatched[self.collectives.op] = self.collectives.match == NO_MATCH
        return is_unmatched[self.timeline.op]

    @cached_property
    def peers(self) -> Peers:
        # Part of a step may end before the replicas meet.
        job = np.zeros_like(self.graph.job) if self.is_cut else self.graph.job
        return find_peers(self.scope, self.ops, self.collectives, job)

    @cached_property
    def has_kernels(self) -> Mask:
        """Of each card."""
        return sums(self.ops.is_kernel, self.ops.card, self.shape[0]) > 0

    @cached_property
    def computing(self) -> Ints:
        """A grid, as are `idle` and `is_comparable`."""
        return self._time_in(self.timeline.kind == COMPUTING, "computing_ns")

    @cached_property
    def idle(self) -> Ints:
        return self._time_in(self.timeline.is_of(HOST, DISPATCH, IDLE), "free_ns")

    @cached_property
    def is_comparable(self) -> Mask:
        if self._chunk:
            column = np.searchsorted(self._chunk.plan.steps, self.steps)
            return self.totals.is_comparable[:, column] & (self.computing > 0)
        op = self.collectives.op
        count = self.grid(self.ops.is_collective[op], op)
        return comparable(self.computing, count, self.peers.of) & ~self.is_stepless[:, None]

    @cached_property
    def totals(self) -> Totals:
        """Of all the capture's steps, since a chunk may have too few to tell a slow card from chance."""
        if not self._chunk:
            return Totals(self.computing, self.idle, self.is_comparable)
        plan = self._chunk.plan
        return Totals(plan.computing, plan.idle, comparable(plan.computing, plan.collectives, self.peers.of))

    @cached_property
    def has_comparison(self) -> Mask:
        """Whether a card and one of its peers have a comparable step in common."""
        is_comparable = self.totals.is_comparable
        cards = np.zeros(is_comparable.shape, np.int64)
        np.add.at(cards, self.peers.of, is_comparable)
        return np.asarray((is_comparable & (cards[self.peers.of] > 1)).any(axis=1))

    @cached_property
    def is_stepless(self) -> Mask:
        """The cards without steps among others that have them."""
        has_others = bool(self.steps[0] != NO_STEP)
        return (sums(self.ops.step == NO_STEP, self.ops.card, self.shape[0]) > 0) & has_others

    def _time_in(self, pieces: Mask, column: str) -> Ints:
        """For a card without kernels, and where only part of a step is replayed, it is what `steps` says."""
        grid = self.grid(self.timeline.dur[pieces], self.timeline.op[pieces])
        if self.is_cut or not self.has_kernels.all():
            said = stated(self.scope, self.steps, column)
            return np.where((self.is_cut | ~self.has_kernels[:, None]) & (said >= 0), said, grid)
        return grid

    @cached_property
    def _recorded_step(self) -> int:
        return self.replayed_step(self.without(self.recorded, STALL))

    @cached_property
    def _explained_step(self) -> int:
        return self.replayed_step(self.without(self.recorded, IDLE, STALL))

    def _walk_back(self) -> tuple[Ints, int]:
        """The pieces of the critical path, and when it begins. Where a card waited, it goes over to the last one."""
        timeline, graph, match, waited = self.timeline, self.graph, self.collectives.match, self.collectives.waited
        last_arrival = np.zeros(len(match), np.int64)  # by match, the piece at which its last card came
        is_last = (match >= 0) & (waited == 0)
        last_arrival[match[is_last]] = timeline.arrives[is_last]
        waits = np.flatnonzero(timeline.blocks & (waited > 0))
        waits = waits[np.lexsort((timeline.last_arrives[waits], timeline.ends[waits]))]
        wait_ends = timeline.ends[waits]

        legs, seen = [], set()
        end = int(graph.last_piece[graph.finishes.argmax()])
        while True:
            begin = int(graph.first_piece[graph.last_piece.searchsorted(end)])
            latest = int(wait_ends.searchsorted(end, side="right")) - 1
            while latest in seen:  # only a wrong match leads back
                latest -= 1
            if latest < 0 or wait_ends[latest] <= begin:
                legs.append((begin, end))
                break
            seen.add(latest)
            legs.append((int(timeline.last_arrives[waits[latest]]), end))
            end = int(last_arrival[match[waits[latest]]])
        begins, ends = np.array(legs[::-1]).T
        leg, position = spread_out(ends - begins)
        pieces: Ints = begins[leg] + position
        return pieces[timeline.dur[pieces] > 0], int(graph.begins[graph.first_piece.searchsorted(begin)])


def over_chunks(
    scope: Scope, measure: Callable[[Model], T], most_of_a_step: int | None = None, *, builds_ahead: bool = False
) -> Iterator[T]:
    """Measure the model of each chunk of a capture, in order. One is in memory at a time, if `measure` keeps none.

    Or two, if it `builds_ahead`: the next is built meanwhile, where there is a thread to spare and chunks are small.
    """
    if not scope.is_timeline:
        return
    if not (plan := plan_chunks(scope, most_of_a_step or limits.STEP_OPS)):
        if model := model_of(scope):
            yield measure(model)
        return

    def measured(model: Model, closing: ExitStack) -> T:
        with closing:
            return measure(model)

    builds_ahead &= resources.current().threads > 1 and not plan.has_large_chunks
    handover, measuring = None, list[Future[T]]()
    with thread_pool(1) as pool:
        for chunk in plan.chunks:
            with ExitStack() as closing:
                if not (model := model_of(closing.enter_context(opened_chunk(scope, plan, chunk, handover)))):
                    continue
                handover = model.handover
                measuring.append(pool.submit(measured, model, closing.pop_all()))
                del model
            if len(measuring) > builds_ahead:
                yield measuring.pop(0).result()
        yield from (future.result() for future in measuring)


def model_of(scope: Scope) -> Model | None:
    """Of all its ops, however many, so begin with `over_chunks`. None if no kernel or collective has a time."""
    return scope.once(_build)


def required_model(scope: Scope) -> Model:
    """For work that `Scope.once` keeps, and that is asked for only where there is a model."""
    model = model_of(scope)
    assert model is not None
    return model


def _build(scope: Scope) -> Model | None:
    if not scope.is_timeline or not (scope.has("kernels") or scope.has("collectives")):
        return None
    ops = read_ops(scope, scope.handover if isinstance(scope, ChunkScope) else None)
    if not len(ops.card):
        return None
    model = Model(scope, ops, read_collectives(scope, ops))
    return model if model.step_ns else None


def _counted_until(ops: Ops, cards: int, handover: Handover | None) -> tuple[Ints, Ints]:
    """For each card, where the earlier chunks' path ends. And those instants on one axis, that lie among its ops."""
    until = np.zeros(cards, np.int64)
    if not handover:
        return until, until[:0]
    until[handover.card] = handover.counted_until
    is_among = (until > least(ops.start, ops.card, cards)) & (until < greatest(ops.end, ops.card, cards))
    return until, (until + least(on_one_axis(ops), ops.card, cards))[is_among]
