"""The folders that the Ascend collector and the frameworks write. The db, text and raw forms lie in them together.

worker_ascend_pt/                   the root, if a framework profiled; else `PROF_*` is the root
    profiler_info_0.json
    FRAMEWORK/                      raw
    ASCEND_PROFILER_OUTPUT/         db, text
    PROF_*/
        host/, device_N/            side files, and raw data in `data/`
        mindstudio_profiler_output/ text
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from profetl.inputs.forms import Layout
from profetl.storage.compression import is_compressed, plain_name

if TYPE_CHECKING:
    from profetl.inputs.process import InputFile, Process

# The collector's side files, which sit in `host/` or `device_N/`.
SIDE_KINDS = ("info", "sample", "start_info", "end_info", "host_start", "dev_start")

_SIDE_FILES = {
    "info": r"info\.json(\.\d+)?",
    "sample": r"sample\.json",
    "start_info": r"start_info(\.\d+)?",
    "end_info": r"end_info(\.\d+)?",
    "host_start": r"host_start\.log(\.\d+)?",
    "dev_start": r"dev_start\.log(\.\d+)?",
    "profiler_info": r"profiler_info(_\d+)?\.json",
    "profiler_metadata": r"profiler_metadata\.json",
}
_RAW_KINDS = ("raw_slice", "raw_done", "framework")
_WRITTEN_FIRST = ("start_info", "host_start", "profiler_info")  # a collection writes these before it has any data
_JSON_KINDS = ("trace", "communication", "communication_matrix", "profiler_info", "profiler_metadata", "end_info")

# Folders that the vendor makes inside a process's root.
_INNER = re.compile(
    r"(^|/)(ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|FRAMEWORK|analyze"
    r"|(host|device_\d+)(/(data|timeline|summary))?|core\d+\.\w+)$"
)
_SIDE_FOLDER = re.compile(r"(^|/)(host|device_\d+)$")
_IN_SIDE_FOLDER = re.compile(r"(?:.*/)?(?:host|device_\d+)(?=/)")
_FRAMEWORK_ROOT = re.compile(r"_ascend_(pt|ms)$")
_FRAMEWORK_PART = re.compile(r"(^|/)(ASCEND_PROFILER_OUTPUT/|FRAMEWORK/|profiler_(info|metadata)[^/]*$)")
_VENDOR_STEM = re.compile(r"^(trace_view|(msprof(_tx)?|step_trace|task_time|hccl)(_\d+)*)$")


class _AscendLayout(Layout):
    side_files = _SIDE_FILES
    litter_files = (
        r"(?![^/]*\.slice_\d{1,9}\.done)[^/]*\.done",  # a slice's `.done` file holds its size, so it is kept
        r"[^/]*(\.complete|\.db-shm|\.db-journal)",
        r"README\.txt|incompatible_features\.json|profiler_config\.json",
        r"mindstudio_insight_data\.db|cluster(_analysis)?\.db",
    )
    litter_folders = ("mindstudio_profiler_log", "cluster_analysis_output", r"(host|device_\d+|PROF_[^/]*)/sqlite")
    folder_names = ("PROF_*", "*_ascend_pt", "*_ascend_ms")

    def group(self, kinds: Mapping[str, str], folder_name: str) -> dict[str, list[str]]:
        roots: dict[str, list[str]] = defaultdict(list)
        for path, kind in kinds.items():
            roots[root_of(path, kind)].append(path)
        _join_framework_roots(roots, kinds)
        for root, paths in list(roots.items()):
            for path in _rivals([path for path in paths if posixpath.dirname(path) == root], kinds):
                roots[path] = [own for own in (path, f"{path}-wal") if own in paths]
                paths[:] = [other for other in paths if other not in roots[path]]
        return {root: paths for root, paths in roots.items() if _is_process(kinds[path] for path in paths)}

    def companions(self, name: str) -> list[str]:
        """A database is incomplete without its write-ahead log."""
        return [f"{name}-wal"] if name.endswith(".db") else []

    def are_of_one_run(self, files: Mapping[str, InputFile]) -> bool:
        """Exports that differ only in their numbers, such as the time in their names, are of different runs."""
        exports = [url for url, file in files.items() if file.form in ("db", "text")]
        return len({re.sub(r"(?<!slice)_\d+(?=[^/]*$)", "", url) for url in exports}) == len(exports)

    def devices(self, process: Process) -> set[int]:
        return devices_in_paths(process)

    def devices_with_tasks(self, process: Process) -> int:
        return len({file.folder for file in process.of_kind("raw_slice") if "device_" in file.folder})

    def problems(self, process: Process) -> list[str]:
        if process.of_kind("start_info") and not process.of_kind("end_info"):
            return ["there is no end_info, so the collection did not end cleanly"]
        return []

    def is_finished(self, process: Process) -> bool:
        """By the signs that the collector and the frameworks leave. A copy may bring the files in any order."""
        if _FRAMEWORK_ROOT.search(process.source) and not process.of_kind("profiler_info"):
            return False
        if not _sides_have_ended(process) or not _slices_are_closed(process):
            return False
        return all(_json_has_ended(process, file) for file in process.of_kind(*_JSON_KINDS))

    def may_lack_files(self, process: Process) -> bool:
        """A finished process need not have the slices' `.done` files, `FRAMEWORK`, or the timeline."""
        if process.of_kind("raw_slice") and not process.of_kind("raw_done"):
            return True
        if not process.of_kind("profiler_info"):
            return False
        if process.of_kind("raw_slice", "framework"):
            return process.forms == ("raw",) and not process.of_kind("framework")
        return process.forms == ("text",) and not process.of_kind("trace")

    def has_grown_after_marks(self, before: Process, now: Process) -> bool:
        ended = {file.folder for file in before.of_kind("end_info")}
        sizes = {file.path: file.size for file in before.files}
        slices = [file for file in now.of_kind("raw_slice") if posixpath.dirname(file.folder) in ended]
        return any(file.size > sizes.get(file.path, 0) for file in slices)


LAYOUT = _AscendLayout()


def root_of(path: str, kind: str) -> str:
    """The file's folder, or the one above the vendor's folders that it lies in."""
    folder = posixpath.dirname(path)
    # The collector puts no export straight into `device_0/`, so a folder of that name with one is the user's.
    is_users = _SIDE_FOLDER.search(folder) and kind not in (*SIDE_KINDS, *_RAW_KINDS)
    if _INNER.search(folder) and not is_users:
        return _INNER.sub("", folder)
    return posixpath.dirname(folder) if kind in ("raw_slice", "raw_done") and folder.endswith("data") else folder


def device_of(file: InputFile) -> int:
    """The N of the collector's `device_N` folder that it lies in, or -1."""
    found = re.search(r"(?:^|/)device_(\d{1,4})/", file.path)
    return int(found[1]) if found else -1


def devices_in_paths(process: Process) -> set[int]:
    """The N of each `device_N` or `deviceN` folder."""
    matches = (re.search(r"(?:^|/)device_?(\d{1,4})/", file.path) for file in process.files)
    return {int(match[1]) for match in matches if match}


def _join_framework_roots(roots: dict[str, list[str]], kinds: Mapping[str, str]) -> None:
    """A `PROF_*` is part of the `*_ascend_pt` around it, unless there are several."""

    def is_prof(root: str) -> bool:
        marked = posixpath.basename(root).startswith("PROF_") or any(kinds[p] in SIDE_KINDS for p in roots[root])
        return bool(root) and marked and not any(map(_FRAMEWORK_PART.search, roots[root]))

    profs = [root for root in roots if is_prof(root)]
    siblings = Counter(map(posixpath.dirname, profs))
    for root in profs:
        parent = posixpath.dirname(root)
        is_framework = _FRAMEWORK_ROOT.search(parent) or any(map(_FRAMEWORK_PART.search, roots.get(parent, ())))
        if is_framework and siblings[parent] == 1:
            roots[parent] += roots.pop(root)


def _rivals(loose: list[str], kinds: Mapping[str, str]) -> list[str]:
    """Exports of one kind under different names, such as `rank-3.json` and `rank-4.json`, are different processes."""
    stems: dict[str, set[str]] = defaultdict(set)
    for path in loose:
        if kinds[path] not in (*_SIDE_FILES, *_RAW_KINDS, "db_wal", "other_report"):
            stem = re.sub(r"(_slice_\d+)?(_\d{14,})?\.\w+$", "", plain_name(posixpath.basename(path)))
            stems[kinds[path]].add("vendor" if _VENDOR_STEM.match(stem) else stem)
    return [path for path in loose if len(stems[kinds[path]]) > 1]


def _is_process(kinds: Iterable[str]) -> bool:
    return any(kind not in _SIDE_FILES or kind in _WRITTEN_FIRST for kind in kinds)


def _sides_have_ended(process: Process) -> bool:
    """`host/` and each `device_N/` have their `end_info`. If raw data is all there is, they have their share of it."""

    def sides(*kinds: str) -> set[str]:
        return {side[0] for file in process.of_kind(*kinds) if (side := _IN_SIDE_FOLDER.match(file.path))}

    started = sides("start_info", "info", "host_start", "raw_slice", "end_info")
    needed = ("end_info", "info", "start_info", "raw_slice") if process.forms == ("raw",) else ("end_info",)
    return all(started <= sides(kind) for kind in needed)


def _slices_are_closed(process: Process) -> bool:
    """Where there are `.done` files, each slice has one, and has reached the size in it."""
    sizes = {f"{file.path}.done": file.size for file in process.of_kind("raw_slice")}
    marks = {file.path for file in process.of_kind("raw_done")}
    if marks and marks != sizes.keys():
        return False
    stated = ((re.search(rb"filesize:\s*(\d+)", (process.root / mark).read()), sizes[mark]) for mark in marks)
    return all(match and int(match[1]) <= size for match, size in stated)


def _json_has_ended(process: Process, file: InputFile) -> bool:
    if is_compressed(file.path) or not file.size:
        return bool(file.size)
    location = process.root / file.path
    # A trace that is a list ends each event, and so perhaps its last write, with a brace.
    ending = b"]" if file.kind == "trace" and location.read(1) == b"[" else (b"]", b"}")
    return location.read(64, max(file.size - 64, 0)).rstrip().endswith(ending)
