"""Printing the sections of a summary, a comparison or a diff."""

import shutil
import textwrap
from collections.abc import Iterable

import click

from profetl.analysis.blocks import Block, Table, Text
from profetl.cli.terminal import print_table, printable

_COLOURS = {"warning": "yellow"}
_SHORTEST_TEXT = 24


def print_sections(sections: Iterable[tuple[str, list[Block]]]) -> None:
    width = min(shutil.get_terminal_size((120, 0)).columns, 160)
    for number, (title, blocks) in enumerate(sections):
        if number:
            click.echo()
        if title:
            click.secho(printable(title), bold=True, underline=True)
        for block in blocks:
            if isinstance(block, Text):
                lines = textwrap.fill(printable(block.text), width, subsequent_indent="  ", break_on_hyphens=False)
                click.secho(lines, bold=block.tone == "verdict", dim=block.tone == "note", fg=_COLOURS.get(block.tone))
            elif isinstance(block, Table) and block.rows:
                _print_table(block, width)


def print_capture_title(title: str) -> None:
    click.secho(printable(f"=== Capture {title} ==="), bold=True)


def _print_table(table: Table, width: int) -> None:
    """Long texts lose their middle until the table fits."""
    columns = table.filled
    cells = [[printable(column.cell(row)) for column in columns] for row in table.rows]
    widths = [max(len(column.title), *(len(row[at]) for row in cells)) for at, column in enumerate(columns)]
    most = min(max(widths), width)
    while most > _SHORTEST_TEXT and sum(min(size, most) + 2 for size in widths) > width:
        most -= 1
    rows = [[_shortened(cell, most) for cell in row] for row in cells]
    print_table([column.title for column in columns], rows, [c.title for c in columns if c.unit != "text"])


def _shortened(text: str, most: int) -> str:
    tail = most // 3
    return text if len(text) <= most else f"{text[: most - tail - 3]}...{text[-tail:]}"
