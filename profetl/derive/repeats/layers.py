"""Layers: a block of kernels that runs several times with nothing between.

    E abcde abcde abcde H        one run, with a period of 5

A run with a period of p is where the sequence equals itself shifted by p. Only the commonest distances between a
symbol and its next occurrence are tried as periods, so the time is linear.
"""

from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Ints
from profetl.columns.segments import greatest, spread_out
from profetl.derive.repeats.sequence import NO_RANGES, Ranges, Sequence

_SHORTEST = 5
_FEWEST_TYPES = 3
_PERIODS = 12  # tried by symbol, and as many by phrase
_LONGEST = 20_000


class Runs(NamedTuple):
    """Whole copies of a block, in order and disjoint."""

    ranges: Ranges
    period: Ints

    def layers(self) -> Ranges:
        run, copy = spread_out(self.ranges.length // self.period)
        start = self.ranges.start[run] + copy * self.period[run]
        return Ranges(start, start + self.period[run])


def find_runs(sequence: Sequence) -> dict[int, Ranges]:
    """For each likely period, its runs of two copies or more. Runs of different periods may overlap."""
    periods: set[int] = set()
    for occurrences in (sequence.by_symbol, sequence.by_phrase):
        votes = occurrences.distances(_LONGEST)
        votes[:_SHORTEST] = 0
        periods.update(period for period in np.argsort(-votes, kind="stable")[:_PERIODS].tolist() if votes[period])
    found: dict[int, Ranges] = {}
    for period in sorted(periods):
        if len((runs := _runs(sequence, period)).start):
            found[period] = runs
    return found


def _runs(sequence: Sequence, period: int) -> Ranges:
    symbols = sequence.symbols
    agrees = symbols[period:] == symbols[:-period]
    # Eroding by doubling widths leaves only the long agreements, so that short ones are never listed.
    width = 1
    while 2 * width <= period:
        agrees = agrees[width:] & agrees[:-width]
        width *= 2
    start, stop = np.flatnonzero(np.diff(agrees, prepend=False, append=False)).reshape(-1, 2).T
    copies = (stop - start + width - 1) // period + 1
    runs = Ranges(start, start + copies * period).where(copies > 1)
    blocks = symbols[runs.start[:, None] + np.arange(period)]
    is_varied = (np.diff(np.sort(blocks), axis=1) != 0).sum(axis=1) + 1 >= _FEWEST_TYPES
    for divisor in (np.flatnonzero(period % np.arange(1, period // 2 + 1) == 0) + 1).tolist():
        is_varied &= (blocks[:, divisor:] != blocks[:, :-divisor]).any(axis=1)  # or it is copies of a shorter block
    runs = runs.where(is_varied)
    return runs.where(runs.start >= np.append(0, runs.stop[:-1]))


def runs_between(runs: dict[int, Ranges], anchors: Ints, *, copies: int = 2) -> Runs:
    """The runs that are no repeats of the passes that the anchors divide.

    Where periods overlap, the one that covers most stays. A short loop beside the layers, such as an optimiser's over
    the weights, is left out.
    """
    kept, periods = NO_RANGES, np.empty(0, np.int64)
    inside = {}
    for period, ranges in runs.items():
        anchors_in = np.searchsorted(anchors, ranges.stop) - np.searchsorted(anchors, ranges.start)
        inside[period] = ranges.where((anchors_in < 2) & (ranges.length >= copies * period))
    for period in sorted(inside, key=lambda period: -inside[period].length.sum()):
        # A neighbour that begins as this block ends claims a few of its kernels, and is no rival: the run gives way.
        start, stop = inside[period]
        shift = kept.covered_in(Ranges(start, start + period)) - kept.covered_in(Ranges(stop - period, stop))
        new = Ranges(start + shift, stop + shift)
        new = new.where((kept.covered_in(new) == 0) & (2 * np.abs(shift) < period) & (new.start >= 0))
        start, stop = np.append(kept.start, new.start), np.append(kept.stop, new.stop)
        order = np.argsort(start)
        kept, periods = Ranges(start, stop).where(order), np.append(periods, np.full(len(new.start), period))[order]
    segment, segments = np.searchsorted(anchors, kept.start, "right"), len(anchors) + 1
    is_longest = kept.length == greatest(kept.length, segment, segments)[segment]
    main_period = greatest(periods * is_longest, segment, segments)[segment]
    counts = kept.length // periods
    main_count = greatest(counts * is_longest, segment, segments)[segment]
    is_layer = (3 * periods >= main_period) | (np.abs(counts - main_count) <= 1)  # as forward layers beside backward
    return Runs(kept.where(is_layer), periods[is_layer])
