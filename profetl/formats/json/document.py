"""JSON that is read whole, with the liberties that editors and Python's own writer take."""

import json
import math
import re
from pathlib import Path
from typing import Any

import msgspec

from profetl import limits
from profetl.diagnostics import Code
from profetl.errors import InputError
from profetl.formats import encoding
from profetl.formats.json import surrogates

DAMAGED = Code(
    "json.damaged",
    "error",
    "A JSON file is cut off, or has stretches that are not JSON. The count is of damaged places.",
    "Copy or export the file again. What is whole in it was kept.",
)

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
# The first group matches what must stay: a string.
_LIBERTIES = re.compile(rf"({_STRING})|(NaN|-?Infinity)|,(?=\s*[\]}}])", re.DOTALL)
_DECODER = json.JSONDecoder(parse_float=lambda text: value if math.isfinite(value := float(text)) else None)


def standard(text: str) -> str:
    """The text with null for `NaN` and `Infinity`, no trailing commas, and no half of a surrogate pair."""
    text = _LIBERTIES.sub(lambda found: found[1] or ("null" if found[2] else ""), text)
    return surrogates.replaced(text)


def read_text(path: Path, file: str, limit: int | None = None) -> str:
    """The text of a file of at most `limit` bytes, which by default is the limit for small files."""
    size, limit = path.stat().st_size, limit or limits.MAX_SMALL_FILE_BYTES
    if size > limit:
        raise InputError(file, f"{size:,} bytes is far too large for this kind of file", "Remove it.")
    encoding.refuse_placeholder(path, file)
    return encoding.decode(path.read_bytes())


def parse(text: str, file: str, shape: Any = Any) -> Any:
    """The document, as the msgspec type `shape`. Raises `InputError` if it is damaged or has another shape."""
    try:
        try:
            return msgspec.json.decode(text, type=shape, strict=False)
        except msgspec.DecodeError:
            return msgspec.json.decode(standard(text), type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(file, f"its JSON has an unknown layout ({error})", "Export it again.") from None
    except msgspec.DecodeError as error:
        raise InputError(file, f"it is not valid JSON ({error})", "Copy the file again.") from None
    except RecursionError:
        raise InputError(file, "its JSON is nested too deeply", "Export it again.") from None


def loose(text: str) -> Any:
    """A document of any shape, as values that can be stored and written as JSON again. Raises `ValueError`."""
    try:
        document = _DECODER.decode(standard(text))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    # Step down one level at a time: what is left after the last step lies too deep.
    level = [document] if isinstance(document, (dict, list)) else []
    for _ in range(limits.MAX_NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [item for items in inner for item in items if isinstance(item, (dict, list))]):
            return document
    raise ValueError("nested too deeply")


def value_at(text: str, start: int) -> tuple[Any, int] | None:
    """The value that starts there, as `loose` gives it, and where it ends, or None if it is damaged. For salvage."""
    try:
        end = _DECODER.raw_decode(text, start)[1]
        return loose(text[start:end]), end
    except (ValueError, RecursionError):
        return None
