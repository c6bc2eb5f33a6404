"""Raw data against the vendor's parser, whose command `PROFETL_MSPROF` holds, and against the floor."""

import os
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from benchmarks import floor, inputs
from benchmarks.measure import PLAIN_PYTHON, Cost, convert, in_turns, python, report, rows, timed
from fixtures.generator.training import write_training

FETCH_ALL = """
import sys, sqlite3
database = sqlite3.connect(f"file:{sys.argv[1]}?immutable=1", uri=True)
tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
rows = [database.execute(f'SELECT * FROM "{table}"').fetchall() for (table,) in tables]
"""


def run(folder: Path) -> None:
    source, out = inputs.raw(folder / "in", 100), folder / "out"
    to_db, to_all = (
        _vendor(source.path, folder / "db", "db"),
        _vendor(source.path, folder / "all", "timeline summary db"),
    )
    jobs = [
        ("the default outputs", "parquet,sqlite,perfetto", to_all, "timeline + summary + db", 20),
        ("`insight,insight-db`", "insight,insight-db", to_all, "timeline + summary + db", 20),
        ("Parquet", "parquet", to_db, "`export db`", 30),
    ]
    for name, to, theirs, their_job, target in jobs:
        ours = convert(source.path, out, "--to", to, kernels=source.kernels)
        report(f"{source.name} to {name}", ours, *_against(ours, theirs, their_job), f"{target}x")
    floor.prepare(out, folder / "prepared")
    least = timed(PLAIN_PYTHON, "-m", floor.__name__, source.path, folder / "prepared", folder / "floor")
    report(f"{source.name} to Parquet", ours, f"the floor: {least}", f"{ours.seconds / least.seconds:.1f}x the time")
    _with_pandas(source, folder, to_db)
    _training(folder, rows(out) / ours.seconds, source.name)
    if to_db:
        _database(next((folder / "db").rglob("msprof_*.db")), f"msprof's db of {source.name}", out)
    else:
        convert(source.path, folder / "own", "--to", "insight-db", repeats=1)
        database = max((folder / "own/insight-db").rglob("*.db"), key=lambda path: path.stat().st_size)
        _database(database, f"our own db of {source.name}", out)


def _against(ours: Cost, theirs: Cost | None, their_job: str) -> tuple[str, str]:
    if not theirs:
        return "msprof was not run", "none"
    return f"msprof {their_job}: {theirs}", f"{theirs.seconds / ours.seconds:.1f}x faster"


def _with_pandas(source: inputs.Input, folder: Path, theirs: Cost | None) -> None:
    """Arrow imports pandas wherever it is installed, as it is in the development environment."""
    ours = convert(source.path, folder / "dev", "--to", "parquet", interpreter=sys.executable, kernels=source.kernels)
    report(f"{source.name} to Parquet, with pandas installed", ours, *_against(ours, theirs, "`export db`"))


def _vendor(source: Path, folder: Path, exports: str) -> Cost | None:
    """One run, on a copy, as it writes into its input and reuses what it finds there."""
    if not (command := shlex.split(os.environ.get("PROFETL_MSPROF", ""))):
        return None
    copy = shutil.copytree(source, folder / source.name)
    costs = [timed(*command, "export", export, "-dir", copy, repeats=1) for export in exports.split()]
    if not list(copy.glob("msprof_*.db")):
        raise SystemExit("msprof wrote no db: PROFETL_MSPROF must name a build with its C++ part.")
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_mb for cost in costs))


def _training(folder: Path, tiled_rate: float, tiled_name: str) -> None:
    source = write_training(folder / "job", steps=70)
    ours = convert(source, folder / "job-out", "--to", "parquet", repeats=2, kernels=210_000)
    rate = rows(folder / "job-out") / ours.seconds
    against = f"{tiled_name}: {tiled_rate / 1e6:.2f} M rows/s"
    job = "a generated training job with `FRAMEWORK` data to Parquet"
    report(job, f"{ours}, {rate / 1e6:.2f} M rows/s", against, f"{tiled_rate / rate:.1f}x the time a row", "3x at most")


def _database(database: Path, name: str, out: Path) -> None:
    # Tasks are counted, not kernels: on tiled data, msprof's db links only every other copy's tasks to their kernels.
    with closing(sqlite3.connect(database)) as connection:
        (tasks,) = connection.execute("SELECT count(*) FROM TASK").fetchone()
    ours, theirs = in_turns(
        lambda: convert(database, out, "--to", "parquet", repeats=1, tasks=tasks),
        lambda: python(FETCH_ALL, database, repeats=1),
    )
    report(f"{name} to Parquet", ours, f"`fetchall`: {theirs}", f"{theirs.seconds / ours.seconds:.1f}x faster", "2x")
