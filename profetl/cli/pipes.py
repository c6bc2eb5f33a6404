"""A closed pipe, as after `| head`, loses the text but changes neither the work nor the exit status."""

import io
import sys
from typing import Any, TextIO


class _Pipe(io.FileIO):
    has_reader = True

    def write(self, data: Any) -> int:
        if self.has_reader:
            try:
                return super().write(data)
            except OSError as error:
                self.has_reader = False  # so a full disk is told once, and not again as Python ends
                if not isinstance(error, BrokenPipeError):
                    raise
        return len(data)


def outlive_readers() -> None:
    """From now on, what is written to a closed standard output or error is dropped."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            setattr(sys, name, _tolerant(stream))


def is_being_read() -> bool:
    """False once standard output has been found closed, so that a command that only prints may stop."""
    pipe = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return not isinstance(pipe, _Pipe) or pipe.has_reader


def _tolerant(stream: TextIO) -> TextIO:
    pipe = _Pipe(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(pipe), stream.encoding, stream.errors, line_buffering=True)
