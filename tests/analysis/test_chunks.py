"""A large capture is replayed in chunks. With small limits, so are small ones, and the result is that of the whole."""

from dataclasses import replace

import pytest

from fixtures.generator.cluster import Pipeline, write_dataset
from profetl import limits, resources
from profetl.analysis.findings import fits, verdict
from profetl.analysis.findings.fit import replay_figures
from profetl.analysis.findings.tables import critical_path_table
from profetl.analysis.scope import opened
from profetl.analysis.stragglers import stragglers_table
from profetl.api.dataset import store_of
from profetl.dataset.selection import Selection
from tests.analysis.rules.building import MS, US, Card

JOB = Pipeline(pp=2, dp=2, microbatches=4, steps=2, offset_ns=10**8, notify_waits=False, culprits=(3,))


def replayed(store):
    """With two threads, so that each chunk is judged while the next is built."""
    with resources.using(resources.Resources(threads=2)), opened(store, Selection(), 8) as scope:
        return verdict(scope).findings, replay_figures(fits(scope), is_cut_by_time=False), len(fits(scope))


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return store_of(write_dataset(replace(JOB, fault="slow_card"), tmp_path_factory.mktemp("slow")))


@pytest.mark.parametrize("fault", ["slow_card", "host_bound"])
def test_chunks_of_whole_steps_agree_with_the_whole(fault, slow, tmp_path, monkeypatch):
    store = slow if fault == "slow_card" else store_of(write_dataset(replace(JOB, fault=fault), tmp_path))
    whole, figures, _ = replayed(store)
    monkeypatch.setattr(limits, "CHUNK_OPS", 1)
    found, added_up, chunks = replayed(store)
    assert chunks == JOB.steps and (found[0].code, found[0].ranks) == (fault, [3])
    assert [(it.message, it.saving_ns) for it in found] == [
        (it.message, pytest.approx(it.saving_ns, rel=0.01)) for it in whole
    ]
    assert added_up.pop("path") == pytest.approx(figures.pop("path"), abs=10 * US)
    assert added_up == pytest.approx(figures, rel=0.001)


def test_stragglers_are_judged_on_all_chunks(slow, monkeypatch):
    whole = stragglers_table(slow)
    monkeypatch.setattr(limits, "CHUNK_OPS", 1)
    found, exact = stragglers_table(slow), ["rank", "is_straggler", "cause", "waited_ns", "times_last"]
    assert found.select(exact) == whole.select(exact) and found["cause"].to_pylist() == [None, None, None, "compute"]
    assert found["cost_ns"].to_pylist() == pytest.approx(whole["cost_ns"].to_pylist(), rel=0.001)


def test_a_step_that_is_too_large_is_cut_and_its_slow_card_is_still_named(slow, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_OPS", 1)
    monkeypatch.setattr(limits, "STEP_OPS", (slow.rows("kernels") + 2 * slow.rows("collectives")) // 3)
    found, figures, chunks = replayed(slow)
    assert (chunks, figures["steps"]) == (2 * JOB.steps, JOB.steps)
    assert (found[0].code, found[0].ranks) == ("slow_card", [3]) and "The saving is rough" in found[0].evidence
    assert figures["step_ns"] == pytest.approx(replace(JOB, fault="slow_card").step_ns, rel=0.02)


def test_a_capture_without_steps_counts_to_its_end(tmp_path, monkeypatch):
    """Its host is late only in the second half, and the first of those gaps lies between the two chunks."""
    card = Card(launches=True).repeat(10, lambda card: card.work(MS).kernel("Transpose", MS))
    store = card.repeat(10, lambda card: card.idle(MS).work(MS).kernel("Transpose", MS)).store(tmp_path)
    whole, path = replayed(store), critical_path_table(store, Selection())
    monkeypatch.setattr(limits, "CHUNK_OPS", 21)
    found, figures, chunks = replayed(store)
    assert (chunks, figures, critical_path_table(store, Selection())) == (2, whole[1], path)
    assert [(it.code, it.saving_ns) for it in found] == [(it.code, it.saving_ns) for it in whole[0]]
    assert {it.code: it.saving_ns for it in found} == {"host_bound": 10 * MS, "layout_kernel": 10 * MS}
    assert found[0].evidence.endswith("Counts and sums are of part 2 of 2 of the capture.")
