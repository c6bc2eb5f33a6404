"""The text below a CSV header, as tables. `pyarrow.csv` parses it, and hands back the rows that do not fit.

Such a row is padded, or skipped as a note or as damage. Each of these gets a diagnostic.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from profetl import limits
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats import encoding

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

LINE = re.compile(rb"[^\n]*\n?")
_ZEROS = re.compile(rb"\0+")
_ZEROED_LINE = re.compile(rb"\0[^\n]*\n?")
_BARE_CR = re.compile(rb"\r(?<!\r\r)\r*+(?!\n|\Z)")
_HIDDEN_CR = "\uffff"  # no character, so free to stand in for one that Arrow would take for a line end
_DOS_END_OF_FILE = b"\x1a"


class Parser:
    """Turns the text below the header into tables of strings, with one column for each cell of the header."""

    def __init__(self, width: int, delimiter: str, file: str, report: Callable[[Diagnostic], None]) -> None:
        self._width, self._delimiter, self._file, self._report = width, delimiter, file, report
        self._after_damage = False  # until a row fits again, a short row is a fragment of the damaged one
        self._has_bare_cr = False

    def tables(self, blocks: Iterable[bytes]) -> Iterator[pa.Table]:
        for table in self._tables(blocks):
            if self._has_bare_cr:
                columns = [pc.replace_substring(column, _HIDDEN_CR, "\r") for column in table.columns]
                yield pa.table(columns, schema=table.schema)
            else:
                yield table

    def _tables(self, blocks: Iterable[bytes]) -> Iterator[pa.Table]:
        open_row = b""  # a row whose quoted cell goes on in the next block
        open_line = b""
        for block in blocks:
            if len(open_row) + len(open_line) > limits.MAX_FIELD_BYTES:
                raise InputError(
                    self._file, f"a row is longer than {limits.MAX_FIELD_BYTES:,} bytes", "Export it again."
                )
            data = open_line + (_ZEROS.sub(b"\0", block) if b"\0" in block else block)
            end = data.rfind(b"\n") + 1
            open_line = data[end:]
            open_row = yield from self._between_zeros(open_row + self._cleaned(data[:end]))
        yield from self._last_rows(open_row + self._cleaned(open_line.removesuffix(_DOS_END_OF_FILE)))

    def _cleaned(self, lines: bytes) -> bytes:
        lines = cleaned(lines, self._delimiter)
        if b"\r" in lines and _BARE_CR.search(lines):
            self._has_bare_cr = True
            return _BARE_CR.sub(lambda found: _HIDDEN_CR.encode() * len(found[0]), lines)
        return lines

    def _between_zeros(self, text: bytes) -> Generator[pa.Table, None, bytes]:
        """The rows that no run of zeros has touched. Returns the unfinished row at the end."""
        *interrupted, last = _ZEROED_LINE.split(text) if b"\0" in text else [text]
        for part in interrupted:
            yield self._parse(part)[0]
            self._lose()
        table, unfinished = self._parse(last)
        yield table
        return unfinished

    def _last_rows(self, text: bytes) -> Iterator[pa.Table]:
        """What is left at the end: a row with no line end, or all that follows a quote that never closes."""
        while text and (text := (yield from self._between_zeros(text))):
            closed = text + b"\n"
            if not self._read(closed, self._width)[2]:
                yield self._parse(closed, may_be_cut=True)[0]
                return
            self._lose()
            text = text.partition(b"\n")[2]

    def _parse(self, text: bytes, *, may_be_cut: bool = False) -> tuple[pa.Table, bytes]:
        """The finished rows, in the file's order, and the unfinished one after them."""
        table, misfits, unfinished = self._read(text, self._width)
        mended: dict[int, list[str]] = {}
        previous = -1
        for position, cells in sorted(self._cells_of(misfits).items()):
            if position > previous + 1:  # a row that fits came between
                self._after_damage = False
            if row := self._mended(cells, may_be_cut=may_be_cut):
                mended[position] = row
            previous = position
        count = len(table) + len(misfits)
        if count > previous + 1:
            self._after_damage = False
        if may_be_cut and (mended or any(cell.strip() for row in table.to_pylist() for cell in row.values())):
            self._report(IRREGULAR("the last row has no line end, so its last value may be cut", file=self._file))
        if mended:
            positions = np.append(np.delete(np.arange(count), list(misfits)), list(mended))
            more = pa.table(list(map(list, zip(*mended.values(), strict=True))), schema=table.schema)
            table = pa.concat_tables([table, more]).take(np.argsort(positions))
        return table, unfinished

    def _read(self, text: bytes, width: int) -> tuple[pa.Table, dict[int, pyarrow.csv.InvalidRow], bytes]:
        """The rows with `width` cells, the other rows by their position, and the unfinished row at the end.

        To learn where that last one starts, a sentinel is appended. It closes any open quote and adds too many cells,
        so Arrow always hands the last row to the handler.
        """
        sentinel = '\0"' + self._delimiter * width
        names = [str(at) for at in range(width)]
        misfits: list[pyarrow.csv.InvalidRow] = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            misfits.append(row)
            return "skip"

        data = text + sentinel.encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        unfinished = misfits.pop().text.removesuffix(sentinel).encode()
        return table, {row.number - 1: row for row in misfits}, unfinished

    def _cells_of(self, misfits: dict[int, pyarrow.csv.InvalidRow]) -> dict[int, list[str]]:
        """Rows with the same number of cells are parsed together."""
        by_width = defaultdict(list)
        for position, row in misfits.items():
            by_width[row.actual_columns].append(position)
        cells: dict[int, list[str]] = {}
        for width, positions in by_width.items():
            # The first line end keeps Arrow from taking a leading U+FEFF for a byte-order mark.
            text = "".join(f"\n{misfits[position].text}" for position in positions) + "\n"
            columns = self._read(text.encode(), width)[0].to_pydict().values()
            cells.update(zip(positions, map(list, zip(*columns, strict=True)), strict=True))
        return cells

    def _mended(self, cells: list[str], *, may_be_cut: bool) -> list[str] | None:
        """A row with too few or too many cells, brought to the header's width, or None if it is no row."""
        filled = sum(1 for cell in cells if cell.strip())
        if not filled:
            return None
        is_short = len(cells) < self._width
        overflows = any(cell.strip() for cell in cells[self._width :])
        if overflows or (is_short and (may_be_cut or self._after_damage)):
            self._lose()
            return None
        self._after_damage = False
        if is_short and filled == 1:
            self._report(IRREGULAR("lines with a single cell were taken for notes", file=self._file))
            return None
        if is_short:
            self._report(IRREGULAR("rows have fewer cells than the header", file=self._file))
        return (cells + [""] * self._width)[: self._width]

    def _lose(self) -> None:
        if not self._after_damage:
            self._report(DAMAGED("rows are cut off or damaged; the whole ones were kept", file=self._file))
        self._after_damage = True


def cleaned(lines: bytes, delimiter: str) -> bytes:
    """UTF-8, without the CR that stays inside each row when a script appends a column to a CRLF file."""
    lines = encoding.repaired(lines, LINE)
    return lines.replace(f"\r{delimiter}".encode(), delimiter.encode()) if b"\r" in lines else lines
