"""The task queue: an operator's thread enqueues its launch, and another thread dequeues and makes it.

So the thread and time of a launch do not say which operator asked for it. The way back leads through the queue, whose
two sides share a correlation id. Each side is recorded as a start mark and an end mark.

    thread 1   aten::add   10-30
    thread 1   Enqueue     20-25   correlation 7
    thread 2   Dequeue     40-60   correlation 7
    thread 2   launch      50

The launch lies in dequeue 7, whose enqueue began at 20 on thread 1, inside `aten::add`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, dictionary_array, ints
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.clock import FrameworkClock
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


def read_queue(files: Files, cards: ProcessTables, clock: FrameworkClock) -> Queue:
    sides = _paired_marks(files, cards, clock)
    enqueued, dequeued = (joined(sides.pop(side)) for side in (_ENQUEUE, _DEQUEUE))
    if enqueued is None or dequeued is None:
        return Queue(joined_ranges([]), joined_ranges([]), np.empty(0, np.int64))

    def add(word: str, pairs: Records, codes: Ints) -> Ranges:
        """Named `word@name`, or only `word` where the code is -1."""
        titles = pc.binary_join_element_wise(word, dequeued.texts["name"].dictionary, "@")
        name = dictionary_array(codes + 1, pa.concat_arrays([pa.array([word]), titles]))
        columns = {"category": word.lower(), "pid": pairs.numbers["pid"]}
        return add_ranges(cards, clock, pairs["start"], pairs["time"], pairs["tid"], name, **columns)

    codes = ints(dequeued.texts["name"].indices)
    # As in the vendor's trace, an enqueue is named after its dequeue.
    enqueues = add("Enqueue", enqueued, gather(codes, lookup(enqueued["correlation"], dequeued["correlation"])))
    dequeues = add("Dequeue", dequeued, codes)
    enqueue_of = lookup(dequeued["correlation"], enqueued["correlation"])
    add_flows(cards, "async_task_queue", gather(enqueues.id, enqueue_of), dequeues.id)
    return Queue(enqueues, dequeues, enqueue_of)


def _paired_marks(files: Files, cards: ProcessTables, clock: FrameworkClock) -> dict[int, list[Records]]:
    """For each side, its end marks, with the time of their `start`."""

    def is_sound(marks: Records) -> Mask:
        return clock.is_plausible(marks["time"]) & (marks["kind"] <= _DEQUEUE + 1) & (marks["tid"] > 0)

    sides: dict[int, list[Records]] = {_ENQUEUE: [], _DEQUEUE: []}
    waiting: list[Records] = []
    unpaired = 0
    for batch in files.records("torch.op_mark", layouts.MARKS, is_sound):
        batch.numbers["time"] = clock.ns(batch["time"])
        if marks := joined([*waiting, batch]):
            first, last, still_open = _pairs(marks)
            for side, parts in sides.items():
                chosen = marks["kind"][first] == side
                parts.append(marks.where(last[chosen]))
                parts[-1].numbers["start"] = marks["time"][first[chosen]]
            waiting = [marks.where(still_open)]
            unpaired += len(batch) - 2 * len(last)
    cards.report(UNFINISHED("queue marks have no partner", count=unpaired))
    return sides


def _pairs(marks: Records) -> tuple[Ints, Ints, Ints]:
    """The positions of each pair's start, of its end, and of the starts that are still open.

    An end closes the start just before it among the marks of its thread, side and name.
    """
    is_end = marks.numbers["kind"] % 2 == 1
    name, side = ints(marks.texts["name"].indices) + 1, marks["kind"] // 2
    lane = (marks["tid"] << 31) | (name << 1) | side
    order = np.argsort(lane, kind="stable")
    has_next = np.diff(lane[order], append=-1) == 0
    first, last = order[:-1], order[1:]
    paired = has_next[:-1] & ~is_end[first] & is_end[last] & (marks.stretch[first] == marks.stretch[last])
    start_of = np.full(len(order), -1)
    start_of[last[paired]] = first[paired]
    ends = np.flatnonzero(start_of >= 0)
    return start_of[ends], ends, np.sort(order[~has_next & ~is_end[order]])
