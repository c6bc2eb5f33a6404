"""The cards that do the same work, and so can be compared."""

import numpy as np

from profetl.align.captures import Card
from profetl.align.groups import Groups
from profetl.align.ops import P2P, Ops
from profetl.columns.arrays import Ints
from profetl.columns.graphs import components
from profetl.columns.joins import combined_key
from profetl.columns.segments import edges


def find_peers(cards: list[Card], ops: Ops, match_group: Ints, groups: Groups) -> Ints:
    """Equal for cards that share groups within one pipeline stage. Stages wait for each other by design."""
    lanes = ops.lane_first[match_group >= 0]
    card, count = ops.card[lanes], len(cards)
    capture = np.unique([row["capture"] for row in cards], return_inverse=True)[1]
    group = combined_key(capture[card], ops.group[lanes])
    stage, is_pipe = np.full(count, -1), np.zeros(len(lanes), np.bool_)
    for lane in np.flatnonzero(ops.style[lanes] == P2P).tolist():
        at = int(card[lane])
        known = groups.find(at, ops.group_names[ops.group[lanes[lane]]])
        is_pipe[lane] = cards[at]["pp_size"] != 1 and not (known and "cp" in (known.kind or ""))
        if known and known.kind == "pp" and (place := known.places.get(at)) is not None:
            stage[at] = place
    members = np.unique(group * count + card)
    size = np.bincount(members // count, minlength=len(lanes))
    # Sends in the group of all cards do not say who is in one pipeline.
    joins = is_pipe & (size[group] < np.bincount(capture)[capture[card]])
    pipeline = components(count + len(lanes), card[joins], count + group[joins])[members % count]
    pipelines_in = np.bincount(np.unique(members // count * count + pipeline) // count, minlength=len(lanes))
    within_stage = (pipelines_in == size)[group] & ~np.isin(group, group[is_pipe])
    return combined_key(components(count + len(lanes), card[within_stage], count + group[within_stage])[:count], stage)


def over_peers(values: Ints, peers: Ints) -> Ints:
    """Each value less the median of the others with the same `peers`; of two middle ones, the lower. 0 if alone."""
    order = np.lexsort((values, peers))
    bounds = edges(peers[order])
    first, size = np.repeat(bounds[:-1], np.diff(bounds)), np.repeat(np.diff(bounds), np.diff(bounds))
    middle = first + np.maximum(size - 2, 0) // 2
    middle += (np.arange(len(order)) <= middle) & (size > 1)  # step over the value itself
    excess = np.empty_like(values)
    excess[order] = values[order] - values[order][middle]
    return excess
