"""A file or folder on any fsspec file system."""

import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import fsspec

from profetl.errors import UsageError

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "oss": "oss"}
_TRANSFERS = 16


@dataclass(frozen=True)
class Location:
    """Picklable, so that it can travel to workers. Printing it never shows a secret."""

    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @staticmethod
    def of(where: "str | os.PathLike[str]", options: dict[str, Any] | None = None) -> "Location":
        url = os.fspath(where).removeprefix("file://")
        if "://" not in url:
            url = Path(os.path.normpath(Path(url).expanduser().absolute())).as_posix()
        return Location(url.rstrip("/") or "/", options or {})

    def __truediv__(self, relative: str) -> "Location":
        return Location(posixpath.join(self.url, relative), self.options) if relative else self

    def __str__(self) -> str:
        return self.url if self.local else re.sub(r"(?<=://)[^/]*@|\?.*", "", self.url)

    __repr__ = __str__

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.url), self.options)

    @property
    def local(self) -> Path | None:
        """The path, if it is on this machine."""
        return None if "://" in self.url else Path(self.url)

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        """The path within its file system."""
        return self._resolve()[1]

    def _resolve(self) -> tuple[fsspec.AbstractFileSystem, str]:
        if self.local:
            return fsspec.filesystem("file"), self.url
        protocol = self.url.partition("://")[0]
        try:
            # Other processes write here too, so a cached listing would lie.
            fs, path = fsspec.url_to_fs(self.url, **{"use_listings_cache": False} | self.options)
        except ImportError as error:
            remedy = f"pip install 'profetl[{_EXTRAS[protocol]}]'" if protocol in _EXTRAS else str(error)
            raise UsageError(f"{self}: support for {protocol}:// is not installed. Run: {remedy}") from None
        except (TypeError, ValueError) as error:
            raise UsageError(f"{self}: {error}. Check the URL and its storage_options.") from None
        return fs, path

    def exists(self) -> bool:
        try:
            self.fs.info(self.path)  # `exists` would take a refused login for a missing file
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def open(self) -> IO[bytes]:
        stream: IO[bytes] = self.fs.open(self.path, "rb")
        return stream

    def read(self, size: int | None = None) -> bytes:
        """The file's bytes, or the first `size` of them."""
        return bytes(self.fs.cat_file(self.path, start=0 if size else None, end=size))

    def write(self, data: bytes) -> None:
        """Replace the file, whole or not at all."""
        if not (path := self.local):
            self.fs.pipe_file(self.path, data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def download(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self.fs.get_file(self.path, str(target))

    def receive(self, source: Path) -> None:
        """Move a finished local file here."""
        if path := self.local:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, path)
        else:
            self.fs.put_file(str(source), self.path)
            source.unlink()

    def move_to(self, target: "Location") -> None:
        """Move a file within its file system."""
        if path := self.local:
            target.receive(path)
        else:
            self.fs.cp_file(self.path, target.path)
            self.fs.rm_file(self.path)

    def children(self) -> list[str]:
        """The names in this folder; none if it is absent."""
        try:
            entries = self.fs.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        own = self.path.rstrip("/")
        return sorted(posixpath.basename(e.rstrip("/")) for e in entries if e.rstrip("/") != own)

    def files(self) -> list[str]:
        """The relative paths of all files below this folder."""
        prefix = self.path + "/"
        return sorted(path.removeprefix(prefix) for path in self.fs.find(self.path) if path.startswith(prefix))

    def remove(self) -> None:
        """Delete the file, or the folder and all in it. Absence is no error."""
        if path := self.local:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            return
        fs = self.fs

        def remove_file(file: str) -> None:
            with suppress(FileNotFoundError):
                fs.rm_file(file)  # `rm` would read `[` and `*` in a name as a pattern

        with transfers() as pool:
            list(pool.map(remove_file, fs.find(self.path)))


@contextmanager
def transfers() -> Iterator[ThreadPoolExecutor]:
    """Threads for many small requests at once."""
    pool = ThreadPoolExecutor(_TRANSFERS)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def send_folder(folder: Path, target: Location, files: Iterable[Path] | None = None) -> None:
    """Move a local folder's files to the same places below `target`."""
    paths = [path for path in folder.rglob("*") if path.is_file()] if files is None else files
    with transfers() as pool:
        list(pool.map(lambda path: (target / path.relative_to(folder).as_posix()).receive(path), paths))
