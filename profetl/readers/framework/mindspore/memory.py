"""The memory pool's events and totals. Unlike ranges, they are stamped in Unix time."""

from collections.abc import Iterator

import numpy as np

from profetl.columns.arrays import ints
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.allocator import FREE, MALLOC, TOTALS, Allocator
from profetl.readers.framework.files import Files, Records
from profetl.readers.framework.tlv import TlvLayout

_EVENTS = TlvLayout(
    100,
    {
        "device": (0, "<i4"), "time": (20, "<i8"), "address": (28, "<i8"), "bytes": (36, "<i8"),
        "allocated": (44, "<i8"), "active": (44, "<i8"), "reserved": (60, "<i8"), "stream": (84, "<i8"),
    },
    {"owner": 13},
)  # fmt: skip
_NO_SIZE = -1
_TOTALS = r"^(?P<time>[1-8]?\d{1,18})" + "".join(rf",\s*(?P<{total}>\d{{1,18}})" for total in TOTALS) + "$"


def read_memory(files: Files, cards: ProcessTables) -> None:
    allocator = Allocator(cards, ("MindSpore",))
    allocator.add_allocations(_events(files))
    device = next((card.device for card in cards.devices if card.device is not None), -1)
    for _, lines in files.lines(r"cpu_ms_memory_record_\d+\.txt", _TOTALS, heading="^Timestamp"):
        zeros = np.zeros(len(lines), np.int64)
        numbers = {field.name: ints(lines.field(field.name)) for field in lines.type}
        numbers |= {"device": np.full(len(lines), device), "component": zeros}
        allocator.add_samples(Records(numbers, texts={}, stretch=zeros))
    allocator.finish_samples()


def _events(files: Files) -> Iterator[Records]:
    for events in files.records("mindspore.memory_usage", [_EVENTS], lambda events: events["time"] > 0):
        events.numbers["event"] = np.where(events["bytes"] == _NO_SIZE, FREE, MALLOC)
        events.numbers["component"] = np.zeros(len(events), np.int8)
        yield events
