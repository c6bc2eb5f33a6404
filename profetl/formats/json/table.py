"""A table that is written as a JSON array with an object a row. It reads like the CSV file of the same table."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from profetl.diagnostics import Diagnostic
from profetl.formats.csv.columns import CsvLayout, CsvRows
from profetl.formats.json.events import read_events
from profetl.formats.json.scanner import Objects


def read_rows(path: Path, file: str, report: Callable[[Diagnostic], None]) -> Iterator[CsvRows]:
    for table in read_events(path, file, report, _cells, key=None):
        if len(table):
            yield CsvRows(CsvLayout(file, table.column_names, ",", [], report), table)


def _cells(rows: Objects) -> pa.Table:
    header = rows.members()[1].unique().to_pylist()
    return pa.table({name: rows.text(name).fill_null("") for name in header})
