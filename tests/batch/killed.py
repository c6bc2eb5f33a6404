"""Runs the command line, and sends itself a signal at a chosen moment.

    python -m tests.batch.killed SIGKILL MODULE:FUNCTION[,MODULE:FUNCTION...] N ARGUMENT...

The signal follows the return of the N-th call of any of the functions.
"""

import itertools
import os
import pkgutil
import signal
import sys

from profetl.cli import main


def arm(name, fire):
    module, _, path = name.partition(":")
    owner_path, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_path}")
    function = getattr(owner, attribute)

    def armed(*arguments, **keywords):
        result = function(*arguments, **keywords)
        fire()
        return result

    setattr(owner, attribute, armed)


if __name__ == "__main__":
    signal_name, functions, number, *arguments = sys.argv[1:]
    calls = itertools.count(1)
    for name in functions.split(","):
        arm(name, lambda: next(calls) == int(number) and os.kill(os.getpid(), signal.Signals[signal_name]))
    main(arguments)
