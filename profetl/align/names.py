"""Names for captures. They become file and folder names, and are typed after `--capture`."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta

from profetl.align.captures import Card, span_of
from profetl.diagnostics import Code, Diagnostics
from profetl.formats.file_names import safe_name

RENAMED = Code(
    "capture.renamed",
    "info",
    "The name that the pipeline file gives a capture is no safe file name, or differs from another only in case.",
    "Use the new name, or choose one of letters, digits, `.`, `_` and `-`.",
)


def name_captures(captures: list[list[Card]], diagnostics: Diagnostics) -> list[str]:
    """One name each, different even where case is ignored. Given names come first, and a label settles a clash."""
    wishes = [safe_name(_wish(cards)) for cards in captures]
    repeats = Counter(wish.casefold() for wish in wishes)
    names, taken, tries = list(wishes), set(), Counter[str]()
    for at in sorted(range(len(captures)), key=lambda at: captures[at][0]["capture"] != wishes[at]):
        given, label, stem = captures[at][0]["capture"], captures[at][0]["label"], wishes[at]
        if label and not given and repeats[stem.casefold()] > 1:
            stem = safe_name(f"{stem}-{label}")
        names[at] = stem
        while names[at].casefold() in taken:
            tries[stem] += 1
            names[at] = f"{stem}-{tries[stem] + 1}"
        taken.add(names[at].casefold())
        if given and given != names[at]:
            diagnostics.add(RENAMED(f"the capture {given!r} is named {names[at]}"))
    return names


def _wish(cards: list[Card]) -> str:
    first = cards[0]
    if named := first["capture"] or first["profile_window"]:
        return str(named)
    if first["subject"] == "benchmark":  # it has no time to be named after
        return str(first["form"])
    # The lowest rank's own start, so that no offset and no further card renames the capture.
    for card in cards:
        if card["clock"] in ("unix", None) and (span := span_of(card)):
            start = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=span[0] // 10**9)
            return start.strftime("%Y%m%dT%H%M%SZ")
    return re.sub(r"#\d+$", "", first["name"]).rpartition("/")[2]
