"""`profile.sqlite` against the Parquet that it is written from."""

import sqlite3
from collections import Counter
from contextlib import closing

import profetl
from profetl import schema
from profetl.api.dataset import store_of
from tests.support.datasets import T0


def export(dataset, folder, **selection):
    (path,) = profetl.export(dataset, folder / "profile.sqlite", to="sqlite", workers=1, **selection)
    return closing(sqlite3.connect(path))


def comparable(rows):
    """The engines add floats in different orders."""
    return Counter(tuple(float(f"{v:.11g}") if isinstance(v, float) else v for v in row) for row in rows)


def assert_same_rows(folder, database):
    dataset = profetl.open(folder)
    for name in dataset.tables:
        rows = store_of(dataset).read(name)
        assert Counter(database.execute(f"SELECT * FROM {name}")) == Counter(
            zip(*rows.to_pydict().values(), strict=True)
        )
    for name in dataset.views:
        rows, cursor = dataset.table(name), database.execute(f"SELECT * FROM {name}")
        assert [column[0] for column in cursor.description] == rows.column_names
        assert {"rank", "capture"} <= set(rows.column_names) or name == "kernel_types"  # its names are of no one card
        assert comparable(cursor) == comparable(zip(*rows.to_pydict().values(), strict=True)), name
    assert database.execute("PRAGMA foreign_key_check").fetchall() == []
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_the_demo_has_the_same_rows_in_every_table_and_view(demo, tmp_path):
    with export(demo, tmp_path) as database:
        assert_same_rows(demo, database)


def test_and_so_has_a_real_capture(converted, tmp_path):
    folder = converted("pytorch/text-level1").location.url
    with export(folder, tmp_path) as database:
        assert_same_rows(folder, database)


def test_a_selection_keeps_its_references_whole(demo, tmp_path, set_sizes):
    set_sizes(batch_rows=7)
    with export(demo, tmp_path, ranks="0-3", steps="11") as database:
        assert database.execute("SELECT step, count(*) FROM kernels GROUP BY 1").fetchall() == [(11, 68)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        assert database.execute("SELECT count(api_call_id) FROM launches").fetchone() == (68 + 24,)


def test_keys_indexes_and_the_search_of_names(made, tmp_path):
    names = ["aclnnMatMul", "aclnnMatMul", "'); DROP TABLE cards; --", "矩阵乘法"]
    dataset = made(kernels=[{"name": name, "start_ns": T0} for name in names])
    with export(store_of(dataset).location.url, tmp_path) as database:
        assert database.execute("SELECT name, start_ns FROM kernels").fetchall() == [(name, T0) for name in names]
        search = "SELECT names.* FROM names JOIN names_fts ON names.rowid = names_fts.rowid WHERE names_fts MATCH ?"
        assert database.execute(search, ["matmul"]).fetchall() == [("aclnnMatMul", "kernels", 2)]
        assert database.execute(search, ["矩阵乘"]).fetchall() == [("矩阵乘法", "kernels", 1)]
        assert database.execute("PRAGMA user_version").fetchone() == (schema.VERSION,)
        for condition in ("card = 1 AND id = 5", "name = 'x'"):
            assert (
                database.execute(f"EXPLAIN QUERY PLAN SELECT * FROM kernels WHERE {condition}").fetchone()[3][:6]
                == "SEARCH"
            )
