"""Each benchmark is a module with `run(folder)`, given an empty scratch folder. It prints one table."""

import argparse
import importlib
import io
import os
import platform
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import psutil

from benchmarks.page import HEADER, PAGE, with_table

NAMES = ("raw", "exports", "summary", "scale", "cluster", "collectives", "stacks", "storage", "simulator")


def measure(name: str, *, update: bool) -> bool:
    """Whether it ran to its end. One that fails leaves its table as it was, and does not stop the others."""
    print(f"\n## {name}\n", flush=True)
    start, rows, is_whole = time.perf_counter(), io.StringIO(), False
    try:
        with tempfile.TemporaryDirectory(prefix="profetl-bench-") as folder, redirect_stdout(rows):
            importlib.import_module(f"benchmarks.{name}").run(Path(folder))
        is_whole = True
    except (Exception, SystemExit):
        traceback.print_exc()
    print(f"{HEADER}{rows.getvalue()}\nIt took {time.perf_counter() - start:.0f} s.", flush=True)
    if update and is_whole:
        PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8"), name, rows.getvalue()), encoding="utf-8")
    return is_whole


parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; by default all")
parser.add_argument("--update", action="store_true", help="put each table into docs/performance.md as it is finished")
options = parser.parse_args()
if not set(options.names) <= set(NAMES):
    parser.error(f"the benchmarks are: {', '.join(NAMES)}")
memory_gb = psutil.virtual_memory().total / 2**30
print(f"{os.cpu_count()} cores ({platform.machine()}), {memory_gb:.0f} GB, Python {platform.python_version()}")
if failed := [name for name in options.names or NAMES if not measure(name, update=options.update)]:
    sys.exit(f"Failed: {', '.join(failed)}.")
