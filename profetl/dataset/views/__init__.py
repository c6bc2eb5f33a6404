"""The views. Each is one file of SQL that DuckDB and SQLite read alike; its opening comment says what a row is.

The two differ in `/` on integers, in how a cast rounds, in the type of a sum and in the names of `greatest` and
`least`. So a view multiplies by `1e0` before dividing, rounds before casting, casts its sums and writes `CASE`.
"""

import re
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from profetl import schema

_FOLDER = Path(__file__).parent
VIEWS = tuple(sorted(path.stem for path in _FOLDER.glob("*.sql")))


@dataclass(frozen=True)
class View:
    name: str
    row: str
    sql: str


@cache
def view(name: str) -> View:
    sql = (_FOLDER / f"{name}.sql").read_text(encoding="utf-8").strip()
    comment = takewhile(lambda line: line.startswith("--"), sql.splitlines())
    return View(name, " ".join(line.removeprefix("--").strip() for line in comment), sql)


def named_in(sql: str) -> list[str]:
    """The tables and views that one of our own queries reads. A view that it has a stand-in for is not among them."""
    names, stand_ins = re.findall(r"\b(?:FROM|JOIN)\s+(\w+)", sql), re.findall(r"(\w+) AS \((?:FROM|SELECT) ", sql)
    return [name for name in dict.fromkeys(names) if name in schema.TABLES or (name in VIEWS and name not in stand_ins)]
