"""What the findings that come from a replay have in common."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps

import numpy as np

from profetl.analysis.findings.finding import Finding, NotJudged
from profetl.analysis.replay.collectives import NO_MATCH
from profetl.analysis.replay.model import Model, model_of
from profetl.analysis.replay.ops import NO_STEP, card_ids
from profetl.analysis.scope import Scope
from profetl.analysis.units import listed, shortened, spans
from profetl.columns.arrays import Ints
from profetl.columns.joins import lookup

# A smaller saving is within what the replay is wrong by on real jobs.
LEAST_SAVING = 0.03
LEAST_SAVINGS = {"gc_pause": 0.01}  # a collection is on record, so chance cannot explain it
_CHUNKS_SHARE = 1 / 3  # of those: a chunk's smaller saving may add up with the others'
# Time of one kind is worth a word, even with no cause, from this share of the critical path.
NOTABLE_SHARE = 0.1

Judgements = Iterator[Finding | NotJudged]


def from_model(source: Callable[[Model], Judgements]) -> Callable[[Scope], Iterable[Finding | NotJudged]]:
    """A source of findings that needs the model. It runs once for a scope."""

    @wraps(source)
    def ask(scope: Scope) -> list[Finding | NotJudged]:
        return list(source(model)) if (model := model_of(scope)) else []

    return lambda scope: scope.once(ask)


def least_saving(model: Model, code: str) -> float:
    return LEAST_SAVINGS.get(code, LEAST_SAVING) * model.step_ns * (1 if model.is_whole else _CHUNKS_SHARE)


def finding(
    model: Model,
    code: str,
    saving: int,
    *,
    cards: Ints,
    pieces: Ints,
    message: str,
    evidence: str,
    action: str,
    held_up_by: str | None = None,
    ranks: list[int] | None = None,
    shows_wait: bool = False,
) -> Finding:
    """`cards` are positions, and give the ranks by default. The moment to look at is the longest of `pieces`.

    Its card is listed first. With `shows_wait` it is the longest wait of another card for these, if there is one.
    """
    ops, ids = model.ops, card_ids(model.scope)
    piece = pieces[model.timeline.dur[pieces].argmax()]
    op, start, dur = model.timeline.op[piece], int(model.timeline.start[piece]), int(model.timeline.dur[piece])
    first, waiting_card = ops.card[op], None
    if wait := _longest_wait(model, cards):
        waiting_card = int(ids[ops.card[wait[0]]])
        if shows_wait:
            op, first, start, dur = wait[0], ops.card[wait[1]], int(ops.start[wait[0]]), int(ops.dur[wait[0]])
    known = (model.scope.cards[card]["rank"] for card in cards)
    return Finding(
        code=code,
        ranks=sorted({rank for rank in known if rank is not None}) if ranks is None else ranks,
        saving_ns=saving,
        saving_ratio=saving / model.step_ns,
        message=message,
        evidence=evidence,
        action=action,
        held_up_by=held_up_by,
        cards=ids[cards[np.argsort(cards != first, kind="stable")]].tolist(),
        waiting_card=waiting_card,
        step=None if ops.step[op] == NO_STEP else int(ops.step[op]),
        start_ns=start,
        end_ns=start + dur,
    )


def _longest_wait(model: Model, cards: Ints) -> tuple[int, int] | None:
    """The collective in which another card waits longest for one of these, and its match on that one."""
    collectives = model.collectives
    is_theirs = np.isin(model.ops.card[collectives.op], cards)
    last = np.flatnonzero(is_theirs & (collectives.match != NO_MATCH) & (collectives.waited == 0))
    awaited = lookup(collectives.match, collectives.match[last])
    waits = collectives.waited * (~is_theirs & (awaited >= 0) & model.timeline.blocks)
    if not waits.any():
        return None
    return int(collectives.op[waits.argmax()]), int(collectives.op[last[awaited[waits.argmax()]]])


def called(model: Model, cards: Iterable[int]) -> str:
    """Such as `rank 3` or `ranks 4-7`, for positions."""
    names = [model.scope.called(model.scope.cards[card]["card"]) for card in cards]
    ranks = [name.removeprefix("rank ") for name in names]
    return f"ranks {spans(map(int, ranks))}" if len(names) > 1 and all(map(str.isdecimal, ranks)) else listed(names)


def each_step(model: Model) -> str:
    return " a step" if model.steps[0] != NO_STEP else ""


def op_name(model: Model, op: int) -> str:
    own = f"card = {model.scope.cards[model.ops.card[op]]['card']} AND id = {model.ops.id[op]}"
    row = model.scope.row(f"SELECT name FROM collectives WHERE {own} UNION ALL SELECT name FROM kernels WHERE {own}")
    return shortened(row.get("name") or "an unnamed op")
