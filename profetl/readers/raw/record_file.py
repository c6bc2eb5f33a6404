"""The slices of one kind of record. Every record is read here, and every loss of bytes is reported here."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats.encoding import refuse_placeholder
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.raw.column_set import ColumnSet, Fields, joined
from profetl.readers.raw.framing import Stretch, begins_a_record, whole_records
from profetl.readers.raw.layouts import Layout, Records

DAMAGED = Code(
    "raw.damaged",
    "error",
    "Part of a raw file is cut off, zeroed or overwritten. The count is of the records or lines lost there.",
    "The whole records were kept. Copy the file again from the machine that recorded it.",
)
SLICE_MISSING = Code(
    "raw.slice_missing",
    "error",
    "A numbered slice of a raw file is absent, though a later slice or its own `.done` file is there.",
    "The other slices were kept. Copy the folder again.",
)
SIZE_DIFFERS = Code(
    "raw.size_differs",
    "error",
    "A raw file is not as long as its `.done` file says.",
    "The whole records were kept. Copy the file again.",
)
PLACEHOLDER = Code(
    "raw.lfs_pointer",
    "error",
    "A raw file is a Git LFS pointer, which a clone leaves in place of the data.",
    "Run `git lfs pull` in its repository.",
)
AGED = Code(
    "raw.aged",
    "warning",
    "The first slices of a raw file are absent, as when the profiler's storage limit deletes the oldest data.",
    "The later part was kept. Raise `storage_limit` to keep the whole run.",
)

_NAME = re.compile(r"(?P<stem>.*)\.slice_(?P<number>\d+)", re.DOTALL)
_DECORATION = re.compile(r"^(un)?aging\.((compact|additional|variable)\.)?|(\.data)?(\.\d+)?$")

Decoded = TypeVar("Decoded", bound=ColumnSet)


@dataclass(frozen=True)
class Slice:
    file: InputFile
    stem: str
    number: int
    done: InputFile | None

    @staticmethod
    def of(file: InputFile, done: InputFile | None) -> "Slice":
        name = _NAME.match(file.name)
        assert name, file.name
        return Slice(file, name["stem"], int(name["number"]), done)

    @property
    def kind(self) -> str:
        """`task_track` for `aging.compact.task_track.slice_0`, and `hbm` for `hbm.data.0.slice_0`."""
        return _DECORATION.sub("", self.stem)

    @property
    def is_static(self) -> bool:
        return self.stem.startswith("unaging.")


class RecordChunk(NamedTuple):
    records: Records
    is_static: bool  # from an `unaging` file
    losses: int  # how many places before it have lost data


class Integrity(NamedTuple):
    """What a whole file has lost, with the damage that its decoder reported."""

    is_incomplete: bool
    is_damaged: bool  # incomplete for another reason than ageing
    losses: int  # how many places have lost records of a fixed size


class RecordFile:
    """All slices of a kind in one folder: the `unaging` ones, then the others."""

    def __init__(self, inputs: Inputs, slices: Sequence[Slice], report: Callable[[Diagnostic], None]) -> None:
        self.slices = sorted(slices, key=lambda piece: (not piece.is_static, piece.stem, piece.number))
        self._was_read = False
        self._losses = 0
        self._inputs = inputs
        self._report = report
        self._reported: set[tuple[Diagnostic, int]] = set()

    def __bool__(self) -> bool:
        return bool(self.slices)

    @property
    def path(self) -> str | None:
        """The file to name in a diagnostic about all the slices."""
        return self.slices[0].file.path if self.slices else None

    def chunks(self, layout: Layout) -> Iterator[RecordChunk]:
        """The whole records in file order, a bounded number at a time."""
        losses = 0
        for slices, stretch in self._stretches(layout):
            if not stretch.starts_whole:
                losses += 1
            expected = 0
            for at, data in whole_records(stretch, layout):
                # Where earlier slices are absent, the first record's front went with them.
                if at > expected and (expected or stretch.starts_whole or at >= layout.size):
                    losses += 1
                    self._lose(slices, expected, at, layout.size)
                expected = at + len(data)
                yield RecordChunk(data.view(layout.dtype), slices[0].is_static, losses)
            if expected < stretch.size:
                losses += 1
                self._lose(slices, expected, stretch.size, layout.size)
        self._losses, self._was_read = losses, True

    def integrity(self, layout: Layout | None) -> Integrity:
        """Reads the file, unless it has been read. `layout` is None for records that vary in size."""
        if not self._was_read:
            parts = self.contents() if layout is None else self.chunks(layout)
            for _ in parts:
                pass
        severities = {finding.severity for finding, _ in self._reported}
        return Integrity(is_incomplete=bool(severities), is_damaged="error" in severities, losses=self._losses)

    @property
    def has_reported_loss(self) -> bool:
        """Whether any record that was asked for was lost. Unlike `integrity`, this never reads the file."""
        return bool(self._reported)

    def decode(self, layout: Layout, decode: Callable[[RecordChunk], Decoded]) -> Decoded:
        """The columns that `decode` makes of each chunk, end to end."""
        parts = [decode(chunk) for chunk in self.chunks(layout)] or [decode(_no_records(layout))]
        return type(parts[0]).concat(parts)

    def gather(self, layout: Layout, decode: Callable[[RecordChunk], Fields] | None = None) -> Fields:
        """The layout's fields, or the columns that `decode` makes of each chunk, for all the slices."""
        decode = decode or (lambda chunk: {name: chunk.records[name].copy() for name in layout.dtype.names or ()})
        parts = [decode(chunk) for chunk in self.chunks(layout)]
        return joined(parts or [decode(_no_records(layout))])

    def contents(self) -> Iterator[bytes]:
        """The bytes of each unbroken run of slices, for the small kinds whose records vary in size."""
        for _, stretch in self._stretches(None):
            yield stretch.read(0, stretch.size).tobytes()
        self._was_read = True

    def lines(self) -> list[str]:
        """The whole lines of a text kind."""
        kept: list[str] = []
        for content in self.contents():
            *lines, unfinished = content.decode(errors="replace").split("\n")
            whole = [line.removesuffix("\r") for line in lines if "\0" not in line]
            self.report_damage(len(lines) - len(whole) + bool(unfinished), "lines are cut short or zeroed")
            kept += whole
        return kept

    def report_damage(self, count: int, what: str) -> None:
        if count:
            self._note(DAMAGED(what, file=self.path, count=count))

    def _stretches(self, layout: Layout | None) -> Iterator[tuple[list[Slice], Stretch]]:
        """Group the slices that continue one another. A record can straddle two of those."""
        for _, same_stem in groupby(self.slices, lambda piece: piece.stem):
            groups: list[tuple[list[Slice], bool]] = []
            expected, is_broken = 0, False
            for piece in same_stem:
                if piece.file is piece.done:
                    self._note(SLICE_MISSING("its slice is absent", file=piece.file.path))
                    is_broken = True
                elif self._is_pointer(piece):
                    self._check_number(piece, expected)
                    is_broken = True
                else:
                    self._check_number(piece, expected)
                    is_broken |= piece.number != expected
                    if is_broken or not groups or self._restarts(groups[-1][0], piece, layout):
                        groups.append(([], not is_broken))
                    groups[-1][0].append(piece)
                    is_broken = not self._has_its_size(piece)
                expected = piece.number + 1
            if is_broken:  # an empty stretch marks the loss at the end
                groups.append(([], False))
            for slices, starts_whole in groups:
                yield slices, Stretch([self._inputs.path(piece.file) for piece in slices], starts_whole)

    def _is_pointer(self, piece: Slice) -> bool:
        try:
            refuse_placeholder(self._inputs.path(piece.file), piece.file.path)
        except InputError as error:
            self._note(PLACEHOLDER(f"{error.cause}. {error.remedy}", file=error.file))
            return True
        return False

    def _check_number(self, piece: Slice, expected: int) -> None:
        if piece.number > expected:
            code = SLICE_MISSING if expected or piece.is_static else AGED
            self._note(code("slices before this one are absent", file=piece.file.path, count=piece.number - expected))

    def _restarts(self, earlier: list[Slice], piece: Slice, layout: Layout | None) -> bool:
        """Whether `piece` begins afresh although the slice before it ends in the middle of a record or line."""
        if not layout:
            last = earlier[-1]
            return not last.done and not self._inputs.path(last.file).read_bytes().endswith(b"\n")
        with self._inputs.path(piece.file).open("rb") as file:
            is_fresh = begins_a_record(file.read(2 * layout.size), layout)
        return is_fresh and sum(self._size(before) for before in earlier) % layout.size != 0

    def _size(self, piece: Slice) -> int:
        return self._inputs.path(piece.file).stat().st_size

    def _has_its_size(self, piece: Slice) -> bool:
        stated = piece.done and re.search(r"filesize:\s*(\d{1,18})\s", self._inputs.text(piece.done))
        if not stated or int(stated[1]) == (size := self._size(piece)):
            return True
        self._note(
            SIZE_DIFFERS(f"it has {size:,} bytes, and was written with {int(stated[1]):,}", file=piece.file.path)
        )
        return False

    def _lose(self, slices: list[Slice], start: int, end: int, size: int) -> None:
        ends = np.cumsum([self._size(piece) for piece in slices])
        file = slices[int(np.searchsorted(ends, start, "right"))].file.path
        self._note(DAMAGED("records are cut short or overwritten", file=file, count=-((start - end) // size)), start)

    def _note(self, finding: Diagnostic, place: int = 0) -> None:
        """Report a loss once, however often the file is read."""
        if (finding, place) not in self._reported:
            self._reported.add((finding, place))
            self._report(finding)


def _no_records(layout: Layout) -> RecordChunk:
    return RecordChunk(np.empty(0, layout.dtype), is_static=False, losses=0)
