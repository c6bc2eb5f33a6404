"""Batches that wait until all of a file is known: in memory when few, in scratch files when not."""

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from profetl import limits


class SpillBuffer:
    def __init__(self, scratch: Path) -> None:
        self.rows = 0
        self._scratch = scratch
        self._batches: list[pa.RecordBatch | Path] = []
        self._starts: list[int] = []
        self._held_bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        self._starts.append(self.rows)
        self.rows += len(batch)
        self._held_bytes += batch.get_total_buffer_size()
        if self._held_bytes <= limits.SPOOL_BYTES // 8:  # a trace fills about that many shelves
            self._batches.append(batch)
            return
        path = self._scratch / f"{uuid.uuid4().hex}.arrow"
        with pa.ipc.new_stream(str(path), batch.schema) as writer:
            writer.write_batch(batch)
        self._batches.append(path)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(_loaded, self._batches)

    def since(self, rows: int) -> Iterator[pa.RecordBatch]:
        """The batches added after there were that many rows."""
        return (_loaded(batch) for batch, start in zip(self._batches, self._starts, strict=True) if start >= rows)

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Narrow columns of all the rows, of which there must be some."""
        return pa.Table.from_batches(_loaded(batch, columns) for batch in self._batches)

    def drain(self) -> Iterator[pa.RecordBatch]:
        """The rows in batches of a good size, each let go of as it is taken."""
        self._batches.reverse()
        held: list[pa.RecordBatch] = []
        while self._batches:
            stored = self._batches.pop()
            held.append(_loaded(stored))
            if isinstance(stored, Path):
                stored.unlink()
            is_full = sum(batch.get_total_buffer_size() for batch in held) >= 8 * limits.CHUNK_BYTES
            if is_full or not self._batches or sum(map(len, held)) * 2 >= limits.BATCH_ROWS:
                yield held[0] if len(held) == 1 else pa.concat_batches(held)
                held = []


def _loaded(stored: pa.RecordBatch | Path, columns: Sequence[str] | None = None) -> pa.RecordBatch:
    if not isinstance(stored, Path):
        return stored.select(columns) if columns else stored
    with pa.OSFile(str(stored)) as file:
        batch = pa.ipc.open_stream(file).read_next_batch()
    # Columns share the buffer that they were read into, so a copy is what lets the others go.
    return pa.record_batch([pa.concat_arrays([batch[name]]) for name in columns], columns) if columns else batch
