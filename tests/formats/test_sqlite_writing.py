"""Tables that are written as pages, against the same rows inserted by SQLite."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profetl.errors import ProfetlError
from profetl.formats.sqlite import insert
from profetl.formats.sqlite.insert import loading
from profetl.formats.sqlite.pages import LOCKED_BYTE
from profetl.formats.sqlite.trees import PAGE_SIZE

KEYS = {
    "none": "(a INTEGER, b INTEGER, {})",
    "rowid": "(a INTEGER, b INTEGER PRIMARY KEY, {})",
    "pair": "(b INTEGER, {}, a INTEGER, PRIMARY KEY (a, b)) WITHOUT ROWID",
}
EDGES = [sign * 2**bits + step for bits in (0, 7, 15, 23, 31, 47, 62) for sign in (1, -1) for step in (-1, 0)]
VALUES = {
    pa.int64(): st.sampled_from([*EDGES, 2**63 - 1, -(2**63)]),
    pa.float64(): st.floats() | st.sampled_from([0.0, 1.0, 300.0, 2.0**62, 2.0**63, -(2.0**63), 0.5]),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(max_size=3) | st.sampled_from(["12", "x" * 57, "x" * 58, "é" * 4100, "y" * 40_000]),
}


@pytest.fixture
def however_few(monkeypatch):
    monkeypatch.setattr(insert, "_FEW_ROWS", 0)


@pytest.fixture
def pages_only(however_few, monkeypatch):
    monkeypatch.delattr(insert, "_insert_by_sql")


def assert_as_sqlite_stores(path, definition, batches):
    with loading(path) as loader:
        loader.create("t", definition)
        for batch in batches:
            loader.insert("t", batch)
        loader.execute("CREATE INDEX by_b ON t (b)")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"CREATE TEMP TABLE theirs {definition}")
        for batch in batches:
            sql = f"INSERT INTO theirs ({', '.join(batch)}) VALUES ({', '.join('?' * len(batch))})"
            database.executemany(sql, (tuple(row.values()) for row in pa.table(batch).to_pylist()))
        columns = "*" if "WITHOUT" in definition else "rowid, *"
        ours, theirs = (database.execute(f"SELECT {columns} FROM {t} NOT INDEXED").fetchall() for t in ("t", "theirs"))
        assert ours == theirs
        assert [list(map(type, row)) for row in ours] == [list(map(type, row)) for row in theirs]
        assert database.execute("PRAGMA main.integrity_check").fetchall() == [("ok",)]


@settings(max_examples=60)
@given(st.data(), st.sampled_from(list(KEYS)), st.booleans())
def test_values_are_stored_as_sqlite_stores_them(however_few, data, key, in_order):
    kinds = data.draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3))
    declared = [data.draw(st.sampled_from(["INTEGER", "NUMERIC", "REAL", "TEXT"])) for _ in kinds]
    if in_order:  # and of types that need no conversion
        pairs = zip(kinds, declared, strict=True)
        declared = ["TEXT" if kind == pa.string() else name.replace("TEXT", "REAL") for kind, name in pairs]
    ids = data.draw(st.lists(st.sampled_from([n for n in EDGES if not in_order or 0 <= n < 2**56]), unique=True))
    batches = []
    for part in np.array_split(np.array(sorted(ids) if in_order else ids, np.int64), 2):
        batch = {"a": np.sign(part), "b": part}
        for at, kind in enumerate(kinds):
            values = VALUES[kind] | st.none() if data.draw(st.booleans()) else VALUES[kind]
            column = pa.array([data.draw(values) for _ in part], kind)
            nulls = kind == pa.string() and data.draw(st.sampled_from([None, "mask", "encode"]))
            batch[f"c{at}"] = column.dictionary_encode(nulls) if nulls else column
        batches.append(batch)
    with tempfile.TemporaryDirectory() as folder:
        definition = KEYS[key].format(", ".join(f"c{at} {kind}" for at, kind in enumerate(declared)))
        assert_as_sqlite_stores(Path(folder) / "a.db", definition, batches)


def texts_of(lengths, first=0):
    ids = np.arange(len(lengths)) + first
    return {"a": ids // 50, "b": ids, "c": pa.array([f"{at:<{size}}" for at, size in zip(ids, lengths, strict=True)])}


@pytest.mark.parametrize("count", [*range(1, 12), 24, 25, 26, 124, 125, 126])
def test_no_page_is_left_empty_where_a_level_fills(pages_only, tmp_path, count):
    """Four of these rows fill a page."""
    assert_as_sqlite_stores(tmp_path / "a.db", KEYS["pair"].format("c TEXT"), [texts_of([4000] * count)])


@pytest.mark.parametrize("key", KEYS)
def test_rows_on_each_side_of_where_they_overflow(pages_only, tmp_path, key):
    edges = (4086, PAGE_SIZE - 35, PAGE_SIZE + 4086, 2 * PAGE_SIZE - 35)
    batches = [texts_of(range(edge - 20, edge + 2), 100 * at) for at, edge in enumerate(edges)]
    assert_as_sqlite_stores(tmp_path / "a.db", KEYS[key].format("c TEXT"), batches)


@pytest.mark.parametrize("key", KEYS)
def test_many_short_rows_and_a_tree_of_three_levels(pages_only, tmp_path, key):
    batches = [texts_of([1] * 17_000), texts_of([8200] * 1700, 17_000)]
    assert_as_sqlite_stores(tmp_path / "a.db", KEYS[key].format("c TEXT"), batches)


@pytest.mark.parametrize("key", KEYS)
def test_a_table_may_start_tiny_then_grow_then_lose_its_order(tmp_path, key):
    batches = [texts_of([1] * count, first) for first, count in ((0, 3), (10, 3), (100, 2000), (50, 3), (5000, 300))]
    assert_as_sqlite_stores(tmp_path / "a.db", KEYS[key].format("c TEXT"), batches)


def test_integers_in_a_text_column_become_text(pages_only, tmp_path):
    rows = texts_of([1, 1, 1]) | {"c": pa.array([-(2**63), None, 7])}
    assert_as_sqlite_stores(tmp_path / "a.db", KEYS["none"].format("c TEXT"), [rows])


@pytest.mark.parametrize("columns", [124, 125, 126])
def test_a_header_s_size_counts_itself(pages_only, tmp_path, columns):
    definition = KEYS["none"].format(", ".join(["c TEXT", *(f"d{at} REAL" for at in range(columns - 1))]))
    assert_as_sqlite_stores(tmp_path / "a.db", definition, [texts_of([1, 100])])


@pytest.mark.parametrize("pages_before", [1, 2, 3, 4])
def test_the_page_of_sqlite_s_locks_stays_free(pages_only, tmp_path, pages_before):
    rows = texts_of([3 * PAGE_SIZE, 9000, 9000, 9000], 1)
    with loading(tmp_path / "a.db") as loader:
        loader.create("t", KEYS["rowid"].format("c TEXT"))
        loader.insert("t", {"b": 0, "c": "first"})
        os.truncate(tmp_path / "a.db", LOCKED_BYTE - (pages_before - 1) * PAGE_SIZE)  # sparse
        loader.insert("t", rows)
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert [text for (text,) in database.execute("SELECT c FROM t")] == ["first", *rows["c"].to_pylist()]
    with (tmp_path / "a.db").open("rb") as file:
        file.seek(LOCKED_BYTE)
        assert not any(file.read(PAGE_SIZE))


@pytest.mark.parametrize("key", ["rowid", "pair"])
def test_a_key_that_repeats_is_an_error(however_few, tmp_path, key):
    with pytest.raises(ProfetlError, match="UNIQUE"):
        assert_as_sqlite_stores(tmp_path / "a.db", KEYS[key].format("c TEXT"), [texts_of([1, 1]), texts_of([1], 1)])


@pytest.mark.parametrize("declared", ["TEXT", "BLOB"])  # the second is left to SQLite
@pytest.mark.parametrize("count", [0, 1, 17_000])
def test_batches_are_interleaved_with_their_constants(tmp_path, count, declared):
    ids, names = np.arange(count), pa.array([f"it's {at % 3}" for at in range(count)], pa.string())
    with loading(tmp_path / "a.db") as loader:
        loader.create("t", f"(id INTEGER, name {declared}, value NUMERIC)")
        loader.insert(
            "t",
            {"id": ids, "name": names.dictionary_encode(), "value": 7},
            {"id": ids, "name": "other", "value": pa.nulls(count, pa.int64())},
        )
    expected = [row for at in range(count) for row in ((at, f"it's {at % 3}", 7), (at, "other", None))]
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("SELECT * FROM t").fetchall() == expected
