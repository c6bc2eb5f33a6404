"""What to compare, and how."""

from dataclasses import dataclass

from profetl.dataset.selection import Selection
from profetl.errors import UsageError

GROUPINGS = ("type", "name", "shape", "capture")
METRICS = ("median", "mean", "p95", "min", "max", "total", "per_step")


@dataclass(frozen=True)
class Request:
    """The fields are the arguments of `profetl.compare`."""

    selection: Selection
    by: str = "type"
    ops: tuple[str, ...] = ()  # globs
    warmup: int = 0
    iterations: int | None = None
    pattern: str | None = None
    pivot: str | None = None
    baseline: str | None = None
    metric: str | None = None
    history: bool = False
    min_change: float = 0.03

    def __post_init__(self) -> None:
        if self.by not in GROUPINGS:
            raise UsageError(f"--by {self.by}: expected one of {', '.join(GROUPINGS)}.")
        if self.metric not in (None, *METRICS):
            raise UsageError(f"--metric {self.metric}: expected one of {', '.join(METRICS)}.")
        if self.by == "capture" and self.metric not in (None, "total", "per_step"):
            raise UsageError(
                f"--metric {self.metric} is of one op's launches. With --by capture, use total or per_step."
            )
        if not isinstance(self.warmup, int) or not 0 <= self.warmup <= 10**9:
            raise UsageError(f"--warmup {self.warmup}: expected a count, 0 or more.")
        if self.iterations is not None and not (
            isinstance(self.iterations, int) and self.warmup < self.iterations <= 10**9
        ):
            raise UsageError(f"--iterations {self.iterations}: expected a count above that of --warmup.")
        if self.history and self.pivot:
            raise UsageError("--history has a row for each capture, so it cannot be pivoted. Leave out one of the two.")
