"""How well the replay fits the real step, and how far that is from an even one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profetl.analysis.blocks import Facts
from profetl.analysis.findings.absent import without_waits
from profetl.analysis.findings.merging import step_count
from profetl.analysis.replay.collectives import NO_MATCH
from profetl.analysis.replay.evening import evening_of
from profetl.analysis.replay.graph import Durations
from profetl.analysis.replay.model import Extent, Model
from profetl.analysis.replay.ops import NO_STEP
from profetl.analysis.replay.timeline import DISPATCH, IDLE, KINDS, STALL
from profetl.columns.arrays import Ints
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.segments import medians

_LOST_SENDS = 0.1  # more unmatched ones than this share are with a stage that is absent


class Fit(NamedTuple):
    """Of one chunk, over all its steps."""

    extent: Extent
    replayed_ns: int
    ideal_ns: int | None
    path: Ints  # its time in each of `KINDS`
    has_kernels: bool


def fit_of(model: Model) -> Fit:
    def without_gaps(durations: Durations) -> int:
        unpaced = replace(durations, absent_keep_pace=False)
        return model.replayed_step(model.without(unpaced, DISPATCH, IDLE, STALL)) * len(model.steps)

    replayed = without_gaps(model.recorded)
    # Evening out can lengthen the one path that counted. The recorded run is then the better one.
    ideal = min(without_gaps(even), replayed) if (even := _ideal(model)) else None
    return Fit(model.extent, replayed, ideal, model.path_by_kind, bool(model.has_kernels.any()))


def replay_figures(fits: Sequence[Fit], *, is_cut_by_time: bool) -> Facts:
    steps = step_count([fit.extent for fit in fits])
    step_ns, replayed = sum(fit.extent.total_ns for fit in fits) // steps, sum(fit.replayed_ns for fit in fits) // steps
    ideals = [fit.ideal_ns for fit in fits if fit.ideal_ns is not None]
    ideal = sum(ideals) // steps if len(ideals) == len(fits) else None
    on_path = np.sum([fit.path for fit in fits], axis=0) // steps
    return {
        "steps": 0 if fits[0].extent.steps == [NO_STEP] or is_cut_by_time else steps,
        "is_whole": True,  # earlier releases replayed only the start of a large capture
        "step_ns": step_ns,
        "replayed_ns": replayed,
        "error_ratio": abs(replayed - step_ns) / step_ns,
        "ideal_ns": ideal,
        "slowdown": replayed / ideal if ideal else None,
        "path": {f"{kind}_ns": ns for kind, ns in zip(KINDS, on_path.tolist(), strict=True)},
    }


def _ideal(model: Model) -> Durations | None:
    """The same work spread evenly, usual transfers, and no absent rank late. None where that is not on record."""
    collectives, undue = model.collectives, model.undue_waits
    sends = collectives.match[collectives.is_p2p & model.peers.in_pipeline[model.ops.card[collectives.op]]]
    lacks_a_stage = (sends == NO_MATCH).sum() > _LOST_SENDS * len(sends)
    if model.is_cut or lacks_a_stage or not ((collectives.match >= 0).any() or undue.any()):
        return None
    on_time, op = without_waits(model, undue, collectives.waited), collectives.op
    nth = occurrence(combined_key(model.cell[op], collectives.op_type))
    alike = combined_key(model.peers.of[model.ops.card[op]], collectives.op_type, collectives.bytes, nth)
    pieces = on_time.pieces + evening_of(model).all_even() - model.timeline.dur
    return Durations(pieces, medians(on_time.transfers, alike, len(op))[alike])
