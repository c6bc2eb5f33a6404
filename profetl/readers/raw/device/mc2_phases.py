"""The phases of an MC2 operator, which computes and communicates in numbered rounds that the vendor calls turns."""

import numpy as np

from profetl.columns.arrays import dictionary_array
from profetl.readers.raw.device.aicpu_collectives import of_type
from profetl.readers.raw.device.spans import OTHER_RECORDS
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import host_layout

COMMUNICATING = host_layout(256, type=(4, "<u4"), edges=(24, ("<i8", 7)), ids=(92, ("<u2", 2)), turn=(98, "u1"))
COMPUTING = host_layout(256, type=(4, "<u4"), edges=(24, ("<i8", 3)), ids=(60, ("<u2", 2)), turn=(66, "u1"))
_MODEL_POINT = 2
_PHASES = (
    (
        4,
        COMMUNICATING,
        ("StartServer", "TaskWaitRequest", "TaskOrchestration", "TaskLaunch", "TaskExecute", "Finalize"),
    ),
    (5, COMPUTING, ("WaitCompute", "Compute")),
)


def read_phases(prof: ProfDirectory, folder: Folder) -> None:
    points = len(of_type(folder, COMPUTING, _MODEL_POINT))
    prof.report(OTHER_RECORDS("model points are not read", file=folder.file("aicpu").path, count=points))
    if not prof.cards.wants("events"):
        return
    clock = prof.clocks(folder).device
    for number, form, phases in _PHASES:
        records = of_type(folder, form, number)
        edges, is_timed = clock.ns(records["edges"]), clock.is_plausible(records["edges"])
        row, phase = np.nonzero(is_timed[:, :-1] & is_timed[:, 1:])
        streams, lane = np.unique(prof.packing.unpack(*records["ids"].T)[0][row], return_inverse=True)
        names = [f"{name} {turn}" for turn in range(256) for name in phases]
        columns = {
            "start_ns": edges[row, phase],
            "dur_ns": np.maximum(edges[row, phase + 1] - edges[row, phase], 0),
            "layer": "Ascend Hardware",
            "lane": dictionary_array(lane, ["MC2" if prof.chip.is_v6 else f"Stream {stream}" for stream in streams]),
            "name": dictionary_array(records["turn"][row].astype(np.int32) * len(phases) + phase, names),
        }
        prof.card(folder).append("events", columns)
