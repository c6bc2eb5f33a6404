"""The memory pool's events and totals. Unlike ranges, they are stamped in Unix time."""

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import ints, labels
from profetl.columns.joins import gather
from profetl.intake.cards import Cards
from profetl.readers.framework.allocator import TOTALS, add_totals_with_ge, by_card, life, next_at_address
from profetl.readers.framework.files import Files, joined
from profetl.readers.framework.ranges import append
from profetl.readers.framework.tlv import Layout

_EVENTS = Layout(
    100,
    {
        "device": (0, "<i4"), "pid": (12, "<u4"), "time": (20, "<i8"), "address": (28, "<i8"), "bytes": (36, "<i8"),
        "allocated": (44, "<i8"), "active": (44, "<i8"), "reserved": (60, "<i8"), "stream": (84, "<i8"),
    },
    {"owner": 13},
)  # fmt: skip
_FREE = -1  # in place of a size
_COMPONENT = "MindSpore"
_HEADING = r"^Timestamp"
_TOTALS = r"^(?P<ts_ns>[1-8]?\d{1,18})" + "".join(rf",\s*(?P<{total}_bytes>\d{{1,18}})" for total in TOTALS) + "$"


def read_allocations(files: Files, cards: Cards) -> None:
    found = joined(files.records("mindspore.memory_usage", [_EVENTS], lambda events: events["time"] > 0))
    if not found:
        return
    for card, events in by_card(cards, found.where(np.argsort(found["time"], kind="stable"))):
        time, made = events["time"], np.flatnonzero(events["bytes"] != _FREE)
        following = next_at_address(events)[made]
        freed = np.where(gather(events["bytes"], following, 0) == _FREE, following, -1)
        columns = {
            "name": events.texts["owner"].take(made),
            "component": labels(np.zeros(len(made)), [_COMPONENT]),
            "allocated_ns": time[made],
            "released_ns": pa.array(time[freed], mask=freed < 0),
        }
        append(card, "allocations", columns | life(events, time, made, freed, freed))


def read_totals(files: Files, cards: Cards) -> None:
    card = cards.devices[0] if cards.devices else cards.host
    for _, lines in files.lines(r"cpu_ms_memory_record_\d+\.txt", _TOTALS, heading=_HEADING):
        columns = {field.name: ints(lines.field(field.name)) for field in lines.type}
        card.append("memory_samples", columns | {"kind": "allocator", "component": _COMPONENT})
    add_totals_with_ge(card, _COMPONENT)
