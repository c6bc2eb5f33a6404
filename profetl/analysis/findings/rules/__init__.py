"""Advice: known ways to lose time, each declared as a rule, with what mending it would save on the critical path.

`kernels`, `communication` and `host` hold the declarations. A `RowRule` chooses rows of a table that all its neighbours
share, and a `SpanRule` chooses spans of time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from profetl.analysis.findings.finding import Finding
from profetl.analysis.findings.rules import rows, spans
from profetl.analysis.findings.rules.collective_groups import collective_groups
from profetl.analysis.findings.rules.communication import COLLECTIVES
from profetl.analysis.findings.rules.host import HOST
from profetl.analysis.findings.rules.host_ops import busiest_ops
from profetl.analysis.findings.rules.kernel_groups import fusible_runs, kernel_groups
from profetl.analysis.findings.rules.kernels import KERNELS, RUNS
from profetl.analysis.findings.rules.rule import Advice, Rule
from profetl.analysis.replay.model import Model, model_of
from profetl.analysis.scope import Scope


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


def with_advice(scope: Scope, causes: list[Finding]) -> list[Finding]:
    """The replay's findings and the rules'. Advice that explains most of a finding is told within it, not again."""
    if not (model := model_of(scope)):
        return causes
    advice = [item for family in FAMILIES for item in family.apply(model)]
    advice = [item for item in advice if all(item.rule.yields_to != cause.code for cause in causes)]
    rest, findings = sorted(advice, key=lambda item: -item.path_ns), []
    last_of_host = next((cause for cause in reversed(causes) if cause.code == "host_bound"), None)
    for cause in causes:
        if reason := next((item for item in rest if _explains(item, cause)), None):
            rest.remove(reason)
            evidence = f"{cause.evidence} {reason.finding.message}. {reason.finding.evidence}"
            findings.append(replace(cause, evidence=evidence, action=reason.finding.action))
        elif cause is last_of_host:
            findings.append(replace(cause, evidence=cause.evidence + busiest_ops(model)))
        else:
            findings.append(cause)
    return findings + [item.finding for item in rest]


def _explains(item: Advice, cause: Finding) -> bool:
    if item.rule.explains != cause.code or not set(item.finding.cards) & set(cause.cards):
        return False
    return 2 * (item.finding.saving_ns or item.path_ns) >= (cause.saving_ns or 0)
