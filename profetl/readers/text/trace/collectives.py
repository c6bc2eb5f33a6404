"""Collectives, their tasks and their groups, from the trace's communication layer."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.groups import DATA_TYPE_BYTES, group_hash, name_parts
from profetl.columns.arrays import Ints, combine_chunks, dictionary_array, ints, mask, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.matching import inverse, match_rows
from profetl.dataset.process_tables import CardTables
from profetl.readers.text.export import TextExport, columns_of
from profetl.readers.text.match_rules import BY_SUBTASK
from profetl.readers.text.trace.lanes import number
from profetl.readers.text.trace.to_cards import SliceRouter

_KEYS = ["start_ns", "dur_ns", "stream", "task_number", "context"]


class Collectives:
    def __init__(self, router: SliceRouter) -> None:
        self._router, self._export = router, router.export
        self._has_tasks = router.buffers["comm_tasks"].rows > 0
        self._ops = [np.empty((5, 0), np.int64)]  # id, lane, start, duration and connection number
        self._tasks = [np.empty((2, 0), np.int64)]  # id and connection number

    def note_tasks(self, ids: Ints, batch: pa.RecordBatch) -> None:
        if self._has_tasks:
            self._tasks.append(np.stack([ids, ints(batch["connection"])]))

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
        self._ops.append(np.stack([ids, lane, ints(batch["start_ns"]), ints(batch["dur_ns"], 0), connection]))
        for at in np.unique(lane).tolist():
            # Before 2025 the lane has the group's position, which says nothing beyond this file.
            if found := re.fullmatch(
                r"Group (?!\d{1,5} )(.+?)(?: Aicpu)? Communication", self._router.lanes.all[at].name
            ):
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
        task_id, connection = np.concatenate(self._tasks, axis=1)
        owner = self._owners(lane, ints(keys["start_ns"]), gather(connection, lookup(ids, task_id)))
        plane, at = router.lanes.found(r"^Plane (\d+)$"), 0
        for batch in router.batches("comm_tasks"):
            part = slice(at, at := at + len(batch))
            links = {"collective_id": nullable(owner[part]), "plane": nullable(plane[lane[part]])}
            router.add("comm_tasks", batch, links, ids[part])

    def _owners(self, lane: Ints, start: Ints, connection: Ints) -> Ints:
        """A task's collective has its connection number. Failing that, it is the one under way in the task's group."""
        op_id, op_lane, op_start, op_duration, op_connection = np.concatenate(self._ops, axis=1)
        owner = np.full(len(lane), -1, np.int64)
        group = self._group_lanes(np.unique(op_lane).tolist())[lane]
        for at in np.unique(group[group >= 0]).tolist():
            tasks, ops = np.flatnonzero(group == at), np.flatnonzero(op_lane == at)
            ops = ops[np.argsort(op_start[ops], kind="stable")]
            timed = ops[np.maximum(np.searchsorted(op_start[ops], start[tasks], "right") - 1, 0)]
            spans = (op_start[timed] <= start[tasks]) & (start[tasks] <= op_start[timed] + op_duration[timed])
            # A replayed graph uses its connection numbers again, so they decide only where time disagrees.
            agrees = (connection[tasks] < 0) | (op_connection[timed] == connection[tasks])
            named = gather(ops, lookup(np.where(connection[tasks] < 0, -2, connection[tasks]), op_connection[ops]))
            fallback = np.where(spans & ~agrees & (op_connection[timed] < 0), timed, -1)
            owner[tasks] = gather(op_id, np.where(spans & agrees, timed, np.where(named >= 0, named, fallback)))
        return owner

    def _group_lanes(self, op_lanes: list[int]) -> Ints:
        """For each lane, the lane of its group's collectives: a group's planes follow it. In 2023 they precede it."""
        lanes = self._router.lanes.all
        groups = []
        for lane in lanes:
            near = sorted((number(lanes[at].tid), at) for at in op_lanes if lanes[at].layer is lane.layer)
            before = [at for tid, at in near if tid <= number(lane.tid)]
            groups.append(before[-1] if before else near[0][1] if len(near) == 1 else -1)
        return np.array(groups, np.int64)


def add_groups(export: TextExport) -> None:
    """Call this after the summaries, whose hashes outrank one computed from a lane's name."""
    for card in export.cards.devices:
        if not card.rows("collectives"):
            continue
        ops = card.read("collectives", ["id", "comm_group"])
        ids, names = ints(ops["id"]), list(export.named_groups)
        named = np.full(len(ids), -1)
        for at, parts in enumerate(export.named_groups.values()):
            named[np.isin(ids, np.concatenate(parts))] = at
        hashes = dictionary_array(named, [name if name.isdecimal() else group_hash(name) for name in names])
        card.fill("collectives", comm_group=hashes)
        group = combine_chunks(pc.coalesce(ops["comm_group"], hashes.cast(pa.string()))).dictionary_encode()
        code = ints(group.indices)
        tasks = card.read("comm_tasks", ["collective_id", "src_group_rank"])
        task_code = gather(code, lookup(ints(tasks["collective_id"]), ids))
        if len(tasks):
            card.fill("comm_tasks", comm_group=dictionary_array(task_code, group.dictionary))
        position, name = np.full((2, len(group.dictionary) + 1), -1)
        np.maximum.at(position, task_code, ints(tasks["src_group_rank"]))
        np.maximum.at(name, code, named)
        rows = {
            "comm_group": group.dictionary,
            "name": dictionary_array(name[:-1], [None if text.isdecimal() else text for text in names]),
            "group_rank": nullable(position[:-1]),
            "size": nullable(
                gather(np.array([export.group_sizes.get(text, -1) for text in names], np.int64), name[:-1])
            ),
        }
        is_known = mask(pc.or_(rows["name"].is_valid(), rows["group_rank"].is_valid()))
        card.append("comm_groups", pa.table(rows).filter(is_known))


def _task_ids(card: CardTables, rows: pa.Table) -> Ints:
    tasks = card.read("tasks", ["id", *_KEYS])
    found = match_rows(rows, tasks, *BY_SUBTASK)
    if (found >= 0).any():
        own = rows["name"].cast(pa.string()).take(nullable(inverse(found, len(tasks))))
        card.replace("tasks", name=pc.coalesce(own, card.read("tasks", ["name"])["name"]))
    ids = gather(ints(tasks["id"]), found)
    ids[found < 0] = card.append("tasks", columns_of("tasks", rows.filter(found < 0)) | {"is_wrapper": False})
    return ids
