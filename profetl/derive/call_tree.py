"""The parent of each framework operator, queue operation and Python frame."""

import numpy as np

from profetl.columns.arrays import Ints, Mask, nullable
from profetl.columns.joins import gather
from profetl.columns.nesting import innermost, parents
from profetl.derive.rows import Spans, integers, like, matching, one_of, spans
from profetl.intake.cards import Card

_TABLE = "framework_ops"


def derive_parents(host: Card) -> None:
    if not host.rows(_TABLE):
        return
    rows = spans(host, _TABLE)
    thread = (integers(host, _TABLE, "pid") << 32) + integers(host, _TABLE, "tid")
    is_frame, is_queue, is_collection = (
        rows.timed & matching(host, _TABLE, "category", one_of(*categories))
        for categories in (("python_function",), ("enqueue", "dequeue"), ("GC",))
    )
    is_op = rows.timed & ~(is_frame | is_queue | is_collection)
    parent = np.full(len(rows.id), -1, np.int64)
    for kind in (is_op, is_frame):
        parent[kind] = gather(rows.id[kind], parents(rows.start[kind], rows.end[kind], thread[kind]))
    holder = innermost(rows.start[is_queue], rows.start[is_op], rows.end[is_op], thread[is_queue], thread[is_op])
    parent[is_queue] = gather(rows.id[is_op], holder)
    _adopt_backward(host, rows, thread, is_op, parent)
    host.fill(_TABLE, parent_id=nullable(parent))


def _adopt_backward(host: Card, rows: Spans, thread: Ints, is_op: Mask, parent: Ints) -> None:
    """Autograd's threads work for the thread that waits in `backward()`, so its ranges hold their operators."""
    is_root = is_op & (parent < 0)
    workers = np.unique(thread[is_root & matching(host, _TABLE, "name", like("^autograd::engine::evaluate_function"))])
    on_worker = np.isin(thread, workers)
    callers, orphans = rows.where(is_op & ~on_worker), is_root & on_worker
    holder = innermost(rows.start[orphans], callers.start, callers.end)
    holds_all = gather(callers.end, holder) >= rows.end[orphans]
    parent[orphans] = gather(callers.id, np.where(holds_all, holder, -1))
