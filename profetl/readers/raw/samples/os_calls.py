"""Calls into the host's operating system: `host_syscall` from `perf trace`, and `host_pthreadcall` from ltrace."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import ints
from profetl.diagnostics import Code
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.samples.lines import DECIMAL, Lines, scaled

CALLS_PLACED = Code(
    "raw.os_calls_placed",
    "info",
    "The tools that trace system calls keep their own clocks. As in the vendor's export, the first call is taken to "
    "start with the collection, so all calls may be early by the time the tool took to start.",
    "Use their durations and order, and not their exact place beside other layers.",
)

SYSCALL = (
    rf"(?P<start>{DECIMAL}) \(\s*(?P<dur>{DECIMAL}) ms\):\s+(?:[^(]*?/(?P<tid>\d{{1,10}})\s+)?"
    r"(?:\.\.\. \[continued\]: )?(?P<name>\w+)\("
)
PTHREAD_CALL = (
    rf"\[pid\s+(?P<tid>\d{{1,10}})\]\s+(?P<start>{DECIMAL})\s+(?:\S+->|<\.\.\. )?(?P<name>\w+).*<(?P<dur>{DECIMAL})>$"
)


def read_syscalls(prof: ProfDirectory, folder: Folder) -> None:
    _read(prof, folder, "host_syscall", SYSCALL, digits_to_ns=6)


def read_pthread_calls(prof: ProfDirectory, folder: Folder) -> None:
    _read(prof, folder, "host_pthreadcall", PTHREAD_CALL, digits_to_ns=9)


def _read(prof: ProfDirectory, folder: Folder, kind: str, pattern: str, digits_to_ns: int) -> None:
    file = folder.file(kind)
    calls = Lines(file).matching(pattern)
    if not calls.num_rows:
        return
    start, began = scaled(calls["start"], digits_to_ns), prof.clocks(folder).start_ns
    is_placed = began is not None and not ints(calls["losses"])[0]
    prof.report(CALLS_PLACED("calls are placed from the start of the collection", file=file.path, count=is_placed))
    thread = pc.if_else(pc.equal(calls["tid"], ""), str(prof.pid), calls["tid"])
    columns = {
        "start_ns": pa.array(start - start[0] + (began or 0), mask=np.full(len(start), not is_placed)),
        "dur_ns": scaled(calls["dur"], digits_to_ns),
        "layer": "OS Runtime API",
        "lane": pc.binary_join_element_wise("Thread", thread, " "),
        "name": calls["name"],
    }
    prof.cards.host.append("events", columns)
