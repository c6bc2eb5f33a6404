"""Plan and write the report's page."""

import base64
import hashlib
import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import urlencode

from profetl import __version__
from profetl.analysis import comparison, summary
from profetl.analysis.blocks import Block, Column, Facts, Moment, Sections, Table, Text
from profetl.analysis.comparison.display import detailed
from profetl.analysis.diff import display as diff
from profetl.analysis.scope import by_capture, each_scope
from profetl.analysis.summary.listing import MOST_IN_FULL
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.diagnostics import Diagnostic
from profetl.errors import ProfetlError
from profetl.writers import Options, WriteTask
from profetl.writers.report.figures import figure

FILE = "report.html"

_FOLDER = Path(__file__).parent
# These keep the file small enough to mail. The captures share the rows.
_MOST_ROWS, _LEAST_ROWS = 1500, 20
_MOST_LINKED_CARDS = 8


def plan(store: Store, options: Options) -> list[WriteTask]:
    options.selection.cards(store)
    return [partial(_write, options.selection)]


def _write(selection: Selection, store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    menu = _menu(store, selection)
    sections = _sections(store, [part for _, part in menu.values()], _rows_each(len(menu)), scratch)
    pages = [_choice(name, title, own) for (name, (title, _)), own in zip(menu.items(), sections, strict=True)]
    (folder / FILE).write_bytes(_page(store.location.name, pages))
    return []


def served_page(store: Store, selection: Selection, capture: str, scratch: Path) -> bytes:
    """The page of `view`, which holds only one entry of its menu, and links to the timeline."""
    menu = _menu(store, selection)
    shown = capture if capture in menu else next(iter(menu), "")
    pages = [
        _choice(name, title, _sections(store, [part], _MOST_ROWS, scratch)[0])
        if name == shown
        else {"name": name, "title": title}
        for name, (title, part) in menu.items()
    ]
    return _page(store.location.name, pages, is_served=True)


def _menu(store: Store, selection: Selection) -> dict[str, tuple[str, Selection]]:
    """The title and the selection of each capture. Many captures begin with an overview, which has no name."""
    menu = {name or "": (store.title(name), part) for name, part in by_capture(store, selection).items()}
    return {"": (f"All {len(menu):,} captures", selection)} | menu if len(menu) > MOST_IN_FULL else menu


def _sections(store: Store, entries: list[Selection], rows: int, scratch: Path) -> list[Sections]:
    """Of each entry of the menu. Only the first can be an overview."""
    overview: list[Sections] = []
    if entries and (count := len(by_capture(store, entries[0]))) > 1:
        found = comparison.overview(store, entries[0], str(scratch))
        overview = [[("", summary.list_captures(store, entries[0])), *detailed(found, _rows_each(count))]]
    captures = entries[len(overview) :]
    return [*overview, *each_scope(lambda scope: list(summary.detailed(scope)), store, captures, rows, str(scratch))]


def page_of(title: str, choices: Mapping[str, Sections]) -> bytes:
    """Any sections as a report: a comparison's, or those of each pair of a diff."""
    pages = [_choice("", name, sections) for name, sections in choices.items()]
    return _page(title, pages)


def diff_page(title: str, facts: Facts) -> bytes:
    layout = diff.laid_out(facts, diff.detailed)
    overview: dict[str, Sections] = {"All captures": [("", layout.unpaired + layout.overview)]}
    return page_of(title, (overview if layout.overview else {}) | dict(layout.pairs))


def _rows_each(captures: int) -> int:
    return max(_LEAST_ROWS, _MOST_ROWS // captures)


def _choice(capture: str, title: str, sections: Sections) -> dict[str, Any]:
    """One entry of the page's menu."""
    encoded = ({"title": name, "blocks": list(filter(None, map(_encoded, blocks)))} for name, blocks in sections)
    return {"name": capture, "title": title, "sections": [section for section in encoded if section["blocks"]]}


def _encoded(block: Block) -> dict[str, Any] | None:
    if isinstance(block, Text):
        return {"kind": "text", "text": block.text, "tone": block.tone, "moment": block.moment and _query(block.moment)}
    if isinstance(block, Table):
        table = replace(block, rows=[row for row in block.rows if not _is_all_zero(row, block.columns)])
        columns = [_column(column, table) for column in table.filled]
        return {"kind": "table", "title": block.title, "columns": columns} if columns else None
    return {"kind": "chart", "title": block.title} | figure(block)


def _query(moment: Moment) -> str:
    """As text, since JavaScript would round the times."""
    place = moment._asdict() | {"cards": moment.cards[:_MOST_LINKED_CARDS]}
    return urlencode({key: value for key, value in place.items() if value is not None}, doseq=True)


def _is_all_zero(row: Mapping[str, Any], columns: Sequence[Column]) -> bool:
    figures = {row.get(column.key) for column in columns if column.unit not in ("text", "id")}
    return figures - {None} == {0}


def _column(column: Column, table: Table) -> dict[str, Any]:
    """A column of figures carries each row's place in their order, which is shorter than the figure and exact."""
    encoded = {"title": column.title, "cells": [column.cell(row) for row in table.rows]}
    if column.unit == "text":
        return encoded
    values = [row.get(column.key) for row in table.rows]
    places = {value: at for at, value in enumerate(sorted(value for value in set(values) if value is not None))}
    return encoded | {"places": [places.get(value) for value in values]}


def _page(title: str, captures: list[dict[str, Any]], *, is_served: bool = False) -> bytes:
    scripts = {"plotly": _plotly(), "script": (_FOLDER / "page.js").read_text(encoding="utf-8")}
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts.values())
    data = json.dumps(captures, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    page = Template((_FOLDER / "page.html").read_text(encoding="utf-8")).substitute(
        scripts,
        title=html.escape(title),
        version=__version__,
        is_served=json.dumps(is_served),
        style=(_FOLDER / "page.css").read_text(encoding="utf-8"),
        allowed_scripts=" ".join(f"'sha256-{digest}'" for digest in digests),
        data=data.replace("<", "\\u003c"),  # so that no name can end the element
    )
    return page.encode(errors="backslashreplace")


def _plotly() -> str:
    """The package's own copy of plotly.js. Importing the package would take longer than the rest."""
    spec = find_spec("plotly")
    if not (spec and spec.origin and (path := Path(spec.origin).parent / "package_data" / "plotly.min.js").exists()):
        raise ProfetlError("the report needs plotly's JavaScript, which is not installed. Run: pip install plotly")
    return path.read_text(encoding="utf-8")
