"""`TASK`, and the tables that say more about its rows through `globalTaskId`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.ascend.db_tables import DEVICE_MARKER, KERNEL_TEXTS
from profetl.ascend.ids import NO_ID
from profetl.ascend.reports import IDLE_TASK
from profetl.columns.arrays import NO_ROW, Ints, Mask, mask, nullable
from profetl.columns.asof import AsOfIndex
from profetl.columns.hashing import row_hash
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.db.conversions import ORPHANS, known, masked, span, where
from profetl.readers.db.database import Database, DbRows
from profetl.readers.db.host import Markers
from profetl.readers.db.links import Connected

_COLUMNS = "startNs endNs deviceId connectionId globalTaskId taskType contextId streamId taskId modelId"


class Tasks:
    """Every task, as integers. The replays of a graph's task share a `globalTaskId`."""

    def __init__(self, db: Database, cards: ProcessTables) -> None:
        self._db, self._cards = db, cards
        rows = db.read("TASK", _COLUMNS)
        is_marker = mask(pc.equal(db.text(rows["taskType"]), DEVICE_MARKER))
        self._markers = where(rows, is_marker)
        self._rows = rows = where(rows, ~is_marker) if is_marker.any() else rows
        self.start, self.end, self.device = rows["startNs"], rows["endNs"], rows["deviceId"]
        self.connection, self.stream = rows["connectionId"], rows["streamId"]
        self.index = KeyIndex(rows.pop("globalTaskId"))
        self.id = cards.new_ids("tasks", len(self.start))
        self.name = rows["taskType"].copy()  # string ids, until a table names the task better
        self.is_kernel = np.zeros(len(self.id), np.bool_)
        self.is_communication = np.zeros(len(self.id), np.bool_)

    def described(self, table: str, global_ids: Ints) -> tuple[Ints, Ints]:
        """Each match between rows of a table and tasks, as positions in both."""
        row, task = self.index.pairs(global_ids)
        lost = int((self.index.place(global_ids) < 0).sum())
        self._cards.report(ORPHANS(f"rows of {table} describe no task", file=self._db.file, count=lost))
        return row, task

    def read_kernels(self) -> None:
        db = self._db
        # Since `blockNum` exists, `blockDim` is a string.
        strings = ("gridDim", "blockDim") if db.has("COMPUTE_TASK_INFO", "blockNum") else ()
        numbers = ("globalTaskId", "blockNum|blockDim", "mixBlockNum|mixBlockDim", "hf32Eligible")
        for info in db.batches("COMPUTE_TASK_INFO", " ".join((*numbers, *KERNEL_TEXTS, *strings))):
            row, task = self.described("COMPUTE_TASK_INFO", info["globalTaskId"])
            computes = ~mask(pc.equal(db.text(info["taskType"][row]), IDLE_TASK))
            info, task = {name: column[row[computes]] for name, column in info.items()}, task[computes]
            self.name[task], self.is_kernel[task] = info["name"], True
            columns = self._shared(task) | {
                ours: db.text(info[theirs], _unquoted if theirs.startswith(("input", "output")) else None)
                for theirs, ours in KERNEL_TEXTS.items()
            }
            hf32 = db.text(info["hf32Eligible"], pc.utf8_upper)
            columns |= {
                "block_num": masked(info["blockNum"], info["blockNum"] <= 0),
                "mix_block_num": masked(info["mixBlockNum"], (info["blockNum"] <= 0) | (info["mixBlockNum"] < 0)),
                "hf32_eligible": pc.is_in(hf32.dictionary, pa.array(["YES", "1"])).take(hf32.indices),
                "extra": _dimensions(db, info) if strings else None,
            }
            self._cards.append_by_device("kernels", self.device[task], columns)
        for info in db.batches("COMMUNICATION_SCHEDULE_TASK_INFO", "globalTaskId name"):
            row, task = self.described("COMMUNICATION_SCHEDULE_TASK_INFO", info["globalTaskId"])
            self.name[task] = info["name"][row]

    def add(self) -> tuple[Connected, Connected]:
        """Call this last. Returns the tasks that flows end at, and the wrappers. A collective stands for its tasks."""
        db, is_wrapper = self._db, self._wrappers()
        copies = db.read("MEMCPY_INFO", "globalTaskId size memcpyOperation")
        row, task = self.described("MEMCPY_INFO", copies["globalTaskId"])
        copy = np.full(len(self.id), -1)
        copy[task] = row
        replays = np.diff(self.index.starts)
        is_replayed = np.zeros(len(self.id), np.bool_)
        is_replayed[self.index.order] = np.repeat(replays > 1, replays)
        for first in range(0, len(self.id), resources.current().batch_rows):
            part = slice(first, first + resources.current().batch_rows)
            columns = self._shared(part) | {
                "name": db.text(self.name[part]),
                "task_type": db.text(self._rows["taskType"][part]),
                "is_wrapper": is_wrapper[part],
                "is_replayed": is_replayed[part],
            }
            if len(row):
                columns["bytes"] = nullable(gather(copies["size"], copy[part]))
                columns["direction"] = db.enum("ENUM_MEMCPY_OPERATION", gather(copies["memcpyOperation"], copy[part]))
            self._cards.append_by_device("tasks", self.device[part], columns)
        is_target = ~is_wrapper & (self.is_kernel | ~self.is_communication)
        targets, wrappers = (Connected(self.id[rows], self.connection[rows]) for rows in (is_target, is_wrapper))
        return targets, wrappers

    def add_markers(self, markers: Markers) -> Connected:
        """A marker on a stream is stored as a task. Its message, domain and kind are those of the one on the host."""
        db, rows = self._db, self._markers
        host = KeyIndex(markers.rows.connection).first(rows["connectionId"])
        ids = self._cards.new_ids("markers", len(host))
        columns = span(rows["startNs"], rows["endNs"]) | {
            "id": ids,
            "name": db.text(np.where(host < 0, rows["taskType"], gather(markers.message, host))),
            "domain": db.text(gather(markers.domain, host)),
            "kind": db.enum("ENUM_MSTX_EVENT_TYPE", gather(markers.kind, host)),
            "stream": known(rows["streamId"]),
        }
        self._cards.append_by_device("markers", rows["deviceId"], columns)
        return Connected(ids, rows["connectionId"])

    def _shared(self, task: Ints | slice) -> DbRows:
        """The columns that `tasks` and `kernels` both have."""
        names = {"stream": "streamId", "task_number": "taskId", "context": "contextId", "model": "modelId"}
        columns = {ours: known(self._rows[theirs][task]) for ours, theirs in names.items()}
        return {"id": self.id[task]} | span(self.start[task], self.end[task]) | columns

    def _wrappers(self) -> Mask:
        """Which tasks only wrap subtasks. A subtask has a context, and runs during a task of its number with none.

        Task numbers are reused, so only the last such task to start before a subtask ends can be its wrapper:

            stream  task  context  start  end
            2       7     none     100    200    a wrapper
            2       7     0        110    150    its subtask
            2       7     none     900    910    the number again: a plain task
        """
        context = self._rows["contextId"]
        is_subtask = (context >= 0) & (context != NO_ID)
        is_wrapper = np.zeros(len(context), np.bool_)
        if not is_subtask.any():
            return is_wrapper
        subtasks = np.flatnonzero(is_subtask)
        plain = np.flatnonzero(~(is_subtask | self.is_kernel | self.is_communication))
        key = row_hash(*(self._rows[name] for name in ("deviceId", "streamId", "taskId")))
        outer = gather(plain, AsOfIndex(key[plain], self.start[plain]).before(key[subtasks], self.end[subtasks]))
        wraps = (outer != NO_ROW) & (self.end[outer] >= self.start[subtasks])
        is_wrapper[outer[wraps]] = True
        return is_wrapper


def _unquoted(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, '"')


def _dimensions(db: Database, info: DbRows) -> pa.Array | None:
    """The grid and block of a SIMT kernel, as `extra`."""
    grid, block = (db.text(info[name], _digits) for name in ("gridDim", "blockDim"))
    if grid.null_count == len(grid):
        return None
    return pc.binary_join_element_wise(
        '{"grid_dim":"', grid.cast(pa.string()), '","block_dim":"', block.cast(pa.string()).fill_null(""), '"}', ""
    )


def _digits(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"[^\d,;]", "")
