import json
import shutil
from collections import Counter

import pytest

from fixtures.generator.framework import RELEASES, Torch
from fixtures.generator.framework.run import framed
from fixtures.generator.framework.scenes import torch_scene
from fixtures.generator.framework.torch import MALLOC
from fixtures.generator.raw import Prof, kernel
from tests.readers.framework import oracle
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns

OP_COLUMNS = ("category", "name", "start_ns", "dur_ns", "tid", "sequence_number", "forward_tid")
OP_COLUMNS += ("input_shapes", "input_dtypes", "call_stack", "module_hierarchy", "flops")
CASES = {
    "queue": ({}, True),
    "no-queue": ({"with_queue": False, "mhz": "99.998001"}, True),
    "alone": ({"counts_ticks": False}, False),
}


def vendor_op(event):
    args = event["args"]

    def text(key, separator=";"):
        return args.get(key, "").replace(";\r\n", separator) or None

    numbers = (args.get("Sequence number", -1), args.get("Fwd thread id") or -1)
    texts = (text("Input Dims"), text("Input type"), text("Call stack", "\n"), text("Module Hierarchy"))
    flops = int(args["flops"]) if "flops" in args else None
    return (
        event["cat"],
        event["name"],
        *oracle.span(event),
        event["tid"],
        *(n if n >= 0 else None for n in numbers),
        *texts,
        flops,
    )


@pytest.fixture(scope="module", params=CASES)
def both(request, tmp_path_factory):
    settings, with_prof = CASES[request.param]
    folder = tmp_path_factory.mktemp("torch")
    root = torch_scene(**settings).write(folder, with_prof=with_prof)
    keep = ["trace_view.json", "operator_memory.csv", "memory_record.csv"]
    keep += ["kernel_details.csv", "step_trace_time.csv"] * with_prof
    return convert(root, folder / "out"), oracle.analysed(f"torch-{request.param}", root, "torch_npu", *keep)


def test_ops_frames_queue_and_collections_are_the_vendors(both):
    store, export = both
    trace = export.json("trace_view.json")
    theirs = Counter(vendor_op(event) for event in trace if event["ph"] == "X" and event.get("cat"))
    assert len(theirs) > 30
    assert Counter(rows(store, "framework_ops", *OP_COLUMNS)) == theirs
    assert not findings(store, "error")


def test_flows_are_the_vendors(both):
    store, export = both
    trace = export.json("trace_view.json")
    assert len(oracle.vendor_flows(trace, "fwdbwd")) == 4
    for kind in ("async_task_queue", "fwdbwd"):
        assert oracle.our_flows(store, kind) == oracle.vendor_flows(trace, kind), kind
    # The vendor's flows are named by their end, so those to a collective and to its first task are one.
    assert set(oracle.our_flows(store, "async_npu")) == set(oracle.vendor_flows(trace, "async_npu"))


def test_memory_is_the_vendors(both):
    store, export = both
    assert len(export.csv("operator_memory.csv")) >= 8
    assert oracle.our_allocations(store) == oracle.vendor_allocations(export)
    assert oracle.our_memory(store) == oracle.vendor_memory(export, 1 << 20)


@pytest.mark.parametrize("both", ["queue", "no-queue"], indirect=True)
def test_steps_are_the_vendors(both):
    store, export = both
    work = [row for table in ("kernels", "collectives") for row in rows(store, table, "start_ns", "step")]
    theirs = sorted((ns(row["Start Time(us)"]), int(row["Step Id"])) for row in export.csv("kernel_details.csv"))
    assert [step for _, step in sorted(work)] == [step for _, step in theirs] == [3] * 5 + [4] * 5
    columns = {"computing_ns": "Computing", "free_ns": "Free", "communication_ns": "Communication"}
    columns |= {"stage_ns": "Stage", "preparing_ns": "Preparing"}
    expected = [[ns(row[name]) for name in columns.values()] for row in export.csv("step_trace_time.csv")]
    for ours, figures in zip(rows(store, "steps", *columns), expected, strict=True):
        assert ours == pytest.approx(figures, abs=500)  # the vendor sums float microseconds since 1970


def alone(run, folder):
    return convert(run.write(folder, with_prof=False), folder / "out")


@pytest.mark.parametrize("release", RELEASES[:-1])
def test_every_release_gives_what_it_recorded(release, tmp_path):
    newest, older = (alone(torch_scene(release=month), tmp_path / month) for month in (RELEASES[-1], release))
    absent = {"GC": release < "2024-08", "python_function": release < "2024-01"}
    expected = [row for row in rows(newest, "framework_ops", *OP_COLUMNS) if not absent.get(row[0])]
    assert rows(older, "framework_ops", *OP_COLUMNS) == expected
    columns = ("name", "bytes", "allocated_ns", "released_ns", "reserved_at_allocation_bytes")
    ours, full = (Counter(rows(store, "allocations", *columns)) for store in (older, newest))
    external = [size for _, size, *_ in ours - full]  # not yet told apart
    assert external == [1024, 1024] * (release < "2024-04")
    assert not full - ours
    assert findings(older, "warning") == {"framework.unfinished": 1}


@pytest.mark.parametrize(
    ("file", "record"),
    [
        ("torch.op_range", framed(1, b"\7" * 66 + framed(2, "aten::mm"))),
        ("torch.memory_usage", framed(3, b"\7" * 85)),
        ("torch.python_tracer_func", b"\7" * 41),
    ],
)
def test_a_layout_of_another_size_is_refused(file, record, tmp_path):
    run = torch_scene()
    run.files[file] = record * 33
    store = alone(run, tmp_path)
    assert findings(store)["framework.unknown_layout"] == 1
    assert not findings(store, "error")
    kinds = {category for (category,) in rows(store, "framework_ops", "category")}
    found = {"op_range": "cpu_op" in kinds, "memory_usage": bool(rows(store, "allocations"))}
    found["python_tracer_func"] = "python_function" in kinds
    assert [name for name, is_there in found.items() if not is_there] == [file.removeprefix("torch.")]


def test_a_killed_job_takes_its_clock_from_the_collector(tmp_path):
    root = torch_scene().write(tmp_path)
    whole = rows(convert(root, tmp_path / "whole"), "framework_ops", *OP_COLUMNS)
    (root / "profiler_info_0.json").unlink()
    assert rows(convert(root, tmp_path / "killed"), "framework_ops", *OP_COLUMNS) == whole


def test_the_folder_alone_says_what_it_assumed(tmp_path):
    root = torch_scene().write(tmp_path, with_prof=False)
    whole = rows(convert(root, tmp_path / "whole"), "framework_ops", "name", "dur_ns")
    shutil.copytree(root / "FRAMEWORK", tmp_path / "bare" / "FRAMEWORK")
    store = convert(tmp_path / "bare", tmp_path / "out")
    assert rows(store, "framework_ops", "name", "dur_ns") == whole
    assert rows(store, "cards", "clock", "framework") == [("monotonic", "pytorch")]
    assert findings(store)["framework.clock_assumed"] == 1


def test_odd_records_are_kept(tmp_path):
    run = Torch(Prof())
    run.op("unfinished", 1_000, None)
    run.op(b"caf\xe9", 2_000, 3_000, flops="mat_size:[2, 3]")
    run.op("", 4_000, 5_000)
    run.files["torch.future"] = b"x"
    store = alone(run, tmp_path)
    found = rows(store, "framework_ops", "name", "dur_ns", "extra")
    assert [row[:2] for row in found] == [("unfinished", None), ("caf�", 1_000), (None, 1_000)]
    assert json.loads(found[1][2]) == {"flops": "mat_size:[2, 3]"}
    assert findings(store, "warning") == {"framework.unfinished": 1, "framework.unread": 1}


def test_without_any_anchor_rows_keep_their_durations_only(tmp_path):
    root = torch_scene().write(tmp_path)
    whole = convert(root, tmp_path / "whole")
    for path in (root / "profiler_info_0.json", *root.glob("PROF_*/host/host_start.log")):
        path.unlink()
    store = convert(root, tmp_path / "out")
    assert findings(store)["framework.clock_lost"] == 1
    assert rows(store, "framework_ops", "start_ns", "dur_ns") == [
        (None, *row) for row in rows(whole, "framework_ops", "dur_ns")
    ]
    assert set(rows(store, "kernels", "framework_op_id")) == {(None,)}


def test_each_device_gets_its_own_launches_and_memory(tmp_path):
    run = Torch(Prof())
    for device in (0, 1):
        # The two queues' dequeues overlap in time, so only the thread tells them apart.
        at, worker = 1_000 + 10_000 * device, 5000 + device
        run.op(f"aten::on{device}", at, at + 5_000)
        run.queued("aclnnOp", (at + 1_000, at + 2_000), (20_000, 30_000), worker=worker)
        kernel(run.prof.device(device), f"Op{device}", 21_000, 40_000, 1_000, op_type="Op", thread=worker)
        run.memory(MALLOC, 22_000, 0x1000 << device, 512, (512, 512, 512), worker, device=device)
    store = convert(run.write(tmp_path), tmp_path / "out")
    devices, ops = dict(rows(store, "cards", "card", "device")), dict(rows(store, "framework_ops", "id", "name"))
    expected = {0: "aten::on0", 1: "aten::on1"}
    assert {devices[card]: ops[op] for card, op in rows(store, "kernels", "card", "framework_op_id")} == expected
    assert {devices[card]: name for card, name in rows(store, "allocations", "card", "name")} == expected
