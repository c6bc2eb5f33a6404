"""One card's timed rows in a new order, side by side with the tables that describe them, in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, ints, plain
from profetl.columns.index import IdIndex
from profetl.columns.joins import gather
from profetl.columns.reorder import ColumnChunk, reorder_batches
from profetl.dataset.reader import Store

Columns = Mapping[str, Sequence[str]]  # the columns to read, by table


def joined_rows(
    store: Store, card: int, timed: Columns, joined: Columns, place: NDArray[Any], scratch: Path
) -> Iterator[ColumnChunk]:
    """Chunks in which row `i` of the `timed` tables, taken end to end, is at position `place[i]`, unless that is -1.

    The `joined` tables are left-joined on `id`, and their `extra` is renamed `<table>_extra`. Where several tables
    have a column, a row takes the first value that is not null.
    """
    total = int(np.count_nonzero(place >= 0))
    ends = np.cumsum([store.rows(table, card) for table in timed])
    places = dict(zip(timed, np.split(place, ends[:-1]), strict=True))
    for table, columns in joined.items():
        if columns:
            places[table] = _places_by_id(store, card, table, list(timed), place)
    wanted = {**timed, **joined}
    placed = {
        table: (store.batches(table, wanted[table], card, coded=True), at) for table, at in places.items() if len(at)
    }
    for chunks in reorder_batches(list(placed.values()), total, scratch):
        rows: ColumnChunk = {}
        for table, chunk in zip(placed, chunks, strict=True):
            for name, column in chunk.items():
                key = f"{table}_extra" if name == "extra" and table in joined else name
                if key not in rows:
                    rows[key] = column
                elif rows[key].null_count:
                    rows[key] = pc.coalesce(plain(rows[key]), plain(column))
        yield rows


def _places_by_id(store: Store, card: int, table: str, timed: Sequence[str], place: NDArray[Any]) -> NDArray[Any]:
    """For each row of `table`, the place of the timed row that has its id."""
    index = IdIndex(ids for name in timed for ids in _ids(store, card, name))
    return np.concatenate([place[:0], *(gather(place, index.rows(ids)) for ids in _ids(store, card, table))])


def _ids(store: Store, card: int, table: str) -> Iterator[Ints]:
    return (ints(batch[0]) for batch in store.batches(table, ["id"], card))
