"""Run the writers, and put what they wrote in place: whole, or not at all."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from profetl import progress, writers
from profetl.dataset import manifest
from profetl.dataset.reader import Store
from profetl.diagnostics import Code, Diagnostic, Diagnostics
from profetl.errors import ProfetlError
from profetl.pipeline.ownership import top_names
from profetl.runners import Alone, Died, Runner
from profetl.storage.location import Location, at_once, send_folder

FOREIGN_FILE = Code(
    "output.foreign_file",
    "warning",
    "An output's folder holds files that profetl did not write. They were left as they are.",
    "Nothing, if they are yours. MindStudio Insight keeps what it parsed there: delete that before importing again.",
)

_BYTES_PER_ROW = 64  # roughly; it only decides whether worker processes are worth starting
_LARGE_ROWS = 1_000_000  # below this, every writer is small enough to run beside the others


@dataclass(frozen=True)
class Staged:
    """Finished outputs that wait to be put in place. Their paths are relative to where they go."""

    files: dict[str, Location]
    sizes: dict[str, dict[str, int]]  # by writer and path
    findings: list[Diagnostic]


def stage_outputs(
    store: Store, to: Iterable[str], options: writers.Options, staging: Location, runner: Runner, scratch: str | None
) -> Staged:
    """Write the outputs below `staging`, each writer's in a folder of its own."""
    staging.remove()
    plans = [[(name, task) for task in writers.plan(name, store, options)] for name in dict.fromkeys(to)]
    # A writer plans its longest tasks first, so taking the writers in turns leaves short ones for the end.
    planned = [entry for turn in zip_longest(*plans) for entry in turn if entry]
    rows = sum(map(store.rows, store.manifest.tables))
    tasks: list[Callable[[], list[Diagnostic]]] = []
    for name, task in planned:
        call = partial(_run_task, task, store, staging / name, scratch)
        tasks.append(Alone(call) if rows >= _LARGE_ROWS and writers.runs_alone(name) else call)
    results = runner.run(tasks, rows * _BYTES_PER_ROW)
    findings = {name: Diagnostics() for name, _ in planned}
    for at, result in sorted(progress.counted("writing", results, len(tasks)), key=lambda result: result[0]):
        if isinstance(result, Died):
            raise ProfetlError(f"an output could not be written: {result.cause}. Run again with fewer --workers.")
        name, _ = planned[at]
        findings[name].extend(result)
    sizes = {name: (staging / name).sizes() for name in findings}
    files = {path: staging / name / path for name, paths in sizes.items() for path in sorted(paths)}
    # Counts add up over one writer's tasks, but what several writers found alike is told once.
    return Staged(files, sizes, list(dict.fromkeys(finding for found in findings.values() for finding in found)))


def put_in_place(staged: Staged, folder: Location) -> None:
    """Each file replaces the old one in one step, so neither is ever absent or cut. A manifest goes last."""
    at_once(lambda path: staged.files[path].move_to(folder / path), staged.files.keys() - {manifest.NAME})
    if manifest.NAME in staged.files:
        staged.files[manifest.NAME].move_to(folder / manifest.NAME)


def foreign_files(folder: Location, others: Iterable[str], staged: Staged) -> list[Diagnostic]:
    """Of the files that profetl did not write, those that stay inside an output's folder."""
    tops = set(top_names(staged.files))
    inside = sorted(path for path in others if path.partition("/")[0] in tops)
    message = "profetl did not write this, so it stays. If a viewer made it, delete it, or it may show the old data"
    return [FOREIGN_FILE(message, file=str(folder / path), count=len(inside)) for path in inside[:1]]


def _run_task(task: writers.WriteTask, store: Store, staging: Location, scratch: str | None) -> list[Diagnostic]:
    """It writes in folders of its own, as Beam may call it twice at once. On the staging's disk, a move is a rename."""
    if staging.local:
        staging.local.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".draft-", dir=staging.parent.local or scratch) as folder,
        tempfile.TemporaryDirectory(prefix="profetl-", dir=scratch) as spare,
    ):
        findings = task(store, Path(folder), Path(spare))
        send_folder(Path(folder), staging)
    return findings
