"""What the chunks of a capture each found, as findings of the whole."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from profetl.analysis.findings.finding import Finding, NotJudged
from profetl.analysis.findings.replayed import LEAST_SAVING, LEAST_SAVINGS
from profetl.analysis.replay.model import Extent

_ROUGH = " The saving is rough, as a step had to be replayed in parts. With fewer --ranks it may fit whole."


class Said(NamedTuple):
    """Of one chunk."""

    extent: Extent
    items: Sequence[Finding | NotJudged]


def step_count(extents: Sequence[Extent]) -> int:
    return len({step for extent in extents for step in extent.steps})


def merged(chunks: Sequence[Said]) -> list[Finding | NotJudged]:
    """The causes that matter to the capture as a whole."""
    if len(chunks) == 1:
        return list(chunks[0].items)
    findings = (
        finding
        for finding in added_up(chunks)
        if (finding.saving_ratio or 0) >= LEAST_SAVINGS.get(finding.code, LEAST_SAVING)
    )
    return [*findings, *_mostly_not_judged(chunks)]


def added_up(chunks: Sequence[Said]) -> Iterator[Finding]:
    """Findings with one code and message are one. Its evidence and its moment are of the chunk that it costs most."""
    alike = defaultdict(list)
    for extent, items in chunks:
        for item in (item for item in items if isinstance(item, Finding)):
            alike[item.code, item.message].append((item, extent))
    extents = [chunk.extent for chunk in chunks]
    steps, total_ns = step_count(extents), sum(extent.total_ns for extent in extents)
    for cases in alike.values():
        saved = [(item.saving_ns or 0) * len(extent.steps) for item, extent in cases]
        worst, where = cases[saved.index(max(saved))]
        is_rough = worst.saving_ns is not None and any(extent.is_rough for _, extent in cases)
        yield replace(
            worst,
            ranks=sorted({rank for item, _ in cases for rank in item.ranks}),
            cards=list(dict.fromkeys([*worst.cards, *(card for item, _ in cases for card in item.cards)])),
            saving_ns=None if worst.saving_ns is None else sum(saved) // steps,
            saving_ratio=None if worst.saving_ns is None else sum(saved) / total_ns,
            evidence=f"{worst.evidence} Counts and sums are of {where.name}.{_ROUGH * is_rough}",
        )


def _mostly_not_judged(chunks: Sequence[Said]) -> Iterator[NotJudged]:
    """What holds for half of the time or more. One reason may come with other figures in each chunk."""
    alike = defaultdict(list)
    for extent, items in chunks:
        for item in (item for item in items if isinstance(item, NotJudged)):
            alike[item.code, re.split(r"\d", item.reason)[0]].append((extent.total_ns, item))
    total_ns = sum(chunk.extent.total_ns for chunk in chunks)
    for cases in alike.values():
        if 2 * sum(ns for ns, _ in cases) >= total_ns:
            yield max(cases, key=lambda case: case[0])[1]
