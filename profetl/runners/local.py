"""Runs tasks on this machine, in worker processes once there is enough work to pay for starting them."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import pyarrow as pa

from profetl import limits, startup
from profetl.runners import Died, Result
from profetl.runners.resources import default_workers


class LocalRunner:
    """`workers` is the number of cores used: one large task spreads its threads over all of them.

    A lone task runs in this process, unless `isolate` is set.
    """

    def __init__(self, workers: int | None = None, *, isolate: bool = False) -> None:
        self._fewest_tasks = 1 if isolate else 2
        self._cores = workers or default_workers()
        self._threads_before = pa.cpu_count()
        # One executor per process, so that a worker's death takes only its own task with it.
        self._executors: list[Any] = []
        pa.set_cpu_count(self._cores)

    def run(self, tasks: Sequence[Callable[[], Result]], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        if len(tasks) >= self._fewest_tasks and (self._executors or input_bytes >= limits.POOL_BYTES):
            return self._in_workers(tasks)
        return ((position, task()) for position, task in enumerate(tasks))

    def close(self) -> None:
        pa.set_cpu_count(self._threads_before)
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)

    def _in_workers(self, tasks: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result | Died]]:
        from loky.process_executor import TerminatedWorkerError

        pa.default_memory_pool().release_unused()  # what an earlier stage freed here would lie idle beside the workers
        slots = min(self._cores, len(tasks))
        self._executors += [_start_worker() for _ in range(slots - len(self._executors))]
        waiting = iter(enumerate(tasks))
        running: dict[Future[Result], tuple[int, int]] = {}

        def feed(slot: int) -> None:
            for position, task in waiting:
                try:
                    future = self._executors[slot].submit(_call, task, self._cores // slots)
                except TerminatedWorkerError:
                    self._executors[slot] = _start_worker()
                    future = self._executors[slot].submit(_call, task, self._cores // slots)
                running[future] = slot, position
                return

        for slot in range(slots):
            feed(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, position = running.pop(future)
                error = future.exception()
                result = _died(error) if isinstance(error, TerminatedWorkerError) else future.result()
                feed(slot)
                yield position, result


def _died(error: Exception) -> Died:
    is_killed = "SIGKILL" in str(error)
    return Died("its worker was killed, probably for lack of memory" if is_killed else "its worker crashed")


def _start_worker() -> Any:
    import loky

    sizes = {name: value for name, value in vars(limits).items() if name.isupper()}
    return loky.ProcessPoolExecutor(1, initializer=_prepare_worker, initargs=(os.getpid(), sizes))


def _prepare_worker(parent: int, sizes: dict[str, int]) -> None:
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)  # an orphan must not go on writing into an output that the next run owns

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent ends its workers
    threading.Thread(target=follow_parent, daemon=True).start()
    vars(limits).update(sizes)
    startup.keep_lean()


def _call(task: Callable[[], Result], threads: int) -> Result:
    pa.set_cpu_count(threads)
    try:
        return task()
    finally:
        pa.default_memory_pool().release_unused()  # or a worker stays as large as its largest task
