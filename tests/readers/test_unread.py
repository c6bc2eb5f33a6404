"""Nothing inside a capture is skipped unsaid."""

import io
import re
import tarfile

import pyarrow as pa
import pytest

import profetl
from tests.support import vendor
from tests.support.captures import MSPROF, RANK0, folder_of
from tests.support.converting import contents, convert, findings, rows

JSON_REPORTS = {
    "synthetic/msprof-310b": ("op_summary", "task_time", "op_statistic", "api_statistic"),
    MSPROF: ("hbm", "l2_cache", "llc_read_write", "memory_record", "msprof_tx", "operator_memory"),
}


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def data_of(store, *without):
    return contents(store, *without) | {"diagnostics": None, "cards": None}


@pytest.mark.parametrize("form", ["text", "db", "raw"])
def test_every_file_may_be_zstd(copy_of, converted, tmp_path, form):
    root = copy_of(RANK0)
    for file in [file for file in root.rglob("*") if file.is_file() and file.suffix not in (".done", ".complete")]:
        file.with_name(f"{file.name}.zst").write_bytes(zstd(file.read_bytes()))
        file.unlink()
    store = convert(root, tmp_path / "out", form=form, align="none")
    assert data_of(store) == data_of(converted(RANK0, form))
    assert findings(store) == findings(converted(RANK0, form))


def test_a_renamed_zstd_trace_is_known_by_its_content_and_survives_a_cut(converted, tmp_path):
    trace = (folder_of(RANK0) / "ASCEND_PROFILER_OUTPUT/trace_view.json").read_bytes()
    half = len(trace) // 2
    (tmp_path / "whole.json.zst").write_bytes(zstd(trace))
    (tmp_path / "cut.json.zst").write_bytes(zstd(trace[:half]) + zstd(trace[half:])[:-20])
    whole, cut = (convert(tmp_path / f"{name}.json.zst", tmp_path / name) for name in ("whole", "cut"))
    assert len(rows(whole, "framework_ops")) == len(rows(converted(RANK0, "text"), "framework_ops"))
    assert "archive.damaged" in findings(cut, "error")
    assert rows(cut, "framework_ops")


def test_a_tar_may_be_zstd(converted, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.add(folder_of(RANK0), "rank0_ascend_pt")
    (tmp_path / "run.tar.zst").write_bytes(zstd(packed.getvalue()))
    assert data_of(convert(tmp_path / "run.tar.zst", tmp_path / "out", align="none")) == data_of(converted(RANK0))


@pytest.mark.parametrize("capture", JSON_REPORTS)
def test_the_vendors_json_reports_give_the_rows_of_its_csv_files(copy_of, tmp_path, capture):
    """msprof's C++ part writes CSV whatever is asked for, so the 910B has only some reports as JSON."""
    (root,) = copy_of(capture, "mindstudio_profiler_output", "*.db", "analyze").iterdir()
    names = JSON_REPORTS[capture]
    case = f"json-reports-{capture.rpartition('/')[2]}"
    export = vendor.export(case, root, *(f"{name}.json" for name in names), commands=["export summary --format json"])
    export.restore(root)
    as_csv = tmp_path / "csv" / "mindstudio_profiler_output"
    as_csv.mkdir(parents=True)
    for name in names:
        (file,) = folder_of(capture).glob(f"*/mindstudio_profiler_output/{name}_2*.csv")
        (as_csv / file.name).write_bytes(file.read_bytes())
    ours, theirs = convert(root, tmp_path / "a", form="text"), convert(as_csv, tmp_path / "b")
    naming = ("card", "rank", "reference_card")
    assert data_of(ours, *naming) == data_of(theirs, *naming)
    assert rows(ours, "kernel_metrics")
    assert findings(ours, "warning") == findings(theirs, "warning")


def test_an_unknown_file_that_may_hold_data_is_named(copy_of, tmp_path):
    root = copy_of(RANK0)
    for name in ("trace_view.json.lz4", "notes.md", "train.log", "plot.png"):
        (root / name).write_bytes(b"\x04\x22\x4d\x18")
    found = rows(convert(root, tmp_path / "out"), "diagnostics", "code", "file")
    assert [file for code, file in found if code == "input.not_read"] == ["trace_view.json.lz4"]
    assert profetl.inspect(root)[0]["problems"] == [
        "trace_view.json.lz4: no reader knows this file, so it was not read"
    ]


def test_inspect_says_what_convert_would_refuse(copy_of, tmp_path):
    root = copy_of(MSPROF, "*.db")
    assert profetl.inspect(root)[0]["problems"] == []
    for file in root.rglob("info.json*"):
        file.write_text(re.sub(r'("platform_version":\s*")\d+', r"\g<1>9", file.read_text()))
    damage = {
        "op_summary_*": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        "task_time_*": (b"PK\3\4\0\0", "spreadsheet workbook"),
        "memory_record_*": (b"", "it is empty"),
        "msprof_2*.json": (b"<html>", "not JSON"),
    }
    for pattern, (data, _) in damage.items():
        next(root.rglob(pattern)).write_bytes(data)
    problems = profetl.inspect(root)[0]["problems"]
    refused = [message for (message,) in rows(convert(root, tmp_path / "out", form="text"), "diagnostics", "message")]
    assert len(problems) == 5
    assert "platform_version 9 is not a known chip" in problems[-1]
    for _, cause in damage.values():
        assert any(cause in problem for problem in problems)
    assert any("not JSON" in message for message in refused)


@pytest.mark.parametrize(("kept", "sign"), [(True, "op_summary.csv.lz4"), (False, "was set to collect")])
def test_no_option_is_advised_for_what_was_collected(copy_of, tmp_path, kept, sign):
    root = copy_of(RANK0, "*.db", "data", "FRAMEWORK", "kernel_details.csv", "op_summary*", "l2_cache*")
    if kept:
        (root / "op_summary.csv.lz4").write_bytes(b"\x04\x22\x4d\x18")
    (capture,) = profetl.open(convert(root, tmp_path / "out").location.url).summary()["captures"]
    unread = {row["what"]: row["why"] for row in capture["data"]["not_read"]}
    assert sign in unread["op types and shapes"]
    assert sign in unread["pipe utilisation"]
    assert not unread.keys() & {row["what"] for row in capture["data"]["not_collected"]}
