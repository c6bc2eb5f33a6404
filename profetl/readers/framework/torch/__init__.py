"""torch_npu's files: what its `analyse()` makes of them."""

from profetl.columns.joins import gather
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.clock import torch_clock
from profetl.readers.framework.files import Files
from profetl.readers.framework.ranges import Ranges, add_flows, launches
from profetl.readers.framework.torch.frames import read_frames
from profetl.readers.framework.torch.memory import read_memory
from profetl.readers.framework.torch.ops import read_collections, read_ops
from profetl.readers.framework.torch.queue import Queue, read_queue

FILES = r"torch\..*"


def read(files: Files, cards: ProcessTables) -> None:
    clock = torch_clock(files.inputs, cards)
    ops = read_ops(files, cards, clock)
    queue = read_queue(files, cards, clock)
    if not clock.is_lost:
        _link_launches(cards, ops, queue)
    read_memory(files, cards, clock, ops, queue)
    read_frames(files, cards, clock)
    read_collections(files, cards, clock)
    files.take(r"torch\.param_tensor_info")  # addresses of parameters, which `analyse()` leaves out as well


def _link_launches(cards: ProcessTables, ops: Ranges, queue: Queue) -> None:
    time, tid, work = launches(cards)
    if len(work):
        _, time, tid = queue.origin(time, tid)
        add_flows(cards, "async_npu", gather(ops.id, ops.holding(time, tid)), work)
