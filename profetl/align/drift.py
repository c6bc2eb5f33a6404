"""The difference between two clocks as a line in time, fitted so that outliers do not move it."""

from dataclasses import dataclass

import numpy as np

from profetl.columns.arrays import Floats, Ints
from profetl.columns.segments import medians, spread_out

MAX_DRIFT = 200e-6  # far beyond any crystal
UNKNOWN_DRIFT = 10e-6  # the deviation assumed of a drift that the anchors are too few or too close to show
_SLOPE_ANCHORS = 6
_USUAL_SCATTER_NS = 5_000  # counts as two more anchors, as a few say little about their own scatter
_MEDIAN_PENALTY = 1.2533  # a median deviates this much more than a mean
_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class DriftFit:
    """One per pair of lanes. Deviations are standard ones."""

    time: Ints  # the middle of the anchors
    value: Ints  # the difference then
    deviation: Floats
    slope: Floats
    slope_deviation: Floats
    residual: Ints  # one per anchor


def fit(time: Ints, apart: Ints, counts: Ints) -> DriftFit:
    """Tukey's line: through the medians of the outer thirds.

    `apart` is the difference between the clocks at each anchor's `time`. The anchors of several pairs of lanes follow
    each other, each pair's in order of time, and `counts` says how many each pair has.
    """
    pairs = len(counts)
    pair, position = spread_out(counts)
    first, third = np.cumsum(counts) - counts, np.maximum(counts // 3, 1)
    middle = time[first] + (time[first + counts - 1] - time[first]) // 2
    # Both axes are centred in integers first, as the clocks may be further apart than floats can hold exactly.
    base = apart[first + counts // 2]
    base = base + medians(apart - base[pair], pair, pairs)
    since, rest = time - middle[pair], apart - base[pair]

    early, late = position < third[pair], position >= (counts - third)[pair]
    run = np.maximum(time[first + counts - 1 - third // 2] - time[first + third // 2], 1)
    slope, residual = np.zeros(pairs), rest
    for _ in range(2):  # the second pass takes out what the slope did to the medians of the first
        slope += (medians(residual[late], pair[late], pairs) - medians(residual[early], pair[early], pairs)) / run
        slope = np.where((counts >= _SLOPE_ANCHORS) & (np.abs(slope) <= MAX_DRIFT), slope, 0)
        residual = rest - (slope[pair] * since).astype(np.int64)

    def centred(residual: Ints) -> tuple[Ints, Ints, Floats]:
        level = medians(residual, pair, pairs)
        residual = residual - level[pair]
        seen = medians(np.abs(residual), pair, pairs) * _MAD_TO_DEVIATION
        scatter = np.sqrt(((counts - 1) * seen**2 + 2 * _USUAL_SCATTER_NS**2) / (counts + 1))
        return level, residual, _MEDIAN_PENALTY * scatter

    level, residual, scatter = centred(residual)
    slope_deviation = scatter * np.sqrt(2 / third) / run
    is_seen = (counts >= _SLOPE_ANCHORS) & (slope_deviation < np.maximum(UNKNOWN_DRIFT, np.abs(slope) / 3))
    if not is_seen.all():  # a slope that is lost in the scatter is taken for zero
        slope, slope_deviation = np.where(is_seen, slope, 0), np.where(is_seen, slope_deviation, UNKNOWN_DRIFT)
        level, residual, scatter = centred(rest - (slope[pair] * since).astype(np.int64))
    return DriftFit(middle, base + level, scatter / np.sqrt(counts), slope, slope_deviation, residual)
