"""Which files belong to one process."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from profetl.inputs.discover.kinds import FORM_OF, UNKNOWN
from profetl.inputs.process import SIDE_KINDS

# Folders that the vendor makes inside a process's root.
_INNER = re.compile(
    r"(^|/)(ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|FRAMEWORK|analyze"
    r"|(host|device_\d+)(/(data|timeline|summary))?|core\d+\.\w+)$"
)
_SIDE_FOLDER = re.compile(r"(^|/)(host|device_\d+)$")
_FRAMEWORK_ROOT = re.compile(r"_ascend_(pt|ms)$")
_FRAMEWORK_PART = re.compile(r"(^|/)(ASCEND_PROFILER_OUTPUT/|FRAMEWORK/|profiler_(info|metadata)[^/]*$)")
_OPERATOR_ROOT = re.compile(r"^(.*/)?OPPROF_[^/]*(?=/)")
_OPERATOR_LAUNCH = re.compile(r"(^|/)(device\d+/([^/]+/\d+/)?|[^/]+/\d+/)(simulator/(core[^/]+/)?)?[^/]+$")
_VENDOR_STEM = re.compile(r"^(trace_view|(msprof(_tx)?|step_trace|task_time|hccl)(_\d+)*)$")


def group(kinds: Mapping[str, str], folder_name: str = "") -> tuple[dict[str, list[str]], list[str]]:
    """The paths of each process, by its root folder or, for a file that stands alone, by that file; and the rest."""
    roots: dict[str, list[str]] = defaultdict(list)
    logged = {posixpath.dirname(path) for path, kind in kinds.items() if kind in ("horizon_log", "horizon_csv")}
    for path, kind in kinds.items():
        if kind == "horizon_console" and posixpath.dirname(path) not in logged:  # else it may be of the same run
            roots[path].append(path)
        elif kind != UNKNOWN:
            roots[_root(path, kind, folder_name)].append(path)
    _join_framework_roots(roots, kinds)
    for root, paths in list(roots.items()):
        for path in _rivals([p for p in paths if posixpath.dirname(p) == root], kinds):
            roots[path] = [p for p in (path, path + "-wal") if p in paths]
            paths[:] = [p for p in paths if p not in roots[path]]
    found = {root: paths for root, paths in roots.items() if _is_process(kinds[path] for path in paths)}
    claimed = {path for paths in found.values() for path in paths}
    strays: list[str] = []
    for path in kinds:
        if path not in claimed:
            owner = next((folder for folder in _ancestors(path) if folder in found), None)
            (strays if owner is None else found[owner]).append(path)
    return found, strays


def natural(path: str) -> list[str]:
    """A sort key that puts `slice_2` before `slice_10`."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def _root(path: str, kind: str, folder_name: str) -> str:
    if FORM_OF.get(kind) == "operator":
        if match := _OPERATOR_ROOT.match(path):
            return match[0]
        if folder_name.startswith("OPPROF_"):
            return ""
        if match := _OPERATOR_LAUNCH.search(path):
            return path[: match.start()]
    folder = posixpath.dirname(path)
    # The collector puts no export straight into `device_0/`, so a folder of that name with one is the user's.
    is_users = _SIDE_FOLDER.search(folder) and kind not in SIDE_KINDS and FORM_OF.get(kind) != "raw"
    if _INNER.search(folder) and not is_users:
        return _INNER.sub("", folder)
    return posixpath.dirname(folder) if kind in ("raw_slice", "raw_done") and folder.endswith("data") else folder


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
    """Files of one kind under different names, such as `rank-3.json` and `rank-4.json`, are different processes."""
    stems: dict[str, set[str]] = defaultdict(set)
    for path in loose:
        if FORM_OF.get(kinds[path]) in ("db", "text") and kinds[path] not in ("db_wal", "other_report"):
            stem = re.sub(r"(_slice_\d+)?(_\d{14,})?\.\w+(\.gz)?$", "", posixpath.basename(path))
            stems[kinds[path]].add("vendor" if _VENDOR_STEM.match(stem) else stem)
    return [path for path in loose if len(stems[kinds[path]]) > 1]


def _is_process(kinds: Iterable[str]) -> bool:
    """Data makes a process, and so do the files that a collection writes before it has any."""
    return any(kind in FORM_OF or kind in ("start_info", "host_start", "profiler_info") for kind in kinds)


def _ancestors(path: str) -> Iterable[str]:
    while path:
        path = posixpath.dirname(path)
        yield path
