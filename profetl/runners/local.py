"""Runs tasks on this machine."""

from collections.abc import Callable, Iterator, Sequence

from profetl.runners import Died, Result


class LocalRunner:
    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers

    def run(self, tasks: Sequence[Callable[[], Result]], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        return ((position, task()) for position, task in enumerate(tasks))

    def close(self) -> None:
        pass
