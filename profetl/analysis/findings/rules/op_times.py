"""How much of each op's time lies on the critical path."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from profetl.analysis.replay.model import Model, required_model
from profetl.analysis.replay.ops import card_ids, on_one_axis
from profetl.analysis.replay.timeline import COMPUTING, HOST, TRANSFER
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Floats, Ints, Mask, nullable
from profetl.columns.intervals import covered, union
from profetl.columns.segments import sums

# A stretch of work that is over this soon, and ends in a wait for the host, goes at the host's pace.
_HOST_PACED_NS = 1_000_000


class OpTimes(NamedTuple):
    """Per op of the model, but for the last."""

    path: Ints  # computing, or moving data
    gap: Ints  # before it
    device: Ints  # the part of a kernel's `path` that a faster kernel would gain from
    is_kernel: Mask  # and on a card that has kernels on the path
    kernel_ns: Ints  # per card


def op_times(model: Model) -> OpTimes:
    return model.scope.once(_measure)


def moments(model: Model, first: Ints, last: Ints) -> dict[str, Ints | pa.Array]:
    """The columns that say where to look: from one op to another."""
    ops = model.ops
    place = {"card": card_ids(model.scope)[ops.card[first]], "step": nullable(ops.step[first])}
    return place | {"start_ns": ops.start[first], "end_ns": ops.end[last]}


def _measure(scope: Scope) -> OpTimes:
    model = required_model(scope)
    ops, timeline, piece = model.ops, model.timeline, model.path
    op, kind, dur, count = timeline.op[piece], timeline.kind[piece], timeline.dur[piece], len(ops.card)
    works = (kind == COMPUTING) | (kind == TRANSFER)
    stretch = np.cumsum(kind == HOST)
    is_host_paced = sums(dur * (kind != HOST), stretch, int(stretch[-1]) + 1) < _HOST_PACED_NS
    is_host_paced[-1] = False

    is_kernel = ops.is_kernel
    borrowed = (_stand_in_weights(model)[ops.card] * ops.dur * is_kernel).astype(np.int64)
    path = sums(dur * works, op, count) + borrowed
    device = np.minimum(sums(dur * (works & ~is_host_paced[stretch]), op, count) + borrowed, _alone(model, is_kernel))
    is_kernel = is_kernel & (sums(path * is_kernel, ops.card, model.shape[0]) > 0)[ops.card]
    gap = sums(dur * timeline.is_gap[piece], op, count)
    return OpTimes(path, gap, device, is_kernel, sums(ops.dur * is_kernel, ops.card, model.shape[0]))


def _stand_in_weights(model: Model) -> Floats:
    """Where the path computes on a card whose kernels the input lacks, a peer's kernels count in their place."""
    weights = np.zeros(model.shape[0])
    if model.has_kernels.all():
        return weights
    pieces, stage = model.on_path(model.timeline.kind == COMPUTING), model.peers.of
    unseen = sums(model.timeline.dur[pieces], model.piece_card[pieces], len(stage)) * ~model.has_kernels
    seen = np.flatnonzero(model.has_kernels)
    stand_ins = seen[np.unique(stage[seen], return_index=True)[1]]
    computing = np.maximum(model.computing.sum(axis=1), 1)
    weights[stand_ins] = sums(unseen, stage, len(stage))[stage[stand_ins]] / computing[stand_ins]
    return weights


def _alone(model: Model, is_kernel: Mask) -> Ints:
    """How long each kernel ran with no other beside it."""
    shift = on_one_axis(model.ops)
    start, end = model.ops.start + shift, model.ops.end + shift
    earlier_end = np.maximum.accumulate(end[is_kernel])[:-1]
    shared = union(start[is_kernel][1:], np.minimum(earlier_end, end[is_kernel][1:]))
    return model.ops.dur - covered(shared, start, end)
