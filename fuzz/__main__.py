"""Run each target for a while, and report what it found."""

import argparse
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz.harness import joined
from fuzz.targets import TARGETS

WORK = Path(".fuzz")
IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # every execution writes files
START_SECONDS = 5  # a worker first runs the corpus again, and must get past it
PATIENCE = 5  # on a busy machine, a target may take this many times its CPU time
# The worker's own caps end most runaway inputs. These end the ones that are stuck in native code.
FLAGS = ("-timeout=120", "-rss_limit_mb=2560", "-max_len=262144", "-mutate_depth=2", "-print_final_stats=1")
FLAGS += ("-report_slow_units=120",)  # it goes by the clock, and on a busy machine would call any input slow


def prepare(name: str) -> None:
    """The corpus is kept from run to run. Earlier findings join it, so that they are tried again."""
    folder = WORK / name
    for part in ("corpus", "findings"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for path in list((folder / "findings").iterdir()):
        path.unlink() if path.suffix == ".txt" else path.replace(folder / "corpus" / path.name)
    shutil.rmtree(folder / "clean", ignore_errors=True)
    files = TARGETS[name].write(folder / "clean")
    (folder / "files.txt").write_text("\n".join(files))
    for scene, file in {file.partition("/")[0]: file for file in files}.items():
        (folder / "corpus" / scene).write_bytes(joined(file, (folder / "clean" / file).read_bytes()))


def run(name: str, seconds: int) -> bool:
    """Whether the target ran and found nothing. A worker that ends before its CPU time is used is started again."""
    folder, output, deadline = WORK / name, "", time.monotonic() + PATIENCE * seconds
    counts = [0.0, 0.0, 0.0]
    while (left := math.ceil(seconds - counts[2])) > 0 and time.monotonic() < deadline:
        (folder / "counts").write_text("0 0 0")
        flags = (*FLAGS, f"-max_total_time={left + START_SECONDS}", f"-artifact_prefix={folder}/findings/")
        flags += (folder / "corpus",)
        with (folder / "log").open("w") as log, tempfile.TemporaryDirectory(dir=IN_MEMORY) as work:
            shutil.copytree(folder / "clean", Path(work, "scenes"))
            subprocess.run([sys.executable, "-m", "fuzz.worker", folder, work, *flags], stdout=log, stderr=log)
        output += (last := (folder / "log").read_text(errors="replace"))
        counts = [sum(pair) for pair in zip(counts, map(float, (folder / "counts").read_text().split()), strict=False)]
        if not (started := "INITED" in last):
            break
    parses, wholes, cpu = counts
    edges = max(map(int, re.findall(r" cov: (\d+)", output)), default=0)
    findings = sorted(path for path in (folder / "findings").iterdir() if path.suffix != ".txt")
    done = f"{parses:,.0f} executions and {wholes:,.0f} whole conversions in {cpu:.0f} CPU seconds"
    lines = [f"{name}: {done}, {edges:,} edges, {len(findings)} findings", *map(str, findings)]
    print(*lines, *[f"it did not start: see {folder}/log"] * (not started), sep="\n  ", flush=True)
    return started and not findings


parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)} (default: all)")
parser.add_argument("--seconds", type=int, default=600, help="of CPU time for each target (default: 600)")
parser.add_argument("--jobs", type=int, default=1, help="targets that run at once (default: 1)")
settings = parser.parse_args()
if unknown := [name for name in settings.targets if name not in TARGETS]:
    parser.error(f"no target is called {unknown[0]}; there are {', '.join(TARGETS)}")
if min(settings.seconds, settings.jobs) < 1:
    parser.error("--seconds and --jobs must be at least 1")
chosen = list(dict.fromkeys(settings.targets or TARGETS))
for target in chosen:
    prepare(target)
with ThreadPoolExecutor(settings.jobs) as pool:
    sys.exit(not all(list(pool.map(lambda name: run(name, settings.seconds), chosen))))
