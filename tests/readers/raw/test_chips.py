"""Every chip and every metric group, against the vendor's op_summary and l2_cache reports of synthetic captures."""

import json
import shutil

import pytest

from fixtures.generator.raw import Prof, Tensor, collective, kernel
from fixtures.generator.raw.counters import EVENTS, EVENTS_V6
from fixtures.generator.raw.graphs import fusion, loading, point
from fixtures.generator.raw.scenes import CHIPS, L2_EVENTS, PLACE, counted, ring
from profetl.ascend.metrics import from_csv
from tests.support import vendor
from tests.support.converting import convert, findings, rows
from tests.support.vendor_files import ns

GROUPS = [group for group in EVENTS if group not in ("PipeUtilizationExct", "PipelineExecuteUtilization")]
CASES = [
    *(("910b", group) for group in GROUPS),
    *(("950", group) for group in EVENTS_V6),
    *(("310p", group) for group in GROUPS if group not in ("L2Cache", "MemoryAccess")),
    *(("310b", group) for group in ("PipelineExecuteUtilization", "Memory", "L2Cache")),
    ("910a", "PipeUtilization"),
    ("310", "PipeUtilization"),
]


@pytest.mark.parametrize(("chip", "group"), CASES)
def test_kernels_and_metrics_are_the_vendors(tmp_path, chip, group):
    root = counted(CHIPS[chip], group).write(tmp_path)
    reports = ["op_summary.csv", *["l2_cache.csv"] * (CHIPS[chip] in L2_EVENTS)]
    export = vendor.export(f"metrics-{chip}-{group}", root, *reports, commands=("export summary",))
    store = convert(root, tmp_path / "out")
    assert not [code for code in findings(store, "warning") | findings(store, "error") if "unchecked" not in code]
    metrics, compared = {row["id"]: row for row in rows(store, "kernel_metrics")}, set()
    for ours, line in zip(rows(store, "kernels"), export.csv("op_summary.csv"), strict=True):
        assert [str(ours[column]) for column in ("name", "op_type", "core_type", "stream", "task_number")] == [
            line[header] for header in ("Op Name", "OP Type", "Task Type", "Stream ID", "Task ID")
        ]
        assert (ours["start_ns"], ours["dur_ns"]) == (ns(line["Task Start Time(us)"]), ns(line["Task Duration(us)"]))
        assert (ours["input_shapes"] or "N/A") == line["Input Shapes"].strip('"')
        if ours["core_type"] == "AI_CPU":
            assert ours["id"] not in metrics
            continue
        values = metrics[ours["id"]] | json.loads(metrics[ours["id"]]["extra"] or "{}")
        for header in list(line)[list(line).index("aicore_time(us)") :]:
            if line[header] in ("", "N/A"):
                continue
            column, scale = from_csv(header) or (
                header.replace("(GB/s)", "_bytes_per_s"),
                2**30 if "GB" in header else 1,
            )
            assert values[column] / scale == pytest.approx(float(line[header]), abs=0.00101), (ours["name"], header)
            compared.add(column)
    assert len(compared) > 3
    if len(reports) > 1:
        theirs = [(float(line["Hit Rate"]), float(line["Victim Rate"])) for line in export.csv("l2_cache.csv")]
        for ours, rates in zip(rows(store, "kernel_metrics", "l2_hit_rate", "l2_victim_rate"), theirs, strict=True):
            assert ours == pytest.approx(rates, abs=0.001)


def test_a_310_with_no_host_folder_gives_nameless_kernels_with_their_counters(tmp_path):
    root = counted(0, "PipeUtilization").write(tmp_path)
    shutil.rmtree(root / "host")
    store = convert(root, tmp_path / "out")
    assert rows(store, "kernels", "name", "core_type", "dur_ns") == [
        (None, "AI_CORE", 60_000),
        (None, "AI_CORE", 60_000),
        (None, "AI_CPU", 30_000),
    ]
    assert rows(store, "kernel_metrics", "aic_total_cycles") == [(400_000,), (450_001,)]
    assert findings(store)["raw.undescribed"] == 4 and not findings(store, "error")


def test_a_custom_group_keeps_its_plain_counts(tmp_path):
    prof = counted(7, "Memory")
    prof.sample |= {"ai_core_metrics": "Custom:0x49,0x1a5", "ai_core_profiling_events": "0x49,0x1a5"}
    (first,), _ = rows(convert(prof.write(tmp_path), tmp_path / "out"), "kernel_metrics", "extra")
    assert json.loads(first) == {"aic_r49": 9 * 20_011, "aic_r1a5": 8 * 20_011}


def test_the_310ps_vector_cores_have_logs_of_their_own(tmp_path):
    prof = counted(4, "PipeUtilization")
    npu = prof.device(0)
    npu.data["hwts.aiv_data.0"] = npu.data["hwts.data.0"][128:256]
    npu.data["aiVectorCore.data.0"] = npu.data["aicore.data.0"][128:]
    del npu.data["hwts.data.0"][128:256], npu.data["aicore.data.0"][128:]
    root = prof.write(tmp_path)
    lines = vendor.export("vector-310p", root, "op_summary.csv", commands=("export summary",)).csv("op_summary.csv")
    store = convert(root, tmp_path / "out")
    assert rows(store, "kernels", "name", "start_ns", "dur_ns") == [
        (line["Op Name"], ns(line["Task Start Time(us)"]), ns(line["Task Duration(us)"])) for line in lines
    ]
    assert rows(store, "kernel_metrics", "aic_total_cycles") == [(400_000,), (450_001,)]


def job(chip):
    """A graph that runs twice, with a collective in each run, and a stream whose ids are used again."""
    prof = Prof(chip, dur_ns=2_000_000)
    npu = prof.device(0)
    with loading(prof, 7, "net", 1000, 9000):
        fusion(prof, 2000, "ConvRelu", ["Conv", "Relu"], [1024, 2048, 4096, 0, 7168])
        conv = kernel(npu, "ConvRelu", 3000, None, 0, op_type="Conv2D", inputs=[Tensor((1, 3))] * 6)
    for run, start in enumerate((100_000, 200_000)):
        for number, time in ((0, 0), (2, 1000), (3, 30_000), (1, 50_000)):
            point(npu, start + time, number, 7)
        npu.span(2, conv, start + 2000, 4000)
        collective(npu, "hcom_allReduce_", start - 9000, ring(start + 10_000), ffts=False, **PLACE)
        kernel(npu, f"Eager{run}", start - 5000, start + 20_000, 1000, op_type="Add", stream=9)
        if chip != 0 and not prof.is_v6:
            npu.flip(9, start + 60_000, start + 62_000, 65535, 65535)
            npu.restart_tasks(9)
    point(npu, 300_000, 0, 7)
    return prof


@pytest.mark.parametrize("chip", ["310", "910a", "310p", "310b", "950"])
def test_graphs_and_collectives_are_the_vendors(tmp_path, chip):
    root = job(CHIPS[chip]).write(tmp_path)
    reports = ("op_summary.csv", "step_trace.csv", "fusion_op.csv")
    export = vendor.export(f"job-{chip}", root, *reports, commands=("export summary",))
    store = convert(root, tmp_path / "out")
    ours = [row for table in ("kernels", "collectives") for row in rows(store, table, "start_ns", "dur_ns", "name")]
    headers = ("Task Start Time(us)", "Task Duration(us)")
    theirs = sorted((*(ns(line[h]) for h in headers), line["Op Name"]) for line in export.csv(reports[0]))
    assert len(ours) == 6
    assert theirs == sorted(ours)[: 1 if chip == "310" else 6]  # of a 310 it exports only the graph's first iteration
    assert rows(store, "steps", "step", "model", "dur_ns", "backward_end_ns") == [
        (int(line["Iteration ID"]), int(line["Model ID"]), ns(line["Iteration Time(us)"]), ns(line["BP End(us)"]))
        for line in export.csv(reports[1])
    ]
    assert rows(store, "fusions", "model_name", "original_ops") == [
        (line["Model Name"], line["Original Ops"]) for line in export.csv(reports[2])
    ]
