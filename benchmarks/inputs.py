"""Large inputs: real captures repeated in time, or generated data where the captures are absent."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import profetl
from benchmarks import tile
from benchmarks.measure import ROOT
from fixtures.generator.training import write_training

CAPTURES = Path(os.environ.get("PROFETL_CAPTURES") or ROOT.parent / "shared/captures")
HAS_CAPTURES = (CAPTURES / "SOURCES.tsv").exists()


class Input(NamedTuple):
    name: str
    path: Path
    kernels: int


def raw(folder: Path, copies: int) -> Input:
    """A `PROF_*` directory with 2,100 kernels a copy."""
    if not HAS_CAPTURES:
        root = write_training(folder, steps=copies, operators=2100)
        return Input(f"generated raw x{copies}", next(root.glob("PROF_*")), 2100 * copies)
    (source,) = (CAPTURES / "raw/910b-add-pmu").glob("PROF_*")
    tile.tile_raw(source, folder / source.name, copies)
    for path in (folder / source.name, *(folder / source.name).rglob("*")):
        path.chmod(0o750 if path.is_dir() else 0o640)  # the vendor's parser refuses other modes
    return Input(f"raw x{copies}", folder / source.name, 2100 * copies)


def text(folder: Path, copies: int) -> Input:
    """A `*_ascend_pt` with a `trace_view.json` of about 2.3 MB a copy."""
    name, source = f"text x{copies}", CAPTURES / "pytorch/text-level1/rank0_ascend_pt"
    if not HAS_CAPTURES:
        profetl.convert(write_training(folder / "job", steps=1, operators=450), folder / "dataset", to="insight")
        name, source = f"generated {name}", next(folder.rglob("trace_view.json")).parents[1]
    tile.tile_text(source, folder / "rank0_ascend_pt", copies)
    kernels = len(profetl.convert(source, folder / "one", to="parquet").table("kernels", columns=["id"]))
    return Input(name, folder / "rank0_ascend_pt", kernels * copies)


def stacks(folder: Path, operators: int) -> Path:
    """A trace whose operators each have a call stack of their own, of 10 kB."""
    frame = "/usr/local/python3.10/lib/python3.10/site-packages/torch/nn/modules/module_{}.py({}): _call_impl"
    outer = [frame.format(depth, depth) for depth in range(100)]
    folder.mkdir()
    with (path := folder / "trace_view.json").open("w") as file:
        file.write('[{"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "args": {"name": "Python"}}')
        for number in range(operators):
            event = {"ph": "X", "cat": "cpu_op", "name": "aten::add", "pid": 1, "tid": 1, "dur": 5}
            stack = ";\r\n".join([frame.format(0, number), *outer])
            file.write(", " + json.dumps(event | {"ts": 1760000000000000 + 10 * number, "args": {"Call stack": stack}}))
        file.write("]")
    return path
