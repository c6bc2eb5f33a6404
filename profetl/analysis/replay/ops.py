"""Every card's kernels and collectives as columns. Throughout the model, an op is one of either."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from profetl.analysis.replay.launches import launch_times
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, Mask, Positions, ints
from profetl.columns.joins import combined_key, lookup
from profetl.columns.keys import firsts, order_by
from profetl.columns.segments import edges, greatest, least, medians, sums

NO_STEP = UNKNOWN = -1

TIMED = "start_ns > 0 AND dur_ns > 0"
_OPS = """
    SELECT card, id, step, start_ns AS start, start_ns + dur_ns AS end, (hash(name) >> 1)::BIGINT AS name,
           {framework_op_id} AS framework_op_id, is_collective::BIGINT AS is_collective
    FROM (
        SELECT card, id, step, name, start_ns, dur_ns, framework_op_id, {is_named} AS is_collective FROM kernels
        WHERE NOT coalesce(regexp_matches(name, '{communicating}'), false)
        UNION ALL SELECT card, id, step, name, start_ns, dur_ns, framework_op_id, true FROM collectives
    ) WHERE {timed}"""
_COMMUNICATING = "(Aicpu|Aiv)Kernel$"  # kernels that carry out a collective


@dataclass(frozen=True)
class Rows:
    """Columns of equal length."""

    def take(self, rows: Ints | Positions | Mask) -> Self:
        if rows.dtype == np.bool_ and rows.all():  # as it mostly is, and copies are most of the cost
            return self
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class Ops(Rows):
    """In order of card and start."""

    card: Ints  # position in `Scope.cards`
    id: Ints  # UNKNOWN for a step's start, and for computing that only the card's step totals show
    step: Ints
    start: Ints
    end: Ints
    name: Ints  # a hash
    launched: Ints  # on the device's clock, or UNKNOWN
    is_collective: Mask

    @cached_property
    def dur(self) -> Ints:
        return self.end - self.start

    @cached_property
    def is_kernel(self) -> Mask:
        """One that is on record."""
        is_kernel: Mask = ~self.is_collective & (self.id != UNKNOWN)
        return is_kernel


class Handover(NamedTuple):
    """Where the chunk before left each of its cards."""

    card: Ints
    end: Ints  # of its last op
    counted_until: Ints  # when the last card of its job finished, on its own clock; the path so far ends there
    step: int


def read_ops(scope: Scope, handover: Handover | None) -> Ops:
    ops = _recorded_ops(scope)
    in_steps = _within_steps(ops, len(scope.cards))
    starts = _resumptions(ops.take(in_steps), handover) if handover else _step_starts(scope, ops, in_steps)
    ops = _in_order(ops.take(in_steps), starts)
    return _end_before_the_next(_with_unseen_computing(ops, scope, is_resumed=handover is not None))


def columns(scope: Scope, sql: str, *parameters: object) -> dict[str, Ints]:
    """A query's integer columns, with -1 for null, and with `card` as a position. Other cards' rows are left out."""
    rows = scope.session.read(sql, *parameters)
    card = lookup(ints(rows["card"]), card_ids(scope))
    kept = slice(None) if (card >= 0).all() else card >= 0
    return {name: (card if name == "card" else ints(rows[name]))[kept] for name in rows.column_names}


def card_ids(scope: Scope) -> Ints:
    return np.array([card["card"] for card in scope.cards], np.int64)


def on_one_axis(ops: Ops) -> Ints:
    """What to add to each op's times so that the cards lie end to end, and one search or scan serves them all."""
    runs = edges(ops.card)
    card, cards = ops.card[runs[:-1]], int(ops.card.max(initial=0)) + 1
    first = least(np.minimum.reduceat(ops.start, runs[:-1]), card, cards)
    room = greatest(np.maximum.reduceat(ops.end, runs[:-1]), card, cards) - first + 1
    return np.repeat((np.cumsum(room) - room - first)[card], np.diff(runs))


def _recorded_ops(scope: Scope) -> Ops:
    has_framework = scope.has("framework_ops")
    sql = _OPS.format(
        # An engine's own communication kernel is an unmatched collective.
        is_named="coalesce(is_communication, false)" if scope.has("kernels", "is_communication") else "false",
        framework_op_id="framework_op_id" if has_framework else UNKNOWN,
        communicating=_COMMUNICATING,
        timed=TIMED,
    )
    found = columns(scope, sql)
    framework_op_id, is_collective = found.pop("framework_op_id"), found.pop("is_collective") > 0
    launched = np.full(len(is_collective), UNKNOWN)
    if has_framework or scope.has("flows"):
        launched = launch_times(scope, found["card"], found["id"], framework_op_id)
    return Ops(**found, launched=launched, is_collective=is_collective)


def _in_order(*parts: Ops) -> Ops:
    ops = parts[0]
    if any(len(part.card) for part in parts[1:]):
        ops = Ops(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Ops)))
    start = ops.start + on_one_axis(ops)
    return ops if (start[1:] > start[:-1]).all() else ops.take(order_by(start, ops.id))


def _unnamed(card: Ints, step: Ints, start: Ints, end: Ints) -> Ops:
    unknown = np.full(len(card), UNKNOWN)
    return Ops(card, unknown, step, start, end, unknown, unknown, np.zeros(len(card), np.bool_))


def _step_starts(scope: Scope, ops: Ops, in_steps: Mask) -> Ops:
    """An empty op where a card's first step starts on the host, so that the wait for its first op counts."""
    cards, kept = len(scope.cards), ops.take(in_steps)
    card, start = columns(scope, "SELECT card, min(start_ns) FROM steps WHERE step NOTNULL GROUP BY card").values()
    step, first = least(kept.step, kept.card, cards)[card], least(kept.start, kept.card, cards)[card]
    # It is no wait if the device was busy with earlier work, which may also lie outside the selection.
    waits = (
        (start > 0) & (start < first) & (first == least(ops.start, ops.card, cards)[card]) & (not scope.narrows_time)
    )
    return _unnamed(card, step, start, start).take(waits)


def _resumptions(ops: Ops, handover: Handover) -> Ops:
    """An empty op where each card left off, so that the gap since then counts, unless steps were skipped in it."""
    card, cards = handover.card, int(max(handover.card.max(), ops.card.max(initial=0))) + 1
    step, first = least(ops.step, ops.card, cards)[card], least(ops.start, ops.card, cards)[card]
    return _unnamed(card, step, handover.end, handover.end).take((handover.end < first) & (step <= handover.step + 1))


def _within_steps(ops: Ops, cards: int) -> Mask:
    """Where there are steps: their ops, and what the cards without steps ran meanwhile."""
    in_step: Mask = ops.step != NO_STEP
    if not in_step.any():
        return ~in_step
    is_stepless = sums(in_step, ops.card, cards) == 0
    meanwhile = (ops.end > ops.start[in_step].min()) & (ops.start < ops.end[in_step].max())
    kept: Mask = in_step | (is_stepless[ops.card] & meanwhile)
    return kept


def _with_unseen_computing(ops: Ops, scope: Scope, *, is_resumed: bool) -> Ops:
    """A card may have step totals but no kernels. It is taken to compute for the same share of each gap."""
    is_blind = sums(ops.is_kernel, ops.card, len(scope.cards)) == 0
    if not is_blind[ops.card].any():
        return ops
    card, step, computing, free = columns(
        scope, "SELECT card, step, computing_ns, coalesce(free_ns, 0) FROM steps WHERE computing_ns > 0"
    ).values()
    cards, shift, first = len(is_blind), on_one_axis(ops), firsts(ops.card)
    gap = np.append(0, (ops.start + shift)[1:] - np.maximum.accumulate(ops.end + shift)[:-1]).clip(0)
    gap[first] = 0
    # What the gaps have no room for ran before the card's first collective, as far back as other cards' ops reach.
    rest = sums(computing + free, card, cards) - sums(gap, ops.card, cards)
    gap[first] = np.minimum(rest[ops.card[first]], ops.start[first] - ops.start.min()).clip(0) * (not is_resumed)
    per_million = medians((1e6 * computing / (computing + free)).astype(np.int64), card, cards)
    dur = (gap * (is_blind * per_million / 1e6)[ops.card]).astype(np.int64)
    # A step that was freer than usual stalled, or lost the record of a collective. Its longest gap holds that.
    cell = combined_key(np.append(ops.card, card), np.append(ops.step, step))
    cell, stated = cell[: len(gap)], cell[len(gap) :]
    over = sums(dur, cell, len(gap) + len(card))[stated] - computing
    longest = np.flatnonzero(gap == greatest(gap, cell, len(gap) + len(card))[cell])
    row = lookup(stated, cell[longest])
    dur[longest[row[row >= 0]]] -= over[row >= 0].clip(0)
    return _in_order(ops, _unnamed(ops.card, ops.step, ops.start - gap, ops.start - gap + dur).take(dur > 0))


def _end_before_the_next(ops: Ops) -> Ops:
    """Rounded times let a collective overlap the op that waited for it, by a small part of either. Undo that."""
    if not len(at := np.flatnonzero(ops.is_collective)):
        return ops
    start = ops.start + on_one_axis(ops)
    following = np.minimum(np.searchsorted(start, start[at], side="right"), len(start) - 1)
    overlap = ops.end[at] - ops.start[following]
    is_slight = (overlap > 0) & (2 * overlap < np.minimum(ops.dur[at], ops.dur[following]))
    end = ops.end.copy()
    end[at] -= np.where(is_slight & (ops.card[following] == ops.card[at]), overlap, 0)
    return replace(ops, end=end)
