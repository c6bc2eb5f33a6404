"""The caching allocator's events: its totals over time, and the life of each allocation."""

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import Ints, Mask, labels
from profetl.columns.joins import gather
from profetl.intake.cards import Card, Cards
from profetl.readers.framework.allocator import TOTALS, add_totals_with_ge, by_card, life, next_at_address
from profetl.readers.framework.clock import Clock
from profetl.readers.framework.files import Files, Records, joined
from profetl.readers.framework.ranges import Ranges, append
from profetl.readers.framework.torch import layouts
from profetl.readers.framework.torch.queue import Queue

_NPU = (20, 9)  # PyTorch's device type; 9 until August 2023
_MALLOC, _FREE, _BLOCK_FREE = range(3)
_COMPONENTS = ("PTA", "WORKSPACE")
# These only allocate, on behalf of the operator around them.
_HELPERS = "^(empty_tensor|malloc_workspace)$"
_OPERATORS = "^(aten|npu|atb)::"


def read_memory(files: Files, cards: Cards, clock: Clock, ops: Ranges, queue: Queue) -> None:
    def is_sound(events: Records) -> Mask:
        return clock.is_plausible(events["time"]) & (events["tid"] > 0) & (events["pid"] > 0)

    batches = files.records("torch.memory_usage", layouts.MEMORY, is_sound)
    found = joined(events.where(np.isin(events["device_type"], _NPU)) for events in batches)
    if not found:
        return
    found = found.where(np.argsort(found["time"], kind="stable"))
    # What the older releases did not record.
    found.numbers.setdefault("event", (found["bytes"] < 0).astype(np.int8))
    for column in ("component", "allocator"):
        found.numbers.setdefault(column, np.zeros(len(found), np.int8))
    for card, events in by_card(cards, found):
        _add_samples(card, clock, events)
        _add_allocations(card, clock, events.where(events["allocator"] == 0), ops, queue)


def _add_samples(card: Card, clock: Clock, events: Records) -> None:
    columns = {
        "ts_ns": clock.published(clock.ns(events["time"])),
        "kind": labels(np.zeros(len(events)), ["allocator"]),
        "component": labels(events["component"] == 1, _COMPONENTS),
    }
    names = {f"{total}_bytes": total for total in TOTALS} | {"stream_pointer": "stream"}
    append(card, "memory_samples", columns | {to: events[of] for to, of in names.items() if of in events.numbers})
    add_totals_with_ge(card, _COMPONENTS[0])


def _add_allocations(card: Card, clock: Clock, events: Records, ops: Ranges, queue: Queue) -> None:
    """A malloc takes the free and the block free that follow it, in either order."""
    time, kind, following = clock.ns(events["time"]), events["event"], next_at_address(events)
    made = np.flatnonzero(kind == _MALLOC)
    second = following[made]
    third = gather(following, second)

    def release(wanted: int, other: int) -> Ints:
        is_third = (gather(kind, second) == other) & (gather(kind, third) == wanted)
        return np.where(gather(kind, second) == wanted, second, np.where(is_third, third, -1))

    freed, let_go = release(_FREE, _BLOCK_FREE), release(_BLOCK_FREE, _FREE)
    columns = {
        "name": _owners(time[made], events["tid"][made], ops, queue),
        "component": labels(events["component"][made] == 1, _COMPONENTS),
        "allocated_ns": clock.published(time[made]),
        "released_ns": clock.published(time[freed], freed < 0),
        "active_released_ns": clock.published(time[let_go], let_go < 0),
        "active_ns": pa.array(time[let_go] - time[made], mask=let_go < 0),
    }
    append(card, "allocations", columns | life(events, time, made, freed, np.where(freed >= 0, freed, let_go)))


def _owners(time: Ints, tid: Ints, ops: Ranges, queue: Queue) -> pa.DictionaryArray:
    queued, time, tid = queue.origin(time, tid)
    owner = np.empty(len(time), np.int64)
    for chosen, among in ((queued, ops.named(_OPERATORS)), (~queued, ~ops.named(_HELPERS))):
        owner[chosen] = ops.holding(time[chosen], tid[chosen], among)
    return ops.names_at(owner)
