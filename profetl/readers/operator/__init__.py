"""`msprof op` folders, from a board or from the simulator.

A folder holds much of its data twice: as files, and as blocks of `visualize_data.bin`. Each part is taken from the
files, and from a block only where they are absent or damaged.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from profetl.inputs.forms import Layout
from profetl.plugins import Deferred
from profetl.readers import Reader, ascend_layout

if TYPE_CHECKING:
    from profetl.inputs.candidate import Candidate
    from profetl.inputs.process import Process

_METRIC_REPORTS = "PipeUtilization|ArithmeticUtilization|L2Cache|Memory(L0|UB)?|ResourceConflictRatio"
_HEADERS = {
    "operator_info": ("opname", "optype", "taskduration", "block"),
    "operator_csv": ("block_id", "sub_block_id"),
    "instr_exe": ("instr", "pipe", "call_count"),
    "code_exe": ("code", "call_count"),
}
_ROOT = re.compile(r"^(.*/)?OPPROF_[^/]*(?=/)")
# What lies below the root, such as `device0/Add/3/simulator/core0.veccore0/trace.json`.
_LAUNCH = re.compile(r"(^|/)(device\d+/([^/]+/\d+/)?|[^/]+/\d+/)(simulator/(core[^/]+/)?)?[^/]+$")


class _OperatorLayout(Layout):
    """A process is an `OPPROF_*` folder. If that was renamed, the launches' folders show where it begins."""

    folder_names = ("OPPROF_*",)

    def group(self, kinds: Mapping[str, str], folder_name: str) -> dict[str, list[str]]:
        roots = defaultdict(list)
        for path, kind in kinds.items():
            if match := _ROOT.match(path):
                root = match[0]
            elif folder_name.startswith("OPPROF_"):
                root = ""
            elif match := _LAUNCH.search(path):
                root = path[: match.start()]
            else:
                root = ascend_layout.root_of(path, kind)
            roots[root].append(path)
        return roots

    def devices(self, process: Process) -> set[int]:
        return ascend_layout.devices_in_paths(process)


def _sniff(file: Candidate) -> str | None:
    if file.is_json and '"profilingtype":"op"' in file.words:
        return "simulator_trace"
    return file.kind_by_header(_HEADERS)


READER = Reader(
    name="operator",
    patterns={
        "operator_info": r"OpBasicInfo(_\d+)?\.csv",
        "operator_csv": rf"({_METRIC_REPORTS})(_\d+)?\.csv",
        "instr_exe": r"[^/]*_instr_exe[^/]*\.csv",
        "code_exe": r"[^/]*_code_exe[^/]*\.csv",
        "visualize_data": r"visualize_data(_\d+)?\.bin",
        "simulator_trace": r"(OPPROF_[^/]*|simulator|core\d+\.\w+)/trace\.json",
    },
    sniff=_sniff,
    layout=_OperatorLayout(),
    read=Deferred("profetl.readers.operator.reading:read"),
    subject="single_operator",
    order=40,  # after the text reader, whose `op_summary` has all the words of `operator_info`
)
