"""What one job may use: its threads, and the working sizes that bound its memory. Results never depend on these.

A runner hands a `Resources` value to each task, which binds it with `using` while it runs. The code below reads it
with `current()`. The binding belongs to one thread, so jobs that run at once in one program each keep their own.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Resources:
    threads: int
    batch_rows: int = 1 << 17  # rows that are worked on at once
    chunk_bytes: int = 1 << 20  # the unit in which files are read
    spool_bytes: int = 96 << 20  # past this, buffered rows spill to disk
    file_bytes: int = 128 << 20  # the size of a published Parquet file
    inline_bytes: int = 64 << 20  # a job holds this much of its small parts in memory, and gives them no file
    pool_bytes: int = 32 << 20  # less input than this is done before worker processes could start
    sql_bytes: int = 768 << 20  # past this, profetl's own queries spill to disk
    meter: Callable[[int], None] | None = None  # told of the bytes that a task has read; see `progress.count_read`


# What holds outside a job, as when a dataset is queried.
DEFAULT = Resources(threads=pa.cpu_count())

_BOUND = ContextVar("resources", default=DEFAULT)


def current() -> Resources:
    return _BOUND.get()


@contextmanager
def using(resources: Resources) -> Iterator[Resources]:
    token = _BOUND.set(resources)
    try:
        yield resources
    finally:
        _BOUND.reset(token)


def bind_thread(resources: Resources) -> None:
    """Bind for the rest of this thread's life. A new thread inherits nothing."""
    _BOUND.set(resources)
