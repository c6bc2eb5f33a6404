"""Ending a command that cannot end itself: its main thread may wait for a silent store, or be deep in SQLite.

The threads that watch for this are started at once, as there may be no memory for them later.
"""

import os
import signal
import sys
import threading
import time
from queue import SimpleQueue
from typing import Any

import click

from profetl.cli.terminal import fail
from profetl.storage.failures import explanation

INTERRUPTED = "interrupted. What was published is whole, and the same command finishes the work."
GRACE_S = 7


def stop_on_sigterm(context: click.Context) -> None:
    """As cleanly as on Ctrl-C, and in time: most schedulers send SIGKILL soon after."""
    import socket

    has_ended = threading.Event()
    signals, announcer = socket.socketpair()  # Python writes each signal's number here, whatever its main thread does
    announcer.setblocking(False)

    def watch() -> None:
        with signals:
            while number := signals.recv(1):
                if number[0] == signal.SIGTERM:
                    time.sleep(GRACE_S)
                    _leave(context, None if has_ended.is_set() else INTERRUPTED, 130)

    def close() -> None:
        has_ended.set()
        signal.set_wakeup_fd(-1)
        announcer.close()

    signal.set_wakeup_fd(announcer.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    context.call_on_close(close)
    threading.Thread(target=watch, daemon=True).start()


def stop_on_lost_thread(context: click.Context) -> None:
    """If a new thread finds no memory for its first call, Python's `Thread.start` waits for it for ever."""
    ignored: SimpleQueue[Any] = SimpleQueue()
    usual_hook = sys.unraisablehook

    def watch() -> None:
        while report := ignored.get():
            if isinstance(report.exc_value, MemoryError):
                _leave(context, explanation(report.exc_value), 1)
            usual_hook(report)

    def close() -> None:
        sys.unraisablehook = usual_hook
        ignored.put(None)

    threading.Thread(target=watch, daemon=True).start()
    sys.unraisablehook = ignored.put  # that thread could not call a function written in Python
    context.call_on_close(close)


def _leave(context: click.Context, message: str | None, status: int) -> None:
    """The next run tidies up, as after a kill."""
    try:
        if message:
            with context.scope(cleanup=False):
                fail(message, status)
    finally:
        os._exit(status)
