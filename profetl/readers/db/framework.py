"""PyTorch's operators, queue operations and Python frames, and the flows that start at them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.db_tables import FRAME, QUEUE
from profetl.columns.arrays import Ints, dictionary_array, ints, mask, nullable
from profetl.columns.index import KeyIndex
from profetl.columns.joins import gather
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.db.conversions import span, thread, where
from profetl.readers.db.database import Database, DbRows
from profetl.readers.db.links import Connected, Targets

_COLUMNS = (
    "startNs endNs globalTid connectionId name sequenceNumber fwdThreadId inputDtypes inputShapes callchainId type"
)
_CATEGORIES = ("cpu_op", "enqueue", "dequeue", "python_function")
_OP, _ENQUEUE, _DEQUEUE, _FRAME = range(4)


def read_framework(db: Database, cards: ProcessTables, targets: Targets) -> None:
    """`targets` are the rows on the device."""
    stacks = _Stacks(db)
    linked = []
    for rows in db.batches("PYTORCH_API", _COLUMNS):
        name = db.text(rows["name"])
        is_dequeue = mask(pc.starts_with(name.dictionary, "dequeue", ignore_case=True).take(name.indices))
        is_queue, is_frame = rows["type"] == QUEUE, rows["type"] == FRAME
        category = np.select([is_queue & is_dequeue, is_queue, is_frame], [_DEQUEUE, _ENQUEUE, _FRAME], default=_OP)
        shapes, dtypes = _shapes_and_types(db, rows["inputShapes"], rows["inputDtypes"])
        columns = span(rows["startNs"], rows["endNs"]) | thread(rows["globalTid"])
        columns |= {
            "name": name,
            "category": dictionary_array(category, _CATEGORIES),
            "sequence_number": nullable(rows["sequenceNumber"]),
            "forward_tid": nullable(np.maximum(rows["fwdThreadId"], 0), 0),
            "input_shapes": shapes,
            "input_dtypes": dtypes,
            "call_stack": stacks.of(rows["callchainId"]),
        }
        ids = cards.host.append("framework_ops", columns)
        is_target = (category == _DEQUEUE) | (rows["fwdThreadId"] > 0)  # a dequeue, or a backward operator
        narrow = {"id": ids, "link": rows["connectionId"], "start": rows["startNs"], "is_target": is_target}
        linked.append(where(narrow | {"is_queue": is_queue}, rows["connectionId"] >= 0))
    if linked:
        _add_flows(db, cards, {name: np.concatenate([part[name] for part in linked]) for name in linked[0]}, targets)
    for rows in db.batches("GC_RECORD", "startNs endNs globalTid"):
        columns = span(rows["startNs"], rows["endNs"]) | thread(rows["globalTid"])
        cards.host.append("framework_ops", columns | {"name": "GC", "category": "GC"})


def _add_flows(db: Database, cards: ProcessTables, ops: DbRows, targets: Targets) -> None:
    """An operator's `connectionId` is only a key into `CONNECTION_IDS`, which lists its real connections.

    operator        its connections    also held by       flow
    aten::mm        31                 a task             async_npu, to the task
    Enqueue@mm      32                 Dequeue@mm         async_task_queue
    aten::mm        33                 MmBackward0        fwdbwd, as no task has it
    """
    links = db.read("CONNECTION_IDS", "id connectionId")
    op, link = KeyIndex(links["id"]).pairs(ops["link"])
    ends = {name: column[op] for name, column in ops.items()} | {"connection": links["connectionId"][link]}
    queue, rest = where(ends, ends["is_queue"]), where(ends, ~ends["is_queue"])
    targets.link(cards, "async_npu", Connected(rest["id"], rest["connection"]))
    _link_on_host(cards, "async_task_queue", queue)
    _link_on_host(cards, "fwdbwd", where(rest, targets.index.place(rest["connection"]) < 0))


def _link_on_host(cards: ProcessTables, kind: str, ends: DbRows) -> None:
    """Rows that reach one connection are linked: the enqueue or the forward operator to each of the others."""
    order = np.lexsort((ends["start"], ends["is_target"], ends["connection"]))
    ids, connection = ends["id"][order], ends["connection"][order]
    is_first = np.diff(connection, prepend=-1) != 0
    sources, targets = (Connected(ids[chosen], connection[chosen]) for chosen in (is_first, ~is_first))
    Targets(targets).link(cards, kind, sources)


def _shapes_and_types(db: Database, shapes: Ints, dtypes: Ints) -> tuple[pa.Array, pa.Array]:
    """Some releases swap the two columns. Only types have letters."""
    first, second = db.text(shapes), db.text(dtypes)
    has_letters = [
        mask(pc.match_substring_regex(texts.dictionary, "[A-Za-z]").take(texts.indices)) for texts in (first, second)
    ]
    is_swapped = has_letters[0] & ~has_letters[1]
    shapes, dtypes = np.where(is_swapped, dtypes, shapes), np.where(is_swapped, shapes, dtypes)
    return db.text(shapes, _on_one_line), db.text(dtypes, _on_one_line)


def _on_one_line(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"[\r\n]+", "")


class _Stacks:
    """`PYTORCH_CALLCHAINS`, kept as string ids and joined into text only for the rows at hand."""

    def __init__(self, db: Database) -> None:
        self._db = db
        rows = db.read("PYTORCH_CALLCHAINS", "id stack stackDepth")
        order = np.argsort(rows["stackDepth"], kind="stable")
        self._index, self._frames = KeyIndex(rows["id"][order]), rows["stack"][order]

    def of(self, chains: Ints) -> pa.Array:
        distinct, code = np.unique(chains, return_inverse=True)
        chain, row = self._index.pairs(distinct)
        offsets = np.searchsorted(chain, np.arange(len(distinct) + 1))
        frames = self._db.text(gather(self._frames, row)).cast(pa.large_string()).fill_null("")
        texts = pc.binary_join(pa.LargeListArray.from_arrays(offsets, frames), pa.scalar("\n", pa.large_string()))
        unique = texts.dictionary_encode()
        codes = np.where(np.diff(offsets) > 0, ints(unique.indices), -1)
        return dictionary_array(codes[code], unique.dictionary.cast(pa.string()))
