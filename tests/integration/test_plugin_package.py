"""The guide's toy package, built and installed as its reader would."""

import csv
import subprocess
import sys

import profetl as api
from profetl.resources import Resources
from tests.support.converting import profetl
from tests.support.plugins import guide_files, importing, ticks, write_files

NOTE_PID = "\nimport os\nopen(os.path.join(os.environ['PIDS'], f'{__name__} {os.getpid()}'), 'w').close()\n"


def longest(folder):
    files = (folder / "longest").iterdir()
    return sorted((int(rank), name, int(ns)) for file in files for rank, name, ns in rows_of(file))


def rows_of(file):
    return list(csv.reader(file.read_text().splitlines()))[1:]


def test_the_guides_package_reads_and_writes_in_worker_processes(tmp_path):
    files = guide_files()
    for module in ("toy/reader.py", "toy/writer.py"):
        assert len(files[module].splitlines()) < 40
        files[module] += NOTE_PID
    source = write_files(tmp_path / "toy", files | {"toy/__init__.py": ""})
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", tmp_path / "site", source], check=True
    )
    (pids := tmp_path / "pids").mkdir()
    env = importing(tmp_path / "site") | {"PIDS": str(pids)}
    ranks = range(Resources(threads=2).pool_bytes // 2**20 + 1)  # enough cards for worker processes to be started
    run = write_files(tmp_path / "run", {f"{rank}.ticks": ticks(rank) for rank in ranks})
    out = tmp_path / "out"

    done = profetl("convert", run, "-o", out, "--to", "perfetto,longest", "--from", "ticks", "--workers", 2, **env)
    assert done.returncode == 0, done.stderr
    expected = [row for rank in ranks for row in ((rank, "Add", 1000), (rank, "MatMul", 5000 + rank))]
    assert longest(out) == expected
    assert b"MatMul" in (out / "trace.pftrace").read_bytes()
    for module in ("toy.reader", "toy.writer"):
        assert len(list(pids.glob(f"{module} *"))) == 3  # the command, and two workers

    selection = ["--ranks", 1, "--time", "5.5us:8us"]
    done = profetl("export", out, "--to", "longest", "-o", tmp_path / "part", *selection, "--workers", 2, **env)
    assert done.returncode == 0, done.stderr
    assert longest(tmp_path / "part") == [(1, "Add", 1000)]

    # This process does not see the package.
    assert api.open(out).sql("SELECT DISTINCT form FROM cards").to_pylist() == [{"form": "ticks"}]
    assert api.export(out, tmp_path / "report", to="report", ranks="0")
