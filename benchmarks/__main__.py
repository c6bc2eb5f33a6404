"""python -m benchmarks [NAME...]: each benchmark is a module with `run(folder)`, given an empty scratch folder."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import psutil

NAMES = ("raw", "exports", "scale", "stacks", "cluster", "storage", "simulator", "summary")

chosen = sys.argv[1:] or NAMES
if not set(chosen) <= set(NAMES):
    sys.exit(f"The benchmarks are: {', '.join(NAMES)}.")
memory_gb = psutil.virtual_memory().total / 2**30
print(f"{os.cpu_count()} cores ({platform.machine()}), {memory_gb:.0f} GB, Python {platform.python_version()}\n")
print("| Job | profetl | Against | Ratio | Target |\n|---|---|---|---|---|")
for name in chosen:
    with tempfile.TemporaryDirectory(prefix="profetl-bench-") as folder:
        importlib.import_module(f"benchmarks.{name}").run(Path(folder))
