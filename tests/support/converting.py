"""Converting inputs and looking at the rows."""

import os
import subprocess
import sys
from pathlib import Path

from profetl.discover import Source
from profetl.pipeline.convert import convert as run_job
from profetl.pipeline.job import Job
from profetl.storage.location import Location

ROOT = Path(__file__).parents[2]


def convert(inputs, output, to=("parquet",), **settings):
    """Convert in this process. Returns the `Store`; `settings` are fields of `Job`."""
    inputs = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    sources = tuple(item if isinstance(item, Source) else Source(Location.of(item)) for item in inputs)
    return run_job(Job(sources, Location.of(output), tuple(to), **{"workers": 1} | settings))


def rows(store, table, *columns):
    """A table as dicts, or as tuples of the named columns."""
    found = store.read(table, columns or None).to_pylist()
    return [tuple(row.values()) for row in found] if columns else found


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
