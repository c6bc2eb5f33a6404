"""The numbered files of a kind of record, and which of them are copies."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.duplicates import SHORTEST_COPY, is_copy, single_size

_NAME = re.compile(r"(?P<stem>.*)\.slice_(?P<number>\d+)", re.DOTALL)
_DECORATION = re.compile(r"^(un)?aging\.((compact|additional|variable)\.)?|(\.data)?(\.\d+)?$")
# Their records bear no time, so a replayed graph may rightly write the same bytes again.
_UNSTAMPED = ("l2_cache", "socpmu")
_HEAD_BYTES = 256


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

    def stated_size(self, inputs: Inputs) -> int | None:
        stated = self.done and re.search(r"filesize:\s*(\d{1,18})\s", inputs.text(self.done))
        return int(stated[1]) if stated else None


class Content(NamedTuple):
    """What is to be read of a slice."""

    size: int
    stated_size: int | None
    is_doubled: bool  # the file holds these bytes more than once
    original: Slice | None  # the slice that it is a copy of


def contents_of(inputs: Inputs, slices: Sequence[Slice], record_bytes: int) -> dict[Slice, Content]:
    """Less than a record may recur by chance, unless it is the start of the first, with its stamp."""
    found = {}
    by_head: dict[tuple[int, bytes], list[Slice]] = defaultdict(list)
    # Of equal slices, the original is the one that has a `.done` file, then the ageing one, then the first.
    for piece in sorted(slices, key=lambda piece: (not piece.done, piece.is_static, piece.number)):
        if piece.file is piece.done:
            continue
        path, stated = inputs.path(piece.file), piece.stated_size(inputs)
        whole = path.stat().st_size
        size = single_size(path, whole, record_bytes if piece.number else SHORTEST_COPY)
        if stated != size and (piece.kind in _UNSTAMPED or (stated == whole and size <= record_bytes)):
            size = whole
        original = None
        if len(slices) > 1:
            with path.open("rb") as file:
                alike = by_head[size, file.read(min(size, _HEAD_BYTES))]
            original = next((other for other in alike if is_copy(inputs.path(other.file), path, size)), None)
            if not original and size >= (record_bytes if piece.number else SHORTEST_COPY):
                alike.append(piece)
        found[piece] = Content(size, stated, size < whole, original)
    return found
