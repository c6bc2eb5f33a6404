"""An output folder while one run owns it: what earlier runs left there, and the order in which it may change."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from profetl import build, progress
from profetl.dataset import manifest
from profetl.dataset.manifest import DataFile, Manifest
from profetl.dataset.packing import WORK
from profetl.dataset.read_result import ReadResult
from profetl.dataset.reader import is_intact
from profetl.errors import UsageError
from profetl.inputs.discover.archive_cache import ArchiveCache, Contents
from profetl.pipeline import ownership
from profetl.pipeline.outputs import Staged, foreign_files, put_in_place
from profetl.pipeline.reading import PARTS, RESULT
from profetl.storage import lease
from profetl.storage.lease import Lease
from profetl.storage.listing import Entry
from profetl.storage.location import Location, at_once

SUMMARIES = ".summaries"
_STARTED = f"{WORK}/started"
_STALE = f"{WORK}/stale-outputs.json"  # where a killed run of release 0.1 named its outputs
_DRAFT = re.compile(r"\.(\.lock|manifest\.json|\.watch\.json|started)\.\w+\.tmp")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", lease.NAME}


class _Notes(msgspec.Struct):
    """What a run leaves under `SUMMARIES`, so that the next can skip what has not changed."""

    source_digest: str = ""  # of the profetl that wrote them
    read_results: list[ReadResult] = []
    archives: dict[str, Contents] = {}


class Workspace:
    def __init__(self, output: Location, lock: Lease, scratch: Path) -> None:
        self.output = output
        self.scratch = scratch
        self.previous = manifest.load(output)
        self._lock = lock
        self._stamps = self.previous.stamps if self.previous else {}
        self._files = ownership.files_in(output, ["parquet", SUMMARIES, WORK])
        self._is_whole: dict[str, bool] = {}
        notes = self._notes()
        self._published = {it.fingerprint: msgspec.structs.replace(it, is_published=True) for it in notes.read_results}
        self.archives = ArchiveCache(notes.archives)
        (output / _STARTED).write(b"")  # marks the folder as ours until it has a manifest

    def is_up_to_date(self, fingerprint: str) -> bool:
        """Whether the last run did this very job, and no file of it has changed since."""
        if not self.previous or self.previous.fingerprint != fingerprint:
            return False
        files = self._files | ownership.files_in(self.output, self.previous.outputs)
        ours = (file for path, file in files.items() if path in self._stamps or ownership.DATASET_FILE.fullmatch(path))
        return {file.path: _stamp(file) for file in ours} == self._stamps

    def is_whole(self, file: DataFile) -> bool:
        """A published file is read through only if it has been touched or copied since it was written."""
        if file.path not in self._is_whole:
            found = self._files.get(file.path)
            self._is_whole[file.path] = (
                found is not None
                and found.size == file.bytes
                and (_stamp(found) == self._stamps.get(file.path) or is_intact(self.output, file))
            )
        return self._is_whole[file.path]

    def finished_reads(self, fingerprints: Iterable[str]) -> dict[str, ReadResult]:
        """The results of what need not be read again: it is published, or a stopped run left its parts."""
        left = [f"{PARTS}/{key}{RESULT}" for key in fingerprints if key not in self._published]
        read_results = at_once(self._left_result, [path for path in left if path in self._files])
        return {result.fingerprint: result for result in read_results if result} | self._published

    def commit(self, listing: Manifest, read_results: Sequence[ReadResult], staged: Staged) -> None:
        """Bring a new dataset into force, and put its outputs in place of the old. `seal` completes it."""
        old_names = self._old_output_names()
        present = ownership.files_in(self.output, [*old_names, *ownership.top_names(staged.files)])
        if self._stamps:
            old = present.keys() & self._stamps.keys()
        else:
            old = {path for path in present if path.partition("/")[0] in old_names and ownership.has_output_name(path)}
        ownership.check_way(self.output, staged.files.keys(), old, present.keys())

        final = [msgspec.structs.replace(it, parts=[], inline_parts=[]) for it in read_results if it.is_final]
        notes = msgspec.msgpack.encode(_Notes(build.source_digest(), final, self.archives.sound()))
        listing.summaries = f"{SUMMARIES}/{hashlib.sha256(notes).hexdigest()[:12]}.msgpack.zst"
        (self.output / listing.summaries).write(pa.compress(notes, "zstd", asbytes=True))
        # Should this run be killed, the next one knows both the old and the new outputs as its own.
        listing.stamps = self._stamps_of(_files_of(listing)) | dict.fromkeys(sorted(old | staged.files.keys()), "")
        self.save(listing)
        self._stamps = listing.stamps
        put_in_place(staged, self.output)
        ownership.delete(self.output, old - staged.files.keys())
        _remove_unlisted(self.output, listing)
        progress.log_diagnostics(foreign_files(self.output, present.keys() - old, staged))

    def seal(self, listing: Manifest, staged: Staged, fingerprint: str) -> None:
        """Say in the manifest that every output is in place."""
        tables = {path: listing.stamps[path] for path in sorted(_files_of(listing))}
        listing.stamps = tables | self._stamps_of(staged.files.keys())
        listing.outputs, listing.output_diagnostics = ownership.top_names(staged.files), staged.findings
        listing.fingerprint = fingerprint
        self.save(listing)

    def save(self, listing: Manifest) -> None:
        self._lock.confirm()
        listing.save(self.output)

    def finish(self) -> None:
        for name in filter(_DRAFT.fullmatch, self.output.children()):
            (self.output / name).unlink()
        (self.output / WORK).remove()

    def _stamps_of(self, paths: Collection[str]) -> dict[str, str]:
        files = ownership.files_in(self.output, ownership.top_names(paths))
        return {path: _stamp(files[path]) if path in files else "" for path in sorted(paths)}

    def _old_output_names(self) -> list[str]:
        names = [*(self.previous.outputs if self.previous else ()), *ownership.top_names(self._stamps)]
        if _STALE in self._files:
            with suppress(msgspec.DecodeError):
                names += msgspec.json.decode((self.output / _STALE).read(), type=list[str])
        return [name for name in names if name not in ("parquet", SUMMARIES)]

    def _notes(self) -> _Notes:
        """Empty if they are of another build, or they or the dataset are damaged: then all is read again."""
        previous = self.previous
        if (
            previous
            and previous.summaries
            and all(self.is_whole(it) for files in previous.tables.values() for it in files)
        ):
            with suppress(msgspec.DecodeError, OSError):
                packed = pa.BufferReader((self.output / previous.summaries).read())
                notes = msgspec.msgpack.decode(pa.CompressedInputStream(packed, "zstd").read(), type=_Notes)
                if notes.source_digest == build.source_digest():
                    return notes
        return _Notes()

    def _left_result(self, path: str) -> ReadResult | None:
        try:
            result = msgspec.msgpack.decode((self.output / path).read(), type=ReadResult)
        except msgspec.DecodeError:
            return None
        if not result.parts:
            return result
        found = self._files.get(result.parts[0].file.path)
        return result if found and found.size == sum(part.file.bytes for part in result.parts) else None


@contextmanager
def claim(output: Location, scratch: str | None) -> Iterator[Workspace]:
    """Lock the output. A run that fails with nothing to resume from leaves no trace."""
    _check_is_ours(output)
    is_new = output.local and not output.local.exists()
    try:
        with Lease(output) as lock, scratch_folder(scratch, output) as folder:
            try:
                yield Workspace(output, lock, folder)
            except Exception:
                with suppress(Exception):
                    _tidy_after_failure(output, lock)
                raise
    finally:
        if is_new and output.local:
            with suppress(OSError):
                output.local.rmdir()


@contextmanager
def scratch_folder(parent: str | None, locked_output: Location | None = None) -> Iterator[Path]:
    """Named after a locked output, if there is one, so that the next run finds and deletes what a killed one left."""
    prefix = f"profetl-{hashlib.sha256(repr(locked_output).encode(errors='replace')).hexdigest()[:12]}-"
    base = Path(parent or tempfile.gettempdir()).expanduser().absolute()
    try:
        base.mkdir(parents=True, exist_ok=True)
        for left in base.glob(prefix + "*") if locked_output else ():
            shutil.rmtree(left, ignore_errors=True)
        folder = tempfile.TemporaryDirectory(prefix=prefix, dir=base, ignore_cleanup_errors=True)
    except OSError as error:
        raise UsageError(f"{base}: no scratch folder can be made here ({error.strerror}). Set --scratch.") from None
    with folder as path:
        yield Path(path)


def names_in(output: Location) -> set[str]:
    """What an output folder holds, less what an empty one may."""
    if output.local and output.local.exists() and not output.local.is_dir():
        raise UsageError(f"{output}: this is a file, and the output is a folder. Choose another output.")
    if output.local and output.local.is_symlink() and not output.local.exists():
        raise UsageError(f"{output}: this link leads nowhere. Make the folder that it names, or choose another output.")
    return {name for name in output.children() if not _DRAFT.fullmatch(name)} - _HARMLESS


def _check_is_ours(output: Location) -> None:
    """Refuse a folder with someone else's files."""
    names = names_in(output)
    if manifest.NAME in names:
        manifest.load(output)  # which refuses another program's
        return
    if WORK in names and (output / _STARTED).exists():
        names -= {WORK, SUMMARIES, "parquet"}
    elif WORK in names and (output / WORK).local and all(map(_DRAFT.fullmatch, (output / WORK).children())):
        names -= {WORK}  # a run was killed as it began
    if names:
        raise UsageError(
            f"{output}: this folder holds {min(names)} and is no profetl dataset. Choose an empty or new folder."
        )


def _tidy_after_failure(output: Location, lock: Lease) -> None:
    """Keep only what spares the next run work, or tells it what to delete."""
    lock.confirm(hurried=True)
    _remove_unlisted(output, manifest.load(output))
    if root := output.local:  # a folder that was made for a file that never came would pass for a user's
        for folder in (*root.glob("parquet/*"), root / "parquet", root / SUMMARIES):
            with suppress(OSError):
                folder.rmdir()
    is_of_use = any(path.endswith(RESULT) or path == _STALE for path in ownership.files_in(output, [WORK]))
    kept = {_STARTED, PARTS, _STALE} if is_of_use else {_STARTED}  # the mark of ownership goes last
    for path in {f"{WORK}/{name}" for name in (output / WORK).children()} - kept:
        (output / path).remove()
    if not is_of_use:
        (output / WORK).remove()


def _remove_unlisted(output: Location, listing: Manifest | None) -> None:
    ours = filter(ownership.DATASET_FILE.fullmatch, ownership.files_in(output, ["parquet", SUMMARIES]))
    ownership.delete(output, set(ours) - (_files_of(listing) if listing else set()))


def _stamp(file: Entry) -> str:
    return f"{file.size} {file.stamp}"


def _files_of(listing: Manifest) -> set[str]:
    tables = {file.path for files in listing.tables.values() for file in files}
    return tables | {listing.summaries} if listing.summaries else tables
