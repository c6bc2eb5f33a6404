"""The exit status is the outcome, and the messages say what happened."""

import errno
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

import profetl as api
from profetl import progress
from profetl.cli.convert import convert as convert_command
from profetl.cli.logs import logged
from profetl.diagnostics import Code
from profetl.pipeline import metering, reading
from profetl.storage.failures import explanation
from tests.support.converting import DEMO, command, convert, environment, tree

HEADER = "Stream ID,Task ID,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"


def card(folder, dur_us=10):
    folder.mkdir()
    (folder / "kernel_details.csv").write_text(f"{HEADER}1,1,Add,Add,AI_CORE,1736408883000000.000,{dur_us}\n")
    return folder


def status_with_closed_pipes(*arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        return subprocess.call(command(*arguments), stdout=pipe, stderr=pipe, env=environment(), timeout=120)


def test_a_closed_pipe_changes_neither_the_work_nor_the_status(tmp_path):
    inputs, slow = [card(tmp_path / "a"), card(tmp_path / "b")], convert(card(tmp_path / "c", 99), tmp_path / "slow")
    convert(inputs, out := tmp_path / "out")
    shutil.rmtree(inputs[1])
    assert status_with_closed_pipes("convert", *inputs, "-o", out, "--to", "chrome", "--log-format", "json") == 3
    assert list(out.glob("trace*.json"))
    convert(inputs[0], out)
    assert status_with_closed_pipes("diff", out, slow.location, "--fail-above", "5%") == 1
    assert status_with_closed_pipes("query", out, "FROM range(1000000000000)", "--format", "csv") == 0


def test_a_full_disk_under_standard_output_is_a_failure_with_one_message(demo):
    with Path("/dev/full").open("w") as full:
        arguments = command("query", demo, "FROM steps", "--format", "csv")
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True, env=environment())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.partition(".")[0]) == (1, "error: the disk is full")


@pytest.mark.parametrize("options", ["", "(USE_TMP_FILE false)", "(FORMAT csv, APPEND true)", "(OVERWRITE true)"])
def test_a_query_cannot_write(options, tmp_path):
    store = convert(card(tmp_path / "in"), tmp_path / "out")
    path, before = store.manifest.files("kernels")[0].path, tree(tmp_path)
    for target in (f"{store.location}/{path}", f"profetl://{path}", f"{tmp_path}/new.csv"):
        with pytest.raises(api.ProfetlError):
            api.open(tmp_path / "out").sql(f"WITH c AS (COPY (FROM kernels) TO '{target}' {options}) FROM c")
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("can't start new thread"),
        ImportError("libarrow.so: failed to map segment from shared object"),
        OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), "/tmp"),
        pa.ArrowException("Unknown error: Failed to launch worker thread: Resource temporarily unavailable"),
    ],
    ids=repr,
)
def test_lack_of_memory_or_threads_is_not_called_a_bug(error, tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise error

    assert "no more memory or threads" in explanation(error)
    monkeypatch.setattr(reading, "derive", exhausted)
    with pytest.raises(api.ProfetlError, match="not enough memory"):
        convert(card(tmp_path / "in"), tmp_path / "out")


LOST_THREAD = """
    class Doomed(threading.Thread):
        def _bootstrap(self):
            raise MemoryError
    Doomed().start()
"""
ENDLESS_SQL = """
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    sqlite3.connect("").execute("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n")
"""


@pytest.mark.parametrize(
    ("work", "status", "message"),
    [(LOST_THREAD, 1, "no more memory or threads"), (ENDLESS_SQL, 130, "interrupted")],
    ids=["a thread dies as it starts", "SIGTERM in a long call"],
)
def test_a_command_whose_main_thread_is_stuck_still_ends(work, status, message):
    imports = "import os, signal, sqlite3, threading\nfrom profetl.cli import main, stopping\nstopping.GRACE_S = 0.1"
    script = f"{imports}\n@main.command()\ndef stuck():{work}main(['stuck'])"
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, message in line) == (status, True)


def test_paths_need_not_be_utf8(tmp_path):
    folder = tmp_path / os.fsdecode("数据".encode("gbk"))
    folder.mkdir()
    inputs = [card(folder / "a"), card(folder / "b", 20)]
    dataset = api.convert(inputs, folder / "out", to="sqlite,perfetto,insight,report", workers=1, scratch=folder)
    assert sorted(dataset.table("kernels")["dur_ns"].to_pylist()) == [10_000, 20_000]
    assert len(api.export(folder / "out", folder / "copy", to="parquet,chrome", workers=1)) >= 3
    shutil.rmtree(inputs[1])
    assert len(api.convert(inputs, folder / "out", to="parquet").sql("FROM kernels")) == 2


def test_jobs_that_overlap_leave_arrows_thread_count_alone(tmp_path):
    counts, before = set(), pa.cpu_count()
    jobs = [threading.Thread(target=convert, args=(card(tmp_path / it), tmp_path / f"{it}.out")) for it in "ab"]
    for job in jobs:
        job.start()
    while any(job.is_alive() for job in jobs):
        counts.add(pa.cpu_count())
        time.sleep(0.005)
    assert counts | {pa.cpu_count()} == {before}
    assert len(list(tmp_path.glob("*.out/manifest.json"))) == 2


def test_every_finding_that_no_table_holds_is_printed(capsys, monkeypatch):
    monkeypatch.setattr(progress.LOGGER, "propagate", True)  # so that it is put back
    found = [Code("some.code", "info", "", "")(f"finding {number}") for number in range(6)]
    with logged("text", quiet=False):
        progress.log_diagnostics(found)
        progress.log_diagnostics(found, are_in_table=True)
    assert capsys.readouterr().err.splitlines() == [f"info: finding {number} [some.code]" for number in range(6)]


def test_the_last_line_counts_errors_apart_from_warnings(tmp_path, monkeypatch):
    monkeypatch.setattr(progress.LOGGER, "propagate", True)
    (broken := tmp_path / "rank9_ascend_pt/ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
    (broken / "ascend_pytorch_profiler_9.db").write_bytes(b"not a database")
    arguments = [card(tmp_path / "a"), broken.parent, "-o", tmp_path / "out", "--to", "parquet", "--keep"]
    done = CliRunner().invoke(convert_command, list(map(str, arguments)))
    warnings = len(api.open(tmp_path / "out").sql("FROM diagnostics WHERE severity = 'warning'"))
    assert f"1 failed, 1 error, {warnings} warning" in done.output
    assert done.exit_code == 3


@pytest.mark.parametrize("rank", [0, 1, 3], ids=["raw", "db", "text"])
def test_one_card_shows_progress(rank, tmp_path, monkeypatch, caplog, set_sizes):
    set_sizes(chunk_bytes=4096)
    tallies, start, measure = [], metering.Tally.__init__, metering.Meter.__call__
    # The run looks after every block, instead of five times a second.
    monkeypatch.setattr(metering.Tally, "__init__", lambda tally, *rest: tallies.append(tally) or start(tally, *rest))
    monkeypatch.setattr(metering.Meter, "__call__", lambda meter, size: measure(meter, size) or tallies[0].log())
    monkeypatch.setattr(reading.ReadTask, "input_bytes", property(lambda it: sum(f.size for f in it.process.files)))
    with caplog.at_level(logging.INFO, "profetl"):
        convert(DEMO / f"rank{rank}_ascend_pt", tmp_path)
    done = [it.fields["done"] for it in caplog.records if it.event == "progress" and it.fields["stage"] == "reading"]
    assert done == sorted(set(done))
    assert (done[0], done[-1]) == (0, 1)
    assert len(done) > 4
