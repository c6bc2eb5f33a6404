"""The tasks that the host handed to its devices, and what each one is.

A launch's own record, its track, has a stream, a task id and a type, but no operator. That comes from the calls that
were open on its thread (`calls.py`):

    track          open calls                          it is              its name
    KERNEL_AICORE  node MatMul                         an operator's      MatMul
    NOTIFY_WAIT    node allReduce, communication call  a collective's     (see `device/collectives.py`)
    KERNEL_AIVEC   aclrtLaunchKernel, and no node      a bare kernel      its graph's description's, or its binary's
    MEMCPY_ASYNC   aclrtMemcpyAsync                    none of these      none; its task is named after its type

If calls were lost, a kernel that looks bare may have had a node. It then does not take its binary's name.
"""

from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.joins import gather
from profetl.columns.keys import pair, repeats
from profetl.readers.raw.column_set import ColumnSet
from profetl.readers.raw.dictionaries import NO_TEXT, Codes
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import COPY_DIRECTIONS, RUNTIME, TASK_TYPES
from profetl.readers.raw.flips import Flips
from profetl.readers.raw.gaps import Gaps
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.host.operators import Operators
from profetl.readers.raw.host.tracks import WITH_BLOCKS, WITHOUT_BINARY, captures_of, check_second_versions, versioned
from profetl.readers.raw.layouts import AMOUNT, Within, host_layout
from profetl.readers.raw.record_file import RecordChunk
from profetl.readers.raw.task_ids import task_key, task_of
from profetl.readers.raw.versions import fitting

_DIRECTIONS = len(COPY_DIRECTIONS)
COPIES = (
    host_layout(64, bytes=(24, "<i8", AMOUNT), most=(32, "<i8", Within(_DIRECTIONS, 2**63 - 1)), direction=(40, "<u2")),
    host_layout(
        64, bytes=(24, "<i8", AMOUNT), direction=(32, "<u2", Within(0, _DIRECTIONS - 1))
    ),  # until December 2024
)
LOGICAL = host_layout(256, logical=(24, "<u4"), count=(28, "<u4", Within(0, 56)), real=(32, ("<u4", 56)))
_NEVER = 2**62


@dataclass
class _Tracks(ColumnSet):
    """One row for each record of `task_track`, in file order. See `Launches` for the fields that it shares."""

    thread: Column
    ticks: Ints
    device: Column
    stream: Column
    key: Column
    type: Codes
    binary: Codes
    has_binary: Mask  # true also where the dictionary lacks its name
    blocks: Column
    ratio: Column
    is_static: Mask
    flip: Column  # the flip's number, if the record is one
    losses: Column  # how many places before it have lost records


@dataclass
class Launches(ColumnSet):
    """One row for each launch, and a sentinel row."""

    # From its track.
    time: Ints  # Unix nanoseconds
    device: Column
    stream: Column
    key: Column  # its stream and task id, as `task_key` joins them
    type: Codes  # such as KERNEL_AICORE
    binary: Codes  # the name of the compiled kernel
    blocks: Column  # -1 if the track does not state them
    ratio: Column  # blocks on the other kind of core, for each of those
    is_static: Mask  # from an `unaging` file, as the launches of a loaded graph are
    # From the calls around it. A row is NO_ROW where there is none.
    node: Positions  # its row in `Calls.nodes`
    communication: Positions  # its row in `Calls.communication`
    call: Positions  # the row of `api_calls` from which its flow starts
    model: Column  # the number of its graph, or -1
    operator: Positions  # its row in `Operators.descriptions`
    name: Codes  # its node's, or a bare kernel's binary's
    computes: Mask  # it runs an operator or a bare kernel
    is_bare: Mask  # a kernel launched outside any operator's node
    has_subtasks: Mask  # the device will log a wrapper for it, and subtasks within that


@dataclass
class Copies(ColumnSet):
    """One row for each row of `Launches`, with -1 for those that are no memory copy."""

    bytes: Ints
    direction: Codes


@dataclass(frozen=True)
class LogicalStreams:
    """A graph's logical stream can be split over several real ones."""

    numbers: list[int]
    of_launch: Positions  # for each row of `Launches`, a position in `numbers`, or NO_ROW


class LaunchLog:
    """What the host says that it launched. `copies` and `logical_streams` are None if it recorded none.

    Launches are the last records to be placed in the nodes of `calls`, which cannot be searched afterwards.
    """

    def __init__(self, prof: ProfDirectory, calls: Calls) -> None:
        self._prof, self._clock = prof, prof.clocks(prof.host).host
        self.calls = calls
        self.operators = Operators(prof, self.calls)

        check_second_versions(prof)
        file, form = versioned(prof, "task_track")
        tracks = file.decode(form, self._decode)
        integrity = file.integrity(form)
        self.is_incomplete = integrity.is_incomplete or not file
        self._is_damaged = integrity.is_damaged
        self.gaps = Gaps(tracks.losses, tracks.ticks, integrity.losses, self._clock)
        self._flips = tracks.take(np.flatnonzero(tracks.type == prof.texts.code("FLIP_TASK")))
        tracks.keep(~prof.texts.matches(tracks.type, "^(FLIP_TASK|MAINTENANCE)$"))
        prof.cards.end_stage()

        launches = self._classified(tracks)
        self.logical_streams = self._logical_streams(tracks, launches.model)
        self.copies = self._copies(tracks)
        del tracks
        self.launches = launches.with_sentinel()

    def flips(self, device: int) -> Flips:
        flips = self._flips.take(self._flips.device == device)
        return Flips(flips.stream, self._clock.ns(flips.ticks), task_of(flips.key), flips.flip)

    def may_miss_launches_before(self, rows: Column) -> Mask:
        """Whether damage may have taken an earlier collective's launch. Slices that aged away are no damage."""
        launches, time = self.launches, self.launches.time[rows]
        missed = self.gaps.touch(np.zeros_like(time), time) & self._is_damaged
        if self.calls.is_damaged:  # a collective whose call was lost leaves communication tasks that lie in no call
            looks_like_communication = self._prof.texts.matches(launches.type, "^(FFTS_PLUS|NOTIFY_)")
            is_orphan = looks_like_communication & (launches.communication == NO_ROW) & ~launches.computes
            missed |= time > launches.time[is_orphan].min(initial=_NEVER)
        return missed

    def _decode(self, chunk: RecordChunk) -> _Tracks:
        records, texts = chunk.records, self._prof.texts
        names = TASK_TYPES | {number: name for (level, number), name in texts.type_names.items() if level == RUNTIME}
        task_type = texts.of_numbers(records["type"], names, or_digits=False)
        has_blocks = (records["length"] == WITH_BLOCKS) & (task_type != texts.code("KERNEL_SIMT"))
        binary = np.where(records["length"] == WITHOUT_BINARY, 0, records["binary"])
        return _Tracks(
            thread=records["thread"].copy(),
            ticks=records["time"].copy(),
            device=records["device"].astype(np.int16),
            stream=records["stream"].copy(),
            key=task_key(records["stream"], records["task"], self._prof.chip),
            type=task_type,
            binary=texts.of_hashes(binary),
            has_binary=binary != 0,
            blocks=np.where(has_blocks, records["blocks"], np.int32(-1)),
            ratio=(records["ratio"] & 7).astype(np.int8),
            is_static=np.full(len(records), chunk.is_static),
            flip=(records["task"] >> 16).astype(np.uint16),
            losses=np.full(len(records), chunk.losses, np.int32),
        )

    def _classified(self, tracks: _Tracks) -> Launches:
        calls, operators, texts = self.calls, self.operators, self._prof.texts

        def is_a(pattern: str) -> Mask:
            return texts.matches(tracks.type, pattern)

        node = calls.nodes.find(tracks.thread, tracks.ticks)
        if not self._prof.host.file("mc2_comm_info"):  # only the AI CPU's collectives search the nodes again
            calls.nodes.free_index()
        self._prof.cards.end_stage()
        communication = np.where(node != NO_ROW, calls.communication.find(tracks.thread, tracks.ticks), NO_ROW)
        model = self._models(tracks)

        # An operator's kernels. Its node may launch other tasks too, such as copies.
        node_is_operator = ~texts.matches(calls.nodes.name, "^Lccl") & (calls.nodes.type != texts.code("step_info"))
        can_compute = is_a("^KERNEL|^STARS_COMMON$") | (is_a("^FFTS_PLUS$") & (communication == NO_ROW))
        is_of_operator = (node != NO_ROW) & node_is_operator[node] & can_compute
        operator = np.where(is_of_operator, operators.of_nodes(node), NO_ROW)
        name = np.where(is_of_operator, calls.nodes.name[node], NO_TEXT)

        # The tasks of neither an operator nor a collective belong to whichever call holds them.
        others = np.flatnonzero(~is_of_operator & (communication == NO_ROW))
        call = calls.nodes.row[node]
        call[others] = calls.holding(tracks.thread[others], tracks.ticks[others])

        # The kernels among those are bare. A lost node or description would have given one another name.
        bare = others[is_a("^KERNEL_(AICORE|AIVEC|AICPU|SIMT|MIX_AI[CV])$")[others]]
        operator[bare] = operators.of_captured(tracks.device[bare], tracks.key[bare], tracks.ticks[bare], model[bare])
        may_have_lost_node = self._outlives_calls(call[bare], tracks.ticks[bare]) | calls.is_incomplete
        name[bare] = np.where(may_have_lost_node | self._has_lost_graph_records(), NO_TEXT, tracks.binary[bare])
        is_bare = np.zeros(len(tracks), np.bool_)
        is_bare[bare] = tracks.has_binary[bare] | (operator[bare] != NO_ROW) | may_have_lost_node

        has_subtasks = operators.communication_has_subtasks[communication]
        if self._prof.chip.scheduler == "stars":
            has_subtasks |= is_of_operator & operators.node_has_subtasks[node] & ~is_a("^KERNEL_AICPU$|^STARS_COMMON$")
            has_subtasks |= is_bare & is_a("^KERNEL_MIX")

        return Launches(
            time=self._clock.ns(tracks.ticks),
            device=tracks.device,
            stream=tracks.stream,
            key=tracks.key,
            type=tracks.type,
            binary=tracks.binary,
            blocks=tracks.blocks,
            ratio=tracks.ratio,
            is_static=tracks.is_static,
            node=node,
            communication=communication,
            call=call,
            model=model,
            operator=operator,
            name=name,
            computes=is_of_operator | is_bare,
            is_bare=is_bare,
            has_subtasks=has_subtasks,
        )

    def _outlives_calls(self, call: Positions, ticks: Ints) -> Mask:
        """Launched after the last node and in no call at all, which is how a call log cut between records looks."""
        last_node = self.calls.nodes.begin.max() if self.calls.nodes.size else _NEVER
        return np.asarray((call == NO_ROW) & (ticks > last_node))

    def _has_lost_graph_records(self) -> bool:
        descriptions = self._prof.host.file("capture_op_info")
        captures, form = versioned(self._prof, "capture_stream_info")
        return descriptions.integrity(None).is_incomplete or captures.integrity(form).is_incomplete

    def _models(self, tracks: _Tracks) -> Column:
        """The model whose call holds the launch, or else the graph that its stream was capturing."""
        model = self.calls.model_at(tracks.thread, tracks.ticks)
        if self._prof.host.either_version("capture_stream_info"):
            marks = captures_of(self._prof)
            by_stream = AsOfIndex(pair(marks["device"], marks["stream"]), marks["time"])
            latest = by_stream.before(pair(tracks.device, tracks.stream), tracks.ticks)
            capturing = np.where(marks["has_ended"], -1, marks["model"].astype(np.int64))
            model = np.where(model < 0, gather(capturing, latest), model)
        return model if model.max(initial=0) >= 2**31 else model.astype(np.int32)

    def _logical_streams(self, tracks: _Tracks, model: Column) -> LogicalStreams | None:
        if not (file := self._prof.host.file("logic_stream_info")):
            return None
        splits = file.gather(LOGICAL)
        counts = splits["count"]
        by_stream = AsOfIndex(splits["real"][np.arange(56) < counts[:, None]], np.repeat(splits["time"], counts))
        found = np.where(model >= 0, by_stream.nearest(tracks.stream, tracks.ticks), NO_ROW)
        return LogicalStreams(np.repeat(splits["logical"], counts).tolist(), np.append(found, np.int32(NO_ROW)))

    def _copies(self, tracks: _Tracks) -> Copies | None:
        """A copy's record has the thread and time of its tasks. A large copy is split among several."""
        texts, file = self._prof.texts, self._prof.host.file("memcpy_info")
        records = file.gather(fitting(file, COPIES, texts))
        if not len(records["time"]):
            return None
        rows = np.flatnonzero(texts.matches(tracks.type, "^MEMCPY_ASYNC$"))
        record = AsOfIndex(records["thread"], records["time"]).before(tracks.thread[rows], tracks.ticks[rows])
        is_own = (record != NO_ROW) & (records["time"][record] == tracks.ticks[rows])
        rows, record = rows[is_own], record[is_own]
        size = records["bytes"][record]
        if "most" in records:  # older toolkits split nothing
            most = records["most"][record]
            size = np.clip(size - most * repeats(record)[0], 0, most)
        copies = Copies(bytes=np.full(len(tracks), -1), direction=np.full(len(tracks), NO_TEXT, np.int32))
        copies.bytes[rows] = size
        copies.direction[rows] = texts.of_numbers(records["direction"][record], COPY_DIRECTIONS, or_digits=False)
        return copies.with_sentinel()
