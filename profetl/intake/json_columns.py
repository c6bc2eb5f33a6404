"""A JSON array of objects as columns, without making a Python object of any value.

The text must be valid and minified, as `json_stream` yields it. Quotes and brackets then give every member's span.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns import decimals
from profetl.columns.arrays import Ints, Mask, ints, labels, mask, nullable
from profetl.columns.joins import gather

_QUOTE, _COLON, _BACKSLASH, _NULL = b'":\\n'
_WORD_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)


class _Text:
    """Where the keys and brackets are."""

    def __init__(self, text: bytes) -> None:
        self.text = text + bytes(8)
        self.bytes = np.frombuffer(self.text, np.uint8)
        self.words = np.ndarray((len(text),), "<u8", self.text, strides=(1,))  # the 8 bytes from each position
        quotes = np.flatnonzero(self.bytes == _QUOTE)
        self.has_escapes = b"\\" in text
        if self.has_escapes and (self.bytes.take(quotes - 1) == _BACKSLASH).any():
            plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            quotes = np.flatnonzero(np.frombuffer(plain, np.uint8) == _QUOTE)
        keys = np.flatnonzero(self.bytes[1:].take(quotes[1::2]) == _COLON)
        self.key_quotes = quotes.reshape(-1, 2).take(keys, axis=0)

        folded = self.bytes | np.uint8(0x20)  # `[` and `]` become `{` and `}`, which are 2 apart
        folded -= np.uint8(ord("{"))
        folded &= np.uint8(0xFD)
        brackets = np.flatnonzero(folded == 0)
        quotes_before = np.searchsorted(quotes, brackets)
        self.brackets = brackets[quotes_before & 1 == 0]
        self.opens = self.bytes[self.brackets] & 2 != 0
        self.depth = np.cumsum(np.where(self.opens, 1, -1))  # just after each bracket
        self.keys_after = np.diff(np.searchsorted(self.key_quotes[:, 0], self.brackets), append=len(keys))

    def spans(self, start: Ints, end: Ints) -> pa.Array:
        """The text of spans that are in order and do not overlap."""
        offsets = np.zeros(2 * len(start) + 1, np.int32)
        offsets[1::2], offsets[2::2] = start, end
        pieces = pa.StringArray.from_buffers(2 * len(start), pa.py_buffer(offsets), pa.py_buffer(self.text))
        return pc.take(pieces, np.arange(1, 2 * len(start), 2, dtype=np.int32), boundscheck=False)


class _Level:
    """The objects at one depth, and their members."""

    def __init__(self, text: _Text, depth: int) -> None:
        self.text, self.depth = text, depth
        is_here = text.depth == depth
        opening = is_here & text.opens
        self.starts = text.brackets[opening]
        keys = text.key_quotes.take(np.flatnonzero(np.repeat(is_here, text.keys_after)), axis=0)
        self.owner = np.repeat(np.cumsum(opening[is_here]) - 1, text.keys_after[is_here])
        self.key_start, self.key_end = keys[:, 0] + 1, keys[:, 1]
        self.end = np.roll(self.key_start, -1) - 2
        last = np.flatnonzero(np.diff(self.owner, append=-1))
        self.end[last] = text.brackets[(text.depth == depth - 1) & ~text.opens][self.owner[last]]
        self.key_word = text.words[self.key_start] & _WORD_MASKS.take(self.key_end - self.key_start, mode="clip")
        self._found: dict[str, Ints] = {}

    @cached_property
    def below(self) -> "_Level":
        return _Level(self.text, self.depth + 1)

    def member(self, key: str) -> Ints:
        """Each object's member of that key, or -1. One more -1 at the end serves the position -1."""
        if key not in self._found:
            encoded = key.encode()
            found = np.flatnonzero(self.key_word == np.uint64(int.from_bytes(encoded[:8], "little")))
            if len(encoded) >= 8 and len(found):
                found = found[self.key_end[found] - self.key_start[found] == len(encoded)]
                for at in (*range(8, len(encoded) - 8, 8), len(encoded) - 8):
                    word = np.uint64(int.from_bytes(encoded[at : at + 8], "little"))
                    found = found[self.text.words[self.key_start[found] + at] == word]
            self._found[key] = np.full(len(self.starts) + 1, -1, np.int64)
            self._found[key][self.owner[found]] = found
        return self._found[key]


class Objects:
    """Rows of JSON objects. A number reads as its text, so `12` and `"12"` are alike, and an absent key as null."""

    def __init__(self, level: _Level, rows: Ints) -> None:
        self._level, self._rows = level, rows

    @classmethod
    def parse(cls, array: bytes) -> "Objects":
        level = _Level(_Text(array), 2)
        return cls(level, np.arange(len(level.starts)))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def deepest(self) -> int:
        return int(self._level.text.depth.max(initial=0))

    def where(self, chosen: Mask) -> "Objects":
        return Objects(self._level, self._rows[chosen])

    def has(self, key: str) -> Mask:
        return self._level.member(key)[self._rows] >= 0

    def nested(self, key: str) -> "Objects":
        """The objects under a key, such as `args`. A row without one gets an empty object."""
        below = self._level.below
        start = gather(self._level.key_end, self._level.member(key)[self._rows], -3) + 2
        at = np.minimum(np.searchsorted(below.starts, start), len(below.starts) - 1)
        return Objects(below, np.where(gather(below.starts, at, -2) == start, at, -1))

    def raw(self, *keys: str) -> pa.Array:
        """The value of the first of these keys that a row has, without its quotes and with its escapes."""
        members = self._level.member(keys[0])[self._rows]
        for key in keys[1:]:
            members = np.where(members < 0, self._level.member(key)[self._rows], members)
        return self._values(members)

    def labels(self, *keys: str, tidy: Callable[[pa.Array], pa.Array] | None = None) -> pa.DictionaryArray:
        """Text that repeats. `tidy` is applied to the distinct values only, and may make some null."""
        encoded = self.raw(*keys).dictionary_encode()
        texts = unescaped(encoded.dictionary) if self._level.text.has_escapes else encoded.dictionary
        texts = tidy(texts) if tidy else texts
        if texts.null_count:
            return labels(ints(encoded.indices), texts)
        return pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)

    def text(self, *keys: str) -> pa.Array:
        return unescaped(self.raw(*keys))

    def integers(self, *keys: str) -> pa.Array:
        return decimals.integers(self.raw(*keys))

    def ns(self, *keys: str) -> pa.Array:
        """Microseconds, as exact nanoseconds."""
        return decimals.scaled(self.raw(*keys), 3)

    def members(self, without: Iterable[str] = ()) -> tuple[Ints, pa.Array, pa.Array]:
        """The row, key and raw value of each member."""
        level, (rows, members) = self._level, self._members(without)
        keys = level.text.spans(level.key_start[members], level.key_end[members])
        return rows, unescaped(keys), self._values(members)

    def rest(self, without: Iterable[str] = ()) -> pa.Array:
        """Each row's other members as a JSON object, or null if it has none."""
        level, (rows, members) = self._level, self._members(without)
        if not len(rows):
            return pa.nulls(len(self), pa.string())
        offsets = np.searchsorted(rows, np.arange(len(self) + 1)).astype(np.int32)
        texts = level.text.spans(level.key_start[members] - 1, level.end[members])
        lists = pa.ListArray.from_arrays(offsets, texts, mask=pa.array(np.diff(offsets) == 0))
        return pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")

    def _members(self, without: Iterable[str]) -> tuple[Ints, Ints]:
        level = self._level
        row_of = np.full(len(level.starts) + 1, -1, np.int64)
        row_of[self._rows] = np.arange(len(self))
        rows = np.append(row_of[level.owner], -1)
        for key in without:
            rows[level.member(key)[self._rows]] = -1
        members = np.flatnonzero(rows >= 0)
        return rows[members], members

    def _values(self, members: Ints) -> pa.Array:
        level, present = self._level, members >= 0
        if not present.any():
            return pa.nulls(len(members), pa.string())
        is_full = present.all()
        found = members if is_full else members[present]
        start, end = level.key_end[found] + 2, level.end[found]
        first = level.text.bytes[start]
        quoted = first == _QUOTE
        values = level.text.spans(start + quoted, end - quoted)
        if is_full and not (first == _NULL).any():
            return values
        positions = np.full(len(members), -1, np.int64)
        positions[present] = np.where(first == _NULL, -1, np.arange(len(found)))
        return values.take(nullable(positions))


def unescaped(texts: pa.Array) -> pa.Array:
    """JSON strings, given without their quotes, as the text they stand for."""
    escaped = pc.match_substring(texts, "\\")
    if not escaped.true_count:
        return texts
    sources = texts.filter(escaped).to_pylist()
    try:
        plain = msgspec.json.decode('["' + '","'.join(sources) + '"]', type=list[str])
    except msgspec.DecodeError:
        plain = []
    if len(plain) != len(sources):
        plain = [_unescaped(source) for source in sources]
    return pc.replace_with_mask(texts, pa.array(mask(escaped)), pa.array(plain, pa.string()))


def _unescaped(source: str) -> str:
    try:
        return re.sub("[\ud800-\udfff]", "\ufffd", json.loads(f'"{source}"'))
    except ValueError:
        return source  # a nested value, which stays JSON
