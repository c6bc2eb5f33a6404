"""Converting inputs and looking at the rows."""

import os
import subprocess
import sys
from pathlib import Path

from profetl.inputs.discover import InputSpec
from profetl.pipeline.convert import convert as run_job
from profetl.pipeline.job import Job
from profetl.storage.location import Location

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "fixtures" / "cluster"


def convert(inputs, output, to=("parquet",), **settings):
    """Convert in this process. Returns the `Store`; `settings` are fields of `Job`."""
    inputs = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    sources = tuple(item if isinstance(item, InputSpec) else InputSpec(_location(item)) for item in inputs)
    return run_job(Job(sources, _location(output), tuple(to), **{"workers": 1} | settings))


def _location(where):
    return where if isinstance(where, Location) else Location.of(where)


def rows(store, table, *columns):
    """A table as dicts, or as tuples of the named columns."""
    found = store.read(table, columns or None).to_pylist()
    return [tuple(row.values()) for row in found] if columns else found


def contents(store, *without):
    """Every row of every table, less the columns that say where the input lay, to compare two datasets."""
    without = {"source", "file", "title", *without}
    tables = {table: store.read(table) for table in store.manifest.tables}
    return {name: rows.drop_columns(sorted(without & set(rows.column_names))) for name, rows in tables.items()}


def tree(folder):
    """Every file's content and time, to show that a folder was left alone."""
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def leftovers(store):
    """The files in a dataset's folder that its manifest does not account for."""
    listing = store.manifest
    listed = {"manifest.json", listing.summaries, *(file.path for files in listing.tables.values() for file in files)}
    return [path for path in store.location.files() if path not in listed and path.split("/")[0] not in listing.outputs]


def findings(store, severity=None):
    """The count of each diagnostic code."""
    counts = {}
    for level, code, count in rows(store, "diagnostics", "severity", "code", "count"):
        if severity in (None, level):
            counts[code] = counts.get(code, 0) + count
    return counts


def command(*arguments):
    return [sys.executable, "-m", "profetl", *map(str, arguments)]


def environment(**extra):
    return (
        {key: value for key, value in os.environ.items() if key != "PROFETL_DEBUG"} | {"PYTHONPATH": str(ROOT)} | extra
    )


def profetl(*arguments, cwd=None, **env):
    """Run the command line as a user does."""
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, cwd=cwd, env=environment(**env), timeout=300
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
