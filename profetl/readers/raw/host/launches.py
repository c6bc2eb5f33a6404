"""The tasks that the host handed to its devices, and what the calls around each say that it is."""

import numpy as np

from profetl.columns.arrays import Column, Ints, Mask
from profetl.columns.asof import AsOfIndex
from profetl.columns.keys import pair, repeats
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import COPY_DIRECTIONS, RUNTIME, TASK_TYPES
from profetl.readers.raw.flips import Flips
from profetl.readers.raw.gaps import Gaps
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.host.operators import Operators
from profetl.readers.raw.layouts import host_layout
from profetl.readers.raw.record_file import Fields, RecordChunk, padded, taken
from profetl.readers.raw.task_ids import task_key

TRACK = host_layout(
    64,
    length=(12, "<u4"),
    device=(24, "<u2"),
    stream=(26, "<u2"),
    task=(28, "<u4"),
    type=(32, "<u8"),
    binary=(40, "<u8"),
    blocks=(48, "<u2"),
    ratio=(52, "u1"),
)
CAPTURE = host_layout(
    64, has_ended=(24, "<u2"), stream=(26, "<u2"), origin=(28, "<u2"), model=(30, "<u2"), device=(32, "<u2")
)
COPY = host_layout(64, bytes=(24, "<i8"), most=(32, "<i8"), direction=(40, "<u2"))
LOGICAL = host_layout(256, logical=(24, "<u4"), count=(28, "<u4"), real=(32, ("<u4", 56)))
_WITH_BLOCKS = 40  # the payload length of a track that states its blocks


class Launches:
    """`table` has a row for each launch, and a last row for position -1. Its texts are codes."""

    def __init__(self, prof: ProfDirectory) -> None:
        self.prof, self._clock = prof, prof.clocks(prof.host).host
        self.calls = Calls(prof)
        self.operators = Operators(prof, self.calls)
        self._file = prof.host.file("task_track")
        tracks = self._file.gather(TRACK, self._decode)
        self.gaps = Gaps(tracks.pop("losses"), tracks["time"], self._file.losses, self._clock)
        self._flips = taken(tracks, tracks["type"] == prof.texts.code("FLIP_TASK"))
        del tracks["flip"]
        runs = ~prof.texts.matches(tracks["type"], "^(FLIP_TASK|MAINTENANCE)$")
        self.table = {name: tracks.pop(name)[runs] for name in list(tracks)}
        self._classify()
        self.table["time"] = self._clock.ns(self.table["time"])
        del self.table["thread"]
        padded(self.table)

    def __getitem__(self, name: str) -> Column:
        return self.table[name]

    @property
    def is_incomplete(self) -> bool:
        return self._file.is_incomplete or not self._file

    def flips(self, device: int) -> Flips:
        flips = taken(self._flips, self._flips["device"] == device)
        return Flips(flips["stream"], self._clock.ns(flips["time"]), flips["key"] & 0xFFFF, flips["flip"])

    def may_miss_launches_before(self, rows: Column) -> Mask:
        """Whether damage may have taken an earlier launch. Slices that aged away are no damage."""
        time = self["time"][rows]
        missed = self.gaps.touch(np.zeros_like(time), time) & self._file.is_damaged
        if self.prof.host.file("api_event").is_damaged:  # a lost call leaves its communication tasks with none
            orphans = self["time"][:-1][self._is_orphan]
            missed |= time > orphans.min(initial=2**62)
        return missed

    def _decode(self, chunk: RecordChunk) -> Fields:
        records, texts = chunk.records, self.prof.texts
        names = TASK_TYPES | {number: name for (level, number), name in texts.type_names.items() if level == RUNTIME}
        kind = texts.of_numbers(records["type"], names, or_digits=False)
        has_blocks = (records["length"] == _WITH_BLOCKS) & (kind != texts.code("KERNEL_SIMT"))
        return {
            "thread": records["thread"].copy(),
            "time": records["time"].copy(),
            "device": records["device"].astype(np.int16),
            "stream": records["stream"].copy(),
            "key": task_key(records["stream"], records["task"], self.prof.chip),
            "flip": (records["task"] >> 16).astype(np.uint16),
            "type": kind,
            "binary": texts.of_hashes(records["binary"]),
            "has_binary": records["binary"] != 0,
            "blocks": np.where(has_blocks, records["blocks"], np.int32(-1)),
            "ratio": (records["ratio"] & 7).astype(np.int8),
            "is_static": np.full(len(records), chunk.is_static),
            "losses": np.full(len(records), chunk.losses, np.int32),
        }

    def _classify(self) -> None:
        table, calls, operators, texts = self.table, self.calls, self.operators, self.prof.texts
        thread, time = table["thread"], table["time"]

        def is_a(pattern: str) -> Mask:
            return texts.matches(table["type"], pattern)

        node = table["node"] = calls.nodes.find(thread, time)
        communication = table["communication"] = np.where(node >= 0, calls.communication.find(thread, time), -1)
        is_operator = ~texts.matches(calls.nodes["name"], "^Lccl") & (calls.nodes["type"] != texts.code("step_info"))
        on_node = is_operator[node] & (node >= 0)
        on_node &= is_a("^KERNEL|^STARS_COMMON$") | (is_a("^FFTS_PLUS$") & (communication < 0))
        table["model"] = self._models()
        table["op"] = np.where(on_node, operators.of_nodes(node), -1)
        table["name"] = np.where(on_node, calls.nodes["name"][node], -1)
        table["call"] = calls.nodes["row"][node]
        loose = np.flatnonzero(~on_node & (communication < 0))
        table["call"][loose] = calls.holding(thread[loose], time[loose])

        bare = loose[is_a("^KERNEL_(AICORE|AIVEC|AICPU|SIMT|MIX_AI[CV])$")[loose]]
        table["op"][bare] = operators.of_captured(*(table[name][bare] for name in ("device", "key", "time", "model")))
        # Its node or its description may be among the lost records, and would have given it another name.
        may_have_node = self._outlives_calls(bare) | calls.is_incomplete
        graphs = (self.prof.host.file(kind) for kind in ("capture_op_info", "capture_stream_info"))
        is_unsure = may_have_node | any(file.is_incomplete for file in graphs)
        table["name"][bare] = np.where(is_unsure, -1, table["binary"][bare])
        bare = bare[table.pop("has_binary")[bare] | (table["op"][bare] >= 0) | may_have_node]
        table["is_bare"] = np.zeros(len(node), np.bool_)
        table["is_bare"][bare] = True
        table["computes"] = on_node | table["is_bare"]
        table["has_subtasks"] = operators.communication_has_subtasks[communication]
        if self.prof.chip.scheduler == "stars":
            listed = operators.node_has_subtasks[node] & on_node & ~is_a("^KERNEL_AICPU$|^STARS_COMMON$")
            table["has_subtasks"] |= listed | (table["is_bare"] & is_a("^KERNEL_MIX"))
        self._add_logical_streams()
        self._is_orphan = (communication < 0) & ~table["computes"] & is_a("^(FFTS_PLUS|NOTIFY_)")
        self._add_copies(np.flatnonzero(is_a("^MEMCPY_ASYNC$")))

    def _outlives_calls(self, rows: Ints) -> Mask:
        """Launched after the last node and in no call at all, which is how a call log cut between records looks."""
        last = self.calls.nodes["begin"].max() if self.calls.nodes.size else 2**62
        return np.asarray((self.table["call"][rows] < 0) & (self.table["time"][rows] > last))

    def _models(self) -> Column:
        """The model whose call holds the launch, or else the graph that its stream was capturing."""
        table, models = self.table, self.calls.models
        model = models["model"][models.find(table["thread"], table["time"])]
        if file := self.prof.host.file("capture_stream_info"):
            marks = file.gather(CAPTURE)
            history = AsOfIndex(pair(marks["device"], marks["stream"]), marks["time"])
            latest, _ = history.around(pair(table["device"], table["stream"]), table["time"])
            captured = np.append(np.where(marks["has_ended"], -1, marks["model"].astype(np.int64)), -1)
            model = np.where(model < 0, captured[latest], model)
        return model if model.max(initial=0) >= 2**31 else model.astype(np.int32)

    def _add_logical_streams(self) -> None:
        """A graph's logical stream can be split over several real ones."""
        self.logical_streams: list[int] = []
        if file := self.prof.host.file("logic_stream_info"):
            splits = file.gather(LOGICAL)
            counts = np.minimum(splits["count"], 56)
            self.logical_streams = np.repeat(splits["logical"], counts).tolist()
            history = AsOfIndex(splits["real"][np.arange(56) < counts[:, None]], np.repeat(splits["time"], counts))
            found = history.nearest(self.table["stream"], self.table["time"])
            self.table["logical"] = np.where(self.table["model"] >= 0, found, -1)

    def _add_copies(self, rows: Ints) -> None:
        """A copy's record has the time of its tasks. A large copy is split among several."""
        table, copies = self.table, self.prof.host.file("memcpy_info").gather(COPY)
        if not len(copies["time"]):
            return
        found, _ = AsOfIndex(copies["thread"], copies["time"]).around(table["thread"][rows], table["time"][rows])
        is_its = (found >= 0) & (copies["time"][found] == table["time"][rows])
        rows, found = rows[is_its], found[is_its]
        size, most = copies["bytes"][found], copies["most"][found]
        is_older = most < len(COPY_DIRECTIONS)  # an older layout has the direction there
        direction = np.where(is_older, most, copies["direction"][found])
        table["bytes"], table["direction"] = np.full(len(table["key"]), -1), np.full(len(table["key"]), -1, np.int32)
        table["bytes"][rows] = np.where(is_older, size, np.clip(size - most * repeats(found)[0], 0, most))
        table["direction"][rows] = self.prof.texts.of_numbers(direction, COPY_DIRECTIONS, or_digits=False)
