"""Single files that are compressed with gzip or zstd. The name says that one may be, and its first bytes how."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, cast

from profetl import limits

SUFFIX = r"\.(?:gz|zstd?)"
_LAST_SUFFIX = re.compile(rf"{SUFFIX}\Z")
_GZIP = b"\x1f\x8b"
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or the skippable one that pzstd puts first
_ZSTD_HEAD_BYTES = 1 << 18  # zstd gives nothing of a block, which is up to 128 KiB, until it has all of it
_PIECE_BYTES = 1 << 13
_RANGE_BYTES = 1 << 23


def plain_name(name: str) -> str:
    return _LAST_SUFFIX.sub("", name)


def is_compressed(name: str) -> bool:
    return plain_name(name) != name


def is_zstd(head: bytes) -> bool:
    return bool(_ZSTD.match(head))


def decompressed(file: io.BufferedReader) -> IO[bytes]:
    """The file itself if it is not compressed: a browser may have unpacked it and kept the name."""
    head = file.peek(4)
    if head.startswith(_GZIP):
        return cast("IO[bytes]", gzip.GzipFile(fileobj=file))
    return cast("IO[bytes]", _Zstd(file)) if is_zstd(head) else file


def decompressed_head(read: Callable[[int], bytes], size: int) -> bytes:
    """Up to `size` first bytes of a file that may be compressed. `read` gives so many of its stored bytes."""
    head = read(size)
    if is_zstd(head):
        stream, head = _Zstd(io.BytesIO(read(size + _ZSTD_HEAD_BYTES))), b""
        with suppress(OSError):
            while len(head) < size and (piece := stream.read1(size - len(head))):
                head += piece
        return head
    try:
        return zlib.decompressobj(wbits=31).decompress(head, size)
    except zlib.error:
        return head


def decompressed_blocks(read: Callable[[int, int], bytes], size: int) -> Iterator[bytes]:
    """A file of `size` stored bytes, up to any damage or the limit on expansion. `read` takes a size and a start."""
    left = max(size * limits.MAX_EXPANSION, limits.FREE_EXPANSION_BYTES)
    with suppress(EOFError, OSError, zlib.error):
        stream = decompressed(io.BufferedReader(_Ranges(read, size), _RANGE_BYTES))
        while left > 0 and (block := stream.read1(_RANGE_BYTES)):  # type: ignore[attr-defined]
            left -= len(block)
            yield block


class _Ranges(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer), self._at) if self._at < self._size else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class _Zstd:
    """Arrow's stream loses what a failing read had gathered, so `read1` asks it for little at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow as pa  # discovery seldom needs it

        self._stream = pa.CompressedInputStream(file, "zstd")

    def read(self, size: int) -> bytes:
        return bytes(self._stream.read(size))

    def read1(self, size: int) -> bytes:
        return self.read(min(size, _PIECE_BYTES))
