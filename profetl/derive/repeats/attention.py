"""What attention kernels tell, where a model has them: each layer has one, and each pass as many as any other.

    E qAxx qAxxxx qAxxx H   E qAxxx qAx qAxx H        A is attention, and x an expert that ran

That holds for prefill as for decode, whatever loops, streams or stray kernels make the layers unlike.
"""

import re

import numpy as np

from profetl.columns.arrays import Ints
from profetl.derive.repeats.sequence import Ranges, Sequence, agreeing

ATTENTION = re.compile(r"attention|attn|fmha|flash_(fwd|bwd)|mla(prefill|kernel|$)", re.IGNORECASE)

FEWEST_LAYERS = 3  # a layer may attend twice
_SHORTEST_LAYER = 5
_FEWEST_GAPS = 8  # fewer may be even by chance
_CANDIDATES = 256
_MOST = 0.8


def is_evenly_spread(attention: Ints) -> bool:
    """Whether most of its distances are like the next, as those of a kernel that comes at random are not."""
    gaps = np.diff(attention)
    shorter, longer = np.minimum(gaps[1:], gaps[:-1]), np.maximum(gaps[1:], gaps[:-1])
    return len(gaps) >= _FEWEST_GAPS and bool(np.mean((shorter >= _SHORTEST_LAYER) & (2 * shorter > longer)) >= 2 / 3)


def pass_anchors(sequence: Sequence, attention: Ints) -> list[Ints]:
    """The occurrences of each kernel that runs once in every pass, the earliest first."""
    occurrences = sequence.by_symbol
    is_rare = (occurrences.counts > 1) & (occurrences.counts <= len(attention) // FEWEST_LAYERS + 1)
    by_size: dict[tuple[int, int, int], list[Ints]] = {}
    for anchors in map(occurrences.of, np.flatnonzero(is_rare)[:_CANDIDATES].tolist()):
        before = np.searchsorted(attention, anchors)
        votes = np.bincount(np.diff(before))
        layers, alike = int(votes.argmax()), int(votes.max())
        # No whole pass may lie beyond the first or the last.
        reaches_ends = max(before[0], len(attention) - before[-1]) <= layers
        if FEWEST_LAYERS <= layers < len(attention) and alike >= _MOST * (len(anchors) - 1) and reaches_ends:
            by_size.setdefault((layers, len(anchors) - alike, -alike), []).append(anchors)
    return by_size[min(by_size)] if by_size else []


def are_in(layers: Ranges, attention: Ints, anchors: Ints) -> bool:
    """Whether these layers hold most attention kernels, and miss equally many in most passes."""
    missed = attention[layers.covered_in(Ranges(attention, attention + 1)) == 0]
    if not len(anchors):  # one pass shows no rule in what is missed
        return not len(missed)
    by_pass = np.diff(np.searchsorted(missed, anchors))
    is_regular = np.bincount(by_pass).max() >= _MOST * len(by_pass)
    return bool(is_regular and len(missed) <= (1 - _MOST) * len(attention))


def layers_around(sequence: Sequence, attention: Ints, outside: Ints) -> Ranges:
    """A layer for each attention kernel, for layers that are not copies. None holds a position of `outside`."""
    fences = np.concatenate([[-1], np.sort(outside), [len(sequence)]])
    fence = np.searchsorted(fences, attention)
    is_followed = np.append(fence[1:] == fence[:-1], False)
    firsts = np.flatnonzero(is_followed & ~np.append(False, is_followed[:-1]))
    if not len(firsts):
        return Ranges(attention[:0], attention[:0])
    # A layer begins where what precedes the first attention of a pass stops being like what precedes the second.
    lead = max(
        agreeing(sequence.symbols[: attention[at]][::-1][:gap], sequence.symbols[: attention[at + 1]][::-1][: gap - 1])
        for at in firsts[:9].tolist()
        for gap in [int(attention[at + 1] - attention[at])]
    )
    start = np.maximum(attention - lead, np.maximum(fences[fence - 1], np.append(-1, attention[:-1])) + 1)
    usual = int(np.median(np.diff(attention)[is_followed[:-1]]))
    following = np.append(start[1:], len(sequence))
    return Ranges(
        start, np.where(is_followed, following, np.minimum(np.maximum(start + usual, attention + 1), fences[fence]))
    )
