"""What the allocators of both frameworks have in common."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, ints, labels, nullable
from profetl.columns.joins import gather
from profetl.intake.cards import Card, Cards
from profetl.readers.framework.files import Records
from profetl.readers.framework.ranges import append

TOTALS = ("allocated", "reserved", "active")


def by_card(cards: Cards, events: Records) -> Iterator[tuple[Card, Records]]:
    """A framework numbers the devices it can see, so its number need not be the collector's."""
    if len(cards.devices) == 1:
        yield cards.devices[0], events
        return
    for device in np.unique(events["device"]).tolist():
        yield cards.device(device if device >= 0 else None), events.where(events["device"] == device)


def next_at_address(events: Records) -> Ints:
    """For each event, in time order, the next one at its address, unless events were lost between them."""
    order = np.argsort(events["address"], kind="stable")
    same = np.ones(max(0, len(order) - 1), np.bool_)
    for column in (events["address"], events["pid"], events.stretch):
        same &= column[order[1:]] == column[order[:-1]]
    following = np.full(len(order), -1, np.int64)
    following[order[:-1][same]] = order[1:][same]
    return following


def life(events: Records, time: Ints, made: Ints, freed: Ints, last: Ints) -> dict[str, pa.Array]:
    """Columns of `allocations`, from the positions of each one's first event, its release and its final totals."""
    columns = {
        "bytes": pa.array(events["bytes"][made]),
        "address": pa.array(events["address"][made]),
        "held_ns": pa.array(time[freed] - time[made], mask=freed < 0),
    }
    if "stream" in events.numbers:
        columns["stream_pointer"] = pa.array(events["stream"][made])
    for total in filter(events.numbers.__contains__, TOTALS):
        columns[f"{total}_at_allocation_bytes"] = pa.array(events[total][made])
        columns[f"{total}_at_release_bytes"] = nullable(gather(events[total], last))
    return columns


def add_totals_with_ge(card: Card, component: str) -> None:
    """The vendor's `<component>+GE` series: at each sample of either allocator, the sum of their latest."""
    totals = [f"{total}_bytes" for total in TOTALS]
    rows = card.read("memory_samples", ["kind", "component", "ts_ns", "stream_pointer", *totals])
    chosen = pc.and_(pc.is_in(rows["component"], pa.array([component, "GE"])), pc.equal(rows["kind"], "allocator"))
    rows = rows.filter(pc.and_(chosen, rows["ts_ns"].is_valid()))
    is_ge = np.asarray(pc.equal(rows["component"], "GE"), np.bool_)
    if is_ge.all():
        return
    order = np.lexsort((is_ge, ints(rows["ts_ns"])))
    own, ge = (
        gather(order, np.maximum.accumulate(np.where(is_ge[order] == side, np.arange(len(order)), -1)))
        for side in (False, True)
    )
    sums = {name: gather(ints(rows[name], 0), own, 0) + gather(ints(rows[name], 0), ge, 0) for name in totals}
    same = np.zeros(len(order), np.int32)
    columns = {
        "ts_ns": ints(rows["ts_ns"])[order],
        "kind": labels(same, ["allocator"]),
        "component": labels(same, [f"{component}+GE"]),
        "stream_pointer": nullable(gather(ints(rows["stream_pointer"]), own)),
    }
    append(card, "memory_samples", columns | sums)
