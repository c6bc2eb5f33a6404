"""An output folder while one run owns it: what earlier runs left there, and the order in which it may change."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from profetl.dataset import manifest
from profetl.dataset.manifest import Manifest
from profetl.dataset.packing import WORK
from profetl.dataset.summary import Summary
from profetl.errors import UsageError
from profetl.pipeline.reading import PARTS, SUMMARY
from profetl.storage import lease
from profetl.storage.lease import Lease
from profetl.storage.location import Location, at_once

SUMMARIES = ".summaries"
_STARTED = f"{WORK}/started"
_STALE = f"{WORK}/stale-outputs.json"
_DRAFT = re.compile(r"\.(\.lock|manifest\.json)\.\w+\.tmp")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", lease.NAME}


class Workspace:
    def __init__(self, output: Location, lock: Lease, scratch: Path) -> None:
        self.output = output
        self.scratch = scratch
        self.previous = manifest.load(output)
        self._lock = lock
        self._present = {f"{top}/{path}" for top in ("parquet", SUMMARIES, WORK) for path in (output / top).files()}
        self._stale: set[str] = set()
        if _STALE in self._present:
            self._stale = set(msgspec.json.decode((output / _STALE).read(), type=list[str]))
        (output / _STARTED).write(b"")  # marks the folder as ours until it has a manifest

    def is_up_to_date(self, fingerprint: str) -> bool:
        previous = self.previous
        if not previous or previous.fingerprint != fingerprint or not self._is_whole(previous):
            return False
        has_leftovers = any(not path.startswith(WORK) for path in self._present - _files_of(previous))
        return not has_leftovers and not self._stale and set(previous.outputs) <= set(self.output.children())

    def finished_reads(self, fingerprints: Iterable[str]) -> dict[str, Summary]:
        """The summaries of what need not be read again: it is published, or a stopped run left its parts."""
        published = {summary.fingerprint: summary for summary in self._published()}
        left = [f"{PARTS}/{key}/{SUMMARY}" for key in fingerprints if key not in published]
        summaries = at_once(self._left_summary, [path for path in left if path in self._present])
        return {summary.fingerprint: summary for summary in summaries if summary} | published

    def commit(self, listing: Manifest, summaries: Sequence[Summary]) -> None:
        """Bring a new dataset into force, then delete what belonged to the old one."""
        kept = msgspec.msgpack.encode([msgspec.structs.replace(s, parts=[]) for s in summaries if s.is_final])
        with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), "zstd") as stream:
            stream.write(kept)
        listing.summaries = f"{SUMMARIES}/{hashlib.sha256(kept).hexdigest()[:12]}.msgpack.zst"
        (self.output / listing.summaries).write(sink.getvalue().to_pybytes())
        self.mark_stale(self.previous.outputs if self.previous else [])
        self.save(listing)
        _remove_unlisted(self.output, listing)
        for name in self._stale & set(self.output.children()):
            (self.output / name).remove()

    def mark_stale(self, names: Iterable[str]) -> None:
        """Note outputs that no manifest lists, so that the next run deletes them if this one is killed."""
        if names := set(names) - self._stale:
            self._stale |= names
            (self.output / _STALE).write(msgspec.json.encode(sorted(self._stale)))

    def save(self, listing: Manifest) -> None:
        self._lock.confirm()
        listing.save(self.output)

    def finish(self) -> None:
        for name in filter(_DRAFT.fullmatch, self.output.children()):
            (self.output / name).unlink()
        (self.output / WORK).remove()

    def _is_whole(self, listing: Manifest) -> bool:
        return _files_of(listing) <= self._present

    def _published(self) -> list[Summary]:
        if not self.previous or not self.previous.summaries or not self._is_whole(self.previous):
            return []
        packed = pa.BufferReader((self.output / self.previous.summaries).read())
        try:
            summaries = msgspec.msgpack.decode(pa.CompressedInputStream(packed, "zstd").read(), type=list[Summary])
        except (msgspec.DecodeError, OSError):
            return []  # of another version, or damaged: read everything again
        return [msgspec.structs.replace(summary, is_published=True) for summary in summaries]

    def _left_summary(self, path: str) -> Summary | None:
        try:
            summary = msgspec.msgpack.decode((self.output / path).read(), type=Summary)
        except msgspec.DecodeError:
            return None
        return summary if all(file.path in self._present for _, file in summary.parts) else None


@contextmanager
def claim(output: Location, scratch: str | None) -> Iterator[Workspace]:
    """Lock the output. A run that fails with nothing to resume from leaves no trace."""
    is_new = _check_is_ours(output)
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


def _check_is_ours(output: Location) -> bool:
    """Refuse a folder with someone else's files. Returns whether it does not exist yet."""
    if output.local and output.local.exists() and not output.local.is_dir():
        raise UsageError(f"{output}: this is a file, and the output is a folder. Choose another output.")
    names = {name for name in output.children() if not _DRAFT.fullmatch(name)} - _HARMLESS
    if manifest.NAME in names:
        manifest.load(output)  # which refuses another program's
    elif foreign := names - ({WORK, SUMMARIES, "parquet"} if WORK in names else set()):
        raise UsageError(
            f"{output}: this folder holds {min(foreign)} and is no profetl dataset. Choose an empty or new folder."
        )
    return not (output.local and output.local.exists())


def _tidy_after_failure(output: Location, lock: Lease) -> None:
    """Keep only what spares the next run work, or tells it what to delete."""
    lock.confirm()
    if listing := manifest.load(output):
        _remove_unlisted(output, listing)
    else:
        (output / "parquet").remove()
        (output / SUMMARIES).remove()
    work = [f"{WORK}/{path}" for path in (output / WORK).files()]
    if not any(path.endswith(SUMMARY) or path == _STALE for path in work):
        (output / WORK).remove()
    for name in (output / WORK).children():
        if f"{WORK}/{name}" not in (PARTS, _STALE, _STARTED):
            (output / WORK / name).remove()


def _remove_unlisted(output: Location, listing: Manifest) -> None:
    present = {f"{top}/{path}" for top in ("parquet", SUMMARIES) for path in (output / top).files()}
    at_once(lambda path: (output / path).unlink(), present - _files_of(listing))


def _files_of(listing: Manifest) -> set[str]:
    return {file.path for files in listing.tables.values() for file in files} | {listing.summaries or ""} - {""}
