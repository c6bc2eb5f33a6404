"""One card on its way into an Insight folder: where its files go, and its selected rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.columns.intervals import time_order
from profetl.columns.key_ranges import KeyRanges
from profetl.columns.reorder import ColumnChunk
from profetl.dataset.card_row import CardRow
from profetl.dataset.joined_rows import joined_rows
from profetl.dataset.reader import Store
from profetl.dataset.selection import ALWAYS, EARLIEST, Selection, Window
from profetl.dataset.selection_rules import rule
from profetl.diagnostics import Diagnostic
from profetl.writers.insight.card_folders import EXPORT_FOLDER, Placed


@dataclass(frozen=True)
class Export:
    store: Store
    placed: Placed
    selection: Selection
    windows: Sequence[Window]
    has_framework: bool  # the files are torch_npu's; otherwise they are msprof's
    folder: Path  # the one to import
    scratch: Path
    written: set[Path] = field(default_factory=set)
    findings: list[Diagnostic] = field(default_factory=list)

    @property
    def card(self) -> CardRow:
        return self.placed.card

    @property
    def device(self) -> int:
        return self.placed.device

    @property
    def id(self) -> int:
        return self.card["card"]

    @property
    def host(self) -> int:
        return self.card["host_card"] or self.id

    @property
    def has_all_time(self) -> bool:
        return list(self.windows) == [ALWAYS]

    @property
    def root(self) -> Path:
        return (
            self.folder
            / self.placed.root
            / (self.placed.name if self.has_framework else f"PROF_rank{self.placed.rank}")
        )

    def path(self, stem: str, suffix: str = ".csv") -> Path:
        """msprof stamps its files with the time of export. The card's start keeps the output repeatable."""
        if self.has_framework:
            path = self.root / EXPORT_FOLDER / (stem + suffix)
        else:
            start = datetime.fromtimestamp(max(self.card["start_ns"] or 0, 0) // 10**9, UTC)
            path = self.root / "mindstudio_profiler_output" / f"{stem}_{start:%Y%m%d%H%M%S}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        self.written.add(path)
        return path

    def in_windows(self, table: str, rows: pa.Table | pa.RecordBatch) -> Mask:
        """Which of a table's rows lie in the selected time."""
        return rule(table).in_windows(rows, self.windows)

    def in_order(
        self, tables: Sequence[str], joined: Sequence[str] = (), wanted: Mask | None = None, card: int | None = None
    ) -> Iterator[ColumnChunk]:
        """The selected rows of timed tables, merged by start, with the columns of tables that describe them.

        `wanted` narrows the rows further. Columns with no value are left out, and a joined `extra` is `<table>_extra`.
        """
        card = card or self.id
        filled = {
            table: [name for name in self.store.filled_columns(table, card) if name not in ("card", "rank")]
            for table in (*tables, *joined)
        }
        timed = {table: [name for name in filled.pop(table) if name != "extra"] for table in tables}
        yield from joined_rows(self.store, card, timed, filled, self._places(tables, wanted, card), self.scratch)

    def _places(self, tables: Sequence[str], wanted: Mask | None, card: int) -> NDArray[np.int32]:
        """Each row's position in time order, or -1. Rows that start together go by id."""
        ranges, seen = KeyRanges("start", self.scratch), 0
        for batch in (b for table in tables for b in self.store.batches(table, ["id", "start_ns", "dur_ns"], card)):
            is_selected = self.in_windows(tables[0], batch)
            chosen = np.flatnonzero(is_selected if wanted is None else is_selected & wanted[seen : seen + len(batch)])
            start, ids = ints(batch["start_ns"], EARLIEST)[chosen], ints(batch["id"])[chosen]
            ranges.add({"start": start, "id": ids, "row": chosen + seen})
            seen += len(batch)
        place, placed = np.full(seen, -1, np.int32), 0
        for rows in ranges:
            order = rows["row"][time_order(rows["start"], -rows["id"])]
            place[order] = np.arange(placed, placed + len(order))
            placed += len(order)
        return place

    def column(self, table: str, name: str, card: int | None = None, missing: int = -1) -> Ints:
        return ints(self.store.read(table, [name], card or self.id)[name], missing)

    def is_among(self, table: str, name: str, values: Sequence[str], card: int | None = None) -> Mask:
        batches = self.store.batches(table, [name], card or self.id, coded=True)
        found = (mask(pc.is_in(batch[0], pa.array(values))) for batch in batches)
        return np.concatenate([np.empty(0, np.bool_), *found])
