"""Horizon runs: the manual's log and real console output, and the other shapes with figures chosen by hand."""

import random

import pytest

import profetl
from fixtures.generator.horizon import SHEET, write_j6
from tests.support import converting
from tests.support.converting import contents, convert, findings, rows

CONSOLE = "horizon/x5-console/test_ConvNeXt_atto.cell10.console.txt"


def test_the_x3_log_keeps_its_identities(converted):
    store = converted("horizon/x3")
    (run,) = rows(store, "benchmarks")
    expected = {
        "model": "mobilenetv1_224x224_nv12",
        "threads": 1,
        "cores": "0",
        "frames": 200,
        "fps": 677.6192525182025,
    }
    expected |= {"run_ns": 295_151_000, "avg_latency_ns": 11_506_143, "bpu_ns": 11_091_220, "cpu_ns": 188_370}
    expected |= {"pending_ns": 29_375, "running_ns": 11_403_240, "framework_ns": 123_650}
    assert {key: run[key] for key in expected} == expected
    assert run["fps"] == pytest.approx(run["frames"] / run["run_ns"] * 1e9, rel=1e-12)
    nodes = rows(store, "benchmark_nodes", "processor", "avg_ns", "name", "min_ns", "max_ns")
    assert sum(node[1] for node in nodes if node[0] == "CPU") == run["cpu_ns"]
    assert [node for node in nodes if node[0] == "BPU"] == [
        ("BPU", 11_091_220, "BPU_MOBILENET_subgraph_0", 3_439_000, 11_540_000)
    ]
    assert (len(nodes), findings(store), rows(store, "cards", "clock", "start_ns")) == (5, {}, [(None, None)])


def test_real_console_output(converted):
    columns = ("model", "fps", "run_ns", "avg_latency_ns", "min_latency_ns", "max_latency_ns", "load_ns")
    store = converted("horizon/x5-console")
    assert sorted(rows(store, "benchmarks", *columns)) == [
        ("ConvNeXt_atto_224x224_nv12", 732.104618, 273_185_000, 5_397_686, 2_929_000, 6_167_000, 132_295_000),
        ("EdgeNeXt_base_224x224_nv12", 122.790613, 1_628_789_000, 32_295_120, 9_659_000, 33_261_002, 519_094_000),
        ("EfficientNet_B2_224x224_nv12", 376.774845, 530_821_000, 10_512_220, 4_153_000, 11_214_000, 303_567_000),
    ]
    assert set(rows(store, "benchmarks", "threads", "cores", "frames", "runtime_version")) == {(4, "0", 200, "1.23.5")}


def test_a_j6_nodes_total_is_not_counted_twice(tmp_path):
    store = convert(write_j6(tmp_path / "in"), tmp_path / "out")
    assert rows(store, "benchmark_nodes", "position", "processor", "avg_ns", "generate_ns", "core_ns") == [
        (0, "BPU", 3_500_000, 500_000, 3_000_000),
        (1, "CPU", 250_000, None, None),
    ]
    columns = ("cores", "runtime_version", "bpu_ns", "cpu_ns", "framework_ns")
    assert rows(store, "benchmarks", *columns) == [("1,2", "3.7.3", 3_500_000, 250_000, 250_000)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_x5_shape_and_windows_files_give_the_same(encoding, converted, copy_of, tmp_path):
    path = copy_of("horizon/x3") / "profiler.log"
    path.write_text(path.read_text().replace("chip_latency", "processor_latency"), encoding, newline="\r\n")
    assert contents(convert(path.parent, tmp_path / "out")) == contents(converted("horizon/x3"))


def test_an_applications_log_has_only_latencies(copy_of, tmp_path):
    path = copy_of("horizon/x3") / "profiler.log"
    path.write_text(path.read_text().partition("***")[2])
    store = convert(path, tmp_path / "out", to=("parquet", "report"))
    assert (rows(store, "benchmarks", "fps", "cpu_ns"), findings(store)) == ([(None, 188_370)], {})


@pytest.mark.parametrize("text", [SHEET, SHEET.replace("1,2", '"1,2"'), SHEET.replace(",", ";").replace(".0", ",0")])
def test_the_csv_alone(text, tmp_path):
    (tmp_path / "profiler.csv").write_text(text + "\nmodel_latency\nprob,1,2,3\n")
    store = convert(tmp_path / "profiler.csv", tmp_path / "out")
    columns = ("model", "threads", "cores", "fps", "run_ns", "avg_latency_ns")
    assert rows(store, "benchmarks", *columns) == [("net", 2, "1,2", 400, 500_000_000, 4_250_000)]
    assert findings(store) == {"horizon.rows_not_read": 1}  # without a header, the three figures could be any


def test_the_files_of_one_run_make_one_row(captures, tmp_path):
    folder = write_j6(tmp_path / "in")
    (folder / "profiler.csv").write_text(SHEET + "\nmodel_latency\nprob,1,2,3\n")
    own = "Load model to DDR cost 7ms.\nThread number is: 2\nProgram run time: 500.000 ms\nFrame rate is: 400.000 FPS\n"
    (folder / "run.txt").write_text(own + (captures / CONSOLE).read_text())
    (folder / "notes.txt").write_text("We measure with hrt_model_exec.\n")
    store = convert(folder, tmp_path / "out")
    assert rows(store, "benchmarks", "run", "fps", "load_ns") == [(0, 400, 7_000_000), (1, 732.104618, 132_295_000)]
    assert not findings(store, "warning")


def test_a_killed_run_keeps_its_last_progress_line(captures, tmp_path):
    (tmp_path / "run.log").write_text((captures / CONSOLE).read_text().partition("Running condition")[0])
    store = convert(tmp_path / "run.log", tmp_path / "out")
    assert rows(store, "benchmarks", "fps", "run_ns") == [(732.407593, None)]
    assert findings(store, "error") == {"horizon.damaged": 1}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", ["j6", pytest.param("x3", marks=pytest.mark.extended)])
def test_damage_to_a_log_is_named_and_falsifies_nothing(shape, seed, copy_of, tmp_path):
    folder = copy_of("horizon/x3") if shape == "x3" else write_j6(tmp_path / "in")
    whole = convert(folder, tmp_path / "whole")
    data, chance = (folder / "profiler.log").read_bytes(), random.Random(seed)
    at, size = chance.randrange(100, len(data) - 4), chance.randrange(1, 80)
    (folder / "profiler.log").write_bytes(data[:at] if seed % 2 else data[:at] + bytes(size) + data[at + size :])
    store = convert(folder, tmp_path / "out")
    (run,), (original,) = rows(store, "benchmarks"), rows(whole, "benchmarks")
    assert all(value in (None, original[key]) for key, value in run.items() if key != "extra")
    assert all(node in rows(whole, "benchmark_nodes") for node in rows(store, "benchmark_nodes"))
    assert findings(store, "error") == {"horizon.damaged": 1}


def sweep(folder, slower=1.0, model="net"):
    for threads, fps in ((1, 250.0), (2, 400.0), (4, 500.0)):
        write_j6(folder / "in" / f"t{threads}", threads, fps / slower, (2 + threads) * slower, model)
    return profetl.convert(folder / "in", folder / "out", to="parquet,report", workers=1)


def test_a_sweep_is_one_capture_with_its_charts(tmp_path):
    (capture,) = sweep(tmp_path).summary()["captures"]
    facts = capture["benchmarks"]
    assert [(row["threads"], row["fps"], row["bpu_ns"]) for row in facts["settings"]] == [
        (1, 250, 3e6),
        (2, 400, 4e6),
        (4, 500, 6e6),
    ]
    assert [(node["avg_ns"], node["share"]) for node in facts["nodes"]] == [(3e6, 12 / 13), (250e3, 1 / 13)]
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert all(
        title in report for title in ("Frames a second against threads", "Latency against threads", "Slowest nodes")
    )


def test_diff_of_two_models(tmp_path):
    old, new = sweep(tmp_path / "a"), sweep(tmp_path / "b", 1.25, "other")
    facts = old.diff(new, fail_above="24%")
    (comparison,) = facts["comparisons"]
    changes = comparison["changes"]["benchmarks"]
    assert [run["figures"]["fps"]["change"] for run in changes["runs"]] == [-50, -80, -100]
    assert [(node["name"], node["change_ns"]) for node in changes["nodes"]] == [("Node-0-BPU-net_bpu_segment_0", 750e3)]
    assert [gate["failed"] for gate in comparison["gates"]] == [
        False,
        True,
    ]  # latency grew by 22%, and the period by 25%
    assert not old.diff(old)["comparisons"][0]["changes"]
    assert "net -> other" in converting.profetl("diff", tmp_path / "a/out", tmp_path / "b/out").stdout


def test_the_run_says_why_it_wrote_no_trace(captures, tmp_path):
    done = converting.profetl("convert", captures / "horizon/x3", "-o", tmp_path / "out")
    assert (done.returncode, "no timestamps" in done.stdout + done.stderr) == (0, True)
    assert not list((tmp_path / "out").glob("trace*"))
