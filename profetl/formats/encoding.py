"""Text as editors and spreadsheets save it: UTF-8 with or without a byte-order mark, UTF-16, UTF-32 or GBK."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from profetl.errors import InputError

_HEAD_BYTES = 4096
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """The text of a whole file. Bytes that fit no encoding become U+FFFD."""
    if wide := _wide_encoding(data[:_HEAD_BYTES]):
        return data.decode(wide, errors="replace")
    return repaired(data.removeprefix(codecs.BOM_UTF8)).decode()


def repaired(data: bytes) -> bytes:
    """Valid UTF-8, from bytes that are UTF-8, GBK, or UTF-8 with a few bad bytes."""
    if data.isascii():
        return data
    try:
        data.decode()
    except UnicodeDecodeError:
        try:
            # Only common Chinese characters count as evidence: nearly any stray byte starts some rare one.
            text = data.decode("gb18030")
            common = len(data.decode("gb2312", errors="ignore").encode("gb2312")) - len(text.encode("ascii", "ignore"))
            if common >= sum(1 for character in text if not character.isascii()):
                return text.encode()
        except UnicodeError:
            pass
        return data.decode(errors="replace").encode()
    return data


def blocks(path: Path, size: int) -> Iterator[bytes]:
    """A file in blocks of about `size` bytes in which ASCII is ASCII. Pass whole lines of them to `repaired`."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        wide = _wide_encoding(head)
        file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
        decoder = codecs.getincrementaldecoder(wide)(errors="replace") if wide else None
        while block := file.read(size):
            yield decoder.decode(block).encode() if decoder else block


def blocks_within(path: Path, size: int, span: tuple[int, int]) -> Iterator[bytes]:
    """The same of the UTF-8 text between two offsets of a binary file."""
    with path.open("rb") as file:
        file.seek(span[0])
        while block := file.read(min(size, span[1] - file.tell())):
            yield block


def refuse_placeholder(path: Path, file: str) -> None:
    """Raise if the file is a Git LFS pointer, which a clone leaves in place of the data."""
    with path.open("rb") as opened:
        if opened.read(64).startswith(b"version https://git-lfs"):
            raise lfs_refusal(file)


def lfs_refusal(file: str) -> InputError:
    return InputError(file, "it is a Git LFS pointer, not the data", "Run `git lfs pull` in its repository.")


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd, half = head[0:64:2], head[1:64:2], len(head[:64]) // 2
    if half and even.count(0) == 0 and odd.count(0) > half // 2:
        return "utf-16-le"
    if half and odd.count(0) == 0 and even.count(0) > half // 2:
        return "utf-16-be"
    return None
