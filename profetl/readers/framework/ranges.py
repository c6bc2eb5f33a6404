"""Writing a framework's ranges as `framework_ops`, and the flows that link them.

The rows may be spilled to disk, so `Ranges` keeps in memory the few columns that linking needs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask, nullable
from profetl.columns.joins import gather, lookup
from profetl.columns.nesting import innermost
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code
from profetl.readers.framework.clock import FrameworkClock
from profetl.readers.framework.files import joined_texts

UNFINISHED = Code(
    "framework.unfinished",
    "warning",
    "A framework range lacks its start or its end, as happens at the edges of the profiling window.",
    "Nothing is needed unless there are many. An operator is kept with no duration; half a queue operation is not.",
)

_LAUNCH = "HostToDevice"


class Ranges(NamedTuple):
    id: Ints
    start: Ints
    end: Ints  # before the start, if unknown
    tid: Ints
    name: pa.DictionaryArray

    def holding(self, times: Ints, tid: Ints, among: Mask | None = None) -> Ints:
        """For each moment of a thread, the position of the innermost range that holds it."""
        found = np.full(len(times), -1, np.int64)
        for first in range(0, len(times), resources.current().batch_rows):
            part = slice(first, first + resources.current().batch_rows)
            # Only the ranges that overlap this batch's span of time are indexed.
            known = times[part][tid[part] >= 0]
            is_near = (self.start <= known.max(initial=0)) & (self.end >= known.min(initial=np.iinfo(np.int64).max))
            at = np.flatnonzero(is_near if among is None else is_near & among)
            found[part] = gather(at, innermost(times[part], self.start[at], self.end[at], tid[part], self.tid[at]))
        return found

    def named(self, pattern: str) -> Mask:
        return mask(pc.match_substring_regex(self.name.dictionary, pattern).take(self.name.indices))

    def names_at(self, positions: Ints) -> pa.DictionaryArray:
        return dictionary_array(ints(self.name.indices.take(nullable(positions))), self.name.dictionary)


def joined_ranges(parts: Sequence[Ranges]) -> Ranges:
    none = np.empty(0, np.int64)
    return Ranges(
        id=np.concatenate([none, *(part.id for part in parts)]),
        start=np.concatenate([none, *(part.start for part in parts)]),
        end=np.concatenate([none, *(part.end for part in parts)]),
        tid=np.concatenate([none, *(part.tid for part in parts)]),
        name=joined_texts([part.name for part in parts]),
    )


def add_ranges(
    cards: ProcessTables,
    clock: FrameworkClock,
    start: Ints,
    end: Ints,
    tid: Ints,
    name: pa.DictionaryArray,
    **columns: Any,
) -> Ranges:
    """Write rows of `framework_ops`."""
    if isinstance(columns["category"], str):
        columns["category"] = dictionary_array(np.zeros(len(start), np.int32), [columns["category"]])
    columns |= {"start_ns": clock.published(start), "dur_ns": pa.array(end - start, mask=end < start)}
    return Ranges(append(cards.host, "framework_ops", columns | {"tid": tid, "name": name}), start, end, tid, name)


def append(card: CardTables, table: str, columns: dict[str, Any]) -> Ints:
    """Add whole columns in pieces, so that no later stage meets a long one."""
    rows, step = len(next(iter(columns.values()))), resources.current().batch_rows
    pieces = ({name: values[at : at + step] for name, values in columns.items()} for at in range(0, rows, step))
    return np.concatenate([np.empty(0, np.int64), *(card.append(table, piece) for piece in pieces)])


def add_flows(cards: ProcessTables, kind: str, from_id: Ints, to_id: Ints) -> None:
    """Pairs with -1 at either end are left out."""
    both = (from_id >= 0) & (to_id >= 0)
    kinds = dictionary_array(np.zeros(int(both.sum()), np.int32), [kind])
    append(cards.host, "flows", {"kind": kinds, "from_id": from_id[both], "to_id": to_id[both]})


def launches(cards: ProcessTables) -> tuple[Ints, Ints, Ints]:
    """The time and thread of each CANN call that started device work, and the id of that work."""
    links = [np.empty((2, 0), np.int64)]
    for flows in cards.host.batches("flows", ["kind", "from_id", "to_id"]):
        is_launch = mask(pc.equal(flows["kind"], _LAUNCH))
        links.append(np.stack([ints(flows["from_id"])[is_launch], ints(flows["to_id"])[is_launch]]))
    source, work = np.concatenate(links, axis=1)
    order = np.argsort(source, kind="stable")
    source, work = source[order], work[order]
    time, tid = np.full(len(source), -1), np.full(len(source), -1)
    for calls in cards.host.batches("api_calls", ["id", "start_ns", "tid"]):
        ids = ints(calls["id"])
        near = np.arange(*np.searchsorted(source, [ids.min(), ids.max() + 1]))
        call = lookup(source[near], ids)
        near, call = near[call >= 0], call[call >= 0]
        time[near], tid[near] = ints(calls["start_ns"])[call], ints(calls["tid"])[call]
    return time, tid, work
