"""Plan and write the report's page."""

import base64
import hashlib
import html
import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from profetl import __version__
from profetl.analysis import summary
from profetl.analysis.blocks import Block, Column, Table, Text
from profetl.analysis.scope import by_capture, opened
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
_LONGEST_TEXT = 300


def plan(store: Store, options: Options) -> list[WriteTask]:
    options.selection.cards(store)
    return [partial(_write, options.selection)]


def _write(selection: Selection, store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    parts = by_capture(store, selection)
    captures = []
    for name, part in parts.items():
        with opened(store, part, max(_LEAST_ROWS, _MOST_ROWS // len(parts)), str(scratch)) as scope:
            sections = [
                {"title": title, "blocks": encoded}
                for title, blocks in summary.detailed(scope)
                if (encoded := [_encoded(block) for block in blocks if not isinstance(block, Table) or block.rows])
            ]
        captures.append({"name": name or "", "sections": sections})
    (folder / FILE).write_bytes(_page(store.location.name, captures).encode(errors="backslashreplace"))
    return []


def _encoded(block: Block) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"kind": "text", "text": block.text, "tone": block.tone}
    if isinstance(block, Table):
        return {"kind": "table", "title": block.title, "columns": [_column(c, block) for c in block.filled]}
    return {"kind": "chart", "title": block.title} | figure(block)


def _column(column: Column, table: Table) -> dict[str, Any]:
    """A column of figures carries each row's place in their order, which is shorter than the figure and exact."""
    cells = [column.cell(row) for row in table.rows]
    encoded = {"title": column.title, "cells": [_shortened(cell) for cell in cells]}
    if column.unit == "text":
        return encoded
    values = [row.get(column.key) for row in table.rows]
    places = {value: at for at, value in enumerate(sorted(value for value in set(values) if value is not None))}
    return encoded | {"places": [places.get(value) for value in values]}


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _page(title: str, captures: list[dict[str, Any]]) -> str:
    scripts = {"plotly": _plotly(), "script": (_FOLDER / "page.js").read_text(encoding="utf-8")}
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts.values())
    data = json.dumps(captures, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return Template((_FOLDER / "page.html").read_text(encoding="utf-8")).substitute(
        scripts,
        title=html.escape(title),
        version=__version__,
        style=(_FOLDER / "page.css").read_text(encoding="utf-8"),
        allowed_scripts=" ".join(f"'sha256-{digest}'" for digest in digests),
        data=data.replace("<", "\\u003c"),  # so that no name can end the element
    )


def _plotly() -> str:
    """The package's own copy of plotly.js. Importing the package would take longer than the rest."""
    spec = find_spec("plotly")
    if not (spec and spec.origin and (path := Path(spec.origin).parent / "package_data" / "plotly.min.js").exists()):
        raise ProfetlError("the report needs plotly's JavaScript, which is not installed. Run: pip install plotly")
    return path.read_text(encoding="utf-8")
