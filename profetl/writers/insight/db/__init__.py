"""MindStudio Insight's db form: `ascend_pytorch_profiler_N.db` and `analysis.db` per card, and the cluster's db."""

import json
from functools import partial
from pathlib import Path

from profetl.ascend.db_tables import SCHEMA_VERSION
from profetl.dataset.reader import Store
from profetl.diagnostics import Code, Diagnostic
from profetl.writers import Options, WriteTask
from profetl.writers.insight.card_folders import EXPORT_FOLDER, Placed, place
from profetl.writers.insight.cluster.db_form import write_analysis_db, write_cluster_db
from profetl.writers.insight.db import device, host
from profetl.writers.insight.db.connections import Connections
from profetl.writers.insight.db.memory import write_memory
from profetl.writers.insight.db.profile import Profile
from profetl.writers.insight.db.samples import write_samples
from profetl.writers.insight.db.source import CardSource
from profetl.writers.insight.vendor_db import vendor_db
from profetl.writers.timeline.files import report
from profetl.writers.timeline.preflight import check_layers, with_timestamps

FOLDER = "insight-db"

NOT_HELD = Code(
    "insight_db.not_held",
    "warning",
    "Insight's db form has fixed tables, and none for some of the data. The count is of the rows left out.",
    "They are in the dataset. `--to insight` writes the text form, which takes any lane, counter and flow.",
)
DETAILS_NOT_HELD = Code(
    "insight_db.details_not_held",
    "info",
    "Insight's db form has no column for some details of the rows that it does hold.",
    "They are in the dataset.",
)

_NO_TABLE = ("fusions", "advice", "reported_statistics", "instructions", "block_metrics", "benchmarks")
_NO_COLUMN = {
    "api_calls": ("family", "item", "extra"),
    "tasks": ("kernel_name", "extra"),
    "framework_ops": ("module_hierarchy", "flops", "extra"),
    "kernels": ("extra",),
    "kernel_metrics": ("extra",),
    "collectives": ("extra",),
    "comm_tasks": ("estimated_ns", "extra"),
    "memory_samples": ("extra",),
    "allocations": ("extra",),
}
_TIMED = ("tasks", "collectives", "api_calls", "framework_ops", "markers")


def plan(store: Store, options: Options) -> list[WriteTask]:
    cards, findings = with_timestamps(store, options.selection.cards(store))
    check_layers(store, cards, options.layers)
    for card in cards:
        options.selection.windows(store, card)  # a usage error comes before anything is written
    if other := [card for card in cards if store.subject(card) == "single_operator"]:
        findings.append(NOT_HELD("left out: operator profiles, which only the text form holds", count=len(other)))
    captures, ranks = place([card for card in cards if store.subject(card) != "single_operator"])
    tasks: list[WriteTask] = [partial(_write_card, placed, options) for cards in captures for placed in cards]
    tasks += [partial(_write_cluster, cards, options) for cards in captures]
    return [*tasks, partial(report, findings + ranks)]


def _write_cluster(
    cards: list[Placed], options: Options, store: Store, folder: Path, scratch: Path
) -> list[Diagnostic]:
    write_cluster_db(store, cards, options.selection, folder / FOLDER / cards[0].root)
    return []


def _write_card(placed: Placed, options: Options, store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    placed.write_identity(folder / FOLDER / placed.folder)
    export = folder / FOLDER / placed.folder / EXPORT_FOLDER
    source = CardSource(store, placed, options, scratch)
    connections = Connections(source)
    with vendor_db(export / f"ascend_pytorch_profiler_{placed.rank}.db") as db:
        profile = Profile(db, placed.device, _pid(source))
        for write in (
            *(host.write_calls, host.write_framework, host.write_markers),
            *(device.write_tasks, device.write_kernels, device.write_metrics, device.write_communication),
        ):
            write(source, profile, connections)
        for write_unlinked in (host.write_events, device.write_overlap_and_steps, write_samples, write_memory):
            write_unlinked(source, profile)
        profile.finish()
        _write_identity(placed, profile)
        db.index("TaskIndex", "TASK", "startNs, globalTaskId")
        db.index("CommunicationTaskIndex", "COMMUNICATION_TASK_INFO", "globalTaskId")
    write_analysis_db(store, placed, options.selection, export)
    return _left_out(source)


def _pid(source: CardSource) -> int:
    for table in ("api_calls", "framework_ops"):
        for rows in source.store.batches(table, ["pid"], source.host):
            if len(rows) and 0 < (pid := rows["pid"][0].as_py() or 0) < 2**31:
                return pid
    return (source.placed.card["pid"] or 0) % 2**31 or 1


def _write_identity(placed: Placed, profile: Profile) -> None:
    db, card = profile.db, placed.card
    db.insert("RANK_DEVICE_MAP", {"rankId": placed.rank, "deviceId": placed.device})
    db.insert("NPU_INFO", {"id": placed.device, "name": card["chip"] or "UNKNOWN"})
    db.insert_rows("HOST_INFO", [placed.host] if placed.host else [])
    # Insight draws nothing before the session's start, and its query for flows then never returns.
    starts = (card["session_start_ns"], profile.first_ns if profile.first_ns is not None else card["start_ns"])
    start = min((ns for ns in starts if ns is not None), default=0)
    end = max(card["session_end_ns"] or start, profile.last_ns or start)
    if start != card["session_start_ns"]:
        start -= 1  # so that the first row is after it
    db.insert("SESSION_TIME_INFO", {"startTimeNs": start, "endTimeNs": end})

    parts = dict(zip(("_MAJOR", "_MINOR", "_MICRO"), map(str, SCHEMA_VERSION), strict=True))
    entries = {f"SCHEMA_VERSION{part}": text for part, text in (parts | {"": ".".join(parts.values())}).items()}
    entries |= {name: value if isinstance(value, str) else json.dumps(value) for name, value in placed.metadata.items()}
    entries |= {"RANK_LABEL": card["label"]} if card["label"] else {}
    db.insert_rows("META_DATA", [{"name": name, "value": value} for name, value in entries.items()])


def _left_out(source: CardSource) -> list[Diagnostic]:
    store, card = source.store, source.card
    counts = source.left_out
    counts.update({f"rows of {table}": store.rows(table, card) for table in _NO_TABLE})
    for table in _TIMED:
        counts[f"{table} with no start time"] += sum(b[0].null_count for b in store.batches(table, ["start_ns"], card))
    details = [
        f"{table}.{name}" for table, names in _NO_COLUMN.items() for name in store.filled_columns(table, card, names)
    ]
    details += sorted(source.lost_details)
    findings = [NOT_HELD(f"left out: {what}", file=FOLDER, count=count) for what, count in counts.items() if count]
    if details:
        findings.append(DETAILS_NOT_HELD(f"left out: {', '.join(details)}", file=FOLDER))
    return findings
