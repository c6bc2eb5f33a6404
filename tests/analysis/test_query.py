"""`profetl query`, and the same through Python."""

import csv
import io
import json
import shutil
import subprocess

import pytest

import profetl
from profetl.api.dataset import store_of
from tests.analysis.running import run
from tests.support.converting import command, environment
from tests.support.datasets import T0

NAMES = ["=1+1", 'a,"b"\n中文', "\x1b[31mred", "-1,128", None]


@pytest.fixture
def odd(made):
    return made(kernels=[{"name": name, "start_ns": name and T0 + n} for n, name in enumerate(NAMES)])


def test_every_format_keeps_nanoseconds_and_text(odd, set_sizes):
    set_sizes(batch_rows=2)
    sql, starts = "SELECT name, start_ns FROM kernels ORDER BY id", [T0, T0 + 1, T0 + 2, T0 + 3, None]
    assert json.loads(run("query", odd, sql, "--format", "json")) == [
        {"name": name, "start_ns": start} for name, start in zip(NAMES, starts, strict=True)
    ]
    assert list(csv.reader(io.StringIO(run("query", odd, sql, "--format", "csv")))) == [
        ["name", "start_ns"],
        *([name, str(start or "")] for name, start in zip(["'=1+1", *NAMES[1:4], ""], starts, strict=True)),
    ]
    table = run("query", odd, sql).splitlines()
    assert [line.split() for line in table[3:]] == [
        ["\\x1b[31mred", str(T0 + 2)],
        ["-1,128", str(T0 + 3)],
        ["NULL"] * 2,
    ]


def test_any_type_of_result_prints(odd):
    sql = """SELECT sum(start_ns) * 100 AS huge, [1, 2] AS list, {'a': 1} AS struct, 'nan'::DOUBLE AS nan, 1.50 AS d,
             make_timestamp_ns(min(start_ns)) AS moment, INTERVAL 1 DAY AS day, '\\xFF'::BLOB AS blob, 1 AS list,
             true AS yes, NULL AS nothing, 'x'::ENUM('x') AS choice FROM kernels"""
    (row,) = json.loads(run("query", odd, sql, "--format", "json"))
    assert (row["huge"], row["list"], row["list_1"], row["nan"]) == ((4 * T0 + 6) * 100, [1, 2], 1, None)
    for form in ("table", "csv"):
        printed = run("query", odd, sql, "--format", form)
        assert str(row["huge"]) in printed and "2025-10-09 08:53:20.000000001" in printed


def test_an_empty_result_is_still_well_formed(odd):
    printed = [run("query", odd, "SELECT fps FROM benchmarks", "--format", form) for form in ("table", "csv", "json")]
    assert printed == ["fps\n", '"fps"\n', "[]\n"]


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        ("SELECT * FROM kernel", "Did you mean 'kernels'?"),
        ("SELECT * FROM op_statistic", "Did you mean 'op_statistics'?"),
        ("SELECT duration_ns FROM kernels", '"dur_ns"'),
        ("SELEC 1", "syntax error"),
        ("SELECT name::INT FROM kernels", "Could not convert"),
        ("", "expected one query"),
    ],
)
def test_a_mistake_gets_a_hint(sql, hint, odd):
    assert hint in run("query", odd, sql, status=2)


def test_a_query_changes_nothing_and_reads_nothing_else(odd, tmp_path):
    root = store_of(odd).location.local
    (tmp_path / "other.csv").write_text("a\n1\n")
    before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    copy = f"COPY (SELECT 1) TO '{root}/parquet/kernels/part-0.parquet'"
    for sql in (
        copy,
        f"SELECT 1; {copy}",
        f"EXPLAIN ANALYZE {copy}",
        f"{copy}; PIVOT kernels ON rank",
        "DROP VIEW kernels",
    ):
        assert "only reads" in run("query", odd, sql, status=2)
    assert "syntax error" in run("query", odd, copy.replace("SELECT 1", "PIVOT kernels ON rank"), status=2)
    assert "no other file" in run("query", odd, f"FROM '{tmp_path}/other.csv'", status=2)
    assert {path: path.read_bytes() for path in root.rglob("*") if path.is_file()} == before


def test_listing_describing_pivoting_and_standard_input(demo):
    dataset = profetl.open(demo)
    assert run("query", demo, "SHOW TABLES").split()[1:] == sorted((*dataset.tables, *dataset.views))
    assert "host_call" in run("query", demo, "DESCRIBE Idle_Gaps")
    pivot = run("query", demo, "-", input="\ufeffPIVOT kernels ON rank USING count(*) GROUP BY step ORDER BY step;\n")
    assert pivot.split() == ["step", *"0123", "10", *["17"] * 4, "11", *["17"] * 4]


def test_the_first_rows_come_before_the_last_are_made(demo):
    endless = command("query", demo, "FROM range(1000000000000)", "--format", "csv")
    with subprocess.Popen(endless, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b'"range"\n', b"0\n"]
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_only_listed_files_count_wherever_the_dataset_lies(demo, tmp_path):
    moved = shutil.copytree(demo, tmp_path / "rank=9" / "it's [a] *")
    (listed,) = (moved / "parquet/kernels").iterdir()
    shutil.copy(listed, listed.with_name("left-by-a-killed-run.parquet"))
    assert profetl.open(moved).table("kernels") == profetl.open(demo).table("kernels")
    next((moved / "parquet/tasks").iterdir()).write_bytes(b"cut")
    assert "missing or damaged" in run("query", moved, "FROM tasks", status=1)


def test_a_table_with_filters(odd):
    def names(*filters):
        return odd.table("kernels", columns=["name"], filters=filters)["name"].to_pylist()

    assert names(("start_ns", ">", T0), ("start_ns", "<=", T0 + 2)) == NAMES[1:3]
    assert names(("name", "in", ["=1+1", "'; --"])) == ["=1+1"]
    assert (names(("name", "=", None)), names(("name", "in", []))) == ([None], [])
    assert odd.table("kernels")["start_ns"][1].as_py() == T0 + 1
    assert odd.sql("SELECT count(*) AS n FROM kernels WHERE name = ?", [NAMES[1]]).to_pylist() == [{"n": 1}]
    with pytest.raises(profetl.UsageError, match="Did you mean 'dur_ns'"):
        names(("dur", "=", 1))


def test_a_filter_skips_the_row_groups_that_it_rules_out(made):
    dataset = made([{}, {}], kernels=[{"card": 1, "name": "kept"}, {"card": 2, "name": "spoilt"}])
    store = store_of(dataset)
    (file,) = store.manifest.tables["kernels"]
    with (store.location.local / file.path).open("r+b") as stream:
        stream.seek(4 + file.segments[0].bytes)
        stream.write(bytes(file.segments[1].bytes))
    assert dataset.table("kernels", filters=[("rank", "=", 0)])["name"].to_pylist() == ["kept"]
    with pytest.raises(profetl.ProfetlError):
        dataset.table("kernels")
