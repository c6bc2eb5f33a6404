"""The files of a `FRAMEWORK` folder as columns, with whatever was lost counted."""

import io
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl import resources
from profetl.columns.arrays import Ints, Mask, ints
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.duplicates import SeenRecords, is_copy, of_columns, single_size
from profetl.readers.framework import tlv
from profetl.readers.framework.tlv import TlvLayout

DAMAGED = Code(
    "framework.damaged",
    "error",
    "Part of a `FRAMEWORK` file is cut off, zeroed or not made of records. The whole records around it were kept.",
    "Copy the file again. If the job was killed while profiling, the rest was never written.",
)
UNKNOWN_LAYOUT = Code(
    "framework.unknown_layout",
    "warning",
    "The records of a `FRAMEWORK` file fit no known release of the framework, so none was read.",
    "Parse the capture with the framework that wrote it and convert its export, or update profetl.",
)
REPEATED = Code(
    "framework.repeated",
    "warning",
    "A `FRAMEWORK` file holds its content twice, or some of its records recur.",
    "Each record was counted once. Check how the folder was copied.",
)
UNREAD = Code(
    "framework.unread",
    "warning",
    "A file in `FRAMEWORK` is of no known kind.",
    "The other files were read. Parse the capture with the framework that wrote it, or update profetl.",
)


@dataclass(frozen=True)
class Records:
    """A batch of records as columns, under the names that their layout gives them."""

    numbers: dict[str, NDArray[Any]]
    texts: dict[str, pa.DictionaryArray]
    stretch: NDArray[np.integer[Any]]  # rises wherever records were lost: never pair records of different stretches

    def __len__(self) -> int:
        return len(self.stretch)

    def __getitem__(self, name: str) -> Ints:
        return self.numbers[name].astype(np.int64, copy=False)

    def where(self, chosen: Mask | Ints | slice) -> "Records":
        at = np.arange(len(self))[chosen]
        if len(at) == len(self) and (at[1:] > at[:-1]).all():
            return self
        numbers = {name: values[at] for name, values in self.numbers.items()}
        return Records(numbers, {name: texts.take(at) for name, texts in self.texts.items()}, self.stretch[at])


_T = TypeVar("_T")
Check = Callable[[Records], Mask]


def joined(batches: Iterable[Records]) -> Records | None:
    """All in one. The batches are emptied column by column, so that the records are never held twice."""
    parts = list(batches)
    if not parts:
        return None
    texts = {name: joined_texts([part.texts.pop(name) for part in parts]) for name in list(parts[0].texts)}
    numbers = {name: np.concatenate([part.numbers.pop(name) for part in parts]) for name in list(parts[0].numbers)}
    return Records(numbers, texts, np.concatenate([part.stretch for part in parts]))


def joined_texts(parts: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    return pa.chunked_array(parts, pa.dictionary(pa.int32(), pa.string())).unify_dictionaries().combine_chunks()


class Files:
    """Hands out each file once, so that those that no reader took can be reported."""

    def __init__(self, inputs: Inputs, cards: ProcessTables) -> None:
        self.inputs = inputs
        self.damaged: set[str] = set()  # file names
        self._cards = cards
        self._most_copies = 1  # how often a file has held its content
        self._unread = inputs.of_kind("framework")

    def take(self, pattern: str, *, peek: bool = False) -> InputFile | None:
        """The first file so named, which then counts as read."""
        file = next((file for file in self._unread if re.fullmatch(pattern, file.name)), None)
        if file and not peek:
            self._unread.remove(file)
        return file

    def report_unread(self) -> None:
        for file in self._unread:
            if file.size:
                self._cards.report(UNREAD("this kind of file is not read", file=file.path))

    def report_damage(self, file: InputFile, what: str, count: int) -> None:
        if count:
            self.damaged.add(file.name)
            self._cards.report(DAMAGED(what, file=file.path, count=count))

    def records(self, name: str, layouts: Sequence[TlvLayout], is_sound: Check | None = None) -> Iterator[Records]:
        """The records of a chained file, in whichever layout they fit."""
        file = self.take(re.escape(name))
        if not file:
            return
        path = self.inputs.path(file)
        if not (size := path.stat().st_size):
            return
        if not (layout := tlv.detect(path, layouts)):
            if tlv.is_chain(path):
                self._cards.report(UNKNOWN_LAYOUT("its records fit no known release", file=file.path))
            else:
                self.report_damage(file, "bytes hold no whole record", size)
            return
        size = self._single_size(file, is_stamped=bool(layout.numbers))
        reached = used = stretch = 0
        seen = SeenRecords(self.inputs.scratch)
        for chunk in tlv.chunks(path, layout, size):
            texts = {}
            for column, field_id in layout.texts.items():
                texts[column], zeroed = chunk.text(field_id)
                self.report_damage(file, "texts are partly zeroed, and were left null", zeroed)
            gaps = chunk.start != np.append(reached - chunk.offset, chunk.end[:-1])
            reached = chunk.offset + int(chunk.end[-1])
            used += int((chunk.end - chunk.start).sum())
            records = Records(layout.read_numbers(chunk.data, chunk.start + tlv.HEADER.itemsize), texts, chunk.start)
            sound = is_sound(records) if is_sound else np.ones(len(gaps), np.bool_)
            stretch = yield from self._sound_part(file, records, sound, gaps, stretch, seen)
        self.report_damage(file, "bytes hold no whole record", size - used)

    def flat_records(self, name: str, layout: TlvLayout, is_sound: Check) -> Iterator[Records]:
        """The records of a file with no framing. Only their values show whether the layout is the right one."""
        file = self.take(re.escape(name))
        if not file:
            return
        path = self.inputs.path(file)
        count, rest = divmod(self._single_size(file), layout.size)

        def piece(first: int, rows: int) -> tuple[Records, Mask, tlv.Bytes]:
            data = np.fromfile(path, np.uint8, min(rows, count - first) * layout.size, offset=first * layout.size)
            at = np.arange(0, len(data), layout.size)
            records = Records(layout.read_numbers(data, at), {}, at)
            return records, is_sound(records), data

        _, sound, data = piece(0, 4096)
        # A zeroed run spoils the two records at its ends.
        if sound.sum() < (data.reshape(-1, layout.size).any(axis=1).sum() - 2) / 2:
            self._cards.report(UNKNOWN_LAYOUT("its records fit no known release", file=file.path))
            return
        stretch, seen = 0, SeenRecords(self.inputs.scratch)
        for first in range(0, count, resources.current().batch_rows):
            before = min(first, 1)
            records, sound, _ = piece(first - before, before + resources.current().batch_rows + 1)
            # Zeros in a neighbour may reach into this record.
            sound[:-1] &= records["time"][1:] != 0
            sound[1:] &= records["pid"][:-1] != 0
            own = slice(before, before + resources.current().batch_rows)
            records, sound = records.where(own), sound[own]
            stretch = yield from self._sound_part(file, records, sound, np.zeros_like(sound), stretch, seen)
        self.report_damage(file, "bytes hold no whole record", rest)

    def lines(self, name: str, line: str, heading: str = "^$") -> Iterator[tuple[InputFile, pa.StructArray]]:
        """The groups of a pattern in the lines of a text file. A line that does not match, or has no end, is damage."""
        if not (file := self.take(name)):
            return
        with io.TextIOWrapper(self._once(file), encoding="utf-8-sig", errors="replace") as text:
            while piece := text.readlines(resources.current().chunk_bytes):
                is_cut = not piece[-1].endswith("\n")
                lines = pc.utf8_trim_whitespace(pa.array(piece[:-1] if is_cut else piece, pa.string()))
                has_data = pc.invert(pc.match_substring_regex(lines, f"^$|{heading}"))
                fields = pc.extract_regex(lines.filter(has_data), line)
                self.report_damage(file, "lines cannot be read", fields.null_count + int(is_cut))
                yield file, fields.drop_null()

    def json(self, name: str, shape: type[_T]) -> _T | None:
        if not (file := self.take(name)):
            return None
        try:
            return msgspec.json.decode(self.inputs.text(file), type=shape)
        except msgspec.ValidationError as error:
            self._cards.report(UNKNOWN_LAYOUT(f"its content fits no known release: {error}", file=file.path))
        except (msgspec.DecodeError, InputError, RecursionError):
            self.report_damage(file, "it is not whole JSON", 1)
        return None

    def _single_size(self, file: InputFile, *, is_stamped: bool = True) -> int:
        """Texts alone, such as shapes, rightly recur with every step. They are copies only as often as other files."""
        path = self.inputs.path(file)
        whole = path.stat().st_size
        if is_stamped:
            size = single_size(path, whole)
            self._most_copies = max(self._most_copies, whole // max(size, 1))
        else:
            unit, rest = divmod(whole, self._most_copies)
            size = unit if not rest and is_copy(path, path, whole - unit, offset=unit) else whole
        if size < whole:
            self._cards.report(REPEATED("it holds its content more than once", file=file.path))
        return size

    def _once(self, file: InputFile) -> BinaryIO:
        path, size = self.inputs.path(file), self._single_size(file)
        return path.open("rb") if size == path.stat().st_size else io.BytesIO(np.fromfile(path, np.uint8, size).data)

    def _sound_part(
        self, file: InputFile, records: Records, sound: Mask, gaps: Mask, stretch: int, seen: SeenRecords
    ) -> Generator[Records, None, int]:
        """Yields the sound records once, in a new stretch after each gap or unsound one. Returns the last stretch."""
        stretches = stretch + np.cumsum(gaps | ~sound, dtype=np.int32)
        records = Records(records.numbers, records.texts, stretches)
        self.report_damage(file, "records hold impossible values, and were left out", int((~sound).sum()))
        copies = sound & _copies(records, seen)
        self._cards.report(REPEATED("records are copies of earlier ones", file=file.path, count=int(copies.sum())))
        if (kept := sound & ~copies).any():
            yield records.where(kept)
        return int(stretches[-1])


def _copies(records: Records, seen: SeenRecords) -> Mask:
    """Only a time shows that equal records are copies. Nested Python frames may open or close within one tick."""
    if "time" not in records.numbers:
        return np.zeros(len(records), np.bool_)
    columns = list(records.numbers.values())
    if (names := records.texts.get("name")) is not None:  # each batch numbers its texts anew
        checksums = [zlib.crc32(name) for name in names.dictionary.cast(pa.binary()).to_pylist()]
        columns.append(np.array([*checksums, 0])[ints(names.indices)])
    thread = records.numbers.get("tid", np.zeros(len(records), np.int8))
    is_frame_edge = "kind" in records.numbers and "correlation" not in records.numbers
    return seen.copies(of_columns(columns), records["time"], thread, may_be_equal=is_frame_edge)
