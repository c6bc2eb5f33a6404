"""The rows of a CSV file, a batch at a time, however it was saved and past any damage.

This module finds the header and its delimiter, and drops the rows that a spreadsheet or its user added.
"""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from profetl import resources
from profetl.diagnostics import Diagnostic
from profetl.errors import InputError
from profetl.formats import encoding
from profetl.formats.csv.columns import CsvLayout, CsvRows, header_key
from profetl.formats.csv.parser import IRREGULAR, LINE, Parser, cleaned

_DELIMITERS = (",", ";", "\t", "|")
_NO_DATA = ("", "-", "%", "us", "ns", "ms", "KB", "MB", "GB/s")  # a row of units holds nothing else
_TOTALS = ("Total", "TOTAL", "total", "Grand Total", "合计", "总计")
_HEAD_BYTES = 1 << 16
_SAMPLE_ROWS = 200
_CHUNKS_PER_BATCH = 4
_LONE_CR = re.compile(rb"\r(?!\n)")
# A CR before a delimiter is no line end: a script has appended a column to a CRLF file.
_FIRST_LINE_ENDS_IN_CR = re.compile(rb"[^\r\n]*\r+[^\r\n,;\t|]")


def read_rows(path: Path, file: str, report: Callable[[Diagnostic], None], known: Collection[str]) -> Iterator[CsvRows]:
    """The header is the first line with two of the `known` column names, or with two cells if none are given."""
    encoding.refuse_placeholder(path, file)
    blocks = encoding.blocks(path, resources.current().chunk_bytes * _CHUNKS_PER_BATCH)
    start = _start(blocks)
    if _FIRST_LINE_ENDS_IN_CR.match(start) or (b"\r" in start and b"\n" not in start):
        blocks = _with_line_feeds(itertools.chain([start], blocks))
        start = _start(blocks)

    header, delimiter, header_end = find_header(start[:_HEAD_BYTES], file, {header_key(name)[0] for name in known})
    first_lines = start[header_end : start.rfind(b"\n", 0, _HEAD_BYTES) + 1]
    sample = list(itertools.islice(_cells(first_lines, delimiter), _SAMPLE_ROWS))
    layout = CsvLayout(file, header, delimiter, sample, report)

    parser = Parser(len(header), delimiter, file, report)
    for table in parser.tables(itertools.chain([start[header_end:]], blocks)):
        if len(table) and len(table := _without_totals(_without_padding(table, header), file, report)):
            yield CsvRows(layout, table)


def _start(blocks: Iterator[bytes]) -> bytes:
    """Enough of the first blocks to hold the header and a sample of rows."""
    start = b""
    while len(start) < _HEAD_BYTES and (block := next(blocks, None)) is not None:
        start += block
    return start


def _with_line_feeds(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """For the line ends of classic Mac OS, which Excel there still offers. A CRLF within a cell stays as it is."""
    held = b""  # a last CR, whose LF may begin the next block
    for block in blocks:
        text, held = held + block, b"\r" * block.endswith(b"\r")
        yield _LONE_CR.sub(b"\n", text.removesuffix(held))
    yield b"\n" * len(held)


def find_header(head: bytes, file: str, known: set[str]) -> tuple[list[str], str, int]:
    """The header's cells, the delimiter that gives most of them, and where the header ends."""
    if not head.strip():
        raise InputError(file, "it is empty", "Export it again.")
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(file, "it is a spreadsheet workbook, not CSV", "Supply the original file, or save it as CSV.")
    for line in LINE.finditer(head):
        if b"\0" in line[0] or not line[0].endswith(b"\n"):
            break
        splits = {delimiter: next(_cells(line[0].rstrip(b"\r\n"), delimiter), []) for delimiter in _DELIMITERS}
        delimiter, cells = max(splits.items(), key=lambda split: len(split[1]))
        keys = {header_key(cell)[0] for cell in cells} - {""}
        is_header = len(keys & known) >= min(2, len(known)) if known else len(keys) >= 2
        if is_header:
            return cells, delimiter, line.end()
    raise InputError(file, "its header is missing, cut off or unknown", "Supply the file as it was exported.")


def _cells(lines: bytes, delimiter: str) -> Iterator[list[str]]:
    """For the file's first lines, whose number of cells is not known yet."""
    return csv.reader(io.StringIO(cleaned(lines, delimiter).decode(), newline=""), delimiter=delimiter)


def _without_padding(table: pa.Table, header: list[str]) -> pa.Table:
    """Spreadsheets save an empty row as bare delimiters, and files that were joined repeat the header."""
    is_padding = pa.repeat(True, len(table))
    for column, name in zip(table.columns, header, strict=True):
        texts = pc.utf8_trim(column, " \t\ufeff()[]")
        is_padding = pc.and_(is_padding, pc.is_in(texts, pa.array([name.strip(" ()[]"), *_NO_DATA])))
        if not pc.any(is_padding).as_py():
            return table
    return table.filter(pc.invert(is_padding))


def _without_totals(table: pa.Table, file: str, report: Callable[[Diagnostic], None]) -> pa.Table:
    """A sum that someone added below the rows has a label, and gaps where there is nothing to add."""
    is_total = pc.is_in(table.column(0), pa.array(_TOTALS))
    if not pc.any(is_total).as_py():
        return table
    is_total = pc.and_(is_total, functools.reduce(pc.or_, (pc.equal(column, "") for column in table.columns)))
    report(IRREGULAR("rows of totals were skipped", file=file, count=pc.sum(is_total).as_py()))
    return table.filter(pc.invert(is_total))
