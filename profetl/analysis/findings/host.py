"""The device waits for the host: everywhere, on some cards, or while Python collects garbage."""

from dataclasses import replace

import numpy as np

from profetl.analysis.findings.finding import NotJudged
from profetl.analysis.findings.replayed import (
    NOTABLE_SHARE,
    Judgements,
    called,
    each_step,
    finding,
    from_model,
    least_saving,
    op_name,
)
from profetl.analysis.replay.graph import Durations
from profetl.analysis.replay.model import Model, required_model
from profetl.analysis.replay.ops import UNKNOWN, on_one_axis
from profetl.analysis.replay.peers import Comparison, compare, over_peers
from profetl.analysis.replay.spans import host_spans
from profetl.analysis.replay.timeline import ABSENT_RANK, DISPATCH, HOST, IDLE, STALL
from profetl.analysis.scope import Scope
from profetl.analysis.units import counted, duration, opening, percent
from profetl.columns.arrays import Ints
from profetl.columns.intervals import covered, union
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.segments import sums

_LONG_GAP_NS = 1_000_000


@from_model
def collections(model: Model) -> Judgements:
    if not (paused := model.scope.once(_paused)).any():
        return
    saving = model.saving_of_gaps(replace(model.recorded, pieces=model.timeline.dur - paused))
    if saving < least_saving(model, "gc_pause"):
        return
    pieces = np.flatnonzero(paused)
    cards, longest = np.unique(model.piece_card[pieces]), paused.argmax()
    yield finding(
        model,
        "gc_pause",
        saving,
        cards=cards,
        pieces=np.array([longest]),
        held_up_by="garbage collection",
        message="Python's garbage collection leaves the device idle",
        evidence=f"It does so {counted(len(pieces), 'time')} on {called(model, cards)}, at most for"
        f" {duration(paused[longest])}.",
        action="Call gc.disable(), and gc.collect() at the same step on every rank.",
    )


@from_model
def slow_hosts(model: Model) -> Judgements:
    if not model.peers.exist.any() or not len(slow := np.flatnonzero((idle := idle_against_peers(model)).stands_out)):
        return
    worst = slow[idle.excess[slow].argmax()]
    if model.is_cut:
        saving = model.saving_by_totals(int(idle.excess[worst]))
    else:
        before, after = _like_peers(model)
        saving = model.saving_of_gaps(after) - model.saving_of_gaps(before)
    if saving < least_saving(model, "host_bound"):
        return
    yield finding(
        model,
        "host_bound",
        saving,
        cards=slow,
        pieces=np.append(
            np.flatnonzero(model.timeline.is_gap & (model.piece_card == worst)), model.graph.last_piece[0]
        ),
        held_up_by="a slow host",
        message=f"The host of {called(model, slow)} leaves the device idle for longer than the others do",
        evidence=f"{opening(called(model, [worst]))} is idle for {duration(idle.usual[worst] + idle.excess[worst])}"
        f"{each_step(model)}, and its peers for {duration(idle.usual[worst])}.",
        action="Check that host's CPU load, core binding and data loader.",
    )


@from_model
def late_launches(model: Model) -> Judgements:
    timeline = model.timeline
    yield from _unexplained_gaps(model)
    if not (is_late := timeline.kind == HOST).any():
        return
    # What the two findings above claim is left out of this one.
    rest = replace(model.recorded, pieces=timeline.dur - model.scope.once(_paused))
    if any(slow_hosts(model.scope)):
        rest = _like_peers(model)[1]
    queued = timeline.dur[(timeline.kind == DISPATCH) & (timeline.dur > 0)]
    dispatch = int(np.median(queued)) if len(queued) else 0  # what is left between two ops that are both queued
    on_time = np.where(is_late, np.minimum(rest.pieces, dispatch), rest.pieces)
    never_late = replace(rest, pieces=on_time, absent_keep_pace=False, hosts_keep_pace=False)
    if (saving := model.saving_of_gaps(never_late) - model.saving_of_gaps(rest)) < least_saving(model, "host_bound"):
        return
    pieces = model.on_path(is_late) if is_late[model.path].any() else np.flatnonzero(is_late)
    dur, launched = timeline.dur[pieces], int((model.ops.launched != UNKNOWN).sum())
    is_one_gap = 2 * dur.max() > dur.sum()
    # As where the profiler's start has emptied the queue.
    if is_one_gap and saving < NOTABLE_SHARE * model.step_ns and not model.is_resumed:
        return
    late = np.unique(timeline.op[is_late & (timeline.dur > 0)])
    evidence = (
        f"{percent(len(late) / launched)} of the ops are launched only after the device has run out of work."
        f" The longest gap, before {op_name(model, timeline.op[pieces[dur.argmax()]])}, is {duration(dur.max())}."
    )
    if model.share_of_path(timeline.kind == ABSENT_RANK) >= NOTABLE_SHARE:
        evidence += " The step gains only if the ranks that are waited for gain as much."
    action = "Launch fewer and larger kernels: capture a graph, fuse ops or raise the batch size."
    if is_one_gap and len(dur) > 1 and dur.max() >= _LONG_GAP_NS:
        action = "That one gap is most of the waiting. See what the host does then: it may only be start-up."
    elif 2 * dur[dur >= _LONG_GAP_NS].sum() > dur.sum():
        action = "Most of the waiting is in gaps of over 1 ms: see what the host does then, such as loading data."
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


def _unexplained_gaps(model: Model) -> Judgements:
    timeline, step = model.timeline, model.ops.step
    if (share := model.share_of_path(timeline.kind == IDLE)) >= NOTABLE_SHARE:
        opens_step = np.diff(step, prepend=step[0])[timeline.op] > 0
        where = ", mostly between steps" * (2 * model.share_of_path((timeline.kind == IDLE) & opens_step) > share)
        reason = f"the device is idle for {percent(share)} of the path{where}, before ops with no recorded launch"
        yield NotJudged("host_bound", reason)
    if (share := model.share_of_path(timeline.kind == STALL)) >= NOTABLE_SHARE:
        reason = f"for {percent(share)} of the path, ops that were launched in time wait for something not on record"
        yield NotJudged("host_bound", reason)


def idle_against_peers(model: Model) -> Comparison:
    idle = model.totals.idle
    if model.is_whole:  # a chunk knows only its own collections, which `_like_peers` leaves out of the saving
        idle = idle - model.grid(model.scope.once(_paused), model.timeline.op)
    return compare(idle, model.totals.is_comparable, model.peers.of, model.step_ns)


def _like_peers(model: Model) -> tuple[Durations, Durations]:
    """Before and after each slow host's excess is taken from the gaps in which it exceeds its peers.

    Neither has garbage collection, nor another card's unexplained excess, which may be a wait whose record was lost.
    """
    idle, timeline, ops = idle_against_peers(model), model.timeline, model.ops
    pieces, is_idle = timeline.dur - model.scope.once(_paused), timeline.is_of(HOST, DISPATCH, IDLE)
    gap = sums(pieces * is_idle, timeline.op, len(ops.card))  # before each op
    name = np.where(ops.is_collective, UNKNOWN - 1, ops.name)  # a collective's name differs by group
    nth = occurrence(combined_key(model.cell, name))
    over = over_peers(gap, combined_key(model.peers.of[ops.card], ops.step, name, nth)).clip(0)
    excess = np.where(idle.stands_out, idle.excess * model.is_comparable.sum(axis=1), 0)
    compared = sums(over * model.is_comparable.ravel()[model.cell], ops.card, len(excess))
    share = np.minimum(excess / np.maximum(compared, 1), 1)[model.piece_card]
    over_piece = pieces * is_idle * (over / np.maximum(gap, 1))[timeline.op]
    before = pieces - (over_piece * ((timeline.kind == IDLE) & ~idle.stands_out[model.piece_card])).astype(np.int64)
    after = before - (over_piece * share).astype(np.int64)
    return (
        replace(model.recorded, pieces=before),
        replace(model.recorded, pieces=after, hosts_keep_pace=~idle.stands_out),
    )


def _paused(scope: Scope) -> Ints:
    """For each piece, how long the device was idle in it while its host collected garbage."""
    model = required_model(scope)
    timeline = model.timeline
    if not scope.has("framework_ops", "category = 'GC'"):
        return np.zeros_like(timeline.dur)
    found = host_spans(scope, model.ops, "framework_ops", "category = 'GC'")
    start = timeline.start + on_one_axis(model.ops)[timeline.op]
    return covered(union(found.start, found.end), start, start + timeline.dur * timeline.is_of(HOST, IDLE))
