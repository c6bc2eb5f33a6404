"""Match two lanes whose n-th ops are not the same collective: one started later, lost ops, or has other peers too.

The clocks may be any distance apart, so only the spacing of the ends can tell. A few ops of our lane are probes, and
every op of theirs is tried as a probe's partner. The right one makes the ops around the probe end together as well.

    our ends     1010  1050  1060  1130          the probe is 1130, which follows the longest pause
    their ends      0    10    50    60  130     they began to record one op earlier

    partner   offset   our ends on their clock   that fit
    60        1070     -60  -20  -10   60        1
    130       1000      10   50   60  130        4

The best few candidates are then followed over the whole lanes. If none holds, or several different ones do, the search
refuses: no offset is better than a wrong one.
"""

from dataclasses import dataclass

import numpy as np

from profetl.align.drift import fit
from profetl.align.ops import P2P, Ops
from profetl.columns.arrays import Floats, Ints
from profetl.columns.keys import pair
from profetl.columns.segments import nearest

_PROBES = 6
_WINDOW = 24  # ops around a probe that vote
_FINALISTS = 6  # candidates that are followed over the whole lanes
_LIKELY_DRIFT = 30e-6
_EXACT_NS = 2_000  # closer than this is no better
_BLOCK = 4096  # candidates weighed at once


@dataclass(frozen=True)
class Anchors:
    """Ops that are the same collective, in two lanes."""

    ours: Ints
    theirs: Ints
    score: float  # the sum of `_scores`
    chances: int  # ops that ran while both lanes were recorded

    @property
    def quality(self) -> float:
        return self.score / self.chances


def search(ops: Ops, lane: int, partner: int) -> Anchors | str:
    """The anchors, or why there are none."""
    ours, theirs = (np.arange(ops.lane_edges[at], ops.lane_edges[at + 1]) for at in (lane, partner))
    is_p2p = ops.style[ours[0]] == P2P
    # A middle stage of a pipeline spends half of its sends and receives on its other neighbour.
    least_share = 0.3 if is_p2p else 0.6
    found: list[Anchors] = []
    for probe, candidate in _finalists(ops, ours, theirs):
        if not any(((known.ours == probe) & (known.theirs == candidate)).any() for known in found):
            found.append(_follow(ops, ours, theirs, probe, candidate))
    shorter = min(len(ours), len(theirs))
    same_range = all(ops.seq[ours[edge]] == ops.seq[theirs[edge]] >= 0 for edge in (0, -1))

    def is_numbered_alike(anchors: Anchors) -> bool:
        return same_range and bool((ops.seq[anchors.ours] == ops.seq[anchors.theirs]).all())

    def is_supported(anchors: Anchors) -> bool:
        fewest = 4 if is_p2p else 3
        if is_numbered_alike(anchors):  # the numbers are evidence of their own
            fewest = 2
        return len(anchors.ours) >= max(fewest, least_share * anchors.chances, shorter / 5)

    if not (found := sorted(filter(is_supported, found), key=lambda anchors: -anchors.score)):
        return "no pairing makes their ends agree"
    contenders = _contenders(found)
    if len(contenders) == 1:
        return contenders[0]
    numbered = list(filter(is_numbered_alike, contenders))
    return numbered[0] if numbered else "they repeat so evenly that several pairings fit"


def _contenders(found: list[Anchors]) -> list[Anchors]:
    """The best pairing, and the different ones that are nearly as good. `found` is sorted by falling score."""
    best = max((anchors for anchors in found if anchors.score >= found[0].score / 2), key=lambda a: a.quality)
    contenders = [
        anchors
        for anchors in found
        if anchors.score >= 0.75 * best.score and anchors.quality >= 0.85 * best.quality
        if anchors is best or not _overlap(anchors, best)
    ]
    # In an even rhythm, a wrong pairing shows only in the few ops that it leaves without a partner.
    fullest = max(len(anchors.ours) / anchors.chances for anchors in contenders)
    return [anchors for anchors in contenders if len(anchors.ours) + 1.5 > fullest * anchors.chances]


def _overlap(one: Anchors, other: Anchors) -> bool:
    """Whether the two are much the same pairing."""
    shared = np.isin(pair(one.ours, one.theirs), pair(other.ours, other.theirs))
    return bool(shared.sum() * 2 > min(len(one.ours), len(other.ours)))


def _finalists(ops: Ops, ours: Ints, theirs: Ints) -> list[tuple[int, int]]:
    """The pairs that their neighbours support best, and the two that the order suggests."""
    pairs, scores = [], []
    pause = np.diff(ops.end[ours], prepend=ops.end[ours[0]])
    for stretch in np.array_split(np.arange(len(ours)), min(_PROBES, len(ours))):
        at = stretch[pause[stretch].argmax()]  # the op that is hardest to mistake for its neighbours
        probe, window = ours[at], ours[max(at - _WINDOW // 2, 0) : at + _WINDOW // 2 + 1]
        since = ops.end[window] - ops.end[probe]
        alike = theirs[ops.alike(probe, theirs)]
        for candidates in np.array_split(alike, len(alike) // _BLOCK + 1):
            expected = ops.end[candidates, None] + since  # a row per candidate, a column per op of the window
            found = theirs[nearest(expected, ops.end[theirs])]
            scores.append(_scores(ops, window, found, ops.end[found] - expected, since).sum(axis=1))
            pairs.append(np.column_stack([np.full(len(candidates), probe), candidates]))
    votes = np.concatenate(scores)
    order = np.argsort(-votes, kind="stable")[: _FINALISTS * _PROBES]
    best = np.concatenate(pairs)[order[votes[order] >= votes.max(initial=0) / 2]]
    # Several probes find the same offset. One of each will do.
    offsets = ops.end[best[:, 0]] - ops.end[best[:, 1]]
    is_repeat = np.tril(np.abs(offsets[:, None] - offsets) < 10 * _EXACT_NS, -1).any(axis=1)
    chosen = [*best[~is_repeat][:_FINALISTS].tolist(), (ours[0], theirs[0]), (ours[-1], theirs[-1])]
    return [(int(probe), int(candidate)) for probe, candidate in chosen]


def _scores(ops: Ops, ours: Ints, theirs: Ints, miss: Ints, since: Ints | int) -> Floats:
    """0 for ends too far apart, else more the closer they are. Drift may have added to `miss` for the time `since`."""
    allowed = ops.tolerance(ours, theirs) + _LIKELY_DRIFT * np.abs(since)
    closeness = 1 + np.log(np.maximum(100_000 / np.maximum(np.abs(miss), _EXACT_NS), 1))
    return np.where(ops.alike(ours, theirs) & (np.abs(miss) <= allowed), closeness, 0)


def _follow(ops: Ops, ours: Ints, theirs: Ints, probe: int, candidate: int) -> Anchors:
    """Pair by time, outwards from the probe, and learn the drift on the way.

    Each pass fits a line to the anchors within `reach` ops of the probe, and predicts eight times as far with it. The
    last pass pairs all ops by the settled line, with no more allowance for drift.
    """
    our_end, their_end = ops.end[ours], ops.end[theirs]
    time, value, slope = ops.end[probe], ops.end[probe] - ops.end[candidate], 0.0  # the line, as in `DriftFit`
    reach, is_settled = _WINDOW, False
    while True:
        expected = our_end - value - (slope * (our_end - time)).astype(np.int64)
        found = theirs[nearest(expected, their_end)]
        miss = ops.end[found] - expected
        scores = _scores(ops, ours, found, miss, since=0 if is_settled else our_end - time)
        kept = np.flatnonzero((scores > 0) & (np.abs(ours - probe) <= reach))
        kept = kept[np.argsort(np.abs(miss[kept]), kind="stable")]
        kept = np.sort(kept[np.unique(found[kept], return_index=True)[1]])  # the closest of those with one partner
        if is_settled or len(kept) < 2:
            break
        line = fit(our_end[kept], our_end[kept] - ops.end[found[kept]], np.array([len(kept)]))
        time, value, slope = line.time[0], line.value[0], line.slope[0]
        is_settled, reach = reach >= len(ours), reach * 8
    chances = min(_within(expected, their_end), _within(their_end, expected))
    return Anchors(ours[kept], found[kept], float(scores[kept].sum()), max(chances, len(kept), 1))


def _within(times: Ints, span: Ints) -> int:
    return int(((times >= span[0]) & (times <= span[-1])).sum())
