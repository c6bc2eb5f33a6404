"""Collectives that the AI CPU expands into tasks on the device, the communication half of MC2 operators among them.

The host launches one AI CPU kernel and never sees those tasks, so they have no launch. The AI CPU describes them in
`aicpu.data`, by id and time. A task joins the latest run of its group that had started when it ended, unless that run
was over by then:

    run  group  ran            task  group  ended  run
    0    tp     10 to 50       0     tp     30     0
    1    dp     20 to 60       1     dp     40     1
    2    tp     70 to 90       2     tp     65     none
                               3     tp     80     2

A task's group is in its own record, or else is that of its stream, which the host lists in `mc2_comm_info`.
"""

from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, lookup
from profetl.columns.keys import order_by, pair, repeats
from profetl.readers.raw.column_set import ColumnSet
from profetl.readers.raw.device.collectives import Collectives, Members, Runs, numbered
from profetl.readers.raw.device.naming import name_tasks
from profetl.readers.raw.device.tasks import Device
from profetl.readers.raw.dictionaries import NO_TEXT, Codes
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.host.communication import (
    OLD_OPERATOR_FIELDS,
    OPERATOR_FIELDS,
    TASK_FIELDS,
    operator_details,
    task_details,
)
from profetl.readers.raw.host.tracks import captures_of
from profetl.readers.raw.layouts import AMOUNT, RANK, Field, Layout, Records, Within, host_layout, layout
from profetl.readers.raw.record_file import IMPOSSIBLE
from profetl.readers.raw.task_ids import stream_of, task_key
from profetl.readers.raw.versions import fitting

STREAMS = host_layout(
    256, group=(24, "<u8"), size=(32, "<i4", RANK), rank=(36, "<i4", RANK), stream=(44, "<u4"),
    count=(48, "<u4", Within(0, 8)), workers=(52, ("<u4", 8)),
)  # fmt: skip
_TASK = layout(
    116, name=(0, "<u8"), group=(16, "<u8"), rank=(24, "<i4", RANK), peer=(28, "<i4", RANK), size=(32, "<i4", RANK),
    notify=(40, "<u8"), time=(48, "<i8"), estimate=(56, "<f8"), bytes=(80, "<i8", AMOUNT), task=(88, "<u4"),
    stream=(96, "<u2"), plane=(98, "<u2"), data_type=(101, "u1"), link=(102, "u1"), transport=(103, "u1"),
    rdma_type=(104, "u1"),
)  # fmt: skip


def typed(number: int, /, **fields: Field) -> Layout:
    """One of the types of record in `aicpu.data`."""
    return host_layout(256, type=(4, "<u4"), **fields).of_type(number)


OPERATORS = (
    typed(10, **OPERATOR_FIELDS, stream=(54, "<u2"), task=(56, "<u4")),
    typed(10, **OLD_OPERATOR_FIELDS, stream=(48, "<u2"), task=(50, "<u4")),
)
EDGE = typed(12, kernel=(24, ("<u2", 2)), task=(28, ("<u2", 2)), is_last=(32, "<u2"))
TASKS = typed(13, tasks=(24, (_TASK.dtype, 2)))
OLD_TASK = typed(6, **TASK_FIELDS, task=(140, "<u4"), stream=(144, "<u2"))  # until March 2025
_C_CORE = 20  # the hardware's type of a task that only an MC2 operator's main stream runs


def records_of(folder: Folder, form: Layout) -> Records:
    parts = [chunk.records for chunk in folder.file("aicpu").chunks(form)]
    return np.concatenate(parts, dtype=form.dtype) if parts else np.empty(0, form.dtype)


def _task_records(folder: Folder) -> Records:
    file, records = folder.file("aicpu"), records_of(folder, TASKS)["tasks"].reshape(-1)
    if not len(records):
        return records_of(folder, OLD_TASK)
    records = records[records["group"] != 0]  # the second half of a record may be empty
    is_possible = _TASK.is_possible(records)
    if count := int(np.count_nonzero(~is_possible)):
        file.report_loss(IMPOSSIBLE("communication tasks hold impossible values", file=file.path, count=count))
    return np.asarray(records[is_possible])


@dataclass
class _Streams(ColumnSet):
    """Streams that belong to a communication group."""

    stream: Column
    group: Column
    rank: Column
    size: Column

    def of(self, stream: Column) -> Ints:
        """The row of each stream, where the last row is a sentinel."""
        return KeyIndex(self.stream[:-1]).first(stream)


def with_expanded(device: Device, launched: Collectives) -> Collectives:
    """Add the AI CPU's tasks to the collective whose call launched its kernel; any other kernel is one itself."""
    if not device.prof.host.file("mc2_comm_info"):
        return launched
    tasks, launches = device.tasks, device.host.launches
    runs, members = _Expansion(device).collectives()
    masters = members.take(members.is_master)  # where they are known, they give the time, as for any collective
    runs.start[masters.run], runs.end[masters.run] = 2**62, 0
    np.minimum.at(runs.start, masters.run, tasks.start[masters.task])
    np.maximum.at(runs.end, masters.run, tasks.end[masters.task])

    outer_node = device.host.calls.outer_nodes(launches.node[runs.launch])
    by_node = KeyIndex(pair(launches.node[launched.runs.launch], launched.runs.replay))
    host_run = np.where(runs.flags >= 0, by_node.first(pair(outer_node, runs.replay)), NO_ROW)
    is_own = host_run == NO_ROW
    launched.runs.flags[host_run[~is_own]] = runs.flags[~is_own]  # only the device knows of a retry

    own = runs.take(is_own)
    launch, first = np.unique(own.launch, return_index=True)
    is_counted = own.end[first] >= (device.prof.clocks(device.folder).start_ns or 0)
    seq = numbered(device, own.group[first], own.name[first], launches.time[launch], is_counted)
    own.seq = seq[np.searchsorted(launch, own.launch)]
    final_run = np.where(is_own, len(launched.runs) + np.cumsum(is_own) - 1, host_run)
    members.run = final_run[members.run]
    return Collectives(Runs.concat([launched.runs, own]), Members.concat([launched.members, members]))


class _Expansion:
    def __init__(self, device: Device) -> None:
        self._device, self._prof, self._tasks = device, device.prof, device.tasks
        self._clock = device.prof.clocks(device.folder).device
        self._kernel_streams, self._task_streams = _streams(device.prof)
        tasks = device.tasks
        self._unlaunched = np.flatnonzero(~tasks.is_wrapper & (tasks.launch == NO_ROW)).astype(np.int32)
        self._unlaunched_by_id = AsOfIndex(tasks.key[self._unlaunched], tasks.start[self._unlaunched])
        self._kernels, self._names, self._groups = self._expanding_kernels()
        self._kernels_by_lane = AsOfIndex(self._lane(tasks.key[self._kernels]), tasks.start[self._kernels])

    def collectives(self) -> Collectives:
        """One run for each kernel, with no `seq` yet."""
        runs, first_tasks = self._runs()
        return Collectives(runs, self._members(runs, first_tasks))

    def _expanding_kernels(self) -> tuple[Ints, Codes, Column]:
        """The rows of the AI CPU kernels that expand a collective, their names, and their streams' groups."""
        device, texts = self._device, self._prof.texts
        rows = np.flatnonzero(device.host.launches.type[device.tasks.launch] == texts.code("KERNEL_AICPU"))
        name, listed = name_tasks(device, device.tasks.take(rows)).name, self._kernel_streams.of(device.stream(rows))
        is_communication = (listed != NO_ROW) | texts.matches(name, "AicpuKernel$")
        expands = is_communication & (name != NO_TEXT) & (name != texts.code("hcomAicpuInit"))
        return rows[expands], name[expands], self._kernel_streams.group[listed[expands]]

    def _runs(self) -> tuple[Runs, Positions]:
        """Also the tasks that open them."""
        tasks, prof, kernels = self._tasks, self._prof, self._tasks.take(self._kernels)
        folder = self._device.folder
        records = records_of(folder, fitting(folder.file("aicpu"), OPERATORS, prof.texts))
        kernel = self._running(self._key(records["stream"], records["task"]), records["time"])
        details = operator_details(prof, records).with_sentinel().take(KeyIndex(kernel).first(np.arange(len(kernels))))
        details.group = np.where(details.group != 0, details.group, self._groups)
        runs = Runs(
            **vars(details),
            name=self._names,
            start=kernels.start,
            end=kernels.end,
            launch=kernels.launch,
            replay=kernels.replay,
            seq=np.full(len(kernels), -1),
        )

        # The kernel only hands the tasks over. The collective lasts from its first task to its last.
        edges = records_of(folder, EDGE)
        kernel = self._running(prof.packing.key(*edges["kernel"].T), edges["time"])
        task = self._nearest(prof.packing.key(*edges["task"].T), edges["time"])
        is_known = (kernel != NO_ROW) & (task != NO_ROW)
        is_first, is_last = is_known & (edges["is_last"] == 0), is_known & (edges["is_last"] == 1)
        runs.start[kernel[is_first]] = tasks.start[task[is_first]]
        runs.end[kernel[is_last]] = tasks.end[task[is_last]]
        return runs, task[is_first]

    def _members(self, runs: Runs, first_tasks: Positions) -> Members:
        rows, streams = self._unlaunched, self._task_streams
        records = _task_records(self._device.folder)
        by_task = KeyIndex(self._nearest(self._key(records["stream"], records["task"]), records["time"]))
        # A task with two records has been given that of a run that was lost, and nothing says which is its own.
        record = np.where(by_task.count(rows) == 1, by_task.first(rows), NO_ROW)
        if self._prof.chip.is_v6:
            stream = gather(records["stream"].astype(np.int32), record)
        else:
            stream = self._device.stream(rows)

        details = task_details(self._prof, records).with_sentinel().take(record)
        has_record, listed = record != NO_ROW, streams.of(stream)
        details.group = np.where(has_record, details.group, streams.group[listed])
        details.rank = np.where(has_record, details.rank, streams.rank[listed])
        details.size = np.where(has_record, details.size, streams.size[listed])

        end = self._tasks.end[rows]
        run = AsOfIndex(runs.group, runs.start).before(details.group, end)
        belongs = (run != NO_ROW) & (end <= gather(runs.end, run)) & (details.group != 0)
        details, rows, run = details.take(belongs), rows[belongs], run[belongs]

        lane = pair(np.unique(details.group, return_inverse=True)[1], stream[belongs].astype(np.uint32))
        opens_run = np.isin(rows, first_tasks) | (self._tasks.type[rows] == _C_CORE)
        is_main, has_host_plane = np.isin(lane, lane[opens_run]), runs.flags[run] >= 0
        details.plane = _planes(lane, is_main, self._tasks.end[rows])
        details.plane[has_host_plane] += 1  # the host's own tasks are plane 0 then
        # The first task waits from before the collective begins, so it is no part of its time.
        return Members(**vars(details), task=rows, run=run, is_master=is_main & ~(opens_run & has_host_plane))

    def _key(self, stream: Column, task: Column) -> Column:
        if self._prof.chip.is_v6:
            return task_key(stream, task, self._prof.chip)
        return self._prof.packing.key(stream, task & 0xFFFF)

    def _lane(self, key: Column) -> Column:
        """The stream, or on the 950, whose keys have none, the task."""
        return key if self._prof.chip.is_v6 else stream_of(key)

    def _running(self, key: Column, ticks: Column) -> Positions:
        """The kernel that was running in each key's lane."""
        time = self._clock.ns(ticks)
        found = self._kernels_by_lane.before(self._lane(key), time)
        return np.where(gather(self._tasks.end[self._kernels], found) >= time, found, NO_ROW)

    def _nearest(self, key: Column, ticks: Column) -> Positions:
        """The task with each id that is nearest in time, among those that the host did not launch."""
        return gather(self._unlaunched, self._unlaunched_by_id.nearest(key, self._clock.ns(ticks)))


def _planes(lane: Ints, is_main: Mask, end: Ints) -> Column:
    """A lane is a group and a stream. A group's main stream is plane 0, and the others follow as they first finish."""
    by_end = order_by(end)
    side_lanes = lane[by_end[~is_main[by_end]]]
    side_lanes = side_lanes[repeats(side_lanes)[0] == 0]
    nth_in_group, _ = repeats(side_lanes >> 32)
    return gather(nth_in_group + 1, lookup(lane, side_lanes), missing=0)


def _streams(prof: ProfDirectory) -> tuple[_Streams, _Streams]:
    """The streams that AI CPU kernels run on, and those that their tasks run on. Each ends in a sentinel row."""
    records = prof.host.file("mc2_comm_info").gather(STREAMS)
    of_kernels = _Streams(records["stream"], records["group"], records["rank"], records["size"])
    counts = records["count"]
    of_tasks = of_kernels.take(np.repeat(np.arange(len(counts)), counts))
    of_tasks.stream = records["workers"][np.arange(8) < counts[:, None]]

    captures = captures_of(prof)  # a graph runs on streams of its own
    origin = lookup(captures["origin"], of_kernels.stream)
    of_graphs = of_kernels.take(origin[origin != NO_ROW])
    of_graphs.stream = captures["stream"][origin != NO_ROW]
    return _Streams.concat([of_kernels, of_graphs]).with_sentinel(), of_tasks.with_sentinel()
