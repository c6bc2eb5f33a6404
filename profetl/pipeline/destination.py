"""Where an export goes: a folder that may hold anything else, or a lone file that the user names."""

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec

from profetl import progress
from profetl.dataset import manifest
from profetl.dataset.packing import WORK
from profetl.dataset.reader import Store
from profetl.diagnostics import valid_text
from profetl.errors import ProfetlError, UsageError
from profetl.pipeline import ownership
from profetl.pipeline.outputs import Staged, foreign_files, put_in_place
from profetl.storage.listing import Entry
from profetl.storage.location import Location

# What a writer's exports have put in a folder: each path, with the sizes that its file may have.
Record = dict[str, list[int]]

# The names under which an earlier export may lie with no record.
_USUAL_NAMES = {
    "chrome": r"trace(\.part\d+)?\.json(\.gz|\.index\.json)?",
    "perfetto": r"trace(\.part\d+)?\.pftrace(\.gz|\.index\.json)?",
    "sqlite": r"profile\.sqlite",
    "report": r"report\.html",
}


def check_file(store: Store, file: Location) -> None:
    """A file that the user names may be replaced, unless it is an input or part of a dataset."""
    check_outside_datasets(file)
    if entry := ownership.files_in(file.parent, [file.name]).get(file.name):
        _check_no_input(store, file.parent, [entry])


def check_outside_datasets(where: Location) -> None:
    """Refuse a dataset's manifest, and any place among its tables and outputs."""
    for inside in {where, where.resolved()}:
        while (folder := inside.parent) != inside and folder.name and not folder.url.endswith(":"):
            listing = None
            with suppress(ProfetlError, OSError):  # a folder above that cannot be read, or another program's manifest
                listing = manifest.load(folder)
            if listing and inside.name in (manifest.NAME, "parquet", ".summaries", WORK, *listing.outputs):
                raise UsageError(f"{where}: this is part of the dataset {folder}. Export to another place.")
            inside = folder


def put_file(staged: Staged, target: Location) -> Location:
    (path, file), *others = staged.files.items()
    if others or "/" in path:
        raise UsageError(f"{target}: this names one file, but the export has {len(staged.files)}. Give a folder.")
    ending = posixpath.splitext(path)[1]
    if not target.name.endswith(ending or "/"):
        raise UsageError(f"{target}: the output is {path}. Give a name that ends in {ending}, or a folder.")
    file.move_to(target)
    return target


def put_folder(store: Store, staged: Staged, folder: Location) -> list[Location]:
    """Each writer's files replace all that its earlier exports left here, and nothing else."""
    names = folder.children()
    records = {writer: _record(folder, writer) for writer in staged.sizes}
    usual = {writer: [name for name in names if re.fullmatch(_USUAL_NAMES.get(writer, ""), name)] for writer in records}
    tops = {it: ownership.top_names([*records[it], *usual[it], *staged.sizes[it]]) for it in records}
    present = ownership.files_in(folder, (name for found in tops.values() for name in found if name in names))
    earlier: dict[str, set[str]] = {}
    for writer, record in records.items():
        near = [file for path, file in present.items() if path.partition("/")[0] in tops[writer]]
        looks_ours = ownership.recognised(folder, near)
        earlier[writer] = {file.path for file in near if file.size in record.get(file.path, ())}
        earlier[writer] |= {path for path in looks_ours if not record or path in record or "/" not in path}
    ours = {path for paths in earlier.values() for path in paths}
    _check_no_input(store, folder, [present[path] for path in sorted(ours | (present.keys() & staged.files.keys()))])
    for name in sorted(set(ownership.top_names(staged.files)) & set(ownership.top_names(present))):
        if f"{name}/{manifest.NAME}" in present:
            raise UsageError(f"{folder / name}: this is a dataset, and an output has its name. Export elsewhere.")
    ownership.check_way(folder, staged.files.keys(), ours, present.keys())

    for writer, sizes in staged.sizes.items():  # so that the next export knows them, should this one be killed
        either = {path: [present[path].size] for path in earlier[writer]}
        _save(folder, writer, either | {path: [*either.get(path, ()), size] for path, size in sizes.items()})
    put_in_place(staged, folder)
    ownership.delete(folder, ours - staged.files.keys())
    for writer, sizes in staged.sizes.items():
        # A dataset has its manifest, and a lone file under its usual name is known by its first bytes.
        is_plain = len(sizes) == 1 and re.fullmatch(_USUAL_NAMES.get(writer, ""), min(sizes))
        if writer == "parquet" or is_plain or not sizes:
            (folder / _record_name(writer)).unlink()
        else:
            _save(folder, writer, {path: [size] for path, size in sizes.items()})
    progress.log_diagnostics(foreign_files(folder, present.keys() - ours, staged))
    return [folder / name for name in sorted(ownership.top_names(staged.files), key=lambda it: it == manifest.NAME)]


def names_left_by_exports(folder: Location, to: Iterable[str]) -> set[str]:
    """What killed exports of these outputs may have left in the folder."""
    return {name for it in to for name in (_record_name(it), *ownership.top_names(_record(folder, it)))}


def _check_no_input(store: Store, folder: Location, files: Collection[Entry]) -> None:
    """Refuse to replace what the dataset was read from. An earlier export that only lies beside that is no input."""
    listed = [*store.manifest.settings.get("inputs", ()), *(card["source"] for card in store.cards if card["source"])]
    inputs = {Location(url).resolved().url for url in listed}
    sources = {Location(card["source"]).resolved().url for card in store.cards if card["source"]}
    for file in files:
        where = (folder / file.path).resolved()
        url = valid_text(str(where))
        above = {url[: match.start()] for match in re.finditer("/", url)}
        is_inside = bool(above & sources) and ("/" in file.path or not ownership.begins_like_ours(folder, file))
        if url in inputs or is_inside:
            raise UsageError(f"{folder / file.path}: this is an input of the dataset. Export to another place.")


def _record_name(writer: str) -> str:
    return f".profetl-{writer}.files"


def _record(folder: Location, writer: str) -> Record:
    try:
        record = msgspec.json.decode((folder / _record_name(writer)).read(), type=Record)
    except (FileNotFoundError, msgspec.DecodeError):
        return {}
    return {path: sizes for path, sizes in record.items() if ownership.is_plain_path(path)}


def _save(folder: Location, writer: str, record: Record) -> None:
    (folder / _record_name(writer)).write(msgspec.json.encode(record))
