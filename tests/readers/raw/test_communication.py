"""Collectives: synthetic ones against the vendor's parser, and real exports turned back into raw records."""

import json
import sqlite3
from contextlib import closing

import pytest

from fixtures.generator.raw import CommTask, Prof, collective
from fixtures.generator.raw.scenes import PLACE, expanded, fused, launched, ring
from tests.readers.raw.compare import DB_TABLES, Db, assert_same_rows
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns

TABLES = f"msprof.db:{DB_TABLES},COMMUNICATION_OP,COMMUNICATION_TASK_INFO,ENUM_HCCL_*"
PARTS = ("elapse", "transit", "wait", "synchronization", "idle")


def assert_same_collectives(store, db):
    groups = dict(rows(store, "comm_groups", "comm_group", "name"))
    enums = {
        kind: {row["id"]: row["name"] for row in db.table(f"ENUM_HCCL_{kind}") if row["id"] < 255}
        for kind in ("DATA_TYPE", "LINK_TYPE", "TRANSPORT_TYPE", "RDMA_TYPE")
    }
    ours = rows(store, "collectives")
    assert [
        (c["start_ns"], c["dur_ns"], c["name"], c["op_type"], groups[c["comm_group"]], c["element_count"],
         c["data_type"], c["algorithm"], c["is_retried"])
        for c in ours
    ] == sorted(
        (c["startNs"], c["endNs"] - c["startNs"], db.text(c["opName"]), db.text(c["opType"]), db.text(c["groupName"]),
         c["count"], enums["DATA_TYPE"][c["dataType"]], db.text(c["algType"]), c["retry"])
        for c in db.table("COMMUNICATION_OP")
    )  # fmt: skip
    # The replays of a task share a number in the db, so tasks are compared by the start of their first run.
    names, starts, first_runs = {c["id"]: c["name"] for c in ours}, {}, {}
    for task in sorted(db.table("TASK"), key=lambda t: t["startNs"]):
        first_runs[task["startNs"]] = starts.setdefault(task["globalTaskId"], task["startNs"])
    assert sorted(
        (first_runs[t["start_ns"]], names[t["collective_id"]], t["name"], t["plane"], t["is_master"],
         t["src_group_rank"], t["dst_group_rank"], t["bytes"], t["link"], t["transport"], t["rdma_type"],
         t["data_type"])
        for t in rows(store, "comm_tasks")
    ) == sorted(
        (starts[t["globalTaskId"]], db.text(t["name"]), db.text(t["taskType"]), t["planeId"],
         t["isMaster"], t["srcRank"], t["dstRank"] if 0 <= t["dstRank"] < 2**32 - 1 else None, t["size"],
         *(enums[kind].get(t[column]) for kind, column in (("LINK_TYPE", "linkType"),
           ("TRANSPORT_TYPE", "transportType"), ("RDMA_TYPE", "rdmaType"), ("DATA_TYPE", "dataType"))))
        for t in db.table("COMMUNICATION_TASK_INFO")
    )  # fmt: skip


def assert_figures(store, report, within_ns):
    """`report` is communication.json's entry for each collective."""
    report = {key.partition("@")[0]: entry for key, entry in report.items() if not key.startswith("Total")}
    transfers = {
        (key, link): rest
        for key, link, *rest in rows(store, "comm_transfers", "collective_id", "link", "bytes", "transit_ns")
    }
    collectives = rows(store, "collectives")
    assert {row["name"] for row in collectives} == set(report)
    for row in collectives:
        times, links = (
            report[row["name"]]["Communication Time Info"],
            report[row["name"]]["Communication Bandwidth Info"],
        )
        for part in PARTS:
            assert row[f"{part}_ns"] == pytest.approx(times[f"{part.title()} Time(ms)"] * 1e6, abs=within_ns), part
        for link, moved in links.items():
            size, time = transfers.get((row["id"], link), (0, 0))
            assert size == round(moved["Transit Size(MB)"] * 1e6)
            assert time == pytest.approx(moved["Transit Time(ms)"] * 1e6, abs=within_ns)


def test_collectives_that_the_host_launches(tmp_path):
    root = launched().write(tmp_path)
    commands = ("export db", "analyze --rule communication")
    export = vendor.export("collectives-910b", root, TABLES, "communication.json", commands=commands)
    store, db = convert(root, tmp_path / "out"), Db(export.table)
    assert_same_rows(store, db)
    assert_same_collectives(store, db)
    assert_figures(store, export.json("communication.json"), within_ns=0.01)
    assert ("tp_group", 1, 4) in rows(store, "comm_groups", "name", "group_rank", "size")
    assert rows(store, "collectives", "bytes", "is_p2p")[1:3] == [(154, False), (4096, True)]


def test_collectives_that_the_ai_cpu_expands(tmp_path):
    root = expanded().write(tmp_path)
    store, db = convert(root, tmp_path / "out"), Db(vendor.export("expanded-910b", root, TABLES).table)
    assert_same_collectives(store, db)
    assert rows(store, "collectives", "is_retried") == [(False,), (True,)]
    assert "raw.undescribed" not in findings(store)


def test_mc2_operators(tmp_path):
    root = fused().write(tmp_path)
    store, export = convert(root, tmp_path / "out"), vendor.export("mc2-910b", root, "msprof.json")
    events = export.json("msprof.json")
    layers = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    lanes = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = sorted(
        (ns(event["ts"]), ns(event["dur"]), event["name"], layers[event["pid"]], lanes[event["pid"], event["tid"]])
        for event in events
        if event["ph"] == "X"
    )
    communication = [(*row[:3], row[4]) for row in slices if row[3] == "Communication"]
    assert rows(store, "collectives", "start_ns", "dur_ns", "name") == [
        row[:3] for row in communication if not row[3].startswith("Plane")
    ]
    assert [
        (*row[:3], f"Plane {row[3]}") for row in rows(store, "comm_tasks", "start_ns", "dur_ns", "name", "plane")
    ] == [row for row in communication if row[3].startswith("Plane")]
    turns = sorted(rows(store, "events", "start_ns", "dur_ns", "name", "layer", "lane"))
    assert len(turns) == 16 and turns == [row for row in slices if row[2].endswith(" 0")]


def test_a_collective_that_the_device_lost_does_not_renumber_the_rest(tmp_path):
    prof = Prof()
    for at in range(3):
        collective(prof.device(0), "hcom_allReduce_", 1000 * (at + 1), ring(20_000 * (at + 1)), **PLACE)
    prof.device(0).data["stars_soc.data.0"][12 * 64 : 24 * 64] = bytes(12 * 64)
    assert rows(convert(prof.write(tmp_path), tmp_path / "out"), "collectives", "seq") == [(0,), (2,)]


def test_a_collective_that_the_host_lost_leaves_the_later_ones_unnumbered(tmp_path):
    prof = Prof()
    for at in range(6):
        collective(prof.device(0), "hcom_allReduce_", 10**7 * at + 1000, ring(10**7 * at + 20_000), **PLACE)
    prof.host.data["aging.compact.task_track"][3 * 64 : 4 * 64] = bytes(64)
    numbers = rows(convert(prof.write(tmp_path), tmp_path / "out"), "collectives", "seq")
    assert numbers == [(0,), (1,), (None,), (None,)]


def as_raw(store, rank):
    """The collectives of an exported card as raw records, on a device whose counter counts nanoseconds."""
    collectives = [row for row in rows(store, "collectives") if row["rank"] == rank]
    members = [row for row in rows(store, "comm_tasks") if row["rank"] == rank]
    prof = Prof(start_ns=(collectives[0]["start_ns"] - 10**6) // 1000 * 1000)
    npu = prof.device(0)
    npu.mhz = 1000
    for at, whole in enumerate(collectives):
        prof.hash(whole["comm_group"], int(whole["comm_group"]))
        tasks = [
            CommTask(
                t["name"], t["start_ns"] - prof.start_ns, t["dur_ns"], t["dst_group_rank"], t["bytes"] or 0,
                t["transport"], t["link"], t["rdma_type"], t["data_type"], t["plane"],
            )
            for t in members
            if t["collective_id"] == whole["id"]
        ]  # fmt: skip
        collective(npu, whole["op_type"], 1000 * (at + 1), tasks, group=whole["comm_group"], rank=rank, size=8)
    return prof


def db_report(file):
    with closing(sqlite3.connect(f"file:{file}?immutable=1", uri=True)) as db:
        columns = ", ".join(f"{part}_time" for part in PARTS)
        report = {
            name: {
                "Communication Time Info": {f"{p.title()} Time(ms)": ms for p, ms in zip(PARTS, times, strict=True)},
                "Communication Bandwidth Info": {},
            }
            for name, *times in db.execute(f"SELECT hccl_op_name, {columns} FROM CommAnalyzerTime")
        }
        moved = "SELECT hccl_op_name, transport_type, transit_size, transit_time FROM CommAnalyzerBandwidth"
        for name, link, size, time in db.execute(moved):
            report[name]["Communication Bandwidth Info"][link] = {"Transit Size(MB)": size, "Transit Time(ms)": time}
    return report


@pytest.mark.extended
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("capture", ["db-level1", "text-level1"])
def test_a_real_export_turned_back_into_raw_records_gives_its_figures_again(
    captures, converted, tmp_path, capture, rank
):
    folder = captures / "pytorch" / capture / f"rank{rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
    if capture == "db-level1":
        report = db_report(folder / "analysis.db")
    else:
        (step,) = json.loads((folder / "communication.json").read_text()).values()
        report = step["collective"]
    store = convert(as_raw(converted(f"pytorch/{capture}"), rank).write(tmp_path), tmp_path / "out")
    assert_figures(store, report, within_ns=20)  # the vendor sums fractions of a nanosecond that its export cut off
