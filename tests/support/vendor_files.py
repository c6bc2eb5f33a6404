"""A vendor's output files as JSON values, and back."""

import csv
import fnmatch
import io
import json
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import PurePosixPath

STAMPED = re.compile(r"(mindstudio_profiler_output/.*|msprof)(\.\w+)")


def snapshot(path, tables):
    """A database as its tables, JSON as itself, and any other file as its lines."""
    if path.suffix == ".json":
        return json.loads(path.read_text())
    if path.suffix != ".db":
        return path.read_text().splitlines()
    with closing(sqlite3.connect(path)) as db:
        found = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table' ORDER BY name").fetchall()
        return {
            name: {"sql": sql, "rows": db.execute(f'SELECT * FROM "{name}"').fetchall()}
            for name, sql in found
            if any(fnmatch.fnmatch(name, pattern) for pattern in tables)
        }


def ns(microseconds):
    """The nanoseconds in a vendor's time, which is often text with a tab after it."""
    return round(Decimal(str(microseconds).strip()) * 1000)


class Export:
    """Files are named by the end of their path, without the time stamp: `hbm.csv`, `device_1/sqlite/hbm.db`."""

    def __init__(self, files):
        self.files = files

    def json(self, name):
        (found,) = (content for path, content in self.files.items() if f"/{path}".endswith(f"/{name}"))
        return found

    def csv(self, name):
        """The rows as dicts of text."""
        return list(csv.DictReader(io.StringIO("\n".join(self.json(name)))))

    def table(self, name, file="msprof.db"):
        """The rows as dicts."""
        with closing(sqlite3.connect(":memory:")) as db:
            _fill(db, {name: self.json(file)[name]})
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(f'SELECT * FROM "{name}"')]

    def strings(self, file="msprof.db"):
        return dict(self.json(file)["STRING_IDS"]["rows"])

    def restore(self, root):
        """Put the files where the vendor wrote them, for `verify` and the readers of exports. Returns `root`."""
        for name, content in self.files.items():
            stamped = STAMPED.fullmatch(name)
            path = root / (f"{stamped[1]}_20251009085400{stamped[2]}" if stamped else name)
            path.parent.mkdir(parents=True, exist_ok=True)
            suffix = PurePosixPath(name).suffix
            if suffix == ".db":
                with closing(sqlite3.connect(path)) as db, db:
                    _fill(db, content)
            else:
                path.write_text(json.dumps(content) if suffix == ".json" else "".join(f"{row}\n" for row in content))
        return root


def _fill(db, tables):
    for name, table in tables.items():
        db.execute(table["sql"])
        for row in table["rows"]:
            db.execute(f'INSERT INTO "{name}" VALUES ({",".join("?" * len(row))})', row)
