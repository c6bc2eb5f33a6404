"""Inferred figures on real captures, against what another card or another clock recorded."""

import shutil

import pytest

import profetl

pytestmark = pytest.mark.extended

FIRST = "hcom_allReduce__586_0_1"


def test_one_card_gives_the_arrival_of_a_rank_that_is_withheld(captures, tmp_path):
    both = profetl.convert(captures / "pytorch/text-level1", tmp_path / "both", workers=1)
    (source,) = both.sql("SELECT source FROM cards WHERE rank = 0")["source"].to_pylist()
    alone = profetl.convert(source, tmp_path / "alone", workers=1)
    (own,) = both.sql(f"SELECT start_ns FROM collectives WHERE rank = 1 AND name = '{FIRST}'").to_pylist()
    (inferred,) = alone.sql(f"FROM peer_arrivals WHERE peer_rank = 1 AND name = '{FIRST}'").to_pylist()
    assert (inferred["peer_card"], inferred["topology"]) == (None, "mesh")
    assert abs(inferred["arrival_ns"] - own["start_ns"]) < 10_000

    late = both.sql("""SELECT peer_rank, count(*) AS cards, max(arrival_ns) - min(arrival_ns) AS apart
                       FROM peer_arrivals WHERE waited_ns > 10e6 GROUP BY name, peer_rank""").to_pylist()
    assert [(row["peer_rank"], row["cards"]) for row in late] == [(5, 2), (5, 2)]
    assert all(row["apart"] < 2_000 for row in late)


def test_the_rings_of_a_910a_are_not_taken_for_a_mesh(captures, tmp_path):
    dataset = profetl.convert(captures / "mindspore/910a-2023", tmp_path, workers=1)
    assert dataset.sql("SELECT DISTINCT topology FROM peer_arrivals").to_pylist() == [{"topology": "ring"}]


def test_skew_within_its_bounds_is_no_warning(captures, tmp_path):
    dataset = profetl.convert(captures / "raw/910b-qwen", tmp_path, workers=1)
    bounds = dataset.sql("SELECT skew_min_ns, skew_max_ns FROM cards").to_pylist()
    assert bounds == [{"skew_min_ns": 41_090, "skew_max_ns": 50_270}]
    found = dataset.sql("SELECT code, severity, count FROM diagnostics WHERE code LIKE 'derive.%'").to_pylist()
    assert found == [{"code": "derive.clock_skew", "severity": "info", "count": 3927}]


def communication(dataset):
    return dataset.summary()["captures"][0]["communication"]


def test_the_wait_for_an_absent_rank_is_waiting(converted):
    facts = communication(profetl.open(converted("pytorch/text-level1", align="auto").location.url))
    assert (facts["wait_ns"], facts["transit_ns"]) == pytest.approx((197.9e6, 7.54e6), rel=1e-3)
    assert [(row["rank"], row["card"]) for row in facts["waited_for"]] == [(5, None)]


def test_the_vendors_zeros_are_not_taken_for_no_wait(converted):
    dataset = profetl.open(converted("pytorch/qwen3-4ranks", align="auto").location.url)
    facts = communication(dataset)
    assert facts["wait_ns"] / facts["total_ns"] == pytest.approx(0.71, abs=0.005)
    assert facts["by_kind"][0]["kind"] == "pp"
    assert facts["by_kind"][0]["total_ns"] == 313_877_800 + 322_980_560 + 72_663_660 + 74_986_740
    assert facts["by_kind"][0]["wait_ns"] == pytest.approx(777.7e6, rel=1e-3)
    assert dataset.sql("SELECT DISTINCT rank FROM idle_gaps ORDER BY 1")["rank"].to_pylist() == [0, 2]


def test_launches_whose_links_were_lost_are_not_lost_themselves(captures, tmp_path):
    dropped = shutil.ignore_patterns("aging.compact.task_track.slice_5*")
    shutil.copytree(captures / "raw/910b-qwen", tmp_path / "in", ignore=dropped, copy_function=shutil.copyfile)
    dataset = profetl.convert(tmp_path / "in", tmp_path / "out", to="parquet", form="raw", workers=1)
    found = dataset.sql("SELECT (SELECT count(*) FROM kernels) AS kernels, lost_launches, free_ns FROM steps")
    assert found.to_pylist() == [{"kernels": 3957, "lost_launches": 0, "free_ns": 30_068_620}]
    assert "derive.launch_unlinked" in dataset.table("diagnostics")["code"].to_pylist()


def test_the_longest_gap_of_a_host_bound_run(converted):
    dataset = profetl.open(converted("exports/cann91_ascend_pt").location.url)
    gap = dataset.summary()["captures"][0]["host"]["longest"][0]
    assert (gap["dur_ns"], gap["host_call"]) == (802_820, "aclrtSynchronizeDeviceWithTimeout")
    assert (gap["cause"], gap["next_op"]) == ("late launch", "MatMulV2")


def test_collectives_of_sampled_traces_are_matched_by_their_ends_and_not_their_order(converted):
    """Each rank's file lacks other stretches of the run, so rank 0's second all-to-all is rank 1's first."""
    dataset = profetl.open(converted("kineto/two-ranks", align="auto").location.url)
    matches = dataset.sql("""
        SELECT list(place ORDER BY k.rank) AS places, max(start_ns + dur_ns) - min(start_ns + dur_ns) AS apart
        FROM (SELECT *, row_number() OVER (PARTITION BY card ORDER BY start_ns) AS place FROM collectives) AS k
        JOIN collective_arrivals AS a ON a.card = k.card AND a.collective_id = k.id GROUP BY match ORDER BY match""")
    assert matches["places"].to_pylist() == [[2, 1], [3, 3], [5, 5], [9, 9], [10, 10]]
    assert max(matches["apart"].to_pylist()) < 400_000
