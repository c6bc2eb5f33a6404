"""What the findings say of each card of one capture, as columns of `stragglers`."""

from typing import Any

import numpy as np

from profetl import limits
from profetl.analysis.findings import absent, computing, host, links
from profetl.analysis.findings.finding import Finding
from profetl.analysis.findings.replayed import called
from profetl.analysis.replay.collectives import NO_MATCH
from profetl.analysis.replay.model import Model, model_of
from profetl.analysis.scope import Scope, opened
from profetl.analysis.units import duration
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection

_CAUSES = {
    "compute": (computing.slow_cards, "it computes for longer"),
    "host": (host.slow_hosts, "it is idle for longer"),
    "link": (links.slow_links, "its transfers are slower"),
}
_WAITS = """
    SELECT card, coalesce(sum(waited_ns) FILTER (is_p2p IS NOT true), 0) AS waited_ns,
           count(*) FILTER (waited_ns = 0 AND lateness_ns > 0 AND is_p2p IS NOT true) AS times_last
    FROM collective_arrivals
    JOIN (SELECT card, id AS collective_id, is_p2p FROM collectives) USING (card, collective_id)
    GROUP BY card"""
_LONGEST_RUN = """
    SELECT max(start_ns + dur_ns) - min(start_ns) AS ns FROM collectives WHERE start_ns > 0
    GROUP BY card ORDER BY ns DESC LIMIT 1"""


def blame_cards(store: Store, capture: Selection, size: int, scratch: str | None) -> dict[int, dict[str, Any]]:
    """By card, for those with a matched collective. `size` is how many cards the job has."""
    with opened(store, capture, 1, scratch) as scope:
        scope.replayed_ops = limits.REPLAYED_OPS_WHILE_CONVERTING
        return blame(scope, size)


def blame(scope: Scope, size: int) -> dict[int, dict[str, Any]]:
    if not (model := model_of(scope)):
        return {}
    matched = np.unique(model.ops.card[model.collectives.op[model.collectives.match != NO_MATCH]]).tolist()
    reasons = {at: reason for at in matched if (reason := _why_not_judged(model, at))}
    judged = len(matched) - len(reasons)
    among = f" among the cards present ({judged} of {size})" if judged < size else ""
    blamed = _blamed(model, among)
    otherwise = f"no straggler{among}"
    if blamed:
        slowest = max(blamed, key=lambda at: blamed[at]["cost_ns"])
        otherwise = f"not a straggler; the slowest{among} is {called(model, [slowest])}"
    elif late := [said for said in absent.absent_ranks(scope) if isinstance(said, Finding)]:
        otherwise += f"; {late[0].message[0].lower()}{late[0].message[1:]}"
    cleared = {"is_straggler": False, "cost_ns": 0, "cost_ratio": 0.0, "verdict": otherwise}
    waits = {row.pop("card"): row for row in scope.rows(_WAITS)}
    verdicts = {}
    for at in matched:
        card = scope.cards[at]["card"]
        verdicts[card] = waits[card] | blamed.get(at, cleared)
        if at in reasons and at not in blamed:
            verdicts[card] = {"verdict": f"not judged: {reasons[at]}"}
    return verdicts


def _why_not_judged(model: Model, card: int) -> str | None:
    if model.is_stepless[card]:
        return "it has no steps, and the other cards have"
    if not model.peers.exist[card]:
        return "no other card of its stage is present"
    return None if model.has_comparison[card] else "no step's computing time is known for both it and a peer"


def _blamed(model: Model, among: str) -> dict[int, dict[str, Any]]:
    """Cards that are slow in one way share a cost: mending only some of them would gain nothing."""
    scope = model.scope
    position = {card["card"]: at for at, card in enumerate(scope.cards)}
    # What was replayed stands for the whole capture.
    whole_ns = model.step_ns * len(model.steps) if model.is_whole else scope.row(_LONGEST_RUN)["ns"]
    found = [
        (said, cause) for cause, (source, _) in _CAUSES.items() for said in source(scope) if isinstance(said, Finding)
    ]
    blamed = {}
    for finding, cause in sorted(found, key=lambda pair: pair[0].saving_ns or 0):  # the greatest cause wins
        share = finding.saving_ratio or 0
        cost = round(share * whole_ns)
        for at in map(position.__getitem__, finding.cards):
            verdict = (
                f"{called(model, [at])} is a straggler{among}: the others wait {duration(cost)} in all for it,"
                f" {share:.0%} of the step time, because {_CAUSES[cause][1]}"
            )
            blamed[at] = {
                "is_straggler": True,
                "cost_ns": cost,
                "cost_ratio": share,
                "cause": cause,
                "verdict": verdict,
            }
    return blamed
