"""Collectives, their tasks and their groups."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import NO_NOTIFY
from profetl.ascend.groups import DATA_TYPE_BYTES, group_hash, hash_fits, name_parts
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import NO_ROW, Ints, dictionary_array, ints, nullable
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather, occurrence
from profetl.columns.matching import InOrder, match_rows
from profetl.dataset.process_tables import ProcessTables
from profetl.diagnostics import Code
from profetl.readers.db.conversions import known, masked, span
from profetl.readers.db.database import Database, DbRows
from profetl.readers.db.links import Connected
from profetl.readers.db.tasks import Tasks

GROUP_HASH = Code(
    "db.group_hash",
    "info",
    "A communication group's name does not hash to the digits in its collectives' names, and no file gives its hash.",
    "Supply `analysis.db`. Without it, the group matches cards read from a db, but not those read from text.",
)

_OPS = "opId opName opType groupName startNs endNs connectionId count dataType algType relay retry deviceId rankSize"
_TASKS = (
    "globalTaskId opId taskType groupName planeId srcRank dstRank size notifyId transportType linkType rdmaType"
    " dataType isMaster"
)


def read_communication(
    db: Database, cards: ProcessTables, tasks: Tasks, known_hashes: Mapping[str, list[str]]
) -> Connected:
    """`known_hashes` holds the groups under which a summary lists each collective's name."""
    ops = db.read("COMMUNICATION_OP", _OPS)
    groups = _Groups(db, cards, ops, known_hashes)
    ids = cards.new_ids("collectives", len(ops["opId"]))
    of_its_tasks, position = _read_tasks(db, cards, tasks, ops, ids, groups)
    if not len(ids):
        return Connected(ids, ids)
    # Not every release states a collective's device. Its tasks tell it, or else a task that the same call launched.
    stated = ops["deviceId"]
    of_same_call = gather(tasks.device, KeyIndex(tasks.connection).first(ops["connectionId"]))
    device = np.select([stated >= 0, of_its_tasks >= 0], [stated, of_its_tasks], default=of_same_call)

    name, data_type = db.text(ops["opName"]), db.enum("ENUM_HCCL_DATA_TYPE", ops["dataType"])
    sizes = pa.array([DATA_TYPE_BYTES.get(kind) for kind in data_type.dictionary.to_pylist()], pa.int64())
    parts = name_parts(name)
    columns = span(ops["startNs"], ops["endNs"]) | parts
    columns |= {
        "id": ids,
        "name": name,
        "op_type": pc.coalesce(db.text(ops["opType"]).cast(pa.string()), parts["op_type"]),
        "comm_group": groups.hashes(ops["groupName"]),
        "bytes": pc.multiply(nullable(ops["count"]), sizes.take(data_type.indices)),
        "element_count": nullable(ops["count"]),
        "data_type": data_type,
        "algorithm": db.text(ops["algType"]),
        "is_relayed": _flag(ops["relay"]),
        "is_retried": _flag(ops["retry"]),
    }
    cards.append_by_device("collectives", device, columns)
    for card, chosen in cards.by_device(device):
        card.append_rows(
            "comm_groups", groups.rows(ops["groupName"][chosen], position[chosen], ops["rankSize"][chosen])
        )
    return Connected(ids, ops["connectionId"])


def _read_tasks(
    db: Database, cards: ProcessTables, tasks: Tasks, ops: DbRows, ids: Ints, groups: "_Groups"
) -> tuple[Ints, Ints]:
    """Returns each collective's device, and this side's position in its group."""
    # The last slot is a sentinel, which takes the tasks of no collective.
    device, position = np.full(len(ids) + 1, -1), np.full(len(ids) + 1, -1)
    by_op = KeyIndex(ops["opId"])
    own_row = _rows_of_replays(db, tasks) if tasks.index.has_repeats else None
    at = 0
    for info in db.batches("COMMUNICATION_TASK_INFO", _TASKS):
        row, task = tasks.described("COMMUNICATION_TASK_INFO", info["globalTaskId"])
        # Each task takes one row, even if the table lists it twice.
        is_new = ~tasks.is_communication[task] if own_row is None else own_row[task] == at + row
        is_new &= occurrence(np.where(is_new, task, -1)) == 0
        at += len(info["opId"])
        task, info = task[is_new], {name: column[row[is_new]] for name, column in info.items()}
        op = by_op.first(info["opId"])
        tasks.is_communication[task] = True
        tasks.name[task] = np.where(tasks.is_kernel[task], tasks.name[task], info["taskType"])
        device[op] = tasks.device[task]
        np.maximum.at(position, op, np.where(info["srcRank"] == NO_ID, -1, info["srcRank"]))
        notify = info["notifyId"]
        columns = span(tasks.start[task], tasks.end[task]) | {
            "id": tasks.id[task],
            "name": db.text(info["taskType"]),
            "collective_id": nullable(gather(ids, op)),
            "comm_group": groups.hashes(info["groupName"]),
            "plane": known(info["planeId"]),
            "is_master": _flag(info["isMaster"]),
            "src_group_rank": known(info["srcRank"]),
            "dst_group_rank": known(info["dstRank"]),
            "transport": db.enum("ENUM_HCCL_TRANSPORT_TYPE", info["transportType"]),
            "link": db.enum("ENUM_HCCL_LINK_TYPE", info["linkType"]),
            "rdma_type": db.enum("ENUM_HCCL_RDMA_TYPE", info["rdmaType"]),
            "data_type": db.enum("ENUM_HCCL_DATA_TYPE", info["dataType"]),
            "bytes": nullable(info["size"]),
            "notify_number": masked(notify.view(np.uint64), (notify == -1) | (notify == NO_NOTIFY)).cast(pa.string()),
        }
        cards.append_by_device("comm_tasks", tasks.device[task], columns)
    return device[:-1], position[:-1]


def _rows_of_replays(db: Database, tasks: Tasks) -> Ints:
    """Each task's row of `COMMUNICATION_TASK_INFO`, where replays of a graph share a `globalTaskId`.

    The n-th replay takes the n-th row with its id. If the rows run out, it takes the first.
    """
    listed = tasks.index.place(db.read("COMMUNICATION_TASK_INFO", "globalTaskId")["globalTaskId"])
    place = np.full(len(tasks.id), NO_ROW)
    place[tasks.index.order] = np.repeat(np.arange(len(tasks.index.keys)), np.diff(tasks.index.starts))
    replays = pa.table({"place": nullable(place), "start_ns": tasks.start})
    own = match_rows(replays, pa.table({"place": listed}), InOrder(("place",), same_count=False, required="place"))
    return np.where(own != NO_ROW, own, KeyIndex(listed).first(place))


def _flag(values: Ints) -> pa.Array:
    return masked(values > 0, values < 0)


class _Groups:
    """The file names groups, and the other forms give only their hashes."""

    def __init__(self, db: Database, cards: ProcessTables, ops: DbRows, known_hashes: Mapping[str, list[str]]) -> None:
        self._db = db
        self._hashes: dict[str, str] = {}
        strings, first = np.unique(ops["groupName"], return_index=True)
        for group, op in zip(db.text(strings).to_pylist(), db.text(ops["opName"][first]).to_pylist(), strict=True):
            listed = known_hashes.get(op, [])
            if group is None or self._hash(group) in listed:
                continue
            if len(listed) == 1:
                self._hashes[group] = listed[0]
            elif op and not hash_fits(self._hash(group), op):
                cards.report(GROUP_HASH(f"the group {group!r} does not fit the name {op!r}", file=db.file))

    def hashes(self, strings: Ints) -> pa.Array:
        names = self._db.text(strings)
        return dictionary_array(ints(names.indices), [self._hash(name) for name in names.dictionary.to_pylist()])

    def rows(self, strings: Ints, position: Ints, size: Ints) -> list[DbRows]:
        distinct, group = np.unique(strings, return_inverse=True)
        highest = np.full((2, len(distinct)), -1)
        np.maximum.at(highest[0], group, position)
        np.maximum.at(highest[1], group, np.where(size == NO_ID, -1, size))
        return [
            {
                "comm_group": self._hash(name),
                "name": None if name.isdecimal() else name,
                "group_rank": position if position >= 0 else None,
                "size": size if size > 0 else None,
            }
            for name, position, size in zip(self._db.text(distinct).to_pylist(), *highest.tolist(), strict=True)
            if name is not None
        ]

    def _hash(self, name: str) -> str:
        """A group whose name was not recorded is listed under its hash."""
        if name not in self._hashes:
            self._hashes[name] = name if name.isdecimal() else group_hash(name)
        return self._hashes[name]
