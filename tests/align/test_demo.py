"""The committed demo cluster, and generated clusters as files."""

import pytest

from fixtures.generator.cluster import Cluster, write_cluster
from fixtures.generator.cluster.demo import DEMO, EXPORTED, write_raw_rank
from fixtures.generator.exports.programs import digest, exports_in, provenance
from tests.support.converting import ROOT, convert, findings, rows

COMMITTED = ROOT / "fixtures/cluster"
STALE = "write it again: see fixtures/expected/README.md"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return convert(COMMITTED, tmp_path_factory.mktemp("demo"))


def test_raw_db_and_text_ranks_make_one_capture(demo):
    assert rows(demo, "cards", "rank", "form") == [(0, "raw"), (1, "db"), (2, "raw"), (3, "text")]
    assert rows(demo, "captures", "capture", "cards_present", "cards_expected") == [("20251009T085320Z", 4, 4)]
    for rank, offset, error in rows(demo, "cards", "rank", "offset_ns", "align_error_ns")[1:]:
        assert abs(offset - DEMO.offsets[rank]) < min(error, 2_000)
    assert [row[:2] for row in rows(demo, "stragglers", "rank", "cause", "is_straggler") if row[2]] == [(2, "compute")]
    assert not findings(demo, "error")


def test_links_have_global_ranks(demo):
    pairs = set(rows(demo, "comm_links", "src_rank", "dst_rank"))
    assert pairs == {(0, 1), (1, 0), (2, 3), (3, 2), (0, 2), (2, 0), (1, 3), (3, 1), (1, 2), (3, 0)}


@pytest.mark.parametrize("rank", DEMO.ranks)
def test_a_card_is_what_the_generator_writes_or_torch_npu_s_export_of_that(rank, tmp_path):
    committed = COMMITTED / f"rank{rank}_ascend_pt"
    write_raw_rank(rank, fresh := tmp_path / committed.name)
    if rank in EXPORTED:
        recorded = provenance(COMMITTED)[committed.name]
        assert digest(fresh) == recorded["input_sha256"], STALE
        assert digest(committed, exports_in(committed)) == recorded["exports_sha256"], STALE
    else:
        assert digest(fresh) == digest(committed), STALE


def test_it_is_small():
    assert sum(path.stat().st_size for path in COMMITTED.rglob("*") if path.is_file()) < 450_000


@pytest.mark.parametrize("form", ["text", "raw"])
def test_a_generated_pipeline_through_its_files(tmp_path, form):
    job = Cluster(tp=2, pp=2, dp=1, steps=3, straggler=3, cause="host")
    write_cluster(job, tmp_path / "in", form)
    store = convert(tmp_path / "in", tmp_path / "out")
    assert [offset for (offset,) in rows(store, "cards", "offset_ns")] == pytest.approx(job.offsets, abs=4_000)
    assert [row[:2] for row in rows(store, "stragglers", "rank", "cause", "is_straggler") if row[2]] == [(3, "host")]
