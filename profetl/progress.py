"""What a run says while it works. It goes to the `profetl` logger; the command line draws it."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from profetl import resources
from profetl.diagnostics import Diagnostic

Item = TypeVar("Item")

LOGGER = logging.getLogger("profetl")
LOGGER.addHandler(logging.NullHandler())


def log_event(event: str, text: str, level: int = logging.INFO, **fields: Any) -> None:
    """`event` and `fields` are what `--log-format json` prints."""
    LOGGER.log(level, "%s", text, extra={"event": event, "fields": fields})


def log_diagnostics(
    findings: Iterable[Diagnostic], card_names: Mapping[int | None, str] | None = None, *, are_in_table: bool = False
) -> None:
    """The command line shows only a few of those that the `diagnostics` table holds, and all others."""
    for finding in findings:
        card = (card_names or {}).get(finding.card)
        text = f"{card}: {finding}" if card and card != finding.file else str(finding)
        fields = {"code": finding.code, "card": card, "file": finding.file, "count": finding.count}
        level = logging.getLevelNamesMapping()[finding.severity.upper()]
        LOGGER.log(level, "%s", text, extra={"event": "diagnostic", "fields": fields, "is_in_table": are_in_table})


def log_progress(stage: str, done: float, total: int) -> None:
    log_event("progress", f"{stage}: {done} of {total}", stage=stage, done=done, total=total)


def counted(stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    if total:
        log_progress(stage, 0, total)
    for done, item in enumerate(items, 1):
        log_progress(stage, done, total)
        yield item


def count_read(size: int) -> None:
    """Call for each block of bulk input, so that one large process shows progress."""
    if meter := resources.current().meter:
        meter(size)
