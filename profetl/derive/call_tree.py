"""The parent of each framework operator, queue operation and Python frame."""

import numpy as np

from profetl.columns.arrays import Ints, Mask, nullable
from profetl.columns.joins import gather
from profetl.columns.nesting import innermost, parents
from profetl.dataset.process_tables import CardTables
from profetl.derive.rows import NO_TIME, Spans, integers, like, matching, one_of, spans

_TABLE = "framework_ops"


def derive_parents(host: CardTables) -> None:
    if not host.rows(_TABLE):
        return
    is_timed = integers(host, _TABLE, "start_ns", missing=NO_TIME) != NO_TIME
    is_frame, is_queue, is_collection = (
        is_timed & matching(host, _TABLE, "category", one_of(*categories))
        for categories in (("python_function",), ("enqueue", "dequeue"), ("GC",))
    )
    is_op = is_timed & ~(is_frame | is_queue | is_collection)
    parent = np.full(len(is_op), -1, np.int64)
    parent[is_frame] = _nested(spans(host, _TABLE, is_frame), _threads(host, is_frame))
    ops, thread = spans(host, _TABLE, is_op), _threads(host, is_op)
    is_backward = matching(host, _TABLE, "name", like("^autograd::engine::evaluate_function"))[is_op]
    parent[is_op] = _adopted(ops, thread, is_backward, _nested(ops, thread))
    queued = integers(host, _TABLE, "start_ns", is_queue)
    parent[is_queue] = gather(ops.id, innermost(queued, ops.start, ops.end, _threads(host, is_queue), thread))
    host.fill(_TABLE, parent_id=nullable(parent))


def _threads(host: CardTables, chosen: Mask) -> Ints:
    return (integers(host, _TABLE, "pid", chosen) << 32) + integers(host, _TABLE, "tid", chosen)


def _nested(rows: Spans, thread: Ints) -> Ints:
    return gather(rows.id, parents(rows.start, rows.end, thread))


def _adopted(ops: Spans, thread: Ints, is_backward: Mask, parent: Ints) -> Ints:
    """Autograd's threads work for the thread that waits in `backward()`, so its ranges hold their operators."""
    on_worker = np.isin(thread, np.unique(thread[is_backward & (parent < 0)]))
    if on_worker.any():
        callers, orphans = ops.where(~on_worker), on_worker & (parent < 0)
        holder = innermost(ops.start[orphans], callers.start, callers.end)
        holds_all = gather(callers.end, holder) >= ops.end[orphans]
        parent[orphans] = gather(callers.id, np.where(holds_all, holder, -1))
    return parent
