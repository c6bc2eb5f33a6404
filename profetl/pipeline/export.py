"""Write outputs from a finished dataset, or from a selection of it."""

import posixpath
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress

from profetl import progress, writers
from profetl.dataset import manifest
from profetl.dataset.reader import Store
from profetl.errors import ProfetlError, UsageError
from profetl.pipeline.job import OUTPUTS, check_choices
from profetl.pipeline.outputs import put_in_place, stage_outputs
from profetl.pipeline.workspace import scratch_folder
from profetl.resources import using
from profetl.runners.local import LocalRunner
from profetl.runners.machine import resources_for
from profetl.storage.location import Location


def export(
    store: Store,
    to: Sequence[str],
    options: writers.Options,
    destination: Location,
    workers: int | None = None,
    scratch: str | None = None,
) -> list[Location]:
    """Returns what was written. `destination` is a folder; a lone file takes its name if that is a file's."""
    check_choices("--to", to, OUTPUTS)
    options.selection.cards(store)  # a wrong selection fails before anything is written
    if "parquet" in to and destination.children():
        raise UsageError(f"{destination}: --to parquet writes a dataset, so it needs an empty or new folder.")
    if store.location.relative(destination) == "" or (destination / manifest.NAME).exists():
        raise UsageError(f"{destination}: the outputs here belong to a dataset. Export into another folder.")
    is_folder = destination.local.is_dir() if destination.local else bool(destination.children())
    names_a_file = destination.name.endswith(writers.file_suffixes(to)) and not is_folder
    if not names_a_file and not is_folder and destination.exists():
        raise UsageError(f"{destination}: this is a file. Give a folder, or a name that ends like the output's.")
    staging = (destination.parent if names_a_file else destination) / f".profetl-{uuid.uuid4().hex[:8]}"
    try:
        with (
            scratch_folder(scratch) as folder,
            using(resources_for(workers)) as granted,
            closing(LocalRunner(granted)) as runner,
        ):
            findings = stage_outputs(store, to, options, staging, runner, str(folder))
        progress.log_diagnostics(findings)
        if not (names := staging.children()):
            raise ProfetlError(f"{store.location}: nothing was written." + "".join(f" {f}" for f in findings[:1]))
        targets = {name: destination / name for name in sorted(names, key=lambda name: name == manifest.NAME)}
        if names_a_file and len(names) == 1 and destination.name.endswith(posixpath.splitext(names[0])[1] or "/"):
            targets = {names[0]: destination}
        for name, target in targets.items():
            put_in_place(staging / name, target)
    finally:
        with suppress(ProfetlError, OSError):
            staging.remove()
            if destination.local and not is_folder:
                destination.local.rmdir()  # only if it stayed empty
    return list(targets.values())
