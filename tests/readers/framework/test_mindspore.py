import ast
import json
from collections import Counter

import pytest

from fixtures.generator.framework.scenes import mindspore_scene
from tests.readers.framework import oracle
from tests.support.converting import convert, findings, rows

KEPT = ("trace_view.json", "operator_memory.csv", "memory_record.csv", "kernel_details.csv", "operator_details.csv")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mindspore")
    root = mindspore_scene().write(folder)
    export = oracle.analysed("mindspore", root, "mindspore", *KEPT, "dataset.csv", "minddata_pipeline_summary_0.json")
    return convert(root, folder / "out"), export


def test_ranges_are_the_vendors(both):
    store, export = both
    events = oracle.slices(export.json("trace_view.json"), "MindSpore")
    theirs = Counter((e["name"], *oracle.span(e), e["tid"], e.get("cat") or "cpu_op") for e in events)
    assert len(theirs) == 31
    assert Counter(rows(store, "framework_ops", "name", "start_ns", "dur_ns", "tid", "category")) == theirs
    custom = [json.loads(extra) for (extra,) in rows(store, "framework_ops", "extra") if extra]
    assert custom == [ast.literal_eval(row["Custom Info"]) for row in export.csv("dataset.csv")]
    assert not findings(store, "error")
    assert "framework.unread" not in findings(store)


@pytest.mark.parametrize("layer", ["CPU OP", "Scope Layer"])
def test_layers_are_the_vendors(both, layer):
    store, export = both
    events = oracle.slices(export.json("trace_view.json"), layer)
    assert events
    ours = [row[1:] for row in rows(store, "events", "layer", "name", "start_ns", "dur_ns", "lane") if row[0] == layer]
    # The vendor multiplies a CPU operator's start by a float, which adds 37 ns.
    theirs = [(e["name"], *(round(time, -2) for time in oracle.span(e)), f"Thread {e['tid']}") for e in events]
    assert Counter(ours) == Counter(theirs)


def test_flows_and_steps_are_the_vendors(both):
    store, export = both
    trace = export.json("trace_view.json")
    assert oracle.our_flows(store, "async_npu") == oracle.vendor_flows(trace, "async_npu")
    assert oracle.our_flows(store, "MsTx") == oracle.vendor_flows(trace, "MsTx") != {}
    # The vendor's flow starts 1,000 ns into the range that ours names.
    between = Counter((start - 1_000, end) for start, end in oracle.vendor_flows(trace, "async_mindspore"))
    assert len(between) == 10
    assert oracle.our_flows(store, "async_mindspore") == between
    names = dict(rows(store, "framework_ops", "id", "name"))
    ours = [
        (f"{names[op]}/{name}", str(step))
        for op, name, step in rows(store, "kernels", "framework_op_id", "name", "step")
    ]
    assert Counter(ours) == Counter((row["Name"], row["Step ID"]) for row in export.csv("kernel_details.csv"))


def test_memory_is_the_vendors(both):
    store, export = both
    assert oracle.our_allocations(store) == oracle.vendor_allocations(export)
    assert oracle.our_memory(store) == oracle.vendor_memory(export, 1024 * 1000)


def test_statistics_are_the_vendors(both):
    store, export = both

    def of_kind(kind):
        found = [row for row in rows(store, "reported_statistics") if row["kind"] == kind]
        return [row | json.loads(row["extra"] or "{}") for row in found]

    shapes = {(row["name"], row["input_shapes"]): row["count"] for row in of_kind("operator_details")}
    assert shapes == Counter((row["Name"], row["Input Shapes"]) for row in export.csv("operator_details.csv"))
    summary, pipeline = export.json("minddata_pipeline_summary_0.json"), of_kind("minddata_pipeline")
    assert [op["queue_average_size"] for op in pipeline] == summary["queue_average_size"]
    assert [100 * op["queue_empty_fraction"] for op in pipeline] == summary["queue_empty_freq_pct"]
    assert [100 * op["cpu_fraction"] for op in pipeline] == pytest.approx(summary["avg_cpu_pct"])
    times = {row["name"]: [row["avg_ns"] / 1e6] for row in of_kind("minddata_batches")}
    assert times == {name: summary[f"per_{name}_time"] for name in ("pipeline", "push_queue", "batch")}
    ((extra,),) = rows(store, "cards", "extra")
    assert json.loads(extra)["parallel_strategy"] == {"config": {"parallelType": "data_parallel"}}
