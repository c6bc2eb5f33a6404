"""A JSON array of objects as Arrow columns, without making a Python object of any value.

It is here for speed: it is 1.6 times as fast as decoding into msgspec structs, the fastest library that keeps every
digit of a number. It knows no key and checks no syntax. Call `with_objects` on valid JSON, and ask the `Objects` for
columns. `structure` shows how the values are found.

    with_objects(b'[{"a": 1, "b": "x"}, {"a": "22"}]', lambda rows: rows.integers("a"))  # [1, 22]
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

from profetl.columns import decimals
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask
from profetl.columns.joins import gather
from profetl.formats.json.structure import Level, MustMinify, Text, picked

T = TypeVar("T")

_AS_PYTHON_WRITES = re.compile(rb'\[\{"\w+": ')


def with_objects(array: bytes, convert: Callable[["Objects"], T]) -> T:
    """`convert` of the objects in a valid array. It may be called twice.

    The spacing must be regular: none, or Python's one space after each colon and comma. Minifying ensures that, but
    it holds the interpreter's lock, so text that starts as Python writes it is first tried as it is.
    """
    if _AS_PYTHON_WRITES.match(array):
        with suppress(MustMinify):
            return convert(Objects.parse(array, gap=1))
    return convert(Objects.parse(msgspec.json.format(array, indent=-1)))


class Objects:
    """Rows of JSON objects. A number reads as its text, so `12` and `"12"` are alike, and an absent key as null."""

    def __init__(self, level: Level, rows: Ints) -> None:
        self._level, self._rows = level, rows

    @classmethod
    def parse(cls, array: bytes, gap: int = 0) -> "Objects":
        level = Level(Text(array, gap), depth=2)  # the array itself is at depth 1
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
        # A nested object is the one of the next level that opens where the member's value starts.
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
        level.require_minified(members)
        keys = level.text.copies(level.key_start.take(members) - 1, level.key_end.take(members) + 2)  # as `"key":`
        values = level.text.copies(level.value_start.take(members), level.end.take(members))
        texts = pc.binary_join_element_wise(keys, values, "")
        lists = pa.ListArray.from_arrays(offsets, texts, mask=pa.array(np.diff(offsets) == 0))
        return pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")

    def _members(self, without: Iterable[str]) -> tuple[Ints, Ints]:
        """The row and the number of each member whose key is not among those."""
        level = self._level
        first, counts = level.first.take(self._rows), level.counts.take(self._rows)
        named = [level.member(key).take(self._rows) for key in set(without)]
        if counts.sum() == sum(np.count_nonzero(members >= 0) for members in named):
            return first[:0], first[:0]  # the usual case: none is left
        is_left = np.ones(len(level.owner) + 1, np.bool_)
        for members in named:
            is_left[members] = False
        rows = np.repeat(np.arange(len(self)), counts)
        listed_before = np.cumsum(counts) - counts
        members = np.arange(len(rows)) + (first - listed_before).take(rows)  # each row's run on from its first
        kept = is_left.take(members)
        return rows[kept], members[kept]

    def _values(self, members: Ints) -> pa.Array:
        is_valid = self._level.has_value.take(members)
        if not (count := np.count_nonzero(is_valid)):
            return pa.nulls(len(members), pa.string())
        self._level.require_minified(members)
        return picked(self._level.values, members, None if count == len(members) else is_valid)


def unescaped(texts: pa.Array) -> pa.Array:
    """JSON strings, given without their quotes, as the text they stand for."""
    if texts.null_count == len(texts) or b"\\" not in texts.buffers()[2].to_pybytes():
        return texts
    escaped = pc.match_substring(texts, "\\")
    sources = texts.filter(escaped).to_pylist()
    try:  # all in one call, unless one is no string or holds half of a surrogate pair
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
