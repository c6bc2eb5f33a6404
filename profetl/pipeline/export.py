"""Write outputs from a finished dataset, or from a selection of it."""

import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from profetl import progress, writers
from profetl.dataset import manifest
from profetl.dataset.reader import Store
from profetl.errors import ProfetlError, StorageError, UsageError
from profetl.pipeline import destination as destinations
from profetl.pipeline.job import OUTPUTS, check_choices
from profetl.pipeline.outputs import stage_outputs
from profetl.pipeline.workspace import scratch_folder
from profetl.resources import using
from profetl.runners.local import LocalRunner
from profetl.runners.machine import resources_for
from profetl.storage.lease import Lease
from profetl.storage.location import Location

_STAGING = re.compile(r"\.profetl-[0-9a-f]{8}")


def export(
    store: Store,
    to: Sequence[str],
    options: writers.Options,
    destination: Location,
    workers: int | None = None,
    scratch: str | None = None,
) -> list[Location]:
    """Returns what was written. `destination` is a folder, unless it ends like an output's file."""
    check_choices("--to", to, OUTPUTS)
    store.answer(options.selection.cards)  # a wrong selection fails before anything is written
    is_folder = destination.local.is_dir() if destination.local else bool(destination.children())
    names_a_file = destination.name.endswith(writers.file_suffixes(to)) and not is_folder
    if names_a_file:
        destinations.check_file(store, destination)
        options = replace(options, gzip=options.gzip or destination.name.endswith(".gz"))
    elif not is_folder and destination.exists():
        raise UsageError(f"{destination}: this is a file. Give a folder, or a name that ends like the output's.")
    else:
        _check_folder(store, to, destination)
    with (
        _staging(destination.parent if names_a_file else destination, scratch) as (staging, spare),
        using(resources_for(workers)) as granted,
        closing(LocalRunner(granted)) as runner,
    ):
        staged = store.answer(lambda latest: stage_outputs(latest, to, options, staging, runner, spare))
        progress.log_diagnostics(staged.findings, {card.card: card.name for card in store.manifest.cards})
        if not staged.files:
            raise ProfetlError(
                f"{store.location}: nothing was written." + "".join(f" {f}" for f in staged.findings[:1])
            )
        if names_a_file:
            return [destinations.put_file(staged, destination)]
        return destinations.put_folder(store, staged, destination)


def _check_folder(store: Store, to: Collection[str], folder: Location) -> None:
    if "parquet" in to:
        names = {name for name in folder.children() if not _STAGING.fullmatch(name)}
        if manifest.NAME in names or names - destinations.names_left_by_exports(folder, to):
            raise UsageError(f"{folder}: --to parquet writes a dataset, so it needs an empty or new folder.")
    if store.location.relative(folder) == "" or (folder / manifest.NAME).exists():
        raise UsageError(f"{folder}: the outputs here belong to a dataset. Export into another folder.")
    destinations.check_outside_datasets(folder)


@contextmanager
def _staging(folder: Location, scratch: str | None) -> Iterator[tuple[Location, str]]:
    """A hidden folder for unfinished outputs, and a local one for scratch files.

    Several exports may write into one folder at once. Each locks its own staging, so one with no living owner was left
    by a killed export.
    """
    is_new = folder.local and not folder.local.exists()
    for name in filter(_STAGING.fullmatch, folder.children()):
        with suppress(ProfetlError, OSError), _locked(folder / name, scratch):
            pass
    try:
        with _locked(own := folder / f".profetl-{uuid.uuid4().hex[:8]}", scratch) as spare:
            yield own / "outputs", spare
    finally:
        if is_new and folder.local:
            with suppress(OSError):
                folder.local.rmdir()  # only if it stayed empty


@contextmanager
def _locked(staging: Location, scratch: str | None) -> Iterator[str]:
    """Yields the scratch folder that belongs to it. Both are deleted at the end, unless the store has gone away."""
    is_to_delete = False
    try:
        with Lease(staging):
            is_to_delete = True
            with scratch_folder(scratch, staging) as spare:
                yield str(spare)
    except StorageError:
        is_to_delete &= bool(staging.local)  # the next export does it
        raise
    finally:
        if is_to_delete:
            with suppress(ProfetlError, OSError):
                staging.remove()
