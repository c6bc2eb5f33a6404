"""A device's `tasks`, `kernels` and launch `flows`."""

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import Column, Mask, Positions, batches, dictionary_array, nullable
from profetl.columns.asof import AsOfIndex
from profetl.columns.keys import pair, repeats
from profetl.diagnostics import Code
from profetl.readers.raw.device.matching import match
from profetl.readers.raw.device.spans import Spans
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.enums import CORE_OF_TASK, HARDWARE_TYPES, SUBTASK_TYPES
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.host.calls import BEFORE_COLLECTION, UNNAMED
from profetl.readers.raw.host.launches import Launches
from profetl.readers.raw.record_file import Fields, taken
from profetl.readers.raw.task_ids import task_key

UNDESCRIBED = Code(
    "raw.undescribed",
    "warning",
    "The device ran tasks that no host record describes for certain: they were launched before the profiler "
    "started, or the host's records are lost.",
    "They are kept with the hardware's task type, and those that compute are kernels with no name. Start the "
    "profiler before a graph is loaded or captured.",
)

BLOCKS = tagged(first=(16, "<u2"), second=(18, "<u2"), blocks=(20, "<u2"), ratio=(22, "<u2"))
_CORE_OF_HARDWARE = CORE_OF_TASK | {
    **{name: name for name in ("AI_CORE", "AI_CPU", "MIX_AIC", "MIX_AIV")},
    "AIC": "AI_CORE",
    "AIV": "AI_VECTOR_CORE",
    "AIV_SQE": "AI_VECTOR_CORE",
    "AICPU_D": "AI_CPU",
}


class Tasks:
    """The spans with their launches. `table` has a row for each task, in order of start; its texts are codes."""

    def __init__(self, launches: Launches, folder: Folder, spans: Spans) -> None:
        self.prof, self.launches, self.folder, self.spans = launches.prof, launches, folder, spans
        table = self.table = spans.table
        table["launch"], table["batch"] = match(launches, folder, spans)
        table["replay"], runs = repeats(table["launch"], table["context"])
        table["is_replayed"] = (runs > 1) & (table["launch"] >= 0)
        table["is_wrapper"] = self._wrappers()
        table["id"] = np.zeros(len(spans), np.int64)

        clocks = self.prof.clocks(folder)
        table["is_kept"] = (table["end"] >= (clocks.start_ns or 0)) | spans.is_unstamped | (not clocks.is_anchored)
        kept = int(table["is_kept"].sum())
        self.prof.report(BEFORE_COLLECTION("tasks are left out", file=spans.file.path, count=len(spans) - kept))
        table["id"][table["is_kept"]] = self.prof.cards.new_ids("tasks", kept)
        for name in ("name", "blocks", "mix_blocks"):
            table[name] = np.full(len(spans), -1, np.int32)
        for name in ("is_kernel", "communicates"):
            table[name] = np.zeros(len(spans), np.bool_)
        self._read_block_counts()

    def __getitem__(self, name: str) -> Column:
        return self.table[name]

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def is_lossy(self) -> bool:
        """Whether any record that describes tasks may be lost."""
        kinds = (
            *self.prof.host.kinds.values(),
            *map(self.folder.file, ("aicpu", "ts_track", self.prof.chip.log_kind)),
        )
        return (
            self.launches.is_incomplete or not self.prof.texts.type_names or any(kind.is_incomplete for kind in kinds)
        )

    def stream(self, rows: Column | slice) -> Column:
        if not self.prof.chip.is_v6:
            return (self["key"][rows] >> 16).astype(np.int32)
        launch = self["launch"][rows]
        return np.where(launch >= 0, self.launches["stream"][launch], np.int32(-1))

    def operator_names(self, rows: Column) -> Column:
        return self._described(taken(self.table, rows))[2]

    def add(self) -> None:
        """Add the rows. A name that is already in `table` stands, and so does `communicates`."""
        for part in batches(len(self)):
            rows = part if self["is_kept"][part].all() else np.flatnonzero(self["is_kept"][part]) + part.start
            self._add(rows, taken(self.table, rows))

    def _wrappers(self) -> Mask:
        """The outer spans of tasks that have subtasks, by the word of either side."""
        is_outer = self["context"] < 0
        is_wrapper = self.launches["has_subtasks"][self["launch"]] & is_outer
        if not is_outer.all():
            outer, inner = np.flatnonzero(is_outer), np.flatnonzero(~is_outer)
            found, _ = AsOfIndex(self["key"][outer], self["start"][outer]).around(
                self["key"][inner], self["start"][inner]
            )
            outer, inner = outer[found[found >= 0]], inner[found >= 0]
            is_wrapper[outer[self["end"][outer] >= self["start"][inner]]] = True
        return is_wrapper

    def _read_block_counts(self) -> None:
        """Some kernels choose their block count as they run."""
        prof, counts = self.prof, with_tag(self.prof, self.folder, 15, BLOCKS)
        if len(counts["ticks"]) and len(self):
            key = task_key(*prof.unpack(counts["first"], counts["second"]), prof.chip)
            time = prof.clocks(self.folder).device.ns(counts["ticks"])
            before, _ = AsOfIndex(key, time).around(self["key"], self["end"])
            # The record precedes its task, so it must follow the id's previous run.
            previous, _ = AsOfIndex(pair(self["context"], self["key"]), self["end"]).around(
                pair(self["context"], self["key"]), self["start"] - 1
            )
            is_its = (before >= 0) & ((previous < 0) | (time[before] > self["end"][previous]))
            self["blocks"][is_its] = counts["blocks"][before[is_its]]
            self["mix_blocks"][is_its] = self["blocks"][is_its] * counts["ratio"][before[is_its]]

    def _add(self, rows: Column | slice, tasks: Fields) -> None:
        prof, launches, texts = self.prof, self.launches, self.prof.texts
        launch, op, name, computes = self._described(tasks)
        is_known = launch >= 0
        task_type = launches["type"][launch]
        core = np.full(len(launch), -1, np.int32)
        if len(untyped := np.flatnonzero((task_type < 0) | (task_type == texts.code("FFTS_PLUS")))):
            task_type[untyped] = self._hardware_types(tasks["type"][untyped], tasks["context"][untyped] >= 0)
        if len(unknown := np.flatnonzero(~is_known & ~tasks["is_wrapper"] & ~tasks["communicates"])):
            core[unknown] = texts.translated(task_type[unknown], _CORE_OF_HARDWARE)
            count = int((task_type[unknown] != texts.code("PLACE_HOLDER_SQE")).sum())
            prof.report(UNDESCRIBED("tasks have no host record", file=self.spans.file.path, count=count))
        prof.report(
            UNNAMED("kernels have no name", file=self.spans.file.path, count=int((computes & (name < 0)).sum()))
        )
        computes |= core >= 0

        self["name"][rows] = np.where(computes, name, tasks["name"])
        # A type is no stand-in for a name that was lost.
        is_plain = ~computes & ~tasks["communicates"] & ((launches["type"][launch] >= 0) | (not self.is_lossy))
        if launches.calls.is_incomplete and prof.host.file("hccl_info"):
            is_plain[:] = False
        task_number = tasks["key"] if prof.chip.is_v6 else tasks["key"] & 0xFFFF
        shared = {
            "id": tasks["id"],
            "start_ns": tasks["start"],
            "dur_ns": tasks["end"] - tasks["start"],
            "stream": nullable(self.stream(rows)),
            "task_number": task_number,
            "context": nullable(tasks["context"]),
            "model": nullable(launches["model"][launch]),
        }
        columns = {
            "name": texts.column(np.where(is_plain & (self["name"][rows] < 0), task_type, self["name"][rows])),
            "task_type": texts.column(task_type),
            "task_batch": tasks["batch"],
            "is_wrapper": tasks["is_wrapper"],
            "is_replayed": tasks["is_replayed"],
            "kernel_name": texts.column(launches["binary"][launch]),
        }
        if "bytes" in launches.table:
            columns |= {"bytes": nullable(launches["bytes"][launch])}
            columns |= {"direction": texts.column(launches["direction"][launch])}
        if "logical" in launches.table:
            extras = [f'{{"logical_stream":{number}}}' for number in launches.logical_streams]
            columns |= {"extra": dictionary_array(launches["logical"][launch], extras)}
        prof.card(self.folder).append("tasks", shared | columns)

        call = launches["call"][launch]
        linked = (call >= 0) & (computes | ~tasks["communicates"])
        if prof.cards.wants("api_calls"):
            flows = {"from_id": launches.calls.ids(call[linked]), "to_id": tasks["id"][linked]}
            prof.cards.host.append(
                "flows", flows | {"kind": dictionary_array(np.zeros(linked.sum(), np.int8), ["HostToDevice"])}
            )
        self._add_kernels(rows, shared, {"launch": launch, "op": op, "name": name, "core": core}, computes)

    def _described(self, tasks: Fields) -> tuple[Positions, Positions, Column, Mask]:
        """Each task's launch if that describes it, its operator, the operator's name, and whether it computes."""
        launches, operators, texts = self.launches, self.launches.operators, self.prof.texts
        launch = tasks["launch"].copy()
        op, name = launches["op"][launch], launches["name"][launch]
        computes = launches["computes"][launch] & ~tasks["is_wrapper"]
        launch[(tasks["context"] >= 0) & ~computes & (launches["communication"][launch] < 0)] = -1
        if len(inner := np.flatnonzero(computes & (tasks["context"] >= 0))):
            node = launches["node"][launch[inner]]
            is_listed, listed_name = operators.of_contexts(node, tasks["context"][inner])
            op[inner[is_listed]] = operators.named(node[is_listed], listed_name[is_listed])
            name[inner[is_listed]] = listed_name[is_listed]
            is_whole = (tasks["context"][inner] == 0) & (launches["type"][launch[inner]] != texts.code("FFTS_PLUS"))
            launch[inner[~is_listed & ~is_whole]] = -1
        launch[tasks["is_wrapper"] & launches["is_bare"][launch]] = -1  # as the vendor has it
        computes &= launch >= 0
        name = np.where(op >= 0, operators.table["name"][op], name)
        call = launches["communication"][launch]
        name = np.where(call >= 0, launches.calls.communication["name"][call], name)
        return launch, np.where(computes, op, -1), np.where(computes, name, -1), computes

    def _hardware_types(self, kind: Column, is_subtask: Mask) -> Column:
        texts = self.prof.texts
        outer = texts.of_numbers(kind, HARDWARE_TYPES[self.prof.chip.scheduler or ""])
        return np.where(is_subtask, texts.of_numbers(kind, SUBTASK_TYPES), outer)

    def _add_kernels(self, rows: Column | slice, shared: Fields, tasks: Fields, computes: Mask) -> None:
        launches, operators, texts = self.launches, self.launches.operators, self.prof.texts
        launch, op = tasks["launch"], taken(operators.table, tasks["op"])
        task_type, core = launches["type"][launch], np.maximum(tasks["core"], op["core"])
        if not self.prof.is_level0:
            bare = np.flatnonzero(launches["is_bare"][launch] & (tasks["op"] < 0) & (tasks["name"] >= 0))
            core[bare], op["op_type"][bare] = texts.translated(task_type[bare], CORE_OF_TASK), tasks["name"][bare]
        # The AI CPU and AI Core helpers of a collective are part of it, not kernels.
        in_collective = (launches["communication"][launch] >= 0) & (not self.prof.is_level0)
        is_helper = in_collective & texts.matches(task_type, "^KERNEL_AIC(PU|ORE)$")
        core[(core == texts.code("COMMUNICATION")) & (task_type == texts.code("KERNEL_AICPU"))] = texts.code("AI_CPU")
        core[is_helper] = texts.code("COMMUNICATION")
        is_left_out = texts.matches(core, "^(WRITE_BACK|INVALID|COMMUNICATION)$") & ~texts.matches(
            tasks["name"], "AivKernel$"
        )
        is_kernel = self["is_kernel"][rows] = computes & ~is_left_out

        is_stated = launches["blocks"][launch] > 0
        blocks = np.where(is_stated, launches["blocks"][launch], op["blocks"])
        mix_blocks = np.maximum(blocks, 0) * np.where(is_stated, launches["ratio"][launch], op["ratio"])
        is_chosen = self["blocks"][rows] >= 0
        blocks = self["blocks"][rows] = np.where(is_chosen, self["blocks"][rows], blocks)
        mix_blocks = self["mix_blocks"][rows] = np.where(is_chosen, self["mix_blocks"][rows], mix_blocks)

        columns = shared | {
            "name": texts.column(tasks["name"]),
            "op_type": texts.column(op["op_type"]),
            "core_type": texts.column(core),
            "block_num": pa.array(blocks, mask=blocks <= 0),
            "mix_block_num": pa.array(mix_blocks, mask=blocks <= 0),
        }
        if (tasks["op"] >= 0).any():
            columns |= {
                name: dictionary_array(op["tensors"], values) for name, values in operators.tensor_texts.items()
            }
            columns |= {
                "op_state": dictionary_array(op["is_static"], ["dynamic", "static"]),
                "hf32_eligible": pa.array(op["hf32"] > 0, mask=op["hf32"] < 0),
                "attributes": texts.column(op["attributes"]),
            }
        self.prof.card(self.folder).append("kernels", pa.record_batch(columns).filter(is_kernel))
