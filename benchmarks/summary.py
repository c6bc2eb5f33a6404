"""`profetl summary` on two million kernels, against pandas reading the CSV that they were converted from."""

import csv
import io
import sys
from decimal import Decimal
from pathlib import Path

from benchmarks.inputs import CAPTURES, HAS_CAPTURES
from benchmarks.measure import ROOT, convert, python, report, timed

KERNELS = 2_000_000
READ = "import sys, pandas; assert len(pandas.read_csv(sys.argv[1])) == int(sys.argv[2])"


def run(folder: Path) -> None:
    real, generated = (CAPTURES / "raw/910b-add-pmu").rglob("op_summary*.csv"), ROOT / "fixtures/cluster"
    table, out = folder / "op_summary.csv", folder / "out"
    count = _repeat(next(real if HAS_CAPTURES else generated.rglob("kernel_details.csv")), table)
    convert(table, out, "--to", "parquet", repeats=1, kernels=count)
    ours, theirs = timed(sys.executable, "-m", "profetl", "summary", out), python(READ, table, count)
    job = f"`summary` of {count:,} kernels"
    report(job, ours, f"`pandas.read_csv`: {theirs}", f"{theirs.seconds / ours.seconds:.1f}x faster", "1x")


def _repeat(source: Path, target: Path) -> int:
    """Write the source's kernels again and again, each time later. Returns their number."""
    with source.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    rows = [row for row in rows if not any(cell.startswith("hcom_") for cell in row)]
    at = next(at for at, name in enumerate(header) if name.endswith("Start Time(us)"))
    starts = [int(Decimal(row[at].strip()) * 1000) for row in rows]
    text = io.StringIO()
    csv.writer(text).writerows([*row[:at], "%d.%03d\t", *row[at + 1 :]] for row in rows)
    lines, period = text.getvalue().splitlines(keepends=True), max(starts) - min(starts) + 10**7
    copies = -(-KERNELS // len(rows))
    with target.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerow(header)
        for copy in range(copies):
            file.writelines(line % divmod(ns + copy * period, 1000) for line, ns in zip(lines, starts, strict=True))
    return copies * len(rows)
