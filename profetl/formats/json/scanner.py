"""A JSON array of objects as columns, without making a Python object of any value.

In valid text with regular spacing, quotes and brackets give every member's span. The spacing is either none, or
Python's one space after each colon and comma, which the vendor's files have.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns import decimals
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask
from profetl.columns.joins import gather

Spans = NDArray[np.int32]  # positions in the text

T = TypeVar("T")

_QUOTE, _COLON, _COMMA, _SPACE, _BACKSLASH, _NULL = b'":, \\n'
_WORD_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_PIECE_BYTES = 1 << 18
_SCATTER = 0x9E3779B97F4A7C15
_AS_PYTHON_WRITES = re.compile(rb'\[\{"\w+": ')
_UNCHECKED = pc.TakeOptions(boundscheck=False)


def with_objects(array: bytes, convert: Callable[["Objects"], T]) -> T:
    """`convert` of the objects in a valid array. It may be called twice.

    Minifying holds the interpreter's lock and so stops every other thread, so the text is first tried as it is.
    """
    if _AS_PYTHON_WRITES.match(array):
        with suppress(_MustMinify):
            return convert(Objects.parse(array, gap=1))
    return convert(Objects.parse(msgspec.json.format(array, indent=-1)))


class _MustMinify(Exception):
    """The spacing is irregular, or a nested value is wanted as text."""


class _Text:
    """Where the keys and brackets are. `gap` is the number of spaces after a colon or a comma."""

    def __init__(self, text: bytes, gap: int) -> None:
        self.gap = gap
        self.buffer = pa.py_buffer(b"".join((text, bytes(8))))  # unlike `+`, this lets other threads run
        self.bytes = np.frombuffer(self.buffer, np.uint8)
        self.words = np.ndarray((len(self.bytes) - 7,), "<u8", self.bytes, strides=(1,))  # 8 bytes from each position
        quotes, brackets = self._marks()
        closing = quotes[1::2].astype(np.intp)
        if b"\\" in text and (self.bytes.take(closing - 1) == _BACKSLASH).any():
            plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            quotes = np.flatnonzero(np.frombuffer(plain, np.uint8) == _QUOTE).astype(np.int32)
            closing = quotes[1::2].astype(np.intp)
        after_string = self.bytes[1:].take(closing)
        is_key = after_string == _COLON
        self.key_quotes = quotes.reshape(-1, 2).take(is_key.nonzero()[0], axis=0)
        quotes_before = np.searchsorted(quotes, brackets)
        is_outside = quotes_before & 1 == 0
        self.brackets = brackets[is_outside]
        self.opens = self.bytes.take(self.brackets) & 2 != 0
        self.depth = np.cumsum(self.opens * 2 - 1)  # just after each bracket
        keys_before = np.zeros(len(is_key) + 1, np.int32)  # by string
        np.cumsum(is_key, dtype=np.int32, out=keys_before[1:])
        self.keys_after = np.diff(keys_before.take(quotes_before[is_outside] >> 1), append=len(self.key_quotes))
        if gap and (self.depth.max() > 3 or (after_string <= _SPACE).any()):
            raise _MustMinify

    def spans(self, starts: Spans, ends: Spans) -> pa.Array:
        """The text of spans that are in order at the even positions, between the text around them. None is copied."""
        offsets = np.zeros(2 * len(starts) + 1, np.int32)
        offsets[:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(self.bytes)
        return pa.StringArray.from_buffers(2 * len(starts), pa.py_buffer(offsets), self.buffer)

    def copies(self, starts: Spans, ends: Spans) -> pa.Array:
        return _picked(self.spans(starts, ends), np.arange(len(starts)))

    def _marks(self) -> tuple[Spans, Spans]:
        """The positions of quotes and of brackets, found in pieces that stay in the processor's cache."""
        quotes, brackets = [], []
        for at in range(0, len(self.bytes), _PIECE_BYTES):
            piece = self.bytes[at : at + _PIECE_BYTES]
            folded = piece | np.uint8(0x20)  # `[` and `]` become `{` and `}`, which are 2 apart
            folded -= np.uint8(ord("{"))
            folded &= np.uint8(0xFD)
            quotes.append(np.add((piece == _QUOTE).nonzero()[0], at, dtype=np.int32, casting="unsafe"))
            brackets.append(np.add((folded == 0).nonzero()[0], at, dtype=np.int32, casting="unsafe"))
        return np.concatenate(quotes), np.concatenate(brackets)


class _Level:
    """The objects at one depth, and their members. Arrays of either end in one more entry, for the position -1."""

    def __init__(self, text: _Text, depth: int) -> None:
        self.text, self.depth = text, depth
        is_here = text.depth == depth
        opening = is_here & text.opens
        self.starts = text.brackets[opening]
        keys = text.key_quotes.take(np.flatnonzero(np.repeat(is_here, text.keys_after)), axis=0)
        self.owner = np.repeat(np.cumsum(opening[is_here]) - 1, text.keys_after[is_here])
        self.key_start, self.key_end = keys[:, 0] + 1, keys[:, 1].copy()
        self.end = np.roll(self.key_start, -1) - (2 + text.gap)
        self.counts = np.bincount(self.owner, minlength=len(self.starts) + 1)
        self.first = np.cumsum(self.counts) - self.counts
        last = (self.first + self.counts - 1)[self.counts > 0]
        self.end[last] = text.brackets[(text.depth == depth - 1) & ~text.opens][self.owner[last]]

        self.value_start = self.key_end + (2 + text.gap)
        first = text.bytes.take(self.value_start)
        if text.gap and not self._is_regular(first, commas=len(keys) - len(last)):
            raise _MustMinify
        is_quoted = first == _QUOTE
        self.has_value = np.append(first != _NULL, False)
        self.is_nested = np.append(first | 0x20 == ord("{"), False)
        self.values = text.spans(self.value_start + is_quoted, self.end - is_quoted)

        self._word = text.words[self.key_start] & _WORD_MASKS.take(self.key_end - self.key_start, mode="clip")
        hashes = (self._word * np.uint64(_SCATTER) >> np.uint64(56)).astype(np.uint8)
        self._by_hash: Ints = np.argsort(hashes, kind="stable")
        self._buckets = np.searchsorted(hashes.take(self._by_hash), np.arange(256, dtype=np.uint8)).tolist()
        self._buckets.append(len(hashes))
        self._absent = np.full(len(self.starts) + 1, -1)
        self._below: _Level | None = None
        self._found: dict[str, Ints] = {}

    @property
    def below(self) -> "_Level":
        # Not a `cached_property`, whose lock in Python 3.11 is shared by all threads.
        self._below = self._below or _Level(self.text, self.depth + 1)
        return self._below

    def member(self, key: str) -> Ints:
        """Each object's member of that key, or -1."""
        if key not in self._found:
            self._found[key] = self._absent
            if len(found := self._named(key)):
                self._found[key] = self._absent.copy()
                self._found[key][self.owner.take(found)] = found
        return self._found[key]

    def _is_regular(self, first: NDArray[np.uint8], commas: int) -> bool:
        """Whether every value begins and ends where one space after each colon and comma puts it."""
        text = self.text.bytes
        return bool(
            (text[2:].take(self.key_end) == _SPACE).all()
            and (first > _SPACE).all()
            and np.count_nonzero(text.take(self.end) == _COMMA) == commas
            and (text.take(self.end - 1) > _SPACE).all()
        )

    def check_flat(self, members: Ints) -> None:
        """Nested values are given minified."""
        if self.text.gap and self.is_nested.take(members).any():
            raise _MustMinify

    def _named(self, key: str) -> Ints:
        """All the members of that key."""
        encoded = key.encode()
        word = int.from_bytes(encoded[:8], "little")
        bucket = (word * _SCATTER >> 56) & 0xFF
        found = self._by_hash[self._buckets[bucket] : self._buckets[bucket + 1]]
        found = found.compress(self._word.take(found) == np.uint64(word))
        if len(encoded) < 8 or not len(found):
            return found
        found = found.compress(self.key_end.take(found) - self.key_start.take(found) == len(encoded))
        for at in range(len(encoded) - 8, 0, -8):
            word = int.from_bytes(encoded[at : at + 8], "little")
            found = found.compress(self.text.words[at:][self.key_start.take(found)] == np.uint64(word))
        return found


class Objects:
    """Rows of JSON objects. A number reads as its text, so `12` and `"12"` are alike, and an absent key as null."""

    def __init__(self, level: _Level, rows: Ints) -> None:
        self._level, self._rows = level, rows

    @classmethod
    def parse(cls, array: bytes, gap: int = 0) -> "Objects":
        level = _Level(_Text(array, gap), 2)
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
        start = gather(self._level.value_start, self._level.member(key)[self._rows])
        at = np.minimum(np.searchsorted(below.starts, start), len(below.starts) - 1)
        return Objects(below, np.where(gather(below.starts, at, -2) == start, at, -1))

    def raw(self, *keys: str) -> pa.Array:
        """The value of the first of these keys that a row has, without its quotes and with its escapes."""
        members = self._level.member(keys[0]).take(self._rows)
        for key in keys[1:]:
            members = np.where(members < 0, self._level.member(key).take(self._rows), members)
        return self._values(members)

    def labels(self, *keys: str, tidy: Callable[[pa.Array], pa.Array] | None = None) -> pa.DictionaryArray:
        """Text that repeats. `tidy` is applied to the distinct values only, and may make some null."""
        encoded = self.raw(*keys).dictionary_encode()
        texts = distinct = encoded.dictionary
        if len(texts):
            texts = tidy(unescaped(texts)) if tidy else unescaped(texts)
        if texts is distinct:
            return encoded
        if texts.null_count:
            return dictionary_array(ints(encoded.indices), texts)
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
        keys = level.text.copies(level.key_start.take(members), level.key_end.take(members))
        return rows, unescaped(keys), self._values(members)

    def rest(self, without: Iterable[str] = ()) -> pa.Array:
        """Each row's other members as a JSON object, or null if it has none."""
        level, (rows, members) = self._level, self._members(without)
        if not len(rows):
            return pa.nulls(len(self), pa.string())
        offsets = np.searchsorted(rows, np.arange(len(self) + 1)).astype(np.int32)
        level.check_flat(members)
        keys = level.text.copies(level.key_start.take(members) - 1, level.key_end.take(members) + 2)
        values = level.text.copies(level.value_start.take(members), level.end.take(members))
        texts = pc.binary_join_element_wise(keys, values, "")
        lists = pa.ListArray.from_arrays(offsets, texts, mask=pa.array(np.diff(offsets) == 0))
        return pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")

    def _members(self, without: Iterable[str]) -> tuple[Ints, Ints]:
        level = self._level
        first, counts = level.first.take(self._rows), level.counts.take(self._rows)
        named = [level.member(key).take(self._rows) for key in set(without)]
        if counts.sum() == sum(np.count_nonzero(members >= 0) for members in named):
            return first[:0], first[:0]
        is_left = np.ones(len(level.owner) + 1, np.bool_)
        for members in named:
            is_left[members] = False
        rows = np.repeat(np.arange(len(self)), counts)
        members = np.arange(len(rows)) + (first - np.cumsum(counts) + counts).take(rows)
        kept = is_left.take(members)
        return rows[kept], members[kept]

    def _values(self, members: Ints) -> pa.Array:
        is_valid = self._level.has_value.take(members)
        if not (count := np.count_nonzero(is_valid)):
            return pa.nulls(len(members), pa.string())
        self._level.check_flat(members)
        return _picked(self._level.values, members, None if count == len(members) else is_valid)


def _picked(spans: pa.Array, numbers: Ints, is_valid: Mask | None = None) -> pa.Array:
    """Copies of some of the texts that `_Text.spans` gives."""
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    positions = pa.Array.from_buffers(pa.int64(), len(numbers), [validity, pa.py_buffer(numbers * 2)])
    return pc.call_function("array_take", [spans, positions], _UNCHECKED)


def unescaped(texts: pa.Array) -> pa.Array:
    """JSON strings, given without their quotes, as the text they stand for."""
    if texts.null_count == len(texts) or b"\\" not in texts.buffers()[2].to_pybytes():
        return texts
    escaped = pc.match_substring(texts, "\\")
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
