"""Checks of the arguments that several of the public functions take."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from profetl.dataset.selection import Selection
from profetl.errors import UsageError
from profetl.storage.location import Location


def selection_from(capture: str | None, *parts: str | None) -> Selection:
    return Selection.parse(capture, *(None if part is None else str(part) for part in parts))


def top_from(rows: int | None, default: int) -> int:
    if rows is not None and (not isinstance(rows, int) or rows < 1):
        raise UsageError(f"top={rows!r}: expected a number of rows, 1 or more.")
    return rows or default


def iterations_from(given: int | str | Sequence[int] | None) -> tuple[int | None, int | None]:
    if given is None:
        return None, None
    text = ",".join(map(str, given)) if isinstance(given, (tuple, list)) else str(given)
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,8})\s*(?:,\s*([1-9]\d{0,8})\s*)?", text)):
        raise UsageError(f"--iterations {text}: expected how often both sides ran, or each: 700, or 700,234.")
    return int(match[1]), int(match[2] or match[1])


def report_location(
    file: "str | os.PathLike[str] | None", storage_options: Mapping[str, Any] | None = None
) -> Location | None:
    """The suffix keeps a slip of the hand from replacing an input."""
    if file is None:
        return None
    from profetl.pipeline.destination import check_outside_datasets

    if not os.fspath(file).endswith(".html"):
        raise UsageError(f"--report {file}: expected a file name that ends in .html.")
    check_outside_datasets(target := Location.of(file, dict(storage_options or {})))
    return target
