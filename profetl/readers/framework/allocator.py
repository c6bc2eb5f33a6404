"""What the allocators of both frameworks have in common.

An allocator reports under its lock, so its events are in time order, and a batch needs only the allocations that are
still open from those before it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, dictionary_array, ints, nullable
from profetl.columns.joins import gather
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.readers.framework.files import Records, joined

TOTALS = ("allocated", "reserved", "active")
MALLOC, FREE, BLOCK_FREE = range(3)


class Allocator:
    """Takes events with a `time` in nanoseconds. `components` names their `component`, the main allocator first."""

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
            others = self._graph_engines[card].beside(own.where(is_main))
            row = np.repeat(np.arange(len(own)), 1 + is_main)
            is_sum = np.diff(row, prepend=-1) == 0
            totals = {total: own[total][row] for total in TOTALS if total in own.numbers}
            for total, values in totals.items():
                values[is_sum] += others[total]
            component = np.where(is_sum, len(self._components), own["component"][row])
            stream = own["stream"][row] if "stream" in own.numbers else None
            self._append_samples(card, own["time"][row], component, totals, stream)

    def finish_samples(self) -> None:
        for card, graph_engine in self._graph_engines.items():
            component = np.full(len(graph_engine.time), len(self._components))
            self._append_samples(card, graph_engine.time, component, graph_engine.sums(), None)

    def add_allocations(self, batches: Iterable[Records]) -> None:
        """A malloc takes the free and the block free that follow it, in either order. Rows are added as they end."""
        waiting: list[Records] = []
        for batch in batches:
            if events := joined([*waiting, batch]):
                made, second, third = _following(events)
                end = np.where(gather(events["event"], second) == MALLOC, second, third)
                done = np.flatnonzero(end >= 0)
                done = done[np.argsort(end[done])]
                self._append_allocations(events, made[done], second[done], third[done])
                kept = np.concatenate([made[end < 0], second[(end < 0) & (second >= 0)]])
                waiting = [events.where(np.sort(kept))]
        for events in waiting:
            self._append_allocations(events, *_following(events))

    def _append_allocations(self, events: Records, made: Ints, second: Ints, third: Ints) -> None:
        time, next_kind, last_kind = events["time"], gather(events["event"], second), gather(events["event"], third)
        freed, let_go = (
            np.where(next_kind == wanted, second, np.where((next_kind == other) & (last_kind == wanted), third, -1))
            for wanted, other in ((FREE, BLOCK_FREE), (BLOCK_FREE, FREE))
        )
        columns = {
            "name": events.texts["owner"].take(made),
            "component": dictionary_array(events["component"][made], self._components),
            "bytes": events["bytes"][made],
            "address": events["address"][made],
            "held_ns": pa.array(time[freed] - time[made], mask=freed < 0),
            "active_ns": pa.array(time[let_go] - time[made], mask=let_go < 0),
        }
        if self._is_timed:
            instants = {"allocated_ns": made, "released_ns": freed, "active_released_ns": let_go}
            columns |= {name: pa.array(time[at], mask=at < 0) for name, at in instants.items()}
        if "stream" in events.numbers:
            columns["stream_pointer"] = events["stream"][made]
        for total in filter(events.numbers.__contains__, TOTALS):
            columns[f"{total}_at_allocation_bytes"] = events[total][made]
            columns[f"{total}_at_release_bytes"] = nullable(gather(events[total], np.where(freed < 0, let_go, freed)))
        rows = pa.table(columns)
        for card, at in self._by_card(events["device"][made]):
            card.append("allocations", rows if len(at) == len(rows) else rows.take(at))

    def _append_samples(
        self, card: CardTables, time: Ints, component: Ints, totals: dict[str, Ints], stream: Any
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
        self._latest = {total: np.full(len(rows) + 1, -1) for total in TOTALS}

    def beside(self, events: Records) -> dict[str, Ints]:
        """GE's totals at each of the framework's events."""
        before = np.searchsorted(self.time, events["time"])
        is_last = np.diff(before, append=-1) != 0
        for total in filter(events.numbers.__contains__, TOTALS):
            self._latest[total][before[is_last]] = events[total][is_last]
        return {total: gather(values, before - 1, 0) for total, values in self._totals.items()}

    def sums(self) -> dict[str, Ints]:
        seen = self._latest[TOTALS[0]][:-1] >= 0
        latest = np.maximum.accumulate(np.where(seen, np.arange(len(seen)), -1))
        return {name: ge + np.maximum(gather(self._latest[name], latest), 0) for name, ge in self._totals.items()}


def _following(events: Records) -> tuple[Ints, Ints, Ints]:
    """Each malloc, and the next two events at its address, unless events were lost between them."""
    order = np.argsort(events["address"], kind="stable")
    same = (np.diff(events["address"][order]) == 0) & (np.diff(events.stretch[order]) == 0)
    following = np.full(len(order), -1, np.int64)
    following[order[:-1][same]] = order[1:][same]
    made = np.flatnonzero(events["event"] == MALLOC)
    return made, following[made], gather(following, following[made])
