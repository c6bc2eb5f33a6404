"""What the vendor's own programs make of our synthetic captures, stored in `fixtures/expected/` for CI.

    root = prof.write(tmp_path)
    export = vendor.export("hbm-910b", root, "msprof.db:HBM", "hbm.csv")
    export.table("HBM"), export.csv("hbm.csv")

Stored output carries a digest of its input, so a test fails once the generator writes other bytes. To store it again,
run the test with `PROFETL_MSPROF` set to the command of Ascend/msprof: `python analysis/msprof/msprof.py`.
"""

import fnmatch
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fixtures.generator.exports.programs import MSPROF_COMMANDS, digest, msprof_version
from tests.support.vendor_files import Export, snapshot

EXPECTED = Path(__file__).parents[2] / "fixtures" / "expected"


def export(case, root, *keep, commands=MSPROF_COMMANDS):
    """The output of msprof for the `PROF_*` directory `root`.

    `keep` are globs of file names without their time stamp: `op_summary.csv`, `msprof.json`, `communication.json`. A
    database names its tables: `msprof.db:TASK,STRING_IDS`. Only msprof's C++ part writes `msprof.db`.
    """

    def run(command, copy):
        for words in commands:
            _call([*command, *words.split(), "-dir", str(copy)])
        return msprof_version(command)

    return recorded(case, root, keep, "PROFETL_MSPROF", run, commands)


def recorded(case, root, keep, variable, run, settings=()):
    """The stored output of any vendor program, whose command the environment variable holds.

    `run(command, copy)` runs it on a copy of `root`, and returns the versions to record.
    """
    file = EXPECTED / f"{case}.json"
    key = {"input_sha256": digest(root), "kept": list(keep), "settings": list(settings)}
    stored = json.loads(file.read_text()) if file.exists() else {}
    if not key.items() <= stored.items():
        if not os.environ.get(variable):
            state = "was made from another input" if stored else "is absent"
            pytest.fail(f"{file} {state}: run this test again with {variable} set (see fixtures/expected/README.md)")
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(root, Path(scratch) / root.name))
            inputs = set(copy.rglob("*"))
            versions = run(shlex.split(os.environ[variable]), copy)
            stored = {"versions": versions} | key | {"files": _kept(copy, inputs, keep)}
        file.write_text(_one_row_a_line(stored) + "\n")
    return Export(stored["files"])


def _call(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    print(done.stdout, done.stderr)  # its exit status is 0 whatever happens; pytest shows this if the test fails


def _kept(copy, inputs, keep):
    written = sorted(path for path in copy.rglob("*") if path.is_file() and path not in inputs)
    names = {path: re.sub(r"_\d{14,}(?=\.\w+$)", "", path.relative_to(copy).as_posix()) for path in written}
    files = {}
    for entry in keep:
        pattern, _, tables = entry.partition(":")
        matches = [path for path, name in names.items() if fnmatch.fnmatch(f"/{name}", f"*/{pattern}")]
        if not matches:
            logs = (line for log in copy.rglob("*.log") for line in log.read_text(errors="replace").splitlines())
            outputs = [name for name in names.values() if not name.endswith(".complete")]
            pytest.fail("\n".join([f"no {pattern} among {outputs}", *(line for line in logs if "ERROR" in line)]))
        files |= {names[path]: snapshot(path, tables.split(",") if tables else ["*"]) for path in matches}
    return files


def _one_row_a_line(value):
    """JSON in which a change of one row is a change of one line."""
    if isinstance(value, dict) and any(isinstance(item, (dict, list)) for item in value.values()):
        return "{\n" + ",\n".join(f"{json.dumps(key)}: {_one_row_a_line(item)}" for key, item in value.items()) + "\n}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in value) + "\n]"
    return json.dumps(value, ensure_ascii=False)
