"""Which files of a folder profetl may replace or delete: those that it wrote, and no other.

It writes down each path before it puts a file there, in a dataset's manifest or in an export's record. Files are
replaced and deleted one by one and never by the folder, so a disk and a bucket behave alike. Release 0.1 kept no such
list, so its files are recognised by their names and first bytes.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from profetl.diagnostics import Diagnostics
from profetl.errors import UsageError
from profetl.inputs.candidate import Candidate
from profetl.storage.listing import Entry, list_files
from profetl.storage.location import Location, at_once

# The tables and the notes have random names, which nobody else uses.
DATASET_FILE = re.compile(
    r"parquet/\w+/part-\d{5,}-[0-9a-f]{12}\.parquet|\.summaries/\.?[0-9a-f]{12}\.msgpack\.zst(\.\w+\.tmp)?"
)

_BEGINNINGS = re.compile(
    rb'\{"displayTimeUnit":"ns","metadata":\{"origin_ns":"'  # a Chrome trace
    rb'|\{\n "parts": \[\n  \{\n   "file": '  # the index of a trace's parts
    rb"|\n.{1,2}P\x01\xe2\x03.{1,2}\x08.{1,10}\x12"  # a Perfetto trace that begins with a named track
    rb"|SQLite format 3\0\x40\0.{42}\0\0\0\x01"  # profile.sqlite, by its page size and user_version
    rb"|<!doctype html>.{,2000} profetl report</title>"
    rb'|\{"rank_id": \d+(\}|, "(cann_version|config|torch_npu_version)")',  # profiler_info_N.json, as we order it
    re.DOTALL,
)
_REPORTS = (
    "api_statistic|communication|communication_matrix|communication_statistic|fusion_op|kernel_details|l2_cache"
    "|memory_record|msprof|npu_mem|npu_module_mem|op_statistic|op_summary|operator_details|operator_memory|prof_rule"
    "|step_trace|step_trace_time|task_time|trace_view|analysis|ascend_pytorch_profiler|profiler_info|profiler_metadata"
    "|cluster_analysis|cluster_communication|cluster_communication_matrix|cluster_step_trace_time|communication_group"
)
_INSIGHT_FILE = re.compile(
    r"insight(-db)?/([^/]+/)?("
    rf"(rank\d+_ascend_pt|PROF_rank\d+|cluster_analysis_output)/(\w+/)?(({_REPORTS})(_\d+)*\.(csv|json|db)|info\.json\.\d+)"
    r"|OPPROF_.*/visualize_data\.bin)"
)


def files_in(folder: Location, names: Iterable[str]) -> dict[str, Entry]:
    """The files that have these names or lie below them, by their path in `folder`."""

    def below(name: str) -> list[Entry]:
        with suppress(FileNotFoundError, NotADirectoryError):
            entries = list_files(folder / name, Diagnostics(), lambda _: False)
            return [entry._replace(path=f"{name}/{entry.path}".rstrip("/")) for entry in entries]
        return []

    return {
        entry.path: entry for entries in at_once(below, sorted(filter(is_plain_path, set(names)))) for entry in entries
    }


def is_plain_path(path: str) -> bool:
    """A list of files may have been edited, and must not lead out of its folder."""
    return not {"", ".", ".."} & set(path.split("/"))


def top_names(paths: Iterable[str]) -> list[str]:
    return sorted({path.partition("/")[0] for path in paths})


def begins_like_ours(folder: Location, file: Entry) -> bool:
    return bool(_BEGINNINGS.match(Candidate(folder / file.path, file.size).head))


def has_output_name(path: str) -> bool:
    """For a path at or below an output that is known to be ours: whether release 0.1 wrote such a file."""
    return "/" not in path or bool(_INSIGHT_FILE.fullmatch(path))


def recognised(folder: Location, files: Collection[Entry]) -> set[str]:
    """Those that profetl wrote, by their looks. A folder for Insight is told by its `profiler_info` files."""
    named = [file for file in files if has_output_name(file.path)]
    telling = [file for file in named if "/" not in file.path or "/profiler_info_" in file.path]
    verdicts = at_once(lambda file: begins_like_ours(folder, file), telling)
    foreign = top_names(file.path for file, is_ours in zip(telling, verdicts, strict=True) if not is_ours)
    ours = set(top_names(file.path for file in telling)) - set(foreign)
    return {file.path for file in named if file.path.partition("/")[0] in ours}


def check_way(folder: Location, paths: Collection[str], ours: Collection[str], present: Collection[str]) -> None:
    """Refuse if putting files at `paths` would cost anything but `ours`. `present` are the files that are there."""
    parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents} - {"."}
    blocked = {path for path in (*paths, *parents) if path in present and (path not in ours or path in parents)}
    if root := folder.local:  # a listing shows no folder, and no link that leads nowhere
        blocked |= {path for path in paths if path not in present and os.path.lexists(root / path)}
        blocked |= {path for path in parents if os.path.lexists(root / path) and not (root / path).is_dir()}
    if blocked:
        more = f" (and {len(blocked) - 1:,} more)" if len(blocked) > 1 else ""
        raise UsageError(
            f"{folder / min(blocked)}{more}: this is in the way of an output, and profetl did not write it."
            " Move it, or choose another output."
        )


def delete(folder: Location, paths: Collection[str]) -> None:
    """These files, and the folders that they leave empty."""
    at_once(lambda path: (folder / path).unlink(), paths)
    if root := folder.local:
        for parent in sorted({parent for path in paths for parent in PurePosixPath(path).parents[:-1]}, reverse=True):
            with suppress(OSError):
                (root / parent).rmdir()
