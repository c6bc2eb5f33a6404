"""Findings, ranked by the step time that they would save. A new source of them is one function, and one line here."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from profetl.analysis.findings import absent, computing, host, links
from profetl.analysis.findings.finding import Finding, NotJudged
from profetl.analysis.findings.fit import Fit, fit_of
from profetl.analysis.findings.merging import Said, merged
from profetl.analysis.findings.rules import Advised, advise, with_advice
from profetl.analysis.replay.model import Model, over_chunks
from profetl.analysis.scope import Scope

Source = Callable[[Scope], Iterable[Finding | NotJudged]]

SOURCES: tuple[Source, ...] = (
    absent.absent_ranks,
    computing.slow_cards,
    computing.heavy_stages,
    computing.uneven_work,
    links.slow_links,
    host.collections,
    host.slow_hosts,
    host.late_launches,
)


class Verdict(NamedTuple):
    findings: list[Finding]  # the greatest saving first
    not_judged: list[NotJudged]


class Judged(NamedTuple):
    """Of one chunk."""

    said: Said
    advised: Advised


def verdict(scope: Scope) -> Verdict:
    return scope.once(_replay)[0]


def fits(scope: Scope) -> list[Fit]:
    """Of each chunk, from the same pass as the verdict. There is none if no kernel or collective has a time."""
    return scope.once(_replay)[1]


def judge(model: Model) -> Judged:
    said = [item for source in SOURCES for item in source(model.scope)]
    is_host_bound = any(isinstance(item, Finding) and item.code == "host_bound" for item in said)
    return Judged(Said(model.extent, said), advise(model, is_host_bound=is_host_bound))


def verdict_of(chunks: Sequence[Judged]) -> Verdict:
    if not chunks:
        return Verdict([], [])
    said = merged([chunk.said for chunk in chunks])
    findings = with_advice([item for item in said if isinstance(item, Finding)], [chunk.advised for chunk in chunks])
    findings.sort(key=lambda item: -(item.saving_ns or 0))
    return Verdict(findings, [item for item in said if isinstance(item, NotJudged)])


def _replay(scope: Scope) -> tuple[Verdict, list[Fit]]:
    chunks = list(over_chunks(scope, lambda model: (judge(model), fit_of(model)), builds_ahead=True))
    return verdict_of([judged for judged, _ in chunks]), [fit for _, fit in chunks]
