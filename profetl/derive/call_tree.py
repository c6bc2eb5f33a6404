"""The parent of each framework operator, queue operation and Python frame.

The input gives only time ranges per thread. The parent is the innermost range of the same thread and kind that holds
the row. Operators and Python frames are two separate trees, and a queue operation hangs below an operator.

    thread  row                  time    parent
    main    aten::linear          0-50
    main    aten::addmm          10-40   aten::linear
    main    Enqueue@aclnnAddmm   20-25   aten::addmm
    main    a range, `backward`  60-90
    worker  autograd::engine...  65-80   `backward`: the one case that crosses threads
"""

import numpy as np

from profetl.columns.arrays import NO_TIME, Ints, Mask, nullable
from profetl.columns.joins import gather
from profetl.columns.nesting import innermost, parents
from profetl.dataset.card_columns import Spans, integers, like, matching, one_of, spans
from profetl.dataset.process_tables import CardTables

_TABLE = "framework_ops"


def derive_parents(host: CardTables) -> None:
    if not host.rows(_TABLE):
        return
    is_timed = integers(host, _TABLE, "start_ns", missing=NO_TIME) != NO_TIME
    is_frame = is_timed & matching(host, _TABLE, "category", one_of("python_function"))
    is_queue = is_timed & matching(host, _TABLE, "category", one_of("enqueue", "dequeue"))
    is_garbage_collection = matching(host, _TABLE, "category", one_of("GC"))
    is_op = is_timed & ~(is_frame | is_queue | is_garbage_collection)

    parent = np.full(len(is_op), -1, np.int64)
    parent[is_frame] = _parent_ids(spans(host, _TABLE, is_frame), _threads(host, is_frame))

    ops, thread = spans(host, _TABLE, is_op), _threads(host, is_op)
    is_backward = matching(host, _TABLE, "name", like("^autograd::engine::evaluate_function"))[is_op]
    parent[is_op] = _with_autograd_callers(ops, thread, is_backward, _parent_ids(ops, thread))

    queued = integers(host, _TABLE, "start_ns", is_queue)
    parent[is_queue] = gather(ops.id, innermost(queued, ops.start, ops.end, _threads(host, is_queue), thread))
    host.fill(_TABLE, parent_id=nullable(parent))


def _threads(host: CardTables, chosen: Mask) -> Ints:
    return (integers(host, _TABLE, "pid", chosen) << 32) + integers(host, _TABLE, "tid", chosen)  # a null is -1, so add


def _parent_ids(rows: Spans, thread: Ints) -> Ints:
    return gather(rows.id, parents(rows.start, rows.end, thread))


def _with_autograd_callers(ops: Spans, thread: Ints, is_backward: Mask, parent: Ints) -> Ints:
    """Autograd's threads work for the thread that waits in `backward()`, so its ranges hold their operators."""
    on_worker = np.isin(thread, np.unique(thread[is_backward & (parent < 0)]))
    if on_worker.any():
        callers, orphans = ops.where(~on_worker), on_worker & (parent < 0)
        holder = innermost(ops.start[orphans], callers.start, callers.end)
        holds_all = gather(callers.end, holder) >= ops.end[orphans]
        parent[orphans] = gather(callers.id, np.where(holds_all, holder, -1))
    return parent
