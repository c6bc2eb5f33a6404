"""From differences between pairs of cards to one value per card.

With three equally good edges, `1 - 0 = 10`, `2 - 1 = 5` and `2 - 0 = 18`, the best paths from card 0 give 0, 10 and 18.
That misses the middle edge by 3. Least squares spreads the miss over all three edges, and gives 0, 11 and 17.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import Floats, Ints, Mask

_CONTRADICTION = 6  # deviations
_MAX_ITERATIONS = 200

# Its bias, its variance, the card where it ends, and its value. So the least bias sorts first, then the least variance.
_Path = tuple[float, float, int, int]


@dataclass(frozen=True)
class Solution:
    """Per card, against its `root`: the lowest card that it is connected to."""

    root: Ints
    value: Ints
    deviation: Floats  # along the best path, which the other paths can only improve on
    bias: Floats  # summed along that path
    contradicted: Mask  # per edge: left out, because the better edges say otherwise


def solve(cards: int, card: Ints, partner: Ints, value: Ints, deviation: Floats, bias: Floats) -> Solution:
    """Each edge says `card - partner = value`.

    The best paths give exact integers. Least squares then spreads what the other edges add, which is small enough
    for floats however far apart the clocks are.
    """
    root, rough, variance, path_bias = _best_paths(cards, card, partner, value, deviation, bias)
    miss = (value - (rough[card] - rough[partner])).astype(np.float64)
    allowed = _CONTRADICTION * np.sqrt(deviation**2 + variance[card] + variance[partner])
    contradicted = np.abs(miss) > allowed + bias + path_bias[card] + path_bias[partner]
    weight = np.where(contradicted, 0, 1 / (deviation**2 + bias**2))
    correction = _least_squares(root != np.arange(cards), card, partner, miss, weight)
    return Solution(root, rough + np.rint(correction).astype(np.int64), np.sqrt(variance), path_bias, contradicted)


def _best_paths(
    cards: int, card: Ints, partner: Ints, value: Ints, deviation: Floats, bias: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """Dijkstra's search from each root. Returns each card's root, and the value, variance and bias of its path."""
    steps_from: list[list[_Path]] = [[] for _ in range(cards)]
    rows = zip(card.tolist(), partner.tolist(), value.tolist(), deviation.tolist(), bias.tolist(), strict=True)
    for one, other, difference, edge_deviation, edge_bias in rows:
        steps_from[other].append((edge_bias, edge_deviation**2, one, difference))
        steps_from[one].append((edge_bias, edge_deviation**2, other, -difference))
    roots = np.zeros(cards, np.int64)
    best: dict[int, _Path] = {}
    for root in range(cards):
        queue: list[_Path] = [(0.0, 0.0, root, 0)]
        while queue:
            path = heapq.heappop(queue)
            path_bias, variance, end, total = path
            if end in best:
                continue
            best[end], roots[end] = path, root
            for step_bias, step_variance, to, step in steps_from[end]:
                if to not in best:
                    heapq.heappush(queue, (path_bias + step_bias, variance + step_variance, to, total + step))
    biases, variances, _, values = zip(*(best[at] for at in range(cards)), strict=True)
    return roots, np.array(values, np.int64), np.array(variances), np.array(biases)


def _least_squares(is_free: Mask, card: Ints, partner: Ints, miss: Floats, weight: Floats) -> Floats:
    """Conjugate gradients on the graph's Laplacian. A step costs one pass over the edges."""
    cards = len(is_free)

    def pull(per_edge: Floats) -> Floats:
        forces = np.bincount(card, weight * per_edge, cards) - np.bincount(partner, weight * per_edge, cards)
        return np.where(is_free, forces, 0.0)

    degree = np.bincount(card, weight, cards) + np.bincount(partner, weight, cards)
    scale = 1 / np.where(degree > 0, degree, 1)
    found, rest = np.zeros(cards), pull(miss)
    direction = scale * rest
    size = rest @ direction
    for _ in range(_MAX_ITERATIONS):
        if np.abs(scale * rest).max() < 1e-3:
            break
        pulled = pull(direction[card] - direction[partner])
        step = size / (direction @ pulled)
        found, rest = found + step * direction, rest - step * pulled
        previous, size = size, rest @ (scale * rest)
        direction = scale * rest + size / previous * direction
    return found
