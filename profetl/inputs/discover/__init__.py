"""Find the profiled processes below the inputs, by name and by content."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from profetl.diagnostics import Code, Diagnostics, valid_text
from profetl.errors import ProfetlError, UsageError
from profetl.inputs.discover.archive_cache import ArchiveCache
from profetl.inputs.discover.merge_listed import joined
from profetl.inputs.discover.search import Search, fetch
from profetl.inputs.process import Process
from profetl.storage.location import Location

__all__ = ["ArchiveCache", "Source", "discover", "fetch", "nothing_found"]

NOTHING_HERE = Code(
    "input.empty",
    "warning",
    "One of several inputs holds no profiler data, or one that `watch` looks at holds none yet.",
    "Check its path, and that its disk is mounted. Cards that an earlier run took from it are dropped.",
)


@dataclass(frozen=True)
class InputSpec:
    """An input as the user listed it: a file, a folder, an archive or a glob."""

    location: Location
    name: str | None = None
    given: dict[str, int | str] = field(default_factory=dict)
    may_be_absent: bool = False  # a running job may not have made it yet


def discover(
    sources: Sequence[InputSpec],
    diagnostics: Diagnostics,
    scratch: Path,
    output: Location | None = None,
    index: ArchiveCache | None = None,
) -> list[Process]:
    """Every process once, under a name of its own. `output` is never searched.

    Archives are unpacked into `scratch`, but for those that `index` knows: `fetch` their processes before reading them.
    """
    search = Search(diagnostics, scratch, output, index or ArchiveCache())
    by_place: dict[str, Process] = {}
    barren, searched = [], 0
    for source in sources:
        matches = _expand(source)
        searched += len(matches)
        found = [
            replace(process, name="/".join(filter(None, (matched, process.name))) or location.name)
            for matched, location in matches
            for process in search.below(location)
        ]
        barren += [] if found else [str(source.location)]
        for process in found:
            name = process.name
            if source.name:
                name = source.name if len(found) == 1 else f"{source.name}/{name}"
            if known := by_place.get(place := process.place):  # listed again, to say more about it
                name = name if source.name else known.name
                process = max(known, process, key=lambda twin: len(twin.files))
            given = (known.given if known else {}) | source.given
            by_place[place] = replace(process, name=valid_text(name), given=given)
    if by_place or any(source.may_be_absent for source in sources):
        diagnostics.extend(NOTHING_HERE("no profiler data was found here", file=where) for where in barren)
    processes = list(by_place.values())
    return _named_apart(joined(processes) if searched > 1 else processes)


def nothing_found(sources: Sequence[InputSpec]) -> ProfetlError:
    return ProfetlError(
        f"{', '.join(str(source.location) for source in sources)}: no profiler data was found. Give a folder that"
        " holds PROF_*, *_ascend_pt, *_ascend_ms or OPPROF_* folders, an archive of one, or an exported file."
    )


def _expand(source: InputSpec) -> list[tuple[str, Location]]:
    """Each match of a glob, with its path below the glob's fixed part. A name that exists is never a glob."""
    if (location := source.location).exists():
        return [("", location)]
    fixed = location
    while any(mark in fixed.path for mark in "*?[") and not fixed.exists():
        fixed = fixed.parent
    matches = [] if fixed is location else location.matches()
    if not matches and not source.may_be_absent:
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
