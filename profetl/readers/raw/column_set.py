"""Rows held as NumPy columns. The joins use these, and make Arrow tables only of their results.

A join gives NO_ROW, which is -1, where nothing matches. So columns that are looked up end in a sentinel row, and
`column[positions]` then reads "unknown" there with no test.
"""

from typing import Self, TypeAlias

import numpy as np

from profetl.columns.arrays import Column, row_slices
from profetl.columns.spill import release_memory

Fields: TypeAlias = dict[str, Column]
"""Columns by name, for the fields of one layout and within one function. What passes further is a `ColumnSet`."""

_MANY_BATCHES = 8


class ColumnSet:
    """The base of a dataclass whose fields are all columns of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Column | slice) -> Self:
        return type(self)(**taken(vars(self), rows))

    def keep(self, rows: Column) -> None:
        """As `take`, in place, so that only one column is ever held twice."""
        for name, column in vars(self).items():
            setattr(self, name, column[rows])

    def with_sentinel(self) -> Self:
        """Append the sentinel row, in place."""
        padded(vars(self))
        return self

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        """The parts end to end. They are used up."""
        return cls(**joined([vars(part) for part in parts]))


def joined(parts: list[Fields]) -> Fields:
    """The parts end to end. They are emptied on the way, so that only one column is ever held twice."""
    columns = {}
    for name in list(parts[0]):
        columns[name] = np.concatenate([part.pop(name) for part in parts])
        if len(row_slices(len(columns[name]))) > _MANY_BATCHES:
            release_memory()
    return columns


def padded(fields: Fields) -> Fields:
    """Give each column its sentinel row: -1, or zero or false where the type has no -1."""
    for name, column in fields.items():
        fields[name] = np.append(column, column.dtype.type(-1 if column.dtype.kind == "i" else 0))
    return fields


def taken(fields: Fields, rows: Column | slice) -> Fields:
    return {name: column[rows] for name, column in fields.items()}
