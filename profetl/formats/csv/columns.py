"""The columns of a CSV file, found by name and converted by the unit in their header."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns import decimals
from profetl.columns.arrays import combine_chunks
from profetl.diagnostics import Code, Diagnostic
from profetl.formats.csv.formulas import unguard_formulas
from profetl.formats.printing import object_of

UNREADABLE = Code(
    "csv.unreadable_values",
    "warning",
    "Cells of a numeric column hold something else, or the column has a unit that is not known.",
    "They are null. Supply the file as it was exported.",
)

_TIME_DIGITS = {"ns": 0, "us": 3, "μs": 3, "ms": 6, "s": 9}
_SIZES = {"b": 1, "byte": 1, "bytes": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30}
_NO_TEXT = pa.array(["", "N/A"])
_NO_NUMBER = pa.array(["", "N/A", "n/a", "NA", "#N/A", "-", "nan", "NaN", "None", "null", "NULL", "inf", "-inf"])
_NOT_NUMERIC = re.compile("shape|name|stack|detail|dims")
_GROUPING = "[ '\u00a0\u202f’]"


@lru_cache(maxsize=1024)
def header_key(header: str) -> tuple[str, str]:
    """The name and the unit, without regard to case, spaces and underscores: `("starttime", "us")`."""
    plain = re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", header).lower())
    found = re.fullmatch(r"(.*)[(\[]([nuμm]?s|[kmg]?b(?:/s)?|bytes?|%)[)\]]", plain)
    return (found[1], found[2]) if found else (plain, "")


class CsvLayout:
    """A file's header and decimal mark, which all of its batches share."""

    def __init__(
        self,
        file: str,
        header: list[str],
        delimiter: str,
        sample: list[list[str]],
        report: Callable[[Diagnostic], None],
    ) -> None:
        self.file, self.report = file, report
        self.header = _numbered([name.strip() for name in header])
        self.keys = [header_key(name) for name in self.header]
        # Reversed, so that the first column of a name wins.
        self.positions = {key: at for at, (key, _) in reversed(list(enumerate(self.keys))) if key}
        self._exact = {key: at for at, key in reversed(list(enumerate(self.keys))) if key[0]}
        self.rounded_instant: str | None = None  # the first time that a spreadsheet had rounded away
        numeric = [at for at, (key, _) in enumerate(self.keys) if not _NOT_NUMERIC.search(key)]
        cells = "\n".join(row[at] for row in sample for at in numeric if at < len(row))
        # Cells such as `0,5` and `0.5` vote on the decimal mark. `1,234` could be either, and has no vote.
        commas = len(re.findall(_decimal_mark(",", other=r"\."), cells))
        points = len(re.findall(_decimal_mark(r"\.", other=","), cells))
        self.has_decimal_commas = commas > points or (commas == points and delimiter == ";" and "." not in cells)

    def find(self, name: str) -> int | None:
        """A unit in `name` matters only where a file has both, as it has `Time(%)` and `Time(us)`."""
        key = header_key(name)
        return self._exact.get(key, self.positions.get(key[0]))

    @property
    def named(self) -> list[int]:
        return sorted(self._exact.values())


class CsvRows:
    """A batch of rows. Methods take alternative names of one column, and give nulls if the file has none of them."""

    def __init__(self, layout: CsvLayout, table: pa.Table) -> None:
        self.layout, self._table = layout, table
        self._used: set[int] = set()

    def __len__(self) -> int:
        return len(self._table)

    def has(self, *names: str) -> bool:
        return any(self.layout.find(name) is not None for name in names)

    def skip(self, *names: str) -> None:
        """Keep these columns out of `rest`."""
        self._used |= {at for name in names if (at := self.layout.find(name)) is not None}

    def text(self, *names: str) -> pa.Array:
        """Null for `N/A`. An apostrophe that kept a spreadsheet from running the text as a formula is removed."""
        if (at := self._position(names)) is None:
            return pa.nulls(len(self), pa.string())
        texts = pc.utf8_trim(combine_chunks(self._table.column(at)), " \t\r\u00a0")
        return _without(unguard_formulas(texts), _NO_TEXT)

    def integers(self, *names: str) -> pa.Array:
        return self._numbers(names, pa.int64(), lambda texts, _: decimals.integers(texts))

    def floats(self, *names: str) -> pa.Array:
        return self._numbers(names, pa.float64(), lambda texts, _: decimals.floats(texts))

    def ns(self, *names: str, unit: str = "us") -> pa.Array:
        """A duration. `unit` holds when the header gives none."""
        return self._numbers(names, pa.int64(), lambda texts, given: _ns(texts, given or unit))

    def instants(self, *names: str, unit: str = "us") -> pa.Array:
        """Like `ns`, but null for a time that a spreadsheet has rounded to `1.69512E+15`. See `rounded_instant`."""

        def unrounded(texts: pa.Array) -> pa.Array:
            is_lost = pc.match_substring_regex(texts, r"^\d(\.\d{0,11})?[eE]\+?(09|9|[1-9]\d)$")
            if is_lost.true_count and not self.layout.rounded_instant:
                self.layout.rounded_instant = texts.filter(is_lost)[0].as_py()
            return pc.if_else(is_lost, None, texts)

        return self._numbers(names, pa.int64(), lambda texts, given: _ns(texts, given or unit), unrounded)

    def bytes(self, *names: str, unit: str = "b") -> pa.Array:
        """A size. The vendor's KB and MB are binary."""

        def convert(texts: pa.Array, given: str) -> pa.Array:
            return decimals.rounded(decimals.floats(texts), _SIZES.get(given or unit, float("nan")))

        return self._numbers(names, pa.int64(), convert)

    def unused(self) -> list[str]:
        """The headers of the columns that nothing has asked for."""
        return [self.layout.header[at] for at in self.layout.named if at not in self._used]

    def rest(self, only: Collection[str] | None = None) -> pa.Array:
        """The unused columns as a JSON object a row, or null where they are all empty."""
        members = {}
        for header in sorted(self.unused() if only is None else only):
            encoded = self.text(header).dictionary_encode()
            literals = pa.array([self._json(text, header) for text in encoded.dictionary.to_pylist()], pa.string())
            members[header] = literals.take(encoded.indices)
        return object_of(members) if members else pa.nulls(len(self), pa.string())

    def _json(self, text: str, header: str) -> str:
        number = text.replace(",", ".") if self.layout.has_decimal_commas else text
        if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", number) and not _NOT_NUMERIC.search(header.lower()):
            return number
        return json.dumps(text, ensure_ascii=False)

    def _position(self, names: Sequence[str]) -> int | None:
        at = next((found for found in map(self.layout.find, names) if found is not None), None)
        if at is not None:
            self._used.add(at)
        return at

    def _numbers(
        self,
        names: Sequence[str],
        kind: pa.DataType,
        convert: Callable[[pa.Array, str], pa.Array],
        prepare: Callable[[pa.Array], pa.Array] = lambda texts: texts,
    ) -> pa.Array:
        if (at := self._position(names)) is None:
            return pa.nulls(len(self), kind)
        texts, unit = combine_chunks(self._table.column(at)), self.layout.keys[at][1]
        if self.layout.has_decimal_commas:
            texts = _with_points(texts)
        texts = prepare(_without(pc.utf8_trim_whitespace(texts), _NO_NUMBER))
        values = convert(texts, unit)
        if values.null_count > texts.null_count:
            values = convert(_ungrouped(texts), unit)
        if values.null_count > texts.null_count:
            message = f"cells of {self.layout.header[at]!r} are no numbers, or too large"
            self.layout.report(UNREADABLE(message, file=self.layout.file, count=values.null_count - texts.null_count))
        return values


def _numbered(header: list[str]) -> list[str]:
    """A second `Start(us)` becomes `Start 2(us)`."""
    seen: Counter[tuple[str, str]] = Counter()
    names = []
    for name in header:
        seen[key := header_key(name)] += 1
        stem, bracket, unit = name.partition("(")
        names.append(f"{stem} {seen[key]}{bracket}{unit}" if seen[key] > 1 and key[0] else name)
    return names


def _decimal_mark(mark: str, other: str) -> str:
    """Matches the cells in which `mark` cannot be grouping thousands."""
    grouped = rf"\d{{1,3}}(?:(?:{other}|{_GROUPING})\d{{3}})+"
    return rf"(?m)^-?(?:(?:0|\d{{4,}}|{grouped}){mark}\d+|\d+{mark}(?:\d\d?|\d{{4,}})(?:[eE][-+]?\d+)?)$"


def _with_points(texts: pa.Array) -> pa.Array:
    """A cell that ends in a tab was text to the spreadsheet, and so keeps its decimal point."""
    is_grouped = pc.match_substring_regex(texts, r"^ *-?[1-9]\d{0,2}(\.\d{3})+(,\d*\s*| *)$")
    return pc.replace_substring(pc.if_else(is_grouped, pc.replace_substring(texts, ".", ""), texts), ",", ".")


def _ungrouped(texts: pa.Array) -> pa.Array:
    """Without thousands separators, and without the marks that make a spreadsheet keep a number as text."""
    texts = pc.replace_substring_regex(pc.replace_substring(texts, "−", "-"), r"""^(?:'|=")([^"]*)"?$""", r"\1")
    is_grouped = pc.match_substring_regex(
        texts, rf"^-?\d{{1,3}}((,|{_GROUPING})\d{{2,3}})*(,|{_GROUPING})\d{{3}}(\.\d*)?$"
    )
    return pc.if_else(is_grouped, pc.replace_substring_regex(texts, f",|{_GROUPING}", ""), texts)


def _ns(texts: pa.Array, unit: str) -> pa.Array:
    return decimals.scaled(texts, _TIME_DIGITS[unit]) if unit in _TIME_DIGITS else pa.nulls(len(texts), pa.int64())


def _without(texts: pa.Array, missing: pa.Array) -> pa.Array:
    is_missing = pc.is_in(texts, missing)
    return pc.if_else(is_missing, None, texts) if is_missing.true_count else texts
