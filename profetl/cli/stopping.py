"""A scheduler's SIGTERM ends a command as cleanly as Ctrl-C, and in time: most send SIGKILL soon after."""

import os
import signal
import threading
from contextlib import suppress

import click

from profetl.cli.terminal import fail

INTERRUPTED = "interrupted. What was published is whole, and the same command finishes the work."
GRACE_S = 7


def stop_on_sigterm(context: click.Context) -> None:
    has_ended = threading.Event()
    context.call_on_close(has_ended.set)

    def stop(*_: object) -> None:
        deadline = threading.Timer(GRACE_S, leave)
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    def leave() -> None:
        """Tidying up is waiting, as for a silent store. The next run does it instead, as after a kill."""
        if not has_ended.is_set():
            with suppress(SystemExit, OSError), context.scope(cleanup=False):
                fail(INTERRUPTED, 130)
        os._exit(130)

    signal.signal(signal.SIGTERM, stop)
