"""Threads, which pay since Arrow and NumPy release the interpreter's lock. They inherit the caller's `Resources`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from profetl import resources

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # beyond these, getting the next item is what takes the time


def thread_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=resources.bind_thread, initargs=(resources.current(),))


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Each item's result, in order. Unlike a pool's `map`, this takes only a few items ahead, so memory is bounded."""
    threads = min(resources.current().threads, _MOST_THREADS)
    if threads == 1:
        yield from map(work, items)
        return
    running: deque[Future[Result]] = deque()
    with thread_pool(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def in_background(work: Callable[[], Result], *, is_large: bool = False) -> Iterator[Future[Result]]:
    """Run `work` beside the `with` block, which ends only after it. Ask the future for the result, or the error.

    The work is done before the block starts if the job was given one thread, or if it `is_large`, so that the two
    would not fit in memory together.
    """
    with thread_pool(1) as pool:
        future = pool.submit(work)
        if resources.current().threads == 1 or is_large:
            wait([future])
        yield future
