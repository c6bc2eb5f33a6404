"""What every table's conversion needs: the cards of devices, and the vendor's ways to write times and threads."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Ints, Mask
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code
from profetl.readers.db.database import DbRows

ORPHANS = Code(
    "db.orphan_rows",
    "warning",
    "Rows of a SQLite file describe a task, collective or operator that the file does not list.",
    "Nothing can place them in time, so they are left out. Export the file again if they matter.",
)


def card_of(cards: ProcessTables, device: int) -> CardTables:
    """Rows that name no device go to the lowest one."""
    if device >= 0:
        return cards.device(device)
    return cards.devices[0] if cards.devices else cards.device(None)


def by_device(cards: ProcessTables, devices: Ints) -> Iterator[tuple[CardTables, Mask]]:
    if len(devices):
        is_one = devices.min() == devices.max()
        for device in (devices[:1] if is_one else np.unique(devices)).tolist():
            yield card_of(cards, device), devices == device


def append(cards: ProcessTables, table: str, devices: Ints, columns: Mapping[str, Any]) -> None:
    """Add each row to the card of its device."""
    for card, chosen in by_device(cards, devices):
        card.append(table, columns if chosen.all() else where(columns, chosen))


def where(columns: Mapping[str, Any], chosen: Mask) -> DbRows:
    def kept(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return column[chosen]
        return column.filter(chosen) if isinstance(column, (pa.Array, pa.ChunkedArray)) else column

    return {name: kept(column) for name, column in columns.items()}


def span(start: Ints, end: Ints) -> DbRows:
    return {"start_ns": known(start), "dur_ns": masked(end - start, (start < 0) | (end < start))}


def thread(global_tid: Ints) -> DbRows:
    return {"pid": masked(global_tid >> 32, global_tid < 0), "tid": masked(global_tid & NO_ID, global_tid < 0)}


def known(values: Ints) -> pa.Array:
    """Null for the vendor's two ways to say none."""
    return masked(values, (values < 0) | (values == NO_ID))


def masked(values: Any, is_null: Mask) -> pa.Array:
    if is_null.all():
        return pa.nulls(len(values), pa.from_numpy_dtype(values.dtype))
    return pa.array(values, mask=is_null if is_null.any() else None)
