"""From the events of a framework's allocator to `allocations` and `memory_samples`, for PyTorch and MindSpore alike.

The events name only an address, and addresses are reused. An allocation is a malloc and the next two events at its
address: the free, when the tensor is released, and the block free, when the last stream has stopped using it.

    time  event       address
    10    malloc      A        held for 20, active for 25
    20    malloc      B        never freed, so both are null
    30    free        A
    35    block free  A
    40    malloc      A        a new allocation

An allocator reports under its lock, so its events are in time order, and a batch needs only the allocations that are
still open from those before it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, nullable
from profetl.columns.joins import gather
from profetl.columns.keys import firsts
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.readers.framework.files import Records, joined

TOTALS = ("allocated", "reserved", "active")
MALLOC, FREE, BLOCK_FREE = range(3)


class _Lives(NamedTuple):
    """Positions of events: each malloc, and the next two at its address, or -1."""

    malloc: Ints
    second: Ints
    third: Ints

    def where(self, chosen: Ints | Mask) -> "_Lives":
        return _Lives(self.malloc[chosen], self.second[chosen], self.third[chosen])


class Allocator:
    """Adds a process's allocator events to its cards.

    Events have a `time` in nanoseconds, a `device`, a `component` (a position in `components`, whose first is the main
    allocator), those of the `TOTALS` that their release records, and perhaps a `stream`. For allocations they also
    need an `event` (MALLOC, FREE or BLOCK_FREE), an `address`, `bytes` and the text `owner`.
    """

    def __init__(self, cards: ProcessTables, components: tuple[str, ...], *, is_timed: bool = True) -> None:
        self._cards, self._components, self._is_timed = cards, components, is_timed
        # A framework numbers the devices it can see, so its number need not be the collector's.
        self._only = cards.devices[0] if len(cards.devices) == 1 else None
        self._graph_engines: dict[CardTables, _GraphEngine] = {}

    def add_samples(self, events: Records) -> None:
        """Each sample of the main allocator is followed by the vendor's `<component>+GE` sum."""
        for card, at in self._by_card(events["device"]):
            own = events.where(at)
            if card not in self._graph_engines:
                self._graph_engines[card] = _GraphEngine(card)
            is_main = own["component"] == 0
            others = self._graph_engines[card].totals_at(own.where(is_main))
            row = np.repeat(np.arange(len(own)), np.where(is_main, 2, 1))
            is_sum = ~firsts(row)
            totals = {total: own[total][row] for total in _recorded_totals(own)}
            for total, values in totals.items():
                values[is_sum] += others[total]
            component = np.where(is_sum, len(self._components), own["component"][row])
            stream = own["stream"][row] if "stream" in own.numbers else None
            self._append_samples(card, own["time"][row], component, totals, stream)

    def finish_samples(self) -> None:
        """Add the `<component>+GE` sum at each of GE's own samples."""
        for card, graph_engine in self._graph_engines.items():
            component = np.full(len(graph_engine.time), len(self._components))
            self._append_samples(card, graph_engine.time, component, graph_engine.sums(), None)

    def add_allocations(self, batches: Iterable[Records]) -> None:
        """A malloc takes the free and the block free that follow it, in either order. Rows are added as they end."""
        still_open: list[Records] = []  # empty before the first batch
        for batch in batches:
            if not (events := joined([*still_open, batch])):
                continue
            lives = _lives(events)
            is_reused_unfreed = gather(events["event"], lives.second) == MALLOC
            end = np.where(is_reused_unfreed, lives.second, lives.third)
            ended = np.flatnonzero(end >= 0)
            self._append_allocations(events, lives.where(ended[np.argsort(end[ended])]))
            rest = lives.where(end < 0)
            still_open = [events.where(np.sort(np.append(rest.malloc, rest.second[rest.second >= 0])))]
        for events in still_open:
            self._append_allocations(events, _lives(events))

    def _append_allocations(self, events: Records, lives: _Lives) -> None:
        time, made = events["time"], lives.malloc
        second_kind, third_kind = gather(events["event"], lives.second), gather(events["event"], lives.third)

        def position_of(kind: int, other_kind: int) -> Ints:
            comes_first = second_kind == kind
            follows_the_other = (second_kind == other_kind) & (third_kind == kind)
            return np.select([comes_first, follows_the_other], [lives.second, lives.third], default=-1)

        freed, block_freed = position_of(FREE, BLOCK_FREE), position_of(BLOCK_FREE, FREE)
        columns = {
            "name": events.texts["owner"].take(made),
            "component": dictionary_array(events["component"][made], self._components),
            "bytes": events["bytes"][made],
            "address": events["address"][made],
            "held_ns": pa.array(time[freed] - time[made], mask=freed < 0),
            "active_ns": pa.array(time[block_freed] - time[made], mask=block_freed < 0),
        }
        if self._is_timed:
            instants = {"allocated_ns": made, "released_ns": freed, "active_released_ns": block_freed}
            columns |= {name: pa.array(time[at], mask=at < 0) for name, at in instants.items()}
        if "stream" in events.numbers:
            columns["stream_pointer"] = events["stream"][made]
        for total in _recorded_totals(events):
            columns[f"{total}_at_allocation_bytes"] = events[total][made]
            columns[f"{total}_at_release_bytes"] = nullable(
                gather(events[total], np.where(freed < 0, block_freed, freed))
            )
        rows = pa.table(columns)
        for card, at in self._by_card(events["device"][made]):
            card.append("allocations", rows if len(at) == len(rows) else rows.take(at))

    def _append_samples(
        self, card: CardTables, time: Ints, component: Ints, totals: dict[str, Ints], stream: Ints | None
    ) -> None:
        columns = {
            "kind": dictionary_array(np.zeros(len(time)), ["allocator"]),
            "component": dictionary_array(component, [*self._components, f"{self._components[0]}+GE"]),
            "ts_ns": time if self._is_timed else None,
            "stream_pointer": stream,
        }
        card.append("memory_samples", columns | {f"{total}_bytes": values for total, values in totals.items()})

    def _by_card(self, device: Ints) -> Iterator[tuple[CardTables, Ints]]:
        if self._only:
            yield self._only, np.arange(len(device))
            return
        for number in np.unique(device).tolist():
            yield self._cards.device(number if number >= 0 else None), np.flatnonzero(device == number)


class _GraphEngine:
    """The samples of GE's allocator that CANN recorded, and the framework's latest totals at each."""

    def __init__(self, card: CardTables) -> None:
        rows = card.read("memory_samples", ["kind", "component", "ts_ns", *(f"{total}_bytes" for total in TOTALS)])
        rows = rows.filter(pc.and_(pc.equal(rows["component"], "GE"), pc.equal(rows["kind"], "allocator")))
        rows = rows.filter(rows["ts_ns"].is_valid()).sort_by("ts_ns")
        self.time = ints(rows["ts_ns"])
        self._totals = {total: ints(rows[f"{total}_bytes"], 0) for total in TOTALS}
        # The framework's last totals in the interval before each sample, or -1. One more interval follows the last.
        self._latest = {total: np.full(len(rows) + 1, -1) for total in TOTALS}

    def totals_at(self, events: Records) -> dict[str, Ints]:
        """GE's totals at each of the framework's events. Also notes the framework's totals, for `sums`."""
        before = np.searchsorted(self.time, events["time"])
        is_last = np.diff(before, append=-1) != 0
        for total in _recorded_totals(events):
            self._latest[total][before[is_last]] = events[total][is_last]
        return {total: gather(values, before - 1, 0) for total, values in self._totals.items()}

    def sums(self) -> dict[str, Ints]:
        """At each of GE's samples, its totals plus the latest of the framework."""
        seen = self._latest[TOTALS[0]][:-1] >= 0
        latest = np.maximum.accumulate(np.where(seen, np.arange(len(seen)), -1))
        return {name: ge + np.maximum(gather(self._latest[name], latest), 0) for name, ge in self._totals.items()}


def _recorded_totals(events: Records) -> list[str]:
    return [total for total in TOTALS if total in events.numbers]


def _lives(events: Records) -> _Lives:
    """An event does not follow another if events were lost between them."""
    order = np.argsort(events["address"], kind="stable")
    same = (np.diff(events["address"][order]) == 0) & (np.diff(events.stretch[order]) == 0)
    following = np.full(len(order), -1, np.int64)
    following[order[:-1][same]] = order[1:][same]
    made = np.flatnonzero(events["event"] == MALLOC)
    return _Lives(made, following[made], gather(following, following[made]))
