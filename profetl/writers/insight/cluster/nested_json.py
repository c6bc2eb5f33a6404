"""The vendor's communication files: JSON objects nested by step, group and name, too large to build in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.columns.arrays import Ints, combine_chunks, ints
from profetl.columns.joins import combined_key
from profetl.formats.concat import data
from profetl.formats.printing import join, quoted


class Nested:
    """A JSON file of objects within objects, from rows that come in any order. The values wait in a scratch file."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._scratch.write_bytes(b"")
        self._keys: list[Sequence[pa.Array]] = []
        self._sizes: list[Ints] = [np.zeros(1, np.int64)]

    def add(self, keys: Sequence[pa.Array | pa.ChunkedArray], values: pa.Array) -> None:
        """`keys` lead to each value, outermost first. A row whose last key is null only makes sure of its object."""
        self._keys.append([combine_chunks(column).dictionary_encode() for column in keys])
        self._sizes.append(ints(pc.binary_length(values)))
        with self._scratch.open("ab") as file:
            file.write(data(values))

    def keys(self) -> list[pa.DictionaryArray]:
        levels = zip(*self._keys, strict=True)
        return [pa.chunked_array(columns).unify_dictionaries().combine_chunks() for columns in levels]

    def write(self, path: Path, keys: Sequence[pa.DictionaryArray] | None = None) -> None:
        """`keys` may replace those given, once more is known."""
        with path.open("wb") as file:
            file.write(b"{")
            file.writelines(self._blocks(self.keys() if keys is None else keys))
            file.write(b"}")
        self._scratch.unlink()

    def _blocks(self, keys: Sequence[pa.DictionaryArray]) -> Iterator[bytes | memoryview]:
        offsets = np.cumsum(np.concatenate(self._sizes))
        if len(offsets) == 1:
            return
        codes = [ints(column.indices) for column in keys]
        order = np.argsort(combined_key(*codes), kind="stable")
        # How many outer keys each row shares with the one before.
        shared = np.zeros(len(order), np.int64)
        for depth, code in enumerate(codes[:-1]):
            shared[1:] += (shared[1:] == depth) & (np.diff(code[order]) == 0)
        is_bare = codes[-1][order] < 0
        has_comma = np.append(False, ~is_bare[:-1] | (shared[1:] < len(keys) - 1))
        closings = pa.array(["}" * (len(keys) - 1 - depth) + ", " for depth in range(len(keys))] + [""])
        with pa.memory_map(bytes(self._scratch)) as file:
            buffers = [None, pa.py_buffer(offsets), file.read_buffer()]
            values = pa.Array.from_buffers(pa.large_string(), len(order), buffers)
            step = max(resources.current().batch_rows // 8, 1)
            for part in (slice(first, first + step) for first in range(0, len(order), step)):
                names = [quoted(column.take(order[part]).dictionary_decode()) for column in keys]
                openings = [pc.if_else(shared[part] <= at, join(name, ": {"), "") for at, name in enumerate(names[:-1])]
                member = join(names[-1], ": ", values.take(order[part]).cast(pa.string())).fill_null("")
                yield data(join(closings.take(np.where(has_comma[part], shared[part], len(keys))), *openings, member))
        yield b"}" * (len(keys) - 1)
