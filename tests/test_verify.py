import json
import re
import sqlite3
from contextlib import closing

import pytest

import profetl
from fixtures.generator.raw import CommTask, Prof, collective, kernel
from tests.readers.raw_samples.conftest import sampled_export
from tests.support import vendor
from tests.support.captures import MSPROF, PYTORCH, RANK0, SYNTHETIC_PROFS, folder_of, sweep
from tests.support.converting import profetl as run

WITH_EXPORTS = ("310b-addcmul", "910b-add-pmu", "910b-div-level1", "910b-mix-contexts", "910b-qwen", "910b-spmm-l2")
# The rows of TASK of two kernels in the middle of a capture.
KERNEL, OTHER = (
    f"(SELECT TASK.rowid FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId) ORDER BY startNs LIMIT 1 OFFSET {at})"
    for at in (6, 7)
)
LAUNCH = f"(SELECT connectionId FROM TASK WHERE rowid = {OTHER})"


@pytest.fixture(params=[MSPROF, *sweep("raw/910b-div-level1")])
def root(request, copy_of):
    """A copy of a capture with a db export."""
    return copy_of(request.param)


def differences(results):
    return {(result["export"], result["table"]): result["differences"] for result in results if result["differences"]}


def change_db(root, sql):
    with closing(sqlite3.connect(next(root.rglob("msprof_*.db")))) as db, db:
        assert db.execute(sql).rowcount


@pytest.mark.parametrize("capture", [PYTORCH, *SYNTHETIC_PROFS, *sweep(*(f"raw/{name}" for name in WITH_EXPORTS))])
def test_every_capture_passes(capture):
    results = profetl.verify(folder_of(capture))
    assert differences(results) == {}
    for result in (result for result in results if result["table"] in ("tasks", "kernels", "api_calls")):
        assert result["compared_rows"] == result["export_rows"] > 0
    assert {"tasks", "kernels", "api_calls"} <= {result["table"] for result in results}


def test_a_constant_shift_is_reported(captures):
    done = run("verify", captures / "raw/310b-addcmul")
    assert done.returncode == 0
    assert "note: text kernels: the export's times have a constant shift of -2,454 ns" in done.stdout


def test_one_changed_duration_in_the_database_fails(root):
    change_db(root, f"UPDATE TASK SET endNs = endNs + 20 WHERE rowid = {KERNEL}")
    done = run("verify", root, "--json")
    assert done.returncode == 1
    found = differences(json.loads(done.stdout))
    assert found.keys() == {("db", "tasks"), ("db", "kernels")}
    ours, theirs = re.fullmatch(
        r"dur_ns differs in 1 row: .*\(raw (\d+), export (\d+)\)", *found["db", "tasks"]
    ).groups()
    assert int(theirs) - int(ours) == 20


@pytest.mark.parametrize("pattern", ["op_summary_*.csv", "msprof_2*.json"])
@pytest.mark.parametrize("capture", [MSPROF, *sweep("raw/910b-spmm-l2")])
def test_one_changed_duration_in_a_text_export_fails(capture, copy_of, pattern):
    root = copy_of(capture, "*.db")
    file = next(root.rglob(pattern))
    if file.suffix == ".csv":
        header, first, *rest = file.read_text().splitlines()
        cells, column = first.split(","), header.split(",").index("Task Duration(us)")
        cells[column] = str(float(cells[column]) + 0.5)
        file.write_text("\n".join([header, ",".join(cells), *rest, ""]))
    else:
        events = json.loads(file.read_text())
        next(event for event in events if event.get("args", {}).get("Subtask Id") == 0)["dur"] += 0.5
        file.write_text(json.dumps(events))
    export = "op_summary.csv" if file.suffix == ".csv" else "text"
    assert differences(profetl.verify(root))[export, "kernels"][0].startswith("dur_ns differs in 1 row")


@pytest.mark.parametrize(
    ("sql", "table", "says"),
    [
        ("UPDATE TASK SET startNs = startNs + 50000, endNs = endNs + 50000", "tasks", "constant shift of +50,000 ns"),
        (f"UPDATE CANN_API SET startNs = startNs - 9 WHERE connectionId = {LAUNCH}", "api_calls", "start_ns differs"),
        (
            f"UPDATE TASK SET taskId = 9999 WHERE rowid = {KERNEL}",
            "tasks",
            "the raw data lacks what the export has in 1 row",
        ),
        (f"DELETE FROM TASK WHERE rowid = {KERNEL}", "kernels", "the export lacks what the raw data has in 1 row"),
        ("UPDATE COMPUTE_TASK_INFO SET name = name + 1 WHERE rowid % 2", "kernels", "name differs"),
        ("UPDATE TASK_PMU_INFO SET value = value * 2 + 99 WHERE rowid = 1", "kernel_metrics", "differs in 1 row"),
        (f"UPDATE TASK SET connectionId = {LAUNCH} WHERE rowid = {KERNEL}", "flows", "lacks the export's link"),
        ("UPDATE AICORE_FREQ SET freq = 5", "counters", "value differs"),
    ],
)
def test_other_changes_fail(root, sql, table, says):
    change_db(root, sql)
    assert any(says in line for line in differences(profetl.verify(root))["db", table])


@pytest.mark.parametrize("chip", [0, 5, 15])
def test_the_vendors_exports_of_every_sampled_kind_pass(tmp_path, chip):
    _, root, export = sampled_export(chip, "1.0", tmp_path)
    results = profetl.verify(export.restore(root))
    assert differences(results) == {}
    compared = {result["table"] for result in results if result["result"] == "same"}
    assert compared >= {"markers", "events", "memory_samples", "allocations", "counters"}


def test_a_backward_operator_linked_to_another_forward_one_fails(copy_of):
    root = copy_of(RANK0)
    forward = "SELECT connectionId FROM PYTORCH_API WHERE sequenceNumber IN (500, 501) AND fwdThreadId = 0"
    with closing(sqlite3.connect(next(root.rglob("ascend_pytorch_profiler_0.db")))) as db, db:
        (first,), (second,) = db.execute(forward).fetchall()
        swap = "UPDATE PYTORCH_API SET connectionId = ?1 + ?2 - connectionId WHERE connectionId IN (?1, ?2)"
        db.execute(swap, (first, second))
    (line,) = differences(profetl.verify(root))["db", "flows"]
    assert "lacks the export's link in 4 rows" in line  # two to the device, and two to the backward pass


def test_a_changed_sample_fails(tmp_path):
    _, root, export = sampled_export(5, "1.0", tmp_path)
    change_db(export.restore(root), "UPDATE HBM SET bandwidth = bandwidth * 1.01 WHERE rowid = 12")
    assert differences(profetl.verify(root))["db", "counters"][0].startswith("value differs in 1 row: HBM/")


def test_the_vendors_sio_rate_on_the_310b_is_a_note(tmp_path):
    _, root, export = sampled_export(7, "1.0", tmp_path)
    results = profetl.verify(export.restore(root))
    assert ("text", "counters") not in differences(results)
    assert any("1,000 times too high" in note and "SIO/" in note for result in results for note in result["notes"])


def test_communication_is_compared(tmp_path):
    prof = Prof(dur_ns=2_000_000)
    tasks = [CommTask("Notify_Wait", 20_000, 3_000, peer=1), CommTask("Memcpy", 24_000, 2_000, 1, 4096, "SDMA", "HCCS")]
    collective(prof.device(0), "hcom_allReduce_", 1_000, tasks, group="tp", rank=0, size=2)
    root = prof.write(tmp_path)
    vendor.export("verify-collective", root, "msprof.db", "msprof.json").restore(root)
    results = profetl.verify(root)
    assert differences(results) == {}
    same = {(result["export"], result["table"]) for result in results if result["result"] == "same"}
    assert same >= {(export, table) for export in ("db", "text") for table in ("collectives", "comm_tasks")}
    change_db(root, "UPDATE COMMUNICATION_TASK_INFO SET size = 8192 WHERE size = 4096")
    assert differences(profetl.verify(root))["db", "comm_tasks"][0].startswith("bytes differs in 1 row")


@pytest.mark.parametrize(("wait_ms", "differs"), [(0.003, False), (0.004, True)])
def test_a_communication_summary_is_compared_with_what_the_tasks_give(tmp_path, wait_ms, differs):
    prof = Prof(dur_ns=2_000_000)
    tasks = [CommTask("Notify_Wait", 20_000, 3_000, peer=1), CommTask("Memcpy", 24_000, 2_000, 1, 4096, "SDMA", "HCCS")]
    collective(prof.device(0), "hcom_allReduce_", 1_000, tasks, group="tp", rank=0, size=2)
    root = prof.write(tmp_path)
    vendor.export("verify-collective", root, "msprof.db", "msprof.json").restore(root)
    name = re.search(r'"(hcom_allReduce__\w+)"', next(root.rglob("msprof_*.json")).read_text())[1]
    times = {"Elapse": 0.006, "Transit": 0.002, "Wait": wait_ms, "Synchronization": 0.003, "Idle": 0.001}
    entry = {"Communication Time Info": {f"{part} Time(ms)": ms for part, ms in times.items()}}
    (root / "analyze").mkdir()
    (root / "analyze/communication.json").write_text(json.dumps({name: entry}))

    found = differences(profetl.verify(root))
    assert list(found) == ([("text", "collectives")] if differs else [])
    assert all(line.startswith("wait_ns differs") for lines in found.values() for line in lines)


def test_lost_raw_data_fails_and_names_the_damage(root):
    file = next(root.rglob("stars_soc.data.0.slice_0"))
    file.write_bytes(file.read_bytes()[:-1000])
    results = profetl.verify(root)
    assert ("db", "tasks") in differences(results)
    assert any("the raw form is damaged" in note for result in results for note in result["notes"])


def test_an_unreadable_export_fails(root):
    next(root.rglob("msprof_*.db")).write_bytes(b"not a database, though it has the name of one" * 9)
    done = run("verify", root)
    assert done.returncode == 1
    assert "the db form is unreadable" in done.stdout


def test_nothing_to_compare(tmp_path, captures):
    prof = Prof()
    kernel(prof.device(0), "Add", 1_000, 20_000, 5_000)
    for folder, says in ((prof.write(tmp_path), "no export beside"), (captures / "pytorch/db-level0", "no raw data")):
        done = run("verify", folder)
        assert done.returncode == 1
        assert says in done.stdout and "there is nothing to compare" in done.stderr
