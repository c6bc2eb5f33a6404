"""Graph mode, against the vendor's parser."""

import json

from fixtures.generator.raw import Prof, Tensor, kernel, plain_task
from fixtures.generator.raw.graphs import capture, captured_kernel, fusion, loading, point, subgraph
from fixtures.generator.raw.prof import MODEL
from tests.readers.raw.compare import DB_TABLES, Db, assert_same_rows, stored_db
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns


def static_graph():
    """Loaded before collection began, and run twice; the second run loops over two iterations."""
    prof = Prof(dur_ns=2_000_000)
    npu = prof.device(0)
    with loading(prof, 7, "resnet", -50_000, -40_000):
        fusion(prof, -49_000, "ConvRelu", ["Conv", "Relu"], [1024, 2048, 4096, 0, 7168])
        prof.report("additional.logic_stream_info", MODEL, -48_500, (24, "4I", 1, 2, 2, 3))
        conv = kernel(npu, "ConvRelu", -48_000, None, 0, op_type="Conv2D", inputs=[Tensor((1, 3, 8, 8), 1, 0)])
        whole = subgraph(npu, "part0", -46_000, [("Split", "Add", [0, 1, 2])])
    for run, starts in enumerate([[100_000], [200_000, 250_000]]):
        prof.api("ModelExecute", starts[0] - 9000, starts[0] - 7000, MODEL, 7, request=run)
        plain_task(npu, "MODEL_EXECUTE", starts[0] - 8000, starts[0] - 2000, 100, api="aclmdlExecute", stream=1)
        point(npu, starts[0] - 1000, 0, 7)
        for start in starts:
            npu.span(2, conv, start + 1000, 4000)
            npu.span(2, whole, start + 6000, 9000)
            for context in range(4):  # the last is no operator
                npu.span(2, whole, start + 6500 + 2000 * context, 1000, context=context, subtask=9 * (context == 3))
            for at, number in enumerate([20000, 20001, 2, 10000, 10001, 3, *[4] * run]):
                point(npu, start + 3000 * at, number, 7)
        point(npu, starts[-1] + 30_000, 1, 7)
    point(npu, 400_000, 0, 7)  # the vendor needs a point after the last iteration
    return prof


def captured_graph():
    """Captured from a stream, and replayed three times."""
    prof = Prof(dur_ns=2_000_000)
    npu = prof.device(0)
    model, time = 11, 1000
    capture(npu, time, model, 40)
    shapes = {"inputs": [Tensor((8, 16)), Tensor((16, 4))], "outputs": [Tensor((8, 4))]}
    first = captured_kernel(npu, f"MatMul_{model}", time + 1000, model, 40, "MatMul", **shapes)
    second = captured_kernel(npu, f"Silu_{model}", time + 2000, model, 40, "Silu", "AI_VECTOR_CORE")
    third = kernel(npu, f"Add_{model}", time + 3000, None, 0, op_type="Add", stream=40)
    for start in range(time + 20_000, time + 50_000, 10_000):
        plain_task(npu, "MODEL_EXECUTE", start - 5000, start - 1000, 100, api="aclmdlRIExecuteAsync")
        for at, task in enumerate((first, second, third)):
            npu.span(40, task, start + 2000 * at, 1000)
    return prof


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
