"""Which processes of a running job make up one profiling window."""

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
    looks: Sequence[ProcessSnapshot]

    @property
    def is_finished(self) -> bool:
        return all(look.is_finished for look in self.looks)

    @property
    def ranks(self) -> set[int]:
        return {rank for look in self.looks for rank in look.ranks}

    @property
    def world_size(self) -> int:
        return max(look.world_size or 0 for look in self.looks)

    @cached_property
    def signature(self) -> str:
        """Changes when any file does."""
        files = sorted(ascii((it.process.source, it.process.files, it.process.findings)) for it in self.looks)
        return hashlib.sha256("".join(files).encode()).hexdigest()[:24]


def group_windows(looks: Sequence[ProcessSnapshot], named: Mapping[str, str]) -> list[Window]:
    """`named` gives the window of each source that was converted before; a window keeps its name as it grows."""
    series: dict[tuple[str | None, str | None], list[ProcessSnapshot]] = defaultdict(list)
    for look in sorted(looks, key=lambda look: look.start_s):
        series[look.window, None if "capture" in look.process.given else look.label].append(look)
    windows: dict[str, Window] = {}
    taken = set(named.values())
    for run in (run for members in series.values() for run in _split_in_time(members)):
        earlier = Counter(named[look.source] for look in run if look.source in named)
        name = next((name for name, _ in earlier.most_common() if name not in windows), None) or _new_name(
            run[0], taken
        )
        windows[name] = Window(name, run)
        taken.add(name)
    return list(windows.values())


def _new_name(first: ProcessSnapshot, taken: set[str]) -> str:
    start = f"{datetime.fromtimestamp(first.start_s, UTC):%Y%m%dT%H%M%S}" if first.start_s else first.process.name
    stem = safe_name(first.window or start)
    numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in numbered if name not in taken)


def _split_in_time(looks: Sequence[ProcessSnapshot]) -> list[list[ProcessSnapshot]]:
    """When a worker appears again a new window has begun: at the longest pause since its last appearance."""
    is_named = looks[0].window is not None
    runs = [[looks[0]]]
    for look in looks[1:]:
        run = [*runs.pop(), look]
        pauses = [later.start_s - sooner.start_s for sooner, later in pairwise(run)]
        again = [at for at, other in enumerate(run[:-1]) if _is_same_worker(other, look, is_named=is_named)]
        if again:
            cut = max(reversed(range(again[-1], len(pauses))), key=pauses.__getitem__) + 1
        else:
            cut = len(pauses) if pauses[-1] > _APART_S and not is_named else 0
        runs += filter(None, (run[:cut], run[cut:]))
    return runs


def _is_same_worker(one: ProcessSnapshot, other: ProcessSnapshot, *, is_named: bool) -> bool:
    """Two processes of which nothing is known are taken for one worker, unless their folders name one window."""
    return bool(one.workers & other.workers) or not (is_named or one.workers or other.workers)
