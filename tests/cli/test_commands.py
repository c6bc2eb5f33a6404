import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

import profetl as api
from profetl import schema
from profetl.dataset.reader import Store
from profetl.storage.location import Location
from tests.support.converting import DEMO, command, environment, profetl, rows, tree


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    output = tmp_path_factory.mktemp("demo") / "out"
    return output, profetl("convert", DEMO, "-o", output, "--offset", "1=-8000")


def test_a_run_ends_with_its_cards_and_outputs(demo):
    output, done = demo
    assert done.returncode == 0
    header, *cards, totals = done.stdout.split("\n\n")[0].splitlines()
    assert header.split() == ["rank", "form", "status", "rows", "offset_ns", "warnings", "card"]
    assert [line.split()[0:3:2] for line in cards] == [[str(rank), "ok"] for rank in range(4)]
    assert "-8,000" in cards[1]
    assert totals.startswith("4 cards, ")
    assert done.stdout.splitlines()[-4:] == [
        *(f"wrote {output}/{n}" for n in ("parquet", "profile.sqlite", "trace.pftrace")),
        f"To see it, run: profetl view {output}",
    ]


def test_an_aborted_collection_gives_its_host_data_and_status_3(captures, tmp_path):
    done = profetl("convert", captures / "raw/310b-aborted", "-o", tmp_path)
    assert done.returncode == 3
    assert "device" in next(line for line in done.stderr.splitlines() if line.startswith("error: "))
    store = Store(Location.of(tmp_path))
    assert rows(store, "cards", "status") == [("partial",)]
    assert store.rows("api_calls") > store.rows("tasks") == 0


def test_the_input_is_unchanged(copy_of, tmp_path):
    for capture in ("raw/910b-spmm-l2", "pytorch/db-level1", "raw/310b-aborted"):
        copy_of(capture)
    before = tree(tmp_path / "copies")
    api.inspect(tmp_path / "copies")
    api.convert(tmp_path / "copies", tmp_path / "out", to="sqlite,perfetto,insight,insight-db")
    assert tree(tmp_path / "copies") == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["convert", "empty", "-o", "out"], 1, "empty: no profiler data was found"),
        (["convert", "absent", "-o", "out"], 2, "absent: there is no such file or folder"),
        (["run", "typo.yaml"], 2, "typo.yaml: unknown key 'ouput'. Did you mean 'output'?"),
        (["run", "absent.yaml"], 2, "absent.yaml: it cannot be read"),
        (["convert", DEMO, "-o", "out", "--to", "perfeto"], 2, "--to perfeto: expected one of parquet, sqlite"),
        (["convert", DEMO, "-o", "out", "--offset", "1=8us"], 2, "expected whole nanoseconds"),
        (["convert", DEMO, "-o", "typo.yaml"], 2, "this is a file"),
        (["convert", DEMO, "-o", "typo.yaml/out"], 1, "Not a directory"),
        (["export", "empty", "--to", "chrome", "-o", "out"], 1, "empty: this is no profetl dataset"),
        (["schema", "kernel"], 2, "Did you mean 'kernels'?"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(arguments, status, message, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "typo.yaml").write_text("inputs: [empty]\nouput: out\n")
    done = profetl(*arguments, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, line[:7]) == (status, "", "error: ")
    assert message in line
    assert not (tmp_path / "out").exists()


def test_json_logs_are_one_object_a_line_and_quiet_prints_none(tmp_path):
    done = profetl("convert", DEMO, "-o", tmp_path / "a", "--to", "parquet", "--log-format", "json")
    events = [json.loads(line) for line in done.stderr.splitlines()]
    assert events[0].items() >= {"event": "plan", "level": "info", "read": 4, "unchanged": 0}.items()
    read = [event["done"] for event in events if event.get("stage") == "reading"]
    assert [count for count in read if isinstance(count, int)] == [0, 1, 2, 3, 4]  # a slow card adds fractions
    assert events[-1].items() >= {"event": "finished", "cards": {"ok": 4}}.items()
    failed = json.loads(profetl("convert", tmp_path / "absent", "-o", tmp_path / "b", "--log-format", "json").stderr)
    assert failed.items() >= {"event": "failed", "level": "error", "exit_status": 2}.items()
    assert profetl("convert", DEMO, "-o", tmp_path / "a", "--to", "parquet", "--quiet").stderr == ""


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    arguments = command("convert", DEMO, "-o", tmp_path, "--to", "parquet")
    subprocess.run(arguments, env=environment(TERM="xterm"), stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    drawn = os.read(screen, 1 << 16)
    for end in (screen, terminal):
        os.close(end)
    assert b"reading" in drawn
    assert b"0/4" in drawn


def test_a_name_is_never_a_terminal_escape(tmp_path):
    shutil.copytree(DEMO, tmp_path / "in" / "\x1b]0;title\x07")
    for arguments in (["inspect"], ["convert", "--to", "parquet", "-o", tmp_path / "out"]):
        done = profetl(*arguments, tmp_path / "in")
        assert "\\x1b]0;title\\x07" in done.stdout
        assert "\x1b" not in done.stdout + done.stderr


def test_inspect_as_json():
    cards = json.loads(profetl("inspect", DEMO, "--json").stdout)
    assert sorted(card["rank"] for card in cards) == [0, 1, 2, 3]
    assert {form for card in cards for form in card["forms"]} == {"raw", "db", "text"}


def test_schema_prints_a_unit_and_a_meaning_for_each_column():
    assert all(name in profetl("schema").stdout for name in ("kernels", "slices"))
    line = next(line for line in profetl("schema", "kernels").stdout.splitlines() if line.startswith("dur_ns"))
    assert line.split() == ["dur_ns", "int", "ns", "Duration."]
    for table in map(schema.table, schema.TABLES):
        for column in table.columns:
            assert column.meaning.endswith((".", ")")), f"{table.name}.{column.name}"
            assert column.unit or column.type in ("text", "json", "bool") or column.name == "value", column.name


def test_export_writes_a_folder_a_lone_file_or_a_smaller_dataset(demo, tmp_path):
    output, _ = demo
    before = tree(output)
    done = profetl("export", output, "--to", "chrome,perfetto", "--ranks", "0-1", "-o", tmp_path / "both")
    assert done.stdout.split() == ["wrote", f"{tmp_path}/both/trace.json", "wrote", f"{tmp_path}/both/trace.pftrace"]
    assert api.export(output, tmp_path / "one.json", to="chrome", ranks="0-1") == [f"{tmp_path}/one.json"]
    assert (tmp_path / "one.json").read_bytes() == (tmp_path / "both/trace.json").read_bytes()
    api.export(output, tmp_path / "part", to="parquet", ranks="2")
    assert api.open(tmp_path / "part").table("kernels") == api.open(output).table("kernels", filters=[("rank", "=", 2)])
    with pytest.raises(api.UsageError, match="matches no card"):
        api.export(output, tmp_path / "none", to="chrome", ranks="9")
    with pytest.raises(api.UsageError, match="belong to a dataset"):
        api.export(output, output, to="chrome")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["both", "one.json", "part"]
    assert tree(output) == before


def test_help_imports_nothing_heavy():
    script = (
        "import sys, profetl.cli; print(sorted({'numpy', 'pyarrow', 'rich', 'msgspec', 'fsspec'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True) == "[]\n"
