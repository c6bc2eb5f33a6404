"""Nothing is counted twice, and rows that are really equal stay."""

import gzip
import shutil

import pytest

from tests.readers.text.reading import Read, folder_with
from tests.support.captures import MSPROF, sweep
from tests.support.converting import contents, convert, findings

REPEATS = {
    "twice": lambda data: data * 2,
    "three times, with line ends": lambda data: (data + b"\n") * 3,
    "a broken-off copy first": lambda data: data[: max(len(data) * 2 // 3, 4200)] + data,
    "a broken-off copy last": lambda data: data + data[: max(len(data) * 2 // 3, 4200)],
}


def data_of(store):
    return contents(store) | {"diagnostics": None, "cards": None}


@pytest.mark.parametrize("repeat", REPEATS)
def test_files_that_repeat_their_content_are_read_once(copy_of, converted, tmp_path, repeat):
    root = copy_of(MSPROF)
    files = list(root.glob("*/mindstudio_profiler_output/*"))
    for file in files:
        file.write_bytes(REPEATS[repeat](file.read_bytes()))
    store = convert(root, tmp_path / "out", form="text", align="none")
    assert data_of(store) == data_of(converted(MSPROF, "text"))
    assert findings(store)["input.repeated_content"] >= 10


def test_equal_rows_and_joined_files_stay(tmp_path):
    header, row, other = "Name,Host Self Duration(us),Host Total Duration(us)\n", "add,1,1\n", "mul,2,2\n"
    for at, (text, count) in enumerate([(header + row * 2000, 2000), (header + row + header + other, 2)]):
        assert (
            len(Read(folder_with(tmp_path / str(at), {"operator_details.csv": text}))["reported_statistics"]) == count
        )
    event = {"ph": "X", "name": "wait", "pid": 1, "tid": 1, "ts": 5, "dur": 1}
    assert len(Read(folder_with(tmp_path, {"trace_view.json": [event] * 500}))["events"]) == 500


def test_a_compressed_file_that_was_appended_to_itself(tmp_path):
    text = b"Name,Host Self Duration(us),Host Total Duration(us)\nadd,1,1\nadd,1,1\n"
    (tmp_path / "operator_details.csv.gz").write_bytes(gzip.compress(text) * 2)
    assert len(Read(tmp_path)["reported_statistics"]) == 2


def with_the_older_layout(root):
    (output,) = root.glob("*/mindstudio_profiler_output")
    for file in output.glob("*_2*"):
        folder = output.parent / "device_0" / ("summary" if file.suffix == ".csv" else "timeline")
        folder.mkdir(exist_ok=True)
        stem, _, stamp = file.name.rpartition("_")
        shutil.copy(file, folder / f"{stem}_0_1_1_{stamp}")
    return output


@pytest.mark.parametrize("capture", [MSPROF, *sweep("raw/310b-addcmul")])
def test_a_report_in_two_layouts_is_read_once(copy_of, converted, tmp_path, capture):
    with_the_older_layout(root := copy_of(capture))
    store = convert(root, tmp_path / "out", form="text", align="none")
    assert data_of(store) == data_of(converted(capture, "text"))
    assert findings(store)["text.superseded"] >= 5


def test_the_other_layout_makes_up_for_damage(copy_of):
    root = copy_of(MSPROF)
    whole, output = Read(root), with_the_older_layout(root)
    for file in (*output.glob("msprof_2*.json"), *output.glob("op_summary*")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    read = Read(root)
    for table in ("kernels", "api_calls"):
        assert read.counted(table, "name", "start_ns") == whole.counted(table, "name", "start_ns")
    assert len(read["tasks"]) == len(whole["tasks"])
