"""Runs tasks on this machine, in worker processes once there is enough work to pay for starting them."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, TypeAlias

import pyarrow as pa

from profetl import startup
from profetl.resources import Resources, using
from profetl.runners import Alone, Died, Result

_Waiting: TypeAlias = deque[tuple[int, Callable[[], Result]]]  # tasks, with their positions


class LocalRunner:
    """The job's threads are shared out among the workers, so one large task gets all of them.

    A lone task runs in this process, unless `isolate` is set. With `takes_part`, this process is one of the workers.
    That spares one's start and memory, but a task that dies here ends the run. While a large lone task runs here,
    `early_workers` start for the next stage, which then need not wait for their imports.
    """

    def __init__(
        self, resources: Resources, *, isolate: bool = False, takes_part: bool = False, early_workers: int = 0
    ) -> None:
        self._fewest_tasks = 1 if isolate else 2
        self._takes_part = takes_part
        self._resources = resources
        # One executor per process, so that a worker's death takes only its own task with it.
        self._executors: list[Any] = []
        self._early_workers = min(early_workers, resources.threads - takes_part)
        self._starting: list[Future[None]] = []

    def run(self, tasks: Sequence[Callable[[], Result]], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        together = [(position, task) for position, task in enumerate(tasks) if not isinstance(task, Alone)]
        yield from self._run(deque(together), input_bytes)
        for position, task in enumerate(tasks):
            if isinstance(task, Alone):
                self.close()  # idle workers would take a fifth of the memory
                pa.default_memory_pool().release_unused()
                yield from self._run(deque([(position, task)]), input_bytes)

    def close(self) -> None:
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)

    def _run(self, waiting: _Waiting[Result], input_bytes: int) -> Iterator[tuple[int, Result | Died]]:
        is_large = input_bytes >= self._resources.pool_bytes
        are_started = bool(self._executors) and all(future.done() for future in self._starting)
        if is_large and len(waiting) == 1 and self._early_workers > 0:
            self._executors += [_start_worker() for _ in range(self._early_workers)]
            self._starting = [executor.submit(_load_arrow) for executor in self._executors]
        self._early_workers = 0
        if (is_large or are_started) and len(waiting) >= self._fewest_tasks:
            return self._in_workers(waiting)
        return ((position, _call(task, self._resources)) for position, task in waiting)

    def _in_workers(self, waiting: _Waiting[Result]) -> Iterator[tuple[int, Result | Died]]:
        pa.default_memory_pool().release_unused()  # what an earlier stage freed here would lie idle beside the workers
        slots = min(self._resources.threads, len(waiting))
        share = replace(self._resources, threads=self._resources.threads // slots)
        slots -= self._takes_part
        self._executors += [_start_worker() for _ in range(slots - len(self._executors))]
        results = self._handed_out(waiting, slots, share)
        return self._beside(results, waiting, share) if self._takes_part else results

    def _beside(
        self, workers: Iterator[tuple[int, Result | Died]], waiting: _Waiting[Result], share: Resources
    ) -> Iterator[tuple[int, Result | Died]]:
        """Call tasks on this thread, which Ctrl-C reaches, while another hands them out."""
        own = _next(waiting)
        with ThreadPoolExecutor(1) as pool:
            try:
                others = pool.submit(lambda: list(workers))
                while own and not (others.done() and others.exception()):
                    position, task = own
                    yield position, _call_in_worker(task, share)
                    own = _next(waiting)
                yield from others.result()
            except BaseException:
                waiting.clear()
                self.close()  # or the other thread would wait for their tasks
                raise

    def _handed_out(
        self, waiting: _Waiting[Result], slots: int, share: Resources
    ) -> Iterator[tuple[int, Result | Died]]:
        from loky.process_executor import TerminatedWorkerError

        running: dict[Future[Result], tuple[int, int]] = {}

        def feed(slot: int) -> None:
            """Give this slot's worker the next task, if there is one."""
            if not (taken := _next(waiting)):
                return
            position, task = taken
            try:
                future = self._executors[slot].submit(_call_in_worker, task, share)
            except TerminatedWorkerError:  # it died under its last task
                self._executors[slot] = _start_worker()
                future = self._executors[slot].submit(_call_in_worker, task, share)
            running[future] = slot, position

        for slot in range(slots):
            feed(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, position = running.pop(future)
                error = future.exception()
                result = _died(error) if isinstance(error, TerminatedWorkerError) else future.result()
                feed(slot)
                yield position, result


def _next(waiting: _Waiting[Result]) -> tuple[int, Callable[[], Result]] | None:
    try:
        return waiting.popleft()
    except IndexError:  # two threads may take from it
        return None


def _died(error: Exception) -> Died:
    is_killed = "SIGKILL" in str(error)
    return Died("its worker was killed, probably for lack of memory" if is_killed else "its worker crashed")


def _start_worker() -> Any:
    import loky

    return loky.ProcessPoolExecutor(1, initializer=_prepare_worker, initargs=(os.getpid(),))


def _prepare_worker(parent: int) -> None:
    def follow_parent() -> None:
        if os.name == "nt" and (process := multiprocessing.parent_process()):
            process.join()  # there, an orphan keeps its parent's id
        else:
            while os.getppid() == parent:
                time.sleep(0.05)
        os._exit(1)  # an orphan must not go on writing into an output that the next run owns

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent ends its workers
    threading.Thread(target=follow_parent, daemon=True).start()
    startup.keep_lean()


def _load_arrow() -> None:
    """What every task would begin with. Arrow imports pandas, where that is installed, for its first array."""
    import pyarrow.compute
    import pyarrow.parquet

    pyarrow.array([0])


def _call(task: Callable[[], Result], resources: Resources) -> Result:
    with using(resources):
        return task()


def _call_in_worker(task: Callable[[], Result], resources: Resources) -> Result:
    try:
        return _call(task, resources)
    finally:
        pa.default_memory_pool().release_unused()  # or a worker stays as large as its largest task
