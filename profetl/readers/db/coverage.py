"""Which of our tables each of the vendor's fills, and a finding for whatever else a file holds."""

from collections.abc import Iterator

from profetl.ascend import db_tables
from profetl.ascend.db_series import SAMPLED
from profetl.diagnostics import Code, Diagnostic
from profetl.readers.db.database import Database, plain
from profetl.readers.db.summaries import has_overlap

UNCONVERTED = Code(
    "db.unconverted",
    "warning",
    "A SQLite file has a table or a column that profetl does not know. The count is of its rows.",
    "Read it from the file itself, with any SQLite client.",
)
VIEWER_TABLES = Code(
    "db.viewer_tables",
    "info",
    "MindStudio Insight has opened this file and added tables of its own. The count is of their rows.",
    "Nothing. They follow from the profiler's tables, which were read.",
)

FILLS = {
    **dict.fromkeys((sampled.table for sampled in SAMPLED), "counters"),
    **dict.fromkeys(("META_DATA", "STRING_IDS", "SESSION_TIME_INFO", "HOST_INFO", "NPU_INFO", "RANK_DEVICE_MAP"), ""),
    **dict.fromkeys(db_tables.ENUMS, ""),
    **dict.fromkeys(("TASK", "MEMCPY_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO"), "tasks"),
    **dict.fromkeys(("PYTORCH_API", "PYTORCH_CALLCHAINS", "GC_RECORD"), "framework_ops"),
    **dict.fromkeys(("OSRT_API", "CCU", "DPU_TASK"), "events"),
    **dict.fromkeys(("MEMORY_RECORD", "NPU_MODULE_MEM"), "memory_samples"),
    **dict.fromkeys(("STEP_TIME", "StepTraceTime"), "steps"),
    "CANN_API": "api_calls flows",
    "CONNECTION_IDS": "flows",
    "COMPUTE_TASK_INFO": "kernels",
    "TASK_PMU_INFO": "kernel_metrics",
    "COMMUNICATION_OP": "collectives comm_groups",
    "COMMUNICATION_TASK_INFO": "comm_tasks",
    "OVERLAP_ANALYSIS": "overlap",
    "SAMPLE_PMU_SUMMARY": "reported_statistics",
    "MSTX_EVENTS": "markers",
    "NPU_MEM": "counters memory_samples",
    "NPU_OP_MEM": "memory_samples allocations",
    "OP_MEMORY": "allocations",
    "CommAnalyzerTime": "collectives",
    "CommAnalyzerBandwidth": "comm_transfers comm_packets",
    "CommAnalyzerMatrix": "comm_links comm_link_samples",
}
_BY_PLAIN_NAME = {plain(name): name for name in FILLS}
_INSIGHT_TABLES = {plain(name) for name in ("status_info", "connectionCats", "OVERLAP_ANALYSIS")}
# Insight's additions, and what other releases call or add to a table.
_OTHER_COLUMNS = {plain(name) for name in ("depth", "waitNs", "mixBlockDim", "deviceId")}


def filled(db: Database) -> set[str]:
    names = (name for name in FILLS if db.has(name) and (name != "OVERLAP_ANALYSIS" or has_overlap(db)))
    return {table for name in names for table in FILLS[name].split()}


def left_out(db: Database) -> Iterator[Diagnostic]:
    for key, table in db.tables.items():
        if key in _INSIGHT_TABLES and not (key == plain("OVERLAP_ANALYSIS") and has_overlap(db)):
            yield VIEWER_TABLES(f"the table {table.name} is Insight's", file=db.file, count=db.count(key))
        elif key not in _BY_PLAIN_NAME:
            yield UNCONVERTED(f"the table {table.name} is not converted", file=db.file, count=db.count(key))
        else:
            known = _OTHER_COLUMNS | set(map(plain, db_tables.columns(_BY_PLAIN_NAME[key])))
            if others := ", ".join(column for column in table.columns if plain(column) not in known):
                message = f"these columns of {table.name} are not converted: {others}"
                yield UNCONVERTED(message, file=db.file, count=db.count(key))
