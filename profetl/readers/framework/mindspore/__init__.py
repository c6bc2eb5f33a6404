"""MindSpore's files: what its `analyse()` makes of them."""

from profetl.columns.joins import gather
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.clock import mindspore_clock
from profetl.readers.framework.files import Files
from profetl.readers.framework.mindspore.cpu_ops import read_cpu_ops
from profetl.readers.framework.mindspore.memory import read_memory
from profetl.readers.framework.mindspore.minddata import read_minddata
from profetl.readers.framework.mindspore.ops import link_markers, read_ops, read_shapes
from profetl.readers.framework.mindspore.scopes import add_scopes
from profetl.readers.framework.ranges import add_flows, joined_ranges, launches

FILES = r"mindspore\..*|(cpu_op|cpu_ms_memory_record|pipeline_profiling|parallel_strategy)_.*"
_LAUNCHERS = "KernelLaunch|LaunchTask"


def read(files: Files, cards: ProcessTables) -> None:
    ops = joined_ranges([])
    if files.take(r"mindspore\.op_range", peek=True):
        clock = mindspore_clock(files.inputs, cards)
        ranges = read_ops(files, cards, clock)
        if not clock.is_lost:  # else they cannot be compared with the launches
            ops = ranges
    time, tid, work = launches(cards)
    launcher = ops.holding(time, tid, ops.named(_LAUNCHERS))
    add_flows(cards, "async_npu", gather(ops.id, launcher), work)
    link_markers(cards, ops)
    add_scopes(cards, read_cpu_ops(files, cards), work, ops.names_at(launcher))
    read_shapes(files, cards)
    read_memory(files, cards)
    read_minddata(files, cards)
    if strategy := files.json(r"parallel_strategy_\d+\.json", dict):
        cards.info.extra = {"parallel_strategy": strategy}
