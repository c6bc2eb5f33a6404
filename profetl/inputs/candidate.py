"""A file as discovery shows it to the readers, which say whether it is theirs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from profetl.storage.compression import decompressed_blocks, decompressed_head
from profetl.storage.location import Location

HEAD_BYTES = 8192
_SQLITE = b"SQLite format 3\0"
_HEADER_LINES = 20  # a spreadsheet's user may have put a title above the header


class Candidate:
    """Nothing is read until it is asked for, and `head` is read once for all readers."""

    def __init__(self, location: Location, size: int) -> None:
        self.location = location
        self.path = location.path
        self.size = size

    def start(self, size: int) -> bytes:
        """Up to `size` of its first bytes, unpacked if it is compressed."""
        try:
            return decompressed_head(self.location.read, size) if self.size else b""
        except OSError:
            return b""  # so no reader claims it, and it is counted among the files that were not read

    def blocks(self) -> Iterator[bytes]:
        """All of it, unpacked, up to any damage. This is bulk data, so ask for it seldom."""
        return decompressed_blocks(self.location.read, self.size)

    @cached_property
    def head(self) -> bytes:
        return self.start(HEAD_BYTES)

    @property
    def is_sqlite(self) -> bool:
        return self.head.startswith(_SQLITE)

    @cached_property
    def words(self) -> str:
        """The head of a text file in lower case and without spaces, to search for ASCII words in any encoding."""
        if self.is_sqlite:
            return ""
        # Dropping zero bytes is decoding enough for UTF-16. What is not ASCII at the start is a byte order mark.
        return re.sub(r"[ \t\r\0]|^[^\0-\x7f]+", "", self.head.decode("latin-1")).lower().lstrip()

    @property
    def is_json(self) -> bool:
        return self.words.startswith(("[", "{"))

    def kind_by_header(self, headers: Mapping[str, Sequence[str]]) -> str | None:
        """For a CSV or TSV file, the first kind whose words all stand in its header. Spell them as in `words`."""
        if self.is_json:
            return None
        has_tabs = b"\t" in self.head
        for line in self.words.split("\n")[:_HEADER_LINES]:
            if has_tabs or "," in line or ";" in line:
                for kind, words in headers.items():
                    if all(word in line for word in words):
                        return kind
        return None
