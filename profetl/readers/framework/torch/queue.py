"""The task queue: an operator's thread enqueues its launch, and another thread dequeues and makes it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, labels
from profetl.columns.joins import gather, lookup
from profetl.intake.cards import Cards
from profetl.readers.framework.clock import Clock
from profetl.readers.framework.files import Files, Records, joined
from profetl.readers.framework.ranges import UNFINISHED, Ranges, add_flows, add_ranges, joined_ranges
from profetl.readers.framework.torch import layouts

_ENQUEUE, _DEQUEUE = 0, 2  # the kind of a start mark; its end mark's is one more


class Queue(NamedTuple):
    enqueues: Ranges
    dequeues: Ranges
    enqueue_of: Ints  # for each dequeue, a position in `enqueues`

    def origin(self, time: Ints, tid: Ints) -> tuple[Mask, Ints, Ints]:
        """Whether each moment is in a dequeue, and the time and thread that asked for what happened then."""
        dequeue = self.dequeues.holding(time, tid)
        enqueue, queued = gather(self.enqueue_of, dequeue), dequeue >= 0
        asked, asker = gather(self.enqueues.start, enqueue), gather(self.enqueues.tid, enqueue)
        return queued, np.where(queued, asked, time), np.where(queued, asker, tid)


def read_queue(files: Files, cards: Cards, clock: Clock) -> Queue:
    def is_sound(marks: Records) -> Mask:
        return clock.is_plausible(marks["time"]) & (marks["kind"] <= _DEQUEUE + 1) & (marks["tid"] > 0)

    marks = joined(files.records("torch.op_mark", layouts.MARKS, is_sound))
    if not marks:
        return Queue(joined_ranges([]), joined_ranges([]), np.empty(0, np.int64))
    names, codes = marks.texts["name"].dictionary, marks.texts["name"].indices.fill_null(-1).to_numpy()
    (enqueue_start, enqueue), (dequeue_start, dequeue) = (_pairs(marks, codes, side) for side in (_ENQUEUE, _DEQUEUE))
    cards.report(UNFINISHED("queue marks have no partner", count=len(marks) - 2 * (len(enqueue) + len(dequeue))))

    def add(category: str, first: Ints, last: Ints, name: pa.DictionaryArray) -> Ranges:
        start, end = clock.ns(marks["time"][first]), clock.ns(marks["time"][last])
        pid, tid = (marks.numbers[column][last].astype(np.int64) for column in ("pid", "tid"))
        return add_ranges(cards, clock, start, end, tid, name, category=category, pid=pid)

    def titled(word: str, chosen: Ints) -> pa.DictionaryArray:
        titles = pa.concat_arrays([pa.array([word]), pc.binary_join_element_wise(word, names, "@")])
        return labels(chosen + 1, titles)

    correlation = marks["correlation"]
    # An enqueue's own name is often empty, so it takes that of its dequeue.
    enqueued = gather(codes[dequeue], lookup(correlation[enqueue], correlation[dequeue]))
    enqueues = add("enqueue", enqueue_start, enqueue, titled("Enqueue", enqueued))
    dequeues = add("dequeue", dequeue_start, dequeue, titled("Dequeue", codes[dequeue]))
    enqueue_of = lookup(correlation[dequeue], correlation[enqueue])
    add_flows(cards, "async_task_queue", gather(enqueues.id, enqueue_of), dequeues.id)
    return Queue(enqueues, dequeues, enqueue_of)


def _pairs(marks: Records, codes: Ints, side: int) -> tuple[Ints, Ints]:
    """An end mark closes the start mark just before it among those of its thread and name."""
    kind = marks.numbers["kind"]
    at = np.flatnonzero((kind == side) | (kind == side + 1))
    at = at[np.argsort(marks["time"][at], kind="stable")]
    lane = marks.numbers["tid"][at].astype(np.int64) << 31 | (codes[at] + 1)
    order = np.argsort(lane, kind="stable")
    first, last, lane = at[order[:-1]], at[order[1:]], lane[order]
    paired = (kind[first] == side) & (kind[last] != side) & (lane[1:] == lane[:-1])
    paired &= marks.stretch[first] == marks.stretch[last]
    first, last = first[paired], last[paired]
    order = np.argsort(last)
    return first[order], last[order]
