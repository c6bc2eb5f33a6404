"""CSV files in the vendor's notation, written a column at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import distinct
from profetl.formats.concat import Part, lines
from profetl.formats.csv.formulas import guard_formulas
from profetl.formats.printing import join, micros
from profetl.writers.timeline.encoding import in_threads

ABSENT = "N/A"

Cells = Mapping[str, Part]  # by header; each part has no nulls
Batch = TypeVar("Batch")

_SIZES = {"(KB)": 1 << 10, "(MB)": 1 << 20}


def write_csv(path: Path, batches: Iterable[Batch], cells_of: Callable[[Batch], Cells]) -> bool:
    """Returns whether there were rows. Without any there is no file, since Insight misreads a bare header."""

    header: list[str] = []

    def spell(batch: Batch) -> Iterator[memoryview]:
        cells = cells_of(batch)
        header[:] = cells  # the same for every batch
        ends = [","] * (len(cells) - 1) + ["\n"]
        rows = next(len(part) for part in cells.values() if not isinstance(part, str))
        return lines([part for pair in zip(cells.values(), ends, strict=True) for part in pair], rows)

    blocks = in_threads(spell, batches)
    if (first := next(blocks, None)) is None:
        return False
    with path.open("wb") as file:
        file.writelines(chain([",".join(header).encode(), b"\n", first], blocks))
    return True


def printed(column: pa.Array | None, spell: Callable[[pa.Array], pa.Array], absent: str = ABSENT) -> Part:
    """Each distinct value is spelt once."""
    if column is None or column.null_count == len(column):
        return absent
    codes, values = distinct(column)
    texts = spell(values).fill_null(absent)
    if column.null_count:
        texts = pa.concat_arrays([texts, pa.array([absent])])
    return pa.DictionaryArray.from_arrays(codes.fill_null(len(values)), texts)


def text(column: pa.Array | None, absent: str = ABSENT, *, multiline: bool = False) -> Part:
    """A line break is escaped unless `multiline`, because Insight reads a CSV line by line."""
    return printed(column, lambda values: field(values, multiline=multiline), absent)


def field(texts: pa.Array, *, multiline: bool = False) -> pa.Array:
    """Text as CSV fields: guarded against running as a formula, and in quotes where needed."""
    if not multiline:
        texts = pc.replace_substring(pc.replace_substring(texts, "\n", r"\n"), "\r", r"\r")
    texts = guard_formulas(texts, is_read_back=True)
    enclosed = join('"', pc.replace_substring(texts, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(texts, r'[",\n\r]'), enclosed, texts)


def integer(column: pa.Array | None, absent: str = ABSENT) -> Part:
    return printed(column, lambda values: values.cast(pa.string()), absent)


def duration(column: pa.Array | None, absent: str = ABSENT) -> Part:
    return printed(column, micros, absent)


def instant(column: pa.Array | None, absent: str = ABSENT) -> Part:
    """The vendor's trailing tab keeps a spreadsheet from rounding it."""
    return absent if column is None else join(micros(column), "\t").fill_null(absent)


def decimal(column: pa.Array | None, scale: float = 1.0, absent: str = ABSENT) -> Part:
    """`column / scale`, to three decimals."""
    if column is None:
        return absent
    with np.errstate(invalid="ignore", over="ignore"):
        thousandths = np.floor(np.asarray(column.fill_null(0), np.float64) * (1000 / scale) + 0.5)
        missing = ~(np.abs(thousandths) < 2**62) | np.asarray(column.is_null())
        return duration(pa.array(thousandths.astype(np.int64), mask=missing), absent)


def by_header(header: str, column: pa.Array | None, *, is_instant: bool = False, absent: str = ABSENT) -> Part:
    """A column in the unit that its header names."""
    if column is None:
        return absent
    if header.endswith("(us)"):
        return instant(column, absent) if is_instant else duration(column, absent)
    if size := _SIZES.get(header[-4:]):
        return printed(column, lambda values: pa.array(np.asarray(values) / size).cast(pa.string()), absent)
    if pa.types.is_boolean(column.type):
        return printed(column, lambda values: pc.if_else(values, "YES", "NO"), absent)
    return integer(column, absent) if pa.types.is_integer(column.type) else text(column, absent)


def objects(texts: pa.Array) -> list[dict[str, Any]]:
    return msgspec.json.decode(f"[{','.join(texts.to_pylist())}]", type=list[dict[str, Any]])


def from_json(column: pa.Array | None, keys: Sequence[str], absent: str = ABSENT, *, multiline: bool = False) -> Cells:
    """Members of an `extra` column. It holds only what no column does, so this is no hot path."""
    if column is None or not keys:
        return dict.fromkeys(keys, absent)

    def spell(texts: pa.Array) -> pa.Array:
        is_number = pc.match_substring_regex(texts, r"^-?[\d.]+(e[-+]?\d+)?$")
        return pc.if_else(is_number, texts, field(texts, multiline=multiline))

    codes, texts = distinct(column)
    rows = objects(texts)
    values = {key: pa.array([None if r.get(key) is None else str(r[key]) for r in rows], pa.string()) for key in keys}
    return {key: printed(values[key].take(codes), spell, absent) for key in keys}
