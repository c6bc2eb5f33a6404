"""Read the trace, then let each report add to its rows."""

from profetl import schema
from profetl.dataset.process_tables import ProcessTables
from profetl.inputs.staging import Inputs
from profetl.readers.text import trace
from profetl.readers.text.export import TextExport
from profetl.readers.text.reports import advice, communication, kernels, memory, statistics, steps, tasks
from profetl.readers.text.reports.timed import read_timed_reports
from profetl.readers.text.trace import collectives


def read(inputs: Inputs, cards: ProcessTables) -> None:
    """The trace comes first: its slices are the rows that flows link, and the reports add to them."""
    export = TextExport(inputs, cards)
    trace.read_traces(export)
    if cards.wants("tasks", "kernels", "kernel_metrics", "collectives"):
        lists_all_kernels = kernels.read_kernel_report(export)
        tasks.read_task_time(export)
        if not lists_all_kernels:
            tasks.find_kernels(export)
        kernels.read_l2_cache(export)
    memory.read_memory(export)
    steps.read_steps(export)
    communication.read_summaries(export)
    collectives.add_groups(export)
    statistics.read_statistics(export)
    read_timed_reports(export)
    advice.read_advice(export)
    if export.refusals and not any(map(cards.rows, schema.TABLES)):
        raise export.refusals[0]
    export.clock.describe()
