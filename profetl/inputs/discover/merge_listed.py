"""Join files and folders that were listed one by one, as a shell's `rank0/*` does, into their processes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from profetl.diagnostics import valid_text
from profetl.formats.natural_order import in_natural_order
from profetl.inputs.discover.recognise import Recogniser
from profetl.inputs.forms import layouts_of
from profetl.inputs.process import UNKNOWN, InputFile, Process
from profetl.storage.location import Location


def merge_listed(processes: Sequence[Process], recogniser: Recogniser) -> list[Process]:
    """The processes that a folder with just these files would give."""
    known = [_known_files(process) for process in processes]
    groups, _ = recogniser.group({url: file.kind for files in known for url, file in files.items()})
    home_of = {url: home for home, urls in groups.items() for url in urls}
    by_home: dict[str | int, list[Process]] = defaultdict(list)
    for at, (process, files) in enumerate(zip(processes, known, strict=True)):
        by_home[next((home_of[url] for url in files if url in home_of), at)].append(process)
    merged = []
    for home, parts in by_home.items():
        merged += _join(parts, str(home), recogniser) if len(parts) > 1 else parts
    return merged


def _known_files(process: Process) -> dict[str, InputFile]:
    """By URL, with links resolved. Nothing in an archive can be listed by itself."""
    root = process.root.resolved()
    return {(root / file.path).path: file for file in process.files if file.kind != UNKNOWN and not process.archive}


def _join(parts: list[Process], home: str, recogniser: Recogniser) -> list[Process]:
    files = {url: file for part in parts for url, file in _known_files(part).items()}
    given = {key: value for part in parts for key, value in part.given.items()}
    if whole := next((part for part in parts if _known_files(part).keys() == files.keys()), None):
        return [replace(whole, given=given)]
    layouts = {layout for part in parts for layout in layouts_of(part, recogniser.forms)}
    is_one_run = all(layout.are_of_one_run(files) for layout in layouts)
    are_given_apart = any(part.given.items() - given.items() for part in parts)  # such as two ranks
    if not is_one_run or are_given_apart or parts[0].root.is_web:  # each web link has a signature of its own
        return parts
    root, first = Location(home, parts[0].root.options), parts[0]
    inside = first.place.removeprefix(str(root))
    name = valid_text(root.name) if inside.endswith(f"/{first.name}") else first.name.removesuffix(inside)
    paths = sorted(files, key=in_natural_order)
    return [
        Process(name, root, str(root), tuple(replace(files[url], path=url[len(home) + 1 :]) for url in paths), given)
    ]
