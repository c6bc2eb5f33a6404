"""Users' text as names that every file system and MindStudio Insight accept."""

import re
from collections.abc import Iterable

_MAX_BYTES = 100
_MAX_STEM_CHARACTERS = 60
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # on Windows


def safe_name(text: str, *, is_stem: bool = False) -> str:
    """Letters, digits, `.`, `_` and `-`, with `_` for each run of anything else.

    A capture's name stands alone, and is typed after `--capture`. A stem goes into a longer name or path, so it is
    cut shorter, and keeps the underscores that tell `_add` from `add`.
    """
    name = re.sub(r"[^\w.-]+", "_", text)
    if is_stem:
        return name[:_MAX_STEM_CHARACTERS].strip(".") or "_"
    name = name.encode()[:_MAX_BYTES].decode(errors="ignore").strip("._-")
    return f"_{name}" if _RESERVED.fullmatch(name) else name or "capture"


def distinct_stems(names: Iterable[str | None]) -> dict[str | None, str]:
    """A safe stem for each name. Those that would differ only in case, or not at all, are numbered from 2."""
    stems: dict[str | None, str] = {}
    taken: set[str] = set()
    for name in dict.fromkeys(names):
        stem = candidate = safe_name(name or "", is_stem=True)
        number = 1
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{stem}_{number}"
        stems[name] = candidate
        taken.add(candidate.casefold())
    return stems
