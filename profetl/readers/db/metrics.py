"""`TASK_PMU_INFO`, which has a row per task and metric and is most of a large file."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl import limits, schema
from profetl.columns.arrays import Ints
from profetl.columns.index import Index
from profetl.columns.joins import occurrence
from profetl.intake.cards import Cards
from profetl.readers.db.database import Database
from profetl.readers.db.placing import ORPHANS, append, masked
from profetl.readers.db.tasks import Tasks
from profetl.vendor.metrics import from_db

_VALUE = np.dtype([("cell", "<i8"), ("value", "<f8")])
_MAX_METRICS = 512  # the vendor has about a hundred


class Metrics:
    """The file is ordered by metric, so values are first dealt into a scratch file per block of tasks."""

    def __init__(self, db: Database, tasks: Tasks, scratch: Path) -> None:
        self._db, self._tasks = db, tasks
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._block = max(limits.BATCH_ROWS // 2, 1)
        self._names = np.empty(0, np.int64)  # string ids
        self._orphans = 0

    def deal(self) -> None:
        """This touches no card, so it may run beside the rest of the reading."""
        names = Index(self._names)
        for rows in self._db.batches("TASK_PMU_INFO", "globalTaskId name", "value"):
            place, metric = self._tasks.index.place(rows["globalTaskId"]), names.first(rows["name"])
            if metric.min() < 0:
                self._names = np.append(self._names, np.unique(rows["name"][metric < 0]))[:_MAX_METRICS]
                metric = (names := Index(self._names)).first(rows["name"])
            block = place // self._block
            values = np.empty(len(place), _VALUE)
            values["cell"], values["value"] = (metric - block) * self._block + place, rows["value"]
            block[metric < 0] = -1
            counts = np.bincount(block + 1)
            self._orphans += int(counts[0])
            for number in np.flatnonzero(counts[1:]).tolist():
                chosen = values if counts[number + 1] == len(values) else np.compress(block == number, values)
                with (self._folder / str(number)).open("ab") as file:
                    file.write(chosen.data)

    def add(self, cards: Cards) -> None:
        cards.report(ORPHANS("rows of TASK_PMU_INFO describe no task", file=self._db.file, count=self._orphans))
        names = self._db.text(self._names).to_pylist()
        for path in sorted(self._folder.iterdir(), key=lambda path: int(path.name)):
            task, matrix = self._pivot(int(path.name) * self._block, np.fromfile(path, _VALUE))
            path.unlink()
            if not (has_values := ~np.isnan(matrix).all(axis=0)).all():
                task, matrix = task[has_values], matrix[:, has_values]
            columns = {"id": self._tasks.id[task]} | _columns(names, matrix)
            append(cards, "kernel_metrics", self._tasks.device[task], columns)

    def _pivot(self, first: int, values: NDArray[Any]) -> tuple[Ints, NDArray[np.float64]]:
        """A block's tasks, and their values by metric. The runs of a replayed task take its values in turn."""
        index = self._tasks.index
        starts = index.starts[first : first + self._block + 1]
        task, cell = index.order[starts[0] : starts[-1]], values["cell"]
        if not index.has_repeats:
            matrix = np.full((len(self._names), self._block), np.nan)
            matrix.reshape(-1)[cell] = values["value"]
            return task, matrix[:, : len(task)]
        task = task[np.lexsort((self._tasks.start[task], np.repeat(np.arange(len(starts) - 1), np.diff(starts))))]
        metric, place = np.divmod(cell, self._block)
        run = starts[place] + occurrence(cell)
        fits = run < starts[place + 1]
        matrix = np.full((len(self._names), len(task)), np.nan)
        matrix[metric[fits], run[fits] - starts[0]] = values["value"][fits]
        return task, matrix


def _columns(names: list[str | None], matrix: NDArray[np.float64]) -> dict[str, pa.Array]:
    fields = schema.table("kernel_metrics").arrow
    columns: dict[str, pa.Array] = {}
    others = []
    for name, values in sorted(zip(names, matrix, strict=True), key=lambda pair: pair[0] or ""):
        if name is None:
            continue
        metric = from_db(name)
        if metric and metric.column not in columns:
            values = values * metric.scale
            is_null = ~(np.abs(values) < 2.0**63)
            if fields.field(metric.column).type == pa.int64():
                values = np.rint(np.where(is_null, 0, values)).astype(np.int64)
            columns[metric.column] = masked(values, is_null)
        elif not _is_placeholder(name, values):
            printed = masked(values, ~np.isfinite(values)).cast(pa.string()).fill_null("null")
            others.append(pc.binary_join_element_wise(f"{json.dumps(name)}:", printed, ""))
    if others:
        columns["extra"] = pc.binary_join_element_wise("{", pc.binary_join_element_wise(*others, ","), "}", "")
    return columns


def _is_placeholder(name: str, values: NDArray[np.float64]) -> bool:
    """The file lists the cube's pipes for the vector core too, which has none."""
    return name.startswith(("aiv_mac_", "aiv_mte1_")) and not np.nan_to_num(values).any()
