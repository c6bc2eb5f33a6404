"""The verdict on each card, as the `stragglers` table."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from profetl import schema
from profetl.align.captures import Card
from profetl.align.offsets import called
from profetl.align.waiting import Waiting

_CAUSES = {"compute": "it computes for longer", "host": "its host leaves it idle", "link": "its transfers are slower"}


def stragglers_table(cards: list[Card], waiting: Waiting, expected: dict[str | None, int | None]) -> pa.Table:
    """A verdict on every card of a capture that has several, or should have."""
    captures = defaultdict(list)
    for at, card in enumerate(cards):
        if card["subject"] == "job" and not card["is_host_only"]:
            captures[card["capture"]].append(at)
    rows = []
    for capture, members in captures.items():
        if (size := max(expected[capture] or 0, len(members))) < 2:
            continue
        judged = int(waiting.is_judged[members].sum())
        scope = f" among the cards present ({judged} of {size})" if judged < size else ""
        slowest = max(members, key=lambda at: (waiting.is_straggler[at], waiting.cost[at]))
        otherwise = f"not a straggler; the slowest{scope} is {called(cards[slowest])}"
        otherwise = otherwise if waiting.is_straggler[slowest] else f"no straggler{scope}"
        for at in members:
            rows.append({"card": cards[at]["card"], "rank": cards[at]["rank"]})
            rows[-1] |= _verdict(waiting, at, called(cards[at]), scope, otherwise)
    return pa.Table.from_pylist(rows, schema.table("stragglers").arrow)


def _verdict(waiting: Waiting, at: int, name: str, scope: str, otherwise: str) -> dict[str, Any]:
    if not waiting.is_judged[at]:
        lacking = "no other card of its stage is present" if waiting.matched[at] else "it has no matched collective"
        if waiting.matched[at] and not waiting.has_steps[at] and waiting.has_steps.any():
            lacking = "it has no steps, and the other cards have"
        return {"verdict": f"not judged: {lacking}"}
    row = {"waited_ns": int(waiting.waited[at]), "times_last": int(waiting.times_last[at])}
    if not waiting.is_straggler[at]:
        return row | {"is_straggler": False, "cost_ns": 0, "cost_ratio": 0.0, "verdict": otherwise}
    cost, cause = int(waiting.cost[at]), waiting.cause(at)
    share = cost / int(waiting.step_time[at])
    verdict = f"{name} is a straggler{scope}: the others wait {cost / 1e6:,.1f} ms for it, {share:.0%} of the step time"
    verdict += f", because {_CAUSES[cause]}" if cause else ""
    return row | {"is_straggler": True, "cost_ns": cost, "cost_ratio": share, "cause": cause, "verdict": verdict}
