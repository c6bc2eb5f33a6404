"""Sends and their receives."""

from collections import defaultdict

import numpy as np
import pytest

from fixtures.generator.cluster import Cluster, Pipeline, as_tables, write_dataset
from profetl.ascend.sends import BATCH, RECEIVE, SEND, Sends, pair_sends
from tests.align.support import Aligned


def paired(members, *ops, is_pipeline=True):
    """Each op is a card, a direction, a start and an end in microseconds. Returns the transfers, and all results."""
    card, direction, start, end = np.array(ops).T
    none = np.zeros(len(ops), np.int64)
    stage = card if is_pipeline else none - 1
    result = pair_sends(Sends(none, none + members, card, stage, direction, none - 1, start * 1000, end * 1000, none))
    leaders = dict.fromkeys(result.leader[result.leader >= 0].tolist())
    return [np.flatnonzero(result.leader == leader).tolist() for leader in leaders], result


def test_transfers_that_end_at_once_are_told_apart_by_their_stages():
    pairs, result = paired(4, *((stage, BATCH, 0, end) for stage, end in enumerate((100, 127, 128, 155))))
    assert pairs == [[0, 1], [2, 3]]
    assert not result.is_doubtful.any()


def test_stages_that_are_no_neighbours_do_not_pair():
    assert paired(4, (0, SEND, 0, 100), (2, RECEIVE, 0, 101))[0] == []
    assert paired(4, (3, SEND, 0, 100), (0, RECEIVE, 0, 101))[0] == [[0, 1]]  # as an interleaved schedule does


def test_two_sends_do_not_pair():
    assert paired(4, (0, SEND, 0, 100), (1, SEND, 0, 101))[0] == []


def test_a_choice_among_equals_is_doubtful():
    ops = [(0, SEND, 0, 100), (1, SEND, 0, 110), (2, RECEIVE, 0, 101), (3, RECEIVE, 0, 112)]
    pairs, result = paired(4, *ops, is_pipeline=False)
    assert pairs == [[0, 2], [1, 3]]
    assert result.is_doubtful.all()


def test_a_batch_serves_two_peers():
    assert paired(4, (0, SEND, 0, 100), (1, BATCH, 0, 120), (2, RECEIVE, 0, 130))[0] == [[0, 1, 2]]


def test_in_a_group_of_two_the_order_decides():
    ops = [(0, SEND, 0, 1000), (0, SEND, 2000, 3000), (1, RECEIVE, 500, 1020), (1, RECEIVE, 2500, 3900)]
    pairs, result = paired(2, *ops)
    assert pairs == [[0, 2], [1, 3]]
    assert result.by_order_alone.tolist() == [False, True, False, True]


def test_the_order_is_not_trusted_when_the_cards_recorded_different_transfers():
    ops = [(0, SEND, 0, 1000), (0, SEND, 2000, 3000), (1, RECEIVE, 2500, 3020), (1, RECEIVE, 4000, 5000)]
    assert paired(2, *ops)[0] == [[1, 2]]


def test_every_send_of_a_pipeline_of_four_finds_its_receive():
    job = Cluster(pp=4, dp=2, steps=3)
    aligned = Aligned(as_tables(job))
    ranks = defaultdict(list)
    for row in aligned.rows("collective_arrivals"):
        if row["comm_group"] == job.groups["pp"][row["rank"]].hash:
            ranks[row["match"]].append(row["rank"])
    assert sorted(map(sorted, ranks.values())) == sorted([[rank, rank + 2] for rank in range(6)] * 2 * job.steps)
    assert sum(finding.count for finding in aligned.found("align.sends_by_time")) == 2 * len(ranks)
    assert not aligned.found("align.sends_unpaired")


def test_sends_to_an_absent_stage_are_counted():
    aligned = Aligned(as_tables(Cluster(pp=4, dp=1, steps=3), ranks=[0, 1]))
    assert [finding.count for finding in aligned.found("align.sends_unpaired")] == [6]


def test_the_generated_schedule_has_the_bubble_of_1f1b():
    job = Pipeline(pp=4, dp=1, microbatches=8, noise=0, layer_ns=10**9)  # so long that transfers do not count
    assert job.step_ns == pytest.approx(((8 + 4 - 1) * 3 * job.layers + 1) * job.layer_ns, rel=1e-3)


@pytest.mark.parametrize("batched", [False, True])
def test_each_op_of_a_1f1b_schedule_waits_for_its_true_peer(batched, tmp_path):
    job = Pipeline(pp=5, dp=1, batched=batched, offset_ns=10**8, launches=False, notify_waits=False)
    found = write_dataset(job, tmp_path).sql("""
        SELECT list(rank) OVER (PARTITION BY match) AS peers FROM collective_arrivals ORDER BY rank, arrival_ns""")
    true = [list(op.peers) for ops in job.truth.ops for op in ops if op.group]
    assert list(map(sorted, found["peers"].to_pylist())) == true
