"""Binary record layouts, declared as data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from profetl.columns.arrays import Column, Mask

Records: TypeAlias = NDArray[np.void]


class Within(NamedTuple):
    """The values that a field can hold. A record with another is left out, and reported."""

    least: int
    most: int

    def holds(self, values: Column) -> Mask:
        return np.asarray((values >= self.least) & (values <= self.most))


class Likely(NamedTuple):
    """The values that a field usually holds. Another only speaks against the layout."""

    values: Within


class Hash:
    """A key of `hash_dic`. One that is not there speaks against the layout."""


HASH = Hash()
AMOUNT = Within(-1, 2**48)  # of elements or bytes; -1 is unknown
RANK = Within(-1, 2**24)

Rule: TypeAlias = Within | Likely | Hash
Field: TypeAlias = tuple[int, Any] | tuple[int, Any, Rule]  # offset, anything that `np.dtype` takes, and a rule


@dataclass(frozen=True)
class Magic:
    """Two bytes that every record of a kind holds, by which a lost record boundary is found again."""

    offset: int
    value: int
    confirms: Callable[[bytes], bool] = lambda record: True  # tells a record from a chance match


def _has_a_level(record: bytes) -> bool:
    level = int.from_bytes(record[2:4], "little")
    return 0 < level <= 30000 and level % 500 == 0


HOST_MAGIC = Magic(0, 0x5A5A, _has_a_level)
DEVICE_MAGIC = Magic(2, 0x6BD3)


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype[np.void]
    magic: Magic | None
    rules: tuple[tuple[str, Rule], ...] = ()
    only_type: int | None = None  # in a file of several types of record, the one that it describes
    may_be_equal: Callable[[Records], Mask | bool] = lambda records: True  # to one just before, and be no copy of it
    is_refused: bool = False  # no layout fits the file, so this one reads nothing

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    @property
    def stamp(self) -> str | None:
        """The field that holds a time. Without one, equal records may both be real."""
        return next((name for name in ("time", "ticks", "end") if name in self.names), None)

    def of_type(self, number: int) -> "Layout":
        return replace(self, only_type=number)

    def never_equal(self, unless: Callable[[Records], Mask | bool] = lambda records: False) -> "Layout":
        """For records that name their task or call, so that even equal neighbours are copies."""
        return replace(self, may_be_equal=unless)

    def own(self, records: Records) -> Records:
        return records if self.only_type is None else records[records["type"] == self.only_type]

    def is_possible(self, records: Records) -> Mask:
        possible = np.ones(len(records), np.bool_)
        for name, rule in self.rules:
            if isinstance(rule, Within):
                possible &= rule.holds(records[name])
        return possible


def layout(size: int, magic: Magic | None = None, /, **fields: Field) -> Layout:
    """A packed record of `size` bytes. Name only the fields that are needed: only those are kept."""
    offsets, formats = [field[0] for field in fields.values()], [field[1] for field in fields.values()]
    dtype = np.dtype({"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size})
    return Layout(dtype, magic, tuple((name, field[2]) for name, field in fields.items() if len(field) == 3))


def host_layout(size: int, /, **fields: Field) -> Layout:
    """A record with the header of the host's compact (64 B) and additional (256 B) kinds."""
    return layout(size, HOST_MAGIC, thread=(8, "<u4"), time=(16, "<i8"), **fields)
