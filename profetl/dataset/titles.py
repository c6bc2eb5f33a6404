"""The names that people gave their captures: the shortest part of each path that tells it from the others.

path                            title
ops/add/raw/torch_b1/PROF_1     add/torch_b1      `torch_b1` is under `mul` too
ops/add/raw/pypto_b1/PROF_2     add/pypto_b1      those of one folder are titled alike
ops/mul/raw/torch_b1/PROF_3     mul/torch_b1
ops/conv/raw/3x3/PROF_4         3x3
ops/conv/raw/5x5/PROF_5         5x5/<its name>    only the profiler's own folder tells it from PROF_6
ops/conv/raw/5x5/PROF_6         5x5/<its name>
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from profetl.dataset.card_row import CardRow
from profetl.errors import UsageError, did_you_mean
from profetl.formats.file_names import safe_name

Path = tuple[str, ...]
Titled = tuple[str, str]  # a capture's name and title

_NAMED_BY_PROFILER = re.compile(
    r"(OP)?PROF_\d+_\w+|ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|device_\d+|visualize_data\.bin"
    r"|(kernel_details|trace_view|op_summary|op_statistic|msprof|ascend_\w+_profiler)(_\d+)*\.(csv|json|db)"
)
_STAMPED_WORKER = re.compile(r"(.+?)(_\d+)?_\d{14,}_ascend_(pt|ms)")
_FILE_SUFFIX = re.compile(r"(\.pt\.trace)?\.json(\.gz|\.zst)?(#.*)?$|\.(zip|tgz|tar(\.\w+)?)$")
_SHOWN_IN_ERRORS = 12


class _Vague(str):
    """A part that says little without the folder above it: a host's name, a time or a number."""


def titles_of(cards: Sequence[CardRow]) -> dict[str, str]:
    """A title for each capture, all different. A capture that the pipeline file names keeps that name."""
    found = found_names(cards)
    sources: dict[str, list[Path]] = defaultdict(list)
    for card in cards:
        if card["capture"]:
            sources[card["capture"]].append(_parts(card["source"] or card["name"]))
    titles = shortest({name: _shared(paths) for name, paths in sources.items() if name in found})
    # A name wins in `--capture`, so no title may be another capture's name.
    return {name: name if titles.get(name, name) in sources else titles[name] for name in sources}


def shortest(paths: Mapping[str, Path]) -> dict[str, str]:
    """For each key, the last parts at which its path forks from the others. The key itself tells equal paths apart."""
    if len(paths) == 1:
        ((key, path),) = paths.items()
        return {key: str(next((part for part in reversed(path) if not isinstance(part, _Vague)), key))}
    repeats = Counter(paths.values())
    paths = {key: (*path, _Vague(key)) if repeats[path] > 1 or not path else path for key, path in paths.items()}
    forks = _forks(paths)
    lone = _add_own_folders(paths, forks)
    folder = {key: paths[key][: forks[key][-1]] for key in paths}
    lengths = {folder[key]: 2 for key in paths if key in lone or isinstance(paths[key][forks[key][-1]], _Vague)}
    while True:
        titles = {k: "/".join(paths[k][at] for at in forks[k][-lengths.get(folder[k], 1) :]) for k in paths}
        uses = Counter(titles.values())
        clashing = [key for key in paths if uses[titles[key]] > 1]
        longer = {folder[key] for key in clashing if len(forks[key]) > lengths.get(folder[key], 1)}
        if not longer:
            return titles | {key: f"{titles[key]}/{key}" for key in clashing}
        lengths |= {each: lengths.get(each, 1) + 1 for each in longer}


def _forks(paths: Mapping[str, Path]) -> dict[str, list[int]]:
    """The positions in each path that are worth showing."""
    branches: dict[Path, set[Path]] = defaultdict(set)
    for path in paths.values():
        for at in range(len(path) + 1):
            branches[path[:at]].add(path[at : at + 1])
    forks = {key: [at for at in range(len(path)) if len(branches[path[:at]]) > 1] for key, path in paths.items()}
    # A run that is alone in its folder keeps a name by which runs are told apart in other folders.
    telling = {paths[key][at] for key in paths for at in forks[key] if not isinstance(paths[key][at], _Vague)}
    for key, path in paths.items():
        if len(path) - 1 not in forks[key] and (path[-1] in telling or not forks[key]):
            forks[key].append(len(path) - 1)
    return forks


def _add_own_folders(paths: Mapping[str, Path], forks: dict[str, list[int]]) -> set[str]:
    """Where others go by their last folders, a run that is alone below its fork gets both: `pytorch/qwen3`."""
    short = {key for key, path in paths.items() if forks[key][-1] < len(path) - 1}
    uses = Counter(part for path in paths.values() for part in set(path))
    lone = {key for key in short if uses[paths[key][-1]] == 1 and not isinstance(paths[key][-1], _Vague)}
    if 2 * len(short) >= len(paths):
        return set()
    for key in lone:
        forks[key].append(len(paths[key]) - 1)
    return lone


def _parts(source: str) -> Path:
    parts: list[str] = []
    for part in re.split(r"[/\\]", re.sub(r"(OPPROF_\w+)/simulator\b", r"\1", source)):
        if part in ("", ".", "..") or _NAMED_BY_PROFILER.fullmatch(part):
            continue
        if worker := _STAMPED_WORKER.fullmatch(stem := _FILE_SUFFIX.sub("", part) or part):
            parts.append(_Vague(worker[1]))
        else:
            parts.append(_Vague(stem) if stem.isdigit() and len(stem) != len("YYYYMMDD") else stem)
    return tuple(parts)


def _shared(paths: Sequence[Path]) -> Path:
    """What all cards of a capture have in their paths. Each node may have a folder of its own above the job's."""
    everywhere = set(paths[0]).intersection(*paths)
    return tuple(part for part in paths[0] if part in everywhere)


def found_names(cards: Sequence[CardRow]) -> set[str]:
    """The capture names that alignment made up: from a time, a window, a form or a card, plus a label or a number."""
    found = set()
    for card in cards:
        if not (name := card["capture"]) or name in found:
            continue
        stems = (card["profile_window"], card["form"], re.sub(r"#\d+$", "", card["name"]).rpartition("/")[2])
        suffix = ("(-.+)?" if card["label"] else "") + r"(-\d+)?"
        if re.fullmatch(r"\d{8}T\d{6}Z" + suffix, name) or any(
            name.startswith(stem) and re.fullmatch(suffix, name[len(stem) :])
            for stem in map(safe_name, filter(None, stems))
        ):
            found.add(name)
    return found


def matching(words: Sequence[str], captures: Collection[Titled]) -> list[Titled]:
    """The captures that names, titles or globs select. Each word must select one."""
    chosen: list[Titled] = []
    at, most = 0, 1 + max((title.count(",") for _, title in captures), default=0)
    while at < len(words):
        # The words were split at commas, which a title may hold: `m=64,n=32`.
        for end in range(min(at + most, len(words)), at, -1):
            if found := _named(",".join(words[at:end]), captures):
                break
        else:
            raise UsageError(_unknown(words[at], [title for _, title in captures]))
        chosen += found
        at = end
    return list(dict.fromkeys(chosen))


def _named(word: str, captures: Collection[Titled]) -> list[Titled]:
    """Failing the whole title, some of its folders will do, as a title grows longer when its dataset grows."""
    if named := [(name, title) for name, title in captures if word in (name, title)]:
        return named
    typed = {capture: re.sub(r"\s*,\s*", ",", capture[1]).strip() for capture in captures}
    return (
        [capture for capture, title in typed.items() if title == word]
        or [capture for capture, title in typed.items() if fnmatchcase(title, word)]
        or [capture for capture, title in typed.items() if fnmatchcase(f"/{title}/", f"*/{word}/*")]
        or [capture for capture in captures if fnmatchcase(capture[0], word)]
    )


def _unknown(word: str, titles: list[str]) -> str:
    more = f" and {len(titles) - _SHOWN_IN_ERRORS:,} more" if len(titles) > _SHOWN_IN_ERRORS else ""
    listing = f"This dataset has: {', '.join(titles[:_SHOWN_IN_ERRORS])}{more}."
    return f"there is no capture {word!r}. {did_you_mean(word, titles, listing) if more else listing}"
