"""The cards that do the same work, and which of them stand out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from profetl.analysis.replay.collectives import Collectives
from profetl.analysis.replay.ops import Ops, columns
from profetl.analysis.scope import Scope
from profetl.columns.arrays import Ints, Mask
from profetl.columns.graphs import components
from profetl.columns.joins import combined_key
from profetl.columns.segments import edges, medians, sums

_LEAST_EXCESS = 0.05  # of what the peers take
_LEAST_SHARE = 0.01  # of the step
_LEAST_STANDARD_ERRORS = 5
_DEVIATION_PER_MAD, _DEVIATION_PER_Q80 = 1.48, 0.78  # of the distances from the middle, in a normal distribution


@dataclass(frozen=True)
class Peers:
    """Each attribute has one value per card."""

    of: Ints  # equal for peers
    stage: Ints  # its place in the pipeline, or -1 if no file says
    in_pipeline: Mask

    @cached_property
    def exist(self) -> Mask:
        has_peers: Mask = np.bincount(self.of)[self.of] > 1
        return has_peers


def find_peers(scope: Scope, ops: Ops, collectives: Collectives, job: Ints) -> Peers:
    """Peers share groups within one pipeline stage. Stages wait for each other by design."""
    cards = len(job)
    stated = columns(
        scope,
        """SELECT card, (hash(comm_group) >> 1)::BIGINT AS group, CASE WHEN kind = 'pp' THEN group_rank END AS stage,
                  coalesce(kind LIKE '%cp%', false)::BIGINT AS is_context
           FROM comm_groups WHERE size > 1""",
    )
    stage = np.full(cards, -1)
    np.maximum.at(stage, stated["card"], stated["stage"])

    # A lane is one card's sends, or its other collectives, in one group.
    hashes, group = np.unique(collectives.group, return_inverse=True)
    lanes = np.unique((group * cards + ops.card[collectives.op]) * 2 + collectives.is_p2p)
    (group, card), is_p2p, groups = np.divmod(lanes // 2, cards), lanes % 2 > 0, len(hashes)
    may_be_staged = np.array([row["pp_size"] != 1 for row in scope.cards])
    is_pipe = is_p2p & may_be_staged[card] & ~np.isin(hashes[group], stated["group"][stated["is_context"] > 0])
    member_group, member = np.divmod(np.unique(lanes // 2), cards)
    size = np.bincount(member_group, minlength=groups)
    # Sends in the group of all cards do not say who is in one pipeline.
    joins = is_pipe & (size[group] < cards)
    pipeline = components(cards + groups, card[joins], cards + group[joins])[member]
    pipelines_in = np.bincount(np.unique(member_group * cards + pipeline) // cards, minlength=groups)
    within_stage = (pipelines_in == size)[group] & ~np.isin(group, group[is_pipe])
    linked = components(cards + groups, card[within_stage], cards + group[within_stage])[:cards]
    in_pipeline = (stage >= 0) | (sums(is_pipe, card, cards) > 0)
    return Peers(combined_key(job, stage, np.where(stage >= 0, 0, linked)), stage, in_pipeline)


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


@dataclass(frozen=True)
class Comparison:
    """Each attribute has one value per row of the grid, and is a step's."""

    usual: Ints  # what its peers take
    excess: Ints  # by how much it takes longer
    stands_out: Mask


def compare(grid: Ints, is_comparable: Mask, peers: Ints, step_ns: int) -> Comparison:
    """A row stands out if it exceeds its peers by far more than chance would, given how the steps vary."""
    row, step = np.nonzero(is_comparable)
    among = peers[row] * grid.shape[1] + step
    has_peers = np.bincount(among)[among] > 1
    row, step, among = row[has_peers], step[has_peers], among[has_peers]
    rows, over = len(grid), over_peers(grid[row, step], among)
    steps = np.bincount(row, minlength=rows)
    excess, usual = medians(over, row, rows), medians(grid[row, step] - over, row, rows)
    if freedom := len(row) - np.count_nonzero(steps):
        # From a quantile, as a lost record makes one step an outlier.
        deviation = _DEVIATION_PER_Q80 * np.quantile(np.abs(over - excess[row]), 0.8) * np.sqrt(len(row) / freedom)
    else:  # with one step, only the spread among many peers shows what is chance
        deviation = _DEVIATION_PER_MAD * np.median(np.abs(over)) if np.bincount(among, minlength=1).max() > 4 else 0
    chance = _LEAST_STANDARD_ERRORS * deviation / np.sqrt(np.maximum(steps, 1))
    stands_out = excess > np.maximum(chance, np.maximum(_LEAST_EXCESS * usual, _LEAST_SHARE * step_ns))
    return Comparison(usual, excess, stands_out)
