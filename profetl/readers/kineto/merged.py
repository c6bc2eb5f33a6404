"""Which processes a trace holds, if a script has merged several ranks into it.

SGLang's merger puts a label before every pid, as in `[TP01-PP00] 4100`, and the labels are the parts' names. In a plain
concatenation each host process is a part, named like `pid4100`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from profetl.formats.json.search import objects_near, overlapping
from profetl.inputs.forms import Layout

if TYPE_CHECKING:
    from profetl.inputs.candidate import Candidate

LABEL = r"\[((?:[TDPE]P\d{1,6}-?)+|Unknown)\] "
HOST_PREFIX = "pid"

_LABELLED_PID = re.compile(rf'"pid"\s*:\s*"{LABEL}'.encode())
# The profiler writes several keys on an indented line, which no JSON library does.
_AS_THE_PROFILER_WRITES = re.compile(rb'\n +"\w+": [^\n]*, "\w+": ')
_MERGED_NAME = re.compile(r"(.*/|)merged-([^/]+)\.trace\.json(?:\.\w+)?")


def parts_in(file: Candidate) -> list[str]:
    """Only a trace that a script has written is read through for this."""
    if _LABELLED_PID.search(file.head):
        texts = overlapping(file.blocks())
        found = (label for text in texts for label in dict.fromkeys(_LABELLED_PID.findall(text)))
        return [label.decode() for label in dict.fromkeys(found)]
    if _AS_THE_PROFILER_WRITES.search(file.head):
        return []
    hosts = dict.fromkeys(_host_pids(file))
    return [HOST_PREFIX + pid for pid in hosts] if len(hosts) > 1 else []


def _host_pids(file: Candidate) -> Iterator[str]:
    """The pid of each event like `{"pid": 4100, "args": {"labels": "CPU"}}`."""
    for event in objects_near(b'"labels"', file.blocks()):
        with suppress(LookupError, TypeError):
            if "CPU" in event["args"]["labels"] and isinstance(event["pid"], str):
                yield event["pid"]


class TraceLayout(Layout):
    def group(self, kinds: Mapping[str, str], folder_name: str) -> dict[str, list[str]]:
        """SGLang leaves the ranks' own traces beside the merged one, which then only repeats them."""

        def is_duplicate(path: str) -> bool:
            merged = _MERGED_NAME.fullmatch(path)
            return merged is not None and any(other.startswith(f"{merged[1]}{merged[2]}-TP-") for other in kinds)

        return {path: [path] for path in kinds if not is_duplicate(path)}
