"""A sequence of symbols, where each of them recurs, and how alike two of its stretches are."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints
from profetl.columns.keys import order_by

PHRASE = 8  # symbols in a row. So many seldom agree by chance
_MULTIPLIER = 0x9E3779B1
_LONGEST_COMPARED = 50_000
_PIECE = 1 << 18


class Ranges(NamedTuple):
    """Stretches of a sequence, each from `start` to before `stop`."""

    start: Ints
    stop: Ints

    @property
    def length(self) -> Ints:
        return self.stop - self.start

    def where(self, chosen: NDArray[Any]) -> "Ranges":
        return Ranges(self.start[chosen], self.stop[chosen])

    def joined(self) -> "Ranges":
        """Ranges that touch, as one."""
        apart = self.start[1:] != self.stop[:-1]
        return Ranges(
            np.append(self.start[:1], self.start[1:][apart]), np.append(self.stop[:-1][apart], self.stop[-1:])
        )

    def covered_before(self, positions: Ints) -> Ints:
        """How much of these ranges, which are sorted and disjoint, lies before each position."""
        begun = np.searchsorted(self.start, positions, "right")
        overhang = np.maximum(np.append(0, self.stop)[begun] - positions, 0)
        return np.asarray(np.append(0, np.cumsum(self.length))[begun] - overhang)

    def covered_in(self, others: "Ranges") -> Ints:
        return self.covered_before(others.stop) - self.covered_before(others.start)


NO_RANGES = Ranges(np.empty(0, np.int64), np.empty(0, np.int64))


class Occurrences:
    """The distinct values among the first `counted`, in the order of their first appearance."""

    def __init__(self, column: NDArray[Any], counted: int) -> None:
        found = pc.value_counts(pa.array(column[:counted]))
        self.values, self.counts = found.field("values").to_numpy(), found.field("counts").to_numpy()
        self._column = column

    def of(self, nth: int) -> Ints:
        """Its positions in the whole column."""
        return np.flatnonzero(self._column == self.values[nth])

    def distances(self, limit: int) -> Ints:
        """For each distance below the limit, how often a value recurs at it. Pieces keep the memory small."""
        votes = np.zeros(limit + 1, np.int64)
        for first in range(0, len(self._column), _PIECE):
            piece = self._column[first : first + _PIECE]
            order = order_by(piece)
            is_same = piece[order[1:]] == piece[order[:-1]]
            votes += np.bincount(np.minimum(np.diff(order)[is_same], limit), minlength=limit + 1)
        return votes[:limit]


class Sequence:
    def __init__(self, symbols: NDArray[Any]) -> None:
        self.symbols = symbols

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def _phrases(self) -> NDArray[np.uint32]:
        return _phrases(self.symbols)

    @cached_property
    def by_symbol(self) -> Occurrences:
        return Occurrences(self.symbols, len(self))

    @cached_property
    def by_phrase(self) -> Occurrences:
        """Phrases can be as many as the symbols, so only those of a piece are counted."""
        return Occurrences(self._phrases[: max(1, len(self) - PHRASE + 1)], _PIECE)

    def positions_of(self, symbol: int) -> Ints:
        return np.flatnonzero(self.symbols == symbol)

    def likeness(self, start: int, middle: int, stop: int) -> float:
        """The share of phrases that two neighbouring stretches have in common, less what chance would give them."""
        lengths = middle - start, stop - middle
        first, second = (slice(at, min(end, at + _LONGEST_COMPARED)) for at, end in ((start, middle), (middle, stop)))
        if min(lengths) >= PHRASE and np.array_equal(self.symbols[first], self.symbols[second]):
            return min(lengths) / max(lengths)
        shuffled = np.random.default_rng(0).permutation(self.symbols[second])
        chance = _shared(self._phrases[first], _phrases(shuffled)) if min(lengths) >= PHRASE else 0
        return _shared(self._phrases[first], self._phrases[second]) - chance


def agreeing(first: Ints, second: Ints) -> int:
    """The length of the beginning that they share."""
    shared = min(len(first), len(second))
    return int(np.argmin(np.append(first[:shared] == second[:shared], False)))


def _phrases(symbols: NDArray[Any]) -> NDArray[np.uint32]:
    """A hash of the `PHRASE` symbols from each position on. The last few are of fewer."""
    hashes = symbols.astype(np.uint32) + np.uint32(1)
    for width in (1, 2, 4):
        following = hashes[width:].copy()
        hashes *= np.uint32(_MULTIPLIER)
        hashes ^= hashes >> np.uint32(15)
        hashes[:-width] += following
    return hashes


def _shared(first: NDArray[Any], second: NDArray[Any]) -> float:
    (values, counts), (others, other_counts) = (np.unique(side, return_counts=True) for side in (first, second))
    _, here, there = np.intersect1d(values, others, assume_unique=True, return_indices=True)
    return float(np.minimum(counts[here], other_counts[there]).sum() / max(len(first), len(second)))
