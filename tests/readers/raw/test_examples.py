"""The worked examples in the raw reader's docstrings are what it does."""

import numpy as np

from fixtures.generator.raw import Prof, kernel
from profetl.readers.raw.flips import Flips
from tests.support.converting import convert, rows

US = 1000


def test_how_kernels_get_their_names(tmp_path):
    prof = Prof()
    npu, stream = prof.device(0), 2

    def launch(name, time, task):
        npu.restart_tasks(stream, task)
        kernel(npu, name, time * US, None, 0, op_type=name, stream=stream)

    launch("MatMul", 100, 7)
    launch("Relu", 110, 8)
    npu.flip(stream, 200 * US, 330 * US)
    launch("Add", 300, 8)
    launch("Cast", 605, 9)
    for start, task in ((150, 7), (320, 8), (340, 8), (500, 8), (600, 9), (700, 4)):
        npu.span(stream, task, start * US, 5 * US)

    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert rows(store, "kernels", "name") == [("MatMul",), ("Relu",), ("Add",), ("Add",), ("Cast",), (None,)]
    assert [batch for (batch,) in rows(store, "tasks", "task_batch")] == [0, 0, 1, 1, 1, 1]


def test_a_late_flip():
    flips = Flips(stream=np.array([2]), time_ns=np.array([50]), task=np.array([2]), number=np.array([1]))
    task, time = np.array([65534, 65535, 0, 1, 3]), np.array([10, 20, 30, 40, 60])
    assert flips.batches(np.full(5, 2), task, time).tolist() == [0, 0, 1, 1, 1]
