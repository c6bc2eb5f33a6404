"""The traces of `torch.profiler`, which its Kineto library writes for GPUs and for some Ascend back ends."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from profetl.plugins import Deferred
from profetl.readers import Reader
from profetl.readers.kineto.merged import TraceLayout, parts_in

if TYPE_CHECKING:
    from profetl.inputs.candidate import Candidate

# A key of the header, or of the first events if a script has put those first.
_OWN_WORDS = re.compile(
    r'"(deviceproperties|distributedinfo|basetimenanoseconds|externalid|evidx)":'
    r'|"schemaversion":.*"traceevents":|"cat":"(kernel|cuda_runtime|user_annotation)"',
    re.DOTALL,
)


def _sniff(file: Candidate) -> str | None:
    is_trace = file.is_json and re.search(r'"(schemaversion|traceevents|ph|pg_config|totalglobalmem)":', file.words)
    return "kineto_trace" if is_trace and _OWN_WORDS.search(file.words) else None


def _guess(file: Candidate) -> str | None:
    """By its name alone, so that an empty or damaged trace is a failed card and not a stray file."""
    return "kineto_trace" if ".pt.trace.json" in file.path.rpartition("/")[2] else None


READER = Reader(
    name="kineto",
    patterns={"kineto_trace": None},
    sniff=_sniff,
    guess=_guess,
    suffixes=(".json",),
    split=parts_in,
    layout=TraceLayout(),
    read=Deferred("profetl.readers.kineto.reading:read"),
    describe=Deferred("profetl.readers.kineto.reading:describe"),
    order=60,
)
