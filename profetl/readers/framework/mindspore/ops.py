"""The framework's ranges and Python frames, the flows between its threads, and recorded shapes."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.clock import FrameworkClock
from profetl.readers.framework.files import Files, Records
from profetl.readers.framework.mindspore.names import EVENTS, MODULES, STAGES
from profetl.readers.framework.ranges import UNFINISHED, Ranges, add_flows, add_ranges, joined_ranges
from profetl.readers.framework.tlv import TlvLayout

# Since MindSpore 2.5.
_OPS = TlvLayout(
    54,
    {
        "tid": (0, "<i8"), "flow": (8, "<i8"), "time": (24, "<i8"), "end": (32, "<i8"), "pid": (40, "<i4"),
        "module": (44, "<u2"), "event": (46, "<u2"), "stage": (48, "<u2"),
        "is_graph": (51, "u1"), "is_stage": (52, "u1"), "is_frame": (53, "u1"),
    },
    {"name": 13, "full_name": 14, "module": 15, "event": 16, "custom": 17},
)  # fmt: skip
_SHAPES = TlvLayout(0, {}, {"name": 0, "input_shapes": 1, "input_dtypes": 2})
_NO_FLOW = -1
_CATEGORIES = ("cpu_op", "python_function")


def read_ops(files: Files, cards: ProcessTables, clock: FrameworkClock) -> Ranges:
    def is_sound(ops: Records) -> Mask:
        return np.asarray(clock.is_plausible(ops["time"]) | (ops["time"] == 0))

    parts, flows, senders = [], [np.empty(0, np.int64)], [np.empty((3, 0), np.int64)]
    for found in files.records("mindspore.op_range", [_OPS], is_sound):
        has_end = clock.is_plausible(found["end"]) & (found["end"] >= found["time"])
        cards.report(UNFINISHED("ranges lack a start or an end", count=int(((found["time"] == 0) | ~has_end).sum())))
        names, start = _names(found), clock.ns(found["time"])
        end = np.where(has_end, clock.ns(found["end"]), start - 1)
        # A range named `flow` only says where a flow starts.
        is_sender = mask(pc.equal(names.dictionary, "flow").take(names.indices)) & (end != start)
        senders.append(np.stack([found["flow"], start, found["tid"]])[:, is_sender & (found["time"] > 0)])
        at = np.flatnonzero(~is_sender & (found["time"] > 0))
        ops = found.where(at)
        columns = {
            "category": dictionary_array(ops["is_frame"] > 0, _CATEGORIES),
            "pid": ops["pid"],
            "extra": _custom(ops),
        }
        parts.append(add_ranges(cards, clock, start[at], end[at], ops["tid"], names.take(at), **columns))
        flows.append(np.where(end[at] == start[at], _NO_FLOW, ops["flow"]))
    ranges = joined_ranges(parts)
    _link_threads(cards, ranges, np.concatenate(flows), *np.concatenate(senders, axis=1))
    return ranges


def _names(ops: Records) -> pa.DictionaryArray:
    name, full_name, module, event = (
        ops.texts[part].cast(pa.string()).fill_null("") for part in ("name", "full_name", "module", "event")
    )

    def spelt(column: str, names: tuple[str, ...]) -> pa.Array:
        return pa.array(names).take(np.where(ops[column] < len(names), ops[column], 0))

    # The first case that holds gives the name.
    cases = {
        "frame": (ops["is_frame"] > 0, name),
        "graph": (ops["is_graph"] > 0, pc.binary_join_element_wise(module, event, name, "::")),
        "stage": (ops["is_stage"] > 0, spelt("stage", STAGES)),
        "flow": (pc.equal(name, "flow"), full_name),
    }
    otherwise = pc.binary_join_element_wise(spelt("module", MODULES), spelt("event", EVENTS), full_name, "::")
    conditions, names = zip(*cases.values(), strict=True)
    return pc.dictionary_encode(pc.case_when(pc.make_struct(*conditions, field_names=list(cases)), *names, otherwise))


def _custom(ops: Records) -> pa.DictionaryArray:
    """`key:value;key:value` as a JSON object."""
    custom = ops.texts["custom"]
    pairs = ((pair.partition(":")[::2] for pair in text.split(";") if pair) for text in custom.dictionary.to_pylist())
    return dictionary_array(ints(custom.indices), [json.dumps(dict(found)) for found in pairs])


def _link_threads(cards: ProcessTables, ops: Ranges, received: Ints, sent: Ints, time: Ints, tid: Ints) -> None:
    """A flow id counts only if it was sent once and received once.

    `received` has a flow id for each of `ops`. The ids in `sent` were sent at `time` on the thread `tid`.
    """

    def once(flow: Ints) -> Ints:
        values, first, count = np.unique(flow, return_index=True, return_counts=True)
        return np.asarray(first[(count == 1) & (values != _NO_FLOW)])

    senders, receivers = once(sent), once(received)
    source = gather(ops.id, ops.holding(time[senders], tid[senders]))
    add_flows(cards, "async_mindspore", source, gather(ops.id[receivers], lookup(sent[senders], received[receivers])))


def link_markers(cards: ProcessTables, ops: Ranges) -> None:
    markers = cards.host.read("markers", ["id", "start_ns", "tid"])
    caller = ops.holding(ints(markers["start_ns"]), ints(markers["tid"]), ops.named("Mstx"))
    add_flows(cards, "MsTx", gather(ops.id, caller), ints(markers["id"]))


def read_shapes(files: Files, cards: ProcessTables) -> None:
    """These records have no time or thread, so they are counted and not tied to ranges."""
    counts: Counter[tuple[str | None, ...]] = Counter()
    for found in files.records("mindspore.record_shapes", [_SHAPES]):
        groups = pa.table(found.texts).group_by(list(found.texts), use_threads=False).aggregate([([], "count_all")])
        for row in groups.to_pylist():
            counts[tuple(row[column] for column in _SHAPES.texts)] += row["count_all"]
    rows = [
        {"name": name, "count": count, "extra": json.dumps({"input_shapes": shapes, "input_dtypes": dtypes})}
        for (name, shapes, dtypes), count in sorted(counts.items(), key=lambda item: str(item[0]))
    ]
    cards.host.append_rows("reported_statistics", [{"kind": "operator_details"} | row for row in rows])
