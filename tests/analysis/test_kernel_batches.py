"""Kernels are joined to their counters a batch at a time, and the figures are those of all of them."""

import pytest

from profetl import limits
from profetl.analysis.rates import kept_rates
from profetl.analysis.scope import opened
from profetl.analysis.summary import ops
from profetl.api.dataset import store_of
from profetl.dataset.selection import Selection
from tests.analysis.test_rates import kernel, metrics
from tests.support.datasets import row_id

# Kernel `at` of each card takes `at + 1` ms, and its vector pipe is busy for `at` tenths. The last has no counters.
COUNT = 7
BUSY = [at / 10 for at in range(COUNT - 1)]


@pytest.mark.parametrize("room", [3, 10])
def test_batches_within_a_card_and_across_cards_add_up(room, made, monkeypatch):
    rows = [
        kernel("Add", "64;64", "64", dur_ns=(at + 1) * 10**6, id=row_id("kernels", at), name="Add")
        for at in range(COUNT)
    ]
    counters = metrics(*({"aiv_vec_ratio": busy, "aiv_mte2_ratio": 0.01} for busy in BUSY))
    tables = {"kernels": rows, "kernel_metrics": counters}
    dataset = made(
        [{}] * 3, **{name: [row | {"card": n} for n in (1, 2, 3) for row in t] for name, t in tables.items()}
    )
    monkeypatch.setattr(limits, "JOINED_KERNELS", room)
    with opened(store_of(dataset), Selection(), 8) as scope:
        rates = scope.rows(f"SELECT count, total_ns, mean_ns, busiest_pipe_share FROM {scope.once(kept_rates)}")
        (shape,) = ops.detail(scope, ops.measure(scope))[-1].rows
        assert len(scope.rows("FROM held_kernel_sums")) > 3
    assert [tuple(row.values()) for row in rates] == [(7, 28 * 10**6, 4e6, pytest.approx(0.25))] * 3
    assert (shape["count"], shape["total_ns"], shape["mean_ns"], shape["share"]) == (21, 84 * 10**6, 4e6, 1)
    assert isinstance(shape["total_ns"], int) and isinstance(shape["mean_ns"], float)
    assert shape["aiv_vec_ratio"] == pytest.approx(sum(busy * (at + 1) for at, busy in enumerate(BUSY)) / 21)
