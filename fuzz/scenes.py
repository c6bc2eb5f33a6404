"""Small synthetic inputs. Each scene is a function that writes a folder."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import sqlite3
import tarfile
import tempfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa

import profetl
from fixtures.generator import kineto
from fixtures.generator.cluster import Cluster
from fixtures.generator.framework import RELEASES
from fixtures.generator.framework.scenes import mindspore_scene, torch_scene
from fixtures.generator.horizon import SHEET, write_j6
from fixtures.generator.operator import write_simulation
from fixtures.generator.raw import Prof, kernel, sampled, toolkit_of, usage
from fixtures.generator.raw.scenes import (
    CHIPS,
    captured_graph,
    counted,
    eager,
    expanded,
    fused,
    launched,
    reused_ids,
    static_graph,
    trained,
)
from tests.support.vendor_files import Export

ROOT = Path(__file__).parents[1]
KERNELS = b"Name,Type,Accelerator Core,Start Time(us),Duration(us)\nadd,Add,AI_CORE,1760000000000000.125,2.5\n"
BOARD = {
    "OpBasicInfo.csv": b"Op Name,Op Type,Task Duration(us),Block Dim,Device Id,\nadd,vector,5.5,1,0,\n",
    "PipeUtilization.csv": b"block_id,sub_block_id,aiv_time(us),aiv_vec_ratio,\n0,vector0,4.5,0.25,\n",
}
CONSOLE = (
    b"hrt_model_exec perf --model_file a.bin --thread_num=2\nFrame count: 200, Thread Average: 5.3 ms, FPS: 73.4\n"
    b"Running condition:\nProgram run time: 273.1 ms\nFrame rate is: 73.1 FPS\n"
)
TRACE = b'[{"ph": "X", "name": "add", "pid": 1, "tid": 1, "ts": 1760000000000000, "dur": 2}]'
SUMMARY = [
    {"Device_id": 0, "Task ID": task, "Stream ID": 2, "Op Name": "add", "OP Type": "Add", "Task Type": "AI_CORE"}
    | {"Task Start Time(us)": f"176000000000000{task}.125\t", "Task Duration(us)": 0.5, "Input Shapes": '"2,3"'}
    for task in (1, 2)
]
RULES = {
    "Rule Type": "Block Dim",
    "result": [{"Rule Subtype": "", "Rule Suggestion": "Use more", "Tuning Data": ["add"]}],
}


def raw(make, *arguments, **settings):
    return lambda folder: make(*arguments).write(folder, "PROF_1", **settings)


def old(date, make):
    def write(folder):
        with toolkit_of(date):
            make().write(folder, "PROF_1")

    return write


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def gpu_trace(folder):
    kineto.training(ranks=2, steps=1).write(folder / "rank0.pt.trace.json")


def merged_ranks():
    names = [{"ph": "M", "name": "process_name", "pid": rank, "args": {"name": f"Python_{rank}"}} for rank in (0, 1)]
    return json.dumps([*names, *(json.loads(TRACE)[0] | {"pid": rank, "cat": "cpu_op"} for rank in (0, 1))]).encode()


def framework(make, **settings):
    def write(folder):
        root = (run := make(**settings)).write(folder, f"job_{run.suffix}")
        (root / "profiler_metadata.json").write_text(json.dumps(Cluster(dp=2).metadata(0)))

    return write


def with_samples(add, chip, version="1.0"):
    prof = Prof(chip, dur_ns=100_000_000)
    prof.info["version"] = version
    kernel(npu := prof.device(1), "MatMul_1", 1_000, 20_000, 5_000, op_type="MatMul")
    add(prof, npu)
    return prof


def add_usage(prof, npu):
    for add in (usage.host_cpu, usage.host_mem, usage.host_disk, usage.host_network, usage.os_calls, usage.proc):
        add(prof)
    usage.proc(prof, npu)


def sliced(folder):
    for path in list(eager().write(folder, "PROF_1", slice_bytes=300).glob("device_*/data/*")):
        Path(f"{path}.done").write_text(f"filesize:{path.stat().st_size}\n")


def exported(scene, to, folder):
    """profetl's own export of a raw scene."""
    with tempfile.TemporaryDirectory() as scratch:
        scene(Path(scratch, "in"))
        profetl.convert([Path(scratch, "in")], Path(scratch, "out"), to=[to], workers=1)
        shutil.copytree(Path(scratch, "out", to), folder)
    for database in folder.rglob("*.db"):
        with closing(sqlite3.connect(database)) as db:
            db.executescript("PRAGMA page_size = 512; VACUUM")  # for interior and overflow pages


def with_log(folder):
    exported(raw(eager), "insight-db", folder)
    database = min(folder.rglob("ascend*.db"))
    with closing(sqlite3.connect(database)) as db:
        db.executescript("PRAGMA journal_mode = WAL; UPDATE TASK SET endNs = endNs + 1")
        live = {path: path.read_bytes() for path in (database, Path(f"{database}-wal"))}
    for path, content in live.items():
        path.write_bytes(content)


def stored(case, folder):
    """What the vendor's programs exported from one of the generator's captures."""
    files = json.loads((ROOT / "fixtures" / "expected" / f"{case}.json").read_text(), parse_float=str)["files"]
    Export({name: content for name, content in files.items() if not name.endswith(".db")}).restore(folder)


def files(contents, folder):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tarred(form):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=form) as tar:
        for name, content in {"卡/kernel_details.csv": KERNELS, "long" * 30 + "/notes": b"x"}.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue().rstrip(b"\0") + bytes(1535)


def zipped(method):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("卡/kernel_details.csv"), KERNELS, method)
    return packed.getvalue()


def alone(prefix, contents):
    return {f"{prefix}-{name}": partial(files, {name: content}) for name, content in contents.items()}


def simulated(folder: Path, pattern: str) -> None:
    """Only some of a simulation's files, so that no other copy stands in for them."""
    simulator = write_simulation(folder)
    for path in {*simulator.rglob("*")} - {*simulator.glob(pattern)}:
        if path.is_file():
            path.unlink()


SCENES = {
    **{
        f"work-{name}": raw(counted, chip, "Memory" if chip == 7 else "PipeUtilization") for name, chip in CHIPS.items()
    },
    **{f"work-{make.__name__}": raw(make) for make in (eager, reused_ids, launched, expanded, fused)},
    **{f"work-{make.__name__}": raw(make) for make in (static_graph, captured_graph)},
    "work-sliced": sliced,
    **{f"old-trained-{date}": old(date, trained) for date in ("2024-04-23", "2024-08-27", "2024-11-18")},
    **{f"old-{make.__name__}": old("2024-11-18", make) for make in (expanded, fused)},
    "old-captured_graph": old("2025-12-28", captured_graph),
    "old-second-versions": raw(lambda: captured_graph().add_second_versions(keep_first=False)),
    "kineto-training": gpu_trace,
    **{f"sampled-hardware-{chip}": raw(with_samples, sampled.add_hardware, chip) for chip in (0, 5, 15)},
    "sampled-format-2": raw(with_samples, sampled.add_hardware, 7, "2.0"),
    **{f"sampled-marks-{chip}": raw(with_samples, sampled.add_marks, chip) for chip in (5, 15)},
    "sampled-memory": raw(with_samples, sampled.add_memory, 5),
    "sampled-usage": raw(with_samples, add_usage, 5),
    **{f"sampled-cores-{chip}": raw(sampled.core_sampled, chip, chip == 4) for chip in (4, 5, 15)},
    **{f"sampled-soc-{chip}": raw(sampled.soc_counted, chip) for chip in (5, 15)},
    "sampled-offload": raw(sampled.offloaded),
    "torch-new": framework(torch_scene),
    "torch-old": framework(torch_scene, release=min(RELEASES), with_queue=False),
    "mindspore": framework(mindspore_scene),
    "db-torch": partial(exported, framework(torch_scene), "insight-db"),
    "db-metrics": partial(exported, raw(counted, 5, "PipeUtilization"), "insight-db"),
    "db-sampled": partial(exported, raw(sampled.sampled, 5), "insight-db"),
    "db-log": with_log,
    "text-torch": partial(exported, framework(torch_scene), "insight"),
    "text-collectives": partial(exported, raw(launched), "insight"),
    **{f"text-{case}": partial(stored, case) for case in ("mindspore", "verify-collective", "graph-910b")},
    **{f"text-{case}": partial(stored, case) for case in ("metrics-310p-Memory", "sampled-chip5-format2")},
    "text-summary": partial(files, {"op_summary_1.json": json.dumps(SUMMARY).encode()}),
    "text-merged": partial(files, {"trace_view.json": merged_ranks()}),
    "text-rules": partial(files, {"prof_rule_0.json": json.dumps({"data": {"Op": [RULES]}}).encode()}),
    "operator-files": write_simulation,
    "operator-bin": lambda folder: simulated(folder, "visualize_data.bin"),
    "operator-core": lambda folder: simulated(folder, "core0*/*"),
    "operator-board": partial(files, BOARD),
    "operator-views": partial(exported, partial(files, BOARD), "insight"),
    "kineto-job": lambda folder: kineto.training(1, 2, steps=1).write(folder / "a.pt.trace.json"),
    "horizon-log": write_j6,
    **alone("horizon", {"profiler.csv": SHEET.encode(), "run.txt": CONSOLE}),
    **alone("packed", {"pax.tar": tarred(tarfile.PAX_FORMAT), "gnu.tar": tarred(tarfile.GNU_FORMAT)}),
    **alone("packed", {"a.tgz": gzip.compress(tarred(tarfile.GNU_FORMAT), mtime=0)}),
    **alone("packed", {"a.tar.bz2": bz2.compress(tarred(tarfile.GNU_FORMAT))}),
    **alone("packed", {"a.tar.xz": lzma.compress(tarred(tarfile.GNU_FORMAT), preset=0)}),
    **alone("packed", {f"{method}.zip": zipped(method) for method in (0, 8, 12, 14)}),  # stored, deflate, bzip2, LZMA
    **alone(
        "packed", {"trace_view.json.gz": gzip.compress(TRACE, mtime=0), "a.csv.gz": gzip.compress(KERNELS, mtime=0)}
    ),
    **alone("packed", {"trace_view.json.zst": zstd(TRACE), "a.tar.zst": zstd(tarred(tarfile.GNU_FORMAT))}),
    **alone("renamed", {"a.json": TRACE, "a.csv": KERNELS, "a.txt": KERNELS.decode().encode("utf-16")}),
    "renamed-db": lambda folder: files(
        {"a.db": next(ROOT.glob("fixtures/cluster/*/*/analysis.db")).read_bytes()}, folder
    ),
    "pipelines": lambda folder: files(
        {path.name: path.read_bytes().replace(b"${", b"s3://b/{") for path in ROOT.glob("pipelines/*")}, folder
    ),
}
