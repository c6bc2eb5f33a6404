"""Choose a card's profile and analysis databases, and read their tables."""

from profetl.columns.threads import in_background
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.db import coverage, summaries
from profetl.readers.db.card_info import read_card_info
from profetl.readers.db.communication import read_communication
from profetl.readers.db.database import Database
from profetl.readers.db.framework import read_framework
from profetl.readers.db.host import read_calls, read_events, read_markers
from profetl.readers.db.links import Targets
from profetl.readers.db.memory import read_memory
from profetl.readers.db.metrics import Metrics
from profetl.readers.db.samples import read_core_summary, read_samples
from profetl.readers.db.tasks import Tasks

UNUSABLE = Code(
    "db.unusable",
    "error",
    "One of a card's SQLite files cannot be read at all. The message gives the cause.",
    "The card's other files were read. Copy or export this one again.",
)
SUPERSEDED = Code(
    "db.superseded",
    "info",
    "A card has several SQLite files of one kind. The framework's, which holds msprof's, is read; else the newest.",
    "To read another, give that file as the input.",
)

_LINKED = ("tasks", "kernels", "kernel_metrics", "api_calls", "framework_ops", "flows", "markers", "comm_tasks")
_COMMUNICATION = ("collectives", "comm_groups", "comm_transfers", "comm_packets", "comm_links", "comm_link_samples")


def read(inputs: Inputs, cards: ProcessTables) -> None:
    profile, analysis = _open(inputs, cards)
    if profile:
        read_card_info(profile, cards)
        if cards.wants(*_LINKED) or (cards.wants(*_COMMUNICATION) and profile.has("COMMUNICATION_OP")):
            _read_linked(profile, cards, summaries.group_hashes(analysis) if analysis else {})
        for reader, *tables in (
            (read_events, "events"),
            (read_samples, "counters"),
            (read_core_summary, "reported_statistics"),
            (read_memory, "memory_samples", "allocations"),
            (summaries.read_overlap, "overlap"),
            (summaries.read_step_spans, "steps"),
        ):
            if cards.wants(*tables):
                reader(profile, cards)
    if analysis:
        _add_devices(analysis, cards)
        if cards.wants("steps"):
            summaries.read_step_figures(analysis, cards)
        if cards.wants(*_COMMUNICATION):
            summaries.read_summaries(analysis, cards)
    for db in filter(None, (profile, analysis)):
        cards.diagnostics.extend([*coverage.left_out(db), *db.findings()])


def describe(inputs: Inputs, cards: ProcessTables) -> set[str]:
    """Set the cards' devices and info, and return the tables that `read` would fill. Reads no bulk data."""
    profile, analysis = _open(inputs, cards)
    if profile:
        read_card_info(profile, cards)
    if analysis:
        _add_devices(analysis, cards)
    for db in filter(None, (profile, analysis)):
        cards.diagnostics.extend(db.findings())
    return {table for db in filter(None, (profile, analysis)) for table in coverage.filled(db)}


def _read_linked(db: Database, cards: ProcessTables, known_hashes: dict[str, list[str]]) -> None:
    """The tables that refer to each other by `globalTaskId` and `connectionId`.

    The order matters. Kernels and communication give the tasks their names, and a flow needs the ids of its targets.
    """
    tasks = Tasks(db, cards)
    metrics = Metrics(db, tasks, cards.scratch)
    scan_metrics = metrics.scan if cards.wants("kernel_metrics") else lambda: None
    with in_background(scan_metrics) as scanned:
        tasks.read_kernels()
        collectives = read_communication(db, cards, tasks, known_hashes)
        markers = read_markers(db, cards)
        device_markers = tasks.add_markers(markers)
        work, wrappers = tasks.add()
        if cards.wants("api_calls", "flows"):
            read_calls(db, cards, Targets(work, wrappers, collectives))
            Targets(device_markers).link(cards, "MsTx", markers.rows)
        if cards.wants("framework_ops", "flows") and (db.has("PYTORCH_API") or db.has("GC_RECORD")):
            read_framework(db, cards, Targets(work, collectives, device_markers))
        scanned.result()
    metrics.add(cards)


def _add_devices(analysis: Database, cards: ProcessTables) -> None:
    for device in analysis.read("StepTraceTime", "deviceId")["deviceId"].tolist():
        if device >= 0:
            cards.device(device)


def _open(inputs: Inputs, cards: ProcessTables) -> tuple[Database | None, Database | None]:
    """The profile and its analysis. Summaries cannot stand in for a profile that is of no use."""
    profile, errors = _best(inputs, cards, "profile_db")
    if errors and not profile:
        raise errors[0]
    analysis, more = _best(inputs, cards, "analysis_db")
    if not profile and not analysis:
        raise more[0] if more else InputError(inputs.process.source, "it has a log but no database", "Copy it whole.")
    cards.diagnostics.extend(UNUSABLE(f"{error.cause}. {error.remedy}", file=error.file) for error in errors + more)
    return profile, analysis


def _best(inputs: Inputs, cards: ProcessTables, kind: str) -> tuple[Database | None, list[InputError]]:
    def is_the_frameworks(file: InputFile) -> bool:
        return file.name.startswith(("ascend_", "analysis"))

    errors: list[InputError] = []
    files = sorted(inputs.of_kind(kind), key=is_the_frameworks)[::-1]
    for at, file in enumerate(files):
        try:
            db = Database(inputs, file)
        except InputError as error:
            errors.append(error)
            continue
        cards.diagnostics.extend(SUPERSEDED(f"{file.name} is read instead", file=old.path) for old in files[at + 1 :])
        return db, errors
    return None, errors
