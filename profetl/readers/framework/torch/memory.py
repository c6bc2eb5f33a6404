"""The caching allocator's events: its totals over time, and the life of each allocation."""

from collections.abc import Iterator

import numpy as np

from profetl.columns.arrays import Mask
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.allocator import FREE, MALLOC, Allocator
from profetl.readers.framework.clock import FrameworkClock
from profetl.readers.framework.files import Files, Records
from profetl.readers.framework.ranges import Ranges
from profetl.readers.framework.torch import layouts
from profetl.readers.framework.torch.queue import Queue

_NPU = (20, 9)  # PyTorch's device type; 9 until August 2023
_COMPONENTS = ("PTA", "WORKSPACE")
_HELPERS = "^(empty_tensor|malloc_workspace)$"  # these only allocate, for the operator around them
_OPERATORS = "^(aten|npu|atb)::"


def read_memory(files: Files, cards: ProcessTables, clock: FrameworkClock, ops: Ranges, queue: Queue) -> None:
    allocator = Allocator(cards, _COMPONENTS, is_timed=not clock.is_lost)
    is_operator, is_no_helper = ops.named(_OPERATORS), ~ops.named(_HELPERS)

    def owned_events() -> Iterator[Records]:
        """The caching allocator's events, each malloc with the operator that asked for it. Adds the samples too."""
        for found in _events(files, clock):
            allocator.add_samples(found)
            events = found.where(found["allocator"] == 0)
            made = np.flatnonzero(events["event"] == MALLOC)
            queued, time, tid = queue.origin(events["time"][made], events["tid"][made])
            owner = np.full(len(events), -1, np.int64)
            owner[made[queued]] = ops.holding(time[queued], tid[queued], among=is_operator)
            owner[made[~queued]] = ops.holding(time[~queued], tid[~queued], among=is_no_helper)
            events.texts["owner"] = ops.names_at(owner)
            yield events

    allocator.add_allocations(owned_events())
    allocator.finish_samples()


def _events(files: Files, clock: FrameworkClock) -> Iterator[Records]:
    """The device's events, with what the older releases did not record filled in."""

    def is_sound(events: Records) -> Mask:
        return clock.is_plausible(events["time"]) & (events["tid"] > 0) & (events["pid"] > 0)

    for found in files.records("torch.memory_usage", layouts.MEMORY, is_sound):
        events = found.where(np.isin(found["device_type"], _NPU))
        numbers, nothing = events.numbers, np.zeros(len(events), np.int8)
        numbers.setdefault("event", np.where(events["bytes"] < 0, FREE, MALLOC))
        numbers.setdefault("allocator", nothing)
        numbers |= {"time": clock.ns(events["time"]), "component": numbers.get("component", nothing) == 1}
        yield events
