"""The first finding on real jobs, against what their records or their publishers show."""

import pytest

import profetl
from profetl import limits
from tests.support.converting import convert
from tests.support.megatron import write_job

MS = 1_000_000


@pytest.fixture
def opened(converted):
    return lambda capture: profetl.open(converted(capture, align="auto").location.url)


def summary(dataset, **selection):
    (facts,) = dataset.summary(**selection)["captures"]
    return facts


def first(facts):
    return facts["findings"][0]["code"], facts["findings"][0]["ranks"]


@pytest.mark.parametrize(
    ("capture", "rank", "waits"),
    [("pytorch/text-level1", 5, ("78.78 ms", "22.00 ms")), ("pytorch/db-level1", 6, ("88.44 ms", "8.42 ms"))],
)
def test_a_rank_that_was_not_profiled_is_named(capture, rank, waits, opened):
    """The waits are the lengths of rank 0's `Notify_Wait` tasks for that rank."""
    facts = summary(opened(capture))
    finding = facts["findings"][0]
    assert first(facts) == ("absent_rank", [rank]) and all(wait in finding["evidence"] for wait in waits)
    assert facts["overview"]["headline"].startswith("Held up by a rank that is not in the input")
    assert 0.5 < finding["saving_ratio"] < sum(float(wait[:-3]) for wait in waits) * MS / facts["replay"]["step_ns"]
    assert facts["replay"]["error_ratio"] < 0.03 and not facts["communication"]["stragglers"]


def test_one_card_alone_names_it_too(captures, tmp_path):
    alone = profetl.convert(captures / "pytorch/text-level1/rank0_ascend_pt", tmp_path, to="parquet", workers=1)
    assert first(summary(alone)) == ("absent_rank", [5])
    awaited = {row["awaited_rank"] for row in alone.critical_path().to_pylist() if row["dur_ns"] > 10 * MS}
    assert awaited == {5, None}


@pytest.mark.extended
@pytest.mark.parametrize("capture", ["pytorch/text-level0", "pytorch/db-level0", "mindspore/910a-2023"])
def test_a_late_rank_is_not_named_at_level_0_or_in_a_ring(capture, opened):
    facts = summary(opened(capture))
    assert first(facts) == ("absent_rank", []) and "cannot be named" in facts["findings"][0]["evidence"]


def test_the_last_stage_holds_the_vocabulary(opened):
    facts = summary(opened("pytorch/qwen3-4ranks"))
    assert first(facts) == ("heavy_stage", [2, 3]) and facts["overview"]["cause"] == "heavy_stage"
    assert all(text in facts["findings"][0]["evidence"] for text in ("400.8 ms", "231.1 ms", "151936"))
    # Two stages and two microbatches take half of the lighter stage and all of the heavier one.
    evened = 1.5 * (400.8 + 231.1) / 2
    assert facts["findings"][0]["saving_ns"] == pytest.approx((231.1 / 2 + 400.8 - evened) * MS, rel=0.15)


@pytest.mark.parametrize(
    ("job", "cause", "steps", "published"),
    [
        ("heavy-last-stage", ("heavy_stage", [6, 7]), 32, 1.179),
        pytest.param("slow-worker", ("slow_card", [0]), 44, 1.973, marks=pytest.mark.extended),
    ],
)
def test_a_megatron_job_has_its_published_slowdown(job, cause, steps, published, captures, tmp_path, monkeypatch):
    write_job(captures / "megatron" / f"{job}.parquet", tmp_path / "in")
    store = convert(tmp_path / "in", tmp_path / "out")
    for is_chunked in (False, True):  # the second as a larger job would be replayed
        monkeypatch.setattr(limits, "CHUNK_OPS", 2 * store.rows("collectives") // 3 if is_chunked else 10**9)
        facts = summary(profetl.open(store.location.url))
        replay = facts["replay"]
        assert ("are of steps" in facts["findings"][0]["evidence"]) == is_chunked
        assert first(facts) == cause and (replay["steps"], replay["is_whole"]) == (steps, True)
        assert replay["error_ratio"] < 0.02 and replay["slowdown"] == pytest.approx(published, rel=0.05)
        assert facts["findings"][0]["saving_ratio"] == pytest.approx(1 - 1 / published, abs=0.025)
        blamed = [row["rank"] for row in facts["communication"]["stragglers"]]
        assert blamed == (cause[1] if cause[0] == "slow_card" else [])


@pytest.mark.parametrize(("capture", "free"), [("raw/910b-qwen", 0.40), ("exports/cann91_ascend_pt", 0.98)])
def test_an_empty_queue_is_host_bound(capture, free, opened):
    facts = summary(opened(capture))
    assert facts["overview"]["bound"] == "host" and facts["overview"]["headline"].startswith("Host-bound: ")
    assert first(facts)[0] == "host_bound" and facts["findings"][0]["saving_ratio"] == pytest.approx(free, abs=0.02)


def test_a_full_queue_is_not(opened):
    facts = summary(opened("raw/910b-div-level1"))
    assert facts["overview"]["bound"] == "compute"
    assert "host_bound" not in [finding["code"] for finding in facts["findings"]]


@pytest.mark.extended
def test_a_larger_shard_is_not_taken_for_a_slower_card(opened):
    """Of this recommendation model, only the embedding kernels differ between the ranks."""
    (finding,) = [row for row in summary(opened("kineto/two-ranks"))["findings"] if row["code"] == "slow_card"]
    assert "split_embedding" in finding["evidence"] and "replace" not in finding["action"]


@pytest.mark.extended
@pytest.mark.parametrize(
    "capture",
    ["pytorch/text-level1", "pytorch/db-level0", "pytorch/qwen3-4ranks", "kineto/two-ranks", "kineto/nccl",
     "mindspore/910a-2023", "raw/910b-qwen", "raw/910b-add-pmu", "exports/cann91_ascend_pt", "exports/unprefixed-pmu"],
)  # fmt: skip
def test_the_path_covers_the_run_and_each_finding_has_a_moment_in_it(capture, opened):
    dataset = opened(capture)
    path = dataset.critical_path().to_pylist()
    (work,) = dataset.sql("""
        SELECT min(start_ns) AS first, max(start_ns + dur_ns) AS last
        FROM (SELECT start_ns, dur_ns FROM kernels UNION ALL SELECT start_ns, dur_ns FROM collectives)""").to_pylist()
    start, end = path[0]["start_ns"], path[-1]["start_ns"] + path[-1]["dur_ns"]
    assert sum(row["dur_ns"] for row in path) == pytest.approx(end - start, rel=0.002)
    assert end == pytest.approx(work["last"], abs=0.01 * (end - start))
    for row in dataset.findings().to_pylist():
        assert row["cards"] and min(start, work["first"]) - 50 * MS <= row["start_ns"] <= row["end_ns"] <= work["last"]
