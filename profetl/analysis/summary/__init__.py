"""The first questions about a capture. A new topic is one module with a `SECTION`, and one line here."""

from collections.abc import Iterator

from profetl.analysis.blocks import Block, Facts
from profetl.analysis.scope import Scope, by_capture, each_scope, opened
from profetl.analysis.summary import (
    alignment,
    benchmarks,
    communication,
    data,
    findings,
    host,
    listing,
    memory,
    operators,
    ops,
    overview,
    passes,
    rates,
    search,
    time_split,
)
from profetl.columns.threads import in_background
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection

SECTIONS = (
    overview.SECTION,
    findings.SECTION,
    operators.SECTION,
    benchmarks.SECTION,
    time_split.SECTION,
    passes.SECTION,
    communication.SECTION,
    ops.SECTION,
    rates.SECTION,
    host.SECTION,
    memory.SECTION,
    alignment.SECTION,
    data.SECTION,
)
# These read every kernel or call, and need nothing of the replay.
_BESIDE_THE_REPLAY = (rates.SECTION, ops.SECTION, host.SECTION)


def summarise(store: Store, selection: Selection, top: int, find: str | None = None) -> Facts:
    """Each capture's facts by section. With `find`, only the rows that are named like it."""
    parts = by_capture(store, selection)
    measure = _measure if find is None else lambda scope: {"found": search.find(scope, find)}
    measured = zip(parts, each_scope(measure, store, list(parts.values()), top), strict=True)
    return {"captures": [{"capture": capture, "title": store.title(capture)} | facts for capture, facts in measured]}


def list_captures(store: Store, selection: Selection) -> list[Block]:
    """A row for each capture."""
    with opened(store, selection, 1) as scope:
        return listing.show(listing.measure(scope))


def _measure(scope: Scope) -> Facts:
    facts: Facts = {}
    with in_background(lambda: [scope.once(section.measure) for section in _BESIDE_THE_REPLAY]):
        for section in SECTIONS:
            measured = scope.once(section.measure)
            facts |= (measured or {}) if section.key is None else {section.key: measured}
    return facts


def brief(capture: Facts) -> Iterator[tuple[str, list[Block]]]:
    """The title and the blocks of each section, for one screen."""
    if "found" in capture:
        yield "", search.show(capture["found"])
    shown: list[tuple[str, list[Block]]] = []
    for section in SECTIONS:
        facts = capture if section.key is None else capture.get(section.key)
        if facts is None or not (blocks := section.show(facts)):
            continue
        if section.is_postscript and shown:
            shown[-1][1].extend(blocks)
        else:
            shown.append((section.title, blocks))
    yield from shown


def detailed(scope: Scope) -> Iterator[tuple[str, list[Block]]]:
    """The same for the report."""
    for section in SECTIONS:
        if (facts := section.measure(scope)) is not None:
            yield section.title, section.detail(scope, facts) if section.detail else section.show(facts)
