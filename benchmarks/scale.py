"""Ten times the input in bounded memory and linear time, and a second core's worth."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import convert, in_turns, report

ALL_OUTPUTS = "parquet,sqlite,perfetto,chrome,insight,insight-db,report,findings"


def run(folder: Path) -> None:
    work, out = folder / "in", folder / "out"
    for make in (inputs.raw, inputs.text):
        costs = {}
        for copies in (100, 1000):
            source = make(work, copies)
            for name, to in (("Parquet", "parquet"), ("all outputs", ALL_OUTPUTS)):
                costs[name, copies] = convert(source.path, out, "--to", to, repeats=1, kernels=source.kernels)
            shutil.rmtree(work)
        for name, memory in (("Parquet", "500 MB"), ("all outputs", "800 MB")):
            small, large = costs[name, 100], costs[name, 1000]
            ratio = f"{large.seconds / small.seconds:.1f}x the time"
            report(f"{source.name} to {name}", large, f"x100: {small}", ratio, f"12x, {memory}")
    source = inputs.raw(folder / "card", 50)
    for number in range(16):
        shutil.copytree(source.path, work / f"rank{number}" / source.path.name)
    job = partial(convert, work, out, "--to", "parquet", "--workers", repeats=1, kernels=16 * source.kernels)
    one, two = in_turns(partial(job, 1), partial(job, 2), rounds=1)
    ratio = f"{one.seconds / two.seconds:.2f}x faster"
    report(f"16 cards of {source.name} to Parquet, two workers", two, f"one worker: {one}", ratio, "1.7x")
