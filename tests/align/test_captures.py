"""Which cards ran together, and what their capture is called."""

from dataclasses import replace

import pytest

from fixtures.generator.cluster import Cluster, as_tables
from profetl.dataset.process_tables import card_id
from profetl.formats.file_names import safe_name
from tests.align.support import SECOND, T0, Aligned, card

JOB = Cluster(tp=2, dp=2, steps=3)
HOUR = 3600 * SECOND


def folders(aligned):
    """For each capture, the folder of each of its cards."""
    return [[name.split("/")[0] for name in names] for names in aligned.captures.values()]


def later(job, seconds, seed):
    """Another window of a job: the same clocks and groups, and other times."""
    offsets = dict(enumerate(job.offsets))
    return replace(job, start_ns=job.start_ns + seconds * SECOND, seed=seed, fixed_offsets=offsets)


def test_windows_name_their_captures():
    parts = [as_tables(JOB, folder=name, profile_window=name) for name in ("start1_stop2", "start5_stop6")]
    aligned = Aligned(*parts)
    assert list(aligned.captures) == ["start1_stop2", "start5_stop6"]
    assert folders(aligned) == [["start1_stop2"] * 4, ["start5_stop6"] * 4]


def test_windows_are_told_apart_although_the_clocks_differ_by_more_than_they_do():
    job = replace(JOB, offset_ns=300 * SECOND)
    ranks = {"w0": [0, 1, 2, 3], "w1": [1, 2, 3], "w2": [0, 1, 3]}
    parts = [
        as_tables(later(job, 10 * at, at), present, name, source="/one/folder")
        for at, (name, present) in enumerate(ranks.items())
    ]
    assert sorted(folders(Aligned(*parts))) == [[name] * len(present) for name, present in ranks.items()]


def test_windows_without_collectives_pair_up_in_order():
    parts = [
        card(f"w{window}/r{rank}", rank, start=T0 + (10 * window + 25 * rank) * SECOND, source="/one/folder")
        for window in range(3)
        for rank in range(2)
    ]
    assert folders(Aligned(*parts)) == [["w0"] * 2, ["w1"] * 2, ["w2"] * 2]


def test_prefill_and_decode_with_the_same_ranks_groups_and_times():
    aligned = Aligned(*(as_tables(JOB, folder=role, label=role) for role in ("prefill", "decode")))
    assert {name: len(cards) for name, cards in aligned.captures.items()} == {
        "20251009T085320Z-prefill": 4,
        "20251009T085320Z-decode": 4,
    }
    assert not aligned.findings


def test_two_instances_at_once_are_told_apart_by_their_rhythm():
    parts = [as_tables(later(JOB, 0, seed), folder=f"i{seed}", source="/one/folder") for seed in (1, 2)]
    aligned = Aligned(*parts)
    assert sorted(folders(aligned)) == [["i1"] * 4, ["i2"] * 4]
    assert list(aligned.captures) == ["20251009T085320Z", "20251009T085320Z-2"]


@pytest.mark.parametrize("apart", [3 * SECOND, 600 * SECOND, 30 * HOUR])
def test_clocks_far_apart_do_not_split_a_job(apart):
    job = replace(JOB, fixed_offsets={2: apart, 3: -apart})
    aligned = Aligned(as_tables(job))
    assert len(aligned.captures) == 1
    assert aligned.column("offset_ns") == pytest.approx(job.offsets, abs=3_000)


@pytest.mark.parametrize(("seconds", "name"), [(86_400, "group_name"), (300, "other")])
def test_unrelated_runs_whose_ranks_would_complete_each_other(seconds, name):
    other = replace(later(JOB, seconds, 1), name=name)
    parts = as_tables(JOB, [0, 1], "a", with_metadata=False), as_tables(other, [2, 3], "b", with_metadata=False)
    assert folders(Aligned(*parts)) == [["a", "a"], ["b", "b"]]


def test_two_cards_that_claim_one_rank_are_both_kept():
    tables = as_tables(JOB)
    tables["cards"] = tables["cards"].set_column(1, "rank", [[0, 1, 1, 3]])
    aligned = Aligned(tables)
    assert len(aligned.captures) == 1
    assert aligned.column("offset_ns") == pytest.approx([JOB.offsets[at] for at in (0, 1, 2, 3)], abs=3_000)
    assert [finding.card for finding in aligned.found("capture.rank_repeated")] == [card_id("job/rank2")]


def test_a_copy_of_a_job_is_a_capture_of_its_own():
    assert folders(Aligned(as_tables(JOB, folder="a"), as_tables(JOB, folder="b"))) == [["a"] * 4, ["b"] * 4]


def test_cards_without_a_rank_are_aligned_and_get_none():
    aligned = Aligned(as_tables(JOB, rank=None))
    assert aligned.column("rank") == [None] * 4
    assert aligned.column("offset_ns") == pytest.approx(JOB.offsets, abs=3_000)
    assert [finding.code for finding in aligned.findings] == ["capture.no_rank"] * 4


def test_runs_on_one_device_are_captures_of_their_own():
    assert len(Aligned(*(card(f"run{n}", None, start=T0 + n * SECOND, host="h") for n in range(5))).captures) == 5


def test_the_pipeline_file_overrides_and_its_names_are_made_safe():
    names = ["../etc/x", "Run", "run", "run", "预热 1"]
    aligned = Aligned(*(card(f"c{at}", at, start=T0 + at * HOUR, capture=name) for at, name in enumerate(names)))
    assert aligned.captures == {"etc_x": ["c0"], "Run": ["c1"], "run-2": ["c2", "c3"], "预热_1": ["c4"]}
    assert len(aligned.found("capture.renamed")) == 3


@pytest.mark.parametrize(
    ("text", "name"), [("..", "capture"), ("a:1,b\n", "a_1_b"), ("NUL.txt", "_NUL.txt"), ("长" * 99, "长" * 33)]
)
def test_safe_names(text, name):
    assert safe_name(text) == name


def test_a_failed_card_joins_its_neighbours_and_is_no_reference():
    failed = card("b/rank0", 0, start=None, status="failed")
    aligned = Aligned(as_tables(JOB, [1, 2, 3], "a"), as_tables(later(JOB, 9_000, 1), [1, 2, 3], "b"), failed)
    assert folders(aligned) == [["a"] * 3, ["b"] * 4]
    assert aligned.column("align_method")[3:5] == ["none", "reference"]
    assert aligned.column("missing_ranks", "captures") == ["[0]", "[]"]


def test_a_host_only_card_joins_what_ran_at_its_time():
    parts = card("npu", 0), card("cpu", None, device=None), card("tomorrow", None, device=None, start=T0 + 24 * HOUR)
    assert list(Aligned(*parts).captures.values()) == [["npu", "cpu"], ["tomorrow"]]


def test_the_devices_of_a_process_stay_together():
    parts = [card(f"p#{n}", None, start=T0 + n * HOUR, device=n, host_card=card_id("p#0")) for n in range(2)]
    assert list(Aligned(*parts).captures.values()) == [["p#0", "p#1"]]


def test_cards_with_no_wall_clock():
    aligned = Aligned(
        *(card(f"x/OPPROF_{n}", None, start=0, form="operator", clock="simulated") for n in (1, 2)),
        *(card(f"threads{n}", None, start=None, form="horizon") for n in (1, 2)),
        card("statistics", None, start=None),
    )
    assert aligned.captures == {
        "OPPROF_1": ["x/OPPROF_1"],
        "OPPROF_2": ["x/OPPROF_2"],
        "horizon": ["threads1", "threads2"],
        "statistics": ["statistics"],
    }
    assert not aligned.findings
    assert not aligned.rows("stragglers")


def test_a_card_with_no_device_and_no_rank_is_one_of_the_ranks():
    (finding,) = Aligned(card("matrix", None, start=None, world_size=8)).found("capture.ranks_missing")
    assert finding.message == "capture matrix lacks 7 of 8 ranks"
