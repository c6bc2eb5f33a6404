"""Data that is there twice is counted once, and records that are rightly equal stay."""

import shutil

import numpy as np
import pytest

from fixtures.generator.framework.scenes import mindspore_scene, torch_scene
from fixtures.generator.raw import Prof, Tensor, kernel
from fixtures.generator.raw.counters import l2_reading
from fixtures.generator.raw.prof import MODEL
from fixtures.generator.raw.sampled import sampled
from fixtures.generator.raw.scenes import L2_EVENTS, captured_graph, counted, eager, expanded, trained
from profetl.readers.duplicates import SeenRecords
from tests.support.converting import convert, findings, rows

RECORD_BYTES = {"api_event": 40, "ts_track": 40, "ffts_profile": 128, "aicpu": 256, ".additional.": 256}


def doubled(file):
    file.write_bytes(file.read_bytes() * 2)


def tripled_after_its_done_file(file):
    file.with_name(f"{file.name}.done").write_text(f"filesize:{file.stat().st_size}\n")
    file.write_bytes(file.read_bytes() * 3)


def under_another_number(file):
    shutil.copy(file, file.with_suffix(".slice_7"))


def as_unaging(file):
    if file.name.startswith("aging."):
        shutil.copy(file, file.with_name(f"un{file.name}"))


def resumed_too_early(file):
    """The later half of the records comes twice."""
    if "_dic" not in file.name and "variable" not in file.name and "lpm" not in file.name:
        content, size = file.read_bytes(), next((n for part, n in RECORD_BYTES.items() if part in file.name), 64)
        if (count := len(content) // size) > 3:
            file.write_bytes(content + content[count // 2 * size :])


def data(store):
    of_the_input = ("captures", "cards", "diagnostics")  # these name its folder
    return {table: rows(store, table) for table in store.manifest.tables if table not in of_the_input}


def assert_counted_once(root, files, repeat, tmp_path, whole, code):
    for file in files:
        repeat(file)
    store = convert(root, tmp_path / f"out-{repeat.__name__}")
    assert data(store) == data(whole), repeat.__name__
    assert findings(store).keys() - findings(whole).keys() == {code}, repeat.__name__
    assert findings(store, "error") == {}


SCENES = {
    "trained": trained,
    "expanded": expanded,
    "captured": captured_graph,
    "counted": lambda: counted(5, "PipeUtilization"),
    "sampled": lambda: sampled(5),
}


@pytest.mark.parametrize("name", SCENES)
def test_every_kind_is_counted_once(tmp_path, name):
    whole = convert(SCENES[name]().write(tmp_path / "whole"), tmp_path / "out")
    assert "raw.repeated" not in findings(whole)
    ways = [doubled, under_another_number]
    ways += {"trained": [as_unaging, tripled_after_its_done_file, resumed_too_early], "sampled": []}.get(
        name, [resumed_too_early]
    )
    for repeat in ways:
        root = SCENES[name]().write(tmp_path / repeat.__name__)
        assert_counted_once(root, list(root.rglob("*.slice_0")), repeat, tmp_path, whole, "raw.repeated")


def test_slices_that_are_cut_inside_records(tmp_path):
    whole = convert(eager().write(tmp_path / "whole"), tmp_path / "out")
    for repeat in (doubled, under_another_number):
        root = eager().write(tmp_path / repeat.__name__, slice_bytes=300)
        assert_counted_once(root, list(root.glob("device_0/data/*.slice_1")), repeat, tmp_path, whole, "raw.repeated")


@pytest.mark.parametrize("sizes", [{}, {"batch_rows": 1}, {"batch_rows": 2, "spool_bytes": 1}])
def test_equal_records_of_one_stamp_stay_while_their_copies_go(tmp_path, set_sizes, sizes):
    set_sizes(**sizes)
    prof = Prof()
    for at, thread in enumerate((1, 2, 1)):
        inputs = [Tensor((4, at + 1))] * 15  # three equal records
        kernel(prof.device(0), "Concat", 1000 * (at + 1), 9000 * (at + 1), 500, op_type="Concat", inputs=inputs,
               thread=thread)  # fmt: skip
    for _ in range(2):  # a call of no duration, as two equal events
        prof.api("ModelExecute", 5000, None, MODEL, 7)
    tensors = prof.host.data["aging.additional.tensor_info"]
    tensors[:] = b"".join(
        tensors[256 * at : 256 * (at + 1)] for at in (0, 3, 1, 4, 2, 5, 6, 7, 8)
    )  # threads interleave
    for copies in (0, 6):
        tensors += tensors[: 256 * copies]
        store = convert(prof.write(tmp_path / str(copies)), tmp_path / f"out{copies}")
        assert rows(store, "kernels", "input_shapes") == [(";".join([f"4,{at}"] * 15),) for at in (1, 2, 3)]
        assert rows(store, "api_calls", "name", "dur_ns").count(("ModelExecute", 0)) == 1
        assert findings(store).get("raw.repeated", 0) == copies


def test_equal_counters_of_a_replay_stay(tmp_path):
    prof = Prof(4)
    prof.sample["l2CacheTaskProfilingEvents"] = L2_EVENTS[4]
    task = kernel(npu := prof.device(0), "Add", 1000, 10_000, 500, op_type="Add")
    npu.span(2, task, 20_000, 500)
    for _ in range(2):
        l2_reading(npu, 2, task, [40, 60, 0, 5, 50, 0, 0, 0])
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert len(rows(store, "kernel_metrics")) == 2 and "raw.repeated" not in findings(store)


@pytest.mark.parametrize("scene", [torch_scene, mindspore_scene])
def test_framework_files_are_counted_once(tmp_path, scene):
    def write(folder):
        return (run := scene()).write(tmp_path / folder, f"job_{run.suffix}")

    def again_from_the_start(file):  # a download that stopped after a record, and began again
        if file.name.endswith(("op_range", "op_mark", "memory_usage")):
            content = file.read_bytes()
            file.write_bytes(content[: 6 + int.from_bytes(content[2:6], "little")] + content)

    whole = convert(write("whole"), tmp_path / "out")
    for repeat in (doubled, again_from_the_start):
        root = write(repeat.__name__)
        files = [file for file in root.glob("FRAMEWORK/*") if file.suffix != ".json"]
        assert_counted_once(root, files, repeat, tmp_path, whole, "framework.repeated")


def test_a_copy_is_found_long_after_its_original_left_memory(tmp_path, set_sizes):
    set_sizes(spool_bytes=4000)
    records = np.random.default_rng(0).integers(400, size=1000)
    seen = SeenRecords(tmp_path)
    found = [seen.copies(part.astype(np.uint64), part // 3, part * 0, False) for part in np.split(records, 40)]
    assert list(tmp_path.iterdir())
    assert np.concatenate(found).tolist() == [record in records[:at] for at, record in enumerate(records)]
