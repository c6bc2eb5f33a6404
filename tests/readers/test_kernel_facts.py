"""What every form says alike: which tasks are kernels, their kind of core, and the chip."""

import csv
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import profetl
from tests.support.captures import MSPROF, RANK0, sweep
from tests.support.converting import convert, rows

HARDWARE = ("chip", "cube_cores", "vector_cores", "core_mhz")


def change_db(root, *statements):
    with closing(sqlite3.connect(next(root.rglob("msprof_*.db")))) as db, db:
        for sql in statements:
            db.execute(sql)


@pytest.mark.parametrize("capture", sweep("raw/310b-addcmul", "raw/910b-spmm-l2"))
def test_verify_passes_with_placeholders_in_the_kernel_list(copy_of, converted, tmp_path, capture):
    root = copy_of(capture)
    with next(root.rglob("task_time_*.csv")).open() as file:
        idle = [row for row in csv.DictReader(file) if row["kernel_type"] == "PLACE_HOLDER_SQE"]
    path = next(root.rglob("op_summary_*.csv"))
    with path.open("a") as file:
        writer = csv.DictWriter(file, path.read_text().splitlines()[0].split(","), restval="N/A")
        for row in idle:
            ids = {"Device_id": row["Device_id"], "Stream ID": row["stream_id"], "Task ID": row["task_id"]}
            times = {"Task Start Time(us)": row["task_start(us)"], "Task Duration(us)": row["task_time(us)"]}
            writer.writerow(ids | times | {"Task Type": "PLACE_HOLDER_SQE"})
    assert idle
    assert [result["differences"] for result in profetl.verify(root) if result["differences"]] == []
    store = convert(root, tmp_path / "out", form="text")
    for table in ("kernels", "tasks"):
        assert len(rows(store, table)) == len(rows(converted(capture, "text"), table))


def test_a_placeholder_is_a_task_and_no_kernel(copy_of, converted, tmp_path):
    lines = ["Op Name,Task Type,Task Start Time(us),Task Duration(us)", "Add,AI_CORE,5,1", "N/A,PLACE_HOLDER_SQE,7,0"]
    (tmp_path / "op_summary.csv").write_text("\n".join([*lines, ""]))
    store = convert(tmp_path / "op_summary.csv", tmp_path / "text")
    assert rows(store, "kernels", "name") == [("Add",)]
    assert rows(store, "tasks", "task_type") == [(None,), ("PLACE_HOLDER_SQE",)]

    root = copy_of(MSPROF)
    added = "INSERT INTO STRING_IDS VALUES (99999, 'PLACE_HOLDER_SQE')"
    change_db(root, added, "UPDATE COMPUTE_TASK_INFO SET taskType = 99999 WHERE rowid = 1")
    store, before = convert(root, tmp_path / "db", form="db"), converted(MSPROF, "db")
    assert [len(rows(before, table)) - len(rows(store, table)) for table in ("tasks", "kernels")] == [0, 1]


@pytest.mark.parametrize("form", ["db", "text"])
def test_the_core_type_follows_from_the_task_type(copy_of, converted, tmp_path, form):
    root = copy_of(MSPROF)
    change_db(root, "UPDATE COMPUTE_TASK_INFO SET taskType = NULL")
    path = next(root.rglob("op_summary_*.csv"))
    for core in ("AI_VECTOR_CORE", "AI_CORE", "MIX_AIC"):
        path.write_text(path.read_text().replace(f",{core},", ",N/A,"))
    found, stated = convert(root, tmp_path / "out", form=form), converted(MSPROF, form)
    assert rows(found, "kernels", "name", "core_type") == rows(stated, "kernels", "name", "core_type")


@pytest.mark.parametrize(
    ("level0", "level1", "unknown"),
    sweep(("pytorch/db-level0", "pytorch/db-level1", 20), ("pytorch/text-level0", "pytorch/text-level1", 344)),
)
def test_level_0_gives_the_core_types_of_level_1_or_none(converted, level0, level1, unknown):
    found, stated = (Counter(rows(converted(run), "kernels", "name", "core_type")) for run in (level0, level1))
    assert sum(count for (_, core), count in found.items() if core is None) == unknown
    names = {name for name, _ in stated}
    assert {row for row in found if row[1] and row[0] in names} <= set(stated)


@pytest.mark.extended
@pytest.mark.parametrize("form", ["raw", "db"])
def test_a_real_capture_of_level_0_has_every_core_type(converted, form):
    cores = Counter(core for (core,) in rows(converted("raw/910b-qwen", form), "kernels", "core_type"))
    assert cores == {"AI_VECTOR_CORE": 3231, "AI_CORE": 507, "MIX_AIV": 147, "MIX_AIC": 72}


@pytest.mark.parametrize(
    ("capture", "form", "hardware"),
    [
        *((RANK0, form, ("Ascend910B", 20, 40, 1800)) for form in ("text", "db", "raw")),
        *sweep(("mindspore/910a-2023", "auto", ("Ascend910A", 32, None, 1000))),
    ],
)
def test_info_json_gives_the_chip(converted, capture, form, hardware):
    assert set(rows(converted(capture, form), "cards", *HARDWARE)) == {hardware}
