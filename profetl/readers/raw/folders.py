"""The `host/` and `device_N/` folders of a `PROF_*` directory: their small files, and their slices by kind."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from profetl.diagnostics import Diagnostic
from profetl.errors import InputError
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.ascend_layout import SIDE_KINDS
from profetl.readers.raw.record_file import RecordFile
from profetl.readers.raw.slices import Slice


class Folder:
    """A small file that is absent or unreadable reads as empty; its users say what that costs."""

    def __init__(self, inputs: Inputs, path: str, files: list[InputFile], report: Callable[[Diagnostic], None]) -> None:
        self.path = path
        self.device = _device_number(path, files)  # None for the host
        self._inputs = inputs
        self._side = {file.kind: file for file in files if file.kind in SIDE_KINDS}
        self._empty = RecordFile(inputs, [], report)
        done = {file.name.removesuffix(".done"): file for file in files if file.kind == "raw_done"}
        slices = [Slice.of(file, done.pop(file.name, None)) for file in files if file.kind == "raw_slice"]
        by_kind = defaultdict(list)
        for piece in (*slices, *(Slice.of(orphan, orphan) for orphan in done.values())):
            by_kind[piece.kind].append(piece)
        self.kinds = {kind: RecordFile(inputs, pieces, report) for kind, pieces in by_kind.items()}

    def file(self, kind: str) -> RecordFile:
        """The slices of a kind, such as `task_track` or `hbm`; false and empty if there are none."""
        return self.kinds.get(kind, self._empty)

    def either_version(self, kind: str) -> RecordFile:
        """Newer toolkits write some records again as `<kind>_v2`. As in the vendor's parser, the first version wins."""
        return self.file(kind) or self.file(f"{kind}_v2")

    @cached_property
    def info(self) -> dict[str, Any]:
        return self._json("info")

    @cached_property
    def sample(self) -> dict[str, Any]:
        return self._json("sample")

    @cached_property
    def start_info(self) -> dict[str, Any]:
        return self._json("start_info")

    @cached_property
    def end_info(self) -> dict[str, Any]:
        return self._json("end_info")

    def log(self, kind: str) -> dict[str, int]:
        """The numbers in `host_start` or `dev_start`. A line with no end may have lost digits, so it is left out."""
        file = self._side.get(kind)
        text = self._inputs.text(file) if file else ""
        return {key: int(value) for key, value in re.findall(r"^(\w+) *[:=] *(\d{1,18}) *\r?\n", text, re.MULTILINE)}

    def hardware(self, part: str, key: str) -> float | None:
        """A count or a frequency in MHz of the first `CPU` or `DeviceInfo` of info.json."""
        try:
            value = float(self.info[part][0][key])
        except (LookupError, OverflowError, TypeError, ValueError):
            return None
        return value if 1 <= value < 1e6 else None

    def _json(self, kind: str) -> dict[str, Any]:
        try:
            return self._inputs.json(self._side[kind]) if kind in self._side else {}
        except InputError:
            return {}


def integer(value: Any) -> int | None:
    """A number of the small files, most of which are written as text."""
    return int(value) if re.fullmatch(r"-?\d{1,18}", str(value)) else None


def prof_directories(inputs: Inputs, report: Callable[[Diagnostic], None] = lambda _: None) -> list[list[Folder]]:
    """The folders of each `PROF_*` directory of a process: the host first, then the devices in order."""
    files = defaultdict(list)
    for file in inputs.of_kind("raw_slice", "raw_done", *SIDE_KINDS):
        files[re.sub(r"(^|/)data$", "", file.folder)].append(file)
    directories = defaultdict(list)
    for path, held in files.items():
        directories[posixpath.dirname(path)].append(Folder(inputs, path, held, report))
    return [sorted(group, key=lambda f: -1 if f.device is None else f.device) for group in directories.values()]


def _device_number(path: str, files: list[InputFile]) -> int | None:
    if posixpath.basename(path) == "host":
        return None
    if named := re.search(r"(?:^|/)device_(\d{1,9})$", path):
        return int(named[1])
    numbered = (re.search(r"\.(\d{1,9})(\.slice_\d+)?$", file.name) for file in files)
    return next((int(number[1]) for number in numbered if number), None)
