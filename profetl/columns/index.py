"""The key lookup: which rows have a key?

Build the index once, and ask it for whole columns of keys. With `KeyIndex([70, 20, 70, -1])`:

    asked            70       20     50       -1
    first(asked)     0        1      NO_ROW   NO_ROW
    nth(asked, 1)    2        NO_ROW NO_ROW   NO_ROW
    count(asked)     2        1      0        0
    place(asked)     1        0      NO_ROW   NO_ROW     among the distinct keys, [20, 70]
    pairs(asked)     (0, 0), (0, 2), (1, 1)              the inner join, as (position in `asked`, row)
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from profetl.columns.arrays import NO_ROW, Column, Ints, Positions, row_slices
from profetl.columns.keys import firsts, order_by


class KeyIndex:
    """A negative key is a null and matches nothing, unless the keys are `signed`, as hashes are.

    It keeps 12 bytes a row where the keys are distinct and far apart.
    """

    def __init__(self, keys: Column, *, signed: bool = False) -> None:
        nulls = 0 if signed else np.count_nonzero(keys < 0)
        self.order: Positions = order_by(keys)[nulls:]
        """The rows, sorted by key. The rows of one key keep their order."""
        ordered = keys[self.order]
        is_first = firsts(ordered)
        self.has_repeats = not is_first.all()
        self.keys: Column = ordered[is_first] if self.has_repeats else ordered
        """The distinct keys, sorted."""
        self._starts = np.append(np.flatnonzero(is_first), len(ordered)) if self.has_repeats else None
        self._first_rows = self.order[is_first] if self.has_repeats else self.order

    @property
    def starts(self) -> Ints:
        """The rows of `keys[i]` are `order[starts[i] : starts[i + 1]]`."""
        return np.arange(len(self.keys) + 1) if self._starts is None else self._starts

    def place(self, keys: Column) -> Ints:
        """Each key's position in `self.keys`."""
        if not len(self.keys):
            return np.full(len(keys), NO_ROW)
        if self._places is not None and np.can_cast(keys.dtype, np.int64):
            offsets = np.subtract(keys, int(self.keys[0]), dtype=np.int64)
            offsets += 1
            return self._places.take(offsets, mode="clip").astype(np.int64)
        found = np.searchsorted(self.keys, keys)
        found[self.keys.take(found, mode="clip") != keys] = NO_ROW
        return found

    def first(self, keys: Column) -> Ints:
        """The first row of each key."""
        rows = np.full(len(keys), NO_ROW)
        for part in row_slices(len(keys) if len(self.keys) else 0):
            place = self.place(keys[part])
            rows[part] = np.where(place == NO_ROW, place, self._first_rows[place])
        return rows

    def nth(self, keys: Column, n: Column | int) -> Ints:
        """Row `n` of each key, counting from 0."""
        begin, count = self._ranges(keys)
        exists = n < count
        rows = np.full(len(keys), NO_ROW)
        rows[exists] = self.order[(begin + n)[exists]]
        return rows

    def count(self, keys: Column) -> Ints:
        """How many rows each key has."""
        return self._ranges(keys)[1]

    def pairs(self, keys: Column) -> tuple[Ints, Ints]:
        """Every match, as a position in `keys` and a row, sorted by both."""
        place = self.place(keys)
        asking = np.flatnonzero(place != NO_ROW)
        place = place[asking]
        if self._starts is None:
            return asking, self.order[place].astype(np.int64)
        counts = self._starts[place + 1] - self._starts[place]
        shifts = np.repeat(self._starts[place] - (np.cumsum(counts) - counts), counts)
        return np.repeat(asking, counts), self.order[shifts + np.arange(len(shifts))].astype(np.int64)

    def _ranges(self, keys: Column) -> tuple[Ints, Ints]:
        """Where each key's rows begin in `order`, and how many they are."""
        place = self.place(keys)
        is_found = place != NO_ROW
        if self._starts is None:
            return place, is_found.astype(np.int64)
        begin = self._starts[place]
        return begin, np.where(is_found, self._starts[place + 1] - begin, 0)

    @cached_property
    def _places(self) -> Positions | None:
        """Keys that are close together need no search: slot `1 + key - lowest` holds the key's place.

        The first and last slots take the keys that are out of range.
        """
        if not np.can_cast(self.keys.dtype, np.int64):
            return None
        lowest, highest = int(self.keys[0]), int(self.keys[-1])
        if highest - lowest >= 4 * len(self.keys) + 65536:
            return None
        places = np.full(highest - lowest + 3, NO_ROW, np.int32)
        places[1:][np.subtract(self.keys, lowest, dtype=np.int64)] = np.arange(len(self.keys), dtype=np.int32)
        return places


class IdIndex:
    """The row of each id, where no id repeats. It is built from the ids in batches, and never holds them all.

    A table's ids mostly count up, so only runs are kept: ids 7, 8, 9, 3, 4 are the runs 3 to 4 from row 3, and 7 to 9
    from row 0.
    """

    def __init__(self, batches: Iterable[Ints]) -> None:
        self._count = 0
        runs = [np.empty((3, 0), np.int64)]
        for ids in filter(len, batches):
            starts = np.flatnonzero(np.append(True, np.diff(ids) != 1))
            runs.append(np.stack([ids[starts], np.diff(starts, append=len(ids)), starts + self._count]))
            self._count += len(ids)
        joined = np.concatenate(runs, axis=1)
        self._first_id, self._length, self._first_row = joined[:, order_by(joined[0])]

    def __len__(self) -> int:
        return self._count

    def rows(self, ids: Ints) -> Ints:
        rows = np.full(len(ids), NO_ROW)
        for part in row_slices(len(ids) if self._count else 0):
            run = np.searchsorted(self._first_id, ids[part], "right") - 1
            within = ids[part] - self._first_id[run]
            rows[part] = np.where((run >= 0) & (within < self._length[run]), self._first_row[run] + within, NO_ROW)
        return rows
