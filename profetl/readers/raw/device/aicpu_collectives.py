"""Collectives that the AI CPU expands into tasks on the device, the communication half of MC2 operators among them.

The host launches one AI CPU kernel and never sees those tasks. The AI CPU describes them in `aicpu.data`.
"""

import numpy as np

from profetl.columns.arrays import Column, Ints, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.keys import order_by, pair, repeats
from profetl.readers.raw.device.collectives import Collectives, numbered
from profetl.readers.raw.device.tasks import Tasks
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.host.communication import OPERATOR_FIELDS, operator_details, task_details
from profetl.readers.raw.host.launches import CAPTURE
from profetl.readers.raw.layouts import Layout, Records, host_layout, layout
from profetl.readers.raw.record_file import Fields, joined, padded, taken
from profetl.readers.raw.task_ids import task_key

STREAMS = host_layout(
    256, group=(24, "<u8"), size=(32, "<i4"), rank=(36, "<i4"), stream=(44, "<u4"), count=(48, "<u4"),
    workers=(52, ("<u4", 8)),
)  # fmt: skip
_TASK = layout(
    116, name=(0, "<u8"), group=(16, "<u8"), rank=(24, "<i4"), peer=(28, "<i4"), size=(32, "<i4"), notify=(40, "<u8"),
    time=(48, "<i8"), estimate=(56, "<f8"), bytes=(80, "<i8"), task=(88, "<u4"), stream=(96, "<u2"), plane=(98, "<u2"),
    data_type=(101, "u1"), link=(102, "u1"), transport=(103, "u1"), rdma_type=(104, "u1"),
)  # fmt: skip
_TYPE = (4, "<u4")
OPERATOR = host_layout(256, type=_TYPE, **OPERATOR_FIELDS, stream=(54, "<u2"), task=(56, "<u4"))
EDGE = host_layout(256, type=_TYPE, kernel=(24, ("<u2", 2)), task=(28, ("<u2", 2)), is_last=(32, "<u2"))
TASKS = host_layout(256, type=_TYPE, tasks=(24, (_TASK.dtype, 2)))
_OPERATOR, _EDGE, _TASKS = 10, 12, 13
_C_CORE = 20  # the hardware's type of a task that only an MC2 operator's main stream runs


def of_type(folder: Folder, form: Layout, number: int) -> Records:
    parts = [chunk.records[chunk.records["type"] == number] for chunk in folder.file("aicpu").chunks(form)]
    return np.concatenate(parts, dtype=form.dtype) if parts else np.empty(0, form.dtype)


def with_expanded(tasks: Tasks, launched: Collectives) -> Collectives:
    """Add the AI CPU's tasks to the collective whose call launched its kernel; any other kernel is one itself."""
    if not tasks.prof.host.file("mc2_comm_info"):
        return launched
    expansion, launches = _Expansion(tasks), tasks.launches
    runs, members = expansion.runs, expansion.members()
    masters = taken(members, members["is_master"])  # where they are known, they give the span, as for any collective
    runs["start"][masters["run"]], runs["end"][masters["run"]] = 2**62, 0
    np.minimum.at(runs["start"], masters["run"], tasks["start"][masters["task"]])
    np.maximum.at(runs["end"], masters["run"], tasks["end"][masters["task"]])
    outer = launches.calls.outer_nodes(launches["node"][runs["launch"]])
    hosts = KeyIndex(pair(launches["node"][launched.runs["launch"]], launched.runs["replay"]))
    host = np.where(runs["flags"] >= 0, hosts.first(pair(outer, runs["replay"])), -1)
    launched.runs["flags"][host[host >= 0]] = runs["flags"][host >= 0]  # only the device knows of a retry

    own = taken(runs, host < 0)
    launch, first = np.unique(own["launch"], return_index=True)
    counts = own["end"][first] >= (tasks.prof.clocks(tasks.folder).start_ns or 0)
    seq = numbered(tasks, own["group"][first], own["name"][first], launches["time"][launch], counts)
    own["seq"] = seq[np.searchsorted(launch, own["launch"])]
    members["run"] = np.where(host < 0, len(launched.runs["seq"]) + np.cumsum(host < 0) - 1, host)[members["run"]]
    return Collectives(joined([launched.runs, own]), joined([launched.members, members]))


class _Expansion:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._prof, self._clock = tasks, tasks.prof, tasks.prof.clocks(tasks.folder).device
        self._hosts, self._workers = _streams(tasks.prof)
        self._free = np.flatnonzero(~tasks["is_wrapper"] & (tasks["launch"] < 0)).astype(np.int32)
        self._free_history = AsOfIndex(tasks["key"][self._free], tasks["start"][self._free])
        self.runs = self._kernels()

    def _kernels(self) -> Fields:
        tasks, prof, texts = self._tasks, self._prof, self._prof.texts
        rows = np.flatnonzero(tasks.launches["type"][tasks["launch"]] == texts.code("KERNEL_AICPU"))
        name, host = tasks.operator_names(rows), KeyIndex(self._hosts["stream"][:-1]).first(tasks.stream(rows))
        expands = (
            ((host >= 0) | texts.matches(name, "AicpuKernel$")) & (name >= 0) & (name != texts.code("hcomAicpuInit"))
        )
        rows, name, host = rows[expands], name[expands], host[expands]
        self._rows, self._history = rows, AsOfIndex(self._lane(tasks["key"][rows]), tasks["start"][rows])

        records = of_type(tasks.folder, OPERATOR, _OPERATOR)
        kernel = self._running(self._key(records["stream"], records["task"]), records["time"])
        runs = taken(padded(operator_details(prof, records)), KeyIndex(kernel).first(np.arange(len(rows))))
        runs["group"] = np.where(runs["group"] != 0, runs["group"], self._hosts["group"][host])
        runs |= {"name": name} | {column: tasks[column][rows] for column in ("start", "end", "launch", "replay")}

        # The kernel only hands the tasks over. The collective lasts from its first task to its last.
        edges = of_type(tasks.folder, EDGE, _EDGE)
        kernel = self._running(task_key(*prof.unpack(*edges["kernel"].T), prof.chip), edges["time"])
        task = self._nearest(task_key(*prof.unpack(*edges["task"].T), prof.chip), self._clock.ns(edges["time"]))
        is_first, is_last = ((edges["is_last"] == edge) & (kernel >= 0) & (task >= 0) for edge in (0, 1))
        runs["start"][kernel[is_first]] = tasks["start"][task[is_first]]
        runs["end"][kernel[is_last]] = tasks["end"][task[is_last]]
        self._first_tasks = task[is_first]
        return runs

    def members(self) -> Fields:
        tasks, runs = self._tasks, self.runs
        records = of_type(tasks.folder, TASKS, _TASKS)["tasks"].reshape(-1)
        records = records[records["group"] != 0]
        described = self._nearest(self._key(records["stream"], records["task"]), self._clock.ns(records["time"]))
        record = KeyIndex(described).first(self._free)
        record[KeyIndex(described).count(self._free) > 1] = -1  # a run that was lost has left its record to another
        stream = (
            np.append(records["stream"].astype(np.int32), -1)[record]
            if self._prof.chip.is_v6
            else tasks.stream(self._free)
        )
        worker = KeyIndex(self._workers["stream"][:-1]).first(stream)
        members = taken(padded(task_details(self._prof, records)), record) | {"task": self._free}
        for column in ("group", "rank", "size"):
            members[column] = np.where(record >= 0, members[column], self._workers[column][worker])

        end = tasks["end"][self._free]
        prof, _ = AsOfIndex(runs["group"], runs["start"]).around(members["group"], end)
        belongs = (prof >= 0) & (end <= np.append(runs["end"], 0)[prof]) & (members["group"] != 0)
        members, stream = taken(members | {"run": prof}, belongs), stream[belongs]
        return members | self._planes(members, stream)

    def _planes(self, members: Fields, stream: Column) -> Fields:
        """The main stream is plane 0, or 1 where the host's own tasks are 0. The others follow as they first finish."""
        tasks, task = self._tasks, members["task"]
        lane = pair(np.unique(members["group"], return_inverse=True)[1], stream.astype(np.uint32))
        opens = np.isin(task, self._first_tasks) | (tasks["type"][task] == _C_CORE)
        is_main, has_host_plane = np.isin(lane, lane[opens]), self.runs["flags"][members["run"]] >= 0
        by_end = order_by(tasks["end"][task])
        lanes = lane[by_end[~is_main[by_end]]]
        lanes = lanes[repeats(lanes)[0] == 0]
        plane = np.append(repeats(lanes >> 32)[0] + 1, 0)[KeyIndex(lanes).first(lane)] + has_host_plane
        # The first task waits from before the collective begins, so it is no part of its time.
        return {"plane": plane.astype(np.int32), "is_master": is_main & ~(opens & has_host_plane)}

    def _key(self, stream: Column, task: Column) -> Column:
        if self._prof.chip.is_v6:
            return task_key(stream, task, self._prof.chip)
        return task_key(*self._prof.unpack(stream, task & 0xFFFF), self._prof.chip)

    def _lane(self, key: Column) -> Column:
        return key if self._prof.chip.is_v6 else key >> 16

    def _running(self, key: Column, ticks: Column) -> Positions:
        """The kernel that was running on each stream."""
        time = self._clock.ns(ticks)
        found, _ = self._history.around(self._lane(key), time)
        return np.where(np.append(self._tasks["end"][self._rows], 0)[found] >= time, found, -1)

    def _nearest(self, key: Column, time_ns: Ints) -> Positions:
        """The task with each id that is nearest in time, among those that the host did not launch."""
        return np.append(self._free, np.int32(-1))[self._free_history.nearest(key, time_ns)]


def _streams(prof: ProfDirectory) -> tuple[Fields, Fields]:
    """The group of each stream that AI CPU kernels run on, and of each that their tasks run on."""
    groups = prof.host.file("mc2_comm_info").gather(STREAMS)
    counts = np.minimum(groups.pop("count"), 8)
    streams = groups.pop("workers")[np.arange(8) < counts[:, None]]
    workers = taken(groups, np.repeat(np.arange(len(counts)), counts)) | {"stream": streams}
    captures = prof.host.file("capture_stream_info").gather(CAPTURE)  # a graph runs on streams of its own
    origin = KeyIndex(groups["stream"]).first(captures["origin"])
    captured = taken(groups, origin[origin >= 0]) | {"stream": captures["stream"][origin >= 0]}
    return padded(joined([groups, captured])), padded(workers)
