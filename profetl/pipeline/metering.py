"""Progress within a process, by the share of its bytes that have been read.

A task may run in a worker, so it notes its share in a scratch file, and a thread of the run reads those.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from profetl import progress

_POLL_S = 0.2


class Meter:
    """One task's side. The share is an estimate, as a reader may skip a file or read it twice, so it stops at 99%."""

    def __init__(self, note: Path, input_bytes: int) -> None:
        self._note, self._input_bytes = note, input_bytes
        self._bytes = self._percent = 0

    def __call__(self, read_bytes: int) -> None:
        self._bytes += read_bytes
        if (percent := min(self._bytes * 100 // self._input_bytes, 99)) > self._percent:
            self._percent = percent
            # The note's size is the percentage. Rewriting a file would make ext4 wait for the disk each time.
            with suppress(OSError), self._note.open("ab") as note:
                note.truncate(percent)


class Tally:
    """The run's side: the tasks that have finished, plus the shares of the others."""

    def __init__(self, folder: Path, tasks: int) -> None:
        self._folder, self._tasks = folder, tasks
        self._finished = 0
        self._logged = -1
        self._lock = threading.Lock()

    def note(self, position: int) -> Path:
        return self._folder / str(position)

    def finish(self, position: int) -> None:
        with self._lock:
            self.note(position).unlink(missing_ok=True)
            self._finished += 1
        self.log()

    def log(self) -> None:
        with self._lock:
            percent = 100 * self._finished + sum(map(_percent, self._folder.glob("*")))
            if percent > self._logged and self._tasks:
                self._logged = percent
                progress.log_progress("reading", percent / 100 if percent % 100 else percent // 100, self._tasks)


@contextmanager
def tallied(folder: Path, tasks: int) -> Iterator[Tally]:
    """Log the progress of reading while the block runs. A task with no note counts only when it has finished."""
    folder.mkdir()
    tally, ended = Tally(folder, tasks), threading.Event()

    def poll() -> None:
        while not ended.wait(_POLL_S):
            tally.log()

    tally.log()
    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    try:
        yield tally
    finally:
        ended.set()
        poller.join()


def _percent(note: Path) -> int:
    try:
        return note.stat().st_size
    except OSError:
        return 0
