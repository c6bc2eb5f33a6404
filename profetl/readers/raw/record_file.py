"""The slices of one kind of record. Every record is read here, and every loss of bytes is reported here."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from profetl.columns.arrays import Mask
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats.encoding import refuse_placeholder
from profetl.inputs.staging import Inputs
from profetl.readers.duplicates import SeenRecords, of_bytes
from profetl.readers.raw.column_set import ColumnSet, Fields, joined
from profetl.readers.raw.framing import Bytes, Stretch, begins_a_record, whole_records
from profetl.readers.raw.layouts import Layout, Records
from profetl.readers.raw.slices import Content, Slice, contents_of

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
IMPOSSIBLE = Code(
    "raw.impossible_values",
    "error",
    "Records hold values that cannot be right, such as a negative count. They are damaged, or in an unknown layout.",
    "They were left out. Copy the file again, or export the capture with the toolkit that recorded it.",
)
REPEATED = Code(
    "raw.repeated",
    "warning",
    "Raw data is there more than once: a slice holds its content twice or is a copy of another, or records recur.",
    "Each record was counted once. Check how the folder was copied, as a copy may have replaced other data.",
)

_LONGEST_RECORD = 1024  # bytes; it stands in for the size of a line, or of a record that varies

Decoded = TypeVar("Decoded", bound=ColumnSet)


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
        self._duplicates: set[Diagnostic] = set()
        self._is_known_single = False  # a whole pass has found no record twice
        self._contents: dict[int, dict[Slice, Content]] = {}

    def __bool__(self) -> bool:
        return bool(self.slices)

    @property
    def path(self) -> str | None:
        """The file to name in a diagnostic about all the slices."""
        return self.slices[0].file.path if self.slices else None

    def chunks(self, layout: Layout) -> Iterator[RecordChunk]:
        """The whole, possible records in file order, each once, and a bounded number at a time."""
        losses, copies, impossible = int(layout.is_refused), 0, 0
        seen = SeenRecords(self._inputs.scratch) if layout.stamp and not self._is_known_single else None
        for slices, stretch in () if layout.is_refused else self._stretches(layout):
            if not stretch.starts_whole:
                losses += 1
            expected = 0
            for at, data in whole_records(stretch, layout):
                # Where earlier slices are absent, the first record's front went with them.
                if at > expected and (expected or stretch.starts_whole or at >= layout.size):
                    losses += 1
                    self._lose(slices, stretch, expected, at, layout.size)
                expected = at + len(data)
                records = data.view(layout.dtype)
                if seen and (is_copy := _copies(seen, data, layout)).any():
                    records, copies = records[~is_copy], copies + int(is_copy.sum())
                for run, left_out in _possible_runs(layout.own(records), layout):
                    losses, impossible = losses + bool(left_out), impossible + left_out
                    yield RecordChunk(run, slices[0].is_static, losses)
            if expected < stretch.size:
                losses += 1
                self._lose(slices, stretch, expected, stretch.size, layout.size)
        if impossible:
            self.report_loss(IMPOSSIBLE("records hold impossible values", file=self.path, count=impossible))
        if copies:
            self._note_repeat(REPEATED("records are copies of earlier ones", file=self.path, count=copies))
        self._is_known_single |= bool(seen) and not copies
        self._losses, self._was_read = losses, True

    def first_records(self, layout: Layout, count: int) -> Records:
        """A sample to try a layout on. Bytes that it cannot frame are passed over in silence."""
        parts = [np.empty(0, layout.dtype)]
        for _, data in (run for _, stretch in self._stretches(layout) for run in whole_records(stretch, layout)):
            parts.append(layout.own(data.view(layout.dtype))[:count])
            if (count := count - len(parts[-1])) <= 0:
                break
        return np.concatenate(parts, dtype=layout.dtype)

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
        decode = decode or (lambda chunk: {name: chunk.records[name].copy() for name in layout.names})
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
            self.report_loss(DAMAGED(what, file=self.path, count=count))

    def report_loss(self, finding: Diagnostic, place: int = 0) -> None:
        """Report a loss once, however often the file is read."""
        if (finding, place) not in self._reported:
            self._reported.add((finding, place))
            self._report(finding)

    def _stretches(self, layout: Layout | None) -> Iterator[tuple[list[Slice], Stretch]]:
        """Group the slices that continue one another. A record can straddle two of those."""
        contents = self._contents_for(layout)
        originals = [piece for piece in self.slices if piece not in contents or not contents[piece].original]
        for _, same_stem in groupby(originals, lambda piece: piece.stem):
            groups: list[tuple[list[Slice], bool]] = []
            expected, is_broken = 0, False
            for piece in same_stem:
                if piece.file is piece.done:
                    self.report_loss(SLICE_MISSING("its slice is absent", file=piece.file.path))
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
                    is_broken = not self._has_its_size(piece, contents[piece])
                expected = piece.number + 1
            if is_broken:  # an empty stretch marks the loss at the end
                groups.append(([], False))
            for slices, starts_whole in groups:
                paths = [self._inputs.path(piece.file) for piece in slices]
                yield slices, Stretch(paths, [contents[piece].size for piece in slices], starts_whole)

    def _contents_for(self, layout: Layout | None) -> dict[Slice, Content]:
        size = layout.size if layout else _LONGEST_RECORD
        if size not in self._contents:
            self._contents[size] = contents_of(self._inputs, self.slices, size)
            for piece, content in self._contents[size].items():
                if content.original:
                    self._note_repeat(REPEATED(f"it is a copy of {content.original.file.name}", file=piece.file.path))
                elif content.is_doubled:
                    self._note_repeat(REPEATED("it holds its content more than once", file=piece.file.path))
        return self._contents[size]

    def _is_pointer(self, piece: Slice) -> bool:
        try:
            refuse_placeholder(self._inputs.path(piece.file), piece.file.path)
        except InputError as error:
            self.report_loss(PLACEHOLDER(f"{error.cause}. {error.remedy}", file=error.file))
            return True
        return False

    def _check_number(self, piece: Slice, expected: int) -> None:
        if piece.number > expected:
            code = SLICE_MISSING if expected or piece.is_static else AGED
            self.report_loss(
                code("slices before this one are absent", file=piece.file.path, count=piece.number - expected)
            )

    def _restarts(self, earlier: list[Slice], piece: Slice, layout: Layout | None) -> bool:
        """Whether `piece` begins afresh although the slice before it ends in the middle of a record or line."""
        if not layout:
            last = earlier[-1]
            return not last.done and not self._inputs.path(last.file).read_bytes().endswith(b"\n")
        with self._inputs.path(piece.file).open("rb") as file:
            is_fresh = begins_a_record(file.read(2 * layout.size), layout)
        return is_fresh and sum(self._contents_for(layout)[before].size for before in earlier) % layout.size != 0

    def _has_its_size(self, piece: Slice, content: Content) -> bool:
        stated, size = content.stated_size, self._inputs.path(piece.file).stat().st_size
        if stated in (None, size, content.size):
            return True
        message = f"it has {size:,} bytes, and was written with {stated:,}"
        self.report_loss(SIZE_DIFFERS(message, file=piece.file.path))
        return False

    def _lose(self, slices: list[Slice], stretch: Stretch, start: int, end: int, size: int) -> None:
        file, count = slices[stretch.file_at(start)].file.path, -((start - end) // size)
        self.report_loss(DAMAGED("records are cut short or overwritten", file=file, count=count), start)

    def _note_repeat(self, finding: Diagnostic) -> None:
        """Once, like a loss. But nothing is lost, so joins need not distrust the file."""
        if finding not in self._duplicates:
            self._duplicates.add(finding)
            self._report(finding)


def _copies(seen: SeenRecords, data: Bytes, layout: Layout) -> Mask:
    records = data.view(layout.dtype)
    thread = records["thread"] if "thread" in layout.names else np.zeros(len(records), np.int8)
    return seen.copies(of_bytes(data, layout.size), records[str(layout.stamp)], thread, layout.may_be_equal(records))


def _possible_runs(records: Records, layout: Layout) -> Iterator[tuple[Records, int]]:
    """Runs of possible records, each with the number of impossible ones before it. The last run may be empty."""
    if not layout.rules or (possible := layout.is_possible(records)).all():
        yield records, 0
        return
    reached = 0
    for first, last in np.flatnonzero(np.diff(possible, prepend=False, append=False)).reshape(-1, 2).tolist():
        yield records[first:last], first - reached
        reached = last
    yield records[:0], len(records) - reached


def _no_records(layout: Layout) -> RecordChunk:
    return RecordChunk(np.empty(0, layout.dtype), is_static=False, losses=0)
