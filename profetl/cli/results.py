"""Printing a query's result as it arrives. Integers stay exact in every format."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import click
import msgspec
import pyarrow as pa
import pyarrow.csv

from profetl.cli.terminal import printable, text_width
from profetl.formats.csv.formulas import guard_formulas

_PAGE_ROWS = 2048  # the first page sets a table's widths
_WIDEST_PADDING = 80
_JSON = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def _table(result: pa.RecordBatchReader) -> None:
    right = [_is_number(field.type) for field in result.schema]
    pages = ([[_cell(value) for value in row] for row in _rows(page)] for page in _pages(result))
    header, first = [printable(name) for name in result.schema.names], next(pages, [])
    widths = [min(max(map(text_width, column)), _WIDEST_PADDING) for column in zip(header, *first, strict=True)]

    def line(row: list[str]) -> str:
        pads = (" " * (width - text_width(cell)) for cell, width in zip(row, widths, strict=True))
        return "  ".join(
            p + cell if flag else cell + p for cell, p, flag in zip(row, pads, right, strict=True)
        ).rstrip()

    click.secho(line(header), bold=True)
    for rows in filter(None, itertools.chain([first], pages)):
        click.echo("\n".join(map(line, rows)))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
    if value is None:
        return "NULL"
    if isinstance(value, (bool, list, dict)):
        return printable(_JSON.encode(value).decode())
    return printable(value)


def _json(result: pa.RecordBatchReader) -> None:
    """An array with one object a line."""
    names: list[str] = []
    for name in result.schema.names:
        key, repeats = name, 0
        while key in names:  # a query may give two columns one name
            repeats += 1
            key = f"{name}_{repeats}"
        names.append(key)
    opening = b"[\n"
    for page in _pages(result):
        lines = _JSON.encode_lines([dict(zip(names, row, strict=True)) for row in _rows(page)])
        _write(opening + lines[:-1].replace(b"\n", b",\n"))
        opening = b",\n"
    _write(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _csv(result: pa.RecordBatchReader) -> None:
    names = _guarded(pa.array(result.schema.names)).to_pylist()
    batches = ([_guarded(_flat(column)) for column in batch.columns] for batch in result)
    no_rows = [pa.array([], pa.string()) for _ in names]  # so that an empty result still gets its header
    for number, columns in enumerate(itertools.chain(batches, [no_rows])):
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(
            pa.record_batch(columns, names), sink, pyarrow.csv.WriteOptions(include_header=not number)
        )
        _write(sink.getvalue().to_pybytes())


def _guarded(column: pa.Array) -> pa.Array:
    return guard_formulas(column) if pa.types.is_string(column.type) else column


def _flat(column: pa.Array) -> pa.Array:
    """Numbers and truth values as they are, and all else as text."""
    if _is_number(column.type) or pa.types.is_boolean(column.type):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        values = column.to_pylist()
        return pa.array([None if value is None else _JSON.encode(value).decode() for value in values], pa.string())


def _write(data: bytes) -> None:
    if sys.stdout.isatty():
        click.echo("\n".join(map(printable, data.decode().split("\n"))), nl=False)
    else:
        click.echo(data, nl=False)


def _pages(result: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    return (batch.slice(at, _PAGE_ROWS) for batch in result for at in range(0, len(batch), _PAGE_ROWS))


def _rows(page: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    columns = (column if pa.types.is_nested(column.type) else _flat(column) for column in page.columns)
    return zip(*(column.to_pylist() for column in columns), strict=True)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


PRINTERS = {"table": _table, "csv": _csv, "json": _json}
