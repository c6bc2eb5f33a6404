"""The file being written: its string ids, its enumerations and the time that it spans."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from profetl.ascend import db_tables
from profetl.ascend.db_tables import NOT_AVAILABLE
from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Ints, distinct, ints, row_slices
from profetl.writers.insight.vendor_db import VendorDb

_INSTANTS = ("startNs", "endNs", "timestampNs", "timestamp", "allocationTime", "releaseTime")


class Profile:
    def __init__(self, db: VendorDb, device: int, pid: int) -> None:
        self.db, self.device = db, device
        self.pid = pid
        self.first_ns: int | None = None
        self.last_ns: int | None = None
        self._strings: dict[str, int] = {}
        self._enums = {table: {name: at for at, name in names.items()} for table, names in db_tables.ENUMS.items()}

    def insert(self, table: str, columns: Mapping[str, Any]) -> None:
        """Add rows on this card's device."""
        for name in columns.keys() & _INSTANTS:
            times = columns[name] if isinstance(columns[name], np.ndarray) else ints(columns[name].drop_null())
            if len(times):
                self.first_ns = min(int(times.min()), self.first_ns if self.first_ns is not None else 2**63)
                self.last_ns = max(int(times.max()), self.last_ns or 0)
        self.db.insert(table, {"deviceId": self.device, **columns})

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def strings(self, column: pa.Array, spell: Callable[[str], str] = str) -> Ints:
        """Insight leaves out a row whose string id is null, so a missing text is `N/A`."""
        return _numbered(column, lambda text: self.string(spell(text)), self.string(NOT_AVAILABLE))

    def strings_or_null(self, column: pa.Array) -> pa.Array:
        ids = _numbered(column, self.string, -1)
        return pa.array(ids, mask=ids < 0)

    def enum(self, table: str, column: pa.Array, missing: int = db_tables.INVALID_TYPE) -> Ints:
        """A name that the vendor's list lacks gets a number of its own."""
        known = self._enums[table]
        return _numbered(column, lambda name: known.setdefault(name, 1000 + len(known)), missing)

    def threads(self, rows: pa.RecordBatch) -> Ints:
        """`globalTid`. Insight hides the lanes of process 0."""
        pid = ints(rows["pid"], 0) & (NO_ID >> 1)
        return np.where(pid > 0, pid, self.pid) << 32 | ints(rows["tid"], 0) & NO_ID

    def finish(self) -> None:
        for table, names in self._enums.items():
            self.db.insert_rows(table, [{"id": number, "name": name} for name, number in names.items()])
        self.db.create("STRING_IDS")
        texts = list(self._strings)
        for part in row_slices(len(texts)):
            self.db.insert("STRING_IDS", {"id": np.arange(part.start, part.stop), "value": pa.array(texts[part])})


def span(rows: pa.RecordBatch) -> dict[str, Any]:
    start = ints(rows["start_ns"])
    return {"startNs": start, "endNs": start + ints(rows["dur_ns"], 0)}


def _numbered(column: pa.Array, number: Callable[[str], int], missing: int) -> Ints:
    """`number` is asked once for each text in use."""
    codes, texts = distinct(column)
    code = ints(codes)
    numbers = np.full(len(texts) + 1, missing)
    used = np.flatnonzero(np.bincount(code + 1, minlength=1)[1:])
    numbers[used] = [missing if text is None else number(text) for text in texts.take(used).to_pylist()]
    return numbers[code]
