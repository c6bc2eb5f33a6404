"""Time a whole process, start-up included, and watch the memory of its whole tree."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import profetl

ROOT = Path(__file__).parents[1]
PLAIN_PYTHON = ROOT / ".venv/plain/bin/python"  # `make bench` installs profetl there, with no extras and no pandas
REPEATS = 3


class Cost(NamedTuple):
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mb:,.0f} MB"


def timed(*command: object, repeats: int = REPEATS, prepare: Callable[[], object] = lambda: None) -> Cost:
    """The fastest of a few runs, with the highest peak. `prepare` runs before each, off the clock."""
    costs = []
    for _ in range(repeats):
        prepare()
        os.sync()  # or the run pays for writing back its input
        costs.append(_run([str(word) for word in command]))
    return _best(costs)


def in_turns(*jobs: Callable[[], Cost], rounds: int = REPEATS) -> list[Cost]:
    """Alternate jobs that are compared, so that a machine whose speed wanders slows them alike."""
    return [_best(costs) for costs in zip(*([job() for job in jobs] for _ in range(rounds)), strict=True)]


def python(script: str, *arguments: object, repeats: int = REPEATS) -> Cost:
    return timed(sys.executable, "-c", script, *arguments, repeats=repeats)


def convert(
    source: Path,
    output: Path,
    *flags: object,
    repeats: int = REPEATS,
    interpreter: object = PLAIN_PYTHON,
    **expected_rows: int,
) -> Cost:
    """`profetl convert` into a fresh output, which must then have the expected rows, by table."""
    compileall.compile_dir(ROOT / "profetl", quiet=1)  # as an installed package is
    command = (interpreter, "-m", "profetl", "convert", source, "-o", output, *flags)
    cost = timed(*command, repeats=repeats, prepare=lambda: shutil.rmtree(output, ignore_errors=True))
    found = {table: rows(output, table) for table in expected_rows}
    if found != expected_rows:
        sys.exit(f"{source.name}: expected {expected_rows}, but the dataset has {found}")
    return cost


def rows(output: Path, *tables: str) -> int:
    dataset = profetl.open(output)
    return sum(dataset.sql(f"SELECT count(*) FROM {table}")[0][0].as_py() for table in tables or dataset.tables)


def report(job: str, ours: object, against: object, ratio: str, target: str = "") -> None:
    """A row of the Markdown table in docs/performance.md."""
    print(f"| {job} | {ours} | {against} | **{ratio}** | {target} |", flush=True)


def _best(costs: Sequence[Cost]) -> Cost:
    return Cost(min(cost.seconds for cost in costs), max(cost.peak_mb for cost in costs))


def _run(command: list[str]) -> Cost:
    peak, ended = 0, threading.Event()

    def watch(process: psutil.Process) -> None:
        nonlocal peak
        tree, looks = [process], 0
        while not ended.wait(0.01):
            with suppress(psutil.Error):
                if (looks := looks + 1) % 15 == 0:  # listing children is the costly part
                    tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        (watcher := threading.Thread(target=watch, args=(psutil.Process(process.pid),))).start()
        status = process.wait()
        seconds = time.perf_counter() - start
        ended.set()
        watcher.join()
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} exited with {status}:\n{log.read()[-2000:].decode(errors='replace')}")
    return Cost(seconds, peak / 1e6)
