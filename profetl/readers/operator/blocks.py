"""The framing of `visualize_data.bin`: a run of blocks, with no file header and no index."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from profetl import resources
from profetl.ascend.operators import BLOCK_HEADER, MARK, PATH_BYTES, VIEWS
from profetl.formats import encoding
from profetl.readers.operator.launches import UNREADABLE, Report

# A header from its sixth byte on. Text has no zero bytes, so nothing inside a block looks like this.
_HEADER_END = re.compile(rb"\0\0\0[\x01-\x3f][\0-\4][\0-\x0fZ]Z")
_LENGTH_BYTES = 5


class Block(NamedTuple):
    view: str
    version: int
    start: int
    end: int  # without the padding


def find_blocks(path: Path, file: str, report: Report) -> Iterator[Block]:
    """Reads only the headers. Of a block that is cut off, only a trace is worth having."""
    encoding.refuse_placeholder(path, file)
    size, at = path.stat().st_size, 0
    if not size:
        report(UNREADABLE("it is empty", file=file))
    with path.open("rb") as opened:
        while at < size:
            opened.seek(at)
            header = opened.read(BLOCK_HEADER.size)
            if not _HEADER_END.match(header, _LENGTH_BYTES):
                report(UNREADABLE("stretches of it are no blocks, and were skipped", file=file))
                at = _next_header(opened, at + 1, size)
                continue
            length, kind, padding, version, _ = BLOCK_HEADER.unpack(header)
            view, start = VIEWS.get(kind, f"type_{kind}"), at + BLOCK_HEADER.size
            at = start + length
            if view == "source":  # its length leaves out the path that comes before the text
                at += PATH_BYTES
            if at <= size:
                yield Block(view, version, start, max(at - padding, start))
                continue
            at = _next_header(opened, start, size)
            if view == "trace":
                yield Block(view, MARK, start, at)
            else:
                report(UNREADABLE(f"its {view} block is cut off", file=file))


def _next_header(opened: BinaryIO, at: int, size: int) -> int:
    while at < size:
        opened.seek(at)
        if found := _HEADER_END.search(opened.read(resources.current().chunk_bytes + BLOCK_HEADER.size), _LENGTH_BYTES):
            return at + found.start() - _LENGTH_BYTES
        at += resources.current().chunk_bytes
    return size
