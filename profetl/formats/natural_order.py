"""The order in which people expect names that hold numbers."""

import re


def in_natural_order(text: str) -> tuple[str, ...]:
    """A sort key that puts `slice_2` before `slice_10`."""
    return tuple(part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", text))
