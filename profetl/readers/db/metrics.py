"""`TASK_PMU_INFO`, which has a row per task and metric and is most of a large file.

The file lists one metric after another, and `kernel_metrics` has a row per task, so the table must be pivoted:

    globalTaskId  name           value
    7             aic_mac_ratio  0.5             task  aic_mac_ratio  aic_mte2_ratio
    8             aic_mac_ratio  0.1     ->      7     0.5            0.2
    7             aic_mte2_ratio 0.2             8     0.1            null

A small file is pivoted in memory. A large one is first partitioned into blocks of tasks, which spill to scratch and are
pivoted one at a time. So is a file with replayed graphs: each replay of a task has the same `globalTaskId`, and the
n-th value of a metric belongs to the n-th replay.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from profetl import resources, schema
from profetl.ascend.metrics import from_db
from profetl.columns.arrays import Floats, Ints, Positions
from profetl.columns.index import KeyIndex
from profetl.columns.joins import occurrence
from profetl.columns.spill import SpillBuffer
from profetl.dataset.process_tables import ProcessTables
from profetl.formats.printing import objects
from profetl.readers.db.conversions import ORPHANS, masked
from profetl.readers.db.database import Database
from profetl.readers.db.tasks import Tasks

_BYTES_PER_TASK = 48 * 8
_MAX_METRICS = 512  # the vendor has about a hundred


class Metrics:
    """A task's `place` is the position of its `globalTaskId` among the distinct ones."""

    def __init__(self, db: Database, tasks: Tasks, scratch: Path) -> None:
        self._db, self._tasks = db, tasks
        self._block = max(
            min(resources.current().spool_bytes // _BYTES_PER_TASK, len(tasks.index.keys)), 1
        )  # places in a block
        self._names = np.empty(0, np.int64)  # each metric's string id
        self._orphans = 0
        self._is_small = self._block >= len(tasks.id) and not tasks.index.has_repeats
        self._columns: list[Floats] = []  # of a small file: each metric's values, by place
        self._spilled: dict[int, SpillBuffer] = defaultdict(lambda: SpillBuffer(scratch, memory_bytes=0))  # by block

    def scan(self) -> None:
        """Read the table. This touches no card, so it may run beside the rest of the reading."""
        names = KeyIndex(self._names)
        for rows in self._db.batches("TASK_PMU_INFO", "globalTaskId name", "value"):
            place, metric = self._tasks.index.place(rows["globalTaskId"]), names.first(rows["name"])
            if metric.min() < 0:
                new = np.unique(rows["name"][(metric < 0) & (rows["name"] >= 0)])
                self._names = np.append(self._names, new)[:_MAX_METRICS]
                metric = (names := KeyIndex(self._names)).first(rows["name"])
            values = rows["value"]
            if min(place.min(), metric.min()) < 0:
                is_known = (place >= 0) & (metric >= 0)
                self._orphans += int((~is_known).sum())
                place, metric, values = place[is_known], metric[is_known], values[is_known]
            if self._is_small:
                self._keep(place, metric, values)
            else:
                self._spill(place, metric, values)

    def add(self, cards: ProcessTables) -> None:
        cards.report(ORPHANS("rows of TASK_PMU_INFO describe no task", file=self._db.file, count=self._orphans))
        names = self._db.text(self._names).to_pylist()
        for task, metrics in self._blocks():
            has_values = ~np.logical_and.reduce([np.isnan(values) for values in metrics])
            for first in range(0, len(task), resources.current().batch_rows):
                rows = first + np.flatnonzero(has_values[first : first + resources.current().batch_rows])
                columns = {"id": self._tasks.id[task[rows]]} | _columns(names, [v.take(rows) for v in metrics])
                cards.append_by_device("kernel_metrics", self._tasks.device[task[rows]], columns)

    def _keep(self, place: Ints, metric: Ints, values: Floats) -> None:
        self._columns += [np.full(self._block, np.nan) for _ in self._names[len(self._columns) :]]
        for number, rows in _split(metric):
            self._columns[number][place[rows]] = values[rows]

    def _spill(self, place: Ints, metric: Ints, values: Floats) -> None:
        block, place_in_block = np.divmod(place, self._block)
        cell = metric * self._block + place_in_block
        for number, rows in _split(block):
            self._spilled[number].add(pa.record_batch({"cell": cell[rows], "value": values[rows]}))

    def _blocks(self) -> Iterator[tuple[Positions, list[Floats]]]:
        """Tasks, and their values by metric."""
        if self._columns and len(self._tasks.index.order):
            yield self._tasks.index.order, self._columns
        for number in sorted(self._spilled):
            yield self._pivot(number * self._block, self._spilled[number])

    def _pivot(self, first_place: int, cells: SpillBuffer) -> tuple[Positions, list[Floats]]:
        """One block's tasks, with the replays of each in time order, and their values by metric."""
        starts = self._tasks.index.starts[first_place : first_place + self._block + 1]
        task, replays = self._tasks.index.order[starts[0] : starts[-1]], np.diff(starts)
        task = task[np.lexsort((self._tasks.start[task], np.repeat(np.arange(len(replays)), replays)))]
        matrix = np.full((len(self._names), len(task)), np.nan)
        has_replays = len(task) > len(replays)
        # To count how often a cell has come before, all of the block must be at hand.
        for batch in [pa.Table.from_batches(cells.drain())] if has_replays else cells.drain():
            cell, values = np.asarray(batch["cell"]), np.asarray(batch["value"])
            metric, place = np.divmod(cell, self._block)
            replay = occurrence(cell) if has_replays else 0
            fits = replay < replays[place]
            matrix[metric[fits], (starts[place] - starts[0] + replay)[fits]] = values[fits]
        return task, list(matrix)


def _split(numbers: Ints) -> Iterator[tuple[int, Ints | slice]]:
    """Each of a few small numbers, and the rows that have it."""
    counts = np.bincount(numbers)
    for number in np.flatnonzero(counts).tolist():
        yield number, slice(None) if counts[number] == len(numbers) else np.flatnonzero(numbers == number)


def _columns(names: list[str | None], metrics: list[Floats]) -> dict[str, pa.Array]:
    fields = schema.table("kernel_metrics").arrow
    columns: dict[str, pa.Array] = {}
    others = {}
    for name, values in sorted(zip(names, metrics, strict=True), key=lambda pair: pair[0] or ""):
        if name is None:
            continue
        metric = from_db(name)
        if metric and metric.column not in columns:
            values *= metric.scale
            is_null = ~(np.abs(values) < 2.0**63)
            if fields.field(metric.column).type == pa.int64():
                values = np.rint(np.where(is_null, 0, values)).astype(np.int64)
            columns[metric.column] = masked(values, is_null)
        elif not _is_placeholder(name, values):
            others[name] = masked(values, ~np.isfinite(values))
    if others:
        columns["extra"] = objects(**others)
    return columns


def _is_placeholder(name: str, values: Floats) -> bool:
    """The file lists the cube's pipes for the vector core too, which has none."""
    return name.startswith(("aiv_mac_", "aiv_mte1_")) and not np.nan_to_num(values).any()
