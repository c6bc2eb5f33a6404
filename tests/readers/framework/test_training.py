from collections import Counter

from fixtures.generator.training import write_training
from tests.support.converting import convert, findings, rows


def test_the_generated_job_is_whole_and_every_step_alike(tmp_path):
    store = convert(write_training(tmp_path, steps=4, operators=100), tmp_path / "out")
    assert findings(store, "error") | findings(store, "warning") == {"capture.ranks_missing": 1}
    assert Counter(rows(store, "kernels", "step")) == {(step,): 100 for step in range(4)}
    assert Counter(rows(store, "collectives", "step")) == {(step,): 2 for step in range(4)}
    assert len(set(rows(store, "steps", "computing_ns", "communication_ns", "preparing_ns"))) == 1
    ops = dict(rows(store, "framework_ops", "id", "name"))
    owners = {(name.split("_")[1], ops[op]) for name, op in rows(store, "kernels", "name", "framework_op_id")}
    assert owners == {(f"op{number}", f"aten::_op{number}") for number in range(100)}
    assert Counter(rows(store, "allocations", "held_ns")) == {(77_000,): 400}
