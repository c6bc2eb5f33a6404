"""What the host says about operators: their types, blocks, tensors, and the subtasks that they run as."""

import numpy as np

from profetl.columns.arrays import Column, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.keys import firsts, order_by, pair
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import COMMUNICATION, CORE_TYPES, NODE
from profetl.readers.raw.framing import chained
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.host.tensors import WORDS, Signatures
from profetl.readers.raw.layouts import Records, host_layout
from profetl.readers.raw.record_file import Fields, RecordChunk, joined, padded, taken
from profetl.readers.raw.task_ids import task_key

_NAME = (24, "<u8")
BASICS = host_layout(
    64, name=_NAME, core=(32, "<u4"), op_type=(36, "<u8"), blocks=(44, "<u2"), ratio=(46, "<u2"), hf32=(48, "<u4")
)
ATTRIBUTES = host_layout(64, name=_NAME, text=(36, "<u8"))
TENSORS = host_layout(256, name=_NAME, count=(32, "<u4"), tensors=(36, ("<u4", (5, WORDS))))
CONTEXTS = host_layout(256, level=(2, "<u2"), name=_NAME, count=(32, "<u4"), ids=(36, ("<u4", 55)))
CAPTURED = host_layout(
    88,
    model=(24, "<u4"),
    device=(28, "<u4"),
    stream=(32, "<u4"),
    task=(36, "<u4"),
    core=(40, "<u4"),
    blocks=(44, "<u2"),
    ratio=(46, "<u2"),
    name=(48, "<u8"),
    op_type=(56, "<u8"),
    attributes=(64, "<u8"),
    hf32=(80, "<u4"),
    count=(84, "<u4"),
)


class Operators:
    """A table of descriptions, with a last row for position -1. Texts are codes."""

    def __init__(self, prof: ProfDirectory, calls: Calls) -> None:
        self._prof, self._calls, self._signatures = prof, calls, Signatures()
        on_nodes = self._on_nodes()
        self._by_name = KeyIndex(pair(on_nodes.pop("node"), on_nodes["name"] + 1))
        self._first_captured = len(on_nodes["name"])
        captured = self._captured()
        self.table = padded(joined([on_nodes, captured]))
        self.tensor_texts = self._signatures.texts()
        self._read_contexts()

    def named(self, node: Positions, name: Column) -> Positions:
        return np.where(name >= 0, self._by_name.first(pair(node, name + 1)), -1).astype(np.int32)

    def of_nodes(self, node: Positions) -> Positions:
        """The description that bears the node's own name, or else its only one."""
        found = self.named(node, self._calls.nodes["name"][node])
        return np.where(found >= 0, found, self._only[node])

    def of_contexts(self, node: Positions, context: Column) -> tuple[Column, Column]:
        """Whether each subtask is listed on its node, and under which name."""
        found = self._by_context.first(pair(node, context))
        return found >= 0, self._context_names[found]

    def of_captured(self, device: Column, key: Column, time: Column, model: Column) -> Positions:
        """A captured graph describes its tasks by id. Ids are reused, so the description nearest in time holds."""
        found = self._capture_history.nearest(pair(device, key), time)
        fits = (self._captured_models[found] == model) | (model < 0) & (not self._prof.host.file("capture_stream_info"))
        return np.where((found >= 0) & fits, found + self._first_captured, -1)

    def _described(self, records: Records, is_static: Column | bool) -> Fields:
        texts = self._prof.texts
        return {
            "name": texts.of_hashes(records["name"]),
            "op_type": texts.of_hashes(records["op_type"]),
            "core": texts.of_numbers(records["core"], CORE_TYPES),
            "blocks": records["blocks"].astype(np.int32),
            "ratio": records["ratio"].astype(np.int16),
            "hf32": (records["hf32"] != 0).astype(np.int8),
            "is_static": np.full(len(records), is_static, np.int8),
        }

    def _node(self, records: Records) -> Positions:
        return self._calls.nodes.find(records["thread"], records["time"])

    def _key(self, records: Records) -> Column:
        return pair(self._node(records), self._prof.texts.of_hashes(records["name"]) + 1)

    def _on_nodes(self) -> Fields:
        host, texts = self._prof.host, self._prof.texts
        basics = host.file("node_basic_info")
        table = basics.gather(
            BASICS, lambda c: self._described(c.records, c.is_static) | {"node": self._node(c.records)}
        )
        table = taken(table, (table["node"] >= 0) & (table["core"] != texts.code("FFTS_PLUS")))
        self._only = np.full(self._calls.nodes.size + 1, -1, np.int32)
        if not basics.is_incomplete:  # else the one that is left may be another task's
            alone = np.flatnonzero(np.bincount(table["node"])[table["node"]] == 1)
            self._only[table["node"][alone]] = alone

        keys = pair(table["node"], table["name"] + 1)
        attributes = host.file("node_attr_info").gather(
            ATTRIBUTES, lambda c: {"key": self._key(c.records), "text": texts.of_hashes(c.records["text"])}
        )
        table["attributes"] = padded(attributes)["text"][KeyIndex(attributes["key"][:-1]).first(keys)]
        tensors = self._tensors()
        table["tensors"] = padded(tensors)["number"][KeyIndex(tensors["key"][:-1]).first(keys)]
        return table

    def _tensors(self) -> Fields:
        """An operator with more than five tensors has several records."""

        def decode(chunk: RecordChunk) -> Fields:
            counts = np.minimum(chunk.records["count"], 5)
            numbers = self._signatures.number(counts, chunk.records["tensors"][np.arange(5) < counts[:, None]])
            losses = np.full(len(counts), chunk.losses, np.int32)
            return {"key": self._key(chunk.records), "number": numbers, "losses": losses}

        file = self._prof.host.file("tensor_info")
        parts = file.gather(TENSORS, decode)
        # The operator on either side of a loss may have lost some of its tensors.
        steps = np.diff(parts["losses"], prepend=0, append=file.losses) > 0
        parts = taken(parts, ~np.isin(parts["key"], parts["key"][steps[:-1] | steps[1:]]))
        parts = taken(parts, order_by(parts["key"]))
        starts = np.flatnonzero(firsts(parts["key"]))
        numbers = self._signatures.concatenated(np.diff(starts, append=len(parts["key"])), parts["number"])
        return {"key": parts["key"][starts], "number": numbers}

    def _captured(self) -> Fields:
        file, size = self._prof.host.file("capture_op_info"), CAPTURED.size
        heads, numbers = [np.empty((0, size), np.uint8)], [np.empty(0, np.int32)]
        for content in file.contents():
            data = np.frombuffer(content, np.uint8)
            starts = np.flatnonzero((data[: -size + 1] == 0x5A) & (data[1 : -size + 2] == 0x5A)[: len(data) - size + 1])
            sizes = 24 + data[starts[:, None] + np.arange(12, 16)].view("<u4")[:, 0].astype(np.int64)
            if all(".additional." in piece.stem for piece in file.slices):
                sizes[:] = 256
            levels = data[starts + 2] | data[starts + 3].astype(np.int32) << 8
            fits = (sizes >= size) & (levels % 500 == 0) & (levels > 0)
            starts, sizes, lost = chained(starts[fits], sizes[fits], len(data))
            file.report_damage(lost, "records are cut short or overwritten")
            heads.append(data[starts[:, None] + np.arange(size)])
            counts = np.minimum(heads[-1].view(CAPTURED.dtype)["count"][:, 0], (sizes - size) // (4 * WORDS))
            nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            places = np.repeat(starts + size, counts) + nth * 4 * WORDS
            numbers.append(self._signatures.number(counts, data[places[:, None] + np.arange(4 * WORDS)]))
        records = np.concatenate(heads).view(CAPTURED.dtype)[:, 0]
        keys = pair(records["device"], task_key(records["stream"], records["task"], self._prof.chip))
        self._capture_history = AsOfIndex(keys, records["time"])
        self._captured_models = np.append(records["model"].astype(np.int64), -1)
        attributes = self._prof.texts.of_hashes(records["attributes"])
        is_static = all(piece.is_static for piece in file.slices)
        return self._described(records, is_static) | {"attributes": attributes, "tensors": np.concatenate(numbers)}

    def _read_contexts(self) -> None:
        calls = self._calls
        self.communication_has_subtasks = np.zeros(calls.communication.size + 1, np.bool_)

        def decode(chunk: RecordChunk) -> Fields:
            ranges = chunk.records[chunk.records["level"] == COMMUNICATION]
            self.communication_has_subtasks[calls.communication.find(ranges["thread"], ranges["time"])] = True
            records = chunk.records
            counts = np.where(records["level"] == NODE, np.minimum(records["count"], 55), 0)
            names = self._prof.texts.of_hashes(records["name"])
            most = int(counts.max(initial=0))
            ids = records["ids"][:, :most][np.arange(most) < counts[:, None]]
            return {"node": np.repeat(self._node(records), counts), "name": np.repeat(names, counts), "id": ids}

        listed = self._prof.host.file("context_id_info").gather(CONTEXTS, decode)
        listed = taken(listed, listed["node"] >= 0)
        self.communication_has_subtasks[-1] = False
        self.node_has_subtasks = np.bincount(listed["node"], minlength=calls.nodes.size + 1) > 0
        self._by_context = KeyIndex(pair(listed["node"], listed["id"]))
        self._context_names = np.append(listed["name"], np.int32(-1))
