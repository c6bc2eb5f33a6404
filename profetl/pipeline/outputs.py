"""Run the writers, and put what they wrote in place: whole, or not at all."""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from profetl import writers
from profetl.dataset.packing import WORK
from profetl.dataset.reader import Store
from profetl.diagnostics import Diagnostic, Diagnostics
from profetl.errors import ProfetlError
from profetl.runners import Died, Runner
from profetl.storage.location import Location, send_folder, transfers

_BYTES_PER_ROW = 64  # roughly; it only decides whether worker processes are worth starting


def write_outputs(
    store: Store,
    to: Iterable[str],
    options: writers.Options,
    destination: Location,
    runner: Runner,
    scratch: str | None,
    announce: Callable[[list[str]], None] = lambda names: None,
) -> tuple[list[str], list[Diagnostic]]:
    """Returns the files and folders now in `destination`, and the writers' findings.

    `announce` gets those names before any of them is put in place.
    """
    staging = destination / WORK / "outputs"
    staging.remove()
    pieces = [piece for name in dict.fromkeys(to) if name != "parquet" for piece in writers.plan(name, store, options)]
    tasks = [partial(_write_piece, piece, store, staging, scratch) for piece in pieces]
    size = sum(map(store.rows, store.manifest.tables)) * _BYTES_PER_ROW
    findings = Diagnostics()
    for _, result in sorted(runner.run(tasks, size), key=lambda result: result[0]):
        if isinstance(result, Died):
            raise ProfetlError(f"a worker ended while writing outputs: {result.cause}. Run again with fewer --workers.")
        findings.extend(result)
    names = staging.children()
    announce(names)
    for name in names:
        _replace(staging / name, destination / name)
    staging.remove()
    return names, list(findings)


def _write_piece(piece: writers.Piece, store: Store, staging: Location, scratch: str | None) -> list[Diagnostic]:
    with tempfile.TemporaryDirectory(prefix="profetl-", dir=scratch) as temporary:
        folder, spare = staging.local or Path(temporary, "outputs"), Path(temporary, "scratch")
        folder.mkdir(parents=True, exist_ok=True)
        spare.mkdir()
        findings = piece(store, folder, spare)
        if not staging.local:
            send_folder(folder, staging)
    return findings


def _replace(new: Location, old: Location) -> None:
    old.remove()
    if new.local or not (files := new.files()):
        new.move_to(old)
        return
    with transfers() as pool:
        list(pool.map(lambda path: (new / path).move_to(old / path), files))
