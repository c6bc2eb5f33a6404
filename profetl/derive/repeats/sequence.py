"""A sequence of symbols, where each of them recurs, and how alike two of its stretches are."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints

PHRASE = 8  # symbols in a row. So many seldom agree by chance
_MULTIPLIER = 0x9E3779B1
_LONGEST_COMPARED = 50_000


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
    """The positions of each distinct value, in the order of their first appearance."""

    def __init__(self, values: NDArray[Any]) -> None:
        encoded = pc.dictionary_encode(pa.array(values))
        codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        self.values = encoded.dictionary.to_numpy()
        self.counts = np.bincount(codes)
        self._ends = np.cumsum(self.counts)
        self._positions = np.argsort(codes, kind="stable")  # a radix sort, for codes of up to 16 bits

    def of(self, nth: int) -> Ints:
        return self._positions[self._ends[nth] - self.counts[nth] : self._ends[nth]]

    def distances(self) -> Ints:
        """From each occurrence of a value to its next."""
        return np.delete(np.diff(self._positions), self._ends[:-1] - 1)


class Sequence:
    def __init__(self, symbols: NDArray[Any]) -> None:
        self.symbols = symbols
        self._phrases = _phrases(symbols)

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def by_symbol(self) -> Occurrences:
        return Occurrences(self.symbols)

    @cached_property
    def by_phrase(self) -> Occurrences:
        return Occurrences(self._phrases[: max(1, len(self) - PHRASE + 1)])

    def positions_of(self, symbol: int) -> Ints:
        return self.by_symbol.of(int(np.argmax(self.by_symbol.values == symbol)))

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
