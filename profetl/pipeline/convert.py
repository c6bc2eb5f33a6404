"""One run of a job, from its inputs to its outputs."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import msgspec
import pyarrow as pa

from profetl import build, progress, readers, resources, schema, writers
from profetl.align import align
from profetl.analysis.stragglers import stragglers_table
from profetl.dataset import read_result
from profetl.dataset.packing import WORK, publish_rows
from profetl.dataset.publishing import publish
from profetl.dataset.read_result import ReadResult
from profetl.dataset.reader import Store
from profetl.diagnostics import Diagnostic, Diagnostics
from profetl.errors import ProfetlError
from profetl.inputs.discover import fetch
from profetl.inputs.process import Process
from profetl.pipeline.discovery import discover, nothing_found
from profetl.pipeline.job import Job
from profetl.pipeline.keeping import Keeper
from profetl.pipeline.metering import tallied
from profetl.pipeline.outputs import Staged, stage_outputs
from profetl.pipeline.reading import CARD_FAILED, MORE_MEMORY, ReadTask
from profetl.pipeline.workspace import Workspace, claim
from profetl.resources import Resources, using
from profetl.runners import Died, Runner
from profetl.runners.local import LocalRunner
from profetl.runners.machine import resources_for
from profetl.storage.location import send_folder


def convert(job: Job) -> Store:
    with claim(job.output, job.scratch) as workspace:
        findings, keeper = Diagnostics(), Keeper(job, workspace)
        processes = discover(job.inputs, findings, workspace.scratch, job.output, workspace.archives, keeper.misses)
        return _convert(job, processes, findings, workspace, keeper)


def convert_window(job: Job, processes: Sequence[Process], findings: Diagnostics) -> Store:
    """Convert processes that `watch` chose."""
    job = msgspec.structs.replace(job, is_window=True)
    with claim(job.output, job.scratch) as workspace:
        return _convert(job, processes, findings, workspace, Keeper(job, workspace))


def _convert(
    job: Job, processes: Sequence[Process], findings: Diagnostics, workspace: Workspace, keeper: Keeper
) -> Store:
    if not job.beam:  # Beam's workers are elsewhere, and use their own disks
        job = msgspec.structs.replace(job, scratch=str(workspace.scratch))
    settings = (job.output, job.form, job.step_marker, job.scratch, job.comm_kernels, job.infer_steps, job.peaks())
    share = resources.current().inline_bytes // max(len(processes), 1)
    room = 0 if job.beam else shutil.disk_usage(workspace.scratch).free // 4 // max(len(processes), 1)
    tasks = [ReadTask(it, *settings, inline_bytes=share, copy_bytes=room) for it in keeper.named_apart(processes)]
    plugins = writers.plugin_versions(job.to)
    with using(resources_for(job.workers)) as granted, closing(_runner(job, granted, len(tasks))) as runner:
        read_results = keeper.settle(_read(tasks, job, workspace, runner) if tasks else [], findings)
        if not read_results:
            raise nothing_found(job.inputs)
        inputs = ([task.fingerprint for task in tasks], list(workspace.archives.sound()), list(findings))
        facts = (build.source_digest(), job.settings(), job.strict, plugins, inputs)
        fingerprint = hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]
        if all(result.is_published for result in read_results) and workspace.is_up_to_date(fingerprint):
            store = Store(job.output, workspace.previous)
        else:
            store = _publish(job, read_results, findings, workspace, runner)
            store.manifest.unreachable = keeper.unreachable
            staged = _stage_outputs(job, store, read_results, workspace, runner)
            workspace.commit(store.manifest, read_results, staged)
            progress.log_diagnostics(keeper.dropped)
            workspace.seal(store.manifest, staged, fingerprint)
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
        if processes > 1:
            return LocalRunner(granted, isolate=True)
        return LocalRunner(granted, takes_part=True, early_workers=len(set(job.to) - {"parquet"}) - 1)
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
    with tallied(workspace.scratch / "progress", len(pending)) as tally:
        pending = [_within_reach(it) if job.beam else replace(it, note=tally.note(at)) for at, it in enumerate(pending)]
        for position, result in runner.run(pending, sum(task.input_bytes for task in pending)):
            task = pending[position]
            if isinstance(result, Died):
                result = task.failed(CARD_FAILED(f"{result.cause}. {MORE_MEMORY}"))
            done[task.fingerprint] = result
            tally.finish(position)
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
    tables = read_result.summarised(read_results)
    _check_usable(job, tables["cards"], read_results)
    forms = tables["cards"]["form"].drop_null().unique().to_pylist()
    # The reader of a kept card may be a plug-in that is no longer installed.
    earlier = workspace.previous.subjects if workspace.previous else {}
    known = earlier | {reader.name: reader.subject for reader in readers.installed()}
    subjects = {form: known.get(form, "job") for form in sorted(forms)}
    tables = align(tables, job.align, job.offsets_ns, findings, subjects=subjects, spare_offsets=job.is_window)
    rows = [msgspec.structs.asdict(f) for f in (*findings, *(f for result in read_results for f in result.diagnostics))]
    tables["diagnostics"] = _with_ranks(pa.Table.from_pylist(rows, schema.table("diagnostics").arrow), tables["cards"])
    listing = publish(
        job.output, read_results, tables, workspace.previous, runner, settings=job.settings(), scratch=job.scratch
    )
    listing.subjects = subjects
    if any(max(row["cards_present"], row["cards_expected"] or 0) > 1 for row in tables["captures"].to_pylist()):
        verdicts = stragglers_table(Store(job.output, listing), job.scratch)
        listing.tables["stragglers"] = [publish_rows(job.output, "stragglers", verdicts, job.scratch)]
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


def _stage_outputs(
    job: Job, store: Store, read_results: Sequence[ReadResult], workspace: Workspace, runner: Runner
) -> Staged:
    """If a writer fails, an earlier dataset stays in force with its outputs. A first one is published without them."""
    to = [name for name in job.to if name != "parquet"]
    if to and not workspace.previous:
        workspace.commit(store.manifest, read_results, Staged({}, {}, []))
    return stage_outputs(store, to, writers.Options(), job.output / WORK / "outputs", runner, job.scratch)
