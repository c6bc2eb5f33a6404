"""Whole columns as text: exact decimals, and JSON.

`objects` and `object_of` make a column of JSON objects, such as a table's `extra`. A trace is too large for that, so
`member` and `members` make the parts of its events, which `concat_rows` joins in one copy.
"""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, dictionary_array, distinct, ints
from profetl.formats.concat import Part, concat_rows, data


def join(*parts: Part) -> pa.Array:
    """The parts side by side. A row with a null part is null."""
    return pc.binary_join_element_wise(*parts, "")


def micros(ns: Ints | pa.Array) -> pa.Array:
    """Nanoseconds as microseconds with three decimals, by integer arithmetic."""
    values = ns if isinstance(ns, np.ndarray) else ints(ns, 0)
    text = concat_rows(micros_parts(values), len(values)).view(pa.string())
    return text if isinstance(ns, np.ndarray) or not ns.null_count else pc.if_else(ns.is_valid(), text, None)


def micros_parts(ns: Ints) -> list[Part]:
    """The same in parts. Instants that lie close together share their leading digits, which are spelt once."""
    if len(ns) and ns.min() < 0:
        return [dictionary_array(np.asarray(ns < 0, np.int32), ["", "-"]), *micros_parts(np.abs(ns))]
    whole = ns // 1000
    fraction = pa.DictionaryArray.from_arrays((ns - whole * 1000).astype(np.int32), _padded(3, "."), safe=False)
    high = whole // 10**4
    low, top = (int(high.min()), int(high.max())) if len(ns) else (0, 0)
    if low == 0 or top - low > len(ns) // 4:
        return [integers(whole), fraction]
    leading = pa.array(np.arange(low, top + 1)).cast(pa.string())
    digits = pa.DictionaryArray.from_arrays((whole - high * 10**4).astype(np.int32), _padded(4), safe=False)
    return [pa.DictionaryArray.from_arrays((high - low).astype(np.int32), leading, safe=False), digits, fraction]


def integers(values: Ints) -> pa.Array:
    """Whole numbers as text, dictionary-encoded if their range is small."""
    if not len(values) or values.min() < 0 or values.max() > len(values) // 4:
        return pa.array(values).cast(pa.string())
    texts = pa.array(np.arange(values.max() + 1)).cast(pa.string())
    return pa.DictionaryArray.from_arrays(values.astype(np.int32), texts, safe=False)


@cache
def _padded(width: int, prefix: str = "") -> pa.Array:
    return join(prefix, pc.utf8_lpad(pa.array(np.arange(10**width)).cast(pa.string()), width, "0"))


def objects(**columns: NDArray[Any] | pa.Array) -> pa.Array:
    """A JSON object for each row, from columns of finite numbers and of text. A null is written as one."""
    return object_of({key: literals(column).fill_null("null") for key, column in columns.items()})


def object_of(values: Mapping[str, NDArray[Any] | pa.Array], *, spaced: bool = False) -> pa.Array:
    """A JSON object for each row, from at least one column of numbers or of JSON text.

    A null leaves its member out, and a row with no members is null. `spaced` puts a space after commas and colons.
    """
    comma, colon = (", ", ": ") if spaced else (",", ":")
    parts = [
        join(comma + json.dumps(key, ensure_ascii=False) + colon, pa.array(column).cast(pa.string()))
        for key, column in values.items()
    ]
    text = pc.binary_join_element_wise(*parts, "}", "", null_handling="replace")
    return pc.if_else(pc.equal(text, "}"), None, pc.binary_replace_slice(text, 0, len(comma), "{"))


def objects_by_owner(owner: Ints, keys: pa.Array, values: pa.Array, count: int) -> pa.Array:
    """A spaced JSON object for each of `count` owners, whose members are the rows that it owns."""
    order = np.argsort(owner, kind="stable")
    offsets = np.searchsorted(owner[order], np.arange(count + 1)).astype(np.int32)
    pairs = join(quoted(keys), ": ", values).take(order)
    return join("{", pc.binary_join(pa.ListArray.from_arrays(offsets, pairs), ", "), "}")


def literals(column: NDArray[Any] | pa.Array) -> pa.Array:
    """Finite numbers, truth values or text as JSON values. A null stays null."""
    column = column if isinstance(column, pa.Array) else pa.array(column)
    if not (pa.types.is_dictionary(column.type) or pa.types.is_string(column.type)):
        return column.cast(pa.string())
    codes, texts = distinct(column)
    return _strings(texts.cast(pa.string())).take(codes)


def quoted(texts: pa.Array) -> pa.Array:
    """Plain text as JSON strings, for a file that a viewer reads."""
    return hide_keywords(_strings(texts, by_code="\b\f"))


def _strings(texts: pa.Array, by_code: str = "") -> pa.Array:
    """The control characters in `by_code` are escaped by their code, although JSON has a letter for them."""
    if pc.any(pc.match_substring_regex(texts, r'[\x00-\x1f"\\]')).as_py():
        texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
        for character in map(chr, np.flatnonzero(np.bincount(np.frombuffer(data(texts), np.uint8))[:32])):
            escape = f"\\u{ord(character):04x}" if character in by_code else json.dumps(character)[1:-1]
            texts = pc.replace_substring(texts, character, escape)
    return join('"', texts, '"')


def hide_keywords(texts: pa.Array) -> pa.Array:
    """Insight finds its way through a trace by searching for two words, so no other string may be spelt like them."""
    return pc.replace_substring(
        pc.replace_substring(texts, '"ph"', '"\\u0070h"'), '"traceEvents"', '"\\u0074raceEvents"'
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
    return pa.DictionaryArray.from_arrays(codes, join(_opening(key), text))


@lru_cache(1024)
def _opening(key: str) -> str:
    return f",{quoted(pa.array([key]))[0]}:"


def members(columns: Mapping[str, pa.Array | None]) -> list[pa.Array]:
    """The members of a JSON object. A column whose name ends in `extra` holds JSON already."""
    return [
        member(key, column, is_json=key.endswith("extra"))
        for key, column in columns.items()
        if column is not None and column.null_count < len(column)
    ]
