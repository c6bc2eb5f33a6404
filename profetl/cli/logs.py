"""Progress and diagnostics on standard error: a bar on a terminal, plain lines in a log, or JSON for a scheduler."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from profetl.cli.terminal import log_json, printable

_SHOWN_PER_CODE = 3
_QUIET_S = 1.0  # progress is shown only once work has taken this long
_LINE_EVERY_S = 5.0


@contextmanager
def logged(log_format: str, *, quiet: bool) -> Iterator[None]:
    logger = logging.getLogger("profetl")
    handler = _JsonLines() if log_format == "json" else _Text()
    level, propagates = logger.level, logger.propagate
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    logging.getLogger().addHandler(logging.NullHandler())  # or libraries' warnings would reach standard error
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.propagate = propagates
        logger.removeHandler(handler)
        handler.close()


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        facts = vars(record)
        log_json(record.levelname.lower(), facts["event"], record.getMessage(), facts["fields"])


class _Text(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._next_line = time.monotonic() + _QUIET_S
        self._bar: Any = None
        self._seen: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        event, fields, text = vars(record)["event"], vars(record)["fields"], printable(record.getMessage())
        if event == "progress":
            self._progress(text, **fields)
        elif event == "diagnostic" and not vars(record)["is_in_table"]:  # this is the only place to see it
            self._print(f"{record.levelname.lower()}: {text} [{fields['code']}]")
        elif event == "diagnostic":
            self._seen[fields["code"]] += 1
            if record.levelno > logging.INFO and self._seen[fields["code"]] <= _SHOWN_PER_CODE:
                self._print(f"{record.levelname.lower()}: {text} [{fields['code']}]")
            elif record.levelno > logging.INFO and self._seen[fields["code"]] == _SHOWN_PER_CODE + 1:
                self._print(f"{record.levelname.lower()}: the diagnostics table has more of {fields['code']}")
        elif event == "finished":
            self._seen.clear()
        elif event != "plan" or fields["unchanged"]:
            self._print(text if record.levelno == logging.INFO else f"{record.levelname.lower()}: {text}")

    def close(self) -> None:
        self._end_bar()
        super().close()

    def _progress(self, text: str, stage: str, done: float, total: int) -> None:
        if not sys.stderr.isatty():
            if time.monotonic() >= self._next_line:
                self._next_line = time.monotonic() + _LINE_EVERY_S
                self._print(text)
        elif done == total:
            self._end_bar()
        elif self._bar is None:
            from rich import console, progress

            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
            self._bar = progress.Progress(stage, *columns, console=console.Console(stderr=True), transient=True)
            self._bar.add_task(stage, total=total)
            self._bar.update(self._bar.task_ids[0], completed=done)
            self._bar.start()
        else:
            self._bar.update(self._bar.task_ids[0], completed=done)

    def _print(self, line: str) -> None:
        self._end_bar()
        click.echo(line, err=True)

    def _end_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
