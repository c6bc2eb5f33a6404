"""Unpacking archives and compressed files. Nothing is written outside the target folder, or past a limit."""

import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from profetl import limits
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.storage import compression
from profetl.storage.failures import is_disk_full
from profetl.storage.listing import Entry

DAMAGED = Code(
    "archive.damaged",
    "error",
    "An archive or compressed file is cut short or corrupt. What precedes the damage is read.",
    "Copy or pack it again.",
)
REFUSED = Code(
    "archive.refused_member",
    "warning",
    "A member of an archive is a link or a device, or its path leads out of the archive. It is not unpacked.",
    "Pack the real files, under relative paths (`tar --dereference --hard-dereference`).",
)
REFUSED_WHOLE = Code(
    "archive.refused",
    "error",
    "An archive is past the limit on expansion, members or nesting.",
    "If you trust it, unpack it yourself and convert the result.",
)

SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tzst|zip)$", re.IGNORECASE)
_DAMAGE = (
    *(EOFError, IndexError, OSError, OverflowError, RuntimeError, ValueError),
    MemoryError,  # an LZMA header can ask for 4 GB
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)
_ZIP_UTF8_FLAG = 0x800
_LONG_HEADERS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")


class _Member(NamedTuple):
    name: str
    is_file: bool
    open: Callable[[], Any]  # gives a binary file


class _Header(tarfile.TarInfo):
    """tarfile trusts a header's size: it allocates a long name at once, and loops for ever on a negative size."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:  # the hook that tarfile offers to subclasses
        if self.size < 0 or (self.type in _LONG_HEADERS and self.size > limits.MAX_FIELD_BYTES):
            raise ValueError("a member's header gives an impossible size")
        member: tarfile.TarInfo = super()._proc_member(tar)  # type: ignore[misc]
        if member.size < 0 or tar.offset <= self.offset:
            raise ValueError("a member's header gives an impossible size")
        return member


class _Budget:
    """Counts what is really written, since the sizes that an archive states may lie."""

    def __init__(self, packed: Path, shown_as: str) -> None:
        self._left = max(packed.stat().st_size * limits.MAX_EXPANSION, limits.FREE_EXPANSION_BYTES)
        self._shown_as = shown_as

    def copy(self, source: IO[bytes], target: Path) -> int:
        """Returns the checksum of the bytes."""
        target.parent.mkdir(parents=True, exist_ok=True)
        checksum = 0
        read = getattr(source, "read1", source.read)  # `read` would lose its last bytes to an error
        with target.open("wb") as sink:
            while chunk := read(1 << 20):
                self._left -= len(chunk)
                if self._left < 0:
                    raise self.refusal(f"it expands to more than {limits.MAX_EXPANSION} times its size")
                sink.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
        return checksum

    def refusal(self, cause: str) -> InputError:
        return InputError(self._shown_as, cause, "If you trust it, unpack it yourself and convert the result.")


def unpack(archive: Path, shown_as: str, folder: Path) -> tuple[list[Entry], list[Diagnostic]]:
    """The files now in `folder`, and what went wrong. A file's stamp is its checksum, which repacking leaves alone."""
    budget = _Budget(archive, shown_as)
    stamps: dict[str, str] = {}
    refused, findings = [], []
    plain = folder.with_name(f"{folder.name}.tar")
    try:
        with archive.open("rb") as file:
            if compression.is_zstd(file.read(4)):  # tarfile lacks this codec
                findings, archive = decompress(archive, shown_as, plain), plain
        for count, member in enumerate(_members(archive), 1):
            if count > limits.MAX_ARCHIVE_MEMBERS:
                raise budget.refusal(f"it has more than {limits.MAX_ARCHIVE_MEMBERS:,} members")
            if not (path := _safe_path(member.name)) or not member.is_file:
                refused.append(member.name)
                continue
            stamps[path] = ""
            try:
                with member.open() as source:
                    stamps[path] = str(budget.copy(source, folder / path))
            except _DAMAGE as error:
                findings.append(_damage(error, f"{shown_as}/{path}"))
    except _DAMAGE as error:
        findings = findings or [_damage(error, shown_as)]
    finally:
        plain.unlink(missing_ok=True)
    if refused:
        message = f"links and paths that lead outside were not unpacked, such as {refused[0]}"
        findings.append(REFUSED(message, file=shown_as, count=len(refused)))
    kept = [path for path in stamps if os.path.isfile(folder / path)]  # noqa: PTH113  a name may be too long to ask for
    return [Entry(path, (folder / path).stat().st_size, stamps[path]) for path in kept], findings


def decompress(packed: Path, shown_as: str, target: Path) -> list[Diagnostic]:
    try:
        with packed.open("rb") as file:
            _Budget(packed, shown_as).copy(compression.decompressed(file), target)
    except _DAMAGE as error:
        return [_damage(error, shown_as)]
    return []


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        if file.peek(2).startswith(b"PK"):
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    if not entry.filename.endswith(("/", "\\")):
                        is_file = stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG)
                        yield _Member(_zip_name(entry), is_file, partial(zipped.open, entry))
            return
        with tarfile.open(fileobj=file, errors="replace", tarinfo=_Header) as tar:
            for member in tar:
                if not member.isdir():
                    yield _Member(member.name, member.isfile(), partial(tar.extractfile, member))
            # tarfile takes a cut or garbled header for the end, and never reaches gzip's checksum.
            tar.fileobj.seek(tar.offset)
            rest = tar.fileobj.read(1 << 20)
            if len(rest) < tarfile.BLOCKSIZE or rest[: tarfile.BLOCKSIZE * 2].strip(b"\0"):
                raise EOFError("its end marker is missing")


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Without the UTF-8 flag, macOS still writes UTF-8, and Chinese Windows writes GBK."""
    if not entry.flag_bits & _ZIP_UTF8_FLAG:
        for encoding in ("utf-8", "gbk"):
            try:
                return entry.filename.encode("cp437").decode(encoding)
            except UnicodeError:
                continue
    return entry.filename


def _safe_path(name: str) -> str | None:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if re.match(r"[/\\]|[A-Za-z]:[/\\]", name) or ".." in parts or "\0" in name or len(parts) > limits.MAX_FOLDER_DEPTH:
        return None
    return "/".join(parts)


def _damage(error: Exception, file: str) -> Diagnostic:
    if is_disk_full(error):
        raise error
    cause = str(error).rstrip(".") or "it is too large"  # a MemoryError has no text
    if "could not be opened" in cause:  # tarfile's list of every compression that it tried
        cause = "it is no archive"
    return DAMAGED(f"it is cut short or corrupt ({cause}). Copy it again.", file=file)
