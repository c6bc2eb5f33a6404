"""The phases of an MC2 operator, which computes and communicates in numbered rounds that the vendor calls turns."""

import numpy as np

from profetl.columns.arrays import dictionary_array
from profetl.readers.raw.device.aicpu_collectives import OLD_TASK, records_of, typed
from profetl.readers.raw.device.spans import OTHER_RECORDS
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import host_layout
from profetl.readers.raw.samples.sampler import UNKNOWN_SAMPLE

COMMUNICATING = typed(4, edges=(24, ("<i8", 7)), ids=(92, ("<u2", 2)), turn=(98, "u1"))
COMPUTING = typed(5, edges=(24, ("<i8", 3)), ids=(60, ("<u2", 2)), turn=(66, "u1"))
_ANY_TYPE = host_layout(256, type=(4, "<u4"))
_MODEL_POINT, _KNOWN_TYPES = 2, (0, 1, 2, 3, 4, 5, 6, 10, 11, 12, 13)
_PHASES = ("StartServer", "TaskWaitRequest", "TaskOrchestration", "TaskLaunch", "TaskExecute", "Finalize")
# The seven times had other meanings until March 2025. Only the old records of tasks, which ended with them, show it.
_OLD_PHASES = ("WaitNotify", "KfcAlgExe", "SendTask", "WaitActive", "Active", "WaitExeEnd")


def read_phases(prof: ProfDirectory, folder: Folder) -> None:
    file = folder.file("aicpu")
    types = file.gather(_ANY_TYPE)["type"]
    prof.report(OTHER_RECORDS("model points are not read", file=file.path, count=(types == _MODEL_POINT).sum()))
    unknown = np.count_nonzero(~np.isin(types, _KNOWN_TYPES))
    prof.report(UNKNOWN_SAMPLE("records of unknown types are not read", file=file.path, count=int(unknown)))
    if not prof.cards.wants("events"):
        return
    clock = prof.clocks(folder).device
    communicating = _OLD_PHASES if OLD_TASK.only_type in types else _PHASES
    for form, phases in ((COMMUNICATING, communicating), (COMPUTING, ("WaitCompute", "Compute"))):
        records = records_of(folder, form)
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
