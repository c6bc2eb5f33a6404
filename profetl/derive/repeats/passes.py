"""Passes: the stretches between the occurrences of an *anchor*, a kernel or a phrase that runs once in each.

    bcde H   E abcde abcde H   E xyzvw xyzvw H   E abcde abcde H   E abcde abcde H   E abc
    cut      decode            prefill           decode            decode            cut

E and H are anchors: most of the stretches that they divide are like a neighbour, whatever the others hold. `a` is one
too, but of layers, and x of whole requests. The passes are the shortest stretches that consist of layers, and where
there are no layers, the longest. A model's attention kernels tell its anchors more surely, so they are asked first.

An anchor may be anywhere in its pass. If the window does not hold a whole number of passes, they begin after the
longest pause of the device that is outside the layers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from profetl.columns.arrays import Ints, Mask
from profetl.derive.repeats.attention import FEWEST_LAYERS, are_in, is_evenly_spread, layers_around, pass_anchors
from profetl.derive.repeats.layers import Runs, find_runs, runs_between
from profetl.derive.repeats.sequence import NO_RANGES, PHRASE, Ranges, Sequence, agreeing

_ALIKE = 0.6
_CANDIDATES = 48  # by symbol, and as many by phrase
_SAMPLES = 7
_FEWEST_KERNELS = 3 * PHRASE
_MOST_LAYERS = 256


class Structure(NamedTuple):
    passes: Ranges = NO_RANGES
    is_partial: Mask = np.empty(0, np.bool_)
    layers: Ranges = NO_RANGES


class _Split(NamedTuple):
    anchors: Ints
    usual: int  # the commonest distance between them

    @classmethod
    def at(cls, anchors: Ints) -> "_Split":
        lengths, counts = np.unique(np.diff(anchors), return_counts=True)
        return cls(anchors, int(lengths[np.argmax(counts)]))

    @property
    def example(self) -> int:
        """Where a stretch of the usual length starts."""
        return int(self.anchors[np.argmax(np.diff(self.anchors) == self.usual)])

    def regularity(self) -> int:
        lengths = np.diff(self.anchors)
        return int(np.count_nonzero(lengths == self.usual) - np.count_nonzero(2 * lengths < self.usual))


def find_structure(sequence: Sequence, pauses: Ints, attention: Ints) -> Structure:
    """`pauses` holds how long the device was idle before each kernel, and `attention` the positions of that kind."""
    if len(sequence) < _FEWEST_KERNELS or sequence.symbols.min() == sequence.symbols.max():
        return Structure()
    return _by_attention(sequence, pauses, attention) or _by_likeness(sequence, pauses)


def _by_attention(sequence: Sequence, pauses: Ints, attention: Ints) -> Structure | None:
    if len(attention) < FEWEST_LAYERS or not (is_evenly_spread(attention) or _recurs(sequence, attention)):
        return None
    rivals = pass_anchors(sequence, attention)
    if not rivals and not (len(attention) <= _MOST_LAYERS and _is_flanked(sequence, Ranges(attention, attention))):
        return None
    anchors = rivals[0] if rivals else NO_RANGES.start
    layers = runs_between(find_runs(sequence), anchors).layers()
    if not are_in(layers, attention, anchors):
        layers = layers_around(sequence, attention, np.concatenate([anchors, *rivals[1:]]))
    return _divided(sequence, _Split.at(anchors), layers, pauses) if rivals else _one_pass(sequence, layers)


def _divided(sequence: Sequence, split: _Split, layers: Ranges, pauses: Ints) -> Structure:
    passes, is_partial = _passes(sequence, split, layers.joined(), pauses)
    return Structure(passes, is_partial, layers.where(passes.covered_in(layers) == layers.length))


def _one_pass(sequence: Sequence, layers: Ranges) -> Structure:
    whole = Ranges(np.array([0]), np.array([len(sequence)]))
    return Structure(whole, np.array([False]), layers.where(layers.stop <= len(sequence)))


def _by_likeness(sequence: Sequence, pauses: Ints) -> Structure:
    if not (splits := _splits(sequence)):
        return Structure()
    runs = find_runs(sequence)
    for split in splits:
        # Two copies of a block are too few to tell a pass from a layer with two like halves.
        if _is_layered(split, runs_between(runs, split.anchors, copies=3), len(sequence)):
            break
    inner = runs_between(runs, split.anchors)
    if _is_layered(split, inner, len(sequence)):
        split = _shared_anchor(sequence, split, runs_between(_below(runs, split.usual), split.anchors).ranges)
        inner = runs_between(runs, split.anchors)
    else:
        if len((layers := _only_layers(sequence, split, runs)).start):
            return _one_pass(sequence, layers)
        if 2 * split.regularity() * split.usual < len(sequence) and np.diff(split.anchors).max() > 3 * split.usual:
            return Structure()  # a loop amid other work
        inner = Runs(NO_RANGES, NO_RANGES.start)
    return _divided(sequence, split, inner.layers(), pauses)


def _splits(sequence: Sequence) -> list[_Split]:
    """The best anchor for each length of pass, shortest first."""
    by_length: dict[int, _Split] = {}
    for anchors in _candidates(sequence):
        lengths = np.diff(_edges(anchors, len(sequence)))
        is_even = np.minimum(lengths[1:], lengths[:-1]) >= _ALIKE * np.maximum(lengths[1:], lengths[:-1])
        if 3 * lengths[np.append(is_even, False) | np.append(False, is_even)].sum() < len(sequence):
            continue
        split = _Split.at(anchors)
        rivals = (by_length.get(split.usual, split), split)
        by_length[split.usual] = max(rivals, key=lambda split: (split.regularity(), -split.anchors[0]))
    return [split for usual, split in sorted(by_length.items()) if usual > 1 and _recurs(sequence, split.anchors)]


def _candidates(sequence: Sequence) -> Iterator[Ints]:
    """Of the symbols that occur equally often, the first two; then the same of phrases. The rarest come first."""
    for occurrences in (sequence.by_symbol, sequence.by_phrase):
        order = np.argsort(occurrences.counts, kind="stable")
        counts = occurrences.counts[order]
        is_early = np.arange(len(order)) - np.searchsorted(counts, counts) < 2
        yield from map(occurrences.of, order[is_early & (counts > 1)][:_CANDIDATES].tolist())


def _edges(anchors: Ints, size: int) -> Ints:
    """Other work may follow the last pass, such as an optimiser's, if it is no longer than a pass."""
    before = anchors[-1] - anchors[-2]
    return np.append(anchors, anchors[-1] + before if before < size - anchors[-1] <= 2 * before else size)


def _recurs(sequence: Sequence, anchors: Ints) -> bool:
    """Whether a third of the sequence is in stretches that are like a neighbour, as judged at evenly spread places."""
    edges = _edges(anchors, len(sequence))
    places = (2 * np.arange(_SAMPLES) + 1) * len(sequence) // (2 * _SAMPLES)
    stretches, weights = np.unique(np.searchsorted(anchors, places, "right") - 1, return_counts=True)
    unlike = 0
    for at, weight in zip(stretches.tolist(), weights.tolist(), strict=True):
        pairs = (edges[first : first + 3].tolist() for first in (at - 1, at) if 0 <= first < len(anchors) - 1)
        if at < 0 or not any(sequence.likeness(*pair) >= _ALIKE for pair in pairs):
            unlike += weight
        if 3 * unlike > 2 * _SAMPLES:
            return False
    return True


def _below(runs: dict[int, Ranges], limit: int) -> dict[int, Ranges]:
    return {period: ranges for period, ranges in runs.items() if period < limit}


def _is_layered(split: _Split, runs: Runs, size: int) -> bool:
    """Whether layers fill half of the usual pass."""
    stretches = Ranges(split.anchors, np.append(split.anchors[1:], size))
    return bool(2 * np.median(runs.ranges.covered_in(stretches.where(stretches.length == split.usual))) >= split.usual)


def _shared_anchor(sequence: Sequence, split: _Split, layers: Ranges) -> _Split:
    """Of the kernels that run once in the usual pass, the one that passes of other kinds have too."""

    def merit(anchors: Ints) -> int:
        has_layers = layers.covered_in(Ranges(anchors[:-1], anchors[1:])) > 0
        is_in_layer = layers.covered_in(Ranges(anchors, anchors + 1))
        return int(has_layers.sum() - (~has_layers).sum() - is_in_layer.sum())

    symbols, counts = np.unique(sequence.symbols[split.example : split.example + split.usual], return_counts=True)
    rivals = [split.anchors, *(sequence.positions_of(symbol) for symbol in symbols[counts == 1][:_CANDIDATES].tolist())]
    return _Split.at(max((anchors for anchors in rivals if len(anchors) > 1), key=merit))


def _only_layers(sequence: Sequence, split: _Split, runs: dict[int, Ranges]) -> Ranges:
    """The layers of a window of one pass.

    Other kernels on both sides, or layers of another size, tell them from passes.
    """
    layers = runs_between(_below(runs, 4 * split.usual), NO_RANGES.start).layers()
    layers = layers.where(layers.stop <= len(sequence))
    is_usual = layers.length == split.usual
    if not 2 < is_usual.sum() <= _MOST_LAYERS or 2 * layers.length.sum() < len(sequence):
        return NO_RANGES
    is_mixed = 3 * layers.length[~is_usual].sum() > layers.length.sum()
    return layers if is_mixed or _is_flanked(sequence, layers) else NO_RANGES


def _is_flanked(sequence: Sequence, layers: Ranges) -> bool:
    """Whether kernels of other types come both before the layers and after them."""
    before, within, after = np.split(sequence.symbols, [layers.start[0], layers.stop[-1]])
    return all(not np.isin(side, within).all() for side in (before, after))


def _passes(sequence: Sequence, split: _Split, layers: Ranges, pauses: Ints) -> tuple[Ranges, Mask]:
    usual, size = split.usual, len(sequence)
    lead = _lead(split, layers, pauses)
    starts = _starts(split, lead, layers, pauses)
    edges = np.unique(np.concatenate([[0], starts, [size]]))
    one_pass = np.roll(sequence.symbols[split.example : split.example + usual], lead)
    # What follows the last whole pass is the start of a cut one, or other work.
    while size - edges[-2] > usual and agreeing(sequence.symbols[edges[-2] :], one_pass) == usual:
        edges = np.insert(edges, -1, edges[-2] + usual)
    passes = Ranges(edges[:-1], edges[1:])

    has_layers = layers.covered_in(passes) > 0
    has_anchor = np.isin(passes.start, starts)
    is_pass = has_layers | has_anchor & (2 * passes.length >= usual) | (passes.length == usual) & (passes.start > 0)
    is_partial = np.zeros(len(is_pass), np.bool_)
    first, last = sequence.symbols[: edges[1]], sequence.symbols[edges[-2] :]
    for at, piece, model in ((0, first[::-1], one_pass[::-1]), (-1, last, one_pass)):
        if len(piece) < usual and agreeing(piece, model) == len(piece):
            is_pass[at] = is_partial[at] = True
    # A pass of another kind is cut if it lacks the anchor, or its end.
    is_partial[0] |= not has_anchor[0]
    is_partial[-1] |= has_layers[-1] and has_anchor[-1] and last[-1] != one_pass[-1]
    return passes.where(is_pass), is_partial[is_pass]


def _starts(split: _Split, lead: int, layers: Ranges, pauses: Ints) -> Ints:
    """Passes of other kinds have other lengths, so each start is counted from the nearer anchor."""
    anchors, usual, size = split.anchors, split.usual, len(pauses)
    end = split.example + usual
    ahead, behind = layers.covered_in(Ranges(np.array([end - lead, end - usual]), np.array([end, end - lead])))
    starts = anchors - lead if ahead <= behind else np.append(anchors[0] - lead, anchors + usual - lead)
    if layers.covered_in(Ranges(starts[:1] - 1, starts[:1] + 1))[0] == 2:  # the first pass is longer than most
        starts[0] = 0
    starts = starts[starts < size].clip(0)
    # Such a pass may also have more kernels outside its layers, or fewer. A clear pause shows it.
    is_unusual = (np.diff(starts, prepend=0) != usual) & (starts > 0) & (len(layers.start) > 0)
    lows, highs = np.append(0, layers.stop), np.append(layers.start, size - 1)
    for at in np.flatnonzero(is_unusual).tolist():
        between = int(np.searchsorted(layers.start, starts[at]))
        low = max(lows[between], starts[at - 1] + 1 if at else 0)
        high = min(highs[between], starts[at + 1] - 1 if at + 1 < len(starts) else size)
        if low <= starts[at] and pauses[low : high + 1].max() > 2 * pauses[starts[at]]:
            starts[at] = low + np.argmax(pauses[low : high + 1])
    return starts


def _lead(split: _Split, layers: Ranges, pauses: Ints) -> int:
    """How many kernels of a usual pass come before its anchor."""
    anchors, usual = split.anchors, split.usual
    if anchors[0] < usual and anchors[0] + len(pauses) - anchors[-1] == usual:
        return int(anchors[0])
    ends = anchors[1:][np.diff(anchors) == usual]
    positions = ends[:: len(ends) // _SAMPLES + 1, None] - np.arange(usual)
    typical = np.median(pauses[positions], axis=0)
    typical[layers.covered_in(Ranges(positions[0] - 1, positions[0] + 1)) == 2] = -1
    if anchors[0] < usual and typical[anchors[0]] >= 0:
        # A window seldom begins outside the layers by chance. Only a clear pause on the same side of them overrules it.
        side = np.cumsum(typical < 0) % max(1, int(np.count_nonzero(typical < 0)))
        typical[side != side[anchors[0]]] = -1
        if 2 * typical[anchors[0]] >= typical.max():
            return int(anchors[0])
    return int(np.argmax(typical))
