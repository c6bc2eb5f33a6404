"""One card on its way into an Insight folder: where its files go, and its selected rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, ints, mask, plain
from profetl.columns.intervals import time_order
from profetl.columns.joins import gather, lookup
from profetl.columns.reorder import ColumnChunk, reorder_batches
from profetl.dataset.reader import Store
from profetl.dataset.selection import EARLIEST, Selection, Window
from profetl.diagnostics import Diagnostic
from profetl.writers.insight.card_folders import EXPORT_FOLDER, Placed
from profetl.writers.timeline.scope import ALWAYS, CardRow, touching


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
        return int(self.card["card"])

    @property
    def host(self) -> int:
        return int(self.card["host_card"] or self.id)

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

    def selects(self, rows: pa.Table | pa.RecordBatch, start: str = "start_ns", dur: str | None = "dur_ns") -> Mask:
        """A row with no start is selected only when all time is."""
        if self.has_all_time:
            return np.ones(len(rows), np.bool_)
        inside = touching(self.windows, ints(rows[start], 0), ints(rows[dur], 0) if dur else 0)
        return inside & mask(rows[start].is_valid())

    def in_order(
        self, tables: Sequence[str], joined: Sequence[str] = (), wanted: Mask | None = None, card: int | None = None
    ) -> Iterator[ColumnChunk]:
        """The selected rows of timed tables, merged by start, with the columns of tables that describe them.

        `wanted` narrows the rows further. Columns with no value are left out, and a joined `extra` is `<table>_extra`.
        """
        card = card or self.id
        times = pa.concat_tables(self.store.read(table, ["id", "start_ns", "dur_ns"], card) for table in tables)
        chosen = np.flatnonzero(self.selects(times) if wanted is None else self.selects(times) & wanted)
        order = chosen[time_order(ints(times["start_ns"], EARLIEST)[chosen], -ints(times["id"])[chosen])]
        place = np.full(len(times), -1, np.int32)
        place[order] = np.arange(len(order))
        sizes = np.cumsum([self.store.rows(table, card) for table in tables])
        places = dict(zip(tables, np.split(place, sizes), strict=False))
        for table in joined:
            places[table] = gather(place, lookup(self.column(table, "id", card), ints(times["id"])))
        total = len(order)
        del times, chosen, order
        streams = {
            table: reorder_batches(self._batches(table, card), at, total, self.scratch)
            for table, at in places.items()
            if self.store.rows(table, card)
        }
        for parts in zip(*streams.values(), strict=True):
            rows: ColumnChunk = {}
            for table, part in zip(streams, parts, strict=True):
                for name, column in part.items():
                    key = f"{table}_extra" if name == "extra" else name
                    if key not in rows:
                        rows[key] = column
                    elif rows[key].null_count:
                        rows[key] = pc.coalesce(plain(rows[key]), plain(column))
            yield rows

    def column(self, table: str, name: str, card: int | None = None, missing: int = -1) -> Ints:
        return ints(self.store.read(table, [name], card or self.id)[name], missing)

    def is_among(self, table: str, name: str, values: Sequence[str], card: int | None = None) -> Mask:
        batches = self.store.batches(table, [name], card or self.id, coded=True)
        found = (mask(pc.is_in(batch[0], pa.array(values))) for batch in batches)
        return np.concatenate([np.empty(0, np.bool_), *found])

    def _batches(self, table: str, card: int) -> Iterator[pa.RecordBatch]:
        columns = [name for name in self.store.filled_columns(table, card) if name not in ("card", "rank")]
        return self.store.batches(table, columns, card, coded=True)
