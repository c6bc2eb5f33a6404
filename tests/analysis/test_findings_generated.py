"""Generated pipelines with a planted fault. What mending it saves comes from playing the same job without it."""

from dataclasses import replace

import pytest

import profetl
from fixtures.generator.cluster import FAULTS, Pipeline, write_dataset
from tests.support.converting import ROOT

SMALL = Pipeline(pp=2, dp=3, microbatches=4, steps=3)


def causes(dataset, **selection):
    return [row for row in dataset.findings(**selection).to_pylist() if row["code"] in FAULTS]


def ranks_of(dataset):
    return dict(tuple(row.values()) for row in dataset.sql("SELECT card, rank FROM cards").to_pylist())


@pytest.mark.parametrize("fault", FAULTS)
def test_the_planted_fault_is_first_and_its_saving_is_right(fault, tmp_path):
    job = Pipeline.drawn(1, fault)
    dataset = write_dataset(job, tmp_path)
    found = dataset.findings().to_pylist()[0]
    assert (found["code"], tuple(found["ranks"])) == (fault, job.culprits)
    assert found["saving_ns"] == pytest.approx(job.saving_ns, rel=0.05)
    assert found["step"] in range(1, job.steps + 1) and found["start_ns"] < found["end_ns"]
    assert set(found["cards"]) <= set(ranks_of(dataset))


@pytest.mark.parametrize("seed", range(2))
def test_a_healthy_job_has_no_finding(seed, tmp_path):
    job = Pipeline.drawn(seed)
    (facts,) = write_dataset(job, tmp_path).summary()["captures"]
    assert facts["findings"] == [] and facts["overview"]["bound"] == "compute"
    assert facts["replay"]["step_ns"] == pytest.approx(job.step_ns, rel=0.001)
    assert facts["replay"]["slowdown"] < 1.02


def test_a_saving_ends_where_the_hosts_pace_begins(tmp_path):
    """These hosts keep up only while the slow card holds the devices back."""
    job = replace(SMALL, pp=1, launch_ns=900_000, fault="slow_card", culprits=(1,), severity=0.8)
    assert job.saving_ns < 0.8 * replace(job, launch_ns=25_000).saving_ns
    found = causes(write_dataset(job, tmp_path))[0]
    assert (found["code"], found["saving_ns"]) == ("slow_card", pytest.approx(job.saving_ns, rel=0.05))


def test_a_slow_host_costs_only_what_it_is_slower_than_the_others(tmp_path):
    job = replace(SMALL, pp=1, launch_ns=850_000, fault="host_bound", culprits=(1,), severity=0.8)
    (facts,) = write_dataset(job, tmp_path).summary()["captures"]
    assert facts["overview"]["headline"].startswith("Held up by a slow host")
    assert facts["findings"][0]["ranks"] == [1]
    assert facts["findings"][0]["saving_ns"] == pytest.approx(job.saving_ns, rel=0.05)


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return write_dataset(replace(SMALL, fault="slow_card", culprits=(4,)), tmp_path_factory.mktemp("slow"))


def test_the_moment_of_a_finding_is_another_cards_wait(slow):
    (found,), ranks = causes(slow), ranks_of(slow)
    assert [ranks[card] for card in found["cards"]] == [4] != [ranks[found["waiting_card"]]]
    waits = slow.sql(f"""SELECT last_rank FROM collective_arrivals
                         WHERE card = {found["waiting_card"]} AND arrival_ns = {found["start_ns"]}""")
    assert waits["last_rank"].to_pylist() == [4]


def test_a_selection_is_judged_by_itself(slow):
    assert [(row["ranks"], row["step"]) for row in causes(slow, steps="2")] == [([4], 2)]
    assert [row["ranks"] for row in causes(slow, ranks="3-5")] == [[4]]
    (left_out,) = causes(slow, ranks="0-3,5")
    assert (left_out["message"], left_out["action"]) == (
        "Rank 4 arrives late, and is not in the selection",
        "Select rank 4 too.",
    )


def test_one_profiled_stage_does_not_blame_the_stages_that_it_waits_for(tmp_path):
    (facts,) = write_dataset(SMALL, tmp_path, ranks=[0]).summary()["captures"]
    assert facts["findings"] == []
    assert "by design" in next(row["reason"] for row in facts["not_judged"] if row["code"] == "absent_rank")


def test_a_released_dataset_has_findings_and_a_verdict_that_agrees_with_them():
    dataset = profetl.open(ROOT / "fixtures/released/format-1")
    (stored,) = dataset.sql("SELECT cost_ns FROM stragglers WHERE is_straggler")["cost_ns"].to_pylist()
    (facts,) = [capture for capture in dataset.summary()["captures"] if capture["communication"]]
    finding, (straggler,) = facts["findings"][0], facts["communication"]["stragglers"]
    assert (finding["code"], finding["ranks"], straggler["rank"]) == ("slow_card", [2], 2)
    assert straggler["cost_ns"] == finding["saving_ns"] * facts["replay"]["steps"] != stored
