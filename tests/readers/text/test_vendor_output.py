"""What the vendors' own programs wrote for our synthetic captures, as `fixtures/expected/` stores it."""

import json
from collections import Counter

import pytest

from profetl.ascend.groups import group_hash
from tests.readers.text.reading import SLICE_TABLES, Read, ns
from tests.support.vendor import EXPECTED
from tests.support.vendor_files import Export


def stored(case, tmp_path):
    files = json.loads((EXPECTED / f"{case}.json").read_text(), parse_float=str)["files"]
    export = Export({name: content for name, content in files.items() if not name.endswith(".db")})
    return export, Read(export.restore(tmp_path / "input"))


@pytest.mark.parametrize(
    ("case", "file"),
    [("mindspore", "trace_view.json"), ("torch-queue", "trace_view.json"), ("sampled-chip5-format1", "msprof.json")],
)
def test_every_slice_value_and_whole_flow_is_a_row(tmp_path, case, file):
    export, read = stored(case, tmp_path)
    events = export.json(file)
    assert sum((read.counted(table, "start_ns", "dur_ns") for table in SLICE_TABLES), Counter()) == Counter(
        (ns(event["ts"]), ns(event.get("dur", 0))) for event in events if event["ph"] in "Xi"
    )
    assert len(read["counters"]) == sum(
        not key.lower().endswith(("_id", " id")) for event in events if event["ph"] == "C" for key in event["args"]
    )
    starts = {(event["cat"], event["id"]) for event in events if event["ph"] == "s"}
    assert read.counted("flows", "kind") == Counter(
        (event["cat"],) for event in events if event["ph"] == "f" and (event["cat"], event["id"]) in starts
    )
    assert not read.is_damaged


def test_mindspores_reports(tmp_path):
    export, read = stored("mindspore", tmp_path)
    assert read.columns("kernels", "name") == [(line["Name"],) for line in export.csv("kernel_details.csv")]
    assert len(read["tasks"]) == len(read["kernels"])
    assert {"Scope Layer", "CPU OP"} == {layer for (layer,) in read.columns("events", "layer")}
    assert ("MindSpore", 2**20, 2**23) in read.columns(
        "memory_samples", "component", "allocated_bytes", "reserved_bytes"
    )
    statistics = read.columns("reported_statistics", "kind", "name", "avg_ns", "extra")
    assert [row[1:3] for row in statistics if row[0] == "dataset"] == [
        (line["Operation"], ns(line["Avg. time (us)"])) for line in export.csv("dataset.csv")
    ]
    assert [(row[1], json.loads(row[3])["Input Shapes"]) for row in statistics if row[0] == "operator_details"] == [
        (line["Name"], line["Input Shapes"]) for line in export.csv("operator_details.csv")
    ]


def test_dpu_tasks_are_no_calls(tmp_path):
    export, read = stored("offload-chip15", tmp_path)
    events = export.json("msprof.json")
    layers = {event["pid"] for event in events if event.get("args", {}).get("labels", "").startswith("DPU")}
    slices = [event for event in events if event["ph"] == "X" and event["pid"] in layers]
    assert read.counted("events", "layer")["DPU",] == len(slices) > 0


def test_a_graphs_iterations_and_fusions(tmp_path):
    export, read = stored("graph-910b", tmp_path)
    assert [(row["start_ns"] + row["dur_ns"], row["forward_start_ns"], row["model"]) for row in read["steps"]] == [
        (ns(line["Iteration End(us)"]), ns(line["FP Start(us)"]), int(line["Model ID"]))
        for line in export.csv("step_trace.csv")
    ]
    assert read.columns("fusions", "name", "original_ops", "total_bytes") == [
        (line["Fusion Op"], line["Original Ops"], round(float(line["Memory Total(KB)"]) * 1024))
        for line in export.csv("fusion_op.csv")
    ]


def test_msprofs_own_communication_summary(tmp_path):
    export, read = stored("collectives-910b", tmp_path)
    assert read.columns("collectives", "name", "comm_group") == [
        tuple(key.split("@")) for key in export.json("communication.json") if not key.startswith("Total")
    ]


def test_an_aicpu_operator_has_the_group_of_its_lane(tmp_path):
    _, read = stored("mc2-910b", tmp_path)
    groups = {group for table in ("collectives", "comm_tasks") for (group,) in read.columns(table, "comm_group")}
    assert groups == {group_hash("tp_group")}


def test_that_summary_has_figures_and_no_step(tmp_path):
    _, read = stored("collectives-910b", tmp_path)
    assert read.columns("collectives", "step", "wait_ns", "transit_ns")[0] == (None, 3000, 2000)
