"""The file system through which DuckDB reads a dataset that it may not open itself."""

import io
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import fsspec

from profetl.dataset.reader import Store
from profetl.storage.ranges import RemoteFile

READ_ONLY = "a query cannot write files"


class ListedFiles(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """A dataset's files on any storage, read-only, and under names that hold no secret and no pattern."""

    protocol = "profetl"
    cachable = False

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._location = store.location
        self._sizes = {file.path: file.bytes for files in store.manifest.tables.values() for file in files}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        if path not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": path, "size": self._sizes[path], "type": "file"}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [self.info(path)["name"]]

    def modified(self, path: str) -> datetime:
        return datetime(2000, 1, 1, tzinfo=UTC)  # a published file never changes

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.RawIOBase:
        if mode != "rb":
            raise PermissionError(READ_ONLY)
        facts = self.info(path)
        file = self._location / facts["name"]
        return _SharedFile(lambda: io.FileIO(file.local) if file.local else RemoteFile(file, facts["size"]))

    def _rm(self, path: str) -> None:
        raise PermissionError(READ_ONLY)


class _SharedFile(io.RawIOBase):
    """DuckDB's threads share a handle, and each seeks and then reads. So each needs a position of its own."""

    def __init__(self, open_file: Callable[[], io.RawIOBase]) -> None:
        # Not `threading.local`, which forgets one of DuckDB's threads between its calls.
        self._by_thread: dict[int, io.RawIOBase] = defaultdict(open_file)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._by_thread[threading.get_ident()].seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        return self._by_thread[threading.get_ident()].read(size) or b""

    def close(self) -> None:
        while self._by_thread:
            self._by_thread.popitem()[1].close()
        super().close()
