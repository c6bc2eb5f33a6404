"""What a release offered, every later one offers: its names, and the datasets that it wrote.

`python -m tests.test_compatibility` adds today's names to the snapshot, and a dataset if this format version has none.
"""

import inspect
import json
import shutil

import pyarrow.parquet as pq
import pytest

import profetl
from profetl import schema
from profetl.cli import main
from profetl.dataset import views
from profetl.pipeline.config import json_schema
from profetl.pipeline.job import OUTPUTS
from profetl.storage.location import Location
from tests.support.converting import DEMO, ROOT

RELEASED = ROOT / "fixtures" / "released"
SNAPSHOT = RELEASED / "interface.txt"


def interface():
    """One line for each thing that a program can rely on."""
    lines = [f"output {name}" for name in OUTPUTS] + [f"python {name}" for name in profetl.__all__]
    members = {f"Dataset.{name}": member for name, member in vars(profetl.Dataset).items() if not name.startswith("_")}
    lines += [f"python {name}" for name in members]
    for name, function in ({name: getattr(profetl, name) for name in profetl.__all__} | members).items():
        if inspect.isfunction(function):
            for position, parameter in enumerate(inspect.signature(function).parameters.values()):
                place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
                default = "required" if parameter.default is parameter.empty else f"= {parameter.default!r}"
                lines.append(f"python {name}({parameter.name}) {place} {default}")
    for name, command in main.commands.items():
        lines.append(f"command {name}")
        for parameter in command.params:
            for flag in parameter.opts:
                lines.append(f"command {name} {flag}{' required' * parameter.required}")
                lines += [f"command {name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ())]
    lines += [f"pipeline {name}.{key}" for name, part in json_schema()["$defs"].items() for key in part["properties"]]
    lines += [f"column {t}.{c.name} {c.type} {c.unit or '-'}" for t in schema.TABLES for c in schema.table(t).columns]
    dataset = profetl.open(RELEASED / f"format-{schema.VERSION}")
    for view in views.VIEWS:
        lines += [f"view {view}.{field.name} {field.type}" for field in dataset.sql(f"FROM {view} LIMIT 0").schema]
    return set(lines)


def test_nothing_released_is_gone_and_nothing_new_is_unrecorded():
    released, current = set(SNAPSHOT.read_text().splitlines()), interface()
    assert not released - current, "programs rely on these"
    assert not current - released, "run `python -m tests.test_compatibility` to record these"


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_a_dataset_of_every_format_version_opens_whole(version, tmp_path):
    folder = RELEASED / f"format-{version}"
    dataset = profetl.open(folder)
    for table in (folder / "parquet").iterdir():
        stored = pq.read_table(table)
        assert dataset.table(table.name, columns=stored.column_names).to_pylist() == stored.to_pylist()
        assert dataset.table(table.name).column_names == schema.table(table.name).arrow.names
    assert len(dataset.table("slices")) > 100
    assert dataset.summary()
    assert len(profetl.export(folder, tmp_path, to=OUTPUTS)) == len(OUTPUTS) + 1


def test_a_released_dataset_can_be_converted_into_again(tmp_path):
    output = shutil.copytree(RELEASED / "format-1", tmp_path / "out")
    assert len(profetl.convert(DEMO, output, to="parquet").table("cards")) == 4


def test_a_newer_format_gets_a_clear_message(tmp_path):
    newer = json.loads((RELEASED / "format-1/manifest.json").read_text()) | {"schema_version": schema.VERSION + 1}
    (tmp_path / "manifest.json").write_text(json.dumps(newer | {"tables": "in another shape"}))
    for call in (lambda: profetl.open(tmp_path), lambda: profetl.convert(DEMO, tmp_path)):
        with pytest.raises(profetl.ProfetlError, match=f"schema version {schema.VERSION + 1}.*Upgrade profetl"):
            call()


def freeze():
    if not (folder := RELEASED / f"format-{schema.VERSION}").exists():
        for file in Location.of(DEMO).files():  # through memory://, so that no path of this machine is recorded
            (Location("memory://cluster") / file).write((DEMO / file).read_bytes())
        profetl.convert("memory://cluster", folder, to="parquet", workers=1)
    known = set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(known | interface())))


if __name__ == "__main__":
    freeze()
