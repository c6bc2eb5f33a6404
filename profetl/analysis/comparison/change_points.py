"""Where a figure that is measured again and again changed by more than its own noise.

The series is cut into level stretches, by optimal partitioning of its logarithms. A cut is a change, and so is a lone
value far from its stretch. The return after such a lone value is not.

    value    100  101  99  100  120  100  101  110  111  109
    change                      +20%           +10%
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from profetl.columns.arrays import Floats

FEWEST_VALUES = 5  # fewer say too little of their noise

_DEVIATIONS = 5  # a history has hundreds of series, and none should be marked by chance
_LEAST_NOISE = 0.002
_MEDIAN_STEP = 0.954  # between two normal values, in standard deviations


def change_points(values: Sequence[float], least_change: float) -> dict[int, float]:
    """The positions at which these positive values changed, each with the change as a ratio of the level before."""
    if len(values) < FEWEST_VALUES:
        return {}
    logs = np.log(np.array(values, np.float64) / values[0])
    if np.ptp(logs) < math.log1p(least_change):
        return {}
    # The noise is estimated from the same values, so a short series must stand out further.
    limit = _DEVIATIONS * (1 + 3 / len(logs)) * _noise(logs)
    edges = _cuts(logs, limit**2)
    found: dict[int, float] = {}
    level = None
    for start, end in pairwise(edges):
        own = float(np.median(logs[start:end]))
        before = own if level is None else level
        is_lone = end - start == 1 and level is not None
        is_return = start - 1 in found and start - 1 in edges and abs(own - before) < limit
        if not is_return:
            found[start] = own - before
        found |= {start + int(at): logs[start + at] - own for at in np.flatnonzero(abs(logs[start:end] - own) > limit)}
        stays = is_lone and end < len(logs) and abs(logs[end] - own) < abs(logs[end] - before)
        level = before if is_lone and not stays else own
    return {at: math.expm1(step) for at, step in found.items() if abs(math.expm1(step)) >= least_change and step}


def _noise(logs: Floats) -> float:
    """The standard deviation about the stretches of a rough first cut, without the values that stand out."""
    rough = max(float(np.median(abs(np.diff(logs)))) / _MEDIAN_STEP, _LEAST_NOISE)
    limit = (_DEVIATIONS - 1) * rough
    stretches = [logs[start:end] for start, end in pairwise(_cuts(logs, limit**2))]
    usual = [part[abs(part - np.median(part)) <= limit] for part in stretches]
    squares = sum(float(part.var()) * len(part) for part in usual if len(part))
    freedom = sum(len(part) - 1 for part in usual if len(part))
    return max(math.sqrt(squares / freedom), _LEAST_NOISE) if freedom else rough


def _cuts(logs: Floats, penalty: float) -> list[int]:
    """The edges of the stretches with the least squared error, where each stretch costs `penalty`."""
    sums, squares = (np.append(0, np.cumsum(column)) for column in (logs, logs**2))
    cost, last_start = np.zeros(len(sums)), [0] * len(sums)
    for end in range(1, len(sums)):
        errors = squares[end] - squares[:end] - (sums[end] - sums[:end]) ** 2 / np.arange(end, 0, -1)
        last_start[end] = int(np.argmin(totals := cost[:end] + errors))
        cost[end] = totals[last_start[end]] + penalty
    edges = [len(logs)]
    while edges[-1]:
        edges.append(last_start[edges[-1]])
    return edges[::-1]
