"""Random access to a remote file that never changes, in few requests."""

import io
from functools import lru_cache

from profetl.storage.location import Location

_BLOCK_BYTES = 1 << 20


class RemoteFile(io.RawIOBase):
    """Parquet makes a small read for each narrow column, so small reads come from a cache of larger blocks."""

    def __init__(self, location: Location, size: int) -> None:
        self._location = location
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        self._position = end
        if end - start > _BLOCK_BYTES:
            return self._location.read(end - start, start)
        edges = range(start - start % _BLOCK_BYTES, end, _BLOCK_BYTES)
        return b"".join(_block(self._location, self._size, at)[max(start - at, 0) : end - at] for at in edges)


@lru_cache(maxsize=64)
def _block(location: Location, file_size: int, start: int) -> bytes:
    return location.read(min(_BLOCK_BYTES, file_size - start), start)
