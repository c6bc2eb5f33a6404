"""A capture that is too large to hold is replayed one chunk at a time.

A chunk is a run of whole steps. A step that is too large itself, or a capture without steps, is cut by time:

    step      1     2     3     4
    ops       200   200   200   1,200       with room for 500
    chunks   steps 1-2,  step 3,  and step 4 in three parts

Each chunk has a scope of its own, whose tables hold only its rows. So the model and the rules need not know of it.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from profetl import limits
from profetl.analysis.older_sends import pair_older_sends
from profetl.analysis.replay.ops import NO_STEP, TIMED, Handover, columns
from profetl.analysis.replay.totals import stated_times
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, ints
from profetl.columns.segments import edges_by_size, greatest, least, sums
from profetl.dataset.selection import EARLIEST, LATEST
from profetl.dataset.sql import Session

_CHUNKS = 20  # each reads through the rows of many cards, so past this many they grow as far as memory allows
_BUCKETS = 1 << 16  # a step is cut at one of this many instants

# A collective takes twice the memory of a kernel.
_WORK = f"""(
    SELECT card, step, start_ns, dur_ns, 1 AS weight FROM kernels WHERE {TIMED}
    UNION ALL SELECT card, step, start_ns, dur_ns, 2 FROM collectives WHERE {TIMED})"""
_EXTENT = "sum(weight)::BIGINT AS weight, min(start_ns) AS start, max(start_ns + dur_ns) AS end"
_CELLS = f"SELECT card, step, count(*) FILTER (weight = 2) AS collectives, {_EXTENT} FROM {_WORK} GROUP BY ALL"


@dataclass(frozen=True)
class Chunk:
    first_step: int  # NO_STEP in a capture without steps
    last_step: int
    start: int  # of its first op
    end: int  # of its last
    part: int = 1  # of its step
    parts: int = 1
    # Its share of the time, with no gap between chunks. An op is placed by its start, if its step does not say.
    since: int = EARLIEST
    until: int = LATEST

    @property
    def name(self) -> str:
        if self.first_step != self.last_step:
            return f"steps {self.first_step}-{self.last_step}"
        whole = "the capture" if self.first_step == NO_STEP else f"step {self.first_step}"
        return whole if self.parts == 1 else f"part {self.part} of {self.parts} of {whole}"

    def holds(self, start: str, *, has_stepless: bool) -> str:
        """A condition on a row with a `step`, and with this column for its start."""
        after, before = f"{start} >= {self.since}", f"{start} < {self.until}"
        if self.first_step == NO_STEP:
            return f"{after} AND {before}"
        own = [f"step BETWEEN {self.first_step} AND {self.last_step}"]
        own += [after] * (self.part > 1) + [before] * (self.part < self.parts)
        return " AND ".join(own) + (f" OR step ISNULL AND {after} AND {before}" if has_stepless else "")


class Plan(NamedTuple):
    chunks: list[Chunk]
    steps: Ints  # of all of them
    has_stepless: bool  # ops
    has_large_chunks: bool  # of over `limits.CHUNK_OPS`, as only those of several cards can be
    # Grids, with a row per card and a column for each of those steps.
    collectives: Ints  # how many
    computing: Ints
    idle: Ints


class ChunkScope(Scope):
    """What takes a scan of the whole capture, and is the same in each chunk, is asked of the whole."""

    def __init__(self, session: Session, whole: Scope, plan: Plan, chunk: Chunk, handover: Handover | None) -> None:
        super().__init__(session, whole.top)
        self._whole, self.plan, self.chunk, self.handover = whole, plan, chunk, handover

    @property
    def whole(self) -> Scope:
        return self._whole

    def has(self, table: str, condition: str = "true") -> bool:
        return self.whole.has(table, condition)

    def of_whole(self, keep: Callable[[Scope], str]) -> str:
        return self._copied(self.whole.once(keep))

    @cached_property
    def skews(self) -> str:
        return self._copied(self.whole.skews)

    def _copied(self, kept: str) -> str:
        return self.session.hold(kept.replace(".", "_"), self.whole.session.read(f"FROM {kept}"))


def plan_chunks(scope: Scope, most_of_a_step: int) -> Plan | None:
    """None if the capture fits whole. Only a lone card's step can be cut with no loss, so others may be larger."""
    store, room = scope.session.store, limits.CHUNK_OPS
    stored = (store.rows("kernels", row["card"]) + 2 * store.rows("collectives", row["card"]) for row in scope.cards)
    if sum(stored) <= room:
        return None
    cells = columns(scope, _CELLS)
    has_step = cells["step"] != NO_STEP
    cells = {name: values[has_step] for name, values in cells.items()} if has_step.any() else cells
    steps, step = np.unique(cells["step"], return_inverse=True)
    weight, count = sums(cells["weight"], step, len(steps)), len(steps)
    start, end = least(cells["start"], step, count), greatest(cells["end"], step, count)
    most = max(most_of_a_step, room) if len(np.unique(cells["card"])) > 1 else room
    room = min(max(room, int(weight.sum()) // _CHUNKS), most)

    chunks: list[Chunk] = []
    held = 0
    for number, ops, first, last in zip(*(column.tolist() for column in (steps, weight, start, end)), strict=True):
        if chunks and (held := held + ops) <= room:
            chunks[-1] = replace(chunks[-1], last_step=number, end=max(chunks[-1].end, last))
        else:
            chunk, held = Chunk(number, number, first, last), ops
            chunks += _parts(scope, chunk, most) if ops > most else [chunk]
    if len(chunks) < 2:
        return None
    bounds = [EARLIEST, *(chunk.start for chunk in chunks[1:]), LATEST]
    chunks = [replace(chunk, since=bounds[at], until=bounds[at + 1]) for at, chunk in enumerate(chunks)]
    collectives = np.zeros((len(scope.cards), count), np.int64)
    collectives[cells["card"], step] = cells["collectives"]
    is_large = min(most, max(room, int(weight.max()))) > limits.CHUNK_OPS
    return Plan(chunks, steps, not has_step.all(), is_large, collectives, *stated_times(scope, steps))


@contextmanager
def opened_chunk(scope: Scope, plan: Plan, chunk: Chunk, handover: Handover | None) -> Iterator[ChunkScope]:
    ops, arrivals = (chunk.holds(start, has_stepless=plan.has_stepless) for start in ("start_ns", "arrival_ns"))
    skew = max(map(abs, scope.skew_ns.values()), default=0)
    # The gaps before its first ops are its own.
    start = min(chunk.start, int(handover.end.min())) if handover else chunk.start
    start, end = EARLIEST if chunk.since == EARLIEST else start - skew, max(chunk.end + skew, chunk.until)
    # Only by a bound on the start itself can DuckDB skip the earlier row groups.
    within = {
        table: f"start_ns BETWEEN {max(start - longest, EARLIEST)} AND {end} AND start_ns + dur_ns >= {start}"
        for table, longest in scope.once(_longest_rows).items()
    } | {
        "kernels": ops,
        "collectives": ops,
        "collective_arrivals": arrivals,
        "comm_transfers": "(card, collective_id) IN (SELECT card, id FROM collectives)",
        "steps": f"coalesce(step BETWEEN {chunk.first_step} AND {chunk.last_step}, true)",
    }
    whole = scope.session
    with Session(whole.store, whole.selection, whole_collectives=True, within=within, shares=whole) as session:
        pair_older_sends(session)
        with closing(ChunkScope(session, scope, plan, chunk, handover)) as part:
            yield part


def _longest_rows(scope: Scope) -> dict[str, int]:
    tables = ("api_calls", "framework_ops", "tasks", "comm_tasks")
    return {table: scope.row(f"SELECT max(dur_ns) AS ns FROM {table}")["ns"] or 0 for table in tables}


def _parts(scope: Scope, step: Chunk, most: int) -> list[Chunk]:
    """With about equally many ops each."""
    width = (step.end - step.start) // _BUCKETS + 1
    buckets = scope.session.read(f"""
        SELECT (start_ns - {step.start}) // {width} AS bucket, {_EXTENT} FROM {_WORK}
        WHERE {"true" if step.first_step == NO_STEP else f"step = {step.first_step}"} GROUP BY ALL ORDER BY bucket""")
    weight, start, end = (ints(buckets[name]) for name in ("weight", "start", "end"))
    total = int(weight.sum())
    first = edges_by_size(weight, ceil(total / ceil(total / most)))[:-1]
    extents = zip(start[first].tolist(), np.maximum.reduceat(end, first).tolist(), strict=True)
    return [replace(step, start=a, end=b, part=part, parts=len(first)) for part, (a, b) in enumerate(extents, 1)]
