"""A runner calls independent tasks, here or on a cluster. It knows nothing of what they do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Died:
    """Stands for the result of a task whose worker ended under it."""

    cause: str


@dataclass(frozen=True)
class Alone(Generic[Result]):
    """A task that needs the memory of several. On one machine it runs after the others, with all the threads."""

    task: Callable[[], Result]

    def __call__(self) -> Result:
        return self.task()


class Runner(Protocol):
    def run(self, tasks: Sequence[Callable[[], Result]], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        """Each task's position and result, as it finishes. Tasks are picklable; their exceptions are raised here."""

    def close(self) -> None: ...
