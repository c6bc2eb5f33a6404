"""The device waits for the host: everywhere, on some cards, or while Python collects garbage."""

from dataclasses import replace

import numpy as np

from profetl.analysis.findings.finding import NotJudged
from profetl.analysis.findings.replayed import (
    LEAST_SAVING,
    NOTABLE_SHARE,
    Said,
    called,
    each_step,
    finding,
    from_model,
    op_name,
    opening,
)
from profetl.analysis.replay.model import Model, model_of
from profetl.analysis.replay.ops import UNKNOWN, columns
from profetl.analysis.replay.peers import Comparison, compare, over_peers
from profetl.analysis.replay.timeline import DISPATCH, HOST, IDLE
from profetl.analysis.scope import Scope
from profetl.analysis.units import counted, duration, percent
from profetl.columns.arrays import Ints, Mask
from profetl.columns.intervals import union
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.segments import sums

_LEAST_GC_SAVING = 0.01  # a collection is on record, so chance cannot explain it
_LONG_GAP_NS = 1_000_000
_COLLECTIONS = """
    SELECT c.card, o.start_ns, o.start_ns + o.dur_ns AS end_ns
    FROM framework_ops AS o JOIN cards AS c ON c.host_card = o.card WHERE o.category = 'GC' AND o.dur_ns > 0"""


@from_model
def collections(model: Model) -> Said:
    if not (paused := model.scope.once(_paused)).any():
        return
    saving = model.saving_of_gaps(replace(model.recorded, pieces=model.timeline.dur - paused))
    if saving < _LEAST_GC_SAVING * model.step_ns:
        return
    pieces = np.flatnonzero(paused)
    cards, longest = np.unique(model.piece_card[pieces]), paused.argmax()
    yield finding(
        model,
        "gc_pause",
        saving,
        cards=cards,
        pieces=np.array([longest]),
        message="Python's garbage collection leaves the device idle",
        evidence=f"It does so {counted(len(pieces), 'time')} on {called(model, cards)}, at most for"
        f" {duration(paused[longest])}.",
        action="Call gc.disable(), and gc.collect() at the same step on every rank.",
    )


@from_model
def slow_hosts(model: Model) -> Said:
    if not model.peers.exist.any() or not len(slow := np.flatnonzero((idle := idle_against_peers(model)).stands_out)):
        return
    if (
        saving := model.saving_of_gaps(replace(model.recorded, pieces=_like_peers(model)))
    ) < LEAST_SAVING * model.step_ns:
        return
    worst = slow[idle.excess[slow].argmax()]
    yield finding(
        model,
        "host_bound",
        saving,
        cards=slow,
        pieces=np.flatnonzero(model.timeline.is_gap & (model.piece_card == worst)),
        message=f"The host of {called(model, slow)} leaves the device idle for longer than the others do",
        evidence=f"{opening(called(model, [worst]))} is idle for {duration(idle.usual[worst] + idle.excess[worst])}"
        f"{each_step(model)}, and its peers for {duration(idle.usual[worst])}.",
        action="Check that host's CPU load, core binding and data loader.",
    )


@from_model
def late_launches(model: Model) -> Said:
    timeline = model.timeline
    if model.share_of_path(timeline.kind == IDLE) >= NOTABLE_SHARE:
        share = percent(model.share_of_path(timeline.kind == IDLE))
        yield NotJudged("host_bound", f"the device is idle for {share} of the path, before ops with no recorded launch")
    if not (is_late := timeline.kind == HOST).any():
        return
    # What the two findings above claim is left out of this one.
    rest = replace(model.recorded, pieces=timeline.dur - model.scope.once(_paused))
    if any(slow_hosts(model.scope)):
        rest = replace(rest, pieces=_like_peers(model))
    queued = timeline.dur[(timeline.kind == DISPATCH) & (timeline.dur > 0)]
    dispatch = int(np.median(queued)) if len(queued) else 0  # what is left between two ops that are both queued
    never_late = replace(
        rest, pieces=np.where(is_late, np.minimum(rest.pieces, dispatch), rest.pieces), absent_keep_pace=False
    )
    if (saving := model.saving_of_gaps(never_late) - model.saving_of_gaps(rest)) < NOTABLE_SHARE * model.step_ns:
        return
    pieces = model.on_path(is_late) if is_late[model.path].any() else np.flatnonzero(is_late)
    dur, launched = timeline.dur[pieces], int((model.ops.launched != UNKNOWN).sum())
    late = np.unique(timeline.op[is_late & (timeline.dur > 0)])
    evidence = (
        f"{percent(len(late) / launched)} of the ops are launched only after the device has run out of work."
        f" The longest gap is {duration(dur.max())}, before {op_name(model, timeline.op[pieces[dur.argmax()]])}."
    )
    action = "Launch fewer and larger kernels: capture a graph, fuse ops or raise the batch size."
    if 2 * dur[dur >= _LONG_GAP_NS].sum() > dur.sum():
        action = "Most of it is in gaps of over 1 ms: see what the host does then, such as loading data."
    yield finding(
        model,
        "host_bound",
        saving,
        cards=np.unique(model.ops.card[late]),
        pieces=pieces,
        message="The device waits for the host to launch its work",
        evidence=evidence,
        action=action,
    )


def idle_against_peers(model: Model) -> Comparison:
    idle = model.idle - model.grid(model.scope.once(_paused), model.timeline.op)
    return compare(idle, model.is_comparable, model.peers.of, model.step_ns)


def _like_peers(model: Model) -> Ints:
    """The pieces without garbage collection, and with each slow host's excess taken from where it exceeds its peers."""
    idle, timeline, ops = idle_against_peers(model), model.timeline, model.ops
    pieces = timeline.dur - model.scope.once(_paused)
    gap = sums(np.where(timeline.is_gap, pieces, 0), timeline.op, len(ops.card))  # before each op
    name = np.where(ops.is_collective, UNKNOWN - 1, ops.name)  # a collective's name differs by group
    nth = occurrence(combined_key(model.cell, name))
    over = over_peers(gap, combined_key(model.peers.of[ops.card], ops.step, name, nth)).clip(0)
    is_comparable = model.is_comparable.ravel()[model.cell]
    excess = np.where(idle.stands_out, idle.excess * model.is_comparable.sum(axis=1), 0)
    share = np.minimum(excess / np.maximum(sums(over * is_comparable, ops.card, len(excess)), 1), 1)
    kept = 1 - share[ops.card] * over / np.maximum(gap, 1)
    return np.where(timeline.is_gap, pieces * kept[timeline.op], pieces).astype(np.int64)


def _paused(scope: Scope) -> Ints:
    """For each piece, how long the device was idle in it while its host collected garbage."""
    model = model_of(scope)
    assert model is not None
    timeline, paused = model.timeline, np.zeros_like(model.timeline.dur)
    if not scope.has("framework_ops", "category = 'GC'"):
        return paused
    found = columns(scope, _COLLECTIONS)
    may_pause: Mask = (timeline.kind == HOST) | (timeline.kind == IDLE)
    for card, first, last in zip(model.graph.cards, model.graph.first_piece, model.graph.last_piece, strict=True):
        if (own := found["card"] == card).any():
            start, end = union(found["start_ns"][own], found["end_ns"][own])
            piece = first + np.flatnonzero(may_pause[first:last])
            edges = np.stack([timeline.start[piece], timeline.start[piece] + timeline.dur[piece]])
            latest = np.maximum(np.searchsorted(start, edges, side="right") - 1, 0)
            so_far = np.cumsum(end - start)[latest] - np.clip(end[latest] - edges, 0, (end - start)[latest])
            paused[piece] = so_far[1] - so_far[0]
    return paused
