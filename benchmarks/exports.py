"""Text against `json.load` and msprof-analyze (whose command `MSPROF_ANALYZE` holds); size; start-up."""

import os
import shutil
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import PLAIN_PYTHON, convert, in_turns, python, report, timed


def run(folder: Path) -> None:
    source, out = inputs.text(folder / "in", 100), folder / "out"
    trace = next(source.path.rglob("trace_view.json"))
    ours, theirs = in_turns(
        lambda: convert(source.path, out, "--to", "parquet", repeats=1, kernels=source.kernels),
        lambda: python("import json, sys; json.load(open(sys.argv[1]))", trace, repeats=1),
    )
    ratio = f"{theirs.seconds / ours.seconds:.1f}x faster"
    report(f"{source.name} to Parquet", ours, f"`json.load` alone: {theirs}", ratio, "2x")
    if inputs.HAS_CAPTURES:
        _whole_job(folder)
        _size(out)
    ours, bare = (
        timed(PLAIN_PYTHON, "-m", "profetl", "--help", repeats=15),
        timed(PLAIN_PYTHON, "-c", "import click", repeats=15),
    )
    ratio = f"{ours.seconds / bare.seconds:.1f}x the time"
    report("`profetl --help`", f"{ours.seconds:.3f} s", f"`import click`: {bare.seconds:.3f} s", ratio, "under 3x")


def _whole_job(folder: Path) -> None:
    source, copy = inputs.CAPTURES / "pytorch/text-level1", folder / "copy"

    def fresh_copy() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source, copy, copy_function=shutil.copyfile)
        for path in (copy, *copy.rglob("*")):
            path.chmod(0o750 if path.is_dir() else 0o640)

    our_job = partial(convert, source, folder / "out", repeats=1, cards=2)
    if not (analyze := os.environ.get("MSPROF_ANALYZE")):
        (ours,), against, ratio = in_turns(our_job), "msprof-analyze was not run", "none"
    else:
        their_job = partial(timed, analyze, "cluster", "-m", "all", "-d", copy, repeats=1, prepare=fresh_copy)
        ours, theirs = in_turns(our_job, their_job)
        against, ratio = f"`msprof-analyze cluster -m all`: {theirs}", f"{theirs.seconds / ours.seconds:.1f}x faster"
    report("`text-level1` to the default outputs", ours, against, ratio, "5x")


def _size(out: Path) -> None:
    source = inputs.CAPTURES / "raw/910b-add-pmu"
    convert(source, out, "--to", "parquet", repeats=1, kernels=2100)
    ours = sum(path.stat().st_size for path in out.rglob("*.parquet"))
    theirs = next(source.rglob("msprof_*.db")).stat().st_size
    against = f"msprof's db: {theirs / 1e3:,.0f} kB"
    report("Parquet size of `910b-add-pmu`", f"{ours / 1e3:,.0f} kB", against, f"{theirs / ours:.1f}x smaller", "5x")
