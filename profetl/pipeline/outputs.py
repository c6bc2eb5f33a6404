"""Run the writers, and put what they wrote in place: whole, or not at all."""

import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from profetl import progress, writers
from profetl.dataset.reader import Store
from profetl.diagnostics import Diagnostic, Diagnostics
from profetl.errors import ProfetlError
from profetl.runners import Died, Runner
from profetl.storage.location import Location, at_once, send_folder

_BYTES_PER_ROW = 64  # roughly; it only decides whether worker processes are worth starting


def stage_outputs(
    store: Store, to: Iterable[str], options: writers.Options, staging: Location, runner: Runner, scratch: str | None
) -> list[Diagnostic]:
    """Write the outputs into `staging`, and return the writers' findings."""
    staging.remove()
    planned = [(name, task) for name in dict.fromkeys(to) for task in writers.plan(name, store, options)]
    tasks = [partial(_run_task, task, store, staging, scratch) for _, task in planned]
    results = runner.run(tasks, sum(map(store.rows, store.manifest.tables)) * _BYTES_PER_ROW)
    findings = {name: Diagnostics() for name, _ in planned}
    for at, result in sorted(progress.counted("writing", results, len(tasks)), key=lambda result: result[0]):
        if isinstance(result, Died):
            raise ProfetlError(f"an output could not be written: {result.cause}. Run again with fewer --workers.")
        name, _ = planned[at]
        findings[name].extend(result)
    # Counts add up over one writer's tasks, but what several writers found alike is told once.
    return list(dict.fromkeys(finding for found in findings.values() for finding in found))


def put_in_place(new: Location, old: Location) -> None:
    """Replace a file or a whole folder."""
    old.remove()
    if new.local or not (files := new.files()):
        new.move_to(old)
    else:
        at_once(lambda path: (new / path).move_to(old / path), files)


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
