"""What the findings say of each card of one capture, as columns of `stragglers`."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from profetl.analysis.blocks import Facts
from profetl.analysis.findings import absent, computing, host, links
from profetl.analysis.findings.finding import Finding
from profetl.analysis.findings.merging import Said, merged, step_count
from profetl.analysis.replay.collectives import NO_MATCH
from profetl.analysis.replay.model import Model, over_chunks
from profetl.analysis.scope import Scope, opened
from profetl.analysis.units import duration
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection

_SOURCES = (computing.slow_cards, host.slow_hosts, links.slow_links, absent.absent_ranks)
_CAUSES = {  # by the finding's code
    "slow_card": ("compute", "it computes for longer"),
    "host_bound": ("host", "it is idle for longer"),
    "slow_link": ("link", "its transfers are slower"),
}
_WAITS = """
    SELECT card, coalesce(sum(waited_ns) FILTER (is_p2p IS NOT true), 0) AS waited_ns,
           count(*) FILTER (waited_ns = 0 AND lateness_ns > 0 AND is_p2p IS NOT true) AS times_last
    FROM collective_arrivals
    JOIN (SELECT card, id AS collective_id, is_p2p FROM collectives) USING (card, collective_id)
    GROUP BY card"""


class _Seen(NamedTuple):
    """In one chunk."""

    said: Said
    reasons: dict[int, str | None]  # by card with a matched collective: why it is not judged
    waits: list[Facts]


def blame_cards(store: Store, capture: Selection, size: int, scratch: str | None) -> dict[int, dict[str, Any]]:
    """By card, for those with a matched collective. `size` is how many cards the job has."""
    with opened(store, capture, 1, scratch) as scope:
        return blame(scope, size)


def blame(scope: Scope, size: int) -> dict[int, dict[str, Any]]:
    if not (chunks := list(over_chunks(scope, _look))):
        return {}
    reasons: dict[int, str | None] = {}
    waits: dict[int, Counter[str]] = defaultdict(Counter)
    for chunk in chunks:
        reasons |= {card: why for card, why in chunk.reasons.items() if reasons.get(card, True)}  # judged once will do
        for row in chunk.waits:
            waits[row.pop("card")].update(row)
    judged = sum(not reason for reason in reasons.values())
    among = f" among the cards present ({judged} of {size})" if judged < size else ""
    findings = [item for item in merged([chunk.said for chunk in chunks]) if isinstance(item, Finding)]
    extents = [chunk.said.extent for chunk in chunks]
    total_ns = sum(extent.total_ns for extent in extents)
    blamed = _blamed(scope, findings, total_ns - total_ns % step_count(extents), among)
    otherwise = f"no straggler{among}"
    if blamed:
        slowest = max(blamed, key=lambda card: blamed[card]["cost_ns"])
        otherwise = f"not a straggler; the slowest{among} is {scope.called(slowest)}"
    elif findings:  # of absent ranks
        otherwise += f"; {findings[0].message[0].lower()}{findings[0].message[1:]}"
    cleared = {"is_straggler": False, "cost_ns": 0, "cost_ratio": 0.0, "verdict": otherwise}
    return {
        card: {"verdict": f"not judged: {reason}"}
        if reason and card not in blamed
        else dict(waits[card]) | blamed.get(card, cleared)
        for card, reason in reasons.items()
    }


def _look(model: Model) -> _Seen:
    scope = model.scope
    matched = np.flatnonzero(np.bincount(model.ops.card[model.collectives.op[model.collectives.match != NO_MATCH]]))
    reasons = {scope.cards[at]["card"]: _why_not_judged(model, at) for at in matched.tolist()}
    return _Seen(Said(model.extent, [item for ask in _SOURCES for item in ask(scope)]), reasons, scope.rows(_WAITS))


def _why_not_judged(model: Model, card: int) -> str | None:
    if model.is_stepless[card]:
        return "it has no steps, and the other cards have"
    if not model.peers.exist[card]:
        return "no other card of its stage is present"
    return None if model.has_comparison[card] else "no step's computing time is known for both it and a peer"


def _blamed(scope: Scope, findings: list[Finding], whole_ns: int, among: str) -> dict[int, dict[str, Any]]:
    """Cards that are slow in one way share a cost: mending only some of them would gain nothing."""
    blamed = {}
    for finding in sorted(findings, key=lambda finding: finding.saving_ns or 0):  # the greatest cause wins
        if finding.code not in _CAUSES:
            continue
        share, (cause, because) = finding.saving_ratio or 0, _CAUSES[finding.code]
        cost = round(share * whole_ns)
        for card in finding.cards:
            verdict = (
                f"{scope.called(card)} is a straggler{among}: the others wait {duration(cost)} in all for it,"
                f" {share:.0%} of the step time, because {because}"
            )
            blamed[card] = {
                "is_straggler": True,
                "cost_ns": cost,
                "cost_ratio": share,
                "cause": cause,
                "verdict": verdict,
            }
    return blamed
