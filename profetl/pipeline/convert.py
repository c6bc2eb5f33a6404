"""One run of a job, from its inputs to its outputs."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import msgspec
import pyarrow as pa

from profetl import progress, readers, schema, writers
from profetl.align import align
from profetl.dataset import read_result
from profetl.dataset.packing import WORK
from profetl.dataset.publishing import publish
from profetl.dataset.read_result import ReadResult
from profetl.dataset.reader import Store
from profetl.diagnostics import Diagnostic, Diagnostics
from profetl.errors import ProfetlError
from profetl.inputs.discover import fetch
from profetl.inputs.process import Process
from profetl.pipeline.discovery import discover, nothing_found
from profetl.pipeline.job import Job
from profetl.pipeline.outputs import put_in_place, stage_outputs
from profetl.pipeline.reading import CARD_FAILED, MORE_MEMORY, ReadTask
from profetl.pipeline.workspace import Workspace, claim
from profetl.resources import Resources, using
from profetl.runners import Died, Runner
from profetl.runners.local import LocalRunner
from profetl.runners.machine import resources_for
from profetl.storage.location import send_folder


def convert(job: Job) -> Store:
    with claim(job.output, job.scratch) as workspace:
        findings = Diagnostics()
        if not (processes := discover(job.inputs, findings, workspace.scratch, job.output, workspace.archives)):
            raise nothing_found(job.inputs)
        return _convert(job, processes, findings, workspace)


def convert_window(job: Job, processes: Sequence[Process], findings: Diagnostics) -> Store:
    """Convert processes that `watch` chose."""
    with claim(job.output, job.scratch) as workspace:
        return _convert(msgspec.structs.replace(job, is_window=True), processes, findings, workspace)


def _convert(job: Job, processes: Sequence[Process], findings: Diagnostics, workspace: Workspace) -> Store:
    if not job.beam:  # Beam's workers are elsewhere, and use their own disks
        job = msgspec.structs.replace(job, scratch=str(workspace.scratch))
    tasks = [ReadTask(process, job.output, job.form, job.step_marker, job.scratch) for process in processes]
    inputs = ([task.fingerprint for task in tasks], list(workspace.archives.sound()), list(findings))
    plugins = writers.plugin_versions(job.to)
    fingerprint = hashlib.sha256(ascii((job.settings(), job.strict, plugins, inputs)).encode()).hexdigest()[:24]
    with using(resources_for(job.workers)) as granted, closing(_runner(job, granted, len(tasks))) as runner:
        read_results = _read(tasks, job, workspace, runner)
        if workspace.is_up_to_date(fingerprint) and all(result.is_published for result in read_results):
            store = Store(job.output, workspace.previous)
        else:
            store = _publish(job, read_results, findings, workspace, runner)
            _write_outputs(job, store, fingerprint, workspace, runner)
    workspace.finish()
    _log_outcome(store)
    return store


def _log_outcome(store: Store) -> None:
    rows = store.read("diagnostics", Diagnostic.__struct_fields__).to_pylist()
    names: dict[int | None, str] = {card.card: card.name for card in store.manifest.cards}
    progress.log_diagnostics((Diagnostic(**row) for row in rows), names, are_in_table=True)
    progress.log_diagnostics(store.manifest.output_diagnostics, names)
    statuses = Counter(card.status for card in store.manifest.cards)
    progress.log_event("finished", f"wrote {store.location}", output=str(store.location), cards=dict(statuses))


def _runner(job: Job, granted: Resources, processes: int) -> Runner:
    if not job.beam:
        # The one card that is left to read may be the one that ran out of memory, and must not take the run with it.
        return LocalRunner(granted, isolate=processes > 1)
    from profetl.runners.beam import BeamRunner

    return BeamRunner(job.beam.runner, job.beam.options, job.output / WORK / "results", job.scratch)


def _read(tasks: Sequence[ReadTask], job: Job, workspace: Workspace, runner: Runner) -> list[ReadResult]:
    done = workspace.finished_reads(task.fingerprint for task in tasks)
    pending = sorted((task for task in tasks if task.fingerprint not in done), key=lambda task: -task.input_bytes)
    unchanged = len(tasks) - len(pending)
    progress.log_event(
        "plan", f"processes: {len(pending)} to read, {unchanged} unchanged", read=len(pending), unchanged=unchanged
    )
    fetch(task.process for task in pending)
    if job.beam:
        pending = [_within_reach(task) for task in pending]
    results = runner.run(pending, sum(task.input_bytes for task in pending))
    for position, result in progress.counted("reading", results, len(pending)):
        task = pending[position]
        if isinstance(result, Died):
            result = task.failed(CARD_FAILED(f"{result.cause}. {MORE_MEMORY}"))
        done[task.fingerprint] = result
    return [done[task.fingerprint] for task in tasks]


def _within_reach(task: ReadTask) -> ReadTask:
    """Remote workers cannot see an archive that was unpacked here, so its files go under the output."""
    process = task.process
    if not (process.archive and (folder := process.root.local)):
        return task
    root = task.output / WORK / "inputs" / task.fingerprint
    send_folder(folder, root, [file.path for file in process.files])
    return replace(task, process=replace(process, root=root))


def _publish(
    job: Job, read_results: Sequence[ReadResult], findings: Diagnostics, workspace: Workspace, runner: Runner
) -> Store:
    tables = {table: read_result.gather(read_results, table) for table in read_result.SUMMARISED}
    _check_usable(job, tables["cards"], read_results)
    forms = tables["cards"]["form"].drop_null().unique().to_pylist()
    subjects = {form: readers.named(form).subject for form in sorted(forms)}
    tables = align(tables, job.align, job.offsets_ns, findings, subjects=subjects, spare_offsets=job.is_window)
    rows = [msgspec.structs.asdict(f) for f in (*findings, *(f for result in read_results for f in result.diagnostics))]
    tables["diagnostics"] = _with_ranks(pa.Table.from_pylist(rows, schema.table("diagnostics").arrow), tables["cards"])
    listing = publish(
        job.output, read_results, tables, workspace.previous, runner, settings=job.settings(), scratch=job.scratch
    )
    listing.subjects = subjects
    workspace.commit(listing, read_results)
    return Store(job.output, listing)


def _check_usable(job: Job, cards: pa.Table, read_results: Sequence[ReadResult]) -> None:
    is_lost = set(cards["status"].to_pylist()) == {"failed"}
    names = dict(zip(cards["card"].to_pylist(), cards["name"].to_pylist(), strict=True))
    errors = [f"{names[f.card]}: {f}" for result in read_results for f in result.diagnostics if f.severity == "error"]
    if errors and (is_lost or job.strict):
        more = f" (and {len(errors) - 1} more errors)" if len(errors) > 1 else ""
        outcome = "No card could be read" if is_lost else "--strict is set"
        raise ProfetlError(f"{errors[0]}{more}\n{outcome}, so nothing was published.")


def _with_ranks(rows: pa.Table, cards: pa.Table) -> pa.Table:
    ranks = dict(zip(cards["card"].to_pylist(), cards["rank"].to_pylist(), strict=True))
    return rows.set_column(1, "rank", pa.array(map(ranks.get, rows["card"].to_pylist()), pa.int64()))


def _write_outputs(job: Job, store: Store, fingerprint: str, workspace: Workspace, runner: Runner) -> None:
    staging, listing = job.output / WORK / "outputs", store.manifest
    to = [name for name in job.to if name != "parquet"]
    findings = stage_outputs(store, to, writers.Options(), staging, runner, job.scratch)
    names = staging.children()
    workspace.mark_stale(names)
    for name in names:
        put_in_place(staging / name, job.output / name)
    listing.outputs, listing.output_diagnostics, listing.fingerprint = names, findings, fingerprint
    workspace.save(listing)
