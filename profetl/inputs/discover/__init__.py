"""Find the profiled processes below the inputs, by name and by content."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from profetl.diagnostics import Code, Diagnostics, valid_text
from profetl.errors import UsageError
from profetl.inputs.discover.archive_cache import ArchiveCache
from profetl.inputs.discover.merge_listed import merge_listed
from profetl.inputs.discover.recognise import Recogniser
from profetl.inputs.discover.search import Search, fetch
from profetl.inputs.forms import Form
from profetl.inputs.process import Process
from profetl.storage.failures import is_disk_full
from profetl.storage.location import Location

__all__ = ["ArchiveCache", "InputSpec", "IsMissed", "fetch", "find_processes"]

# Told of an input that gives nothing, with the error if there was one. True means that it had cards before, and that
# the caller reports their absence.
IsMissed = Callable[[Location, str | None], bool]

NOTHING_HERE = Code(
    "input.empty",
    "warning",
    "One of several inputs holds no profiler data, or one that `watch` looks at holds none yet.",
    "Check its path, and that its disk is mounted.",
)


@dataclass(frozen=True)
class InputSpec:
    """An input as the user listed it: a file, a folder, an archive or a glob."""

    location: Location
    name: str | None = None
    given: dict[str, int | str] = field(default_factory=dict)
    may_be_absent: bool = False  # a running job may not have made it yet


def find_processes(
    specs: Sequence[InputSpec],
    forms: Sequence[Form],
    diagnostics: Diagnostics,
    scratch: Path,
    output: Location | None = None,
    cache: ArchiveCache | None = None,
    is_missed: IsMissed | None = None,
) -> list[Process]:
    """Every process of these forms once, under a name of its own. `output` is never searched.

    Archives are unpacked into `scratch`, except those that `cache` knows: `fetch` their processes before reading them.
    """
    is_missed = is_missed or (lambda *_: False)
    recogniser = Recogniser(forms)
    search = Search(recogniser, diagnostics, scratch, output, cache or ArchiveCache())
    by_place: dict[str, Process] = {}
    empty, searched = [], 0
    for spec in specs:
        matches = _expand(spec, is_missed)
        searched += len(matches)
        found = [
            replace(process, name="/".join(filter(None, (matched, process.name))) or location.name)
            for matched, location in matches
            for process in _below(location, search, is_missed)
        ]
        if not found and not is_missed(spec.location, None):
            empty.append(str(spec.location))
        for process in found:
            name = process.name
            if spec.name:
                name = spec.name if len(found) == 1 else f"{spec.name}/{name}"
            if known := by_place.get(place := process.place):  # listed again, perhaps to give it a name or a rank
                name = name if spec.name else known.name
                process = max(known, process, key=lambda twin: len(twin.files))
            given = (known.given if known else {}) | spec.given
            by_place[place] = replace(process, name=valid_text(name), given=given)
    if by_place or any(spec.may_be_absent for spec in specs):
        diagnostics.extend(NOTHING_HERE("no profiler data was found here", file=where) for where in empty)
    processes = list(by_place.values())
    if searched > 1:
        processes = merge_listed(processes, recogniser)
    diagnostics.extend(sorted(recogniser.failures, key=str))  # sorted, since threads found them
    order = tuple(form.name for form in forms)
    return _named_apart([replace(part, form_order=order) for process in processes for part in _parts(process)])


def _parts(process: Process) -> list[Process]:
    """Itself, or each of the processes that its files hold. Data that lies beside such files stays a process too."""
    names = dict.fromkeys(name for file in process.files for name in file.parts)
    rest = tuple(file for file in process.files if not file.parts)
    has_more = any(file.form for file in rest)
    parts = [
        replace(
            process,
            name=valid_text(f"{process.name}#{name}"),
            source=f"{process.source}#{name}",
            part=name,
            files=tuple(file for file in process.files if name in file.parts or not (file.parts or has_more)),
        )
        for name in names
    ]
    return [replace(process, files=rest), *parts] if has_more or not parts else parts


def _below(location: Location, search: Search, is_missed: IsMissed) -> list[Process]:
    try:
        found = search.below(location)
    except OSError as error:
        if is_disk_full(error) or not is_missed(location, _fault(location, error)):
            raise
        return []
    if not found:
        is_missed(location, None)
    return found


def _fault(location: Location, error: OSError) -> str:
    return f"{location} cannot be read ({error.strerror or type(error).__name__})"


def _expand(spec: InputSpec, is_missed: IsMissed) -> list[tuple[str, Location]]:
    """Each match of a glob, with its path below the glob's fixed part. A name that exists is never a glob."""
    location = spec.location
    try:
        if location.exists():
            return [("", location)]
    except OSError as error:
        if not is_missed(location, _fault(location, error)):
            raise
        return []
    fixed = location
    while any(mark in fixed.path for mark in "*?[") and not fixed.exists():
        fixed = fixed.parent
    matches = [] if fixed is location else location.matches()
    if not matches and not spec.may_be_absent and not is_missed(location, None):
        cause = "there is no such file or folder" if fixed is location else "nothing matches this pattern"
        remedy = "Check the link, and that it has not expired." if location.is_web else "Check the path."
        raise UsageError(f"{location}: {cause}. {remedy}")
    return [(match.url.removeprefix(fixed.url).strip("/"), match) for match in matches]


def _named_apart(processes: list[Process]) -> list[Process]:
    taken: Counter[str] = Counter()
    named = []
    for process in processes:
        name = process.name
        while taken[name]:
            taken[process.name] += 1
            name = f"{process.name}~{taken[process.name]}"
        taken[name] += 1
        named.append(replace(process, name=name))
    return named
