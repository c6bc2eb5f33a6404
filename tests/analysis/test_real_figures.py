"""Inferred figures on real captures, against what another card or another clock recorded."""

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
