"""Tasks: what `task_time` adds to the trace's, and which are kernels when no report lists them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_ROW, ints, mask, nullable
from profetl.columns.joins import gather
from profetl.columns.matching import inverse, match_rows
from profetl.dataset.process_tables import CardTables
from profetl.diagnostics import Code
from profetl.formats.csv.columns import CsvRows
from profetl.readers.text.export import TextExport, columns_of, known
from profetl.readers.text.match_rules import BY_TASK

KERNELS_FROM_TASKS = Code(
    "text.kernels_from_tasks",
    "info",
    "No `kernel_details` or `op_summary` file lists these kernels, so they were told from other tasks by their type.",
    "Supply one of those files for operator types, shapes and PMU metrics.",
)

_CORES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV", "AI_CPU", "DSA_SQE", "DVPP")
_KERNEL_TYPES = "^(" + "|".join(_CORES) + "|AIC|AIV|FFTS_PLUS|KERNEL_.*)$"
_SHARED = ["id", "name", "start_ns", "dur_ns", "stream", "task_number", "context", "model"]


def runtime_types(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """A trace names a plain task by its runtime type, and may give the hardware's, such as `SDMA_SQE`, as its type."""
    name, given = batch["name"], batch["task_type"]
    is_hardwares = pc.match_substring_regex(given.dictionary, "_SQE$").take(given.indices)
    is_type = pc.match_substring_regex(name.dictionary, "^[A-Z][A-Z_0-9]*$").take(name.indices)
    swapped = mask(pc.and_(is_hardwares, is_type))
    task_type = pc.if_else(swapped, name.cast(pa.string()), given.cast(pa.string())) if swapped.any() else given
    return {"task_type": task_type, "is_wrapper": pa.array(np.zeros(len(batch), np.bool_))}


def read_task_time(export: TextExport) -> None:
    report = export.read_csv(["task_time"], ["kernel_name", "task_start", "Time(%)", "Count"], _task_time)
    if not report.buffer.rows:
        return
    rows = pa.Table.from_batches(export.clock.on_wall("tasks", batch) for batch in report.drain())
    is_statistic = mask(rows["is_statistic"])
    if export.cards.wants("reported_statistics") and not export.cards.rows("tasks"):
        for batch in rows.filter(is_statistic).to_batches():
            export.append("reported_statistics", batch)
    rows = rows.filter(~is_statistic).drop_columns(["extra"])
    for card, chosen in export.by_card(ints(rows["device"])):
        _join(card, rows.take(chosen))
    export.report_rounded(report)


def find_kernels(export: TextExport) -> None:
    for card in export.cards.devices:
        listed = np.concatenate([ints(card.read(table, ["id"])["id"]) for table in ("kernels", "comm_tasks")])
        # Releases of 2024 and 2025 call the tasks of both kinds of core `AI_CORE`.
        types = card.read("tasks", ["task_type"])["task_type"].unique().to_pylist()
        cores = pa.array(_CORES if "AI_VECTOR_CORE" in types or export.clock.is_monotonic else _CORES[1:])
        for tasks in card.batches("tasks", [*_SHARED, "task_type", "is_wrapper"]):
            is_named = pc.not_equal(tasks["name"], tasks["task_type"])
            is_kernel = mask(pc.and_(pc.match_substring_regex(tasks["task_type"], _KERNEL_TYPES), is_named))
            tasks = tasks.filter(is_kernel & ~mask(tasks["is_wrapper"]) & ~np.isin(ints(tasks["id"]), listed))
            core = pc.if_else(pc.is_in(tasks["task_type"], cores), tasks["task_type"], None)
            card.append("kernels", columns_of("kernels", tasks) | {"core_type": core})
            export.cards.report(KERNELS_FROM_TASKS("kernels are known only as tasks", count=len(tasks)))


def _task_time(rows: CsvRows) -> dict[str, pa.Array]:
    """One layout has a row a task. The other has a statistic for each, and no times."""
    kernel_name, task_type = rows.text("kernel_name", "Op Name"), rows.text("kernel_type", "Type")
    is_statistic = not rows.has("task_start")
    columns = {
        "is_statistic": pa.repeat(is_statistic, len(rows)),
        "name": pc.coalesce(kernel_name, task_type),
        "kernel_name": kernel_name,
        "task_type": task_type,
        "start_ns": rows.instants("task_start", unit="ns"),
        "dur_ns": rows.ns("task_time"),
        "kind": pa.repeat("task_time", len(rows)),
        "category": task_type,
        "count": rows.integers("Count"),
        "total_ns": rows.ns("Time(us)"),
        **{f"{name}_ns": rows.ns(name) for name in ("min", "avg", "max")},
    }
    rows.skip("task_stop")
    extra = rows.rest() if is_statistic else pa.nulls(len(rows), pa.string())
    return columns | {
        "stream": known(rows.integers("stream_id")),
        "task_number": known(rows.integers("task_id")),
        "extra": extra,
    }


def _join(card: CardTables, rows: pa.Table) -> None:
    """Fill the trace's tasks from their rows, and add the other rows as tasks.

    For a task with subtasks this file has the outer span, which the trace leaves out. Such a row is matched with one of
    the subtasks, outlasts it, and so is added too, as their wrapper.
    """
    tasks = card.read("tasks", ["start_ns", "dur_ns", "stream", "task_number", "context"])
    found = match_rows(tasks, rows, *BY_TASK)
    matched = rows.take(nullable(found))
    if len(tasks):
        card.fill("tasks", kernel_name=matched["kernel_name"], task_type=matched["task_type"])
    is_subtask = mask(tasks["context"].is_valid()) & (ints(matched["dur_ns"], 0) > ints(tasks["dur_ns"], 0) + 1)
    task = inverse(found, len(rows))
    is_wrapper = gather(is_subtask, task, missing=False)
    is_new = (task == NO_ROW) | is_wrapper
    added = rows.filter(is_new)
    # This file names the binary, not the operator. That name must not pass for one beside real ones.
    name = added["task_type" if len(tasks) else "name"]
    card.append("tasks", columns_of("tasks", added) | {"name": name, "is_wrapper": is_wrapper[is_new]})
