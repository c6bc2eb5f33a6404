"""Which processes of a running job make up one profiling window.

MindSpore's folders name their window. torch_npu's do not, so there a window ends where a worker appears again:

    process   rank 0   rank 1   rank 1   rank 2   rank 0
    starts    10:00    10:00    10:20    10:20    10:21
    window    first    first    second   second   second
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import count, pairwise

from profetl.formats.file_names import safe_name
from profetl.watch.snapshot import ProcessSnapshot

_APART_S = 3600  # processes that start further apart than this are of one window only if their folders say so


@dataclass(frozen=True)
class Window:
    name: str
    snapshots: Sequence[ProcessSnapshot]

    @property
    def is_finished(self) -> bool:
        return all(snapshot.is_finished for snapshot in self.snapshots)

    @property
    def ranks(self) -> set[int]:
        return {rank for snapshot in self.snapshots for rank in snapshot.ranks}

    @property
    def world_size(self) -> int:
        return max(snapshot.world_size or 0 for snapshot in self.snapshots)

    @cached_property
    def signature(self) -> str:
        """Changes when any file does."""
        files = sorted(ascii((it.process.source, it.process.files, it.process.findings)) for it in self.snapshots)
        return hashlib.sha256("".join(files).encode()).hexdigest()[:24]


def group_windows(snapshots: Sequence[ProcessSnapshot], named: Mapping[str, str]) -> list[Window]:
    """`named` gives the window of each source that was converted before; a window keeps its name as it grows."""
    series: dict[tuple[str | None, str | None], list[ProcessSnapshot]] = defaultdict(list)
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.start_s):
        label = None if "capture" in snapshot.process.given else snapshot.label  # a given capture spans labels
        series[snapshot.window, label].append(snapshot)
    windows: dict[str, Window] = {}
    taken = set(named.values())
    for run in (run for members in series.values() for run in _split_in_time(members)):
        earlier = Counter(named[snapshot.source] for snapshot in run if snapshot.source in named)
        free = [name for name, _ in earlier.most_common() if name not in windows]
        name = free[0] if free else _new_name(run[0], taken)
        windows[name] = Window(name, run)
        taken.add(name)
    return list(windows.values())


def _new_name(first: ProcessSnapshot, taken: set[str]) -> str:
    start = f"{datetime.fromtimestamp(first.start_s, UTC):%Y%m%dT%H%M%S}" if first.start_s else first.process.name
    stem = safe_name(first.window or start)
    numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in numbered if name not in taken)


def _split_in_time(snapshots: Sequence[ProcessSnapshot]) -> list[list[ProcessSnapshot]]:
    """When a worker appears again a new window has begun: at the longest pause since its last appearance."""
    is_named = snapshots[0].window is not None
    runs = [[snapshots[0]]]
    for snapshot in snapshots[1:]:
        run = [*runs.pop(), snapshot]
        pauses = [later.start_s - sooner.start_s for sooner, later in pairwise(run)]
        again = [at for at, other in enumerate(run[:-1]) if _is_same_worker(other, snapshot, is_named=is_named)]
        if again:
            cut = max(reversed(range(again[-1], len(pauses))), key=pauses.__getitem__) + 1
            runs += [run[:cut], run[cut:]]
        elif pauses[-1] > _APART_S and not is_named:
            runs += [run[:-1], [snapshot]]
        else:
            runs.append(run)
    return runs


def _is_same_worker(one: ProcessSnapshot, other: ProcessSnapshot, *, is_named: bool) -> bool:
    """Two processes of which nothing is known are taken for one worker, unless their folders name one window."""
    return bool(one.workers & other.workers) or not (is_named or one.workers or other.workers)
