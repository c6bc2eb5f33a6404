"""Operators and garbage collections."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, nullable
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.clock import FrameworkClock
from profetl.readers.framework.files import Files, Records
from profetl.readers.framework.ranges import UNFINISHED, Ranges, add_flows, add_ranges, joined_ranges
from profetl.readers.framework.torch import layouts


def read_ops(files: Files, cards: ProcessTables, clock: FrameworkClock) -> Ranges:
    parts, sequences, backward = [], [np.empty(0, np.int64)], [np.empty(0, np.bool_)]
    for ops in files.records("torch.op_range", layouts.OPS, lambda ops: clock.is_plausible(ops["time"])):
        start = clock.ns(ops["time"])
        is_finished = clock.is_plausible(ops["end"]) & (ops["end"] >= ops["time"])
        cards.report(UNFINISHED("operators have no end", count=int((~is_finished).sum())))
        stack = ops.texts["stack"]
        columns = {
            "category": "cpu_op",
            "pid": ops["pid"],
            "sequence_number": nullable(ops["sequence"]),
            "forward_tid": nullable(ops["forward_tid"], 0),
            "input_shapes": ops.texts["shapes"],
            "input_dtypes": ops.texts["dtypes"],
            "call_stack": dictionary_array(ints(stack.indices), pc.replace_substring(stack.dictionary, ";", "\n")),
            "module_hierarchy": ops.texts["modules"],
        }
        end = np.where(is_finished, clock.ns(ops["end"]), start - 1)
        parts.append(add_ranges(cards, clock, start, end, ops["tid"], ops.texts["name"], **columns, **_flops(ops)))
        sequences.append(ops["sequence"])
        backward.append(ops["forward_tid"] != 0)
    ranges = joined_ranges(parts)
    _link_backward(cards, ranges, np.concatenate(sequences), np.concatenate(backward))
    return ranges


def _flops(ops: Records) -> dict[str, pa.Array]:
    """The field holds `key:value` pairs. Whatever is not a count stays text."""
    texts, codes = ops.texts["flops"].dictionary.to_pylist(), ints(ops.texts["flops"].indices)
    counts = [re.fullmatch(r"(?:flops:)?(\d{1,18})", text) for text in texts]
    others = [None if count else json.dumps({"flops": text}) for text, count in zip(texts, counts, strict=True)]
    numbers = np.array([int(count[1]) if count else -1 for count in counts], np.int64)
    return {"flops": nullable(gather(numbers, codes)), "extra": dictionary_array(codes, others)}


def _link_backward(cards: ProcessTables, ops: Ranges, sequence: Ints, is_backward: Mask) -> None:
    """Of the operators that share a sequence number, the last forward one leads to the last backward one."""

    def last_of_each(chosen: Mask) -> Ints:
        at = np.flatnonzero(chosen & (sequence >= 0))
        at = at[np.argsort(-ops.start[at], kind="stable")]
        return at[np.unique(sequence[at], return_index=True)[1]]

    forward, backward = last_of_each(~is_backward), last_of_each(is_backward)
    forward = gather(forward, lookup(sequence[backward], sequence[forward]))
    crosses_threads = ops.tid[forward] != ops.tid[backward]
    add_flows(cards, "fwdbwd", gather(ops.id, forward)[crosses_threads], ops.id[backward][crosses_threads])


def read_collections(files: Files, cards: ProcessTables, clock: FrameworkClock) -> None:
    def is_sound(found: Records) -> Mask:
        timed = clock.is_plausible(found["time"]) & clock.is_plausible(found["end"]) & (found["end"] >= found["time"])
        return timed & (found["pid"] > 0) & (found["pid"] < 2**32)

    for found in files.flat_records("torch.gc_record", layouts.COLLECTION, is_sound):
        start, end = clock.ns(found["time"]), clock.ns(found["end"])
        name = dictionary_array(np.zeros(len(found)), ["GC"])
        add_ranges(cards, clock, start, end, found["pid"], name, category="GC", pid=found["pid"])
