"""Computing time that is spread unevenly: over cards, over pipeline stages, or from step to step."""

import numpy as np

from profetl.analysis.blocks import Facts
from profetl.analysis.findings.finding import NotJudged
from profetl.analysis.findings.replayed import Judgements, called, each_step, finding, from_model, least_saving
from profetl.analysis.replay.evening import evening_of
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.peers import over_peers
from profetl.analysis.replay.timeline import COMPUTING
from profetl.analysis.units import duration, opening, percent, shortened, spans
from profetl.columns.arrays import Ints

_KERNELS_NAMED = 3
_LEAST_DIFFERENCE = 0.05  # of all kernels' together
_LONGEST_SHAPES = 40


@from_model
def slow_cards(model: Model) -> Judgements:
    if model.shape[0] < 2:
        return
    if not model.has_comparison.any():
        if (model.collectives.match >= 0).any():
            yield NotJudged("slow_card", "no two cards of one stage have their computing time in the input")
        return
    evening = evening_of(model)
    if not len(slow := np.flatnonzero(evening.cards.stands_out)):
        return
    worst = slow[evening.cards.excess[slow].argmax()]
    usual, excess = int(evening.cards.usual[worst]), int(evening.cards.excess[worst])
    saving = model.saving_by_totals(excess) if model.is_cut else model.saving(evening.cards_like_peers())
    if saving < least_saving(model, "slow_card"):
        return
    peers = np.flatnonzero((model.peers.of == model.peers.of[worst]) & ~evening.cards.stands_out)
    kernels = _kernel_times(model, np.array([worst]), peers)
    evidence = (
        f"{opening(called(model, [worst]))} computes for {duration(usual + excess)}{each_step(model)},"
        f" and its peers for {duration(usual)}.{_those_that_differ(kernels)}"
    )
    action = "Check the frequency, the temperature and the share of the data, or replace the card."
    # A slow card slows most kernels. More tokens or a larger shard lengthen only some.
    as_usual = sum(row["usual_ns"] for row in kernels if 4 * row["ns"] * usual < row["usual_ns"] * excess)
    if 2 * as_usual > sum(row["usual_ns"] for row in kernels):
        evidence += " Most kernels take no longer than on its peers, so it has more work and is not slower."
        action = "Share out the work of these kernels evenly, such as shards, experts or sequence lengths."
    elif model.totals.computing.shape[1] == 1:
        evidence += " One step cannot tell a slow card from one that drew more work."
    yield finding(
        model,
        "slow_card",
        saving,
        cards=slow,
        pieces=_computing_on(model, np.array([worst])),
        shows_wait=True,
        held_up_by="a slow card",
        message=f"{opening(called(model, slow))} {'compute' if len(slow) > 1 else 'computes'} for longer than the rest",
        evidence=evidence,
        action=action,
    )


@from_model
def heavy_stages(model: Model) -> Judgements:
    if not model.peers.in_pipeline.any():
        return
    if not model.has_whole_steps:
        yield NotJudged("heavy_stage", "stages can be compared only over whole steps")
        return
    evening, stage = evening_of(model), model.peers.of
    stages = evening.stages
    if not stages.stands_out.any():
        return
    if (saving := model.saving(evening.stages_evened())) < least_saving(model, "heavy_stage"):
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
        f"{_those_that_differ(_kernel_times(model, heaviest, others))}"
    )
    if len(heaviest) == 1:
        evidence += " With one card of the stage in the input, a slow card would look the same."
    yield finding(
        model,
        "heavy_stage",
        saving,
        cards=heavy,
        pieces=_computing_on(model, heaviest),
        shows_wait=True,
        held_up_by="a heavy pipeline stage",
        message=f"{name} {'have' if several else 'has'} more work than the rest",
        evidence=evidence,
        action="Move layers to the other stages until all take equally long.",
    )


@from_model
def uneven_work(model: Model) -> Judgements:
    if not (model.collectives.match >= 0).any() or not model.has_kernels.any():
        return
    changed = evening_of(model).ops_at_their_mean()
    if (saving := model.saving(changed)) < least_saving(model, "uneven_work"):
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
        held_up_by="uneven work",
        message="The work is uneven, and the slowest card changes from one moment to the next",
        evidence=evidence,
        action="Even out the tokens of each microbatch, by packing or sorting sequences, or the experts' load.",
    )


def _computing_on(model: Model, cards: Ints) -> Ints:
    pieces = np.isin(model.piece_card, cards) & (model.timeline.kind == COMPUTING)
    seen = pieces & model.has_kernels[model.piece_card]
    return np.flatnonzero(next(part for part in (seen, pieces, model.timeline.dur > 0) if part.any()))


def _kernel_times(model: Model, slow: Ints, others: Ints) -> list[Facts]:
    """For each type of kernel, a step's time on one of the others, and by how much one of the slow cards exceeds it."""
    sides = [side[model.has_kernels[side]] for side in (slow, others)]
    if not all(map(len, sides)):
        return []
    one, other = (model.scope.cards[side[0]]["card"] for side in sides)
    return model.scope.rows(f"""
        SELECT name, arg_max(input_shapes, (ns, input_shapes)) AS shapes, sum(ns) AS ns, sum(usual_ns) AS usual_ns
        FROM (
            SELECT coalesce(op_type, name) AS name, input_shapes,
                   sum(dur_ns / steps * CASE WHEN card = {one} THEN 1 ELSE -1 END) AS ns,
                   sum(dur_ns / steps * (card = {other})::INT) AS usual_ns
            FROM kernels JOIN (
                SELECT card, count(DISTINCT step) AS stepped, greatest(stepped, 1) AS steps FROM kernels
                WHERE card IN ({one}, {other}) GROUP BY card
            ) USING (card)
            WHERE card IN ({one}, {other}) AND dur_ns NOTNULL AND (step NOTNULL OR stepped = 0) GROUP BY 1, 2
        ) WHERE name NOTNULL GROUP BY name ORDER BY ns DESC, name""")


def _those_that_differ(kernels: list[Facts]) -> str:
    least, parts = _LEAST_DIFFERENCE * sum(max(row["ns"], 0) for row in kernels), []
    for row in (row for row in kernels[:_KERNELS_NAMED] if row["ns"] > least):
        shapes = row["shapes"] if row["shapes"] and len(row["shapes"]) <= _LONGEST_SHAPES else None
        parts.append(f"{shortened(row['name'])}{f' ({shapes})' if shapes else ''} +{duration(row['ns'])}")
    return f" The kernels that differ most: {', '.join(parts)}." if parts else ""
