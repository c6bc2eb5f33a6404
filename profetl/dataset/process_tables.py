"""The cards of one process, which readers fill and `derive` completes."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from profetl import limits, resources, schema
from profetl.columns.arrays import Ints, combine_chunks
from profetl.columns.spill import release_memory
from profetl.dataset.card_info import CardInfo
from profetl.dataset.spool import Spool
from profetl.diagnostics import Diagnostic, Diagnostics
from profetl.errors import InputError

# Each value is an Arrow array (dictionary-encoded text is welcome), a NumPy array, a list, or one value for all rows.
Columns: TypeAlias = Mapping[str, Any] | pa.Table | pa.RecordBatch


def card_id(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6])


class CardTables:
    """One device's tables, in recorded time. `card` and `rank` are added when they are published."""

    def __init__(self, cards: "ProcessTables", device: int | None) -> None:
        self.device = device
        self.info = CardInfo()  # what it knows wins over the process's
        self.spools: dict[str, Spool] = {}
        self._cards = cards

    def append(self, table: str, columns: Columns) -> Ints:
        """Add rows; columns left out are null. Returns their ids, which a timed table gets here unless given.

        Leave `flows.to_card` out: ids are unique within a process, so it is known later.
        """
        if not isinstance(columns, Mapping):
            columns = dict(zip(columns.column_names, columns.columns, strict=True))
        sized = (pa.Array, pa.ChunkedArray, np.ndarray, list)
        rows = next((len(value) for value in columns.values() if isinstance(value, sized)), 1)
        if not rows:
            return np.empty(0, np.int64)
        spool = self._spool(table)
        arrays = {name: _as_array(value, spool.types[name], rows) for name, value in columns.items()}
        if schema.table(table).id_space and "id" not in arrays:
            arrays["id"] = pa.array(self._cards.new_ids(table, rows))
        spool.append(rows, arrays)
        self._cards.bound_memory()
        return np.asarray(arrays["id"], np.int64) if "id" in arrays else np.empty(0, np.int64)

    def append_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> Ints:
        """Add a handful of rows given as dicts."""
        names = dict.fromkeys(name for row in rows for name in row)
        if not names:
            return np.empty(0, np.int64)
        types = schema.table(table).types
        columns = pa.array(rows, pa.struct([(name, types[name]) for name in names])).flatten()
        return self.append(table, dict(zip(names, columns, strict=True)))

    def rows(self, table: str) -> int:
        return self.spools[table].rows if table in self.spools else 0

    def has(self, table: str, column: str) -> bool:
        """Whether the column has any value."""
        return table in self.spools and self.spools[table].has(column)

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows so far, in the order of appending. Ask for narrow columns: this holds them all in memory."""
        return self._spool(table).read(columns)

    def batches(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return self._spool(table).batches(columns)

    def pieces(self, table: str, column: str) -> Iterator[tuple[int, pa.Array | None]]:
        """Each batch's length, and its column as stored: text may be dictionary-encoded, and None is all null."""
        return self._spool(table).pieces(column)

    def fill(self, table: str, **columns: Any) -> None:
        """Fill the nulls of columns, from one value per row in the order of `read`."""
        self._update(table, columns, only_nulls=True)

    def replace(self, table: str, **columns: Any) -> None:
        """Replace columns, from one value per row in the order of `read`."""
        self._update(table, columns, only_nulls=False)

    def clear(self, table: str) -> None:
        self.spools.pop(table, None)

    def absorb(self, other: "CardTables") -> None:
        self.info = self.info.filled_from(other.info)
        for table, spool in other.spools.items():
            self._spool(table).extend(spool)

    def _update(self, table: str, columns: Mapping[str, Any], *, only_nulls: bool) -> None:
        spool = self._spool(table)
        for name, value in columns.items():
            spool.update(name, _as_array(value, spool.types[name], spool.rows), only_nulls=only_nulls)
        self._cards.bound_memory()

    def _spool(self, table: str) -> Spool:
        if table not in self.spools:
            self.spools[table] = Spool(table, self._cards.scratch)
        return self.spools[table]


class ProcessTables:
    """All that was read of one process.

    Host rows (API calls, framework ops, and the flows that start at them) go to `host`. They join the card of the
    lowest device when reading ends, so a reader need not know the devices in advance.
    """

    def __init__(self, scratch: Path, wanted: Collection[str] = schema.TABLES) -> None:
        self.scratch = scratch
        self._wanted = frozenset(wanted)
        self.info = CardInfo()  # what holds for every card
        self.diagnostics = Diagnostics()
        self.host = CardTables(self, None)
        self._devices: dict[int | None, CardTables] = {}
        self._issued: Counter[str] = Counter()
        self._has_spilled = False

    def device(self, number: int | None) -> CardTables:
        """The card of a device. None is for device rows whose device the input does not name."""
        if number not in self._devices:
            if len(self._devices) >= limits.MAX_DEVICES:
                cause = f"one process names more than {limits.MAX_DEVICES} devices, so they are damaged"
                raise InputError("device ids", cause, "Copy or export the capture again.")
            self._devices[number] = CardTables(self, number)
        return self._devices[number]

    @property
    def devices(self) -> list[CardTables]:
        """The device cards, lowest first."""
        return sorted(self._devices.values(), key=lambda card: (card.device is None, card.device))

    def card_for(self, device: int) -> CardTables:
        """The card for rows that may name no device, as -1. Those belong to the lowest one.

        Until a device is named they wait on a card with no number, which then becomes that device's.
        """
        if device < 0:
            return self.devices[0] if self._devices else self.device(None)
        if list(self._devices) == [None]:
            self._devices[device] = self._devices.pop(None)
            self._devices[device].device = device
        return self.device(device)

    def by_device(self, devices: Ints, *, highest_first: bool = False) -> list[tuple[CardTables, Ints]]:
        """Each card that `card_for` gives, and the positions of its rows.

        The order of the cards shows only in the ids that their rows get.
        """
        if not len(devices):
            return []
        if devices.min() == devices.max():
            return [(self.card_for(int(devices[0])), np.arange(len(devices)))]
        cards = {device: self.card_for(device) for device in np.unique(devices[devices >= 0]).tolist()}
        lowest = self.card_for(-1)
        numbers = np.where(devices < 0, -1 if lowest.device is None else lowest.device, devices)
        ordered = sorted(np.unique(numbers).tolist(), reverse=highest_first)
        return [(cards.get(number, lowest), np.flatnonzero(numbers == number)) for number in ordered]

    def append_by_device(
        self, table: str, devices: Ints, columns: Mapping[str, Any], *, highest_first: bool = False
    ) -> None:
        """Add each row to the card of its device."""
        for card, rows in self.by_device(devices, highest_first=highest_first):
            if len(rows) == len(devices):
                card.append(table, columns)
            else:
                card.append(table, {name: _taken(value, rows) for name, value in columns.items()})

    def wants(self, *tables: str) -> bool:
        """Whether any of these tables will be used. A form that only adds to another can skip the rest."""
        return not self._wanted.isdisjoint(tables)

    def attach_host_rows(self) -> None:
        """End the reading: `host` becomes the lowest device's card, and `devices` lists every card."""
        if None in self._devices and len(self._devices) == 2:
            self.devices[0].absorb(self._devices.pop(None))
        lowest = self.devices[0] if self._devices else self.device(None)
        if lowest is not self.host:
            lowest.absorb(self.host)
            self.host = lowest

    def rows(self, table: str) -> int:
        return sum(card.rows(table) for card in {self.host, *self._devices.values()})

    def info_of(self, card: CardTables) -> CardInfo:
        """All that is known of a card: its own info, over the process's."""
        return card.info.filled_from(self.info, CardInfo(device=card.device))

    def name_of(self, card: CardTables, process: str) -> str:
        return f"{process}#{card.device}" if len(self._devices) > 1 else process

    def issued(self, table: str) -> int:
        """How many ids of a table have been taken."""
        return self._issued[table]

    def new_ids(self, table: str, count: int) -> Ints:
        """The next ids of a timed table, unique in this process. Take them early to link rows before adding them."""
        first = ((schema.table(table).id_space or 0) << schema.ID_BITS) + self._issued[table]
        self._issued[table] += count
        return np.arange(first, first + count, dtype=np.int64)

    def report(self, finding: Diagnostic) -> None:
        """Record a finding, unless its count is 0. Its `file` is relative to the process's root."""
        self.diagnostics.add(finding)

    def bound_memory(self) -> None:
        """A process that has outgrown its budget once is large, and needs the room for its joins. It keeps little."""
        spools = [spool for card in {self.host, *self._devices.values()} for spool in card.spools.values()]
        budget = resources.current().spool_bytes // (8 if self._has_spilled else 1)
        if sum(spool.memory_bytes for spool in spools) > budget:
            for spool in spools:
                spool.spill()
            if not self._has_spilled:
                release_memory()
            self._has_spilled = True

    def end_stage(self) -> None:
        """Call it between steps that each hold whole columns, so that a large process's peaks do not add up."""
        if self._has_spilled:
            release_memory()


def _taken(value: Any, rows: Ints) -> Any:
    """Some rows of a column. One value for all rows stays as it is."""
    if isinstance(value, list):
        return [value[row] for row in rows.tolist()]
    return value.take(rows) if isinstance(value, (pa.Array, pa.ChunkedArray, np.ndarray)) else value


def _as_array(value: Any, kind: pa.DataType, rows: int) -> pa.Array:
    if isinstance(value, (pa.Array, pa.ChunkedArray)):
        return combine_chunks(value)
    if isinstance(value, np.ndarray):
        return combine_chunks(pa.array(value))
    if isinstance(value, list):
        return combine_chunks(pa.array(value, kind))
    return pa.repeat(pa.scalar(value, kind), rows)
