"""Readers and writers that other packages add. `tests/integration` installs the guide's package with pip."""

import gzip
import json
import shutil
import sys
import uuid

import pytest

import profetl as api
from profetl import plugins, readers
from profetl.diagnostics import Diagnostics
from profetl.inputs.discover import InputSpec, find_processes
from profetl.storage.location import Location
from tests.support.converting import convert, findings, profetl, rows
from tests.support.plugins import START_NS, guide_files, importing, ticks, write_files

READER, WRITER = guide_files()["toy/reader.py"], guide_files()["toy/writer.py"]
TRACE = '"traceEvents": [{"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 1, "dur": 1}]'


def package(site, source, group="readers", name="ticks", version="1.0", module="toy"):
    """What pip would leave of a package with one module and one entry point."""
    declaration = "READER" if group == "readers" else "WRITER"
    files = {
        f"{module}.py": source,
        "toy.dist-info/METADATA": f"Name: toy\nVersion: {version}\n",
        "toy.dist-info/entry_points.txt": f"[profetl.{group}]\n{name} = {module}:{declaration}\n",
    }
    return write_files(site, files)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a reader the only plug-in of this process."""

    def forget():
        plugins.installed.cache_clear()
        readers._plugins.cache_clear()

    def install(source, **details):
        module = f"toy_{uuid.uuid4().hex}"
        monkeypatch.setattr(sys, "path", [path for path in sys.path if not path.startswith(str(tmp_path))])
        monkeypatch.syspath_prepend(package(tmp_path / module, source, module=module, **details))
        forget()

    yield install
    forget()


def test_the_guides_reader_knows_its_files_by_name_and_content_and_reports_damage(install, tmp_path):
    install(READER)
    run = write_files(tmp_path / "run", {"a.ticks": ticks(0), "b.txt": ticks(1) + "cut", "c.ticks": "", "d.txt": "no"})
    (run / "e.ticks.gz").write_bytes(gzip.compress(ticks(2).encode()))
    store = convert(run, tmp_path / "out")
    assert sorted(rows(store, "cards", "name", "rank", "status")) == [
        ("a.ticks", 0, "ok"),
        ("b.txt", 1, "partial"),
        ("c.ticks", None, "failed"),
        ("e.ticks.gz", 2, "ok"),
    ]
    assert (2, "MatMul", START_NS, 5002) in rows(store, "kernels", "rank", "name", "start_ns", "dur_ns")
    assert findings(store, "error") == {"ticks.bad_line": 1, "card.failed": 1}
    assert [card["forms"] for card in api.inspect(run)] == [["ticks"]] * 4


@pytest.mark.parametrize("change", [{"source": READER + "# mended\n"}, {"version": "1.1"}])
def test_a_changed_plugin_reads_again(change, install, tmp_path, caplog):
    run = write_files(tmp_path / "run", {"a.ticks": ticks(0)})
    caplog.set_level("INFO", "profetl")
    for details in ({}, {}, change):
        install(**{"source": READER} | details)
        convert(run, tmp_path / "out")
    assert [record.fields["read"] for record in caplog.records if record.event == "plan"] == [1, 0, 1]


def test_a_new_plugin_finds_its_files_in_an_archive_that_was_searched_before(install, tmp_path):
    run = write_files(tmp_path / "run", {"a.ticks": ticks(0), "b.json": f"{{{TRACE}}}"})
    archive = shutil.make_archive(tmp_path / "run", "zip", run)
    assert rows(convert(archive, tmp_path / "out"), "cards", "form") == [("text",)]
    install(READER)
    assert sorted(rows(convert(archive, tmp_path / "out"), "cards", "form")) == [("text",), ("ticks",)]


@pytest.mark.parametrize(
    ("source", "name", "code", "message"),
    [
        ("import no_such_module", "ticks", "input.broken_plugin", "'ticks' of toy 1.0 (profetl.readers): it cannot be"),
        ("READER = 3", "ticks", "input.broken_plugin", "is no profetl.Reader"),
        (READER, "tocks", "input.broken_plugin", "declares the name 'ticks'"),
        (READER.replace('name="ticks"', 'name="text"'), "text", "input.broken_plugin", "its name is taken"),
        (READER.replace('{"ticks":', '{"trace":'), "ticks", "input.broken_plugin", "text reader already has a kind"),
        (READER.replace("[^/]*", "("), "ticks", "input.broken_plugin", "its patterns"),
        (READER.replace("file.head", "file.tail"), "ticks", "input.reader_failed", "AttributeError"),
        (READER.replace("else None", "else 'tocks'"), "ticks", "input.reader_failed", "'tocks' is no kind"),
    ],
    ids=range(8),
)
def test_a_broken_reader_is_named_and_stops_no_other(source, name, code, message, install, tmp_path):
    install(source, name=name)
    store = convert(write_files(tmp_path / "run", {"b.json": f"{{{TRACE}}}"}), tmp_path / "out")
    assert rows(store, "cards", "form", "status") == [("text", "ok")]
    assert [message in text for found, text in rows(store, "diagnostics", "code", "message") if found == code] == [True]


def test_a_bug_in_reading_or_describing_costs_only_that_card(install, tmp_path, monkeypatch):
    monkeypatch.delenv("PROFETL_DEBUG", raising=False)
    install(READER.replace("cards.device(0)", "1 / 0").replace("read=read", "read=read, describe=read"))
    run = write_files(tmp_path / "run", {"a.ticks": ticks(0), "b/b.json": f"{{{TRACE}}}"})
    cards = {name: rest for name, *rest in rows(convert(run, tmp_path / "out"), "cards", "name", "status", "failure")}
    blame = "the plug-in 'ticks' of toy 1.0 (profetl.readers) failed on it (ZeroDivisionError"
    assert (cards["b"], cards["a.ticks"][0]) == (["ok", None], "failed")
    assert blame in cards["a.ticks"][1]
    assert [blame in "".join(card["problems"]) for card in api.inspect(run)] == [True, False]


def test_a_layout_makes_a_process_of_a_folder(install, tmp_path):
    layout = """
class Folders(profetl.Layout):
    def group(self, kinds, folder_name):
        roots = {}
        for path in kinds:
            roots.setdefault(path.partition("/")[0], []).append(path)
        return roots

READER ="""
    install(READER.replace("READER =", layout).replace("read=read", "read=read, layout=Folders()"))
    run = write_files(tmp_path / "run", dict.fromkeys(["a/1.ticks", "a/more/2.ticks", "a/notes.md", "b/1.ticks"], ""))
    assert [(card["name"], card["files"]) for card in api.inspect(run)] == [("a", 3), ("b", 1)]


def test_a_broken_reader_is_named_when_nothing_is_found(install, tmp_path):
    install("import no_such_module")
    with pytest.raises(api.ProfetlError, match=r"(?s)no profiler data was found.*no_such_module"):
        convert(write_files(tmp_path / "run", {"a.ticks": ticks(0)}), tmp_path / "out")


@pytest.mark.parametrize(
    ("source", "cause"),
    [("1 / 0", "it cannot be loaded (ZeroDivisionError"), (WRITER.replace("return []", "1 / 0"), "it failed (Zero")],
    ids=["loading", "writing"],
)
def test_a_broken_writer_is_named_and_stops_no_other(source, cause, demo, tmp_path):
    env = importing(package(tmp_path / "site", source, "writers", "longest"))
    done = profetl("export", demo, "--to", "longest", "-o", tmp_path / "a", **env)
    assert (done.returncode, (tmp_path / "a").exists()) == (1, False)
    assert f"the plug-in 'longest' of toy 1.0 (profetl.writers): {cause}" in done.stderr
    assert profetl("export", demo, "--to", "chrome", "--ranks", 0, "-o", tmp_path / "b", **env).returncode == 0
    assert "longest" in profetl("export", "--help", **env).stdout


def test_a_file_with_several_ranks_gives_a_process_for_each(install, tmp_path):
    install(
        """
import profetl

def read(inputs, cards):
    rank = int(inputs.process.part)
    cards.device(0).info.rank = rank
    cards.host.append("framework_ops", {"name": f"op{rank}", "start_ns": 5, "dur_ns": 1})

READER = profetl.Reader(
    name="ticks", patterns={"ticks": r"all\\.ticks"}, split=lambda file: file.words.split(","), read=read
)
"""
    )
    run = write_files(tmp_path / "run", {"all.ticks": "4,7"})
    for at, listed in enumerate([run, run / "all.ticks"]):
        store = convert(listed, tmp_path / f"out{at}")
        assert rows(store, "cards", "name", "rank", "device") == [("all.ticks#4", 4, 0), ("all.ticks#7", 7, 0)]
        assert rows(store, "framework_ops", "rank", "name") == [(4, "op4"), (7, "op7")]


def forms_found(folder, scratch):
    """With the text reader, and one of the traces that have a `schemaVersion`."""
    torch = api.Reader(
        name="torch",
        patterns={"torch_trace": None},
        sniff=lambda file: "torch_trace" if '"schemaversion":' in file.words else None,
        read=None,
    )
    found = find_processes([InputSpec(Location.of(folder))], [readers.named("text"), torch], Diagnostics(), scratch)
    return {process.name: process.forms for process in found}


def test_a_reader_that_knows_a_trace_wins_over_the_text_readers_guess(tmp_path):
    late = f'{{"schemaVersion": 1, "deviceProperties": {json.dumps(["x" * 20_000])}, {TRACE}}}'
    run = write_files(tmp_path / "run", {"0.json": f'{{"schemaVersion": 1, {TRACE}}}', "other.json": f"{{{TRACE}}}"})
    (run / "1.json.gz").write_bytes(gzip.compress(late.encode()))
    assert forms_found(run, tmp_path) == {"0.json": ("torch",), "1.json.gz": ("torch",), "run": ("text",)}


def test_such_a_reader_gets_each_real_kineto_trace_as_a_process(captures, tmp_path):
    folder = captures / "kineto"
    traces = [path.relative_to(folder).as_posix() for path in folder.rglob("*.json.gz")]
    assert len(traces) > 1
    assert forms_found(folder, tmp_path) == dict.fromkeys(traces, ("torch",))
