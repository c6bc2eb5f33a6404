"""`kernel_details` and `op_summary`, which list kernels and collectives with their PMU metrics, and `l2_cache`.

A kernel is a task too, and the trace has already given the tasks their ids. So each row is matched with its task, by
the rules of `match_rules.py`, and the kernel takes that task's id and times:

    trace: id  stream  task  start_ns      report: Name    Stream  Task  Start (ns)      kernel's id
           50  2       7     1000                  MatMul  2       7     1001            50
           51  2       7     9000                  Add     2       7     9000            51
                                                   Cast    2       8     9500            52, a new task

A report is wide and may be large. Its few key columns are matched first, and the rest is then streamed past the result.
"""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import schema
from profetl.ascend import metrics
from profetl.ascend.groups import name_parts
from profetl.ascend.reports import COLLECTIVE_CORES, IDLE_TASK, KERNEL_DETAILS
from profetl.columns import decimals
from profetl.columns.arrays import Mask, combine_chunks, ints, mask, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.matching import InOrder, inverse, match_rows
from profetl.dataset.process_tables import CardTables
from profetl.diagnostics import Code
from profetl.formats.csv.columns import CsvRows
from profetl.readers.text.export import ROUNDED, TextExport, columns_of, csv_columns, known
from profetl.readers.text.match_rules import BY_NAME, BY_SUBTASK

UNMATCHED = Code(
    "text.unmatched_rows",
    "warning",
    "Rows of a report belong to no row of the trace or of the kernel list, as when they are of different runs.",
    "Supply the files of one export. Kernels are kept as tasks of their own, and cache figures are left out.",
)

_HEADER = ("Name", "Op Name", "Duration", "Task Duration", "Accelerator Core", "Task Type")
_KINDS = ["is_collective", "is_placeholder", "task_type"]
_FROM_TASK = ["start_ns", "dur_ns", "stream", "task_number", "context", "model"]
# `l2_cache` has no times, so only the order tells reused task numbers apart. The name tells a task's subtasks apart.
_L2_RULES = (
    InOrder(("stream", "task_number", "name"), same_count=False),
    InOrder(("stream", "task_number"), same_count=False),
)
_METRICS = set(schema.table("kernel_metrics").arrow.names[3:]) - {"extra"}
_LOOKS_LIKE_METRIC = re.compile(
    r"ai[cv]_|_(ratio|rate|time|bw|cycles|fops|datas|hit|miss)(\(.*\)|_.*)?$", re.IGNORECASE
)


def read_kernel_report(export: TextExport) -> bool:
    """Returns whether there was a whole one."""
    report = export.read_csv(["kernel_details", "op_summary"], _HEADER, _kernel_rows)
    if not report.buffer.rows:
        return bool(report.file) and report.is_whole
    keys = report.buffer.read(["device", "name", *_KINDS, "step", "gap_ns", "op_type", *_FROM_TASK])
    keys = keys.set_column(keys.schema.get_field_index("start_ns"), "start_ns", export.clock.wall(keys["start_ns"]))
    is_collective, is_placeholder = mask(keys["is_collective"]), mask(keys["is_placeholder"])
    joined = []  # each card, the positions of its kernels in the report, and what they share with their tasks
    for card, rows in export.by_card(ints(keys["device"])):
        if is_collective[rows].any():
            _join_collectives(card, keys.take(rows[is_collective[rows]]))
        idle, rows = rows[is_placeholder[rows]], rows[~(is_collective | is_placeholder)[rows]]
        had_tasks = card.rows("tasks")
        joined.append((card, rows, _join_tasks(card, keys.take(rows))))
        added = card.rows("tasks") - had_tasks if had_tasks else 0
        export.cards.report(UNMATCHED("kernels have no task in the trace", file=report.file, count=added))
        if len(idle):
            _join_tasks(card, keys.take(idle))
    first = 0
    for batch in report.drain():
        for card, rows, shared in joined:
            low, high = np.searchsorted(rows, [first, first + len(batch)]).tolist()
            _add_kernels(card, batch.take(rows[low:high] - first), shared.slice(low, high - low))
        first += len(batch)
    tables = (card.read(table, ["start_ns"]) for card in export.cards.devices for table in ("kernels", "collectives"))
    if report.rounded and any(table["start_ns"].null_count for table in tables):
        message = f"start times read {report.rounded}, so a spreadsheet has rounded them. Durations were kept. "
        message += "For start times, supply trace_view.json or the original file."
        export.cards.report(ROUNDED(message, file=report.file))
    return report.is_whole


def read_l2_cache(export: TextExport) -> None:
    if not export.cards.wants("kernel_metrics"):
        return
    report = export.read_csv(["l2_cache"], ["Hit Rate", "Victim Rate"], _l2_rows)
    if not report.buffer.rows:
        return
    table = pa.Table.from_batches(report.drain())
    for card, chosen in export.by_card(ints(table["device"])):
        rows = table.take(chosen)
        if not card.rows("kernels"):
            ids = card.append("tasks", columns_of("tasks", rows) | {"is_wrapper": False})
            card.append("kernels", columns_of("kernels", rows) | {"id": ids})
        kernels = card.read("kernels", ["id", "name", "stream", "task_number"])
        ids = gather(ints(kernels["id"]), match_rows(rows, kernels, *_L2_RULES))
        rates = {name: rows[name] for name in ("l2_hit_rate", "l2_victim_rate")}
        measured = ints(card.read("kernel_metrics", ["id"])["id"])
        if len(measured):
            card.fill(
                "kernel_metrics", **{name: rate.take(nullable(lookup(measured, ids))) for name, rate in rates.items()}
            )
        card.append("kernel_metrics", pa.table(rates | {"id": ids}).filter((ids >= 0) & ~np.isin(ids, measured)))
        export.cards.report(UNMATCHED("cache figures are of no listed kernel", file=report.file, count=(ids < 0).sum()))


def _kernel_rows(rows: CsvRows) -> dict[str, pa.Array]:
    columns = csv_columns(rows, "kernels", KERNEL_DETAILS)
    has_blocks = pc.greater(columns["block_num"], 0)  # the vendor writes 0 where the level records none
    columns |= {name: pc.if_else(has_blocks, columns[name], None) for name in ("block_num", "mix_block_num")}
    for side in ("input", "output"):
        shapes = pc.utf8_trim(columns[f"{side}_shapes"], '"')
        columns[f"{side}_shapes"] = pc.if_else(pc.equal(shapes, ""), None, shapes)
        columns[f"{side}_formats"] = pc.replace_substring(columns[f"{side}_formats"], "FORMAT_", "")
    # A collective that runs on a core of the device also has a row for that kernel.
    is_kernel = pc.match_substring_regex(columns["name"], "(Aiv|Aicpu)Kernel$").fill_null(False)
    is_collective = pc.and_not(pc.is_in(columns["core_type"], pa.array(COLLECTIVE_CORES)), is_kernel)
    columns["core_type"] = pc.replace_substring_regex(columns["core_type"], "^HCCL$", "COMMUNICATION")
    is_placeholder = pc.equal(columns["core_type"], IDLE_TASK).fill_null(False)
    columns |= {"is_placeholder": is_placeholder, "task_type": pc.if_else(is_placeholder, IDLE_TASK, None)}
    for header in rows.unused():
        if metric := metrics.from_csv(re.sub(r"\s+(?=\w)", "_", unicodedata.normalize("NFKC", header))):
            columns[metric.column] = _metric(rows, header, metric)
    columns["metric_extra"] = rows.rest([header for header in rows.unused() if _LOOKS_LIKE_METRIC.search(header)])
    return columns | {"is_collective": is_collective, "extra": rows.rest()}


def _metric(rows: CsvRows, header: str, metric: metrics.Metric) -> pa.Array:
    if metric.column.endswith("_ns"):
        return rows.ns(header)
    if pa.types.is_integer(schema.table("kernel_metrics").arrow.field(metric.column).type):
        return rows.integers(header) if metric.scale == 1 else decimals.rounded(rows.floats(header), metric.scale)
    return pc.multiply(rows.floats(header), metric.scale)


def _join_collectives(card: CardTables, rows: pa.Table) -> None:
    """Fill the trace's collectives from their rows, and add those that it lacks."""
    traced = card.read("collectives", ["name", "start_ns", "dur_ns"])
    found = match_rows(rows, traced, *BY_NAME)
    if (found >= 0).any():
        own = rows.take(nullable(inverse(found, len(traced))))
        card.fill("collectives", **{name: own[name] for name in ("step", "gap_ns", "model")})
    rest = rows.filter(found < 0)
    parts = name_parts(rest["name"])
    op_type = pc.coalesce(combine_chunks(rest["op_type"]), parts["op_type"])
    card.append("collectives", columns_of("collectives", rest) | parts | {"op_type": op_type})


def _join_tasks(card: CardTables, rows: pa.Table) -> pa.Table:
    """What each kernel shares with its task. A kernel that the trace lacks becomes a task here."""
    tasks = card.read("tasks", ["id", "name", *_FROM_TASK])
    if not len(tasks):
        ids = card.append("tasks", columns_of("tasks", rows) | {"is_wrapper": False})
        return rows.select(["name", *_FROM_TASK]).append_column("id", [ids])
    found = match_rows(rows, tasks, *BY_SUBTASK, *BY_NAME)
    traced = tasks.take(nullable(found))
    ids = ints(traced["id"]).copy()
    ids[found < 0] = card.append("tasks", columns_of("tasks", rows.filter(found < 0)) | {"is_wrapper": False})
    # A CSV file cannot hold every name: a line break is written `\n`.
    is_escaped = pc.match_substring(rows["name"], "\\").fill_null(True)
    name = pc.coalesce(pc.if_else(is_escaped, traced["name"], None), rows["name"])
    return pa.table({"id": ids, "name": name} | {key: pc.coalesce(traced[key], rows[key]) for key in _FROM_TASK})


def _add_kernels(card: CardTables, batch: pa.RecordBatch, shared: pa.Table) -> None:
    ids = card.append("kernels", columns_of("kernels", batch) | columns_of("kernels", shared))
    values = {name: batch[name] for name in batch.schema.names if name in _METRICS} | {"extra": batch["metric_extra"]}
    values = {name: column for name, column in values.items() if column.null_count < len(batch)}
    if values:
        is_measured: Mask = np.logical_or.reduce([mask(column.is_valid()) for column in values.values()])
        card.append("kernel_metrics", pa.record_batch(values | {"id": ids}).filter(is_measured))


def _l2_rows(rows: CsvRows) -> dict[str, pa.Array]:
    return {
        "name": rows.text("Op Name"),
        "stream": known(rows.integers("Stream Id")),
        "task_number": known(rows.integers("Task Id")),
        "l2_hit_rate": rows.floats("Hit Rate"),
        "l2_victim_rate": rows.floats("Victim Rate"),
    }
