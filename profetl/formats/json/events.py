"""The events of a trace file, a batch at a time, past any damage.

msgspec checks a whole batch at once. Only around a fault are events taken one by one.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from profetl import limits, resources
from profetl.columns.threads import map_ahead
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats import encoding
from profetl.formats.json import strings
from profetl.formats.json.document import DAMAGED, standard
from profetl.formats.json.scanner import Objects, with_objects

UNCLOSED = Code(
    "json.unclosed",
    "warning",
    "A trace ends after a whole event, with no closing bracket. Its writer may have been stopped.",
    "Every event in the file was read. If the timeline ends too early, export it again.",
)
MENDED = Code(
    "json.mended_string",
    "warning",
    "A string in a JSON file holds a control byte, a bare backslash or a bare quote. The count is of such events.",
    "Nothing: the events were kept. A control byte reads as U+FFFD.",
)

T = TypeVar("T")

_CHUNKS_PER_BATCH = 8  # each batch takes some thousand calls into NumPy and Arrow, whatever its size
_CAREFUL_BYTES = 1 << 14  # a fault is narrowed down to this much text, which is then taken event by event
_MENDED_BYTES = 1 << 20  # a larger event with a damaged string is lost
_POSITIONS_SHOWN = 3
_OVERLAP_BYTES = 256  # searched again, in case a match straddles two windows
_WRAPPER = re.compile(rb'"traceEvents"\s*:\s*\[')
_EVENT_END = re.compile(rb"\}(?=\s*,\s*\{)")
# What may stand between events: commas, the brackets of arrays that were joined, and their byte-order marks.
_FILLER = re.compile(r"[ \t\r\n,\[\]]*(?:\xef\xbb\xbf[ \t\r\n\[]*)?")
_NEXT_EVENT = re.compile(r"(?<=[}\0])[ \t\r\n,]*\{")
_TWO_EVENT_ENDS = re.compile(r'\}[\s,]*\{\s*"(?s:.*?)\}[\s,]*\{\s*"')
_WRAPPER_END = re.compile(r'[ \t\r\n,]*\][ \t\r\n]*(\}|,[ \t\r\n]*")')
_FOREIGN_STRING = re.compile(rb'[\x80-\xff][^"\\]*')  # from a byte above ASCII to the end of its string
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)


def read_events(
    path: Path,
    file: str,
    report: Callable[[Diagnostic], None],
    convert: Callable[[Objects], T],
    span: tuple[int, int] | None = None,
    key: str | None = "ph",
) -> Iterator[T]:
    """`convert` of each batch of events, in order. It runs on threads, so it must change nothing shared.

    `span` is where the trace lies in a file that holds more. `key` is one that every event has, and nothing inside one.
    """

    def work(array: bytes) -> T:
        try:
            return with_objects(encoding.repaired(array, _FOREIGN_STRING), checked)
        except RecursionError:
            raise _too_deep(file) from None

    def checked(events: Objects) -> T:
        if events.deepest > limits.MAX_NESTING:
            raise _too_deep(file)
        return convert(events)

    encoding.refuse_placeholder(path, file)
    yield from map_ahead(work, _Splitter(path, file, report, span, key).arrays())


class _Splitter:
    """Cuts a file into valid JSON arrays.

    It takes a window of text up to its last `}, {`. If msgspec refuses that, the window shrinks until the fault is
    near. The events around it are parsed one by one, and then the window grows again.
    """

    def __init__(
        self, path: Path, file: str, report: Callable[[Diagnostic], None], span: tuple[int, int] | None, key: str | None
    ) -> None:
        self._file, self._report, self._key = file, report, key
        self._size = resources.current().chunk_bytes * _CHUNKS_PER_BATCH
        self._blocks = encoding.blocks_within(path, self._size, span) if span else encoding.blocks(path, self._size)
        self._data, self._at = b"", 0  # the text in memory, and how far it has been read
        self._offset = span[0] if span else 0  # of the text in memory, in the file
        self._ended = False  # no more blocks will come
        self._wrapped = False  # the events stand in {"traceEvents": [...]}
        self._closed = False  # the closing bracket was seen, or none is needed
        self._after_damage = False  # the next whole event is being searched for
        self._faults: list[int] = []  # where each damaged place starts
        self._mended: list[int] = []  # where each mended event has its first fault

    def arrays(self) -> Iterator[bytes]:
        """Valid JSON arrays that hold every whole event between them."""
        self._open()
        pieces: list[bytes] = []
        window, held = self._size, 0
        while self._fill(window):
            try:
                piece = None if self._after_damage else self._many(window)
                if piece is not None:
                    window = min(window * 2, self._size)
                elif window > _CAREFUL_BYTES:
                    window //= 8
                    continue
                else:
                    piece = self._one_by_one()
            except RecursionError:
                raise _too_deep(self._file) from None
            if piece != b"[]":
                pieces.append(piece)
            held += len(piece)
            if pieces and held * 2 >= self._size:
                yield _joined(pieces)
                pieces, held = [], 0
        if pieces:
            yield _joined(pieces)
        for code, positions, message in (
            (DAMAGED, self._faults, "parts are cut off or damaged, near byte {}; whole events were kept"),
            (MENDED, self._mended, "strings hold characters that JSON forbids, near byte {}; their events were kept"),
        ):
            self._report(code(message.format(_listed(positions)), file=self._file, count=len(positions)))
        if not self._closed and not self._faults:
            self._report(UNCLOSED("the closing bracket is missing", file=self._file))

    def _fill(self, wanted: int) -> bool:
        """Have `wanted` unread bytes, or all that are left. Returns whether there are any."""
        while len(self._data) - self._at < wanted and not self._ended:
            block = next(self._blocks, None)
            self._ended = block is None
            self._offset += self._at
            self._data, self._at = b"".join((self._data[self._at :], block or b"")), 0
        return self._at < len(self._data)

    def _open(self) -> None:
        self._fill(_CAREFUL_BYTES)
        head = self._data.lstrip()
        if not head:
            raise InputError(self._file, "it is empty", "Export it again.")
        if not head.startswith((b"[", b"{", b"\0")) and b'"ph"' not in head:
            raise InputError(self._file, "it is not JSON", "Export it again.")
        if head.startswith(b"{"):
            first = re.split(rb'"traceEvents"', head[:_CAREFUL_BYTES])[0]
            self._wrapped = b'"ph"' not in first  # else events a line, with no array around them
            self._closed = not self._wrapped
            if self._wrapped and not self._enter_wrapper():
                raise InputError(self._file, "it has no `traceEvents` array", "Export it again.")

    def _enter_wrapper(self) -> bool:
        while not (found := _WRAPPER.search(self._data, self._at)) and not self._ended:
            self._at = max(self._at, len(self._data) - _OVERLAP_BYTES)
            self._fill(_CAREFUL_BYTES)
        self._at = found.end() if found else len(self._data)
        return bool(found)

    def _many(self, window: int) -> bytes | None:
        """The events in the next `window` bytes, if they are all valid."""
        start, end = self._data.find(b"{", self._at), min(self._at + window, len(self._data))
        gap = self._data[self._at : max(start, 0)]
        if start < 0 or gap.strip(b" \t\r\n,["):
            return None
        cuts = [found.end() for found in _EVENT_END.finditer(self._data, max(start, end - _CAREFUL_BYTES), end)]
        for cut in reversed(cuts[-2:]):  # the last may lie inside a string or a list
            array = b"".join((b"[", memoryview(self._data)[start:cut], b"]"))
            try:
                msgspec.json.decode(array, type=msgspec.Raw)
            except msgspec.DecodeError:
                continue
            self._at = cut
            return array
        return None

    def _one_by_one(self) -> bytes:
        """The whole events in the next few kilobytes. Latin-1 keeps the positions of characters and bytes alike."""
        events: list[str] = []
        window, at = _CAREFUL_BYTES, 0
        while not at:
            if window > 2 * limits.MAX_EVENT_BYTES:
                cause = f"an event is larger than {limits.MAX_EVENT_BYTES:,} bytes"
                raise InputError(self._file, cause, "Export it again.")
            self._fill(window + 1)
            text = self._data[self._at : self._at + window].decode("latin-1")
            at, left_wrapper = self._scan(text, events, is_last=self._at + window >= len(self._data))
            window *= 2
        self._at += at
        if left_wrapper:
            self._closed = not self._enter_wrapper()
        return standard("[" + ",".join(events) + "]").encode("latin-1")

    def _scan(self, text: str, events: list[str], *, is_last: bool) -> tuple[int, bool]:
        """Returns how much of the text is done with, and whether the wrapper's array ended there."""
        at = 0
        while at < len(text):
            searched = max(at - 1, 0)  # the next search looks back at this character
            if self._after_damage:
                if not (found := _NEXT_EVENT.search(text, at)):
                    return (len(text) if is_last else max(at, len(text) - _OVERLAP_BYTES)), False
                at = found.end() - 1
            if self._wrapped and (found := _WRAPPER_END.match(text, at)):
                return found.end() - 1, True
            filler = _FILLER.match(text, at)
            start = filler.end() if filler else at
            if start == len(text):
                if is_last and "]" in text[at:]:
                    self._closed = True
                # Filler may begin the wrapper's end, so it waits for the next window, unless it fills this one.
                return (start if is_last or not at else at), False
            try:
                if text[start] != "{":
                    raise json.JSONDecodeError("no event", text, start)
                event, at = _DECODER.raw_decode(text, start)
                if not self._key or self._key in event:  # an object without it may be the `args` of a damaged event
                    self._after_damage = False
                if not self._after_damage:
                    events.append(text[start:at])
            except json.JSONDecodeError as error:
                is_unfinished = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
                may_mend = not self._after_damage and text[start] == "{"
                if may_mend and len(text) - start < _MENDED_BYTES:  # mending needs the event's end
                    is_unfinished |= not _TWO_EVENT_ENDS.search(text, error.pos)
                if is_unfinished and not is_last:
                    return (searched if self._after_damage else at), False
                position = self._offset + self._at + error.pos
                if may_mend and (mended := strings.mended(text[start : start + _MENDED_BYTES], self._key)):
                    self._mended.append(position)
                    events.append(mended[0])
                    at = start + mended[1]
                    continue
                if not self._after_damage:
                    self._faults.append(position)
                at, self._after_damage = start + 1, True
        return at, False


def _joined(arrays: list[bytes]) -> bytes:
    return arrays[0] if len(arrays) == 1 else b"[" + b",".join(array[1:-1] for array in arrays) + b"]"


def _listed(positions: list[int]) -> str:
    shown = [f"{position:,}" for position in positions[:_POSITIONS_SHOWN]]
    return " and ".join(shown + ["later"] * (len(positions) > len(shown)))


def _too_deep(file: str) -> InputError:
    return InputError(file, f"its JSON is nested more than {limits.MAX_NESTING} deep", "Export it again.")
