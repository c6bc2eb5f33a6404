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


def command(signal_name, functions, number):
    names = ",".join(f"{function.__module__}:{function.__qualname__}" for function in functions)
    return [sys.executable, "-m", __name__, signal_name, names, str(number)]


def arm(name, fire):
    """Replace a method in its class, or a function in every module that has imported it."""
    function = pkgutil.resolve_name(name)
    class_name, _, attribute = function.__qualname__.rpartition(".")

    def armed(*arguments, **keywords):
        result = function(*arguments, **keywords)
        fire()
        return result

    if class_name:
        owners = [getattr(sys.modules[function.__module__], class_name)]
    else:
        owners = [module for key, module in sys.modules.items() if key.startswith("profetl.")]
    for owner in owners:
        if vars(owner).get(attribute) is function:
            setattr(owner, attribute, armed)


if __name__ == "__main__":
    signal_name, functions, number, *arguments = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    calls = itertools.count(1)
    for name in functions.split(","):
        arm(name, lambda: next(calls) == int(number) and os.kill(os.getpid(), signal.Signals[signal_name]))
    main(arguments)
