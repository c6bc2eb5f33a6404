"""Waits that can be given up. No thread started here keeps the process from ending."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from profetl.errors import StorageError

Result = TypeVar("Result")

_OPEN_S = 5
_outages: dict[str, tuple[float, str]] = {}  # by store: when a request gave up on it, and why


@contextmanager
def circuit_breaker(store: str, slow_s: float) -> Iterator[None]:
    """Once a request has failed slowly, those that were queued behind it fail at once, and do not wait in turn."""
    start = time.monotonic()
    if (outage := _outages.get(store)) and start < outage[0] + _OPEN_S:
        raise StorageError(outage[1])
    try:
        yield
    except StorageError as error:
        if time.monotonic() > start + slow_s:
            _outages[store] = time.monotonic(), str(error)
        raise


def detached(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
