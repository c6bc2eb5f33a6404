"""Record batches that are needed later: in memory while they are few, in scratch files when they are not."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from profetl import resources


class _File(NamedTuple):
    """Consecutive batches that were spilled together."""

    path: Path
    num_rows: int


class SpillBuffer:
    """Batches, which come back in the order of adding.

    Once more than `memory_bytes` have been added, all batches go to files in `scratch`: the few that would fit are not
    worth their room. An owner that shares one budget among many buffers leaves `memory_bytes` out, and calls `spill`.
    Its batches must have one schema.
    """

    def __init__(self, scratch: Path, memory_bytes: int | None = None) -> None:
        self.rows = 0
        self._scratch = scratch
        self._bytes_left = memory_bytes
        self._parts: list[pa.RecordBatch | _File] = []

    def add(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        self.rows += len(batch)
        if self._bytes_left is None:
            self._parts.append(batch)
            return
        if 0 <= self._bytes_left < batch.get_total_buffer_size():
            self._parts = [part if isinstance(part, _File) else self._written([part]) for part in self._parts]
        self._bytes_left -= batch.get_total_buffer_size()
        self._parts.append(batch if self._bytes_left >= 0 else self._written([batch]))

    def spill(self) -> None:
        """Move the batches that are in memory to scratch."""
        parts: list[pa.RecordBatch | _File] = []
        for is_on_disk, neighbours in groupby(self._parts, lambda part: isinstance(part, _File)):
            if is_on_disk:
                parts += neighbours
            else:
                parts.append(self._written(list(neighbours)))
        self._parts = parts

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for part in self._parts:
            yield from _batches(part)

    def since(self, rows: int) -> Iterator[pa.RecordBatch]:
        """The batches added after there were that many rows."""
        first_row = 0
        for part in self._parts:
            if first_row + part.num_rows <= rows:
                first_row += part.num_rows
                continue
            for batch in _batches(part):
                if first_row >= rows:
                    yield batch
                first_row += len(batch)

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Some columns of all the rows, of which there must be at least one."""
        narrow = []
        for part in self._parts:
            for batch in _batches(part):
                # The columns of a file share one allocation, which only a copy lets go of.
                narrow.append(_copied(batch, columns) if isinstance(part, _File) else batch.select(columns))
        return pa.Table.from_batches(narrow)

    def drain(self) -> Iterator[pa.RecordBatch]:
        """The batches, for the last time: each one's memory or file is released as it is taken."""
        self._parts.reverse()
        while self._parts:
            part = self._parts.pop()
            yield from _batches(part)
            if isinstance(part, _File):
                part.path.unlink()

    def _written(self, batches: list[pa.RecordBatch]) -> _File:
        path = self._scratch / f"{uuid.uuid4().hex}.arrow"
        with pa.OSFile(bytes(path), "wb") as file, pa.ipc.new_stream(file, batches[0].schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return _File(path, sum(map(len, batches)))


def release_memory() -> None:
    """Hand freed memory back to the system: freed batches leave holes in the heap, too small for a whole column.

    Getting it again takes time, so this pays only after work on many batches.
    """
    pa.default_memory_pool().release_unused()


def coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in fewer batches, since each batch costs some work in Python. Their columns may differ."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if held and batch.schema != held[0].schema:
            yield _concatenated(held)
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if 2 * rows >= resources.current().batch_rows or size >= 8 * resources.current().chunk_bytes:
            yield _concatenated(held)
            held, rows, size = [], 0, 0
    if held:
        yield _concatenated(held)


def _concatenated(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _batches(part: pa.RecordBatch | _File) -> Iterator[pa.RecordBatch]:
    if isinstance(part, _File):
        with pa.OSFile(bytes(part.path)) as file:
            yield from pa.ipc.open_stream(file)
    else:
        yield part


def _copied(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    return pa.record_batch([pa.concat_arrays([batch[name]]) for name in columns], columns)
