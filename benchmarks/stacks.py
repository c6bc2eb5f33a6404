"""Memory on rows with long texts, which must not grow with their number."""

import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import convert, report


def run(folder: Path) -> None:
    costs = {}
    for operators in (30_000, 90_000):
        source = inputs.stacks(folder / "in", operators)
        for to in ("parquet", "perfetto"):
            flags = ("--to", to, "--workers", 1)
            costs[to, operators] = convert(source, folder / "out", *flags, repeats=1, framework_ops=operators)
        shutil.rmtree(folder / "in")
    for to in ("parquet", "perfetto"):
        small, large = costs[to, 30_000], costs[to, 90_000]
        job = f"30,000 distinct call stacks of 10 kB to {to.title()}"
        report(job, small, f"90,000: {large}", f"{large.peak_mb / small.peak_mb:.2f}x the memory for those", "600 MB")
