"""Computing time that is spread unevenly: over cards, over pipeline stages, or from step to step."""

import numpy as np

from profetl.analysis.findings.finding import NotJudged
from profetl.analysis.findings.replayed import (
    LEAST_SAVING,
    Said,
    called,
    each_step,
    finding,
    from_model,
    opening,
)
from profetl.analysis.replay.evening import evening_of
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.peers import over_peers
from profetl.analysis.replay.timeline import COMPUTING
from profetl.analysis.units import duration, percent, spans
from profetl.columns.arrays import Ints

_KERNELS_NAMED = 3
_LONGEST_SHAPES = 40


@from_model
def slow_cards(model: Model) -> Said:
    if model.shape[0] < 2:
        return
    if not model.has_comparison.any():
        if (model.collectives.match >= 0).any():
            yield NotJudged("slow_card", "no two cards of one stage have their computing time in the input")
        return
    evening = evening_of(model)
    if not len(slow := np.flatnonzero(evening.cards.stands_out)):
        return
    if (saving := model.saving(evening.cards_like_peers())) < LEAST_SAVING * model.step_ns:
        return
    worst = slow[evening.cards.excess[slow].argmax()]
    usual, excess = int(evening.cards.usual[worst]), int(evening.cards.excess[worst])
    peers = np.flatnonzero((model.peers.of == model.peers.of[worst]) & ~evening.cards.stands_out)
    evidence = (
        f"{opening(called(model, [worst]))} computes for {duration(usual + excess)}{each_step(model)},"
        f" and its peers for {duration(usual)}.{_kernels_that_differ(model, np.array([worst]), peers)}"
    )
    if len(model.steps) == 1:
        evidence += " One step cannot tell a slow card from one that drew more work."
    yield finding(
        model,
        "slow_card",
        saving,
        cards=slow,
        pieces=_computing_on(model, np.array([worst])),
        message=f"{opening(called(model, slow))} {'compute' if len(slow) > 1 else 'computes'} for longer than the rest",
        evidence=evidence,
        action="Check its frequency, temperature and share of the data, or replace the card.",
    )


@from_model
def heavy_stages(model: Model) -> Said:
    if not model.peers.in_pipeline.any():
        return
    evening, stage = evening_of(model), model.peers.of
    stages = evening.stages
    if not stages.stands_out.any() or (saving := model.saving(evening.stages_evened())) < LEAST_SAVING * model.step_ns:
        return
    heavy, worst = np.flatnonzero(stages.stands_out[stage]), np.where(stages.stands_out, stages.excess, 0).argmax()
    heaviest = np.flatnonzero(stage == worst)
    others = np.flatnonzero(model.peers.in_pipeline & ~stages.stands_out[stage] & (stages.usual[stage] > 0))
    numbers, several = np.unique(model.peers.stage[heavy]).tolist(), int(stages.stands_out.sum()) > 1
    name = f"Pipeline stage{'s' * several} {spans(numbers)} ({called(model, heavy)})"
    if min(numbers) < 0:
        name = f"The pipeline stage{'s' * several} of {called(model, heavy)}"
    evidence = (
        f"{'The heaviest' if several else 'It'} computes for {duration(stages.usual[worst] + stages.excess[worst])}"
        f"{each_step(model)} against {duration(stages.usual[worst])}, so the other stages wait."
        f"{_kernels_that_differ(model, heaviest, others)}"
    )
    if len(heaviest) == 1:
        evidence += " With one card of the stage in the input, a slow card would look the same."
    yield finding(
        model,
        "heavy_stage",
        saving,
        cards=heavy,
        pieces=_computing_on(model, heaviest),
        message=f"{name} {'have' if several else 'has'} more work than the rest",
        evidence=evidence,
        action="Move layers to the other stages until all take equally long.",
    )


@from_model
def uneven_work(model: Model) -> Said:
    if not (model.collectives.match >= 0).any() or not model.has_kernels.any():
        return
    changed = evening_of(model).ops_at_their_mean()
    if (saving := model.saving(changed)) < LEAST_SAVING * model.step_ns:
        return
    timeline = model.timeline
    over = timeline.dur - changed.pieces
    card, step = np.nonzero(model.is_comparable)
    among = model.peers.of[card] * len(model.steps) + step
    excess = over_peers(model.computing[card, step], among)
    moved = np.abs(over).sum() / timeline.dur[timeline.kind == COMPUTING].sum()
    evidence = f"A kernel typically differs by {percent(moved)} from its mean over peers and steps."
    if excess.max() > 0:
        at = excess.argmax()
        took = int(model.computing[card[at], step[at]])
        when = f"In step {model.steps[step[at]]}, " if each_step(model) else "In this window, "
        evidence += f" {when}{called(model, [card[at]])} computes for {duration(took)}"
        evidence += f" and its peers for {duration(took - excess[at])}."
    yield finding(
        model,
        "uneven_work",
        saving,
        cards=np.unique(card),
        pieces=model.path[[over[model.path].argmax()]],
        message="The work is uneven, and the slowest card changes from one moment to the next",
        evidence=evidence,
        action="Even out the tokens of each microbatch, by packing or sorting sequences, or the experts' load.",
    )


def _computing_on(model: Model, cards: Ints) -> Ints:
    pieces = np.isin(model.piece_card, cards) & (model.timeline.kind == COMPUTING)
    seen = pieces & model.has_kernels[model.piece_card]
    return np.flatnonzero(seen if seen.any() else pieces)


def _kernels_that_differ(model: Model, slow: Ints, others: Ints) -> str:
    """A sentence on one card of each side, or nothing if a side has no kernels."""
    sides = [side[model.has_kernels[side]] for side in (slow, others)]
    if not all(map(len, sides)):
        return ""
    one, other = (model.scope.cards[side[0]]["card"] for side in sides)
    rows = model.scope.rows(f"""
        SELECT name, arg_max(input_shapes, ns) AS shapes, sum(ns) AS ns
        FROM (
            SELECT coalesce(op_type, name) AS name, input_shapes,
                   sum(CASE WHEN card = {one} THEN dur_ns ELSE -dur_ns END) / (
                       SELECT greatest(count(DISTINCT step), 1) FROM kernels WHERE card = {one}
                   ) AS ns
            FROM kernels WHERE card IN ({one}, {other}) GROUP BY 1, 2
        ) WHERE name NOTNULL GROUP BY name
        QUALIFY sum(ns) > 0.05 * sum(greatest(sum(ns), 0)) OVER () ORDER BY ns DESC, name LIMIT {_KERNELS_NAMED}""")
    parts = []
    for row in rows:
        shapes = row["shapes"] if row["shapes"] and len(row["shapes"]) <= _LONGEST_SHAPES else None
        parts.append(f"{row['name']}{f' ({shapes})' if shapes else ''} +{duration(row['ns'])}")
    return f" The kernels that differ most: {', '.join(parts)}." if parts else ""
