"""Findings, ranked by the step time that they would save. A new source of them is one function, and one line here."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from profetl.analysis.findings import absent, computing, host, links
from profetl.analysis.findings.finding import Finding, NotJudged
from profetl.analysis.findings.rules import with_advice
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


def verdict(scope: Scope) -> Verdict:
    return scope.once(_ask_sources)


def _ask_sources(scope: Scope) -> Verdict:
    said = [item for source in SOURCES for item in source(scope)] if scope.is_timeline else []
    findings = with_advice(scope, [item for item in said if isinstance(item, Finding)])
    findings.sort(key=lambda item: -(item.saving_ns or 0))
    return Verdict(findings, [item for item in said if isinstance(item, NotJudged)])
