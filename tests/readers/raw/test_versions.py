"""Older and newer layouts, against today's layout of the same job and against the vendor's parser of their date."""

import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from fixtures.generator.raw import Prof, toolkit_of
from fixtures.generator.raw.marks import mstx
from fixtures.generator.raw.prof import UPTIME_NS
from fixtures.generator.raw.scenes import captured_graph, eager, expanded, fused, reused_ids, trained
from tests.support import vendor
from tests.support.converting import convert, findings, rows

# The commit of Ascend/msprof that ended a layout, and the day before it.
ENDED = {
    "ceb917924": "2024-04-23", "04c634da9": "2024-08-27", "12a7bda8a": "2024-11-18", "0557dd6e5": "2025-02-15",
    "4a19ffc04": "2025-12-28",
}  # fmt: skip
TABLES = ("api_calls", "tasks", "kernels", "collectives", "comm_tasks", "comm_groups", "markers", "events", "flows")
# Old toolkits have no domains and no names of binaries, and they divide MC2 into other phases.
NOT_RECORDED = {"markers": ["domain"], "tasks": ["kernel_name"], "events": ["name"]}
GUARDS = {"raw.unknown_layout", "raw.impossible_values", "raw.unknown_hash", "raw.repeated", "raw.versions_differ"}
START = Prof().start_ns


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A scene as the toolkit of a date records it: its folder, and our dataset of it."""

    @cache
    def record(scene, date="9999"):
        folder = tmp_path_factory.mktemp("version")
        with toolkit_of(date):
            root = scene().write(folder / "in")
        return root, convert(root, folder / "out")

    return record


def table(store, name, *without):
    return [{key: value for key, value in row.items() if key not in without} for row in rows(store, name)]


def problems(store):
    found = findings(store, "error") | findings(store, "warning")
    return {code: count for code, count in found.items() if code.startswith("raw.")}


def theirs(recorded, scene, commit, *tables):
    """Our dataset, and the tables that the parser from just before `commit` made of the same capture."""

    def run(command, copy):
        program = Path(command[0], f"before-{commit}", "analysis/msprof/msprof.py")
        subprocess.run([sys.executable, program, "export", "timeline", "-dir", copy], check=True)
        return {"msprof": f"{commit}^", "with_cpp": False}

    root, store = recorded(scene, ENDED[commit])
    export = vendor.recorded(f"{scene.__name__}-{ENDED[commit]}", root, tables, "PROFETL_MSPROF_HISTORY", run)
    return store, export


def host_ns(ticks):
    return START + (ticks - Prof().ticks(0)) * 10


@pytest.mark.parametrize(
    "scene, date",
    [
        *((trained, date) for date in ("2024-08-27", "2024-11-18", "2025-02-15")),
        (expanded, "2025-02-15"),
        (fused, "2024-11-18"),
        (captured_graph, "2025-12-28"),
    ],
)
def test_an_old_layout_gives_todays_rows(recorded, scene, date):
    (_, old), (_, new) = recorded(scene, date), recorded(scene)
    assert problems(old) == problems(new) == {}
    for name in TABLES:
        not_recorded = NOT_RECORDED.get(name, [])
        assert table(old, name, *not_recorded) == table(new, name, *not_recorded), name
    assert {domain for (domain,) in rows(old, "markers", "domain")} <= {None}


@pytest.mark.parametrize("commit", ["ceb917924", "04c634da9", "12a7bda8a", "0557dd6e5"])
def test_collectives_copies_and_marks_are_those_of_the_old_parser(recorded, commit):
    store, export = theirs(
        recorded, trained, commit, "hccl_info.db:HcclOpInfo", "msproftx.db:MsprofTx*", "runtime.db:MemcpyInfo"
    )
    assert problems(store) == {}
    operators = export.table("HcclOpInfo", "hccl_info.db")
    assert rows(store, "collectives", "data_type", "algorithm", "element_count", "comm_group") == [
        (row["data_type"], row["alg_type"], row["count"], row["group_name"]) for row in operators
    ]
    marks = [row for name in export.json("msproftx.db") for row in export.table(name, "msproftx.db")]
    assert len(operators) == 2 and len(marks) >= 2
    assert [mark for mark in rows(store, "markers", "start_ns", "dur_ns", "name", "kind", "tid") if mark[4]] == sorted(
        (host_ns(m["start_time"]), (m["end_time"] - m["start_time"]) * 10, m["message"], m["event_type"], m["tid"])
        for m in marks
    )
    (copy,) = export.table("MemcpyInfo", "runtime.db")
    assert (copy["data_size"], "device to host") in rows(store, "tasks", "bytes", "direction")
    if ENDED[commit] < "2024-12-17":  # since then, the vendor's Python parser reads another field as the direction
        assert copy["memcpy_direction"] == 2


def test_the_ai_cpus_collectives_are_those_of_the_old_parser(recorded):
    store, export = theirs(recorded, expanded, "12a7bda8a", "kfc_info.db:KfcInfo,DeviceHcclOpInfo")
    assert rows(store, "collectives", "is_retried", "algorithm", "element_count", "comm_group") == [
        (row["retry"], row["alg_type"], row["count"], row["group_name"])
        for row in export.table("DeviceHcclOpInfo", "kfc_info.db")
    ]
    ids = {key: (stream, number) for key, stream, number in rows(store, "tasks", "id", "stream", "task_number")}
    ours = {
        ids[row["id"]]: (row["name"], row["bytes"], row["transport"], row["src_group_rank"], row["dst_group_rank"])
        for row in rows(store, "comm_tasks")
    }
    tasks = export.table("KfcInfo", "kfc_info.db")
    assert len(tasks) == 10
    for row in tasks:
        peer = None if row["remote_rank"] == 2**32 - 1 else row["remote_rank"]
        expected = (row["op_name"], row["size"], row["transport_type"], row["local_rank"], peer)
        assert ours[row["stream_id"], row["task_id"]] == expected


def test_the_phases_of_mc2_are_those_of_the_old_parser(recorded):
    store, export = theirs(recorded, fused, "0557dd6e5", "msprof.json")
    events = [event for event in export.json("msprof.json") if event["ph"] == "X" and event["name"].endswith(" 0")]
    assert len(events) == 16
    assert sorted(rows(store, "events", "name", "dur_ns")) == sorted(
        (e["name"], round(e["dur"] * 1000)) for e in events
    )


def test_a_captured_graph_is_that_of_the_old_parser(recorded):
    store, export = theirs(recorded, captured_graph, "4a19ffc04", "rts_track.db:RuntimeOpInfo")
    described = {
        (row["op_name"], row["op_type"], row["task_type"], row["block_dim"], row["input_shapes"].strip('"'))
        for row in export.table("RuntimeOpInfo", "rts_track.db")
        if row["tensor_num"]
    }
    kernels = rows(store, "kernels", "name", "op_type", "core_type", "block_num", "input_shapes")
    assert described and described == {kernel for kernel in kernels if kernel[4]}


@pytest.mark.parametrize("date", ["2024-11-18", "9999"])
def test_the_layout_is_found_with_no_dictionary_and_a_short_message(tmp_path, date):
    with toolkit_of(date):
        prof, short = trained(), Prof()
    mstx(short, 1, "io", 4000)
    for index, capture in enumerate((prof, short)):
        root = capture.write(tmp_path / str(index))
        (root / "host/data/unaging.additional.hash_dic.slice_0").unlink(missing_ok=True)
        store = convert(root, tmp_path / f"out{index}")
        assert ("io",) in rows(store, "markers", "name")
        assert rows(store, "collectives", "element_count") == [(2**20,), (77,)] * (capture is prof)


@pytest.mark.parametrize("keep_first", [True, False])
@pytest.mark.parametrize("scene", [captured_graph, reused_ids])
def test_second_versions_give_the_same_rows(recorded, tmp_path, scene, keep_first):
    store = convert(scene().add_second_versions(keep_first).write(tmp_path), tmp_path / "out")
    assert problems(store) == problems(recorded(scene)[1])
    for name in TABLES:
        assert rows(store, name) == rows(recorded(scene)[1], name)


def test_records_that_only_the_second_version_has_are_reported(tmp_path):
    prof = captured_graph().add_second_versions()
    del prof.host.data["aging.compact.task_track"][-128:]
    assert findings(convert(prof.write(tmp_path), tmp_path / "out"))["raw.versions_differ"] == 2


def test_a_layout_that_nobody_knows_is_refused(tmp_path):
    prof = trained()
    data = prof.host.data["aging.compact.hccl_op_info"]
    for at in range(0, len(data), 64):  # a field of four bytes comes before the algorithm
        data[at + 26 : at + 64] = b"\1\0\0\0" + data[at + 26 : at + 60]
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert problems(store) == {"raw.unknown_layout": 1} and rows(store, "cards", "status") == [("partial",)]
    assert rows(store, "collectives", "element_count", "algorithm") == [(None, None)] * 2


@pytest.mark.parametrize(
    "file, offset, form, value, code",
    [
        ("compact.hccl_op_info", 34, "q", -1024, "raw.impossible_values"),
        ("additional.hccl_info", 112, "q", -2, "raw.impossible_values"),
        ("additional.hccl_info", 56, "i", -4, "raw.impossible_values"),
        ("additional.tensor_info", 32, "I", 6, "raw.impossible_values"),
        ("compact.hccl_op_info", 42, "Q", 2**40 + 1, "raw.unknown_hash"),
        ("compact.node_basic_info", 36, "Q", 2**40 + 1, "raw.unknown_hash"),
        ("api_event.data", 32, "Q", 2**40 + 1, "raw.unknown_hash"),
    ],
)
def test_a_value_that_cannot_be_right_is_reported(tmp_path, file, offset, form, value, code):
    prof = trained()
    struct.pack_into(f"<{form}", prof.host.data[f"aging.{file}"], offset, value)
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert problems(store)[code] == 1
    amounts = rows(store, "collectives", "element_count") + rows(store, "comm_tasks", "bytes")
    assert all(amount is None or amount >= 0 for (amount,) in amounts)


def test_an_unknown_type_of_ai_cpu_record_is_reported(tmp_path):
    prof = eager()
    prof.device(0).record("aicpu", struct.pack("<HHIIIQ232x", 0x5A5A, 6000, 77, 1, 232, UPTIME_NS))
    assert findings(convert(prof.write(tmp_path), tmp_path / "out"))["raw.unknown_sample"] == 1


@pytest.mark.extended
def test_the_guards_are_silent_on_real_captures(captures, converted):
    names = [f"raw/{folder.name}" for folder in sorted((captures / "raw").iterdir()) if any(folder.rglob("*.slice_0"))]
    assert len(names) >= 7
    for name in names:
        assert not GUARDS & findings(converted(name, "raw")).keys(), name
