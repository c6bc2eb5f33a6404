"""The rows on a SQLite table's leaf pages, decoded a column at a time.

A row is its size, its rowid, a header with one serial type for each value, and then the values. The row
`(300, NULL, 'ab')` with rowid 7 is:

    size  rowid  header size  serial types  values
    08    07     04           02 00 11      01 2c  61 62

Type 2 is an integer of two bytes, 0 is NULL, and 0x11 is text of (17 - 13) / 2 bytes. A value's place depends on all
the values before it, so `decode` keeps a cursor for every row, and moves them all on by one column at a time.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.formats.sqlite.pages import FILE_HEADER, LEAF, PADDING, Bytes, Pages

# `int` columns have -1 for NULL, `float` ones NaN, and `text` ones are Arrow arrays.
Kind: TypeAlias = Literal["int", "float", "text"]
Words: TypeAlias = NDArray[np.uint64]
ROWID = -1  # the position of a column that is the table's integer key

# By a value's serial type: NULL, integers of six sizes, a float, 0, 1, and two that are never used. Text follows.
_FLOAT, _TEXT = 7, 12
_TOO_WIDE = 1 << 40  # fits in no row, so the row is found to be damaged
_WIDTH = np.array(
    [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, _TOO_WIDE, _TOO_WIDE, *((code - _TEXT) // 2 for code in range(12, 128))]
)
# An integer is `word >> _SHIFT & _KEEP | _CONSTANT`, where `word` is the eight bytes at the value. The shift drops the
# bytes that follow it. A type that stores no integer keeps nothing, and gets its constant: 0, 1, or -1 for NULL.
_SHIFT = np.array([0, 56, 48, 40, 32, 16, 0, 0, 0, 0, 0, 0, 0])
_KEEP = np.array([0, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0])
_CONSTANT = np.array([-1, 0, 0, 0, 0, 0, 0, -1, 0, 1, -1, -1, -1])


class Decoded(NamedTuple):
    rows: int
    columns: dict[int, Any]  # by position
    damaged_pages: int


def decode(pages: Pages, numbers: Sequence[int], width: int, wanted: Mapping[int, Kind]) -> Decoded:
    """The wanted columns of a table with `width` of them. A page with any fault gives no rows at all."""
    data = pages.read(numbers)
    at, counts, is_damaged = _cells(pages, data, np.array(numbers))
    size, at = _varints(data, at)
    columns: dict[int, Any] = {}
    if ROWID in wanted:
        columns[ROWID], at = _varints(data, at)
    else:
        at = _after_varints(data, at)
    is_bad = size < 2
    if size.max(initial=0) > _most_on_a_page(pages):
        data = _with_long_rows(pages, data, at, size, is_bad)
    end = at + size
    aligned = data[: len(data) // 8 * 8].view(">u8").astype(np.uint64)

    header_size, next_code = _varints(data, at)
    header_end = body = at + header_size
    for position in range(width):
        codes, after = _varints(data, next_code)
        if (is_absent := next_code >= header_end).any():  # a column that was added after the row was written
            codes, after = np.where(is_absent, 0, codes), np.where(is_absent, next_code, after)
        next_code = after
        widths = _WIDTH.take(codes, mode="clip")
        if codes.max(initial=0) >= len(_WIDTH):
            widths = np.where(codes >= len(_WIDTH), np.minimum((codes - _TEXT) >> 1, _TOO_WIDE), widths)
        if position in wanted:
            columns[position] = _Values(data, aligned, codes, body, widths, is_bad).read(wanted[position])
        body = body + widths
    # In a whole row, the values end where the row does, and the types where the header does.
    is_bad |= (body != end) | (next_code != header_end) | (end > len(data) - PADDING)

    if not is_bad.any():
        return Decoded(len(at), columns, int(is_damaged.sum()))
    page = np.repeat(np.arange(len(numbers)), counts)
    is_damaged[page[is_bad]] = True
    kept = ~is_damaged[page]
    columns = {key: c.filter(kept) if isinstance(c, pa.Array) else c[kept] for key, c in columns.items()}
    return Decoded(int(kept.sum()), columns, int(is_damaged.sum()))


def _cells(pages: Pages, data: Bytes, numbers: Ints) -> tuple[Ints, Ints, Mask]:
    """Where each row starts, how many each page has, and which pages have a bad header."""
    base = np.arange(len(numbers)) * pages.size
    head = base + np.where(numbers == 1, FILE_HEADER, 0)
    counts = data[head + 3].astype(np.int64) << 8 | data[head + 4]
    content = data[head + 5].astype(np.int64) << 8 | data[head + 6]  # where the rows begin
    content[content == 0] = 65536
    is_damaged = (data[head] != LEAF) | (content > pages.usable) | (head - base + 8 + 2 * counts > content)
    is_damaged |= (counts == 0) & (content != pages.usable)
    if len(suspects := np.flatnonzero((data[base + pages.size - 1] == 0) & (counts > 0))):
        is_damaged[suspects] |= pages.runs_into_zeros(numbers[suspects].tolist())
    counts[is_damaged] = 0
    # After its 8-byte header, a page lists each row's offset in two bytes.
    slots = np.repeat((head + 8) // 2 - (np.cumsum(counts) - counts), counts)
    slots += np.arange(len(slots))
    at = np.repeat(base, counts)
    at += data.view(">u2").take(slots)
    return at, counts, is_damaged


def _varints(data: Bytes, at: Ints) -> tuple[Ints, Ints]:
    """The variable-length integers at these places, and the places after them.

    A byte gives seven bits, and its top bit says that another follows. A ninth byte gives all eight.
    """
    byte = data.take(at, mode="clip")
    values, after = byte.astype(np.int64), at + 1
    if byte.max(initial=0) < 128:
        return values, after
    longer = np.flatnonzero(byte >= 128)
    values &= 127
    for length in range(2, 10):
        byte = data.take(after[longer], mode="clip")
        values[longer] = values[longer] << 8 | byte if length == 9 else values[longer] << 7 | (byte & 127)
        after[longer] += 1
        if not len(longer := longer[byte >= 128]):
            break
    return values, after


def _after_varints(data: Bytes, at: Ints) -> Ints:
    """Quicker than `_varints`, where the values are not wanted."""
    length, goes_on = np.ones(len(at), np.uint8), np.ones(len(at), np.bool_)
    for step in range(8):
        goes_on &= data[step:].take(at, mode="clip") >= 128
        if not goes_on.any():
            break
        length += goes_on
    return at + length


def _most_on_a_page(pages: Pages) -> int:
    return pages.usable - 35


def _with_long_rows(pages: Pages, data: Bytes, at: Ints, size: Ints, is_bad: Mask) -> Bytes:
    """Put each row that outgrows its page together at the end of the buffer, and point `at` there."""
    # How much of such a row stays on its page follows the format document's formula.
    least, most = (pages.usable - 12) * 32 // 255 - 23, _most_on_a_page(pages)
    parts, end = [data.tobytes()], len(data)
    allowance = pages.count * pages.size  # damaged sizes must not add up to more than the file
    for row in np.flatnonzero(size > most).tolist():
        total, start = int(size[row]), int(at[row])
        local = least + (total - least) % (pages.usable - 4)
        local = local if local <= most else least
        first_page = int.from_bytes(parts[0][start + local : start + local + 4])
        if total > allowance or (rest := pages.overflow(first_page, total - local)) is None:
            is_bad[row] = True
            continue
        parts += [parts[0][start : start + local], rest]
        at[row], end, allowance = end, end + total, allowance - total
    return np.frombuffer(b"".join([*parts, bytes(PADDING)]), np.uint8)


class _Values:
    """One column. SQLite lets each row store any type, so each is converted as `CAST` would, or becomes NULL.

    Reading sets `is_bad` for the rows whose value was evidently overwritten with zeros.
    """

    def __init__(self, data: Bytes, aligned: Words, codes: Ints, at: Ints, widths: Ints, is_bad: Mask) -> None:
        self.data, self.aligned = data, aligned
        self.codes, self.at, self.widths, self.is_bad = codes, at, widths, is_bad
        self.lowest, self.highest = (int(codes.min()), int(codes.max())) if len(codes) else (0, 0)

    def read(self, kind: Kind) -> Any:
        return {"int": self._as_ints, "float": self._as_floats, "text": self._as_texts}[kind]()

    def _as_ints(self) -> Ints:
        words = self._words()
        values = self._integers(words)
        if self.highest >= _FLOAT and (is_float := self.codes == _FLOAT).any():
            floats = words[is_float].view(np.float64)
            values[is_float] = np.where(np.abs(floats) < 2.0**63, np.rint(floats), -1)
        if self.highest >= _TEXT:
            values = np.where(self.codes >= _TEXT, ints(_parsed(self._texts(), pa.int64(), r"-?\d{1,19}")), values)
        return values

    def _as_floats(self) -> NDArray[np.float64]:
        words = self._words()
        if self.lowest == self.highest == _FLOAT:
            return words.view(np.float64)
        values = np.where(self.codes == _FLOAT, words.view(np.float64), self._integers(words))
        if self.lowest == 0:
            values[self.codes == 0] = np.nan
        if self.highest >= _TEXT:
            numbers = _parsed(self._texts(), pa.float64(), r"-?\d+(\.\d*)?([eE][-+]?\d+)?").fill_null(np.nan)
            values = np.where(self.codes >= _TEXT, np.asarray(numbers), values)
        return values

    def _as_texts(self) -> pa.Array:
        texts = self._texts()
        if not (is_number := (self.codes > 0) & (self.codes < _TEXT)).any():
            return texts
        words = self._words()
        integers, floats = (pa.array(v).cast(pa.string()) for v in (self._integers(words), words.view(np.float64)))
        return pc.if_else(is_number, pc.if_else(self.codes == _FLOAT, floats, integers), texts)

    def _words(self) -> Ints:
        """The eight bytes at each value. Two aligned words are several times quicker to fetch than one that is not."""
        if self.highest <= 1:
            return self.data.take(self.at, mode="clip").astype(np.int64) << 56
        word, bits = self.at >> 3, (self.at & 7).view(np.uint64) << np.uint64(3)
        found = self.aligned.take(word, mode="clip") << bits
        found |= self.aligned[1:].take(word, mode="clip") >> np.uint64(64) - bits
        return found.view(np.int64)

    def _integers(self, words: Ints) -> Ints:
        codes = self.codes if self.lowest < self.highest else self.codes[:1]  # one type for all rows is broadcast
        values: Ints = words >> _SHIFT.take(codes, mode="clip")
        if (is_zero := values == 0).any():  # SQLite would not spend two bytes on it, so it was overwritten
            self.is_bad |= is_zero & (codes > 1) & (codes < _FLOAT)
        if self.lowest < 1 or self.highest >= _FLOAT:
            values = values & _KEEP.take(codes, mode="clip") | _CONSTANT.take(codes, mode="clip")
        return values

    def _texts(self) -> pa.Array:
        size = len(self.data)
        is_text = (self.codes >= _TEXT) & (self.at >= 0) & (self.at <= size) & (self.at + self.widths <= size)
        # Arrow takes every second entry of an array whose other entries are the gaps between the values.
        edges = np.zeros(2 * len(self.at) + 2, np.int64)
        edges[1:-1:2], edges[2::2], edges[-1] = self.at * is_text, (self.at + self.widths) * is_text, size
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.data)]
        spaced = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        values = spaced.take(pa.array(np.arange(1, len(edges) - 1, 2), mask=~is_text))
        # Text (an odd type, unlike a blob) that ends in a zero byte was overwritten.
        self.is_bad |= (self.codes & 1 == 1) & mask(pc.ends_with(values, "\0"))
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            return pa.array([v if v is None else v.decode(errors="replace") for v in values.to_pylist()], pa.string())


def _parsed(texts: pa.Array, kind: pa.DataType, pattern: str) -> pa.Array:
    try:
        return texts.cast(kind)
    except pa.ArrowInvalid:
        numbers = pc.struct_field(pc.extract_regex(texts, rf"^\s*(?P<n>{pattern.replace('(', '(?:')})\b"), "n")
        if kind == pa.int64():
            wide = numbers.cast(pa.decimal128(19))
            numbers = pc.if_else(pc.less(pc.abs(wide), pa.scalar(2**63, wide.type)), wide, None)
        return numbers.cast(kind)
