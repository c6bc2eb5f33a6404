"""What the vendor has already worked out: overlap, steps, and the communication summaries of `analysis.db`."""

import numpy as np
import pyarrow as pa

from profetl.ascend.db_tables import STEP_FIGURES
from profetl.ascend.groups import TIME_PARTS
from profetl.ascend.traces import OVERLAP_NAMES
from profetl.columns.arrays import dictionary_array, nullable
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.readers import comm_summary
from profetl.readers.db.conversions import span
from profetl.readers.db.database import Database

_SHARED = {"name": "hccl_op_name", "group": "group_name", "step": "step", "type": "type", "link": "transport_type"}
_SUMMARY_COLUMNS = _SHARED | {
    "start_us": "start_timestamp",
    **{f"{part}_ms": f"{part}_time" for part in TIME_PARTS},
    "size_mb": "transit_size",
    "large_packet_ratio": "large_packet_ratio",
    "packet_mb": "package_size",
    "count": "count",
    "packets_ms": "total_duration",
    "src": "src_rank",
    "dst": "dst_rank",
    "collective": "op_name",
}
_SUMMARIES = {
    "times": ("CommAnalyzerTime", comm_summary.TIMES),
    "bandwidths": ("CommAnalyzerBandwidth", comm_summary.BANDWIDTHS),
    "matrix": ("CommAnalyzerMatrix", comm_summary.MATRIX),
}


def has_overlap(db: Database) -> bool:
    """MindStudio Insight adds a table of that name to the files it opens, computed by other rules."""
    return db.has("OVERLAP_ANALYSIS") and (db.has("ENUM_OVERLAP_ANALYSIS_TYPE") or not db.has("status_info"))


def read_overlap(db: Database, cards: ProcessTables) -> None:
    if not has_overlap(db):
        return
    for rows in db.batches("OVERLAP_ANALYSIS", "deviceId startNs endNs type"):
        name = dictionary_array(np.where(rows["type"] < len(OVERLAP_NAMES), rows["type"], -1), OVERLAP_NAMES)
        cards.append_by_device("overlap", rows["deviceId"], span(rows["startNs"], rows["endNs"]) | {"name": name})


def read_step_spans(db: Database, cards: ProcessTables) -> None:
    rows = db.read("STEP_TIME", "id startNs endNs")
    if not len(rows["id"]):
        return
    for card in cards.devices or [cards.device(None)]:  # the host times the steps, for all of its devices
        card.append("steps", span(rows["startNs"], rows["endNs"]) | {"step": nullable(rows["id"])})


def read_step_figures(db: Database, cards: ProcessTables) -> None:
    rows = db.read("StepTraceTime", "deviceId", " ".join(STEP_FIGURES), "step")
    columns = {
        ours: comm_summary.scaled(pa.array(rows[theirs], from_pandas=True), 1000)
        for theirs, ours in STEP_FIGURES.items()
    }
    cards.append_by_device("steps", rows["deviceId"], columns | {"step": comm_summary.step_numbers(rows["step"])})


def read_summaries(db: Database, cards: ProcessTables) -> None:
    per_card: dict[CardTables, dict[str, pa.Table]] = {}
    for part, (table, fields) in _SUMMARIES.items():
        texts, floats = (
            " ".join(_SUMMARY_COLUMNS[field.name] for field in fields if field.type == kind)
            for kind in (pa.string(), pa.float64())
        )
        rows = db.read(table, "deviceId", floats, texts)
        for card, chosen in cards.by_device(rows["deviceId"]):
            columns = [pa.array(rows[_SUMMARY_COLUMNS[name]].take(chosen), from_pandas=True) for name in fields.names]
            per_card.setdefault(card, {})[part] = pa.table(columns, schema=fields)
    for card, parts in per_card.items():
        times, bandwidths, matrix = map(parts.get, _SUMMARIES)
        comm_summary.add_summary(cards, card, times=times, bandwidths=bandwidths, matrix=matrix, file=db.file)


def group_hashes(db: Database) -> dict[str, list[str]]:
    """The groups under which the summary lists each collective's name."""
    rows = pa.table(db.read("CommAnalyzerTime", texts="hccl_op_name group_name")).drop_null()
    groups = rows.group_by("hccl_op_name", use_threads=False).aggregate([("group_name", "distinct")])
    return dict(zip(groups["hccl_op_name"].to_pylist(), groups["group_name_distinct"].to_pylist(), strict=True))
