"""What each instruction and each source line cost on each core: from the core's CSV, else from the views."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from profetl.diagnostics import Diagnostic
from profetl.formats.csv.columns import CsvRows
from profetl.formats.csv.reader import read_rows
from profetl.readers.operator.launches import Launch, has_loss, surviving
from profetl.readers.operator.views import Views, integer

Row = dict[str, Any]
_PER_CORE = {"count": "Instructions Executed", "cycles": "Cycles"}
_HEADERS = ("instr", "code", "call_count", "cycles")


class _File(Struct, rename="pascal"):
    source: str = ""
    lines: list[Row] | None = None


class _Costs(Struct, rename="pascal"):
    """A row's figures are lists, with a value for each of `cores`."""

    cores: list[str] | None = None
    instructions: list[Row] | None = None
    files: list[_File] | None = None


class _Listed(NamedTuple):
    """An instruction or a source line, as a view lists it."""

    columns: Row  # what holds for every core
    figures: Row  # under the vendor's keys


def add_costs(launch: Launch, views: Views) -> None:
    _add_instructions(launch, views)
    _add_source_lines(launch, views)


def _add_instructions(launch: Launch, views: Views) -> None:
    costs = views.parsed("instruction_costs", _Costs) or _Costs()
    listed = [_Listed(_instruction(row), row) for row in costs.instructions or ()]
    lines = {each.columns["address"]: each.columns["source_line"] for each in listed}
    _add(launch, "instructions", "instr_exe", lambda rows: _instructions(rows, lines), costs.cores or [], listed)


def _add_source_lines(launch: Launch, views: Views) -> None:
    code: dict[str, str] = {}  # by `path:line`
    for path, text in (views.text(*found) for found in views.of("source")):
        code |= {f"{path}:{number}": line.strip() for number, line in enumerate(text.split("\n"), 1)}
    costs = views.parsed("line_costs", _Costs) or _Costs()
    listed = []
    for file in costs.files or ():
        for row in file.lines or ():
            place = f"{file.source}:{row.pop('Line', '')}"
            listed.append(_Listed({"source_line": place, "code": code.get(place)}, row))
    _add(launch, "source_lines", "code_exe", lambda rows: _lines(rows, code), costs.cores or [], listed)


def address(text: object) -> int | None:
    """A program counter, which the CSV gives in decimal and the rest in hexadecimal."""
    found = re.fullmatch(r"0x0*([0-9a-f]{1,15})|([0-9]{1,18})", str(text).lower())
    if not found:
        return None
    return int(found[1], 16) if found[1] else int(found[2])


def _add(
    launch: Launch,
    table: str,
    kind: str,
    convert: Callable[[CsvRows], Row],
    cores: list[str],
    listed: list[_Listed],
) -> None:
    """Add each core's CSV of this kind. A core whose CSV is absent or damaged gets the rows that the view lists."""
    left = dict(enumerate(cores)) if listed else {}  # the view's cores that no CSV has covered yet
    for file in launch.of_kind(kind):
        core, batches = launch.core_of(file), list[Row]()
        findings: list[Diagnostic] = []
        with surviving(findings.append):
            batches += map(convert, read_rows(launch.inputs.path(file), file.path, findings.append, _HEADERS))
        in_view = [at for at, name in left.items() if name == core or (core is None and len(cores) == 1)]
        if in_view and (has_loss(findings) or not batches):
            launch.pass_over(findings)
            continue
        launch.cards.diagnostics.extend(findings)
        for columns in batches:
            launch.card.append(table, launch.key | {"core": core} | columns)
        left = {at: name for at, name in left.items() if at not in in_view}
    for at, core in left.items():
        launch.card.append_rows(table, [launch.key | {"core": core} | row for row in _on_core(listed, at, len(cores))])


def _totals(rows: CsvRows) -> Row:
    return {
        "count": rows.integers("call_count"),
        "cycles": rows.integers("cycles"),
        "running_ns": rows.ns("running_time"),
    }


def _instructions(rows: CsvRows, lines: Mapping[int | None, str | None]) -> Row:
    if pc.starts_with(rows.text("addr"), "0x").true_count:
        places = pa.array(map(address, rows.text("addr").to_pylist()), pa.int64())
    else:
        places = rows.integers("addr")
    columns = {"name": rows.text("instr"), "pipe": rows.text("pipe"), "detail": rows.text("detail")}
    columns |= _totals(rows) | {"address": places, "source_line": _looked_up(places, lines)}
    return columns | {"extra": rows.rest()}


def _lines(rows: CsvRows, code: Mapping[str, str]) -> Row:
    columns = _totals(rows) | {"source_line": rows.text("code"), "code": _looked_up(rows.text("code"), code)}
    return columns | {"extra": rows.rest()}


def _looked_up(keys: pa.Array, texts: Mapping[Any, str | None]) -> pa.Array:
    found = pc.index_in(keys, pa.array(list(texts), keys.type), skip_nulls=True)
    return pa.array(list(texts.values()), pa.string()).take(found)


def _instruction(row: Row) -> Row:
    """Takes out of the row what holds for every core."""
    source, pipe, line = (str(row.pop(key, None) or "") for key in ("Source", "Pipe", "AscendC Inner Code"))
    name, _, detail = source.strip().partition(" ")
    texts = {"name": name, "detail": detail.strip(), "pipe": pipe, "source_line": line}
    return {key: text or None for key, text in texts.items()} | {"address": address(row.pop("Address", None))}


def _on_core(listed: Collection[_Listed], at: int, cores: int) -> Iterator[Row]:
    for described, row in listed:
        own = {
            key: value[at] if isinstance(value, list) and len(value) == cores else value
            for key, value in row.items()
            if key != "Address Range"
        }
        totals = {ours: integer(own.pop(theirs, None)) for ours, theirs in _PER_CORE.items()}
        if any(totals.values()):  # else it did not run on this core
            extra = {key: value for key, value in own.items() if value not in (-1, None, "")}
            yield described | totals | {"extra": json.dumps(extra, ensure_ascii=False) if extra else None}
