"""Where the keys and values of a JSON array of objects lie, found with NumPy. Only `scanner` uses this.

The text is valid JSON with regular spacing, so its quotes and brackets say all there is to know:

    position  0    5    10   15   20   25
    text      [{"a":1,"b":"x]"},{"a":22}]

1. Quotes pair up into strings: 2-4, 8-10, 12-15 and 19-21. A string with a colon after it is a key.
2. A bracket after an odd number of quotes, as at 14, is inside a string. A running sum over the others gives the
   depth. The array's objects are at depth 2, and open at 1 and 18.
3. A key belongs to the object that was opened last at its depth.
4. A value starts after its key's colon. It ends at the comma before the next key, or at its object's closing bracket.

    owner  key  value_start  end
    0      a    6            7
    0      b    12           16
    1      a    23           25

`Text` does steps 1 and 2, and a `Level` does 3 and 4 for one depth. The column `a` is then the spans 6:7 and 23:25,
which Arrow copies out of the text in one call.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, Mask

Positions = NDArray[np.int32]  # in the text

_QUOTE, _COLON, _COMMA, _SPACE, _BACKSLASH, _START_OF_NULL = b'":, \\n'
_CURLY = 0x20  # the bit that turns `[` and `]` into `{` and `}`
_OPENING = 0x02  # the bit that `[` and `{` have, and `]` and `}` lack
_FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)  # masks of a word, by length
_HASH_FACTOR = 0x9E3779B97F4A7C15  # Fibonacci hashing: the product's top byte depends on all of the word
_PIECE_BYTES = 1 << 18
_UNCHECKED = pc.TakeOptions(boundscheck=False)


class MustMinify(Exception):
    """The spacing is irregular, or a nested value is wanted as text."""


class Text:
    """Where the keys and brackets are. `gap` is the number of spaces after a colon or a comma."""

    def __init__(self, text: bytes, gap: int) -> None:
        self.gap = gap
        self.buffer = pa.py_buffer(b"".join((text, bytes(8))))  # unlike `+`, this lets other threads run
        self.bytes = np.frombuffer(self.buffer, np.uint8)
        self.words = np.ndarray((len(self.bytes) - 7,), "<u8", self.bytes, strides=(1,))  # 8 bytes from each position

        quotes, brackets = self._quotes_and_brackets()
        closing = quotes[1::2].astype(np.intp)
        if b"\\" in text and (self.bytes.take(closing - 1) == _BACKSLASH).any():
            # A quote may be escaped, so search again with the escapes blanked out.
            plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            quotes = np.flatnonzero(np.frombuffer(plain, np.uint8) == _QUOTE).astype(np.int32)
            closing = quotes[1::2].astype(np.intp)
        after_string = self.bytes[1:].take(closing)
        is_key = after_string == _COLON
        self.key_quotes = quotes.reshape(-1, 2).take(is_key.nonzero()[0], axis=0)  # each key's two quotes

        quotes_before = np.searchsorted(quotes, brackets)
        is_outside_strings = quotes_before & 1 == 0
        self.brackets = brackets[is_outside_strings]
        self.opens = self.bytes.take(self.brackets) & _OPENING != 0
        self.depth = np.cumsum(self.opens * 2 - 1)  # just after each bracket: +1 if it opens, and -1 if it closes

        keys_before_string = np.zeros(len(is_key) + 1, np.int32)
        np.cumsum(is_key, dtype=np.int32, out=keys_before_string[1:])
        keys_before_bracket = keys_before_string.take(quotes_before[is_outside_strings] // 2)
        self.keys_after = np.diff(keys_before_bracket, append=len(self.key_quotes))  # up to the next bracket

        # Deeper values would probably be wanted as text, and a space after a string would hide that it is a key.
        if gap and (self.depth.max() > 3 or (after_string <= _SPACE).any()):
            raise MustMinify

    def spans(self, starts: Positions, ends: Positions) -> pa.Array:
        """Spans that are in order, as an Arrow array over the text itself. Read it with `picked`.

        Arrow's strings lie back to back, so the spans are the even entries and the text between them the odd ones.
        """
        offsets = np.zeros(2 * len(starts) + 1, np.int32)
        offsets[:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(self.bytes)
        return pa.StringArray.from_buffers(2 * len(starts), pa.py_buffer(offsets), self.buffer)

    def copies(self, starts: Positions, ends: Positions) -> pa.Array:
        return picked(self.spans(starts, ends), np.arange(len(starts)))

    def _quotes_and_brackets(self) -> tuple[Positions, Positions]:
        """Searched in pieces that stay in the processor's cache."""
        quotes, brackets = [], []
        for at in range(0, len(self.bytes), _PIECE_BYTES):
            piece = self.bytes[at : at + _PIECE_BYTES]
            # Three steps in place turn the four brackets, and no other byte, into 0. `}` is `{` plus 2.
            folded = piece | np.uint8(_CURLY)
            folded -= np.uint8(ord("{"))
            folded &= ~np.uint8(2)
            quotes.append(np.add((piece == _QUOTE).nonzero()[0], at, dtype=np.int32, casting="unsafe"))
            brackets.append(np.add((folded == 0).nonzero()[0], at, dtype=np.int32, casting="unsafe"))
        return np.concatenate(quotes), np.concatenate(brackets)


class Level:
    """The objects at one depth, and their members, each numbered in the order of the text.

    -1 stands for no object or no member. Arrays that it may index end in a sentinel entry for it.
    """

    def __init__(self, text: Text, depth: int) -> None:
        self.text, self.depth = text, depth
        is_here = text.depth == depth
        opening = is_here & text.opens
        self.starts = text.brackets[opening]  # by object
        keys = text.key_quotes.take(np.flatnonzero(np.repeat(is_here, text.keys_after)), axis=0)
        self.owner = np.repeat(np.cumsum(opening[is_here]) - 1, text.keys_after[is_here])  # by member: its object
        self.key_start, self.key_end = keys[:, 0] + 1, keys[:, 1].copy()
        self.counts = np.bincount(self.owner, minlength=len(self.starts) + 1)  # by object: how many members it has
        self.first = np.cumsum(self.counts) - self.counts  # by object: its first member

        self.value_start = self.key_end + (len('":') + text.gap)
        self.end = np.roll(self.key_start, -1) - (len(',"') + text.gap)
        last_members = (self.first + self.counts - 1)[self.counts > 0]
        closing_brackets = text.brackets[(text.depth == depth - 1) & ~text.opens]
        self.end[last_members] = closing_brackets[self.owner[last_members]]

        first_byte = text.bytes.take(self.value_start)
        if text.gap and not self._is_regular(first_byte, commas=len(keys) - len(last_members)):
            raise MustMinify
        is_quoted = first_byte == _QUOTE
        self.has_value = np.append(first_byte != _START_OF_NULL, False)
        self.is_nested = np.append(first_byte | _CURLY == ord("{"), False)
        self.values = text.spans(self.value_start + is_quoted, self.end - is_quoted)

        # A hash table of 256 buckets over each key's first eight bytes, so that finding a key reads few members.
        self._key_word = text.words[self.key_start] & _FIRST_BYTES.take(self.key_end - self.key_start, mode="clip")
        hashes = (self._key_word * np.uint64(_HASH_FACTOR) >> np.uint64(56)).astype(np.uint8)
        self._by_hash: Ints = np.argsort(hashes, kind="stable")
        self._buckets = np.searchsorted(hashes.take(self._by_hash), np.arange(256, dtype=np.uint8)).tolist()
        self._buckets.append(len(hashes))

        self._absent = np.full(len(self.starts) + 1, -1)
        self._below: Level | None = None
        self._found: dict[str, Ints] = {}

    @property
    def below(self) -> "Level":
        # Not a `cached_property`, whose lock in Python 3.11 is shared by all threads.
        self._below = self._below or Level(self.text, self.depth + 1)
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

    def require_minified(self, members: Ints) -> None:
        """A nested value is given as minified text, so that the file's spacing never shows in a column."""
        if self.text.gap and self.is_nested.take(members).any():
            raise MustMinify

    def _named(self, key: str) -> Ints:
        """All the members of that key."""
        encoded = key.encode()
        word = int.from_bytes(encoded[:8], "little")
        bucket = (word * _HASH_FACTOR >> 56) & 0xFF
        found = self._by_hash[self._buckets[bucket] : self._buckets[bucket + 1]]
        found = found.compress(self._key_word.take(found) == np.uint64(word))
        if len(encoded) < 8 or not len(found):
            return found
        # A longer key must also agree in its length, and in its other bytes, eight at a time.
        found = found.compress(self.key_end.take(found) - self.key_start.take(found) == len(encoded))
        for at in range(len(encoded) - 8, 0, -8):
            word = int.from_bytes(encoded[at : at + 8], "little")
            found = found.compress(self.text.words[at:][self.key_start.take(found)] == np.uint64(word))
        return found


def picked(spans: pa.Array, numbers: Ints, is_valid: Mask | None = None) -> pa.Array:
    """Copies of some of the texts that `Text.spans` gives."""
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    positions = pa.Array.from_buffers(pa.int64(), len(numbers), [validity, pa.py_buffer(numbers * 2)])
    return pc.call_function("array_take", [spans, positions], _UNCHECKED)
