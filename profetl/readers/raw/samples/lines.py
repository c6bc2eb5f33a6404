"""The text kinds, parsed in columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns import decimals
from profetl.columns.arrays import Ints, ints, mask
from profetl.readers.raw.column_set import Fields
from profetl.readers.raw.record_file import RecordFile

INTEGER = r"\d{1,18}"
NUMBER = r"\d{1,20}(?:\.\d+)?"
DECIMAL = r"\d{1,10}\.\d{1,9}"


class Lines:
    """The lines of a file. A null stands wherever lines were lost."""

    def __init__(self, file: RecordFile, end: str = "\n") -> None:
        self._file = file
        parts = [pa.array([], pa.large_string())]
        lost = 0
        for index, content in enumerate(file.contents()):
            lines = pc.split_pattern(pa.array([content.decode(errors="replace")], pa.large_string()), end).flatten()
            is_lost = mask(pc.match_substring(lines, "\0")).copy()
            if content.endswith(end.encode()) or not content:
                lines, is_lost = lines[:-1], is_lost[:-1]
            else:
                is_lost[-1] = True
            lost += int(is_lost.sum())
            is_lost[:1] |= bool(index or file.slices[0].number)  # its front may be in the slice that is absent
            parts.append(pc.if_else(is_lost, None, pc.utf8_trim_whitespace(lines)))
        file.report_damage(lost, "lines are cut short or zeroed")
        self.text = pa.concat_arrays(parts)
        self._is_lost = mask(self.text.is_null())

    def matching(self, pattern: str) -> pa.Table:
        """The named groups of the lines that start with the pattern, with their `line` numbers and earlier `losses`."""
        found = pc.extract_regex(self.text, "^" + pattern)
        line = np.flatnonzero(mask(found.is_valid()))
        groups = {field.name: found.field(field.name).take(line).cast(pa.string()) for field in found.type}
        return pa.table(groups | {"line": line, "losses": self._is_lost.cumsum()[line]})

    def table(self, time: str, /, **columns: str) -> pa.Table:
        """A file with a sample on each line, a pattern for each column, and perhaps a header or further columns."""
        cells = r"\s+".join(f"(?P<{name}>{pattern})" for name, pattern in {"time": time, **columns}.items())
        rows = self.matching(cells + r"(?:\s|$)")
        samples = mask(pc.match_substring_regex(self.text, r"^\d"))
        self._file.report_damage(int(samples.sum()) - rows.num_rows, "lines lack some of their columns")
        return rows

    def blocks(self, header: str) -> tuple[Fields, Ints]:
        """A file in which a header with a group named `time` starts each sample.

        Returns the whole samples, and for each line its sample's position among them, or -1.
        """
        headers = self.matching(header)
        block = np.searchsorted(ints(headers["line"]), np.arange(len(self.text)), "right") - 1
        is_whole = np.ones(headers.num_rows + 1, np.bool_)
        is_whole[[*block[self._is_lost], -1]] = False
        position = np.where(is_whole, is_whole.cumsum() - 1, -1)
        return {name: ints(headers[name])[is_whole[:-1]] for name in ("time", "losses")}, position[block]


def floats(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Text as numbers, with NaN for the empty text of a group that matched nothing."""
    return np.asarray(pc.if_else(pc.equal(column, ""), "nan", column).cast(pa.float64()))


def scaled(column: pa.Array | pa.ChunkedArray, digits: int) -> Ints:
    """Text that matches `DECIMAL`, times ten to the power of `digits`, with no float on the way."""
    return ints(decimals.scaled(column, digits), 0)


def numeric(rows: pa.Table, time: Ints) -> Fields:
    """A table's columns as numbers, with `time` in place of its text."""
    columns = {name: floats(rows[name]) for name in rows.column_names if name not in ("time", "line", "losses")}
    return columns | {"time": time, "line": ints(rows["line"]), "losses": ints(rows["losses"])}
