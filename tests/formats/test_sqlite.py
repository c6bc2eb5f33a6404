"""The page reader and the bulk inserts, against `sqlite3` on seeded generated tables."""

import math
import random
import sqlite3
from contextlib import closing

import pytest

from profetl.formats.sqlite.pages import Pages
from profetl.formats.sqlite.records import ROWID, decode

VALUES = {
    "int": lambda rng: rng.choice([-1, 1]) * rng.getrandbits(rng.randrange(64)),
    "float": lambda rng: rng.choice([0.0, 7.0, rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)]),
    "text": lambda rng: "".join(rng.choices("ab 算😀", k=rng.choice([0, 1, 9, 60, 60, 60, 60, 2500]))),
}


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def as_sqlite_gives(column, kind):
    if kind == "text":
        return column.to_pylist()
    return [None if math.isnan(value) else value for value in column.tolist()]


@pytest.mark.parametrize("seed", range(12))
def test_pages_give_the_rows_that_sqlite3_gives(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.db"
    kinds = rng.choices(list(VALUES), k=rng.choice([1, 5, 140]))  # 140 types make a header of over 127 bytes
    names = [f"c{at}" for at in range(len(kinds))]
    rows = [
        [VALUES["int"](rng), *(VALUES[kind](rng) if rng.random() < 0.8 else None for kind in kinds)]
        for _ in range(3000 // len(kinds))
    ]
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(f"PRAGMA synchronous = OFF; PRAGMA page_size = {[512, 4096, 65536][seed % 3]}")
        db.execute(f"CREATE TABLE t ({', '.join(names)})")
        db.executemany(f"REPLACE INTO t (rowid, {', '.join(names)}) VALUES (?{', ?' * len(names)})", rows)
        db.execute("DELETE FROM t WHERE rowid % 7 = 3")

    pages = Pages(path, "a.db")
    [(root,)] = query(path, "SELECT rootpage FROM sqlite_master")
    wanted = {ROWID: "int"} | dict(enumerate(kinds))
    found = decode(pages, pages.leaves(root), len(kinds), wanted)
    ours = list(zip(*(as_sqlite_gives(found.columns[at], kind) for at, kind in wanted.items()), strict=True))
    selected = [f"coalesce({name}, -1)" if kind == "int" else name for name, kind in zip(names, kinds, strict=True)]
    assert ours == query(path, f"SELECT rowid, {', '.join(selected)} FROM t")
    assert (found.rows, found.damaged_pages) == (len(ours), 0)
