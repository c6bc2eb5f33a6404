"""How well the replay fits the real step, and how far that is from an even one."""

from dataclasses import replace

import numpy as np

from profetl.analysis.blocks import Facts
from profetl.analysis.findings.absent import undue_waits, without_waits
from profetl.analysis.replay.evening import evening_of
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.ops import NO_STEP
from profetl.analysis.replay.timeline import DISPATCH, IDLE, KINDS
from profetl.columns.segments import sums


def replay_figures(model: Model) -> Facts:
    timeline, steps = model.timeline, len(model.steps)
    is_dropped = (timeline.kind == DISPATCH) | (timeline.kind == IDLE)
    replayed = model.replayed_step(replace(model.recorded, pieces=np.where(is_dropped, 0, timeline.dur)))
    ideal = _ideal_step(model)
    on_path = sums(timeline.dur[model.path], timeline.kind[model.path], len(KINDS)) // steps
    return {
        "steps": 0 if model.steps[0] == NO_STEP else steps,
        "is_whole": model.is_whole,
        "step_ns": model.step_ns,
        "replayed_ns": replayed,
        "error_ratio": abs(replayed - model.step_ns) / model.step_ns,
        "ideal_ns": ideal,
        "slowdown": model.step_ns / ideal if ideal else None,
        "path": {f"{kind}_ns": ns for kind, ns in zip(KINDS, on_path.tolist(), strict=True)},
    }


def _ideal_step(model: Model) -> int | None:
    """With the same work spread evenly, and no absent rank late. None if there is no other card to wait for."""
    collectives, undue = model.collectives, undue_waits(model)
    if not (collectives.match >= 0).any() and not undue.any():
        return None
    ideal = without_waits(model, undue, collectives.waited)
    return model.replayed_step(replace(ideal, pieces=ideal.pieces + evening_of(model).all_even() - model.timeline.dur))
