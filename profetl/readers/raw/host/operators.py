"""What the host says about operators: their types, blocks, tensors, and the subtasks that they run as.

An operator's basics, attributes and tensors are records in three files. Each bears the operator's name and lies in its
node call, so they are joined on node and name. A captured graph has no nodes: it describes its tasks by their ids.
"""

from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Mask, Positions
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, lookup
from profetl.columns.keys import firsts, order_by, pair
from profetl.readers.raw.column_set import ColumnSet, Fields, taken
from profetl.readers.raw.dictionaries import NO_TEXT, Codes
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.enums import COMMUNICATION, CORE_TYPES, NODE
from profetl.readers.raw.framing import Bytes, chained
from profetl.readers.raw.host.calls import Calls
from profetl.readers.raw.host.tensors import WORDS, Signatures
from profetl.readers.raw.layouts import HASH, Field, Layout, Likely, Records, Within, host_layout
from profetl.readers.raw.record_file import IMPOSSIBLE, RecordChunk, RecordFile
from profetl.readers.raw.task_ids import task_key
from profetl.readers.raw.versions import SAMPLE_RECORDS, best_fit

_NAME = (24, "<u8")
BASICS = host_layout(
    64, name=_NAME, core=(32, "<u4"), op_type=(36, "<u8"), blocks=(44, "<u2"), ratio=(46, "<u2"), hf32=(48, "<u4")
)
ATTRIBUTES = host_layout(64, name=_NAME, text=(36, "<u8"))
TENSORS = host_layout(256, name=_NAME, count=(32, "<u4", Within(0, 5)), tensors=(36, ("<u4", (5, WORDS))))
CONTEXTS = host_layout(256, level=(2, "<u2"), name=_NAME, count=(32, "<u4", Within(0, 55)), ids=(36, ("<u4", 55)))
_CAPTURED: dict[str, Field] = {
    "model": (24, "<u4"), "device": (28, "<u4"), "stream": (32, "<u4"), "task": (36, "<u4"), "core": (40, "<u4"),
    "blocks": (44, "<u2"), "ratio": (46, "<u2"), "name": (48, "<u8"), "op_type": (56, "<u8"),
}  # fmt: skip
_FLAG = Likely(Within(0, 1))
CAPTURED = (  # the head of a record, which its tensors follow
    host_layout(88, **_CAPTURED, attributes=(64, "<u8", HASH), hf32=(80, "<u4", _FLAG), count=(84, "<u4")),
    host_layout(72, **_CAPTURED, hf32=(64, "<u4", _FLAG), count=(68, "<u4")),  # December 2025
)


@dataclass
class Descriptions(ColumnSet):
    """One row for each operator that the host describes."""

    name: Codes
    op_type: Codes
    core: Codes  # the kind of core that it runs on
    blocks: Column
    ratio: Column  # blocks on the other kind of core, for each of those
    hf32: Column  # 1 or 0, and -1 in the sentinel row
    is_static: Column  # likewise
    attributes: Codes
    tensors: Positions  # its row in `Operators.tensor_texts`, or NO_ROW


@dataclass
class _Subtasks(ColumnSet):
    """One row for each subtask that a node lists."""

    node: Positions
    context: Column
    name: Codes  # of its operator


class Operators:
    """`descriptions` has those on nodes, then those of captured graphs, and then a sentinel row."""

    def __init__(self, prof: ProfDirectory, calls: Calls) -> None:
        self._prof, self._calls, self._signatures = prof, calls, Signatures()
        on_nodes, node = self._on_nodes()
        self._by_name = KeyIndex(_name_key(node, on_nodes.name))
        self._sole_description = self._sole_descriptions(node)
        self._first_captured = len(on_nodes)

        captured, records = self._captured()
        ids = pair(records["device"], task_key(records["stream"], records["task"], prof.chip))
        self._captured_by_id = AsOfIndex(ids, records["time"])
        self._captured_models = records["model"].astype(np.int64)
        self.descriptions = Descriptions.concat([on_nodes, captured]).with_sentinel()
        self.tensor_texts = self._signatures.texts()

        listed, self.communication_has_subtasks = self._contexts()
        self.node_has_subtasks = np.bincount(listed.node, minlength=calls.nodes.size + 1) > 0
        self._by_context = KeyIndex(pair(listed.node, listed.context))
        self._context_names = listed.name

    def named(self, node: Positions, name: Codes) -> Positions:
        """The description with each name on each node."""
        return np.where(name != NO_TEXT, self._by_name.first(_name_key(node, name)), NO_ROW).astype(np.int32)

    def of_nodes(self, node: Positions) -> Positions:
        """The description that bears the node's own name, or else its only one."""
        found = self.named(node, self._calls.nodes.name[node])
        return np.where(found != NO_ROW, found, self._sole_description[node])

    def of_contexts(self, node: Positions, context: Column) -> tuple[Mask, Codes]:
        """Whether each subtask is listed on its node, and under which name."""
        found = self._by_context.first(pair(node, context))
        return found != NO_ROW, gather(self._context_names, found)

    def of_captured(self, device: Column, key: Column, ticks: Column, model: Column) -> Positions:
        """Ids are reused, so the description nearest in time holds, if it is of the launch's graph."""
        found = self._captured_by_id.nearest(pair(device, key), ticks)
        fits = gather(self._captured_models, found) == model
        if not self._prof.host.either_version("capture_stream_info"):  # then nothing says what a stream was capturing
            fits |= model < 0
        return np.where((found != NO_ROW) & fits, found + self._first_captured, NO_ROW)

    def _described(self, records: Records, is_static: bool) -> Descriptions:
        """With no attributes or tensors yet."""
        texts = self._prof.texts
        return Descriptions(
            name=texts.of_hashes(records["name"]),
            op_type=texts.of_hashes(records["op_type"]),
            core=texts.of_numbers(records["core"], CORE_TYPES),
            blocks=records["blocks"].astype(np.int32),
            ratio=records["ratio"].astype(np.int16),
            hf32=(records["hf32"] != 0).astype(np.int8),
            is_static=np.full(len(records), is_static, np.int8),
            attributes=np.full(len(records), NO_TEXT, np.int32),
            tensors=np.full(len(records), NO_ROW, np.int32),
        )

    def _node(self, records: Records) -> Positions:
        return self._calls.nodes.find(records["thread"], records["time"])

    def _key(self, records: Records) -> Column:
        return _name_key(self._node(records), self._prof.texts.of_hashes(records["name"]))

    def _on_nodes(self) -> tuple[Descriptions, Positions]:
        """The descriptions that lie in a node, and the node of each."""
        host, texts, nodes = self._prof.host, self._prof.texts, []

        def decode(chunk: RecordChunk) -> Descriptions:
            nodes.append(self._node(chunk.records))
            return self._described(chunk.records, chunk.is_static)

        described = host.file("node_basic_info").decode(BASICS, decode)
        node = np.concatenate(nodes)
        is_operator = (node != NO_ROW) & (described.core != texts.code("FFTS_PLUS"))
        described.keep(is_operator)
        node = node[is_operator]

        keys = _name_key(node, described.name)
        attributes = host.file("node_attr_info").gather(
            ATTRIBUTES, lambda c: {"key": self._key(c.records), "text": texts.of_hashes(c.records["text"])}
        )
        described.attributes = gather(attributes["text"], lookup(keys, attributes["key"]))
        tensor_keys, tensors = self._tensors()
        described.tensors = gather(tensors, lookup(keys, tensor_keys))
        return described, node

    def _sole_descriptions(self, node: Positions) -> Positions:
        """Each node's description, if it has just one. After a loss, the one that is left may be another task's."""
        sole = np.full(self._calls.nodes.size + 1, NO_ROW, np.int32)
        if not self._prof.host.file("node_basic_info").integrity(BASICS).is_incomplete:
            alone = np.flatnonzero(np.bincount(node)[node] == 1)
            sole[node[alone]] = alone
        return sole

    def _tensors(self) -> tuple[Column, Positions]:
        """Operators' keys, and the number of each one's list of tensors. More than five take several records."""

        def decode(chunk: RecordChunk) -> Fields:
            counts = chunk.records["count"]
            numbers = self._signatures.number(counts, chunk.records["tensors"][np.arange(5) < counts[:, None]])
            losses = np.full(len(counts), chunk.losses, np.int32)
            return {"key": self._key(chunk.records), "number": numbers, "losses": losses}

        file = self._prof.host.file("tensor_info")
        parts = file.gather(TENSORS, decode)
        # The operator on either side of a loss may have lost some of its tensors.
        steps = np.diff(parts["losses"], prepend=0, append=file.integrity(TENSORS).losses) > 0
        parts = taken(parts, ~np.isin(parts["key"], parts["key"][steps[:-1] | steps[1:]]))
        parts = taken(parts, order_by(parts["key"]))
        starts = np.flatnonzero(firsts(parts["key"]))
        numbers = self._signatures.concatenated(np.diff(starts, append=len(parts["key"])), parts["number"])
        return parts["key"][starts], numbers

    def _captured(self) -> tuple[Descriptions, Records]:
        """The descriptions of captured graphs, and their records. Each record is a head and then its tensors."""
        file, texts = self._prof.host.file("capture_op_info"), self._prof.texts
        data, starts, sizes = _framed(file)
        first = starts[:SAMPLE_RECORDS], sizes[:SAMPLE_RECORDS]
        form = best_fit(file, {form: _heads(data, *first, form)[0] for form in CAPTURED}, len(first[0]), texts)
        if form.is_refused:
            starts, sizes = starts[:0], sizes[:0]
        records, at = _heads(data, starts, sizes, form)
        if lost := len(starts) - len(at):
            file.report_loss(IMPOSSIBLE("records count more tensors than they hold", file=file.path, count=lost))
        counts = records["count"].astype(np.int64)
        nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        places = np.repeat(at + form.size, counts) + nth * 4 * WORDS
        described = self._described(records, is_static=all(piece.is_static for piece in file.slices))
        if "attributes" in form.names:
            described.attributes = texts.of_hashes(records["attributes"])
        described.tensors = self._signatures.number(counts, data[places[:, None] + np.arange(4 * WORDS)])
        return described, records

    def _contexts(self) -> tuple[_Subtasks, Mask]:
        """The subtasks that nodes list, and for each communication call whether it lists any."""
        communication = self._calls.communication
        has_subtasks = np.zeros(communication.size + 1, np.bool_)

        def decode(chunk: RecordChunk) -> _Subtasks:
            records = chunk.records
            of_collectives = records[records["level"] == COMMUNICATION]
            has_subtasks[communication.find(of_collectives["thread"], of_collectives["time"])] = True
            counts = np.where(records["level"] == NODE, records["count"], 0)
            most = int(counts.max(initial=0))
            return _Subtasks(
                node=np.repeat(self._node(records), counts),
                context=records["ids"][:, :most][np.arange(most) < counts[:, None]],
                name=np.repeat(self._prof.texts.of_hashes(records["name"]), counts),
            )

        listed = self._prof.host.file("context_id_info").decode(CONTEXTS, decode)
        has_subtasks[NO_ROW] = False
        return listed.take(listed.node != NO_ROW), has_subtasks


def _framed(file: RecordFile) -> tuple[Bytes, Ints, Ints]:
    """The bytes of `capture_op_info`, and the start and size of each record in them."""
    least, contents = min(form.size for form in CAPTURED), list(file.contents())
    found, offset = [np.empty((2, 0), np.int64)], 0
    for content in contents:
        data = np.frombuffer(content, np.uint8)
        starts = np.flatnonzero((data[: -least + 1] == 0x5A) & (data[1 : -least + 2] == 0x5A)[: len(data) - least + 1])
        sizes = 24 + data[starts[:, None] + np.arange(12, 16)].view("<u4")[:, 0].astype(np.int64)
        if all(".additional." in piece.stem for piece in file.slices):
            sizes[:] = 256
        levels = data[starts + 2] | data[starts + 3].astype(np.int32) << 8
        fits = (sizes >= least) & (levels % 500 == 0) & (levels > 0)
        starts, sizes, lost = chained(starts[fits], sizes[fits], len(data))
        file.report_damage(lost, "records are cut short or overwritten")
        found.append(np.stack([starts + offset, sizes]))
        offset += len(data)
    starts, sizes = np.concatenate(found, axis=1)
    return np.frombuffer(b"".join(contents), np.uint8), starts, sizes


def _heads(data: Bytes, starts: Ints, sizes: Ints, form: Layout) -> tuple[Records, Ints]:
    """The heads of the records that have room for their tensors, and where those start."""
    starts, sizes = starts[sizes >= form.size], sizes[sizes >= form.size]
    heads = data[starts[:, None] + np.arange(form.size)].view(form.dtype)[:, 0]
    has_room = heads["count"] <= (sizes - form.size) // (4 * WORDS)
    return heads[has_room], starts[has_room]


def _name_key(node: Positions, name: Codes) -> Column:
    return pair(node, name - NO_TEXT)  # so that no code is negative
