"""Horizon / D-Robotics `hrt_model_exec perf`. Its files hold averages and no timestamps, so they give no timeline."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from profetl.inputs.forms import Layout
from profetl.plugins import Deferred
from profetl.readers import Reader

if TYPE_CHECKING:
    from profetl.inputs.candidate import Candidate


class _HorizonLayout(Layout):
    """A folder's log and CSV are one process. A saved console joins them, as it may be of the same run."""

    def group(self, kinds: Mapping[str, str], folder_name: str) -> dict[str, list[str]]:
        logged = {posixpath.dirname(path) for path, kind in kinds.items() if kind != "horizon_console"}
        roots = defaultdict(list)
        for path in kinds:
            folder = posixpath.dirname(path)
            roots[folder if folder in logged else path].append(path)
        return roots


def _sniff(file: Candidate) -> str | None:
    if re.search(r'"(perf_result|running_condition|model_latency|chip_latency)":', file.words):
        return "horizon_log"
    if re.search(r'(?m)^"?running_condition"?[,;]*$', file.words):
        return "horizon_csv"
    if re.search("hrt_model_execperf.*--model_file|loadmodeltoddr|threadaverage:|frametotallylatency", file.words):
        return "horizon_console"
    if file.path.endswith("/profiler.log") and re.match(rb"\s*(\{\s*(\"[a-z_]*)?(\0|$)|ucp_v|\0|$)", file.head):
        return "horizon_log"  # cut off or zeroed before its first key
    return None


READER = Reader(
    name="horizon",
    patterns={"horizon_csv": r"profiler\.csv", "horizon_log": None, "horizon_console": None},
    sniff=_sniff,
    layout=_HorizonLayout(),
    read=Deferred("profetl.readers.horizon.reading:read"),
    subject="benchmark",
    order=50,
)
