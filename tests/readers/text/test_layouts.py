"""Layouts that no real capture has, written by hand after the vendors' sources."""

import json

import pytest

from profetl.ascend.groups import group_hash
from tests.readers.text.reading import OUTPUT, Read, folder_with

T = 1_750_000_000_000_000  # microseconds
NS = T * 1000


def layer(pid, name, label, threads=()):
    named = [("process_name", 0, {"name": name}), ("process_labels", 0, {"labels": label})]
    named += [("thread_name", tid, {"name": text}) for tid, text in dict(threads).items()]
    return [{"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args} for kind, tid, args in named]


def piece(name, pid, tid, start, duration, args=None, **more):
    return {
        "ph": "X",
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": T + start,
        "dur": duration,
        "args": args or {},
    } | more


def task(name, pid, start, number, kind="AI_CORE"):
    return piece(name, pid, 2, start, 5, {"Task Type": kind, "Physic Stream Id": 2, "Task Id": number})


def flow(category, number, source, target):
    ends = zip("sf", (source, target), strict=True)
    return [{"ph": ph, "cat": category, "id": number} | {k: end[k] for k in ("pid", "tid", "ts")} for ph, end in ends]


def read_trace(tmp_path, events):
    return Read(folder_with(tmp_path, {"trace_view.json": events}))


@pytest.mark.parametrize("arrange", ["in pairs", "by time", "ends last"])
def test_begin_and_end_pairs_equal_complete_events(tmp_path, arrange):
    slices = [
        piece(name, 7, 7, *span, cat="cpu_op") for name, span in {"a": (0, 90), "b": (10, 20), "c": (40, 5)}.items()
    ]
    slices += [task("kernel", 9, 50, 1), piece("other", "Layer", "Lane", 3, 4, {"note": 1})]
    begins = [{key: event[key] for key in event if key != "dur"} | {"ph": "B"} for event in slices]
    ends = [{"ph": "E", "pid": event["pid"], "tid": event["tid"], "ts": event["ts"] + event["dur"]} for event in slices]
    events = {
        "in pairs": [event for pair in zip(begins, ends, strict=True) for event in pair],
        "by time": sorted(begins + ends, key=lambda event: event["ts"]),
        "ends last": begins + ends,
    }[arrange]
    assert read_trace(tmp_path / "pairs", events).tables == read_trace(tmp_path / "whole", slices).tables


def test_what_has_no_table_of_its_own_is_kept_or_counted(tmp_path):
    events = [
        piece("wait", 5, 1, 0, 2, {"why": ["a", {"b": 1}]}, cat="os"),
        {"ph": "i", "name": "mark", "pid": 5, "tid": 1, "ts": T + 1},
        {"ph": "b", "name": "job", "pid": 5, "tid": 1, "ts": T + 2, "id": "0x1"},
        {"ph": "e", "name": "job", "pid": 5, "tid": 2, "ts": T + 6, "id": "0x1"},
        {"ph": "B", "name": "open", "pid": 5, "tid": 1, "ts": T + 7},
        {"ph": "C", "name": "Heat", "pid": 5, "ts": T, "args": {"core": 61.5, "board": "40"}},
        {"ph": "O", "name": "snapshot", "pid": 5, "ts": T},
        *layer(5, "New Layer", "CPU", {1: "Lane"}),
    ]
    read = read_trace(tmp_path, events)
    assert read.columns("events", "layer", "lane", "name", "category", "dur_ns", "extra") == [
        ("New Layer", "Lane", "wait", "os", 2000, '{"why":["a",{"b":1}]}'),
        ("New Layer", "Lane", "mark", None, 0, None),
        ("New Layer", "Lane", "job", None, 4000, None),
        ("New Layer", "Lane", "open", None, None, None),
    ]
    assert read.columns("counters", "name", "instance", "value") == [("Heat", "core", 61.5), ("Heat", "board", 40)]
    assert read.codes == {"trace.unpaired", "trace.unknown_events"}


def test_two_devices_share_the_hosts_rows(tmp_path):
    host, events = 77 << 10 | 7 << 5 | 31, []
    for device in (3, 1):
        pid = 77 << 10 | 13 << 5 | device
        call = piece("Node@launch", host, 78, device, 1, {"Mode": "launch", "level": "node", "item_id": "add"})
        kernel = task("add", pid, 10, 1)
        events += [call, kernel, *flow("HostToDevice", device, call, kernel)]
    header = "Device_id,Task ID,Stream ID,Op Name,Task Type,Task Start Time(us),Task Duration(us),Block Num\n"
    summary = header + "".join(f"{device},1,2,add,AI_CORE,{T + 10},5,{device * 10}\n" for device in (1, 3))
    read = Read(folder_with(tmp_path, {"msprof_20260101000000.json": events, "op_summary_20260101000000.csv": summary}))
    assert read.devices == [1, 3]
    assert (
        read.tables[1, "api_calls"].select(["name", "pid", "item"]).to_pylist()
        == [{"name": "launch", "pid": 77, "item": "add"}] * 2
    )
    start = dict(read.columns("api_calls", "id", "start_ns"))
    blocks = dict(read.columns("kernels", "id", "block_num"))
    assert {(start[f["from_id"]] - NS, blocks[f["to_id"]]) for f in read["flows"]} == {(1000, 10), (3000, 30)}
    assert read.tables[3, "kernels"]["block_num"].to_pylist() == [30]


def test_markers_and_named_groups(tmp_path):
    on_host = piece("step", 77 << 10 | 31, 78, 0, 9, {"event_type": "start/end", "domain": "train"})
    on_device = piece("step", 9, 2, 20, 9, {"Physic Stream Id": 2, "Task Id": 4})
    events = [on_host, on_device, *flow("MsTx", 1, on_host, on_device), *layer(9, "Ascend Hardware", "NPU 0")]
    events += layer(8, "Communication", "NPU 0", {0: "Group a Communication", 1: "Plane 0"})
    events += layer(8, "Communication", "NPU 0", {2: "Group b Aicpu Communication", 3: "Plane 0"})
    for tid, name in ((0, "hcom_allReduce__1_0_1"), (2, "hcom_send__2_0_1")):
        events.append(
            piece(
                name,
                8,
                tid,
                30,
                10,
                {"alg_type": "RING", "count": 4, "data_type": "FP16", "retry": "yes", "rank_size": 8},
            )
        )
        args = {"transport type": "SDMA", "stream id": tid, "task id": 1, "src rank": tid}
        events.append(piece("Memcpy", 8, tid + 1, 31, 2, args))
    read = read_trace(tmp_path, events)
    assert read.columns("markers", "name", "domain", "pid", "stream") == [
        ("step", "train", None, 2),
        ("step", "train", 77, None),
    ]
    assert read.columns("flows", "from_id", "to_id") == [tuple(row["id"] for row in read["markers"][::-1])]
    assert read.columns("collectives", "comm_group", "bytes", "is_p2p", "is_retried") == [
        (group_hash("a"), 8, False, True),
        (group_hash("b"), 8, True, True),
    ]
    assert read.columns("comm_tasks", "collective_id") == read.columns("collectives", "id")
    assert read.columns("comm_groups", "name", "group_rank", "size") == [("a", 0, 8), ("b", 2, 8)]


def test_the_reports_of_2022_and_2023(tmp_path):
    iteration = (
        "Iteration ID,FP Start,BP End,Iteration End,Iteration Time(us),FP to BP Time(us),Data Aug Bound(us),Model ID\n"
    )
    iteration = iteration.rstrip() + ",Reduce Start,Reduce Duration(us)" * 2 + "\n"
    iteration += "1,5010.5,5050,5100,100,39.5,N/A,2,5051,1,5061,2\n2,5210,5250,5300,100,40,110,2,5251,3,N/A,N/A\n"
    summary = "Model Name,Model ID,Task ID,Stream ID,Infer ID,Op Name,OP Type,Task Type,Task Start Time,"
    summary += "Task Duration(us),Task Wait Time(us),Block Dim,Mix Block Dim\n"
    files = {
        "op_summary_4_2_1.csv": summary + "net,2,7,3,1,conv,Conv2D,AI_CORE,5020001,1.5,0,32,0\n",
        "op_summary_4_2_2.csv": summary + "net,2,7,3,2,conv,Conv2D,AI_CORE,5220002,2.5,0,32,0\n",
        "step_trace_4_2_1.csv": iteration,
        "step_trace_4_2_2.csv": iteration,
        "fusion_op_4_2_1.csv": "Model Name,Model ID,Fusion Op,Original Ops,Memory Input(Bytes),Memory Total(Bytes)\n"
        "net,2,conv,a;b,64,96\n",
    }
    files = {f"device_4/summary/{name}": text for name, text in files.items()}
    unanchored = Read(folder_with(tmp_path, files))
    assert (unanchored.info.clock, unanchored.codes) == ("monotonic", {"text.monotonic_clock"})
    files["device_4/end_info.4"] = {"collectionTimeEnd": str(T + 9000), "clockMonotonicRaw": "9000000"}
    read = Read(folder_with(tmp_path, files))
    assert read.devices == [4]
    assert read.columns("kernels", "start_ns", "dur_ns", "step", "model", "extra") == [
        (NS + 5020001, 1500, 1, 2, '{"Model Name":"net"}'),
        (NS + 5220002, 2500, 2, 2, '{"Model Name":"net"}'),
    ]
    assert read.columns("steps", "step", "start_ns", "forward_start_ns", "data_wait_ns") == [
        (1, NS + 5000000, NS + 5010500, None),
        (2, NS + 5200000, NS + 5210000, 110000),
    ]
    assert read.columns("events", "start_ns", "dur_ns") == [
        (NS + 5051000, 1000),
        (NS + 5061000, 2000),
        (NS + 5251000, 3000),
    ]
    assert read.columns("fusions", "name", "original_ops", "input_bytes") == [("conv", "a;b", 64)]


def test_msprofs_own_memory_files_and_statistics(tmp_path):
    files = {
        "memory_record": f"Device_id,Component,Timestamp(us),Total Allocated(KB),Total Reserved(KB),Device\n"
        f"2,GE,{T},1,2,NPU:2\n",
        "operator_memory": f"Name,Size(KB),Allocation Time(us),Duration(us),Allocation Total Reserved(KB),Device\n"
        f"add,1.5,{T},7,2,NPU:2\n",
        "fusion_op": "Device_id,Model Name,Fusion Op,Original Ops,Memory Input(KB)\nhost,net,conv,a;b,0.5\n",
        "task_time": "Time(%),Time(us),Count,Avg(us),Min(us),Max(us),Type,Task ID,Op Name\n"
        "100,9,2,4.5,4,5,AI_CORE,3,add\n",
        "op_summary": "Device_id,Op Name,Task Type,Task Start Time(us),Task Duration(us),aic_cube_fops,aic_new_ratio\n",
        "soc_pmu": "Device_id,Task Id,TLB Hit Rate,Op Name\n2,3,0.5,add\n",
        "nic": f"Device_id,Timestamp(us),rxPacket/s,funcId\n2,{T},1.5,0\n",
        "novel": f"Device_id,event,timestamp(us)\n2,APP,{T}\n",
    }
    files = {f"mindstudio_profiler_output/{name}_20260101000000.csv": text for name, text in files.items()}
    read = Read(folder_with(tmp_path, files))
    assert read.devices == [2]
    assert read.columns("memory_samples", "allocated_bytes", "reserved_bytes") == [(1024, 2048)]
    assert read.columns("allocations", "bytes", "released_ns", "reserved_at_allocation_bytes") == [
        (1536, NS + 7000, 2048)
    ]
    assert read.columns("fusions", "input_bytes") == [(512,)]
    assert read.columns("reported_statistics", "kind", "name", "count", "total_ns") == [
        ("task_time", "add", 2, 9000),
        ("nic", "0", None, None),
        ("soc_pmu", "add", None, None),
    ]
    extras = [row["extra"] for row in read["reported_statistics"][1:]]
    assert extras == ['{"rxPacket/s":1.5}', '{"TLB Hit Rate":0.5,"Task Id":3}']
    assert read.codes == {"text.report_not_read"}


def test_unknown_columns_and_guarded_names_are_kept(tmp_path):
    text = "Name,Accelerator Core,Start Time(us),Duration(us),aic_cube_fops,aic_new_ratio,Owner\n"
    text += f"'=sum,AI_CORE,{T},1,8192,0.5,me\n''+a,AI_CORE,{T + 2},1,N/A,N/A,\n'b,AI_CORE,{T + 4},1,N/A,N/A,\n"
    read = Read(folder_with(tmp_path, {"kernel_details.csv": text}))
    assert read.columns("kernels", "name", "extra") == [("=sum", '{"Owner":"me"}'), ("'+a", None), ("'b", None)]
    assert read.columns("kernel_metrics", "aic_cube_fops", "extra") == [(8192, '{"aic_new_ratio":0.5}')]


def test_mindspores_layers_and_reports(tmp_path):
    launch, run = piece("KernelLaunch::Default/Add-op1", 1, 50, 0, 4, cat=""), piece("RunOp", 1, 51, 5, 1, cat="")
    kernel = task("Default/Add-op1", 9, 10, 1)
    events = [launch, run, piece("train.py(3): step", 1, 50, 0, 9, cat="python_function"), kernel]
    events += [piece("Default", 3, 0, 10, 5, cat=""), piece("Default/Cast-op2", 2, 52, 1, 1, cat="")]
    events += [*flow("async_npu", "7", launch, kernel), *flow("async_mindspore", "7", launch, run)]
    events += layer(1, "MindSpore", "CPU") + layer(2, "CPU OP", "CPU") + layer(3, "Scope Layer", "NPU")
    stages = [{"dim": [{"size": str(rank)} for rank in ranks]} for ranks in ((0, 1), (2, 3))]
    pipeline = {"pipeline_ops": ["Batch(id=0)", "Map(id=1)"], "num_workers": [1, 8], "per_batch_time": [1.25]}
    files = {
        "trace_view.json": events + layer(9, "Ascend Hardware", "NPU 0"),
        "dataset.csv": "Operation,Stage,Occurrences,Avg. time (us),Custom Info\nMapOp,WorkerProcess,4,2.5,\n",
        "static_op_mem.csv": "Op Name,Model Name,Graph ID,Node Index Start,Node Index End,Size(KB)\nAdd,net,0,1,3,2.5\n"
        "TOTAL,net,0,0,0,8\n",
        "minddata_pipeline_raw_0.csv": "op_id,op_type,num_workers,output_queue_usage_rate\n1,Map,8,0.25\n",
        "minddata_pipeline_summary_0.json": pipeline
        | {"bottleneck_warning": ["Map(id=1)"], "bottleneck_suggestion": ["More"]},
        "parallel_strategy_0.json": {"config": {"stageDevices": stages}, "graph": {}},
    }
    read = Read(folder_with(tmp_path, {f"a_ascend_ms/{OUTPUT}/{name}": content for name, content in files.items()}))
    name = dict(read.columns("framework_ops", "id", "name") + read.columns("kernels", "id", "name"))
    assert sorted(read.columns("framework_ops", "category")) == [("cpu_op",), ("cpu_op",), ("python_function",)]
    assert [(row["kind"], name[row["from_id"]], name[row["to_id"]]) for row in read["flows"]] == [
        ("async_npu", launch["name"], kernel["name"]),
        ("async_mindspore", launch["name"], "RunOp"),
    ]
    assert sorted(read.columns("events", "layer", "name")) == [
        ("CPU OP", "Default/Cast-op2"),
        ("Scope Layer", "Default"),
    ]
    statistics = {(row["kind"], row["name"]): row for row in read["reported_statistics"]}
    assert (statistics["dataset", "MapOp"]["count"], statistics["dataset", "MapOp"]["avg_ns"]) == (4, 2500)
    assert read.columns("allocations", "name", "bytes") == [("Add", 2560)]
    assert read.columns("memory_samples", "reserved_bytes") == [(8192,)]
    assert json.loads(statistics["minddata_pipeline", "Map"]["extra"])["output_queue_usage_rate"] == 0.25
    assert json.loads(statistics["minddata_pipeline_summary", "Map(id=1)"]["extra"]) == {"num_workers": 8}
    assert statistics["minddata_pipeline_summary", "per_batch_time"]["avg_ns"] == 1250000
    assert read.columns("advice", "description", "suggestion") == [("Map(id=1)", "More")]
    assert (read.info.pp_size, read.info.world_size) == (2, 4)
