"""Each card's time in each step, by which cards are compared."""

from typing import NamedTuple

import numpy as np

from profetl.analysis.replay.ops import columns
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, Mask
from profetl.columns.joins import lookup
from profetl.columns.segments import greatest

_WHOLE_STEP = 0.98  # of its peers' collectives: a profiler loses one now and then


class Totals(NamedTuple):
    """Grids, with a row per card and a column per step."""

    computing: Ints
    idle: Ints
    is_comparable: Mask


def comparable(computing: Ints, collectives: Ints, peers: Ints) -> Mask:
    """False where a card has no figures, and for a first or last step that its profiler saw only part of."""
    is_usable: Mask = computing > 0
    for edge in (0, -1):
        most = greatest(collectives[:, edge], peers, len(peers))[peers]
        is_usable[:, edge] &= collectives[:, edge] >= _WHOLE_STEP * most
    return is_usable


def stated_times(scope: Scope, steps: Ints) -> tuple[Ints, Ints]:
    """Computing and idle, for a capture whose ops are not all in memory."""
    return stated(scope, steps, "computing_ns").clip(0), stated(
        scope, steps, "free_ns + coalesce(omitted_free_ns, 0)"
    ).clip(0)


def stated(scope: Scope, steps: Ints, figure: str) -> Ints:
    """A grid of what the table `steps` says, with -1 where it is silent."""
    rows = columns(scope, f"FROM (SELECT card, step, {figure} AS ns FROM steps) WHERE ns NOTNULL")
    grid, step = np.full((len(scope.cards), len(steps)), -1), lookup(rows["step"], steps)
    grid[rows["card"][step >= 0], step[step >= 0]] = rows["ns"][step >= 0]
    return grid
