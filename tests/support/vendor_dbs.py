"""The vendor's SQLite files, as SQLite itself reads and writes them."""

import sqlite3
from collections import Counter
from contextlib import closing

from profetl.ascend import db_tables


def query(path, sql):
    """The rows of a query, in which `S(id)` is a string of `STRING_IDS`, or null for `N/A`."""
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'STRING_IDS'").fetchall():
            db.create_function("S", 1, dict(db.execute("SELECT * FROM STRING_IDS WHERE value NOT IN ('N/A', '')")).get)
        db.create_function("rounded", 2, round)  # to even
        return db.execute(sql).fetchall()


def tables(path):
    """The number of rows in each table."""
    names = query(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'")
    return {name: query(path, f'SELECT count(*) FROM "{name}"')[0][0] for (name,) in names}


def edit(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def build(path, **content):
    """A file from tables of dicts. Text in a column of integers becomes a string id."""
    strings = {}
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        for table, rows in (content | {"STRING_IDS": []}).items():
            columns = db_tables.columns(table)
            db.execute(f"CREATE TABLE {table} ({', '.join(f'[{name}] {kind}' for name, kind in columns.items())})")
            for row in rows:
                values = [
                    strings.setdefault(value, len(strings))
                    if isinstance(value, str) and columns[name] != "TEXT"
                    else value
                    for name, value in row.items()
                ]
                db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)
        db.executemany("INSERT INTO STRING_IDS (value, id) VALUES (?, ?)", strings.items())
    return path


def same(ours, theirs):
    """Assert that two non-empty collections of rows are equal, in any order."""
    ours, theirs = Counter(ours), Counter(theirs)
    assert theirs, "nothing to compare"
    assert ours == theirs, f"only ours: {list(ours - theirs)[:3]}; only theirs: {list(theirs - ours)[:3]}"


def core_type(stated, task_type, context):
    """The vendor states none at level 0, where ours follows from its task's type. A subtask is of a mix kernel."""
    cores = {"KERNEL_AIVEC": "AI_VECTOR_CORE", "KERNEL_SIMT": "AI_VECTOR_CORE", "KERNEL_AICPU": "AI_CPU"}
    cores |= dict.fromkeys(["KERNEL_AICORE", "AI_CORE"], "AI_CORE" if context == 2**32 - 1 else None)
    cores |= {f"{prefix}MIX_{core}": f"MIX_{core}" for prefix in ("", "KERNEL_") for core in ("AIC", "AIV")}
    return stated or cores.get(task_type)
