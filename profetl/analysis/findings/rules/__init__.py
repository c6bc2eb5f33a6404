"""Advice: known ways to lose time, each declared as a rule, with what mending it would save on the critical path.

`kernels`, `communication` and `host` hold the declarations. A `RowRule` chooses rows of a table that all its neighbours
share, and a `SpanRule` chooses spans of time.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from profetl.analysis.findings.finding import Finding
from profetl.analysis.findings.merging import Said, added_up, step_count
from profetl.analysis.findings.rules import rows, spans
from profetl.analysis.findings.rules.collective_groups import collective_groups
from profetl.analysis.findings.rules.communication import COLLECTIVES
from profetl.analysis.findings.rules.host import HOST
from profetl.analysis.findings.rules.host_ops import busiest_ops
from profetl.analysis.findings.rules.kernel_groups import fusible_runs, kernel_groups
from profetl.analysis.findings.rules.kernels import KERNELS, RUNS
from profetl.analysis.findings.rules.rule import LEAST_UNESTIMATED, Advice, Rule
from profetl.analysis.replay.model import Extent, Model


class Family(NamedTuple):
    """Rules that share their scans."""

    rules: Sequence[Rule]
    apply: Callable[[Model], Iterator[Advice]]


FAMILIES = (
    Family(RUNS, partial(rows.apply, RUNS, fusible_runs)),
    Family(KERNELS, partial(rows.apply, KERNELS, kernel_groups)),
    Family(COLLECTIVES, partial(rows.apply, COLLECTIVES, collective_groups)),
    Family(HOST, partial(spans.apply, HOST)),
)
RULES = tuple(rule for family in FAMILIES for rule in family.rules)


class Advised(NamedTuple):
    """Of one chunk."""

    extent: Extent
    advice: list[Advice]
    busiest_ops: str


def advise(model: Model, *, is_host_bound: bool) -> Advised:
    advice = [item for family in FAMILIES for item in family.apply(model)]
    return Advised(model.extent, advice, busiest_ops(model) if is_host_bound else "")


def with_advice(causes: list[Finding], chunks: Sequence[Advised]) -> list[Finding]:
    """The replay's findings and the rules'. Advice that explains most of a finding is told within it, not again."""
    advice = chunks[0].advice if len(chunks) == 1 else list(_merged(chunks))
    advice = [item for item in advice if all(item.rule.yields_to != cause.code for cause in causes)]
    rest, findings = sorted(advice, key=lambda item: -item.path_ns), []
    last_of_host = next((cause for cause in reversed(causes) if cause.code == "host_bound"), None)
    busiest = next((chunk.busiest_ops for chunk in chunks if chunk.busiest_ops), "")
    for cause in causes:
        if reason := next((item for item in rest if _explains(item, cause)), None):
            rest.remove(reason)
            evidence = f"{cause.evidence} {reason.finding.message}. {reason.finding.evidence}"
            findings.append(replace(cause, evidence=evidence, action=reason.finding.action))
        elif cause is last_of_host:
            findings.append(replace(cause, evidence=cause.evidence + busiest))
        else:
            findings.append(cause)
    return findings + [item.finding for item in rest]


def _merged(chunks: Sequence[Advised]) -> Iterator[Advice]:
    """What is still worth saying of the capture as a whole."""
    steps, total_ns = step_count([chunk.extent for chunk in chunks]), sum(chunk.extent.total_ns for chunk in chunks)
    rules, path_ns = {}, Counter[tuple[str, str]]()
    for extent, advice, _ in chunks:
        for rule, finding, ns in advice:
            rules[finding.code, finding.message] = rule
            path_ns[finding.code, finding.message] += ns * len(extent.steps)
    for finding in added_up([Said(chunk.extent, [item.finding for item in chunk.advice]) for chunk in chunks]):
        rule, ns = rules[finding.code, finding.message], path_ns[finding.code, finding.message]
        if ns >= LEAST_UNESTIMATED * total_ns if finding.saving_ratio is None else finding.saving_ratio >= rule.least:
            yield Advice(rule, finding, ns // steps)


def _explains(item: Advice, cause: Finding) -> bool:
    if item.rule.explains != cause.code or not set(item.finding.cards) & set(cause.cards):
        return False
    return 2 * (item.finding.saving_ns or item.path_ns) >= (cause.saving_ns or 0)
