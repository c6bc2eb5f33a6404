"""Offsets by hand, and the cases in which an estimate must be refused or doubted."""

import pytest

from fixtures.generator.cluster import Cluster, as_tables
from profetl.errors import UsageError
from tests.align.support import SECOND, T0, Aligned, card

JOB = Cluster(dp=3, steps=4)
MS = 10**6
UNEVEN_ENDS = [MS * end for end in (3, 7, 8, 15, 26, 28, 41, 47)]


def ops(ends, group="1001", name="allReduce"):
    return [(name, group, end - 300_000, end) for end in ends]


def two_windows():
    first = as_tables(JOB, folder="a", profile_window="start1_stop2")
    return first, as_tables(JOB, folder="b", profile_window="start5_stop6")


def test_none_leaves_the_clocks_alone():
    aligned = Aligned(as_tables(JOB), method="none")
    assert [(c["offset_ns"], c["align_method"], c["align_error_ns"]) for c in aligned.cards] == [(0, "none", None)] * 3


def test_start_moves_each_first_event_onto_the_references():
    aligned = Aligned(as_tables(JOB), method="start")
    assert {c["start_ns"] - c["offset_ns"] for c in aligned.cards} == {aligned.cards[0]["start_ns"]}
    assert aligned.column("align_method") == ["reference", "start", "start"]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_given_offset_wins_and_moves_that_card_only(rank):
    expected = Aligned(as_tables(JOB)).column("offset_ns")
    expected[rank] = 777
    aligned = Aligned(as_tables(JOB), offsets={str(rank): 777})
    assert aligned.column("offset_ns") == expected
    assert (aligned.cards[rank]["align_method"], aligned.cards[rank]["align_error_ns"]) == ("given", None)


def test_the_captures_span_is_on_the_aligned_clock():
    (capture,) = Aligned(card("a", 0), card("b", 1), offsets={"1": 5}).rows("captures")
    assert (capture["start_ns"], capture["dur_ns"]) == (T0 - 5, SECOND + 5)


@pytest.mark.parametrize("key", ["start5_stop6:1", "start5_stop6:01", "b/rank1", "b/rank1/"])
def test_ways_to_name_a_card(key):
    aligned = Aligned(*two_windows(), method="none", offsets={key: -9})
    assert [(c["name"], c["offset_ns"]) for c in aligned.cards if c["offset_ns"]] == [("b/rank1", -9)]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ({"1": 5}, r"matches 2 cards: a/rank1 \(start1_stop2:1\), b/rank1 \(start5_stop6:1\)"),
        ({"7": 5}, "matches no card.*The cards are a/rank0"),
        ({"b/rnk1": 5}, "Did you mean b/rank1"),
        ({"b/rank1": 5, "start5_stop6:1": 6}, "for the same card"),
    ],
)
def test_an_offset_must_name_one_card(offsets, message):
    with pytest.raises(UsageError, match=message):
        Aligned(*two_windows(), offsets=offsets)


def test_a_card_that_cannot_be_linked_keeps_zero_and_says_so():
    aligned = Aligned(card("a", 0, ops(UNEVEN_ENDS)), card("b", 1, ops(UNEVEN_ENDS), start=T0 + 9), card("c", 2))
    assert aligned.column("offset_ns") == [0, 9, 0]
    assert aligned.column("align_method") == ["reference", "collectives", "unlinked"]
    assert [finding.card for finding in aligned.found("align.unlinked")] == [aligned.cards[2]["card"]]


def test_cards_apart_from_the_reference_are_aligned_among_themselves():
    aligned = Aligned(card("a", 0), card("b", 1, ops(UNEVEN_ENDS)), card("c", 2, ops(UNEVEN_ENDS), start=T0 + 9))
    assert [(c["offset_ns"], c["align_method"], c["align_error_ns"]) for c in aligned.cards[1:]] == [
        (0, "unlinked", None),
        (9, "island", None),
    ]
    assert len(aligned.found("align.unlinked")) == 2


def test_other_collectives_of_the_same_group_are_not_fitted():
    other = [MS * end for end in (2, 4, 13, 19, 24, 35, 39, 54)]
    aligned = Aligned(card("a", 0, ops(UNEVEN_ENDS)), card("b", 1, ops(other)))
    assert (aligned.cards[1]["offset_ns"], aligned.cards[1]["align_method"]) == (0, "unlinked")
    assert "no pairing makes their ends agree" in aligned.found("align.unlinked")[0].message
    assert not aligned.rows("collective_arrivals")


def test_a_shift_that_cannot_be_told_is_refused():
    beat = [MS * n for n in range(1, 30)]
    aligned = Aligned(card("a", 0, ops(beat)), card("b", 1, ops(beat[3:])))
    assert aligned.cards[1]["align_method"] == "unlinked"
    assert "several pairings fit" in aligned.found("align.unlinked")[0].message


def test_a_shift_by_one_even_layer_shows_where_the_step_ends():
    ends = [MS * (layer + 40 * step) + 3 * MS * step**2 for step in range(3) for layer in range(1, 31)]
    aligned = Aligned(card("a", 0, ops(ends[:-1])), card("b", 1, ops(ends[1:]), start=T0 + 70))
    assert aligned.cards[1]["offset_ns"] == 70
    assert aligned.found("align.shifted")


def test_drift_does_not_break_the_matching_of_a_long_shifted_capture():
    ends = [n * 5 * MS + n * n * 7919 % (3 * MS) for n in range(1, 12_000)]
    drifted = [end + end // 20_000 for end in ends[40:]]  # 3 ms over the minute
    aligned = Aligned(card("a", 0, ops(ends)), card("b", 1, ops(drifted)))
    assert aligned.cards[1]["drift_ppm"] == pytest.approx(50, abs=0.01)
    assert aligned.cards[1]["align_anchors"] == len(drifted)
    assert max(aligned.column("lateness_ns", "collective_arrivals")) < 100


def test_rooted_collectives_give_a_wide_error():
    root, leaf = ops(UNEVEN_ENDS, name="broadcast"), ops([end + 200_000 for end in UNEVEN_ENDS], name="broadcast")
    _, other = Aligned(card("a", 0, root), card("b", 1, leaf)).cards
    assert other["align_method"] == "weak_collectives"
    assert other["offset_ns"] == 200_000 < other["align_error_ns"]


def test_a_group_that_contradicts_the_others_is_left_out():
    first, second = ops(UNEVEN_ENDS) + ops([50 * MS], "2002"), ops(UNEVEN_ENDS) + ops([90 * MS], "2002")
    aligned = Aligned(card("a", 0, first), card("b", 1, second, start=T0 + 40))
    assert (aligned.cards[1]["offset_ns"], aligned.cards[1]["align_anchors"]) == (40, 8)
    assert aligned.found("align.contradicted")


def test_collectives_without_a_group_or_with_absurd_times():
    odd = [("allReduce", "3003", 2**62, 2**62 + 5), ("allReduce", "3003", 10, 5)]
    aligned = Aligned(card("a", 0, ops(UNEVEN_ENDS, None)), card("b", 1, ops(UNEVEN_ENDS, None) + odd, start=T0 + 3))
    assert aligned.column("offset_ns") == [0, 3]


def test_a_precise_group_is_outvoted_by_two_that_agree():
    """In group 1001 the collectives always end 10 ms late on one card, as on a slow worker of a real job."""
    few = [end + 100 * MS for end in UNEVEN_ENDS[:4]]
    shared = ops(few, "2002") + ops([end + 100 * MS for end in few], "3003")
    late = ops([end + 10 * MS for end in UNEVEN_ENDS])
    aligned = Aligned(card("a", 0, late + shared), card("b", 1, ops(UNEVEN_ENDS) + shared, start=T0 + 40))
    assert aligned.cards[1]["offset_ns"] == 40
    assert aligned.found("align.contradicted")


def test_a_card_with_no_device_is_no_rank():
    loader = card("a", 0, device=None, world_size=3)
    aligned = Aligned(loader, card("b", 1, ops(UNEVEN_ENDS)), card("c", 2, ops(UNEVEN_ENDS), start=T0 + 9))
    assert aligned.column("align_method") == ["none", "reference", "collectives"]
    assert [(row["cards_present"], row["missing_ranks"]) for row in aligned.rows("captures")] == [(2, "[0]")]
    assert aligned.column("rank", "stragglers") == [1, 2]


def test_a_card_without_steps_is_not_judged_against_those_with():
    tables = as_tables(JOB)
    own = tables["collectives"].to_pylist()
    rows = [row | {"step": None} if row["rank"] == 1 else row for row in own]
    tables["collectives"] = tables["collectives"].from_pylist(rows, tables["collectives"].schema)
    assert Aligned(tables).column("verdict", "stragglers")[1].startswith("not judged: it has no steps")


def test_a_collective_that_starts_as_another_ends_is_not_the_same_one():
    first, second = [("allReduce", "1001", 60 * MS, 70 * MS)], [("allReduce", "1001", 70 * MS + 9_000, 80 * MS)]
    aligned = Aligned(card("a", 0, ops(UNEVEN_ENDS) + first), card("b", 1, ops(UNEVEN_ENDS) + second))
    assert len(aligned.rows("collective_arrivals")) == 2 * len(UNEVEN_ENDS)
    assert len(aligned.found("align.unmatched")) == 2
