"""Generated TP x PP x DP jobs, whose offsets and straggler are known."""

import json
import random
from dataclasses import replace
from statistics import median

import pytest

from fixtures.generator.cluster import Cluster, as_tables, kernels_of
from profetl.resources import Resources, using
from tests.align.support import SECOND, Aligned
from tests.support.clusters import stragglers_of


@pytest.fixture(scope="module")
def drawn():
    """Seeded, so that a share such as 95% is the same in every run."""
    jobs = map(Cluster.drawn, range(60))
    return [(job, Aligned(as_tables(job, with_metadata=job.seed % 3))) for job in jobs]


def test_the_true_offset_lies_within_the_stated_error(drawn):
    assert all(len(aligned.captures) == 1 for _, aligned in drawn)
    cards = [(job, card) for job, aligned in drawn for card in aligned.cards[1:]]
    assert {card["align_method"] for _, card in cards} == {"collectives", "weak_collectives"}
    ratios = [job.error_of(card["rank"], card["offset_ns"]) / card["align_error_ns"] for job, card in cards]
    assert sum(ratio <= 1 for ratio in ratios) >= 0.95 * len(cards) > 500
    assert max(ratios) < 3
    # A bound that is merely huge would pass the above.
    assert median(card["align_error_ns"] for _, card in cards if card["align_method"] == "collectives") < 10_000


def test_the_planted_straggler_is_named(drawn):
    planted = [(job, aligned) for job, aligned in drawn[:30] if job.straggler is not None]
    assert [aligned.stragglers for _, aligned in planted] == [job.costly_stragglers for job, _ in planted]
    assert len({job.cause for job, _ in planted}) == 3


def test_none_is_named_when_none_was_planted(drawn):
    sound = [aligned for job, aligned in drawn[:30] if job.straggler is None]
    assert {verdict for aligned in sound for verdict in aligned.column("verdict", "stragglers")} == {"no straggler"}


def test_several_slow_cards_are_all_named():
    job = Cluster(tp=2, dp=4, steps=4, straggler=2, also_slow=(3,))
    assert Aligned(as_tables(job)).stragglers == [(2, "compute"), (3, "compute")]


@pytest.mark.parametrize("cause", ["compute", "host", "link"])
def test_the_cost_is_the_time_that_the_job_loses(cause):
    fast = Cluster(tp=4, dp=2, steps=4, noise=0.002)
    slow = replace(fast, straggler=5, cause=cause)
    lost = slow.truth[0][-1].end - fast.truth[0][-1].end
    aligned = Aligned(as_tables(slow))
    verdicts = stragglers_of(aligned.recorded | aligned.tables | {"kernels": kernels_of(slow)})
    assert verdicts["cost_ns"][5].as_py() == pytest.approx(lost, rel=0.05)
    # Without kernels, only each step's totals are known, and not where in it the card was slow.
    assert aligned.rows("stragglers")[5]["cost_ns"] == pytest.approx(lost, rel=0.2)


def test_a_verdict_on_part_of_a_job_says_so():
    aligned = Aligned(as_tables(Cluster(dp=8), ranks=[0, 1, 5]))
    assert set(aligned.column("verdict", "stragglers")) == {"no straggler among the cards present (3 of 8)"}
    assert [finding.message[-26:] for finding in aligned.findings] == ["cks 5 of 8 ranks: 2-4, 6-7"]


def test_pipeline_stages_are_not_compared():
    aligned = Aligned(as_tables(Cluster(pp=4, dp=1, steps=4)))
    assert aligned.column("is_straggler", "stragglers") == [None] * 4


def test_drift_is_reported_and_widens_the_error():
    job = Cluster(dp=4, steps=120, drift_ppm=40, jitter_ns=1_000)
    aligned = Aligned(as_tables(job))
    for card in aligned.cards[1:]:
        assert card["drift_ppm"] == pytest.approx(job.drifts[card["rank"]] * 1e6, abs=1)
        assert 0 <= card["align_error_ns"] - job.error_of(card["rank"], card["offset_ns"]) <= 6_000


def test_a_short_capture_claims_no_drift():
    assert Aligned(as_tables(Cluster(dp=2, steps=3))).column("drift_ppm") == [None, None]


def test_cards_with_no_group_in_common_are_aligned_through_others():
    job = Cluster(tp=2, dp=2, steps=4, all_ranks_meet=False)
    assert Aligned(as_tables(job)).column("offset_ns") == pytest.approx(job.offsets, abs=3_000)


def test_sends_link_stages_only_when_nothing_better_does():
    job = Cluster(tp=2, pp=2, dp=1, steps=6)
    assert Aligned(as_tables(job)).column("align_method")[1:] == ["collectives"] * 3
    apart = Aligned(as_tables(replace(job, all_ranks_meet=False)))
    assert apart.column("align_method")[1:] == ["collectives", "weak_collectives", "weak_collectives"]
    near, *far = apart.column("align_error_ns")[1:]
    assert near < 10_000 < 26_000 < min(far)
    assert [finding.card for finding in apart.found("align.weak")] == apart.column("card")[2:]


@pytest.mark.parametrize("late", [{1: 1}, {1: 4}, {1: 9}, {0: 7}, {0: 3, 1: 6}])
def test_a_shifted_sequence_is_matched_by_time(late):
    job = Cluster(tp=2, dp=1, steps=6, late=late, all_ranks_meet=False, offset_ns=60 * SECOND)
    aligned = Aligned(as_tables(job))
    assert aligned.column("offset_ns") == pytest.approx(job.offsets, abs=3_000)
    assert len(aligned.found("align.shifted")) == 1
    assert len(aligned.rows("collective_arrivals")) == 2 * (24 - max(late.values()))
    assert not aligned.stragglers


def test_arrivals_equal_the_true_ones():
    job = Cluster(tp=4, dp=2, steps=3, straggler=2, jitter_ns=0, missing=0.03, seed=3)
    aligned = Aligned(as_tables(job), method="none")
    matches = {}
    for row in aligned.rows("collective_arrivals"):
        true_start = row["arrival_ns"] - job.origin(row["rank"])
        matches.setdefault(row["match"], []).append((true_start, row))
    assert sorted(matches) == list(range(len(matches)))
    assert len(matches) >= 3 * (8 + 4 + 1) - 2
    for members in matches.values():
        starts = [start for start, _ in members]
        latest = max(members, key=lambda member: member[0])[1]
        for start, row in members:
            assert (row["lateness_ns"], row["waited_ns"]) == (start - min(starts), max(starts) - start)
            assert (row["last_rank"], row["last_card"]) == (latest["rank"], latest["card"])


def test_groups_are_found_without_metadata():
    job = Cluster(tp=2, dp=2)
    stated = Aligned(as_tables(job)).rows("comm_groups")
    inferred = Aligned(as_tables(job, with_metadata=False, world_size=4)).rows("comm_groups")
    columns = ("rank", "comm_group", "group_rank", "size", "members")
    assert [[row[c] for c in columns] for row in inferred] == [[r[c] for c in columns] for r in stated if r["size"] > 1]
    assert {tuple(json.loads(row["members"])) for row in stated if row["kind"] == "dp"} == {(0, 2), (1, 3)}


def test_the_order_of_the_input_does_not_matter():
    tables = as_tables(Cluster(tp=2, pp=2, dp=2, steps=4, straggler=3, missing=0.02))
    shuffled = {
        name: table.take(random.Random(0).sample(range(len(table)), len(table))) if len(table) else table
        for name, table in tables.items()
    }
    one, other = Aligned(shuffled), Aligned(tables)
    assert one.rows("stragglers") == other.rows("stragglers")
    for aligned in (one, other):  # these rows only pass through
        aligned.tables["comm_links"] = sorted(map(str, aligned.rows("comm_links")))
    assert one.tables == other.tables


def test_the_size_of_a_batch_does_not_matter():
    tables = as_tables(Cluster(tp=2, pp=2, dp=2, steps=4, layers=20, missing=0.01, late={0: 100}))
    with using(Resources(threads=1, batch_rows=50)):
        batched = Aligned(tables)
    whole = Aligned(tables)
    assert (batched.tables, batched.findings) == (whole.tables, whole.findings)
    assert len(whole.table("collective_arrivals")) > 0.8 * len(tables["collectives"])
