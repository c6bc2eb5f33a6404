"""Text as editors and spreadsheets save it: UTF-8 with or without a byte-order mark, UTF-16, UTF-32 or GBK.

charset-normalizer names the encoding. It is asked two questions. A file's first bytes tell whether it is UTF-16 or
UTF-32. UTF-8 and GBK look alike until the first Chinese character, which may come gigabytes later, so that question
is asked of each line or string that is not UTF-8. A damaged byte then affects nothing around it.
"""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from profetl import progress
from profetl.errors import InputError

LFS_POINTER = b"version https://git-lfs"
_HEAD_BYTES = 128
_WIDE = ("utf_16", "utf_16_le", "utf_16_be", "utf_32")
# From two bytes above ASCII to the next space, quote or comma. One such byte alone is no sign of GBK: with the
# letter after it, nearly any damaged byte spells some rare character.
_FOREIGN_WORD = re.compile(rb"[\x80-\xff]{2}[0-\xff]*")


def decode(data: bytes) -> str:
    """The text of a whole file. Bytes that fit no encoding become U+FFFD."""
    if wide := _wide_encoding(data[:_HEAD_BYTES]):
        return data.decode(wide, errors="replace")
    return repaired(data.removeprefix(codecs.BOM_UTF8)).decode()


def repaired(data: bytes, unit: re.Pattern[bytes] | None = None) -> bytes:
    """Valid UTF-8, from UTF-8 or GBK. Each match of `unit`, such as a line, is judged by itself."""
    if _is_utf8(data):
        return data
    if unit:
        return unit.sub(lambda found: repaired(found[0]), data)
    words = b" ".join(_FOREIGN_WORD.findall(data))
    # GB2312 is GBK's common characters. Damaged UTF-8 seldom spells those, but often spells rare ones.
    is_gbk = _detect(words, ("gb2312",), most_mess=10) or _detect(words, ("gb18030",), most_mess=0.2)
    return data.decode("gb18030" if is_gbk else "utf_8", errors="replace").encode()


def blocks(path: Path, size: int) -> Iterator[bytes]:
    """A file in blocks of about `size` bytes in which ASCII is ASCII. Pass whole lines of them to `repaired`."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        wide = _wide_encoding(head)
        file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
        decoder = codecs.getincrementaldecoder(wide)(errors="replace") if wide else None
        while block := file.read(size):
            progress.count_read(len(block))
            yield decoder.decode(block).encode() if decoder else block


def blocks_within(path: Path, size: int, span: tuple[int, int]) -> Iterator[bytes]:
    """The same of the UTF-8 text between two offsets of a binary file."""
    with path.open("rb") as file:
        file.seek(span[0])
        while block := file.read(min(size, span[1] - file.tell())):
            progress.count_read(len(block))
            yield block


def refuse_placeholder(path: Path, file: str) -> None:
    """Raise if the file is a Git LFS pointer, which a clone leaves in place of the data."""
    with path.open("rb") as opened:
        if opened.read(64).startswith(LFS_POINTER):
            raise lfs_refusal(file)


def lfs_refusal(file: str) -> InputError:
    return InputError(file, "it is a Git LFS pointer, not the data", "Run `git lfs pull` in its repository.")


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 and UTF-32 write each ASCII character with a zero byte, so text without one is neither."""
    return _detect(head[: len(head) // 4 * 4], _WIDE, most_mess=1) if b"\0" in head else None


@lru_cache(maxsize=1024)
def _detect(sample: bytes, candidates: tuple[str, ...], *, most_mess: float) -> str | None:
    """The candidate that fits the sample, or None if UTF-8 fits better or nothing does.

    The mess is the library's measure of how unlike language the decoded text is.
    """
    from charset_normalizer import from_bytes  # few inputs need it

    best = from_bytes(
        sample, cp_isolation=["utf_8", *candidates], preemptive_behaviour=False, threshold=most_mess
    ).best()
    return best.encoding if best and best.encoding in candidates else None
