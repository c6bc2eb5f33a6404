"""Marks, OS calls and memory records, against the vendor's parser."""

import json

import pytest

from fixtures.generator.raw import Prof, marks, usage
from tests.readers.raw_samples.series import CHIPS, layered, series_of
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns


def slices(export, layer):
    return [event for name, event in layered(export) if name == layer and event["ph"] == "X"]


def kilobytes(size):
    return pytest.approx(size / 1024, abs=6e-4)


@pytest.mark.parametrize("chip", CHIPS)
def test_host_marks(sampled_case, chip):
    _, store, export = sampled_case(chip)
    ours = rows(store, "markers", "start_ns", "dur_ns", "name", "tid", "kind", "domain", "stream")
    theirs = [
        (ns(e["ts"]), ns(e["dur"]), e["name"], e["tid"], e["args"]["event_type"], e["args"].get("domain"), None)
        for e in slices(export, "python3")
    ]
    assert len(theirs) == 5
    assert sorted(row for row in ours if row[-1] is None) == sorted(theirs)
    assert json.loads(dict(rows(store, "markers", "name", "extra"))["load"]) == {
        "category": 3,
        "payload_type": 1,
        "payload": 2**40,
    }


@pytest.mark.parametrize("chip", CHIPS[1:])
def test_device_marks_are_named_by_and_linked_to_the_hosts(sampled_case, chip):
    _, store, export = sampled_case(chip)
    by_id = {row["id"]: row for row in rows(store, "markers")}
    ours = [(row["start_ns"], row["dur_ns"], row["name"], row["stream"]) for row in by_id.values() if row["stream"]]
    theirs = [e for e in slices(export, "Ascend Hardware") if e["name"] != "MatMul_1"]
    assert sorted(ours) == sorted((ns(e["ts"]), ns(e["dur"]), e["name"], e["tid"]) for e in theirs)
    links = [(by_id[a], by_id[b]) for kind, a, b in rows(store, "flows", "kind", "from_id", "to_id") if kind == "MsTx"]
    assert len(links) == len(ours) == (3 if chip == 15 else 2)
    assert all(host["tid"] and (host["name"], host["domain"]) == (it["name"], it["domain"]) for host, it in links)


def test_a_message_is_whole_or_absent(tmp_path):
    prof, message = Prof(), "前向 " * 50 + "end"  # its segments are cut inside characters
    marks.mstx(prof, 1, message, 1_000)
    marks.mstx(prof, 2, message, 2_000)
    del prof.host.data["aging.additional.msproftx"][4 * 256 : 5 * 256]
    marks.mstx(prof, 3, "", 3_000)
    assert rows(convert(prof.write(tmp_path), tmp_path / "out"), "markers", "name") == [(message,), (None,), ("",)]


@pytest.mark.parametrize(("version", "point"), [("8.5.0", 11), ("9.1.0", 12)])
def test_a_range_with_one_end_is_counted(tmp_path, version, point):
    prof = Prof()
    prof.info["cannVersion"] = version
    marks.mstx(prof, 1, "open", 1_000, 9_000)
    marks.stamp(prof.device(0), 1, 5_000, stream=2, point=point)
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert rows(store, "markers", "name", "stream") == [("open", None)]
    assert findings(store)["raw.range_cut"] == 1


def test_device_marks_outlive_the_hosts_file(tmp_path):
    prof = Prof()
    marks.stamp(prof.device(0), 1, 5_000, stream=2)
    store = convert(prof.write(tmp_path), tmp_path / "out")
    assert rows(store, "markers", "name", "start_ns", "stream") == [(None, prof.start_ns + 5_000, 2)]


@pytest.mark.parametrize("chip", CHIPS)
def test_os_calls(sampled_case, chip):
    _, store, export = sampled_case(chip)
    ours = sorted(rows(store, "events", "name", "lane", "start_ns", "dur_ns"))
    theirs = sorted(
        (e["name"], f"Thread {e['tid']}", ns(e["ts"]), ns(e["dur"])) for e in slices(export, "OS Runtime API")
    )
    assert len(theirs) == 5
    for our, their in zip(ours, theirs, strict=True):
        assert our[:2] == their[:2]
        assert abs(our[2] - their[2]) < 300 and abs(our[3] - their[3]) <= 1  # the vendor's floats


@pytest.mark.parametrize("chip", CHIPS)
def test_allocations(sampled_case, chip):
    prof, store, export = sampled_case(chip)
    early, *lives = [row for row in rows(store, "allocations") if row["component"] == "GE"]
    for ours, theirs in zip(
        lives, sorted(export.csv("operator_memory.csv"), key=lambda r: r["Allocation Time(us)"]), strict=True
    ):
        assert (ours["name"], ours["allocated_ns"]) == (theirs["Name"], ns(theirs["Allocation Time(us)"]))
        assert (ours["held_ns"] or 0) == ns(theirs["Duration(us)"])
        assert float(theirs["Size(KB)"]) == kilobytes(ours["bytes"])
        for moment in ("Allocation", "Release"):
            for total in ("Allocated", "Reserved"):
                size = ours[f"{total}_at_{moment}_bytes".lower()] or 0
                assert float(theirs[f"{moment} Total {total}(KB)"]) == kilobytes(size)
    # The vendor drops a free whose allocation came before the collection.
    assert (early["bytes"], early["allocated_ns"], early["released_ns"]) == (64, None, prof.start_ns + 1_000)
    assert lives[-1]["released_ns"] is None

    totals = [row for row in rows(store, "memory_samples") if row["component"] == "GE"]
    assert [(row["ts_ns"], kilobytes(row["allocated_bytes"]), kilobytes(row["reserved_bytes"])) for row in totals] == [
        (ns(row["Timestamp(us)"]), float(row["Total Allocated(KB)"]), float(row["Total Reserved(KB)"]))
        for row in export.csv("memory_record.csv")
    ]


@pytest.mark.parametrize("chip", CHIPS)
def test_static_memory(sampled_case, chip):
    _, store, export = sampled_case(chip)
    *blocks, total = export.csv("static_op_mem.csv")
    ours = [row for row in rows(store, "allocations") if row["component"] == "static graph"]
    columns = ("Op Name", "Graph ID", "Model Name", "Node Index Start", "Node Index End")
    assert [(row["name"], *map(str, json.loads(row["extra"]).values()), row["bytes"] / 1024) for row in ours] == [
        (*(row[column].replace("4294967295", "None") for column in columns), float(row["Size(KB)"])) for row in blocks
    ]
    sizes = rows(store, "memory_samples", "component", "reserved_bytes")
    assert ("static graph", float(total["Size(KB)"]) * 1024) in sizes


@pytest.mark.parametrize("chip", CHIPS[1:])
def test_module_memory(sampled_case, chip):
    _, store, export = sampled_case(chip)
    ours = rows(store, "memory_samples", "kind", "component", "ts_ns", "reserved_bytes")
    assert sorted(row[1:] for row in ours if row[0] == "module") == sorted(
        (row["Component"], ns(row["Timestamp(us)"]), float(row["Total Reserved(KB)"]) * 1024)
        for row in export.csv("npu_module_mem.csv")
    )


def test_microseconds_in_32_bits_wrap(tmp_path):
    times = [minutes * 60 * 10**9 for minutes in (70, 71, 72, 140, 143, 144)]
    prof = Prof(dur_ns=times[-1])
    usage.npu_mem(prof.device(0), times)
    samples = series_of(convert(prof.write(tmp_path), tmp_path / "out"))["NPU MEM", "hbm", "Device"]
    assert [time - prof.start_ns for time in samples] == times
