"""The critical path's segments, joined into slices that are long enough to read.

segments   MatMul 0-40, dispatch 40-42, Add 42-50, host 50-90, Mul 90-95
slices     computing 0-50 (2 ops, 2 in gaps), host 50-90, computing 90-95
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import limits
from profetl.analysis.replay.model import Model, over_chunks
from profetl.analysis.replay.path import critical_path
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.columns.keys import firsts
from profetl.formats import printing
from profetl.writers.timeline.lanes import CRITICAL_PATH

# Queued ops follow each other within a few microseconds. Such a gap does not end a slice, unless it is the host's.
_SHORT_GAP_NS = 10_000
_GAPS = ("dispatch", "idle")
_WAITS = ("host", *_GAPS)
_MOST_TRIMMED = 0.005  # of the path; more means clocks that were not aligned, whose slices go to extra lanes

_SLICES = """
    SELECT s.*, w.name AS op FROM (
        SELECT slice, min(card) AS card, min(step) AS step, arg_min(kind, place) AS kind,
               min(awaited_rank) AS awaited_rank, min(start_ns) AS start_ns, sum(dur_ns)::BIGINT AS dur_ns,
               nullif(count(id) FILTER (NOT is_joined), 0) AS ops, (sum(dur_ns) FILTER (is_joined))::BIGINT AS gaps_ns,
               arg_max(id, (dur_ns, -place)) FILTER (NOT is_joined) AS id
        FROM {segments} GROUP BY slice
    ) AS s
    LEFT JOIN (SELECT card, id, name FROM kernels UNION ALL SELECT card, id, name FROM collectives) AS w
        USING (card, id)
    ORDER BY slice"""

# Perfetto also needs this second lane: it folds a track with no child away, under "Global Track Events".
_TOTALS = """
    SELECT 'Totals' AS lane, coalesce('Path of step ' || step, 'Path of the window') AS name, min(start_ns) AS start_ns,
           0::BIGINT AS dur_ns,
           '{{' || string_agg('"' || kind || '_ns":' || ns, ',' ORDER BY ns DESC, kind) || '}}' AS extra
    FROM (SELECT step, kind, min(start_ns) AS start_ns, sum(dur_ns) AS ns FROM {segments} GROUP BY ALL)
    GROUP BY step ORDER BY step"""


class _Drawn(NamedTuple):
    """Of one chunk."""

    slices: pa.Table
    kinds: pa.Table  # the time of each, by step
    is_whole: bool


def path_slices(scope: Scope, *, only_first_chunk: bool) -> tuple[pa.Table | None, bool]:
    """Columns of `events`, or None if there is no path; and whether that is all of it."""
    drawn = islice(over_chunks(scope, _draw, limits.CHUNK_OPS), 1) if only_first_chunk else over_chunks(scope, _draw)
    if not (chunks := list(drawn)):
        return None, True
    slices = pa.concat_tables(chunk.slices for chunk in chunks)
    start, dur = _end_to_end(ints(slices["start_ns"]), ints(slices["dur_ns"]))
    slices = slices.set_column(0, "start_ns", pa.array(start)).set_column(1, "dur_ns", pa.array(dur)).filter(dur > 0)
    kinds = scope.session.hold("path_kinds", pa.concat_tables(chunk.kinds for chunk in chunks))
    totals = scope.session.read(_TOTALS.format(segments=kinds))
    return pa.concat_tables([slices, totals], promote_options="default"), chunks[0].is_whole or not only_first_chunk


def _draw(model: Model) -> _Drawn:
    path = critical_path(model)
    kinds = path.group_by(["step", "kind"], use_threads=False).aggregate([("start_ns", "min"), ("dur_ns", "sum")])
    kinds = kinds.rename_columns({"start_ns_min": "start_ns", "dur_ns_sum": "dur_ns"})
    return _Drawn(_joined(model.scope, path), kinds, model.is_whole)


def _joined(scope: Scope, path: pa.Table) -> pa.Table:
    number, is_joined = _runs(path)
    added = {"place": np.arange(len(path)), "slice": number, "is_joined": is_joined}
    segments = scope.session.hold("segments", pa.table({name: path[name] for name in path.column_names} | added))
    rows = pa.concat_batches(list(scope.session.batches(_SLICES.format(segments=segments))))

    awaited = printing.join("absent rank ", rows["awaited_rank"].cast(pa.string()))
    name = pc.coalesce(awaited, pc.replace_substring(rows["kind"], "_", " "))
    # Of a card without kernels, only the step's total is known, and not when it computed.
    name = pc.if_else(pc.and_(pc.equal(name, "computing"), rows["ops"].is_null()), "computing (estimated)", name)
    if len(scope.cards) > 1:
        cards, card = np.unique(ints(rows["card"]), return_inverse=True)
        name = printing.join(pa.array(map(scope.called, cards.tolist()), pa.string()).take(card), ": ", name)
    is_wait, op = pc.is_in(rows["kind"], pa.array(_WAITS)), printing.literals(rows["op"])
    details = {
        "step": rows["step"],
        "ops": pc.if_else(is_wait, None, rows["ops"]),
        "longest_op": pc.if_else(is_wait, None, op),
        "next_op": pc.if_else(is_wait, op, None),
        "gaps_ns": rows["gaps_ns"],
    }
    columns = {"start_ns": rows["start_ns"], "dur_ns": rows["dur_ns"], "name": name, "category": rows["kind"]}
    columns |= {"lane": pa.repeat(CRITICAL_PATH, len(rows)), "extra": printing.object_of(details)}
    return pa.table(columns)


def _end_to_end(start: Ints, dur: Ints) -> tuple[Ints, Ints]:
    """Where the path changes cards, the clocks' error can make it step back. Trim that, to keep it on one lane."""
    trimmed = np.maximum(start, np.append(start[0], np.maximum.accumulate(start + dur)[:-1]))
    left = np.maximum(start + dur - trimmed, 0)
    are_aligned = dur.sum() - left.sum() <= _MOST_TRIMMED * dur.sum()
    return (trimmed, left) if are_aligned else (start, dur)


def _runs(path: pa.Table) -> tuple[Ints, Mask]:
    """Each segment's slice, and whether it is a short gap that joins the segment before it."""
    start, dur, card, step, awaited = (ints(path[n]) for n in ("start_ns", "dur_ns", "card", "step", "awaited_rank"))
    kind = ints(path["kind"].combine_chunks().dictionary_encode().indices)
    follows_on = ~firsts(card, step) & (start == np.roll(start + dur, 1))
    is_joined = follows_on & (dur < _SHORT_GAP_NS) & mask(pc.is_in(path["kind"], pa.array(_GAPS)))
    leader = np.maximum.accumulate(np.where(is_joined, 0, np.arange(len(path))))
    return np.cumsum(~follows_on | firsts(kind[leader], awaited[leader])) - 1, is_joined
