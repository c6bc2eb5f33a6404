"""The raw reader's rows and a vendor db's, in one shape. The db is read here with plain SQL, not by our db reader."""

import sqlite3
from collections import defaultdict

import pytest

from profetl.ascend.metrics import from_db
from tests.support import vendor
from tests.support.converting import rows
from tests.support.vendor_dbs import core_type

DB_TABLES = "STRING_IDS,CANN_API,TASK,COMPUTE_TASK_INFO"
NONE = 0xFFFFFFFF
TENSORS = {
    f"{side}_{ours}": f"{side}{theirs}"
    for side in ("input", "output")
    for ours, theirs in (("shapes", "Shapes"), ("dtypes", "DataTypes"), ("formats", "Formats"))
}
KERNEL_TEXTS = {"name": "name", "op_type": "opType", "core_type": "taskType", "op_state": "opState"} | TENSORS


class Db:
    def __init__(self, table):
        """`table(name)` gives a table's rows as dicts."""
        self._table = table
        self.strings = {row["id"]: row["value"] for row in table("STRING_IDS")}

    def table(self, name):
        """The vendor leaves out a table with no rows."""
        try:
            return self._table(name)
        except KeyError:
            return []

    @staticmethod
    def at(path):
        connection = sqlite3.connect(f"file:{path}?immutable=1", uri=True)
        connection.row_factory = sqlite3.Row
        names = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = {name: [dict(row) for row in connection.execute(f"SELECT * FROM {name}")] for name in names}
        connection.close()
        return Db(tables.__getitem__)

    def text(self, number):
        text = self.strings[number].strip('"')
        return None if text in ("N/A", "") else text


def stored_db(case, root, *tables):
    """The db that the vendor's parser makes of a synthetic capture."""
    names = ",".join([DB_TABLES, *tables])
    export = vendor.export(case, root, f"msprof.db:{names}", commands=("export db",))
    return Db(export.table)


def _known(number):
    return None if number in (NONE, -1) else number


def _in_order(tasks):
    return sorted(tasks, key=lambda t: (t["device"], t["stream"], t["task_number"], t["context"] or 0, t["start"]))


def their_calls(db):
    levels = {20000: "acl", 15000: "model", 10000: "node", 5500: "communication", 5000: "runtime"}
    return sorted(
        (row["startNs"], row["endNs"], levels[row["type"]], db.text(row["name"]), *divmod(row["globalTid"], 2**32))
        for row in db.table("CANN_API")
    )


def our_calls(store):
    calls = rows(store, "api_calls", "start_ns", "dur_ns", "level", "name", "pid", "tid")
    return sorted((start, start + dur, *rest) for start, dur, *rest in calls)


def their_tasks(db):
    calls = {row["connectionId"]: (row["startNs"], db.text(row["name"])) for row in db.table("CANN_API")}
    kernels, metrics = {}, defaultdict(dict)
    for row in db.table("COMPUTE_TASK_INFO"):
        kernel = kernels[row["globalTaskId"]] = {ours: db.text(row[theirs]) for ours, theirs in KERNEL_TEXTS.items()}
        blocks = ("blockNum", "mixBlockNum") if "blockNum" in row else ("blockDim", "mixBlockDim")
        kernel["blocks"] = tuple(row[column] for column in blocks)
        kernel["hf32"] = {"YES": True, "NO": False}.get(db.text(row["hf32Eligible"]))
    for row in db.table("TASK"):
        if kernel := kernels.get(row["globalTaskId"]):
            kernel["core_type"] = core_type(kernel["core_type"], db.text(row["taskType"]), row["contextId"])
    for row in db.table("TASK_PMU_INFO"):
        if metric := from_db(db.text(row["name"])):
            metrics[row["globalTaskId"]][metric.column] = row["value"] * metric.scale
    return _in_order(
        {
            "device": row["deviceId"], "stream": row["streamId"], "task_number": row["taskId"],
            "context": _known(row["contextId"]), "model": _known(row["modelId"]), "start": row["startNs"],
            "end": row["endNs"], "type": db.text(row["taskType"]), "call": calls.get(row["connectionId"]),
            "kernel": kernels.get(row["globalTaskId"]), "metrics": metrics.get(row["globalTaskId"], {}),
        }
        for row in db.table("TASK")
    )  # fmt: skip


def our_tasks(store):
    devices = dict(rows(store, "cards", "card", "device"))
    calls = {key: tuple(call) for key, *call in rows(store, "api_calls", "id", "start_ns", "name")}
    launched = {target: calls[source] for source, target in rows(store, "flows", "from_id", "to_id") if source in calls}
    launched |= {task: launched.get(whole) for task, whole in rows(store, "comm_tasks", "id", "collective_id")}
    kernels = {
        row["id"]: {column: row[column] for column in KERNEL_TEXTS}
        | {"blocks": (row["block_num"] or 0, row["mix_block_num"] or 0), "hf32": row["hf32_eligible"]}
        for row in rows(store, "kernels")
    }
    metrics = {row["id"]: row for row in rows(store, "kernel_metrics")}
    return _in_order(
        {column: row[column] for column in ("stream", "task_number", "context", "model")}
        | {"device": devices[row["card"]], "start": row["start_ns"], "end": row["start_ns"] + row["dur_ns"]}
        | {"type": row["task_type"], "call": launched.get(row["id"]), "kernel": kernels.get(row["id"])}
        | {"metrics": metrics.get(row["id"], {})}
        for row in rows(store, "tasks")
    )


def assert_same_rows(store, db, within_ns=0):
    assert our_calls(store) == their_calls(db)
    ours, theirs = our_tasks(store), their_tasks(db)
    assert len(ours) == len(theirs)
    for our, their in zip(ours, theirs, strict=True):
        loose = dict.fromkeys(("start", "end", "metrics"))
        assert our | loose == their | loose
        assert max(abs(our[edge] - their[edge]) for edge in ("start", "end")) <= within_ns, (our, their)
        assert bool(our["metrics"]) == bool(their["metrics"]), (our, their)
        for column, value in their["metrics"].items():
            found, slack = our["metrics"][column] or 0, 0.501 if column.endswith("_ns") else 0
            assert found == value or found == pytest.approx(value, rel=1e-9, abs=slack), (column, their)
