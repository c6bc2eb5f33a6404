"""The critical path and the savings of scenes that are small enough to work out by hand. Times are in milliseconds."""

from collections import defaultdict

import pytest

from tests.support.datasets import T0, row_id

MS = 1_000_000


class Scene:
    def __init__(self, cards):
        self.cards, self.tables, self.matches = [{}] * cards, defaultdict(list), 0

    def add(self, table, rank, start, end, **row):
        rows = self.tables[table]
        row = {"id": row_id(table, len(rows)), "card": rank + 1} | row
        rows.append(row | {"start_ns": T0 + round(start * MS), "dur_ns": round((end - start) * MS)})
        return row["id"]

    def kernel(self, rank, start, end, launched=None, name="MatMul", **row):
        kernel = self.add("kernels", rank, start, end, name=name, **row)
        if launched is not None:
            call = self.add("api_calls", rank, launched - 0.01, launched, name="launch")
            ends = {"from_id": call, "to_card": rank + 1, "to_id": kernel}
            self.tables["flows"].append({"card": rank + 1, "kind": "HostToDevice"} | ends)

    def meet(self, starts, end):
        for rank, start in enumerate(starts):
            own = self.add("collectives", rank, start, end, name="allReduce", op_type="allReduce", comm_group="1")
            arrival = {"collective_id": own, "match": self.matches, "waited_ns": round((max(starts) - start) * MS)}
            self.tables["collective_arrivals"].append({"card": rank + 1} | arrival)
        self.matches += 1


@pytest.fixture
def opened(made):
    return lambda scene: made(scene.cards, **scene.tables)


def path(dataset):
    return [(row["rank"], row["kind"], row["dur_ns"] / MS) for row in dataset.critical_path().to_pylist()]


def savings(dataset, code):
    return [(row["ranks"], row["saving_ns"] / MS) for row in dataset.findings().to_pylist() if row["code"] == code]


def test_the_path_goes_over_to_the_card_that_came_last(opened):
    scene = Scene(2)
    scene.kernel(0, 0, 10), scene.kernel(1, 0, 30)
    scene.meet([10, 30], 35)
    scene.kernel(0, 35, 60), scene.kernel(1, 35, 40)
    assert path(opened(scene)) == [(1, "computing", 30), (0, "transfer", 5), (0, "computing", 25)]


def test_a_collective_that_computing_hides_is_not_on_the_path(opened):
    scene = Scene(2)
    scene.kernel(0, 0, 50), scene.kernel(1, 0, 40)
    scene.meet([10, 30], 35)
    assert path(opened(scene)) == [(0, "computing", 50)]


def test_each_gap_has_the_kind_that_the_records_show(opened):
    scene = Scene(1)
    scene.kernel(0, 0, 10, launched=-1)
    scene.kernel(0, 10.01, 20, launched=1)
    scene.kernel(0, 25, 30, launched=2)
    scene.kernel(0, 34, 40, launched=3)
    scene.add("tasks", 0, 30, 33.9, id=row_id("tasks", 99), task_type="MEMCPY_ASYNC")
    scene.kernel(0, 43, 50, launched=42.99)
    scene.kernel(0, 52, 60)
    gaps = [(kind, ms) for _, kind, ms in path(opened(scene)) if kind != "computing"]
    assert gaps == [("dispatch", 0.01), ("stall", 5), ("copy", 4), ("host", 3), ("idle", 2)]


@pytest.mark.parametrize(("synchronises", "saving"), [(False, 4), (True, 10)])
def test_a_faster_card_gains_nothing_on_a_launch_that_does_not_wait_for_it(synchronises, saving, opened):
    """Mended, the collective would end at 11 and not at 21. The next launch is at 17, or else follows it."""
    scene = Scene(2)
    for rank, end in enumerate([10, 20]):
        scene.add("api_calls", rank, -3, -2, name="aclrtSynchronizeDevice")
        scene.kernel(rank, 0, end, launched=-1)
        if synchronises:
            scene.add("api_calls", rank, 1, 21, name="aclrtSynchronizeStream")
        scene.kernel(rank, 21.01, 30, launched=21.005 if synchronises else 17, name="Adam")
        scene.add("api_calls", rank, 25, 30.01, name="aclrtSynchronizeDevice")
    scene.meet([10, 20], 21)
    assert savings(opened(scene), "slow_card") == [([1], pytest.approx(saving, abs=0.02))]


def test_a_wait_inside_an_engines_own_kernel_is_not_the_waiting_cards_work(opened):
    scene = Scene(2)
    for rank, end in enumerate([10, 20]):
        scene.kernel(rank, 0, end)
        scene.kernel(rank, end, 22, name="MoeDistributeDispatch", is_communication=True)
    scene.meet([22, 22], 23)
    assert savings(opened(scene), "slow_card") == [([1], 10)]


def test_matches_that_contradict_each_other_still_give_a_path(opened):
    scene = Scene(2)
    scene.kernel(0, 0, 10), scene.kernel(1, 0, 10)
    scene.meet([10, 10], 20), scene.meet([20, 20], 30)
    arrivals = scene.tables["collective_arrivals"]
    arrivals[1]["match"], arrivals[3]["match"] = 1, 0
    assert sum(ms for *_, ms in path(opened(scene))) == 30


def test_gaps_with_no_launch_on_record_are_not_judged(opened):
    scene = Scene(1)
    scene.kernel(0, 0, 10), scene.kernel(0, 90, 100)
    (facts,) = opened(scene).summary()["captures"]
    assert "host_bound" not in [row["code"] for row in facts["findings"]]
    assert [row["code"] for row in facts["not_judged"]] == ["host_bound"]
    assert facts["replay"]["error_ratio"] == pytest.approx(0.8)
