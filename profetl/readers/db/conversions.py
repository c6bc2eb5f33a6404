"""What every table's conversion needs: the vendor's ways to write times, threads and absent numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Ints, Mask
from profetl.diagnostics import Code
from profetl.readers.db.database import DbRows

ORPHANS = Code(
    "db.orphan_rows",
    "warning",
    "Rows of a SQLite file describe a task, collective or operator that the file does not list.",
    "Nothing can place them in time, so they are left out. Export the file again if they matter.",
)


def where(columns: Mapping[str, Any], chosen: Mask) -> DbRows:
    """The chosen rows of each column. One value for all rows stays as it is."""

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
