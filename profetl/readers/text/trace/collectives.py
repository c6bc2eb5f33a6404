"""Collectives, their tasks and their groups, from the trace's communication layer.

That layer has a lane for each group's collectives, followed by a lane for each of the group's planes, with its tasks.
A task does not name its collective, so two joins find it:

    lane                    slice        start  end  stream, task  connection_id
    Group 5 Communication   allReduce_0  100    200                31
    Plane 0                 Notify_Wait  110    150  4, 17
    (Ascend Hardware)       NOTIFY_WAIT  110    150  4, 17         31

The plane's task is first matched with its twin on the stream, by stream, task number and time. It takes that row's id
and connection id. Its collective is then the one of its group that is under way at 110, if the connection ids agree.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.groups import DATA_TYPE_BYTES, group_hash, name_parts
from profetl.columns.arrays import NO_ROW, Ints, combine_chunks, dictionary_array, ints, mask, nullable
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, lookup
from profetl.columns.matching import inverse, match_rows
from profetl.dataset.process_tables import CardTables
from profetl.readers.text.export import TextExport, columns_of
from profetl.readers.text.match_rules import BY_SUBTASK
from profetl.readers.text.trace.lanes import number
from profetl.readers.text.trace.to_cards import SliceRouter

_KEYS = ["start_ns", "dur_ns", "stream", "task_number", "context"]
# Before 2025 the lane has the group's position, a short number that says nothing beyond this file.
_NAMED_GROUP = re.compile(r"Group (?!\d{1,5} )(.+?)(?: Aicpu)? Communication")


class _Ops(NamedTuple):
    """Collectives, as far as their tasks need them."""

    id: Ints
    lane: Ints
    start: Ints
    duration: Ints
    connection: Ints  # or -1


class Collectives:
    def __init__(self, router: SliceRouter) -> None:
        self._router, self._export = router, router.export
        self._has_tasks = router.buffers["comm_tasks"].rows > 0
        self._ops = [np.empty((len(_Ops._fields), 0), np.int64)]  # stacked, for each batch
        self._task_ids, self._task_connections = [np.empty(0, np.int64)], [np.empty(0, np.int64)]

    def note_tasks(self, ids: Ints, batch: pa.RecordBatch) -> None:
        """Remember the connection ids of the tasks on the streams."""
        if self._has_tasks:
            self._task_ids.append(ids)
            self._task_connections.append(ints(batch["connection"]).copy())  # a view would keep the batch

    def add(self, batch: pa.RecordBatch) -> None:
        columns, lane = name_parts(batch["name"]), ints(batch["lane"])
        connection = np.full(len(batch), -1)
        if "connection" in batch.schema.names:
            sizes = pa.array(
                [DATA_TYPE_BYTES.get(kind) for kind in batch["data_type"].dictionary.to_pylist()], pa.int64()
            )
            columns["bytes"] = pc.multiply(batch["element_count"], sizes.take(batch["data_type"].indices))
            connection = ints(batch["connection"])
        ids = self._router.add("collectives", batch, columns)
        self._ops.append(np.stack(_Ops(ids, lane, ints(batch["start_ns"]), ints(batch["dur_ns"], 0), connection)))
        for at in np.unique(lane).tolist():
            if found := _NAMED_GROUP.fullmatch(self._router.lanes.all[at].name):
                self._export.named_groups.setdefault(found[1], []).append(ids[lane == at])
                if "size" in batch.schema.names and (size := pc.max(batch["size"].filter(lane == at)).as_py()):
                    self._export.group_sizes[found[1]] = size

    def add_tasks(self) -> None:
        """A task on a plane is also on its stream, where it already has a row, unless the trace lacks that layer."""
        if not self._has_tasks:
            return
        router = self._router
        keys = router.narrow("comm_tasks", ["lane", "name", *_KEYS])
        lane, ids = ints(keys["lane"]), np.empty(len(keys), np.int64)
        for card, rows in router.by_card(lane):
            ids[rows] = _task_ids(card, keys.take(rows))
        connection = gather(np.concatenate(self._task_connections), lookup(ids, np.concatenate(self._task_ids)))
        owner = self._owners(lane, ints(keys["start_ns"]), connection)
        plane, first = router.lanes.found(r"^Plane (\d+)$"), 0
        for batch in router.batches("comm_tasks"):
            part = slice(first, first + len(batch))
            links = {"collective_id": nullable(owner[part]), "plane": nullable(plane[lane[part]])}
            router.add("comm_tasks", batch, links, ids[part])
            first = part.stop

    def _owners(self, lane: Ints, start: Ints, connection: Ints) -> Ints:
        """The id of each task's collective, or -1."""
        ops = _Ops(*np.concatenate(self._ops, axis=1))
        owner = np.full(len(lane), -1, np.int64)
        group_lane = self._group_lanes(np.unique(ops.lane).tolist())[lane]
        for group in np.unique(group_lane[group_lane >= 0]).tolist():
            tasks, own = np.flatnonzero(group_lane == group), np.flatnonzero(ops.lane == group)
            own = own[np.argsort(ops.start[own], kind="stable")]
            owner[tasks] = _owners_in_group(_Ops(*(column[own] for column in ops)), start[tasks], connection[tasks])
        return owner

    def _group_lanes(self, op_lanes: list[int]) -> Ints:
        """For each lane, the lane of its group's collectives: a group's planes follow it. In 2023 they precede it."""
        lanes = self._router.lanes.all
        groups = []
        for lane in lanes:
            near = sorted((number(lanes[at].tid), at) for at in op_lanes if lanes[at].layer is lane.layer)
            before = [at for tid, at in near if tid <= number(lane.tid)]
            if before:
                groups.append(before[-1])
            elif len(near) == 1:
                groups.append(near[0][1])
            else:
                groups.append(-1)
        return np.array(groups, np.int64)


def _owners_in_group(ops: _Ops, start: Ints, connection: Ints) -> Ints:
    """`ops` are in time order. A replayed graph reuses connection ids, so they decide only where time cannot."""
    latest = np.maximum(np.searchsorted(ops.start, start, "right") - 1, 0)
    is_under_way = (ops.start[latest] <= start) & (start <= ops.start[latest] + ops.duration[latest])
    connection_agrees = (connection < 0) | (ops.connection[latest] == connection)
    connected = KeyIndex(ops.connection).first(connection)
    has_no_connection = ops.connection[latest] < 0
    found = np.select(
        [is_under_way & connection_agrees, connected != NO_ROW, is_under_way & has_no_connection],
        [latest, connected, latest],
        default=NO_ROW,
    )
    return gather(ops.id, found)


def add_groups(export: TextExport) -> None:
    """Call this after the summaries, whose hashes outrank one computed from a lane's name."""
    for card in export.cards.devices:
        if card.rows("collectives") and (export.named_groups or card.rows("comm_tasks")):
            _add_groups(export, card)


def _add_groups(export: TextExport, card: CardTables) -> None:
    ops = card.read("collectives", ["id", "comm_group"])
    ids, names = ints(ops["id"]), list(export.named_groups)
    op_name = np.full(len(ids), NO_ROW)  # a position in `names`
    for at, parts in enumerate(export.named_groups.values()):
        op_name[np.isin(ids, np.concatenate(parts))] = at
    hashes = dictionary_array(op_name, [name if name.isdecimal() else group_hash(name) for name in names])
    card.fill("collectives", comm_group=hashes)

    groups = combine_chunks(pc.coalesce(ops["comm_group"], hashes.cast(pa.string()))).dictionary_encode()
    op_group = ints(groups.indices)
    tasks = card.read("comm_tasks", ["collective_id", "src_group_rank"])
    task_group = gather(op_group, lookup(ints(tasks["collective_id"]), ids))
    if len(tasks):
        card.fill("comm_tasks", comm_group=dictionary_array(task_group, groups.dictionary))

    group_name = _highest(op_name, op_group, len(groups.dictionary))
    sizes = np.array([export.group_sizes.get(name, -1) for name in names], np.int64)
    rows = {
        "comm_group": groups.dictionary,
        "name": dictionary_array(group_name, [None if name.isdecimal() else name for name in names]),
        "group_rank": nullable(_highest(ints(tasks["src_group_rank"]), task_group, len(groups.dictionary))),
        "size": nullable(gather(sizes, group_name)),
    }
    is_known = mask(pc.or_(rows["name"].is_valid(), rows["group_rank"].is_valid()))
    card.append("comm_groups", pa.table(rows).filter(is_known))


def _highest(values: Ints, group: Ints, count: int) -> Ints:
    """The highest value of each of `count` groups, or -1. Rows of group -1 fall into a sentinel slot at the end."""
    highest = np.full(count + 1, -1)
    np.maximum.at(highest, group, values)
    return highest[:-1]


def _task_ids(card: CardTables, rows: pa.Table) -> Ints:
    """The row in `tasks` of each task on a plane, which gives it its name. Those that have none are added."""
    tasks = card.read("tasks", ["id", *_KEYS])
    found = match_rows(rows, tasks, *BY_SUBTASK)
    if (found >= 0).any():
        own = rows["name"].cast(pa.string()).take(nullable(inverse(found, len(tasks))))
        card.replace("tasks", name=pc.coalesce(own, card.read("tasks", ["name"])["name"]))
    ids = gather(ints(tasks["id"]), found)
    ids[found < 0] = card.append("tasks", columns_of("tasks", rows.filter(found < 0)) | {"is_wrapper": False})
    return ids
