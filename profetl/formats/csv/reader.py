"""The rows of a CSV file, a batch at a time, however it was saved and past any damage.

Arrow parses a block of well-formed rows at once. Only a block with a fault is taken row by row.
"""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from profetl import limits, resources
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats import encoding
from profetl.formats.csv.columns import CsvLayout, CsvRows, header_key

DAMAGED = Code(
    "csv.damaged",
    "error",
    "A CSV file is cut off, or has rows that do not fit its header. The count is of damaged places.",
    "Copy or export the file again. Its whole rows were kept.",
)
IRREGULAR = Code(
    "csv.irregular",
    "warning",
    "A CSV file has short rows, notes or totals among its rows, or no line end after a last value that may be cut.",
    "Check the file against the original. Notes and totals are skipped, and absent cells are null.",
)

_DELIMITERS = (b",", b";", b"\t", b"|")
_NO_DATA = ("", "-", "%", "us", "ns", "ms", "KB", "MB", "GB/s")  # a row of units holds nothing else
_TOTALS = ("Total", "TOTAL", "total", "Grand Total", "合计", "总计")
_HEAD_BYTES = 1 << 16
_SAMPLE_ROWS = 200
_CHUNKS_PER_BATCH = 4


def read_rows(path: Path, file: str, report: Callable[[Diagnostic], None], known: Collection[str]) -> Iterator[CsvRows]:
    """The header is the first line with two of the `known` column names, or with two cells if none are given."""
    encoding.refuse_placeholder(path, file)
    blocks = encoding.blocks(path, resources.current().chunk_bytes * _CHUNKS_PER_BATCH)
    data = b""
    while len(data) < _HEAD_BYTES and (block := next(blocks, None)) is not None:
        data += block
    if b"\n" not in data and b"\r" in data:
        data, blocks = data.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    records, end = _find_header(data[:_HEAD_BYTES], file, {header_key(name)[0] for name in known}, report)
    first_rows = itertools.islice(records.pattern.finditer(data, end, _HEAD_BYTES), _SAMPLE_ROWS)
    sample = [records.cells(found[0]) for found in first_rows]
    layout = CsvLayout(file, records.header, records.delimiter.decode(), sample, report)
    data = data[end:]
    while True:
        block = next(blocks, None)
        table, used = records.take(data, is_last=block is None)
        if table is not None and len(table := _without_totals(_without_padding(table, records.header), file, report)):
            yield CsvRows(layout, table)
        if block is None:
            return
        if len(data) - used > limits.MAX_FIELD_BYTES:
            raise InputError(file, f"a row is longer than {limits.MAX_FIELD_BYTES:,} bytes", "Export it again.")
        data = data[used:] + block


class _Records:
    def __init__(self, delimiter: bytes, file: str, report: Callable[[Diagnostic], None]) -> None:
        self.delimiter, self._file, self._report = delimiter, file, report
        self.header: list[str] = []
        self._adrift = False  # after damage, until a row fits again
        self._mid_line = False
        stop = re.escape(delimiter)
        field = rb'(?:"(?:[^"\0]++|"")*+"|(?!"))[^%s\n\0]*+' % stop
        self.pattern = re.compile(rb"(?m)^%s(?:%s%s)*+\n" % (field, stop, field))
        self._unfinished = re.compile(rb'(?:%s%s)*+(?:"(?:[^"\0]++|"")*+|%s)\Z' % (field, stop, field))
        self._cell = re.compile(rb'(?:"((?:[^"]++|"")*+)")?([^%s\n]*+)[%s\n]' % (stop, stop))

    def cells(self, record: bytes) -> list[str]:
        parts = self._cell.findall(encoding.repaired(record).rstrip(b"\r\n") + b"\n")
        return [(quoted.replace(b'""', b'"') + plain).decode() for quoted, plain in parts]

    def take(self, data: bytes, *, is_last: bool) -> tuple[pa.Table | None, int]:
        """The whole rows at the front of `data`, and how many bytes are done with."""
        end = data.rfind(b"\n") + 1
        if end and not (self._adrift or self._mid_line or b"\0" in data or (is_last and end < len(data))):
            quotes = data.count(b'"', 0, end)
            while quotes % 2 and end:
                end, later = data.rfind(b"\n", 0, end - 1) + 1, end
                quotes -= data.count(b'"', end, later)
            if end and (end == len(data) or not is_last) and (table := self._well_formed(data[:end])) is not None:
                return table, end
        return self._row_by_row(data, is_last=is_last)

    def _well_formed(self, data: bytes) -> pa.Table | None:
        names = [str(at) for at in range(len(self.header))]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter.decode(), newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None

    def _row_by_row(self, data: bytes, *, is_last: bool) -> tuple[pa.Table | None, int]:
        rows: list[list[str]] = []
        size, at = len(data), 0
        if is_last and not data.endswith(b"\n"):
            data = data.removesuffix(b"\x1a") + b"\n"  # the end-of-file mark of DOS
            size = len(data) - 1
        while at < size:
            if not self._mid_line and (found := self.pattern.match(data, at)):
                at = found.end()
                if row := self._fitted(self.cells(found[0]), is_open=at > size):
                    rows.append(row)
            elif not self._mid_line and not is_last and self._unfinished.match(data, at):
                break
            else:
                self._lose()
                zero = data.find(b"\0", at)
                inside = zero >= 0 and not self._mid_line and self._unfinished.match(data, at, zero)
                line_end = data.find(b"\n", zero if inside else at)
                at, self._mid_line = (size, True) if line_end < 0 else (line_end + 1, False)
        columns = {str(at): pa.array(column, pa.string()) for at, column in enumerate(zip(*rows, strict=True))}
        return (pa.table(columns) if rows else None), min(at, size)

    def _fitted(self, cells: list[str], *, is_open: bool) -> list[str] | None:
        """The row with one cell per column, or None if it is no row."""
        width, filled = len(self.header), sum(1 for cell in cells if cell.strip())
        if not filled:
            return None
        if any(map(str.strip, cells[width:])) or (len(cells) < width and (is_open or self._adrift)):
            self._lose()
            return None
        self._adrift = False
        if len(cells) < width and filled == 1:
            self._report(IRREGULAR("lines with a single cell were taken for notes", file=self._file))
            return None
        if len(cells) < width:
            self._report(IRREGULAR("rows have fewer cells than the header", file=self._file))
        elif is_open:
            self._report(IRREGULAR("the last row has no line end, so its last value may be cut", file=self._file))
        return (cells + [""] * width)[:width]

    def _lose(self) -> None:
        if not self._adrift:
            self._report(DAMAGED("rows are cut off or damaged; the whole ones were kept", file=self._file))
        self._adrift = True


def _find_header(head: bytes, file: str, known: set[str], report: Callable[[Diagnostic], None]) -> tuple[_Records, int]:
    if not head.strip():
        raise InputError(file, "it is empty", "Export it again.")
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(file, "it is a spreadsheet workbook, not CSV", "Supply the original file, or save it as CSV.")
    readers = [_Records(delimiter, file, report) for delimiter in _DELIMITERS]
    for line in re.finditer(rb"[^\n]*\n", head):
        if b"\0" in line[0]:
            break
        records, cells = max(((each, each.cells(line[0])) for each in readers), key=lambda pair: len(pair[1]))
        keys = {header_key(cell)[0] for cell in cells} - {""}
        if len(keys & known) >= min(2, len(known)) if known else len(keys) >= 2:
            records.header = cells
            return records, line.end()
    raise InputError(file, "its header is missing, cut off or unknown", "Supply the file as it was exported.")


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
