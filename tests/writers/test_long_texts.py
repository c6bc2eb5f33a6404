"""Rows with long texts, such as call stacks, move in batches that are bounded by bytes."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from profetl.columns import reorder
from profetl.dataset.joined_rows import joined_rows
from tests.support.converting import convert
from tests.support.datasets import dataset, row_id
from tests.support.perfetto_trace import export
from tests.writers.scenes import timed

TEXT_BYTES, LIMIT = 1000, 10_000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reorder, "CHUNK_ROWS", 64)
    monkeypatch.setattr(reorder, "CHUNK_TEXT_BYTES", LIMIT)


def shapes(number):
    return f"{number},".ljust(TEXT_BYTES, "1")


def shuffled(folder, count=100):
    """Tasks on three streams, out of order. Two in three are kernels, with long shapes."""
    numbers = random.Random(0).sample(range(count), count)
    tasks = [timed(10 * n, 5, name=f"op{n}", stream=n % 3, task_number=n, id=row_id("tasks", n)) for n in numbers]
    kernels = [task | {"input_shapes": shapes(task["task_number"])} for task in tasks[::-1] if task["stream"]]
    return dataset(folder, tasks=tasks, kernels=kernels), numbers


def test_joined_rows_come_in_order_and_within_the_limit(tmp_path):
    store, numbers = shuffled(tmp_path / "in")
    columns = {"tasks": ["name"]}, {"kernels": ["input_shapes"]}
    chunks = list(joined_rows(store, 1, *columns, np.array(numbers), tmp_path))
    assert [name for chunk in chunks for name in chunk["name"].to_pylist()] == [f"op{n}" for n in range(100)]
    texts = [chunk.get("input_shapes", pa.nulls(len(chunk["name"]))).to_pylist() for chunk in chunks]
    assert [text for chunk in texts for text in chunk] == [shapes(n) if n % 3 else None for n in range(100)]
    assert max(len("".join(filter(None, chunk))) for chunk in texts) == LIMIT


def test_each_slice_keeps_its_lane_and_text(tmp_path):
    export(shuffled(tmp_path / "in")[0], "chrome", tmp_path / "out")
    (path,) = (tmp_path / "out").glob("*.json")
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event.get("name", "").startswith("op")]
    assert [event["args"].get("input_shapes") for event in events] == [shapes(n) if n % 3 else None for n in range(100)]
    lanes = [event["tid"] for event in events]
    assert len(set(lanes)) == 3
    assert lanes == [lanes[n % 3] for n in range(100)]


@pytest.mark.parametrize("to", ["perfetto", "insight"])
def test_bytes_do_not_depend_on_working_sizes(to, tmp_path, set_sizes):
    written = []
    for name, sizes in (("usual", {}), ("tiny", {"batch_rows": 23, "spool_bytes": 20_000})):
        set_sizes(**sizes)
        export(shuffled(tmp_path / f"in-{name}")[0], to, out := tmp_path / name)
        written.append({path.relative_to(out): path.read_bytes() for path in out.rglob("*.*")})
    assert written[0]
    assert written[0] == written[1]


def test_a_row_group_is_small_even_once_a_shared_text_is_decoded(tmp_path, set_sizes):
    set_sizes(spool_bytes=4 * LIMIT)
    op = {"ph": "X", "cat": "cpu_op", "name": "add", "pid": 1, "tid": 1, "dur": 1, "args": {"Call stack": shapes(0)}}
    (trace := tmp_path / "trace_view.json").write_text(json.dumps([op | {"ts": 1.76e15 + 2 * n} for n in range(100)]))
    sizes = [len(batch) for batch in convert(trace, tmp_path / "out").batches("framework_ops", ["call_stack"])]
    assert sum(sizes) == 100
    assert max(sizes) * TEXT_BYTES <= 2 * LIMIT
