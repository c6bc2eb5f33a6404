"""Ranks that the input lacks, and that the cards present wait for."""

from dataclasses import replace

import numpy as np

from profetl.analysis.findings.finding import NotJudged
from profetl.analysis.findings.replayed import (
    NOTABLE_SHARE,
    Judgements,
    called,
    finding,
    from_model,
    least_saving,
    op_name,
)
from profetl.analysis.replay.collectives import is_whole_job, names_peers
from profetl.analysis.replay.graph import Durations
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.ops import NO_STEP, UNKNOWN
from profetl.analysis.replay.timeline import ABSENT_RANK, TRANSFER
from profetl.analysis.units import counted, duration, opening, spans
from profetl.columns.arrays import Ints, Mask
from profetl.columns.segments import sums

_MOST_RANKS_ALONE = 3
_ONE_OFF = 0.9  # of the waiting


@from_model
def absent_ranks(model: Model) -> Judgements:
    collectives, found = model.collectives, False
    rank, is_fault = collectives.absent_rank, model.undue_waits
    alone = np.where(is_fault, collectives.absent_wait - collectives.runner_up_wait, 0)
    ranks, of_rank = np.unique(rank, return_inverse=True)
    for suspect in ranks[np.argsort(-sums(alone, of_rank, len(ranks)))[:_MOST_RANKS_ALONE]].tolist():
        # In a ring, all the planes wait for the same delay.
        until = collectives.waited if suspect == UNKNOWN else collectives.runner_up_wait
        for said in _late(model, rank == suspect, is_fault, until, [] if suspect == UNKNOWN else [suspect]):
            found = True
            yield said
    if not found and len(named := np.unique(rank[is_fault & (rank != UNKNOWN)])) > 1:  # one hides the other
        for said in _late(model, np.isin(rank, named), is_fault, collectives.waited, named.tolist()):
            found = True
            yield said
    if not found:
        yield from _unseen(model)


def without_waits(model: Model, mended: Mask, until: Ints) -> Durations:
    """These collectives wait only for as long as `until`."""
    timeline, collectives = model.timeline, model.collectives
    piece = np.flatnonzero(timeline.kind == ABSENT_RANK)
    row = model.collective_of(timeline.op[piece])
    pieces = timeline.dur.copy()
    pieces[piece[mended[row] & (timeline.start[piece] - model.ops.start[timeline.op[piece]] >= until[row])]] = 0
    transfers = model.recorded.transfers - np.where(mended, collectives.absent_wait - until, 0)
    return replace(model.recorded, pieces=pieces, transfers=transfers, absent_keep_pace=False)


def _late(model: Model, awaits: Mask, is_fault: Mask, until: Ints, ranks: list[int]) -> Judgements:
    collectives, card = model.collectives, model.ops.card[model.collectives.op]
    lost = np.where(awaits & is_fault, collectives.absent_wait - until, 0)
    by_card, least = sums(lost, card, model.shape[0]), least_saving(model, "absent_rank")
    if (most := int(by_card.max()) // len(model.steps)) < least:
        return
    # Absent ranks at their own pace would keep the unexplained gaps in one of the two replays.
    saving = model.saving(without_waits(model, awaits, until))
    saving -= model.saving(replace(model.recorded, absent_keep_pace=False))
    # Waits for other stages go too. One rank's peers keep theirs, but for several only the undue ones are claimed.
    if (saving := saving if len(ranks) == 1 else min(saving, most)) < least:
        return
    waits = np.where(lost > 0, collectives.absent_wait, 0)
    waiter = card[waits.argmax()]
    own = np.flatnonzero((card == waiter) & (waits > 0))
    longest = own[np.argsort(-waits[own])]
    step = model.ops.step[collectives.op]
    places = [
        f"{duration(waits[row])} in {op_name(model, collectives.op[row])}"
        + (f" of step {step[row]}" if len(model.steps) > 1 and step[row] != NO_STEP else "")
        for row in longest[:2]
    ]
    if len(rest := longest[2:]):
        places.append(f"{duration(waits[rest].sum())} in {counted(len(rest), 'more collective')}")
    who, several = opening(called(model, [waiter])), len(ranks) > 1
    evidence = f"{who} waits for {'them' if several else 'it'} {', '.join(places)}."
    if len(model.steps) > 1 and waits[own[step[own] == step[longest[0]]]].sum() > _ONE_OFF * waits[own].sum():
        evidence += f" Nearly all of it is in one of the {len(model.steps)} steps, so it may not recur."
    capture = model.scope.cards[0]["capture"]
    held = {row["rank"] for row in model.scope.session.store.cards if row["capture"] == capture}
    is_held = bool(ranks and model.scope.selection.ranks) and held.issuperset(ranks)
    where = "selection" if is_held else "input"
    message = "A rank that is not in the input arrives late"
    action = "Profile the other ranks of that group."
    if ranks:
        name = f"rank{'s' * several} {spans(ranks)}"
        message = f"{opening(name)} {'arrive late, and are' if several else 'arrives late, and is'} not in the {where}"
        action = f"Select {name} too." if is_held else f"Profile {name}."
        if not is_held and model.scope.rows("SELECT 1 FROM peer_arrivals WHERE is_rank_assumed LIMIT 1"):
            evidence += " No file lists the group, so it is taken for the whole job."
    elif names_peers(model.scope):
        evidence += " It cannot be named: in a ring, a neighbour may only be passing the delay on."
    else:
        evidence += " No data moves meanwhile. It cannot be named, as at this profiler level no wait names its peer."
        action = "Profile at level 1, which names it."
    is_shown = np.isin(model.timeline.op, collectives.op[own]) & (model.timeline.kind == ABSENT_RANK)
    yield finding(
        model,
        "absent_rank",
        saving,
        ranks=ranks,
        cards=np.flatnonzero(by_card),
        pieces=np.append(np.flatnonzero(is_shown), model.timeline.arrives[longest[0]]),
        held_up_by=f"a rank that is not in the {where}",
        message=message,
        evidence=evidence,
        action=action,
    )


def _unseen(model: Model) -> Judgements:
    """Much of the path may be waiting for cards of which nothing is known."""
    timeline, scope = model.timeline, model.scope
    if model.share_of_path(timeline.kind == ABSENT_RANK) >= NOTABLE_SHARE and model.peers.in_pipeline.any():
        yield NotJudged("absent_rank", "the waits are for other pipeline stages than these, and may be by design")
        return
    if is_whole_job(scope):
        if model.share_of_path(model.is_unmatched & (timeline.kind == TRANSFER)) >= NOTABLE_SHARE:
            yield NotJudged("heavy_stage", "many collectives have no match across cards, so waits count as transfer")
    elif not names_peers(scope) and model.share_of_path(timeline.kind == TRANSFER) >= NOTABLE_SHARE:
        reason = "no task of a collective names its peer, so a wait for a rank that the input lacks counts as transfer"
        yield NotJudged("absent_rank", reason)
