"""From differences between pairs of cards to one value per card."""

import heapq
from dataclasses import dataclass

import numpy as np

from profetl.align.drift import Floats
from profetl.columns.arrays import Ints, Mask

_CONTRADICTION = 6  # deviations
_MAX_ITERATIONS = 200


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
    """Dijkstra's search from each root, for the least bias and then the least variance."""
    neighbours: list[list[tuple[int, int, float, float]]] = [[] for _ in range(cards)]
    for one, other, step, spread, slant in zip(
        *(c.tolist() for c in (card, partner, value, deviation, bias)), strict=True
    ):
        neighbours[other].append((one, step, spread**2, slant))
        neighbours[one].append((other, -step, spread**2, slant))
    reached: dict[int, tuple[int, int, float, float]] = {}
    for root in range(cards):
        queue = [(0.0, 0.0, root, 0)]
        while queue:
            total_bias, variance, at, total = heapq.heappop(queue)
            if at not in reached:
                reached[at] = root, total, variance, total_bias
                for to, step, spread, slant in neighbours[at]:
                    if to not in reached:
                        heapq.heappush(queue, (total_bias + slant, variance + spread, to, total + step))
    roots, totals, variances, biases = zip(*(reached[at] for at in range(cards)), strict=True)
    return np.array(roots, np.int64), np.array(totals, np.int64), np.array(variances), np.array(biases)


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
