"""Blocks in a notebook: texts and tables as HTML, and charts as the figures that plotly's extension draws."""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from html import escape
from itertools import groupby
from typing import Any

import pyarrow as pa

from profetl.analysis.blocks import Sections, Table, Text

_PLOTLY = "application/vnd.plotly.v1+json"
_WITHOUT_PLOTLY = "To see this chart, install plotly in the environment of the notebook server too."
_MOST_ROWS = 30
_STYLES = {"plain": "", "verdict": "font-weight: 600", "warning": "color: #b36200", "note": "opacity: 0.7"}
_SHOWN_TABLES: dict[int, Callable[[], Sections]] = {}


class Displayed:
    """Gives a class the two hooks that notebooks look for."""

    def _sections(self) -> Sections:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return "".join(item for item in _items(self._sections()) if isinstance(item, str))

    def _ipython_display_(self) -> None:
        _display(self._sections)


def display_as(rows: pa.Table, sections: Callable[[], Sections]) -> None:
    """Arrow's tables can have no subclass, so IPython is told about this one. One made from it prints as usual."""
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        _SHOWN_TABLES[id(rows)] = sections
        weakref.finalize(rows, _SHOWN_TABLES.pop, id(rows))
        shell.display_formatter.ipython_display_formatter.for_type(pa.Table, _display_table)


def _display_table(rows: pa.Table) -> None:
    if id(rows) not in _SHOWN_TABLES:
        raise NotImplementedError  # by which IPython goes on to its other ways
    _display(_SHOWN_TABLES[id(rows)])


def _display(sections: Callable[[], Sections]) -> None:
    from IPython import display, get_ipython

    if "text/html" not in get_ipython().display_formatter.active_types:  # a terminal
        raise NotImplementedError
    for is_html, items in groupby(_items(sections()), lambda item: isinstance(item, str)):
        if is_html:
            display.display(display.HTML("".join(map(str, items))))
        else:
            for figure in items:
                display.display({_PLOTLY: figure, "text/plain": _WITHOUT_PLOTLY}, raw=True)


def _items(sections: Sections) -> Iterator[str | dict[str, Any]]:
    """Pieces of HTML, and plotly's figures."""
    from profetl.writers.report.figures import figure

    for title, blocks in sections:
        if title:
            yield f"<h4>{escape(title)}</h4>"
        for block in blocks:
            if isinstance(block, Text):
                yield f'<p style="{_STYLES[block.tone]}">{_text(block.text)}</p>'
            elif isinstance(block, Table):
                yield _table(block) if block.rows else ""
            else:
                drawn = figure(block)
                yield f"<p><b>{_text(block.title)}</b></p>"
                yield {"data": drawn["data"], "layout": drawn["layout"] | {"height": drawn["height"]}}


def _table(table: Table) -> str:
    columns = table.filled

    def line(tag: str, cells: Iterable[str]) -> str:
        sides = ("left" if column.unit == "text" else "right" for column in columns)
        pairs = zip(sides, cells, strict=True)
        tagged = (f'<{tag} style="text-align: {side}">{_text(cell)}</{tag}>' for side, cell in pairs)
        return f"<tr>{''.join(tagged)}</tr>"

    head = line("th", (column.title for column in columns))
    body = "".join(line("td", (column.cell(row) for column in columns)) for row in table.rows[:_MOST_ROWS])
    more = f"<p>{_MOST_ROWS} of {len(table.rows):,} rows</p>" if len(table.rows) > _MOST_ROWS else ""
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{more}"


def _text(text: str) -> str:
    """Jupyter would set what lies between two dollar signs as a formula, unless an element ends between them."""
    return escape(text).replace("$", "<span>$</span>")
