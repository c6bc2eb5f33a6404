"""The critical path: the work that a step's end waited for."""

import numpy as np
import pyarrow as pa

from profetl.analysis.replay.model import Model
from profetl.analysis.replay.ops import NO_STEP, card_ids
from profetl.analysis.replay.timeline import ABSENT_RANK, KINDS
from profetl.columns.arrays import nullable
from profetl.columns.keys import firsts

PATH = pa.schema(
    [
        ("card", pa.int64()),
        ("step", pa.int64()),  # null in a window without steps
        ("kind", pa.string()),  # one of `timeline.KINDS`
        ("id", pa.int64()),  # the card's `kernels` or `collectives` row; for a gap, the one that ends it
        ("awaited_rank", pa.int64()),  # of `absent_rank`, where the data names it
        ("start_ns", pa.int64()),
        ("dur_ns", pa.int64()),
    ]
)


def critical_path(model: Model) -> pa.Table:
    """The segments of each step's path, in order of time."""
    ops, timeline, piece = model.ops, model.timeline, model.path
    first = np.flatnonzero(firsts(timeline.op[piece], timeline.kind[piece], piece - np.arange(len(piece))))
    dur, piece = np.add.reduceat(timeline.dur[piece], first), piece[first]
    op, kind = timeline.op[piece], timeline.kind[piece]
    awaited = np.full(len(op), -1)
    awaited[kind == ABSENT_RANK] = model.collectives.absent_rank[model.collective_of(op[kind == ABSENT_RANK])]
    # A card without steps takes the step of the segment before it, or else the first.
    stepped = np.maximum.accumulate(np.where(ops.step[op] == NO_STEP, 0, np.arange(len(op))))
    step = np.maximum(ops.step[op[stepped]], model.steps[0])
    card = card_ids(model.scope)[ops.card[op]]
    columns = [card, nullable(step), pa.array(KINDS).take(kind), nullable(ops.id[op])]
    return pa.table([*columns, nullable(awaited), timeline.start[piece], dur], schema=PATH)
