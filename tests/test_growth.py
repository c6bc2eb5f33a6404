"""A later profetl, with more columns, more tables or a mended reader, meets what an earlier one wrote."""

import json
import shutil
import sqlite3
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from profetl import schema
from tests.support.converting import DEMO, ROOT, environment

RELEASED = ROOT / "fixtures" / "released" / "format-1"
NEW_COLUMNS = """
new_text = { type = "text", meaning = "Added later." }
new_ns = { type = "instant", unit = "ns", meaning = "Added later." }
"""
NEW_TABLE = 'row = "Added later."\ninclude = ["card", "timed"]\nid_space = 99\n\n[columns]' + NEW_COLUMNS


@pytest.fixture
def later(tmp_path):
    """A copy of the package, laid out as a wheel installs it."""
    package = tmp_path / "later" / "profetl"
    shutil.copytree(ROOT / "profetl", package)
    shutil.copytree(ROOT / "schemas", package / "schemas")
    return package


def run(package, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "profetl", *map(str, arguments)],
        cwd=package.parent,
        env=environment(PYTHONPATH=str(package.parent), PROFETL_DEBUG="1"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_released_dataset_is_queried_summarised_and_exported_after_the_schema_grew(later, tmp_path):
    summary_before = run(later, "summary", RELEASED, "--json").stdout
    for table in schema.TABLES:
        file = later / "schemas" / f"{table}.toml"
        file.write_text(file.read_text("utf-8").replace("\n[columns]", "\n[columns]" + NEW_COLUMNS), "utf-8")
    (later / "schemas" / "new_table.toml").write_text(NEW_TABLE)
    kernels = len(pq.read_table(RELEASED / "parquet" / "kernels"))

    counts = "SELECT count(*), count(new_text), count(new_ns), (SELECT count(*) FROM new_table) FROM kernels"
    assert run(later, "query", RELEASED, counts, "--format", "csv").stdout.split()[-1] == f"{kernels},0,0,0"
    assert json.loads(run(later, "summary", RELEASED, "--json").stdout) == json.loads(summary_before)

    everything = "parquet,sqlite,perfetto,chrome,insight,insight-db,report,findings"
    run(later, "export", RELEASED, "--to", everything, "-o", tmp_path / "whole")
    run(later, "export", RELEASED, "--to", everything, "--ranks", "0", "--time", "0s:1s", "-o", tmp_path / "part")
    assert pq.read_table(tmp_path / "whole/parquet/kernels")["new_text"].null_count == kernels
    assert len(pq.read_table(tmp_path / "whole/parquet/new_table")) == 0
    assert sqlite3.connect(tmp_path / "whole/profile.sqlite").execute(counts).fetchone() == (kernels, 0, 0, 0)


def test_a_changed_reader_reads_again_although_the_version_is_the_same(later, tmp_path):
    convert = ("convert", DEMO / "rank0_ascend_pt", "-o", tmp_path / "out", "--to", "parquet", "--log-format", "json")
    assert "1 to read" in run(later, *convert).stderr
    assert "1 unchanged" in run(later, *convert).stderr
    with (later / "readers" / "raw" / "chips.py").open("a") as reader:
        reader.write("# mended\n")
    assert "1 to read" in run(later, *convert).stderr
