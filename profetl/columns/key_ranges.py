"""The first half of an external sort: rows divided into ranges of a key, each small enough to sort in memory."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from profetl import resources
from profetl.columns.arrays import Column, Ints, ints
from profetl.columns.spill import SpillBuffer

_BATCHES_PER_RANGE = 2
_SAMPLES_PER_BATCH = 64


class KeyRanges:
    """Add all rows, as NumPy columns, then iterate once. Rows that pass the memory limit wait in scratch files.

    Ranges come in the order of their keys. Rows with one key are in one range, and a range has its rows in the order
    of adding. So a stable sort of each range is a stable sort of the whole.
    """

    def __init__(self, key: str, scratch: Path) -> None:
        self._key, self._scratch = key, scratch
        self._memory_bytes = resources.current().spool_bytes // 4
        self._rows_per_sample = max(1, resources.current().batch_rows // _SAMPLES_PER_BATCH)
        self._rows = SpillBuffer(scratch, self._memory_bytes)
        self._samples: list[Ints] = [np.empty(0, np.int64)]

    def __len__(self) -> int:
        return self._rows.rows

    def add(self, columns: Mapping[str, Column]) -> None:
        first = -len(self) % self._rows_per_sample
        self._samples.append(columns[self._key][first :: self._rows_per_sample].copy())
        self._rows.add(pa.record_batch(dict(columns)))

    def __iter__(self) -> Iterator[dict[str, Column]]:
        samples_per_range = max(1, _BATCHES_PER_RANGE * resources.current().batch_rows // self._rows_per_sample)
        edges = np.unique(np.sort(np.concatenate(self._samples))[samples_per_range::samples_per_range])
        for rows in self._divided(edges) if len(edges) else [self._rows]:
            if rows.rows:
                table = pa.Table.from_batches(rows.drain())
                yield {name: table[name].to_numpy() for name in table.column_names}

    def _divided(self, edges: Ints) -> list[SpillBuffer]:
        ranges = [SpillBuffer(self._scratch) for _ in range(len(edges) + 1)]
        held_bytes = 0
        for batch in self._rows.drain():
            if held_bytes > self._memory_bytes:
                for rows in ranges:
                    rows.spill()
                held_bytes = 0
            held_bytes += batch.nbytes
            number = np.searchsorted(edges, ints(batch[self._key]), "right")
            if (number[1:] < number[:-1]).any():
                order = np.argsort(number, kind="stable")
                batch, number = batch.take(order), number[order]
            for first, end in pairwise([0, *(np.flatnonzero(np.diff(number)) + 1).tolist(), len(number)]):
                ranges[number[first]].add(batch[first:end])
        return ranges
