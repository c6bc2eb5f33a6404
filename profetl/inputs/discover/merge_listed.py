"""Join what was listed piece by piece, as a shell's `rank0_ascend_pt/*` does, into the processes it belongs to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from profetl.diagnostics import valid_text
from profetl.inputs.discover import roots
from profetl.inputs.discover.kinds import UNKNOWN
from profetl.inputs.process import InputFile, Process
from profetl.storage.location import Location


def joined(processes: Sequence[Process]) -> list[Process]:
    """The processes that a folder with just these files would give."""
    known = [_known_files(process) for process in processes]
    groups, _ = roots.group({url: file.kind for files in known for url, file in files.items()})
    home_of = {url: home for home, urls in groups.items() for url in urls}
    by_home: dict[str | int, list[Process]] = defaultdict(list)
    for at, (process, files) in enumerate(zip(processes, known, strict=True)):
        by_home[next((home_of[url] for url in files if url in home_of), at)].append(process)
    return [it for home, parts in by_home.items() for it in (_join(parts, str(home)) if len(parts) > 1 else parts)]


def _known_files(process: Process) -> dict[str, InputFile]:
    """By URL, with links resolved. Nothing in an archive can be listed by itself."""
    root = process.root.resolved()
    return {(root / file.path).path: file for file in process.files if file.kind != UNKNOWN and not process.archive}


def _join(parts: list[Process], home: str) -> list[Process]:
    files = {url: file for part in parts for url, file in _known_files(part).items()}
    given = {key: value for part in parts for key, value in part.given.items()}
    if whole := next((part for part in parts if _known_files(part).keys() == files.keys()), None):
        return [replace(whole, given=given)]
    # Exports that differ only in their numbers, or files that are said to differ, are of different runs.
    exports = [re.sub(r"(?<!slice)_\d+(?=[^/]*$)", "", url) for url, it in files.items() if it.form in ("db", "text")]
    are_runs = len(set(exports)) < len(exports) or any(part.given.items() - given.items() for part in parts)
    if are_runs or parts[0].root.is_web:  # each link has a signature of its own
        return parts
    root, first = Location(home, parts[0].root.options), parts[0]
    inside = first.place.removeprefix(str(root))
    name = valid_text(root.name) if inside.endswith(f"/{first.name}") else first.name.removesuffix(inside)
    paths = sorted(files, key=roots.natural)
    return [
        Process(name, root, str(root), tuple(replace(files[url], path=url[len(home) + 1 :]) for url in paths), given)
    ]
