"""Splitting a trace into parts under a size: by process, and by time where one process is too large."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from profetl.dataset.selection import LATEST, Window
from profetl.writers.timeline.projection import Projection
from profetl.writers.timeline.scope import Scope

_FILL = 0.85  # aim below the size, since rows differ and a miss costs another pass
_FEWEST_ROWS = 16


def split(
    scopes: list[Scope], max_bytes: int, project: Callable[[Scope], Projection], measure: Callable[[Projection], int]
) -> list[list[Scope]]:
    """Each part's scopes. Sizes are measured by encoding, so a part fits unless it cannot be divided."""

    def windows(scope: Scope, size: int) -> Iterator[Scope]:
        start = np.sort(np.concatenate([np.empty(0, np.int64), *project(scope).starts()]))
        count = min(max(2, -(-size // int(max_bytes * _FILL))), len(start) // _FEWEST_ROWS)
        cuts = np.unique(start[np.arange(1, count) * len(start) // max(count, 1)])
        edges = [scope.part.start_ns, *cuts[cuts > start.min(initial=LATEST)].tolist(), scope.part.end_ns]
        del start
        if len(edges) == 2:
            yield scope
            return
        for window in pairwise(edges):
            smaller = replace(scope, part=Window(*window))
            size = measure(project(smaller))
            if size > max_bytes:
                yield from windows(smaller, size)
            else:
                yield smaller

    parts: list[list[Scope]] = []
    room = 0
    for scope in scopes:
        size = measure(project(scope))
        if size > max_bytes:
            parts += [[window] for window in windows(scope, size)]
            room = 0
        elif size > room:
            parts.append([scope])
            room = max_bytes - size
        elif size:
            parts[-1].append(scope)
            room -= size
    return parts
