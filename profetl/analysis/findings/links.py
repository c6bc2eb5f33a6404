"""Links that move data more slowly than others of their kind."""

from collections import Counter
from dataclasses import replace

import numpy as np

from profetl.analysis.blocks import Facts
from profetl.analysis.findings.finding import NotJudged
from profetl.analysis.findings.replayed import NOTABLE_SHARE, Judgements, finding, from_model, least_saving
from profetl.analysis.replay.collectives import NO_MATCH
from profetl.analysis.replay.model import Model
from profetl.analysis.replay.timeline import TRANSFER
from profetl.analysis.scope import Scope
from profetl.analysis.units import counted, listed, written
from profetl.columns.segments import greatest, sums
from profetl.limits import BULK_TRANSFER_BYTES

# A link's peers are of its type, and carry about as much of the same collective.
# The usual rate is the upper quartile, since one bad card slows most of the links of a small group.
_SLOW_LINKS = f"""
    SELECT * FROM (
        SELECT card, (hash(comm_group) >> 1)::BIGINT AS group, link, src_rank, dst_rank,
               sum(bytes) * 1e9 / sum(transit_ns) AS rate, quantile_disc(sum(bytes) * 1e9 / sum(transit_ns), 0.75)
                   OVER (PARTITION BY link, op_kind, round(log2(sum(bytes)) / 3)) AS usual
        FROM comm_links WHERE link <> 'LOCAL' AND transit_ns > 0
        GROUP BY card, comm_group, op_kind, link, src_rank, dst_rank, src_group_rank, dst_group_rank
        HAVING sum(bytes) >= {BULK_TRANSFER_BYTES}
    ) WHERE rate < 0.7 * usual ORDER BY rate / usual, card, src_rank, dst_rank"""


@from_model
def slow_links(model: Model) -> Judgements:
    scope, collectives = model.scope, model.collectives
    if not scope.has("comm_links", "link <> 'LOCAL' AND bytes > 0 AND transit_ns > 0"):
        if model.share_of_path(model.timeline.kind == TRANSFER) >= NOTABLE_SHARE:
            yield NotJudged("slow_link", "the input has no link's rate")
        return
    if not len(collectives.op) or not (links := scope.whole.once(_slow_links)):
        return
    position = {card["card"]: at for at, card in enumerate(scope.cards)}
    of_rank = {card["rank"]: at for at, card in enumerate(scope.cards) if card["rank"] is not None}
    loss: dict[tuple[int, int], float] = {}  # by card and group, at both ends of a link; the slowest comes first
    for link in links:
        for end in {position.get(link["card"]), of_rank.get(link["src_rank"]), of_rank.get(link["dst_rank"])}:
            if end is not None:
                loss.setdefault((end, link["group"]), 1 - link["rate"] / link["usual"])
    card = model.ops.card[collectives.op]
    lanes, lane = np.unique(np.stack([card, collectives.group]), axis=1, return_inverse=True)
    share = np.array([loss.get((at, group), 0) for at, group in lanes.T.tolist()])[lane.ravel()]

    # A collective is as slow as its slowest link. A send is slow only if both its ends are on one.
    count = len(card)
    match = np.where(collectives.match == NO_MATCH, count + np.arange(count), collectives.match)
    transfers = model.recorded.transfers - (collectives.absent_wait - collectives.waited)
    transit = greatest(collectives.transit, match, 2 * count)[match]
    moving = np.where(transit > 0, np.minimum(transit, transfers), transfers).clip(0)
    gain = greatest((moving * share).astype(np.int64), match, 2 * count)[match]
    gain[collectives.is_p2p & (sums(share == 0, match, 2 * count)[match] > 0)] = 0

    timeline, pieces = model.timeline, model.timeline.dur.copy()
    piece = np.flatnonzero(timeline.kind == TRANSFER)
    row = model.collective_of(timeline.op[piece])
    pieces[piece] -= (pieces[piece] * np.minimum(gain / np.maximum(transfers, 1), 1)[row]).astype(np.int64)
    saving = model.saving(replace(model.recorded, pieces=pieces, transfers=model.recorded.transfers - gain))
    if saving < least_saving(model, "slow_link"):
        return

    pairs = list(dict.fromkeys(frozenset((link["src_rank"], link["dst_rank"])) for link in links))
    on_links = Counter(rank for pair in pairs for rank in pair if rank is not None)
    ranks = sorted(rank for rank, times in on_links.items() if 2 * times > len(pairs))
    if len(ranks) > 1:
        ranks = [rank for rank in ranks if on_links[rank] == max(on_links.values())]
    message = f"{counted(len(pairs), 'link')} {'are' if len(pairs) > 1 else 'is'} slower than the rest"
    if len(ranks) == 1:
        message = f"The links of rank {ranks[0]} are slower than the rest"
    rates = [
        f"{link['link']}{_ends(link['src_rank'], link['dst_rank'])} moves {written(link['rate'], 'bytes/s')}"
        f" against {written(link['usual'], 'bytes/s')}"
        for link in links
    ]
    seen_on = sorted({position[link["card"]] for link in links if link["card"] in position})
    yield finding(
        model,
        "slow_link",
        saving,
        ranks=ranks or sorted(on_links),
        cards=np.array([at for at in seen_on if scope.cards[at]["rank"] in ranks] or seen_on),
        pieces=timeline.last_arrives[[gain.argmax()]],
        held_up_by="a slow link",
        message=message,
        evidence=f"{listed(rates, 2)}.",
        action="Check the port, cable and switch, and what other traffic shares them.",
    )


def _slow_links(scope: Scope) -> list[Facts]:
    return scope.rows(_SLOW_LINKS)


def _ends(source: int | None, target: int | None) -> str:
    return "" if source is None or target is None else f" from rank {source} to {target}"
