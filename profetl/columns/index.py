"""Finding rows by an integer key, many times over."""

import numpy as np

from profetl.columns.arrays import Ints
from profetl.columns.joins import gather


class KeyIndex:
    """The rows of each key. A negative key means none, and matches nothing."""

    def __init__(self, keys: Ints) -> None:
        self.order = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]
        ordered = keys[self.order]
        self.starts = np.append(np.flatnonzero(np.diff(ordered, prepend=-1)), len(ordered))
        self.keys = ordered[self.starts[:-1]]
        self.has_repeats = len(self.keys) < len(ordered)
        self._first_rows = np.append(self.order[self.starts[:-1]], -1)
        self._direct: Ints | None = None
        self._below = int(self.keys[0]) - 1 if len(self.keys) else 0
        if len(self.keys) and (width := int(self.keys[-1]) - self._below) < 4 * len(self.keys) + 65536:
            self._direct = np.full(width + 2, -1)  # keys that are close together need no search
            self._direct[self.keys - self._below] = np.arange(len(self.keys))

    def place(self, keys: Ints) -> Ints:
        """Each key's position in `self.keys`, or -1."""
        if self._direct is not None:
            return self._direct.take(keys - self._below, mode="clip")
        found = np.searchsorted(self.keys, keys, "right") - 1
        return np.where(gather(self.keys, found) == keys, found, -1)

    def first(self, keys: Ints) -> Ints:
        """The first row of each key, or -1."""
        return self._first_rows[self.place(keys)]

    def pairs(self, keys: Ints) -> tuple[Ints, Ints]:
        """Every match, as a position in `keys` and a row."""
        place = self.place(keys)
        asking = np.flatnonzero(place >= 0)
        place = place[asking]
        if not self.has_repeats:
            return asking, self.order[place]
        counts = self.starts[place + 1] - self.starts[place]
        shifts = np.repeat(self.starts[place] - (np.cumsum(counts) - counts), counts)
        return np.repeat(asking, counts), self.order[shifts + np.arange(len(shifts))]
