"""Whole columns as text: exact decimals, JSON values, and rows joined into bytes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import limits
from profetl.columns.arrays import Ints, ints
from profetl.writers.timeline.chunks import distinct

Part = pa.Array | str  # a column of text, or one text for all rows

_THOUSANDTHS = pa.array([f".{number:03}" for number in range(1000)])
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def join(*parts: Part) -> pa.Array:
    """The parts side by side. A row with a null part is null."""
    return pc.binary_join_element_wise(*parts, "")


def micros(ns: Ints | pa.Array) -> pa.Array:
    """Nanoseconds as microseconds with three decimals, by integer arithmetic."""
    values = ns if isinstance(ns, np.ndarray) else ints(ns, 0)
    whole, fraction = np.divmod(np.abs(values), 1000)
    absent = None if isinstance(ns, np.ndarray) or not ns.null_count else np.asarray(ns.is_null())
    parts = [pa.array(whole, mask=absent).cast(pa.string()), _THOUSANDTHS.take(fraction)]
    return join(pc.if_else(values < 0, "-", ""), *parts) if (values < 0).any() else join(*parts)


def quoted(texts: pa.Array) -> pa.Array:
    """Plain text as JSON strings."""
    if pc.any(pc.match_substring_regex(texts, r'[\x00-\x1f"\\]')).as_py():
        texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
        for character in map(chr, np.flatnonzero(np.bincount(np.frombuffer(data(texts), np.uint8))[:32])):
            texts = pc.replace_substring(texts, character, _ESCAPES.get(character, f"\\u{ord(character):04x}"))
    return hide_keywords(join('"', texts, '"'))


def hide_keywords(json: pa.Array) -> pa.Array:
    """Insight finds its way through a trace by searching for two words, so no other string may be spelt like them."""
    return pc.replace_substring(
        pc.replace_substring(json, '"ph"', '"\\u0070h"'), '"traceEvents"', '"\\u0074raceEvents"'
    )


def member(key: str, column: pa.Array, *, is_json: bool = False) -> pa.Array:
    """`,"key":value` for each row that has a value, dictionary-encoded."""
    codes, values = distinct(column)
    if is_json:
        text = hide_keywords(values)
    elif pa.types.is_string(values.type):
        text = quoted(values)
    elif pa.types.is_floating(values.type):
        text = pc.if_else(pc.is_finite(values), values.cast(pa.string()), quoted(values.cast(pa.string())))
    else:
        text = values.cast(pa.string())
    return pa.DictionaryArray.from_arrays(codes, join(f",{quoted(pa.array([key]))[0]}:", text))


def members(columns: Mapping[str, pa.Array | None]) -> list[pa.Array]:
    """The members of a JSON object. A column whose name ends in `extra` holds JSON already."""
    return [
        member(key, column, is_json=key.endswith("extra"))
        for key, column in columns.items()
        if column is not None and column.null_count < len(column)
    ]


def lines(parts: Sequence[Part], rows: int) -> Iterator[memoryview]:
    """Every row's parts as bytes, with nothing for a null. Long texts are spelt out a few rows at a time."""
    for first, count in runs(parts, rows):
        yield data(spelt_out(parts, first, count))


def runs(parts: Sequence[Part], rows: int) -> Iterator[tuple[int, int]]:
    """The first row and the length of runs that are small enough to spell out."""
    coded = (part.dictionary for part in parts if not isinstance(part, str) and pa.types.is_dictionary(part.type))
    widest = sum(pc.max(pc.binary_length(values)).as_py() or 0 for values in coded)
    step = max(1, limits.SPOOL_BYTES // 4 // max(widest, 1))
    return ((first, min(step, rows - first)) for first in range(0, rows, step))


def spelt_out(parts: Sequence[Part], first: int, count: int) -> pa.Array:
    merged: list[Part] = []
    for given in parts:
        part = given if isinstance(given, str) else given.slice(first, count)
        if not isinstance(part, str) and pa.types.is_dictionary(part.type):
            is_constant = len(part.dictionary) == 1 and not part.null_count
            part = (part.dictionary[0].as_py() or "") if is_constant else part.dictionary_decode()
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    if all(isinstance(part, str) for part in merged):
        return pa.repeat("".join(merged), count)
    return pc.binary_join_element_wise(*merged, "", null_handling="replace")


def data(column: pa.Array) -> memoryview:
    """The bytes of a text or binary column, end to end."""
    _, offsets, values = column.buffers()
    first, end = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
    return memoryview(values or b"")[first:end]
