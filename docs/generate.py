"""Writes the pages that are made from the code: `make docs`. A test fails when one is out of date."""

import importlib
import json
import pkgutil
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

import profetl
from docs import support_table
from profetl import schema
from profetl.analysis.findings.rules import RULES
from profetl.analysis.findings.rules.rule import worded
from profetl.analysis.findings.rules.runs import FUSIONS
from profetl.analysis.units import percent
from profetl.cli import main
from profetl.dataset import views
from profetl.diagnostics import Code
from profetl.pipeline.config import json_schema

ROOT = Path(__file__).parents[1]
MARK = "<!-- `make docs` writes the rest of this page from the code. -->"


def files() -> dict[Path, str]:
    """What each file should hold. A page keeps its text above the mark."""
    tails = {"commands.md": _commands(), "tables.md": _tables(), "diagnostics.md": _diagnostics()}
    tails["rules.md"] = _rules()
    tails["support.md"] = _table(*support_table.table())
    pages = {ROOT / "docs" / name: tail for name, tail in tails.items()}
    texts = {path: f"{path.read_text('utf-8').partition(MARK)[0]}{MARK}\n\n{tail}\n" for path, tail in pages.items()}
    return texts | {ROOT / "schemas/pipeline.schema.json": json.dumps(json_schema(), indent=2) + "\n"}


def codes() -> list[Code]:
    names = [module.name for module in pkgutil.walk_packages(profetl.__path__, "profetl.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    found = {value for module in modules for value in vars(module).values() if isinstance(value, Code)}
    return sorted(found, key=lambda code: code.name)


def _commands() -> str:
    parent = click.Context(main, info_name="profetl", terminal_width=110, **main.context_settings)
    helps = {name: command.get_help(click.Context(command, parent, name)) for name, command in main.commands.items()}
    return "\n\n".join(f"## {name}\n\n```text\n{text}\n```" for name, text in helps.items())


def _tables() -> str:
    tables = [schema.table(name) for name in schema.TABLES]
    sections = [
        "## Tables\n\n" + _table(("Table", "A row is"), [(f"[`{t.name}`](#{t.name})", t.row) for t in tables]),
        "## Views\n\n" + _table(("View", "A row is"), [(f"`{v}`", views.view(v).row) for v in views.VIEWS]),
        "## Columns",
    ]
    for table in tables:
        rows = [(f"`{c.name}`", c.type, c.unit or "", c.meaning) for c in table.columns if c.name not in _SHARED]
        shared = ", ".join(f"`{c.name}`" for c in table.columns if c.name in _SHARED)
        lead = f"Besides {shared}:\n\n" if shared else ""
        sections.append(f"### {table.name}\n\n{lead}{_table(('Column', 'Type', 'Unit', 'Meaning'), rows)}")
    return "\n\n".join(sections)


_SHARED = ("card", "rank", "id", "extra")


def _diagnostics() -> str:
    rows = [(f"`{code.name}`", code.severity, code.cause, code.remedy) for code in codes()]
    return _table(("Code", "Severity", "Cause", "Way out"), rows)


def _rules() -> str:
    names = {"call": "CALL", "subject": "NAME"}
    rules = [
        (
            f"`{r.code}`",
            worded(r.fires, r.limits),
            worded(r.estimate, r.limits),
            percent(r.least),
            worded(r.action, names),
        )
        for r in RULES
    ]
    fusions = [(fusion.what, f"`{fusion.kernels}`", f"`torch_npu.{fusion.call}`") for fusion in FUSIONS]
    sections = {
        "The rules": _table(("Code", "Fires when", "Saving", "Least saving", "Action"), rules),
        "Fused calls": _table(("Run", "Its kernels, as a regular expression", "Call"), fusions),
    }
    text = "\n\n".join(f"## {title}\n\n{table}" for title, table in sections.items())
    return re.sub(r"(?<=\d)\.0+(?=[ %])", "", text)  # a threshold is 20 us, not 20.00 us


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    for file, text in files().items():
        file.write_text(text, "utf-8")
