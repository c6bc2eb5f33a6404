"""The ops that are collectives: their matches on other cards, and how long each waited for whom."""

from dataclasses import dataclass

import numpy as np

from profetl.analysis.replay.ops import TIMED, Ops, Rows, card_ids, columns
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, Mask
from profetl.columns.joins import gather, lookup
from profetl.columns.segments import least

NO_MATCH = -1

_COLLECTIVES = """
    SELECT card, o.id, a.match, a.waited_ns AS waited, a.last_card, a.last_rank,
           nullif(o.transit_ns, 0) AS transit, o.bytes,
           (hash(o.comm_group) >> 1)::BIGINT AS group, (hash(o.op_type) >> 1)::BIGINT AS op_type,
           coalesce(o.is_p2p, false)::BIGINT AS is_p2p
    FROM (SELECT * FROM collectives WHERE {timed}) AS o
    LEFT JOIN (SELECT *, collective_id AS id FROM collective_arrivals) AS a USING (card, id)"""

# The peer that came last to each collective, where the input lacks it, and how long the one before it took.
_ABSENT = """
    SELECT card, collective_id AS id, waited_ns AS absent_wait, runner_up AS runner_up_wait,
           CASE WHEN topology = 'mesh' THEN peer_rank END AS absent_rank
    FROM (
        SELECT *, row_number() OVER latest AS place, coalesce(lead(waited_ns) OVER latest, 0) AS runner_up
        FROM peer_arrivals
        WINDOW latest AS (PARTITION BY card, collective_id ORDER BY waited_ns DESC, peer_group_rank)
    ) WHERE place = 1 AND peer_card ISNULL AND waited_ns > 0"""

# At profiler level 0 no task names a peer. A collective has still waited if it stood until its first copies began, for
# longer than the slowest network would have taken to bring its data.
_STOOD = """
    SELECT card, id, max(began) AS absent_wait, 0 AS runner_up_wait, NULL::BIGINT AS absent_rank
    FROM (
        SELECT card, o.id, o.bytes, t.start_ns - o.start_ns AS began,
               coalesce(max(t.start_ns + t.dur_ns - o.start_ns) OVER earlier, 0) AS copied_until
        FROM (SELECT card, start_ns, dur_ns FROM tasks WHERE task_type = 'SDMA') AS t
        ASOF JOIN (SELECT card, id, bytes, start_ns, dur_ns FROM collectives WHERE {timed}) AS o
            USING (card, start_ns)
        WHERE t.start_ns < o.start_ns + o.dur_ns
        WINDOW earlier AS (PARTITION BY card, o.id ORDER BY t.start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) WHERE began > 10 * copied_until AND began > 100000 + bytes / 4 GROUP BY card, id"""


@dataclass(frozen=True)
class Collectives(Rows):
    """The ops that are collectives, in the same order. The waits count from the op's start."""

    op: Ints
    match: Ints  # from 0; NO_MATCH if no other selected card has it
    waited: Ints  # until the last card of the match came
    absent_wait: Ints  # until a rank that the input lacks came; `waited` if none came later
    runner_up_wait: Ints  # what the wait would be without that rank
    absent_rank: Ints  # UNKNOWN in a ring, where a neighbour may only pass a delay on
    transit: Ints
    bytes: Ints
    group: Ints  # a hash
    op_type: Ints  # a hash
    is_p2p: Mask


def read_collectives(scope: Scope, ops: Ops) -> Collectives:
    op = np.flatnonzero(ops.is_collective)

    def joined(sql: str) -> dict[str, Ints]:
        found = columns(scope, sql.format(timed=TIMED))
        room = int(max(ops.id.max(), found["id"].max(initial=0))) + 1
        row = lookup(ops.card[op] * room + ops.id[op], found.pop("card") * room + found.pop("id"))
        return {name: gather(values, row) for name, values in found.items()}

    own = joined(_COLLECTIVES)
    match, waited = _among_selected(own["match"], own["waited"])
    if names_peers(scope):
        absent = joined(_ABSENT)
    elif not len(op) or is_whole_job(scope):
        absent = {name: np.full(len(op), -1) for name in ("absent_wait", "runner_up_wait", "absent_rank")}
    else:
        absent = joined(_STOOD)
        # What the cards present explain, or may explain, is no wait for another.
        is_explained = (absent["absent_wait"] < waited + 100_000) | ((match == NO_MATCH) & (len(scope.cards) > 1))
        absent["absent_wait"][is_explained] = 0
    # A card that came last and is not selected is absent too.
    is_unselected = ~np.isin(own["last_card"], card_ids(scope))
    is_unselected &= own["waited"] > np.maximum(waited, absent["absent_wait"])
    absent["runner_up_wait"][is_unselected] = absent["absent_wait"][is_unselected]
    absent["absent_wait"][is_unselected] = own["waited"][is_unselected]
    absent["absent_rank"][is_unselected] = own["last_rank"][is_unselected]
    absent_wait = np.maximum(np.minimum(absent["absent_wait"], ops.dur[op]), waited)
    return Collectives(
        op,
        match,
        waited,
        absent_wait,
        np.clip(absent["runner_up_wait"], waited, absent_wait),
        absent["absent_rank"],
        own["transit"],
        own["bytes"],
        own["group"],
        own["op_type"],
        own["is_p2p"] > 0,
    )


def names_peers(scope: Scope) -> bool:
    """Whether the tasks of collectives say whom they wait for, as from profiler level 1 on."""
    return scope.has("comm_tasks", "dst_group_rank NOTNULL")


def is_whole_job(scope: Scope) -> bool:
    return scope.whole.once(_has_all_cards)


def _has_all_cards(scope: Scope) -> bool:
    expected = scope.row("SELECT cards_expected FROM captures").get("cards_expected")
    return expected is not None and expected <= len(scope.cards)


def _among_selected(match: Ints, waited: Ints) -> tuple[Ints, Ints]:
    """Matches and waits among the selected cards alone."""
    match = np.where(np.bincount(match + 1)[match + 1] > 1, match, NO_MATCH)
    is_matched = match != NO_MATCH
    match[is_matched] = (np.bincount(match[is_matched]) > 0).cumsum()[match[is_matched]] - 1
    return match, np.where(is_matched, waited - least(waited, match + 1, len(match) + 1)[match + 1], 0)
