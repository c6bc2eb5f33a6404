"""Tensor descriptions, and their shapes, types and formats as text. Each distinct one is written out once."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.ids import NO_ID
from profetl.columns.arrays import Column, Positions, dictionary_array, ints
from profetl.readers.raw.enums import TENSOR_FORMATS, TENSOR_TYPES

WORDS = 11  # 32-bit words of a tensor: input or output, format, data type, and eight dimensions
COLUMNS = tuple(f"{side}_{what}" for side in ("input", "output") for what in ("shapes", "dtypes", "formats"))


class Signatures:
    """Numbers the distinct lists of tensors."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def number(self, counts: Column, tensors: Column) -> Positions:
        """The number of each list. `tensors` holds the lists end to end."""
        return self._numbered(_lists_as_bytes(counts * (4 * WORDS), tensors))

    def concatenated(self, counts: Column, parts: Positions) -> Positions:
        """The numbers of lists that are each made of `counts` numbered ones."""
        offsets, is_long = _offsets(counts), counts > 1
        recipes = _lists_as_bytes(counts * parts.itemsize, parts).filter(is_long).dictionary_encode()
        examples = np.flatnonzero(is_long)[np.unique(ints(recipes.indices), return_index=True)[1]]
        lists = pa.LargeListArray.from_arrays(offsets, parts).take(examples)
        pieces = pa.array(list(self._numbers), pa.large_binary()).take(lists.values)
        whole = pc.binary_join(pa.LargeListArray.from_arrays(lists.offsets, pieces), pa.scalar(b"", pa.large_binary()))
        numbers: Positions = parts[offsets[:-1]]
        numbers[is_long] = self._numbered(whole)[ints(recipes.indices)]
        return numbers

    def texts(self) -> dict[str, pa.Array]:
        """The six text columns of `kernels`, with a row for each number."""
        counts = np.fromiter(map(len, self._numbers), np.int64) // (4 * WORDS)
        tensors = np.frombuffer(b"".join(self._numbers), "<u4").reshape(-1, WORDS)
        owner, columns = np.repeat(np.arange(len(counts)), counts), []
        for side in (0, 1):
            chosen = tensors[tensors[:, 0] == side]
            sizes = np.bincount(owner[tensors[:, 0] == side], minlength=len(counts))
            is_dimension = np.logical_and.accumulate(chosen[:, 3:] != 0, axis=1)
            shapes = _joined(is_dimension.sum(axis=1), pa.array(chosen[:, 3:][is_dimension]).cast(pa.string()), ",")
            for texts in (shapes, _named(chosen[:, 2], _type_name), _named(chosen[:, 1], _format_name)):
                columns.append(pc.if_else(pa.array(sizes > 0), _joined(sizes, texts, ";"), None))
        return dict(zip(COLUMNS, columns, strict=True))

    def _numbered(self, lists: pa.Array) -> Positions:
        distinct, numbers = lists.dictionary_encode(), self._numbers
        known = [numbers.setdefault(key, len(numbers)) for key in distinct.dictionary.to_pylist()]
        return np.array(known, np.int32)[ints(distinct.indices)]


def _offsets(sizes: Column) -> Column:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def _lists_as_bytes(sizes: Column, values: Column) -> pa.Array:
    buffers = [None, pa.py_buffer(_offsets(sizes)), pa.py_buffer(values.tobytes())]
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)


def _joined(sizes: Column, texts: pa.Array, separator: str) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(_offsets(sizes).astype(np.int32), texts), separator)


def _named(numbers: Column, name: Callable[[int], str]) -> pa.Array:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return dictionary_array(codes, [name(number) for number in distinct.tolist()]).cast(pa.string())


def _type_name(number: int) -> str:
    return TENSOR_TYPES.get(number, str(number))


def _format_name(number: int) -> str:
    variant, main = (0, number) if number == NO_ID else divmod(number & 0xFFFFFF, 256)
    return TENSOR_FORMATS.get(main, str(main)) + (f":{variant}" if variant else "")
