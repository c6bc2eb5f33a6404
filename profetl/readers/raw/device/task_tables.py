"""A device's rows of `tasks` and `kernels`, and the `flows` from the calls that launched them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import NO_ROW, Column, Mask, dictionary_array, nullable, row_slices
from profetl.columns.asof import AsOfIndex
from profetl.columns.keys import pair
from profetl.diagnostics import Code
from profetl.readers.raw.device.collectives import Members
from profetl.readers.raw.device.naming import Naming, name_tasks
from profetl.readers.raw.device.tasks import Device, Tasks
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.dictionaries import NO_TEXT, Codes
from profetl.readers.raw.enums import CORE_OF_TASK, HARDWARE_TYPES, SUBTASK_TYPES
from profetl.readers.raw.host.calls import UNNAMED
from profetl.readers.raw.host.operators import Descriptions

UNDESCRIBED = Code(
    "raw.undescribed",
    "warning",
    "The device ran tasks that no host record describes for certain: they were launched before the profiler "
    "started, or the host's records are lost.",
    "They are kept with the hardware's task type, and those that compute are kernels with no name. Start the "
    "profiler before a graph is loaded or captured.",
)

BLOCKS = tagged(first=(16, "<u2"), second=(18, "<u2"), blocks=(20, "<u2"), ratio=(22, "<u2"))
_BLOCKS_TAG = 15
_CORE_OF_HARDWARE = CORE_OF_TASK | {
    **{name: name for name in ("AI_CORE", "AI_CPU", "MIX_AIC", "MIX_AIV")},
    "AIC": "AI_CORE",
    "AIV": "AI_VECTOR_CORE",
    "AIV_SQE": "AI_VECTOR_CORE",
    "AICPU_D": "AI_CPU",
}


@dataclass(frozen=True)
class Kernels:
    """What the metrics need to know of each task. A count is not positive where it is unknown."""

    is_kernel: Mask  # it has a row in `kernels`
    blocks: Column  # on its main kind of core
    mix_blocks: Column  # on the other kind


def add_tasks(device: Device, members: Members, *, is_lossy: bool) -> Kernels:
    """`members` are the tasks of collectives. `is_lossy` says that a record that describes a task may be lost."""
    tables, is_kept = _Tables(device, members, is_lossy), device.tasks.is_kept
    for part in row_slices(len(is_kept)):
        tables.add(part if is_kept[part].all() else np.flatnonzero(is_kept[part]) + part.start)
    return tables.kernels


class _Tables:
    def __init__(self, device: Device, members: Members, is_lossy: bool) -> None:
        self._device, self._prof, self._texts = device, device.prof, device.prof.texts
        self._host, self._launches = device.host, device.host.launches
        self._is_lossy = is_lossy
        self._communicates = np.zeros(len(device.tasks), np.bool_)
        self._communicates[members.task] = True
        self._member_name = np.full(len(device.tasks), NO_TEXT, np.int32)
        self._member_name[members.task] = members.name
        self.kernels = Kernels(np.zeros(len(device.tasks), np.bool_), *_blocks_chosen_on_device(device))

    def add(self, rows: Column | slice) -> None:
        texts, launches, file = self._texts, self._launches, self._device.log.file.path
        tasks, communicates = self._device.tasks.take(rows), self._communicates[rows]
        naming = name_tasks(self._device, tasks)
        launch = naming.launch
        task_type = self._task_types(tasks, launch)
        unnamed = np.count_nonzero(naming.computes & (naming.name == NO_TEXT))
        self._prof.report(UNNAMED("kernels have no name", file=file, count=int(unnamed)))

        # Of a task that the host does not describe, the hardware's type still says whether it is a kernel.
        hardware_core = np.full(len(tasks), NO_TEXT, np.int32)
        if len(undescribed := np.flatnonzero((launch == NO_ROW) & ~tasks.is_wrapper & ~communicates)):
            hardware_core[undescribed] = texts.translated(task_type[undescribed], _CORE_OF_HARDWARE)
            count = np.count_nonzero(task_type[undescribed] != texts.code("PLACE_HOLDER_SQE"))
            self._prof.report(UNDESCRIBED("tasks have no host record", file=file, count=int(count)))
        computes = naming.computes | (hardware_core != NO_TEXT)

        name = np.select(
            [computes, communicates, self._is_named_by_type(launch)],
            [naming.name, self._member_name[rows], task_type],
            default=NO_TEXT,
        )
        shared = {
            "id": tasks.id,
            "start_ns": tasks.start,
            "dur_ns": tasks.end - tasks.start,
            "stream": nullable(self._device.stream(rows)),
            "task_number": tasks.key if self._prof.chip.is_v6 else tasks.key & 0xFFFF,
            "context": nullable(tasks.context),
            "model": nullable(launches.model[launch]),
        }
        columns = {
            "name": texts.column(name),
            "task_type": texts.column(task_type),
            "task_batch": tasks.batch,
            "is_wrapper": tasks.is_wrapper,
            "is_replayed": tasks.is_replayed,
            "kernel_name": texts.column(launches.binary[launch]),
        }
        self._prof.card(self._device.folder).append("tasks", shared | columns | self._optional_columns(launch))
        # A collective has one flow, which stands for those of its tasks.
        self._add_flows(tasks, launches.call[launch], has_own_flow=computes | ~communicates)
        self._add_kernels(rows, shared, naming, hardware_core, computes)

    def _task_types(self, tasks: Tasks, launch: Column) -> Codes:
        """The host's type, or the hardware's where the host has none or only says that there are subtasks."""
        texts, task_type = self._texts, self._launches.type[launch]
        if len(untyped := np.flatnonzero((task_type == NO_TEXT) | (task_type == texts.code("FFTS_PLUS")))):
            number = tasks.type[untyped]
            of_task = texts.of_numbers(number, HARDWARE_TYPES[self._prof.chip.scheduler or ""])
            task_type[untyped] = np.where(tasks.context[untyped] >= 0, texts.of_numbers(number, SUBTASK_TYPES), of_task)
        return task_type

    def _is_named_by_type(self, launch: Column) -> Mask:
        """A task that neither computes nor communicates is named after its type, unless a lost record may name it."""
        if self._host.calls.is_incomplete and self._prof.host.file("hccl_info"):  # any task may be a collective's
            return np.zeros(len(launch), np.bool_)
        if self._is_lossy:
            return np.asarray(self._launches.type[launch] != NO_TEXT)
        return np.ones(len(launch), np.bool_)

    def _optional_columns(self, launch: Column) -> dict[str, pa.Array]:
        columns = {}
        if (copies := self._host.copies) is not None:
            columns["bytes"] = nullable(copies.bytes[launch])
            columns["direction"] = self._texts.column(copies.direction[launch])
        if (logical := self._host.logical_streams) is not None:
            extras = [f'{{"logical_stream":{number}}}' for number in logical.numbers]
            columns["extra"] = dictionary_array(logical.of_launch[launch], extras)
        return columns

    def _add_flows(self, tasks: Tasks, call: Column, has_own_flow: Mask) -> None:
        if self._prof.cards.wants("api_calls"):
            linked = (call != NO_ROW) & has_own_flow
            kind = dictionary_array(np.zeros(linked.sum(), np.int8), ["HostToDevice"])
            flows = {"from_id": self._host.calls.ids(call[linked]), "to_id": tasks.id[linked], "kind": kind}
            self._prof.cards.host.append("flows", flows)

    def _add_kernels(
        self,
        rows: Column | slice,
        shared: dict[str, Column | pa.Array],
        naming: Naming,
        hardware_core: Codes,
        computes: Mask,
    ) -> None:
        texts, operators = self._texts, self._host.operators
        described = operators.descriptions.take(naming.operator)
        core, op_type = self._cores_and_op_types(naming, described, hardware_core)
        is_other_work = texts.matches(core, "^(WRITE_BACK|INVALID|COMMUNICATION)$")
        is_kernel = computes & (~is_other_work | texts.matches(naming.name, "AivKernel$"))
        blocks, mix_blocks = self._blocks(rows, naming.launch, described)
        self.kernels.is_kernel[rows] = is_kernel
        self.kernels.blocks[rows], self.kernels.mix_blocks[rows] = blocks, mix_blocks

        columns = shared | {
            "name": texts.column(naming.name),
            "op_type": texts.column(op_type),
            "core_type": texts.column(core),
            "block_num": pa.array(blocks, mask=blocks <= 0),
            "mix_block_num": pa.array(mix_blocks, mask=blocks <= 0),
        }
        if (naming.operator != NO_ROW).any():
            for name, values in operators.tensor_texts.items():
                columns[name] = dictionary_array(described.tensors, values)
            columns["op_state"] = dictionary_array(described.is_static, ["dynamic", "static"])
            columns["hf32_eligible"] = pa.array(described.hf32 > 0, mask=described.hf32 < 0)
            columns["attributes"] = texts.column(described.attributes)
        self._prof.card(self._device.folder).append("kernels", pa.record_batch(columns).filter(is_kernel))

    def _cores_and_op_types(self, naming: Naming, described: Descriptions, hardware_core: Codes) -> tuple[Codes, Codes]:
        texts, launches, launch = self._texts, self._launches, naming.launch
        task_type, op_type = launches.type[launch], described.op_type
        core = np.where(hardware_core != NO_TEXT, hardware_core, described.core)
        core[(core == texts.code("COMMUNICATION")) & (task_type == texts.code("KERNEL_AICPU"))] = texts.code("AI_CPU")
        if self._prof.is_level0:
            return core, op_type
        # A bare kernel with no description has only its launch to go by.
        bare = np.flatnonzero(launches.is_bare[launch] & (naming.operator == NO_ROW) & (naming.name != NO_TEXT))
        core[bare], op_type[bare] = texts.translated(task_type[bare], CORE_OF_TASK), naming.name[bare]
        # The AI CPU and AI Core helpers of a collective are part of it, not kernels.
        is_helper = (launches.communication[launch] != NO_ROW) & texts.matches(task_type, "^KERNEL_AIC(PU|ORE)$")
        core[is_helper] = texts.code("COMMUNICATION")
        return core, op_type

    def _blocks(self, rows: Column | slice, launch: Column, described: Descriptions) -> tuple[Column, Column]:
        """The device's counts come first, then the launch's, and then the description's."""
        launches, chosen = self._launches, self.kernels
        is_in_launch = launches.blocks[launch] > 0
        blocks = np.where(is_in_launch, launches.blocks[launch], described.blocks)
        mix_blocks = np.maximum(blocks, 0) * np.where(is_in_launch, launches.ratio[launch], described.ratio)
        is_chosen = chosen.blocks[rows] >= 0
        blocks = np.where(is_chosen, chosen.blocks[rows], blocks)
        mix_blocks = np.where(is_chosen, chosen.mix_blocks[rows], mix_blocks)
        return blocks, mix_blocks


def _blocks_chosen_on_device(device: Device) -> tuple[Column, Column]:
    """Some kernels choose their block counts as they run, and the device logs them. The other tasks get -1."""
    prof, tasks = device.prof, device.tasks
    blocks, mix_blocks = np.full((2, len(tasks)), -1, np.int32)
    records = with_tag(prof, device.folder, _BLOCKS_TAG, BLOCKS)
    if len(records["ticks"]) and len(tasks):
        time = prof.clocks(device.folder).device.ns(records["ticks"])
        record = AsOfIndex(prof.packing.key(records["first"], records["second"]), time).before(tasks.key, tasks.end)
        # The record precedes its task, so it must follow the id's previous run.
        ids = pair(tasks.context, tasks.key)
        previous_run = AsOfIndex(ids, tasks.end).before(ids, tasks.start - 1)
        is_own = (record != NO_ROW) & ((previous_run == NO_ROW) | (time[record] > tasks.end[previous_run]))
        blocks[is_own] = records["blocks"][record[is_own]]
        mix_blocks[is_own] = blocks[is_own] * records["ratio"][record[is_own]]
    return blocks, mix_blocks
