"""MindStudio Insight's text form: a folder for each card, as torch_npu or msprof would have exported it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.diagnostics import Code, Diagnostic
from profetl.writers import Options, WriteTask
from profetl.writers.insight import operator
from profetl.writers.insight.card_folders import Placed, place
from profetl.writers.insight.cluster.text_form import write_cluster_text
from profetl.writers.insight.text import kernels, memory, small_reports
from profetl.writers.insight.text.communication import write_communication
from profetl.writers.insight.text.export import Export
from profetl.writers.insight.text.operators import write_operator_details
from profetl.writers.insight.text.statistics import write_statistics
from profetl.writers.insight.text.trace import write_trace
from profetl.writers.timeline.files import report
from profetl.writers.timeline.preflight import check_layers, with_timestamps

TOO_LARGE = Code(
    "insight.file_too_large",
    "warning",
    "A file is larger than MindStudio Insight reads: 10 GiB for a trace, 2 GiB for a CSV.",
    "Export less with `--steps`, `--time` or `--layers`.",
)
BEFORE_ZERO = Code(
    "insight.negative_times",
    "warning",
    "An offset moved a card's times before 0, and MindStudio Insight reads such a time as 0.",
    "Give offsets that move the other cards to the right instead.",
)
REFUSED_PATH = Code(
    "insight.refused_path",
    "warning",
    "MindStudio Insight refuses a folder whose path holds a quote, a backtick or any of `% & ! $ ; < >` or a bar.",
    "Move or rename the folder before importing it.",
)

_REFUSED = frozenset("%&!$;|<>`\"'")
FOLDER = "insight"
MAX_BYTES = {".json": 10 << 30, ".csv": 2 << 30}

# A card with no timeline still gets a folder if it has rows in one of these.
_REPORTED = ("steps", "kernels", "collectives", "allocations", "reported_statistics", "fusions", "advice")


def plan(store: Store, options: Options) -> list[WriteTask]:
    selected = options.selection.cards(store)
    profiles = [card for card in selected if store.subject(card) == "single_operator"]
    selected = [card for card in selected if store.subject(card) != "single_operator"]
    timed, findings = with_timestamps(store, selected)
    check_layers(store, [*timed, *profiles], options.layers)
    drawn = {card["card"] for card in timed}
    cards = [c for c in selected if c["card"] in drawn or any(store.rows(table, c["card"]) for table in _REPORTED)]
    captures, assigned = place(cards)
    findings += assigned
    findings += [BEFORE_ZERO(f"{c['name']} starts before 0", card=c["card"]) for c in timed if (c["start_ns"] or 0) < 0]
    jobs: list[Callable[[Export], None]] = [
        partial(write_trace, layers=options.layers),
        kernels.write_kernels,
        kernels.write_task_time,
        _write_rest,
    ]
    frameworks = [any(_has_framework(store, placed.card) for placed in capture) for capture in captures]
    tasks: list[WriteTask] = [
        partial(_write_card, job, options, placed, has_framework)
        for job in jobs  # the longest first
        for capture, has_framework in zip(captures, frameworks, strict=True)
        for placed in capture
        if not (has_framework and job is kernels.write_task_time)  # only msprof exports that
    ]
    tasks += [partial(_write_cluster, options, capture) for capture in captures]
    tasks += operator.plan(store, profiles, options, FOLDER)
    return [*tasks, partial(report, findings)] if findings else tasks


def _has_framework(store: Store, card: CardRow) -> bool:
    """msprof's files have no place for a framework allocator's active memory, nor for operators."""
    has_allocator = store.filled_columns("memory_samples", card["card"], ["active_bytes"])
    return bool(card["framework"] or store.rows("framework_ops", card["host_card"] or card["card"]) or has_allocator)


def _write_card(
    job: Callable[[Export], None],
    options: Options,
    placed: Placed,
    has_framework: bool,
    store: Store,
    folder: Path,
    scratch: Path,
) -> list[Diagnostic]:
    windows = options.selection.windows(store, placed.card)
    export = Export(store, placed, options.selection, windows, has_framework, folder / FOLDER, scratch)
    job(export)
    return export.findings + [
        TOO_LARGE("Insight will refuse this file for its size", file=path.relative_to(folder).as_posix())
        for path in export.written
        if path.exists() and path.stat().st_size > MAX_BYTES[path.suffix]
    ]


def _write_rest(export: Export) -> None:
    """All files but the trace and the lists of kernels and tasks, which are large enough for a task each."""
    export.placed.write_identity(export.root)
    write_statistics(export)
    memory.write_memory(export)
    kernels.write_l2_cache(export)
    small_reports.write_iterations(export)
    small_reports.write_fusions(export)
    small_reports.write_advice(export)
    if export.has_framework:
        write_operator_details(export)
        small_reports.write_step_times(export)
    else:
        small_reports.write_device_info(export)
        memory.write_device_memory(export)
    write_communication(export)


def _write_cluster(
    options: Options, cards: list[Placed], store: Store, folder: Path, scratch: Path
) -> list[Diagnostic]:
    write_cluster_text(store, cards, options.selection, folder / FOLDER / cards[0].root, scratch)
    refused = sorted(_REFUSED.intersection(folder.as_posix()))
    return [REFUSED_PATH(f"the output's path holds {refused[0]!r}, so Insight will refuse it")] if refused else []
