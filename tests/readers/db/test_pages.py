"""Our reading of SQLite's pages, against SQLite's own."""

import math
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profetl.errors import InputError
from profetl.inputs.process import InputFile, Process
from profetl.inputs.staging import Inputs
from profetl.readers.db.database import Database
from profetl.storage.location import Location
from tests.support.vendor_dbs import edit, query


def opened(path):
    file = InputFile(path.name, "profile_db", "db", path.stat().st_size)
    return Database(Inputs(Process("card", Location.of(path.parent), "card", (file,)), path.parent), file)


INTEGERS = st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits), 2**bits - 1))
TEXTS = st.builds(
    lambda text, times: text * times,
    st.text(st.characters(exclude_categories=["Cs"], min_codepoint=1), max_size=12),
    st.sampled_from([1, 1, 40, 2000]),
)


@given(
    rows=st.dictionaries(
        INTEGERS,
        st.tuples(st.none() | INTEGERS, st.none() | st.floats(allow_nan=False), st.none() | TEXTS),
        max_size=20,
    ),
    page_size=st.sampled_from([512, 4096, 65536]),
    vacuum=st.sampled_from(["NONE", "FULL"]),
)
def test_any_value_of_any_size_is_read_as_sqlite_reads_it(rows, page_size, vacuum):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.db")
        with closing(sqlite3.connect(path)) as db, db:
            db.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = {page_size}; PRAGMA auto_vacuum = {vacuum}")
            db.execute("CREATE TABLE t (n INTEGER, id INTEGER PRIMARY KEY, x NUMERIC, s TEXT)")
            db.executemany("INSERT INTO t (id, n, x, s) VALUES (?, ?, ?, ?)", [(k, *v) for k, v in rows.items()])
            db.execute("DELETE FROM t WHERE id % 5 = 0")
        db = opened(path)
        found = db.read("t", "id n", "x", "s")
        floats = [None if math.isnan(x) else x for x in found["x"].tolist()]
        ours = list(zip(found["id"].tolist(), found["n"].tolist(), floats, found["s"].to_pylist(), strict=True))
        assert ours == query(path, "SELECT id, coalesce(n, -1), x + 0.0, s FROM t")
        assert not list(db.findings())


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A table three levels deep, with a column that was added halfway."""
    path = tmp_path_factory.mktemp("deep") / "a.db"
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) INSERT INTO t SELECT"
    edit(
        path,
        f"""PRAGMA page_size = 512; CREATE TABLE t (time, name);
        {numbers} 1760000000000000001 + i * 257, 'op' || i FROM n;
        ALTER TABLE t ADD COLUMN late; {numbers} 1770000000000000001 + i * 257, 'op' || i, i * 2 + 1 FROM n;""",
    )
    return path


def read_deep(path):
    db = opened(path)
    found = db.read("t", "time late", texts="name")
    rows = zip(found["time"].tolist(), found["name"].to_pylist(), found["late"].tolist(), strict=True)
    return list(rows), list(db.findings())


@pytest.mark.parametrize("chunk", [1, 5000, 1 << 20])
def test_a_deep_table_is_read_in_order_with_any_chunk_size(deep, chunk, set_sizes):
    set_sizes(chunk_bytes=chunk, batch_rows=100)
    assert read_deep(deep) == (query(deep, "SELECT time, name, coalesce(late, -1) FROM t"), [])


@settings(max_examples=100)
@given(st.floats(0, 1), st.sampled_from([0, 40, 300, 512, 5000]))
def test_after_a_cut_or_a_run_of_zeros_every_row_is_right_and_any_loss_is_reported(deep, place, zeros):
    whole, data = set(query(deep, "SELECT time, name, coalesce(late, -1) FROM t")), deep.read_bytes()
    at = 1024 + int(place * (len(data) - 1025 - zeros))
    path = deep.with_name("damaged.db")
    path.write_bytes(data[:at] + bytes(zeros) + data[at + zeros :] if zeros else data[:at])
    rows, findings = read_deep(path)
    assert set(rows) <= whole
    assert len(rows) == len(whole) or [finding.code for finding in findings][:1] == ["db.damaged"]


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_random_bytes_anywhere_cause_no_crash(deep, seed):
    random, data = np.random.default_rng(seed), np.frombuffer(deep.read_bytes(), np.uint8).copy()
    places = random.integers(0, random.choice([1200, len(data)]), random.choice([3, 300]))
    data[places] = random.choice([0xFF, 0x81, 5, 13, *random.integers(0, 256, 4)], len(places))
    data.tofile(path := deep.with_name("noisy.db"))
    try:
        rows, _ = read_deep(path)
    except InputError as error:
        assert error.file == "noisy.db"
    else:
        assert len(rows) <= 6000 + 512


def test_a_value_of_another_type_is_converted(tmp_path):
    edit(
        path := tmp_path / "a.db",
        """CREATE TABLE t (v); INSERT INTO t VALUES
        ('1736410576398511140'), (' 12 '), (2.5e3), (7), ('N/A'), (NULL), ('9999999999999999999'),
        (CAST(x'ff41' AS TEXT))""",
    )
    db = opened(path)
    assert db.read("t", "v")["v"].tolist() == [1736410576398511140, 12, 2500, 7, -1, -1, -1, -1]
    assert np.nan_to_num(db.read("t", floats="v")["v"]).tolist()[1:6] == [12, 2500, 7, 0, 0]
    assert db.read("t", texts="v")["v"].to_pylist()[2:] == ["2500", "7", "N/A", None, "9" * 19, "\ufffdA"]


def test_a_table_s_definition_cannot_run_a_query(tmp_path):
    endless = "CREATE TABLE b AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
    edit(
        path := tmp_path / "a.db",
        f"""CREATE TABLE a (v); CREATE TABLE b (v); PRAGMA writable_schema = ON;
        UPDATE sqlite_master SET sql = '{endless}' WHERE name = 'b'""",
    )
    db = opened(path)
    assert list(db.tables) == ["a"]
    assert [finding.message for finding in db.findings()] == ["the table b cannot be understood"]
