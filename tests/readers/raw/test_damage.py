"""Damage costs only the damaged part, is reported, and never gives a task another's time or name."""

import os
import random
import shutil
from pathlib import Path

import pytest

from fixtures.generator.raw import Prof, Tensor, kernel
from fixtures.generator.raw.scenes import captured_graph, counted, eager, expanded, launched, reused_ids, static_graph
from profetl import ProfetlError
from tests.support.captures import MSPROF, sweep
from tests.support.converting import convert, findings, profetl, rows

EXPORTS = ("mindstudio_profiler_output", "*.db", "ASCEND_PROFILER_OUTPUT", "*.complete", "analyze")
RECORD_BYTES = {"api_event": 40, "ts_track": 40, "l2_cache": 72, "ffts_profile": 128, "lpm": 888, ".additional.": 256}
SEEDS = int(os.environ.get("PROFETL_SEEDS", "6"))
DIV = "raw/910b-div-level1"


def record_bytes(file):
    return next((size for part, size in RECORD_BYTES.items() if part in file.name), 64)


def data_file(root, part):
    return next(file for file in sorted(root.rglob(f"*{part}*.slice_*")) if file.suffix != ".done")


def essentials(store):
    """Each row under its times, with what must be its own or null."""
    kernels = {row["id"]: (row["name"], row["op_type"], row["input_shapes"]) for row in rows(store, "kernels")}
    cycles = {key: pair for key, *pair in rows(store, "kernel_metrics", "id", "aic_total_cycles", "aiv_total_cycles")}
    keys = ("start_ns", "dur_ns", "stream", "task_number", "context")
    tasks = {
        tuple(row[key] for key in keys): (
            row["name"],
            *kernels.get(row["id"], [None] * 3),
            *cycles.get(row["id"], [None] * 2),
        )
        for row in rows(store, "tasks")
    }
    calls = {
        tuple(key): (name,) for name, *key in rows(store, "api_calls", "name", "start_ns", "dur_ns", "tid", "level")
    }
    return tasks | calls


def assert_own_or_none(damaged, whole):
    assert damaged.keys() <= whole.keys()
    for key, values in damaged.items():
        if values[0] is not None or len(values) == 1 or whole[key][1] is not None:
            assert all(value in (None, right) for value, right in zip(values, whole[key], strict=True)), (
                key,
                whole[key],
            )


def damage_at_random(chance, root):
    """Returns whether the damage leaves a trace."""
    files = sorted(file for file in root.rglob("*.slice_*") if file.suffix != ".done" and file.stat().st_size)
    file = chance.choice([file for file in files for _ in range(1 + 3 * (file.stat().st_size > 30_000))])
    content, size = file.read_bytes(), record_bytes(file)
    at = chance.randrange(len(content))
    how = chance.choice(["cut", "zero", "delete"])
    print(how, file.name, at)
    has_done = file.with_name(f"{file.name}.done").exists()
    if how == "delete":
        file.unlink()
        return has_done
    if how == "cut":
        file.write_bytes(content[:at])
        return has_done or (at % size != 0 and "_dic" not in file.name and "ts_track" not in file.name and at > size)
    length = chance.randint(2 * size, 40 * size)
    at = max(0, min(at, len(content) - 2 * size))
    file.write_bytes(content[:at] + bytes(len(content[at : at + length])) + content[at + length :])
    return True


@pytest.mark.extended
@pytest.mark.parametrize("name", ["910b-div-level1", "910b-mix-contexts", "910b-spmm-l2"])
def test_real_captures_cut_or_zeroed_at_random(captures, converted, tmp_path, name):
    whole = essentials(converted(f"raw/{name}", "raw"))

    for seed in range(SEEDS):
        chance = random.Random(f"{name} {seed}")
        shutil.rmtree(tmp_path)
        ignored = shutil.ignore_patterns(*EXPORTS)
        root = shutil.copytree(captures / "raw" / name, tmp_path / "in", ignore=ignored, copy_function=shutil.copyfile)
        for folder in (root, *root.rglob("*/")):
            folder.chmod(0o755)
        leaves_a_trace = damage_at_random(chance, root)
        store = convert(root, tmp_path / "out")
        assert_own_or_none(essentials(store), whole)
        if leaves_a_trace:
            assert findings(store, "error") and rows(store, "cards", "status") == [("partial",)]


@pytest.mark.parametrize("scene", [reused_ids, static_graph, captured_graph, eager, launched, expanded])
def test_reused_and_replayed_ids_cut_or_zeroed_at_random(tmp_path, scene):
    prof = scene()
    whole = essentials(convert(prof.write(tmp_path, slice_bytes=500), tmp_path / "out"))

    for seed in range(SEEDS):
        chance = random.Random(f"{scene.__name__} {seed}")
        shutil.rmtree(tmp_path)
        root = prof.write(tmp_path, slice_bytes=500)
        for file in list(root.rglob("*.slice_*")):
            file.with_name(f"{file.name}.done").write_text(f"filesize:{file.stat().st_size}\n")
        for _ in range(chance.randint(1, 2)):
            damage_at_random(chance, root)
        assert_own_or_none(essentials(convert(root, tmp_path / "out")), whole)


def test_thirteen_bytes_cut_off_cost_one_record(copy_of, tmp_path):
    root = copy_of(DIV, *EXPORTS, "*.done")
    file = data_file(root, "stars_soc")
    file.write_bytes(file.read_bytes()[:-13])
    done = profetl("convert", root, "-o", tmp_path / "out", "--to", "parquet")
    assert done.returncode == 3 and file.name in done.stderr
    store = convert(root, tmp_path / "again")
    assert rows(store, "kernels", "name") == [("div_kernel",)] * 510
    assert findings(store, "error") == {"raw.damaged": 1} and findings(store)["raw.unpaired"] == 1


def test_a_cut_in_the_hosts_log_costs_only_the_names_after_it(copy_of, tmp_path):
    root = copy_of(DIV, *EXPORTS)
    file = data_file(root, "task_track")
    file.write_bytes(file.read_bytes()[: 64 * 301 + 9])
    store = convert(root, tmp_path / "out")
    names = [name for (name,) in rows(store, "kernels", "name")]
    assert len(names) == 510 and set(names[:290]) == {"div_kernel"} and set(names[300:]) == {None}
    assert findings(store)["raw.undescribed"] >= 210


def two_hundred(tmp_path, **options):
    prof = Prof()
    for at in range(200):
        kernel(
            prof.device(0),
            f"Op{at}",
            1000 * at + 20,
            1000 * at + 5000,
            500,
            op_type="Op",
            inputs=[Tensor((at + 1,))] * 7,
        )
    return prof.write(tmp_path, **options)


@pytest.mark.parametrize(("number", "code", "status"), [(0, "raw.aged", "ok"), (7, "raw.slice_missing", "partial")])
def test_a_missing_slice_costs_its_own_records(tmp_path, number, code, status):
    root = two_hundred(tmp_path, slice_bytes=1000)
    (root / "device_0" / "data" / f"stars_soc.data.0.slice_{number}").unlink()
    store = convert(root, tmp_path / "out")
    kept = [at for at in range(200) if 128 * at + 128 <= 1000 * number or 128 * at >= 1000 * number + 1000]
    assert rows(store, "kernels", "name", "task_number") == [(f"Op{at}", at) for at in kept]
    assert code in findings(store) and rows(store, "cards", "status") == [(status,)]


def test_an_operator_never_keeps_only_some_of_its_tensors(tmp_path):
    root = two_hundred(tmp_path)
    file = data_file(root, "tensor_info")
    file.write_bytes(file.read_bytes()[: 256 * 41 + 100])
    shapes = [shapes for (shapes,) in rows(convert(root, tmp_path / "out"), "kernels", "input_shapes")]
    assert shapes == [";".join([str(at + 1)] * 7) for at in range(20)] + [None] * 180


def test_lost_block_counts_give_null_metrics_and_not_zeros(tmp_path):
    root = counted(5, "PipeUtilization").write(tmp_path)
    data_file(root, "node_basic_info").write_bytes(bytes(100))
    columns = ("aic_total_cycles", "aic_total_time_ns", "aiv_total_cycles")
    assert rows(convert(root, tmp_path / "out"), "kernel_metrics", *columns)[3] == (550_003, None, None)


def test_a_size_that_disagrees_with_the_done_file(tmp_path):
    root = two_hundred(tmp_path)
    data_file(root, "stars_soc").with_suffix(".slice_0.done").write_text(f"filesize:{201 * 128}\nstarttime:0\n")
    store = convert(root, tmp_path / "out")
    assert findings(store, "error") == {"raw.size_differs": 1} and len(rows(store, "kernels")) == 200


@pytest.mark.parametrize(("part", "kernels"), [("stars_soc", 0), ("task_track", 200), ("hash_dic", 200)])
def test_a_git_lfs_pointer_is_named(tmp_path, part, kernels):
    root = two_hundred(tmp_path)
    data_file(root, part).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5a' * 32}\nsize 25600\n"
    )
    store = convert(root, tmp_path / "out")
    assert findings(store, "error") == {"raw.lfs_pointer": 1}
    assert rows(store, "kernels", "name") == [(None,)] * kernels


def test_a_gap_in_the_record_counter_is_counted(tmp_path):
    root = two_hundred(tmp_path)
    file = data_file(root, "stars_soc")
    file.write_bytes(file.read_bytes()[: 64 * 21] + file.read_bytes()[64 * 26 :])
    store = convert(root, tmp_path / "out")
    counts = findings(store, "warning")
    assert [counts[code] for code in ("raw.records_dropped", "raw.unpaired", "derive.launch_without_task")] == [5, 1, 3]


def test_a_flip_lost_on_one_side_shifts_no_name(tmp_path):
    prof = Prof()
    npu = prof.device(0)
    for batch in range(4):
        npu.restart_tasks(2)
        kernel(npu, f"Op{batch}", 10**7 * batch + 1000, 10**7 * batch + 9000, 500, op_type="Op")
        npu.flip(2, 10**7 * batch + 20_000, 10**7 * batch + 30_000, 65535)
    del npu.data["ts_track.data.0"][:40]
    assert rows(convert(prof.write(tmp_path), tmp_path / "out"), "kernels", "name") == [(f"Op{n}",) for n in range(4)]


@pytest.mark.parametrize(
    ("pattern", "code", "has_name", "has_start"),
    [
        ("*/end_info*", "raw.unfinished", True, True),
        ("host/data/*hash_dic*", "raw.host_data_missing", False, True),
        ("host/data/*type_info_dic*", "raw.host_data_missing", True, True),
        ("host/data/*api_event*", "raw.host_data_missing", False, True),
        ("host/data/*task_track*", "raw.host_data_missing", False, True),
        ("device_0/start_info*", "raw.clock_borrowed", True, True),
        ("host/host_start.log*", "raw.clock_borrowed", True, True),
        ("device_0/dev_start.log*", "raw.clock_lost", True, False),
        ("device_0/sample.json", "raw.settings_missing", True, True),
    ],
)
@pytest.mark.parametrize("capture", [MSPROF, *sweep(DIV)])
def test_a_missing_small_file_or_dictionary(capture, converted, copy_of, tmp_path, pattern, code, has_name, has_start):
    root = next(copy_of(capture, *EXPORTS).iterdir())
    for file in root.glob(pattern):
        file.unlink()
    store = convert(root, tmp_path / "out")
    assert code in findings(store, "error")
    columns = ("name", "start_ns", "dur_ns")
    for ours, whole in zip(
        rows(store, "kernels", *columns), rows(converted(capture, "raw"), "kernels", *columns), strict=True
    ):
        assert ours[0] == (whole[0] if has_name else None)
        assert abs(ours[1] - whole[1]) < 10_000 if has_start else ours[1] is None
        assert abs(ours[2] - whole[2]) <= 1


@pytest.mark.parametrize("name", ["dev_start.log.0", "info.json.0"])
def test_a_lost_clock_file_makes_no_figure_zero(converted, copy_of, tmp_path, name):
    """This device had been up for more than a hundred days."""
    root = next(copy_of("raw/910b-spmm-l2", *EXPORTS).iterdir())
    (root / "device_0" / name).unlink()
    store, whole = convert(root, tmp_path / "out"), converted("raw/910b-spmm-l2", "raw")
    assert rows(store, "kernels", "dur_ns") == rows(whole, "kernels", "dur_ns")
    utilization = [value for (value,) in rows(store, "kernel_metrics", "cube_utilization")]
    intact = [value for (value,) in rows(whole, "kernel_metrics", "cube_utilization")]
    assert utilization == ([None] * 21 if name == "info.json.0" else pytest.approx(intact))


def test_a_clone_without_git_lfs_is_refused(tmp_path):
    prof = Prof()
    kernel(prof.device(0), "Add", 1_000, 5_000, 1_000)
    for file in filter(Path.is_file, (root := prof.write(tmp_path)).rglob("*")):
        file.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ProfetlError, match="git lfs pull"):
        convert(root, tmp_path / "out")
