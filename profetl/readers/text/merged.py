"""A trace into which the traces of several ranks were merged. Its layers' names and pids tell the ranks apart:

    name                pid             written by
    Python_3            4300            the vendor's merge_profiling_timeline
    rank 3: Python      4300            scripts, in several spellings
    Python              [TP03] 4300     the mergers of SGLang's community
    Python              4300            plain concatenation. Every layer's pid holds that of its process

Discovery uses this module, so it imports no NumPy or Arrow.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from profetl.ascend import traces
from profetl.ascend.ids import LayerPid
from profetl.formats.json.search import objects_near

if TYPE_CHECKING:
    from profetl.inputs.candidate import Candidate

Layers = Iterable[tuple[str, str]]  # pid and name

SHARED = "+"  # joins the names of ranks that cannot be told apart
_ASCEND_LAYERS = {traces.HARDWARE, traces.CANN, traces.OVERLAP, *traces.COMMUNICATION_LAYERS, *traces.FRAMEWORK_LAYERS}
_TAGGED_NAMES = (
    re.compile(r"\[?rank[ _-]?(?P<rank>\d{1,7})\]?[ :_|/-]+(?P<name>.+)", re.IGNORECASE),
    re.compile(r"(?P<name>.+?)[ _-]+[(\[]?rank[ _-]?(?P<rank>\d{1,7})[)\]]?", re.IGNORECASE),
    re.compile(r"(?P<name>.+)_(?P<rank>\d{1,7})"),
)
_TAGGED_PID = re.compile(r"\[(?P<tag>[^\]]{1,64})\] (?P<pid>.*)")
_OF_ONE_RANK = re.compile(
    r"/(ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|timeline)/[^/]*$"
    r"|/(trace_view|msprof|msprof_tx|step_trace|task_time|hccl)(_slice)?(_\d+)*\.[^/]*$"
    r"|/(?![^/]*merge)[^/]*(rank|TP)[_-]?\d+[^/]*$"
)


def split(file: Candidate) -> list[str]:
    """Layers may be named anywhere in a trace, so all of it is searched, unless its name or folder is one rank's."""
    if _OF_ONE_RANK.search(f"/{file.path}") or not re.search('"ph":|"traceevents":', file.words):
        return []
    return list(ranks_in(named_layers(file.blocks())))


def named_layers(blocks: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Found without parsing the other events. One that lies near the end of a block comes twice."""
    for event in objects_near(b'"process_name"', blocks):
        with suppress(LookupError, TypeError):
            if event["name"] == "process_name":
                yield str(event["pid"]).removesuffix(".0"), str(event["args"]["name"])


def ranks_in(layers: Layers) -> dict[str, set[str]]:
    """The pids of each rank, by its name: `3`, `TP03` or `pid4300`. Empty if the trace was not merged."""
    layers = list(dict.fromkeys(layers))
    if not any(plain_name(name) in _ASCEND_LAYERS for _, name in layers):
        return {}
    tags = [_tag(pid, name) for pid, name in layers]
    if not all(tags):
        tags = [_process(pid, name) for pid, name in layers]
        on_devices = {tag for tag, (_, name) in zip(tags, layers, strict=True) if name == traces.HARDWARE}
        if len(on_devices) < 2 or not on_devices.issuperset(tags) or not all(tags):
            return {}
    pids = defaultdict(set)
    for tag, (pid, _) in zip(tags, layers, strict=True):
        pids[tag].add(pid)
    # Processes on two hosts may have the same pid, and the tools do not change it.
    ranks: dict[str, set[str]] = {}
    for tag, own in pids.items():
        twins = [other for other in ranks if ranks[other] & own]
        ranks[SHARED.join([*twins, tag])] = own.union(*map(ranks.pop, twins))
    return ranks


def rank_number(name: str) -> int | None:
    """A tensor-parallel position is the rank where it is the only one."""
    found = re.fullmatch(r"(?:TP|rank ?)?(\d{1,7})", name, re.IGNORECASE)
    return int(found[1]) if found else None


def plain_name(name: str) -> str:
    return found["name"] if (found := _tagged(name)) else name


def plain_pid(pid: str) -> str:
    return found["pid"] if (found := _TAGGED_PID.fullmatch(pid)) else pid


def _tagged(name: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(name) for pattern in _TAGGED_NAMES)), None)


def _tag(pid: str, name: str) -> str:
    if found := _TAGGED_PID.fullmatch(pid):
        return found["tag"]
    return str(int(found["rank"])) if (found := _tagged(name)) else ""


def _process(pid: str, name: str) -> str:
    """A framework's layer has the plain pid, and the others a packed one."""
    if not re.fullmatch(r"[0-9]{1,18}", pid):
        return ""
    process = int(pid) if name == "Python" else LayerPid.unpack(int(pid)).process
    return f"pid{process}" if process else ""
