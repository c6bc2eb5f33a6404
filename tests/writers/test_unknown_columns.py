"""The writers meet columns and a table that they do not know, and these hold values."""

import shutil
import subprocess
import sys

from profetl import schema
from tests.support.converting import ROOT, environment

VALUES = {"text": "new text", "json": "[1]", "bool": True, "int": 7, "float": 0.5, "instant": 1}
COLUMNS = "".join(f'\nnew_{kind} = {{ type = "{kind}", meaning = "Added later." }}' for kind in VALUES)
FILL_AND_EXPORT = f"""
from pathlib import Path
import pyarrow as pa
import profetl
from profetl import schema
from tests.support.datasets import dataset
from tests.writers.scenes import timed, training_step

def filled(rows):
    for kind, value in {VALUES}.items():
        name = "new_" + kind
        rows = rows.set_column(rows.column_names.index(name), name, pa.repeat(value, len(rows)))
    return rows

plain = training_step(Path("plain"), [{{"framework": "pytorch"}}, {{"capture": "other"}}])
tables = {{table: filled(plain.read(table)) for table in schema.TABLES if table != "cards"}}
tables["new_table"] = [timed(0, 5, new_text="inside"), timed(9000, 5, new_text="outside")]
dataset(Path("grown"), [{{"framework": "pytorch"}}, {{"capture": "other"}}], **tables)
everything = ["parquet", "sqlite", "perfetto", "chrome", "insight", "insight-db", "report", "findings"]
profetl.export("grown", "out", to=everything, time="0:5us", workers=1)
print(profetl.open("out").table("new_table")["new_text"].to_pylist())
"""


def test_every_writer_goes_on_working_and_a_new_table_is_selected_by_its_times(tmp_path):
    shutil.copytree(ROOT / "profetl", tmp_path / "profetl")
    schemas = shutil.copytree(ROOT / "schemas", tmp_path / "schemas")
    for table in schema.TABLES:
        file = schemas / f"{table}.toml"
        file.write_text(file.read_text("utf-8").replace("\n[columns]", "\n[columns]" + COLUMNS), "utf-8")
    (schemas / "new_table.toml").write_text(
        f'row = "Added later."\ninclude = ["card", "timed"]\nid_space = 99\n[columns]{COLUMNS}'
    )
    done = subprocess.run(
        [sys.executable, "-c", FILL_AND_EXPORT],
        cwd=tmp_path,
        env=environment(PYTHONPATH=str(ROOT), PROFETL_DEBUG="1"),
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "['inside']", done.stderr
    assert '"new_text":"new text"' in (tmp_path / "out" / "trace-run.json").read_text("utf-8")
    (details,) = (tmp_path / "out" / "insight" / "run").rglob("kernel_details.csv")
    assert "new_float" in details.read_text("utf-8").splitlines()[0]
