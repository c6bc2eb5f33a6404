"""Readers and writers declare themselves, and no other stage knows a form by its name."""

import ast
import json
import pkgutil
import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import profetl
from profetl import readers, writers
from profetl.plugins import Deferred, built_in
from tests.support.converting import ROOT, environment

PACKAGE = ROOT / "profetl"
FORMS = {reader.name for reader in readers.installed()}


def nodes(*places):
    for place in places:
        files = [PACKAGE / place] if place.endswith(".py") else sorted((PACKAGE / place).rglob("*.py"))
        assert files
        for file in files:
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                yield file.relative_to(PACKAGE).as_posix(), node


def texts(node):
    return {part.value for part in ast.walk(node) if isinstance(part, ast.Constant) and isinstance(part.value, str)}


def asks_for_a_form(node):
    """A form's name is also a plain word, such as the column `operator`, so what counts is how it is used."""
    if isinstance(node, ast.Compare):
        return bool(texts(node) & FORMS) and bool(re.search(r"\bforms?\b", ast.unparse(node)))
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value == "horizon" or bool(re.search(r"(?i)\bform\s*(=|!=|<>|(not )?in\s*\()\s*'", node.value))
    return False


@pytest.mark.parametrize(
    "code", ['card["form"] != "operator"', 'file.form in ("db", "text")', '"raw" in forms', "\"WHERE form = 'db'\""]
)
def test_the_check_sees_a_form_asked_for_by_name(code):
    assert any(map(asks_for_a_form, ast.walk(ast.parse(code))))


def test_no_stage_asks_for_a_form_by_name():
    stages = nodes("inputs", "derive", "align", "analysis", "writers", "pipeline", "watch", "readers/forms.py")
    assert [f"{file}:{node.lineno}" for file, node in stages if asks_for_a_form(node)] == []


def test_discovery_names_no_form_and_no_kind_of_file():
    kinds = {kind for reader in readers.installed() for kind in (*reader.patterns, *reader.layout.side_files)}
    plain_words = {"info", "communication"}  # a severity, and what `inspect` says that a card lacks
    found = nodes("inputs", "pipeline/discovery.py", "pipeline/inspect.py", "watch/snapshot.py", "readers/forms.py")
    named = {
        (file, node.value) for file, node in found if isinstance(node, ast.Constant) and node.value in kinds | FORMS
    }
    assert {(file, word) for file, word in named if word not in plain_words} == set()


def test_declarations_import_no_heavy_code():
    code = """
import sys
from profetl.cli import main
main(["convert", "--help"], standalone_mode=False)
print(sorted({"numpy", "pyarrow", "duckdb"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True, check=True)
    assert "--from [auto|db|text|raw|" in done.stdout
    assert "Any of parquet, sqlite," in done.stdout
    assert done.stdout.splitlines()[-1] == "[]"


def test_every_deferred_function_exists_and_no_kind_is_declared_twice():
    declared = [*readers.installed(), *built_in(writers.__name__, writers.Writer)]
    declared += [reader.supplement for reader in readers.installed() if reader.supplement]
    targets = [value.target for it in declared for value in vars(it).values() if isinstance(value, Deferred)]
    assert len(targets) >= len(declared)
    assert all(callable(pkgutil.resolve_name(target)) for target in targets)
    kinds = [kind for reader in readers.installed() for kind in reader.patterns]
    assert len(kinds) == len(set(kinds))


def test_a_package_dropped_among_the_readers_is_found(tmp_path, monkeypatch):
    (tmp_path / "ticks").mkdir()
    declaration = "from profetl.readers import Reader\nREADER = Reader(name='ticks', patterns={}, read=print)"
    (tmp_path / "ticks/__init__.py").write_text(declaration)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    assert {reader.name for reader in built_in(readers.__name__, readers.Reader)} == FORMS | {"ticks"}


@pytest.fixture(scope="module")
def operator_dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator")
    (folder / "OPPROF_1").mkdir()
    (folder / "OPPROF_1/OpBasicInfo.csv").write_text("Op Name,Op Type,Task Duration(us),Block Dim\nAdd,vector,2.5,8\n")
    profetl.convert(folder / "OPPROF_1", folder / "out", to="parquet", workers=1)
    return folder / "out"


@pytest.mark.parametrize("state", ["written before manifests had subjects", "its reader is not installed"])
def test_a_dataset_itself_says_what_its_cards_are_profiles_of(state, operator_dataset, tmp_path):
    expected = profetl.open(operator_dataset).summary()["captures"][0]
    assert [launch["dur_ns"] for launch in expected["operator"]["launches"]] == [2500]
    folder = shutil.copytree(operator_dataset, tmp_path / "out")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest.pop("subjects") == {"operator": "single_operator"}
    if state == "its reader is not installed":
        manifest["subjects"] = {"elsewhere": "single_operator"}
        (file,) = (folder / "parquet/cards").iterdir()
        cards = pq.read_table(file)
        pq.write_table(cards.set_column(cards.column_names.index("form"), "form", pa.array(["elsewhere"])), file)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    summary = profetl.open(folder).summary()["captures"][0]
    assert (summary["operator"], summary["overview"]) == (expected["operator"], expected["overview"])
    profetl.export(folder, tmp_path / "viewer", to="insight", workers=1)
    assert list((tmp_path / "viewer").rglob("visualize_data.bin"))
