"""`profetl summary` on two million kernels, against pandas reading their CSV; on a part; and on many captures."""

import csv
import io
from decimal import Decimal
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.inputs import CAPTURES, HAS_CAPTURES, raw
from benchmarks.measure import PLAIN_PYTHON, ROOT, Cost, convert, in_turns, python, report, timed
from fixtures.generator.benchmarks import DAY_US, START_US, write_run

KERNELS = 2_000_000
READ = "import sys, pandas; assert len(pandas.read_csv(sys.argv[1])) == int(sys.argv[2])"


def run(folder: Path) -> None:
    real, generated = (CAPTURES / "raw/910b-add-pmu").rglob("op_summary*.csv"), ROOT / "fixtures/cluster"
    table, out = folder / "op_summary.csv", folder / "out"
    count = _repeat(next(real if HAS_CAPTURES else generated.rglob("kernel_details.csv")), table)
    convert(table, out, "--to", "parquet", repeats=1, kernels=count)
    ours, theirs = timed(PLAIN_PYTHON, "-m", "profetl", "summary", out), python(READ, table, count)
    job = f"`summary` of {count:,} kernels"
    report(job, ours, f"`pandas.read_csv`: {theirs}", f"{ours.seconds / theirs.seconds:.2f}x the time", "1x")
    _with_host_calls(folder, theirs)
    _many_captures(folder)


def _with_host_calls(folder: Path, pandas: Cost) -> None:
    """Raw data also has the calls and launches, from which come idle causes and the host's findings."""
    source, out = raw(folder / "raw", 1000), folder / "raw-out"
    convert(source.path, out, "--to", "parquet", repeats=1, kernels=source.kernels)
    command = partial(timed, PLAIN_PYTHON, "-m", "profetl", "summary", out, repeats=1)
    whole, part = in_turns(command, partial(command, "--time", "0s:10s"))
    job, ratio = f"`summary` of {source.name}", f"{whole.seconds / pandas.seconds:.1f}x the time"
    report(f"{job}, with its host's calls", whole, f"`pandas.read_csv`: {pandas}", ratio, "1x")
    report(
        f"{job} with `--time 0s:10s`", part, f"the whole: {whole}", f"{whole.seconds / part.seconds:.1f}x faster", "1x"
    )


def _many_captures(folder: Path) -> None:
    jobs = []
    for captures in (120, 12):
        source, out = folder / f"in{captures}", folder / f"out{captures}"
        for job, rank in product(range(captures), range(8)):
            write_run(source / f"job{job}", {None: [("Add", 1000)] * 6}, START_US + job * DAY_US, rank)
        convert(source, out, "--to", "parquet", repeats=1, captures=captures, cards=8 * captures)
        jobs.append(partial(timed, PLAIN_PYTHON, "-m", "profetl", "summary", out, repeats=1))
    many, few = in_turns(*jobs)
    ratio = f"{many.seconds / few.seconds:.1f}x the time"
    report("`summary` of 120 captures of 8 cards", many, f"12 captures: {few}", ratio, "5x at most")
    many, few = (job("--json") for job in jobs)
    ratio = f"{many.seconds / few.seconds:.1f}x the time"
    report("The same with `--json`, which has each capture in full", many, f"12 captures: {few}", ratio, "5x at most")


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
