"""Memory on a simulator's `visualize_data.bin` of 2 GB, or of `OPERATOR_MB` megabytes."""

import os
from pathlib import Path

from benchmarks.measure import convert, report
from fixtures.generator.operator import write_large


def run(folder: Path) -> None:
    source = folder / "visualize_data.bin"
    instructions, flows = write_large(source, int(os.environ.get("OPERATOR_MB", "2000")) * 10**6)
    size_mb = source.stat().st_size / 1e6
    for outputs, flags in (("Parquet", ("--to", "parquet")), ("the default outputs", ())):
        ours = convert(source, folder / "out", *flags, repeats=1, instructions=instructions, flows=flows)
        job = f"`visualize_data.bin` with {instructions:,} instructions to {outputs}"
        report(job, ours, f"its size: {size_mb:,.0f} MB", f"{ours.peak_mb / size_mb:.2f}x in memory", "under 1 GB")
