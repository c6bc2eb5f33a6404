"""Which files to read, where a folder holds several exports, a sliced one, or copies."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from profetl.diagnostics import Code, Diagnostic
from profetl.inputs.process import InputFile

SUPERSEDED = Code(
    "text.superseded",
    "info",
    "A folder holds the same report twice: from an earlier export, in a second layout or format, or as a copy.",
    "The newer one, or the one under the vendor's name, was read. Remove it to have the other read.",
)
MISSING_SLICE = Code(
    "text.missing_slice",
    "error",
    "An export was cut into numbered slices, and some of them are absent.",
    "Copy all the slices. Those present were read.",
)

_NAME = re.compile(r"(?P<stem>.*?)(_slice_(?P<slice>\d{1,9}))?(_(?P<stamp>\d{14,20}))?(?P<end>\.\w+)?", re.DOTALL)
# An export's folders, best first. Some toolkits write each report into more than one. Any other folder comes last.
_LAYOUTS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output", r"(host|device_\d+)/(summary|timeline)")


class ExportedFile(NamedTuple):
    """One report, in the slices that it was written in."""

    stem: str
    parts: list[InputFile]
    absent: int  # slices

    @property
    def path(self) -> str:
        return self.parts[0].path

    @property
    def report(self) -> str:
        """Its name without the numbers of the device, model and iteration."""
        return re.sub(r"(_\d+)+$", "", self.stem)

    @property
    def layout(self) -> int:
        """The lower, the better."""
        folder = self.parts[0].folder
        return next((at for at, name in enumerate(_LAYOUTS) if re.search(f"{name}$", folder)), len(_LAYOUTS))

    @property
    def is_frameworks(self) -> bool:
        return self.layout == 0


def newest(files: list[InputFile], report: Callable[[Diagnostic], None]) -> list[ExportedFile]:
    """The newest export of each report in each folder."""
    reports: dict[tuple[str, str, str], list[tuple[str, int, InputFile]]] = defaultdict(list)
    for file in files:
        if name := _NAME.fullmatch(file.name):
            # msprof writes a report as CSV or as JSON. MindSpore's two files of one name hold different things.
            key = (file.folder, name["stem"], name["end"] or "" if file.name.startswith("minddata") else "")
            reports[key].append((name["stamp"] or "", int(name["slice"] or 0), file))
    return [_newest(stem, parts, report) for (_, stem, _), parts in reports.items()]


def alternatives(
    exports: list[ExportedFile], kind: str, report: Callable[[Diagnostic], None]
) -> list[list[ExportedFile]]:
    """Sets of exports that each hold all of one kind of report, best first: the framework's, then msprof's.

    In 2023 there is a file for each device and iteration, and together they are one set.
    """
    named = [exported for exported in exports if re.fullmatch(rf"{kind}(_\d+)*", exported.stem)]
    renamed = [exported for exported in exports if exported not in named]
    kept = named or renamed[-1:]
    for exported in renamed:
        if exported not in kept:
            report(SUPERSEDED(f"it is taken for a copy of {kept[0].path}", file=exported.path))
    return by_layout(kept)


def by_layout(exports: list[ExportedFile]) -> list[list[ExportedFile]]:
    layouts = sorted({exported.layout for exported in exports})
    return [[exported for exported in exports if exported.layout == layout] for layout in layouts]


def report_duplicates(read: ExportedFile, others: Iterable[ExportedFile], report: Callable[[Diagnostic], None]) -> None:
    """A framework's folder always repeats msprof's, which needs no word."""
    if not read.is_frameworks:
        for other in others:
            report(SUPERSEDED(f"it repeats {read.path}, which was read instead", file=other.path))


def _newest(stem: str, parts: list[tuple[str, int, InputFile]], report: Callable[[Diagnostic], None]) -> ExportedFile:
    """Slices are written in order and stamped as they are, so a later export starts at a later first slice."""
    first = min(number for _, number, _ in parts)
    beginnings = sorted({stamp for stamp, number, _ in parts if number == first})
    since = beginnings[-1] if len(beginnings) > 1 else ""
    chosen = {number: file for stamp, number, file in sorted(parts, key=lambda part: part[0]) if stamp >= since}
    kept = [chosen[number] for number in sorted(chosen)]
    for _, _, file in parts:
        if file not in kept:
            report(SUPERSEDED(f"an older export or a copy; {kept[0].name} was read instead", file=file.path))
    absent = max(chosen) + 1 - len(chosen)
    report(MISSING_SLICE("slices of this export are absent", file=kept[0].path, count=absent))
    return ExportedFile(stem, kept, absent)
