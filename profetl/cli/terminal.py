"""Printing. Names come from the data, so none may act as a terminal escape."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import click

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    """One line, with control characters spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], right: Iterable[str] = ()) -> None:
    """Plain columns that stay whole in a pipe or a log. `right` names those that hold numbers."""
    lines = [["" if cell is None else printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(text_width, column)) for column in zip(*lines, strict=True)]
    is_number = [name in set(right) for name in header]
    for number, line in enumerate(lines):
        pads = [" " * (width - text_width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [pad + cell if flag else cell + pad for cell, pad, flag in zip(line, pads, is_number, strict=True)]
        click.secho("  ".join(cells).rstrip(), bold=number == 0)


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def fail(message: str, status: int) -> NoReturn:
    context = click.get_current_context(silent=True)
    if context and context.meta.get("log_format") == "json":
        log_json("error", "failed", message, {"exit_status": status})
    else:
        click.echo("error: " + "\n".join(map(printable, message.strip().split("\n"))), err=True)
    sys.exit(status)


def log_json(level: str, event: str, message: str, fields: dict[str, Any]) -> None:
    import json
    from datetime import UTC, datetime

    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    click.echo(json.dumps({"time": now, "level": level, "event": event, "message": message} | fields), err=True)


def text_width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in text)
