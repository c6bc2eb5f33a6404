"""How well the replay fits the real step, and how far that is from an even one."""

from dataclasses import replace

from profetl.analysis.blocks import Facts
from profetl.analysis.findings.absent import without_waits
from profetl.analysis.replay.collectives import NO_MATCH
from profetl.analysis.replay.evening import evening_of
from profetl.analysis.replay.graph import Durations
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.ops import NO_STEP
from profetl.analysis.replay.timeline import DISPATCH, IDLE, KINDS, STALL
from profetl.columns.joins import combined_key, occurrence
from profetl.columns.segments import medians

_LOST_SENDS = 0.1  # more unmatched ones than this share are with a stage that is absent


def replay_figures(model: Model) -> Facts:
    steps = len(model.steps)

    def without_gaps(durations: Durations) -> int:
        unpaced = replace(durations, absent_keep_pace=False)
        return model.replayed_step(model.without(unpaced, DISPATCH, IDLE, STALL))

    replayed = without_gaps(model.recorded)
    # Evening out can lengthen the one path that counted. The recorded run is then the better one.
    ideal = min(without_gaps(even), replayed) if (even := _ideal(model)) else None
    on_path = model.path_by_kind // steps
    return {
        "steps": 0 if model.steps[0] == NO_STEP or not model.has_whole_steps else steps,
        "is_whole": model.is_whole,
        "step_ns": model.step_ns,
        "replayed_ns": replayed,
        "error_ratio": abs(replayed - model.step_ns) / model.step_ns,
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
