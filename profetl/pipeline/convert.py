"""One run of a job, from its inputs to its outputs."""

import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import pyarrow as pa

from profetl import schema, writers
from profetl.align import align
from profetl.dataset import manifest, summary
from profetl.dataset.packing import WORK
from profetl.dataset.reader import Store
from profetl.diagnostics import Diagnostics
from profetl.discover import discover
from profetl.errors import ProfetlError
from profetl.pipeline.job import Job
from profetl.pipeline.outputs import write_outputs
from profetl.pipeline.publishing import publish, remove_unlisted
from profetl.pipeline.reading import ReadTask
from profetl.runners.local import LocalRunner


def convert(job: Job) -> Store:
    with tempfile.TemporaryDirectory(dir=job.scratch) as scratch, closing(LocalRunner(job.workers)) as runner:
        findings = Diagnostics()
        processes = discover(job.inputs, findings, Path(scratch))
        if not processes:
            raise ProfetlError("no profiler data was found.")
        summaries = [ReadTask(p, job.output, job.form, job.step_marker, scratch)() for p in processes]
        tables = align(
            {t: summary.gather(summaries, t) for t in summary.SUMMARISED}, job.align, job.offsets_ns, findings
        )
        rows = [msgspec.structs.asdict(f) for f in (*findings, *(f for s in summaries for f in s.diagnostics))]
        tables["diagnostics"] = pa.Table.from_pylist(rows, schema.table("diagnostics").arrow)
        listing = publish(job, summaries, tables, manifest.load(job.output), runner)
        listing.save(job.output)
        remove_unlisted(job.output, listing)
        store = Store(job.output, listing)
        listing.outputs, listing.output_diagnostics = write_outputs(
            store, job.to, writers.Options(), job.output, runner, scratch
        )
        listing.save(job.output)
        (job.output / WORK).remove()
        return store
