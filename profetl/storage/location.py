"""A file or folder on any fsspec file system."""

import errno
import glob
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from profetl.columns.threads import thread_pool
from profetl.errors import UsageError
from profetl.storage import clients
from profetl.storage.failures import explained_remotely, redacted
from profetl.storage.waiting import circuit_breaker, detached

Item = TypeVar("Item")
Result = TypeVar("Result")

_TRANSFERS = 16
# On Windows, the path of `file:///C:/x` is `C:/x`.
_FILE_SCHEME = re.compile(r"^file://(/(?=[A-Za-z]:))?" if os.name == "nt" else r"^file://")


@dataclass(frozen=True)
class Location:
    """Picklable, so that it can travel to workers. Printing it never shows a secret.

    Local paths skip fsspec, which spares its import and keeps `*` and `[` in a name literal.
    """

    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @staticmethod
    def of(where: "str | os.PathLike[str]", options: dict[str, Any] | None = None) -> "Location":
        url = _FILE_SCHEME.sub("", os.fspath(where))
        if "://" not in url:
            path = Path(os.path.expanduser(url)).absolute()  # noqa: PTH111  Path's raises on `~typo`
            if ".." in path.parts:  # `link/..` is the parent of the link's target, so resolve up to the last `..`
                last = len(path.parts) - path.parts[::-1].index("..")
                path = Path(os.path.realpath(Path(*path.parts[:last])), *path.parts[last:])
            url = path.as_posix()
        return Location(url.rstrip("/") or "/", options or {})

    def __truediv__(self, relative: str) -> "Location":
        return self._at(posixpath.join(self.path, relative)) if relative else self

    def _at(self, path: str) -> "Location":
        return Location(path + self.url.removeprefix(self.path), self.options)

    def __str__(self) -> str:
        return self.url if self.local else redacted(self.url)

    __repr__ = __str__

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def parent(self) -> "Location":
        return self._at(posixpath.dirname(self.path))

    @property
    def is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def path(self) -> str:
        """The URL without the query that signs a web link."""
        return self.url.partition("?")[0] if self.is_web else self.url

    @property
    def local(self) -> Path | None:
        """The path, if it is on this machine."""
        return None if "://" in self.url else Path(self.url)

    def resolved(self) -> "Location":
        """With no links in its path."""
        return Location(Path(os.path.realpath(self.url)).as_posix(), self.options) if self.local else self

    def relative(self, other: "Location") -> str | None:
        """The path of `other` below this folder: empty if they are the same, None if it lies elsewhere."""
        outer, inner = (f"{str(it.resolved()).rstrip('/')}/" for it in (self, other))
        return inner[len(outer) :].rstrip("/") if inner.startswith(outer) else None

    def call(self, operation: Callable[[Any, str], Result]) -> Result:
        """`operation(file system, path)`, with a remote store's errors explained."""
        import fsspec

        if self.local:
            return operation(fsspec.filesystem("file"), self.url)
        protocol = self.url.partition("://")[0]
        try:
            fs, path = clients.connect(self.url, self.options)
        except ImportError as error:
            extra = clients.EXTRAS.get(protocol)
            remedy = f"Run: pip install 'profetl[{extra}]'" if extra else str(error)
            raise UsageError(f"{self}: support for {protocol}:// is not installed. {remedy}") from None
        except (TypeError, ValueError) as error:
            cause = redacted(str(error), self.options)
            raise UsageError(f"{self}: {cause}. Check the URL and its storage_options.") from None
        with self._breaker(), explained_remotely(str(self), self.options):
            clients.tune(fs)
            return operation(fs, path)

    def _breaker(self) -> AbstractContextManager[None]:
        return circuit_breaker(repr((self.url.split("/")[:3], self.options)), clients.SILENCE_S)

    def _upload(self, operation: Callable[[Any, str], object]) -> None:
        """No client times out while it is sending, so a long upload goes on only while the store answers another."""
        second_client = Location(self.url, self.options | {"max_paths": 1})  # other options, so other connections
        pause_s = clients.SILENCE_S / 3
        with self._breaker():
            upload: Future[object] = detached(lambda: self.call(operation))
            while not wait([upload], pause_s).done:
                probe: Future[object] = detached(second_client._probe)
                wait([upload, probe], return_when=FIRST_COMPLETED)
                if not upload.done():
                    probe.result()
                pause_s = clients.SILENCE_S * 2 / 3
        upload.result()

    def _probe(self) -> None:
        with suppress(FileNotFoundError):
            self.call(lambda fs, path: fs.async_impl and fs.info(path))

    def exists(self) -> bool:
        if path := self.local:
            try:
                return path.exists()
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:
                    return False
                raise
        try:
            self.call(lambda fs, path: fs.info(path))  # `exists` would take a refused login for a missing file
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def matches(self) -> "list[Location]":
        """What this location names when it is read as a glob."""
        if self.local:
            return [Location(path) for path in sorted(glob.glob(self.url, recursive=True))]  # noqa: PTH207
        head = self.url.removesuffix(self.call(lambda _, path: path))
        found = sorted(self.call(lambda fs, path: fs.glob(path)))
        if head == self.url:  # in `abfs://container@account/folder`, the path is `container/folder`
            container = "/".join(self.url.split("/")[:3])
            return [Location(f"{container}/{path.partition('/')[2]}", self.options) for path in found]
        return [Location(head + path, self.options) for path in found]

    def listing(self) -> dict[str, dict[str, Any]]:
        """The store's facts on each file below this remote folder, by its relative path. A file's own is empty."""

        def find(fs: Any, top: str) -> dict[str, dict[str, Any]]:
            found = fs.find(top, detail=True)
            if not isinstance(found, dict):  # adlfs gives a lone file's name, and others its name with no facts
                found = dict.fromkeys(found)
            return {path.removeprefix(top).lstrip("/"): info or fs.info(path) for path, info in found.items()}

        return self.call(find)

    def read(self, size: int | None = None, start: int = 0) -> bytes:
        """The file's bytes, or `size` of them."""
        if path := self.local:
            with path.open("rb") as file:
                file.seek(start)
                return file.read(size)
        span = {"start": start, "end": start + size} if size else {}
        return bytes(self.call(lambda fs, path: fs.cat_file(path, **span)))

    def write(self, data: bytes) -> None:
        """Replace the file, whole or not at all."""
        if not (path := self.local):
            self._upload(lambda fs, path: fs.pipe_file(path, data))
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def create(self, data: bytes) -> None:
        """Write a new file. A disk raises `FileExistsError` if it is there. Not every store can, so none is asked."""
        if path := self.local:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(data)
        else:
            self.write(data)

    def download(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self.call(lambda fs, path: fs.get_file(path, str(target)))

    def upload(self, source: Path) -> None:
        self._upload(lambda fs, path: fs.put_file(str(source), path))

    def receive(self, source: Path) -> None:
        """Move a finished local file here."""
        if path := self.local:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, path)
        else:
            self.upload(source)
            source.unlink()

    def move_to(self, target: "Location") -> None:
        """Move a file within its file system."""
        if path := self.local:
            target.receive(path)
        else:
            new_path = target.call(lambda _, path: path)
            self.call(lambda fs, path: clients.copy(fs, path, new_path))
            self.unlink()

    def children(self) -> list[str]:
        """The names in this folder; none if it is absent."""

        def names(fs: Any, path: str) -> list[str]:
            entries = [entry.rstrip("/") for entry in fs.ls(path, detail=False)]
            return [posixpath.basename(entry) for entry in entries if entry != path.rstrip("/")]

        try:
            return sorted([child.name for child in path.iterdir()] if (path := self.local) else self.call(names))
        except FileNotFoundError:
            return []

    def files(self) -> list[str]:
        """The relative paths of all files below this folder."""
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int]:
        """The size of each file below this folder, by its relative path."""
        if not (folder := self.local):
            return {path: info["size"] for path, info in self.listing().items() if path}
        paths = filter(Path.is_file, folder.rglob("*"))
        return {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}

    def unlink(self) -> None:
        """Delete the file. Absence is no error."""
        with suppress(FileNotFoundError):
            if path := self.local:
                path.unlink()
            else:
                self.call(lambda fs, path: fs.rm_file(path))  # `rm` would read `[` and `*` in a name as a pattern

    def remove(self) -> None:
        """Delete the file, or the folder and all in it. Absence is no error."""
        if not (path := self.local):
            at_once(Location.unlink, [self / file for file in self.files()] or [self])
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            self.unlink()


def at_once(transfer: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Many small requests, on threads."""
    pool = thread_pool(_TRANSFERS)
    try:
        return list(pool.map(transfer, items))
    finally:
        pool.shutdown(cancel_futures=True)


def send_folder(folder: Path, target: Location, files: Iterable[str] | None = None) -> None:
    """Move a local folder's files to the same places below `target`."""
    at_once(lambda path: (target / path).receive(folder / path), files or Location(str(folder)).files())
