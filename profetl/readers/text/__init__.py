"""The vendor's text form: trace JSON, CSV reports and communication summaries, in any subset."""

from profetl import schema
from profetl.intake.cards import Cards
from profetl.intake.inputs import Inputs
from profetl.readers.text import advice, collectives, kernels, memory, statistics, steps, summaries, tasks, trace
from profetl.readers.text.run import Run
from profetl.readers.text.timed_reports import read_timed_reports


def read(inputs: Inputs, cards: Cards) -> None:
    """The trace comes first: its slices are the rows that flows link, and the reports add to them."""
    run = Run(inputs, cards)
    trace.read_traces(run)
    if cards.wants("tasks", "kernels", "kernel_metrics", "collectives"):
        lists_all_kernels = kernels.read_kernel_report(run)
        tasks.read_task_time(run)
        if not lists_all_kernels:
            tasks.find_kernels(run)
        kernels.read_l2_cache(run)
    memory.read_memory(run)
    steps.read_steps(run)
    summaries.read_summaries(run)
    collectives.add_groups(run)
    statistics.read_statistics(run)
    read_timed_reports(run)
    advice.read_advice(run)
    if run.refusals and not any(map(cards.rows, schema.TABLES)):
        raise run.refusals[0]
    run.clock.describe()
