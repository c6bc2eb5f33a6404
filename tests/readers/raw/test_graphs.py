"""Graph mode, against the vendor's parser."""

import json

from fixtures.generator.raw import Prof
from fixtures.generator.raw.graphs import capture, captured_kernel, subgraph
from fixtures.generator.raw.scenes import captured_graph, static_graph
from tests.readers.raw.compare import DB_TABLES, Db, assert_same_rows, stored_db
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns


def test_a_static_graph(tmp_path):
    root = static_graph().write(tmp_path)
    store = convert(root, tmp_path / "out")
    kept = (f"msprof.db:{DB_TABLES}", "step_trace.csv", "fusion_op.csv", "ge_logic_stream_info.db")
    export = vendor.export("graph-910b", root, *kept)
    assert_same_rows(store, Db(export.table))
    in_graph = [row for row in rows(store, "tasks") if row["name"] in ("ConvRelu", "Split")]
    assert len(in_graph) == 12 and all(row["is_replayed"] and row["model"] == 7 for row in in_graph)
    logical = {row["physic_stream"]: row["logic_stream"] for row in export.table("GeLogicStreamInfo", kept[-1])}
    assert all(json.loads(row["extra"]) == {"logical_stream": logical[row["stream"]]} for row in in_graph)

    steps, lines = rows(store, "steps"), export.csv("step_trace.csv")
    assert len(steps) == 3
    for step, line in zip(steps, lines, strict=True):
        assert (step["step"], step["model"]) == (int(line["Iteration ID"]), int(line["Model ID"]))
        assert step["dur_ns"] == ns(line["Iteration Time(us)"])
        assert step["start_ns"] + step["dur_ns"] == ns(line["Iteration End(us)"])
        assert (step["forward_start_ns"], step["backward_end_ns"]) == (ns(line["FP Start(us)"]), ns(line["BP End(us)"]))
        assert step["data_wait_ns"] == (None if step["step"] == 1 else ns(line["Data Aug Bound(us)"]))
    ranges = rows(store, "events", "name", "start_ns", "dur_ns")
    reduces = [("Reduce", ns(line["Reduce Start(us)"]), 3000) for line in lines]  # the vendor prints 2^64 - 3000
    assert [row for row in ranges if row[0] == "Reduce"] == reduces
    assert [dur for name, _, dur in ranges if name == "GetNext"] == [3000] * 3

    (fused,), (line,) = rows(store, "fusions"), export.csv("fusion_op.csv")
    assert (fused["name"], fused["original_ops"]) == (line["Fusion Op"], line["Original Ops"])
    assert (fused["model"], fused["model_name"]) == (int(line["Model ID"]), line["Model Name"])
    for part in ("input", "output", "weight", "workspace", "total"):
        assert fused[f"{part}_bytes"] == float(line[f"Memory {part.title()}(KB)"]) * 1024


def test_each_operator_of_a_subgraph_keeps_its_name(tmp_path):
    """The vendor's C++ parser keeps only the last."""
    prof = Prof()
    npu = prof.device(0)
    whole = subgraph(npu, "part0", 1000, [("Left", "Add", [0, 2]), ("Right", "Mul", [1])])
    npu.span(2, whole, 9000, 9000)
    for context in range(3):
        npu.span(2, whole, 10_000 + 2000 * context, 1000, context=context)
    kernels = rows(convert(prof.write(tmp_path), tmp_path / "out"), "kernels", "name", "op_type")
    assert kernels == [("Left", "Add"), ("Right", "Mul"), ("Left", "Add")]


def test_a_captured_graph(tmp_path):
    root = captured_graph().write(tmp_path)
    store = convert(root, tmp_path / "out")
    assert_same_rows(store, stored_db("captured-910b", root))
    assert rows(store, "kernels", "name", "model") == [("MatMul_11", 11), ("Silu_11", 11), ("Add_11", 11)] * 3


def test_a_later_graph_on_the_same_stream_has_its_own_names(tmp_path):
    prof = captured_graph()
    npu = prof.device(0)
    capture(npu, 90_000, 11, 40, ends=True)
    npu.flip(40, 91_000, 92_000, 65535)
    npu.restart_tasks(40)
    capture(npu, 100_000, 12, 40)
    npu.span(40, captured_kernel(npu, "Later", 101_000, 12, 40, "Gelu"), 120_000, 1000)
    kernels = rows(convert(prof.write(tmp_path), tmp_path / "out"), "kernels", "name", "op_type", "model")
    assert (kernels[0], kernels[-1]) == (("MatMul_11", "MatMul", 11), ("Later", "Gelu", 12))


def test_a_graph_keeps_its_names_when_the_first_slices_have_aged_away(tmp_path):
    root = static_graph().write(tmp_path, slice_bytes=1000)
    whole = rows(convert(root, tmp_path / "whole"), "kernels", "name", "start_ns", "dur_ns")
    (root / "device_0" / "data" / "stars_soc.data.0.slice_0").unlink()
    tracks = root / "host" / "data" / "aging.compact.task_track.slice_0"
    tracks.with_suffix(".slice_1").write_bytes(tracks.read_bytes()[64:])
    tracks.unlink()
    store = convert(root, tmp_path / "aged")
    assert rows(store, "kernels", "name", "start_ns", "dur_ns") == whole[4:]
    assert findings(store)["raw.aged"] == 2 and not findings(store, "error")
