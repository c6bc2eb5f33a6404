"""Changes that keep a file's framing, so that they reach the code behind it. libFuzzer's own rarely do."""

import json
import re
import sqlite3
from contextlib import closing, suppress
from random import Random
from typing import Any

_INTEGERS = [0, 1, 2, -1, -2, 255, *(2**bits + step for bits in (15, 16, 31, 32, 53, 62, 63, 64) for step in (-1, 0))]
_INTEGERS += [-(2**62), -(2**63), 10**18 - 1, 1 - 10**18, 10**30]
_NUMBERS = [*_INTEGERS, 0.5, 1e-300, 1e300, -1e300, 9.3e15, float("inf"), float("nan")]
_TEXTS = ["", " ", "N/A", "x", "²", "٣", "中", "\0", "\ud800", "\n", '"', ",", ";", "[", "(", "1.", "0x", "9" * 5000]
_SHAPES = [None, True, [], {}, [[]], [None], {"": None}]


def mutate(content: bytes, chance: Random) -> bytes:
    """An execution costs far more than a change, so most try several."""
    count = chance.choice((1, 1, 2, 2, 4, 8, 16))
    if content.startswith(b"SQLite") and chance.random() < 0.7:
        return _database(content, chance, count)
    if content.lstrip()[:1] in (b"[", b"{") and chance.random() < 0.7:
        with suppress(ValueError, RecursionError):
            return _document(json.loads(content), chance, count)
    for _ in range(count):
        content = (_bytes if b"\0\0" in content else _text)(content, chance)
    return content


def _scalar(chance: Random) -> Any:
    return chance.choice(_NUMBERS if chance.random() < 0.6 else _TEXTS)


def _somewhere(pattern: bytes, content: bytes, chance: Random) -> re.Match[bytes] | None:
    """The first match after a random place. To list all matches would take longer than the execution."""
    compiled = re.compile(pattern)
    return compiled.search(content, chance.randrange(len(content) + 1)) or compiled.search(content)


def _bytes(content: bytes, chance: Random) -> bytes:
    if chance.random() < 0.15:  # drop, repeat or cut at a likely record
        size = chance.choice((8, 32, 40, 64, 256, 512))
        at = chance.randrange(0, len(content) + 1, size)
        record, rest = content[at : at + size], content[at + size :]
        return content[:at] + chance.choice((rest, record * 2 + rest, rest + record, b"", bytes(len(record)) + rest))
    size = chance.choice((1, 2, 4, 8))
    used = _somewhere(rb"[^\0]{1,8}", content, chance)  # most of a record is padding
    at = max((chance.randrange(*used.span()) if used else 0) + chance.choice((0, 0, 0, -size, size)), 0)
    at -= at % size if chance.random() < 0.8 else 0
    value = int.from_bytes(content[at : at + size], "little")
    value = chance.choice(
        (chance.choice(_INTEGERS), value + chance.randint(-4, 4), value ^ 1 << chance.randrange(8 * size))
    )
    return content[:at] + (value % 256**size).to_bytes(size, "little") + content[at + size :]


def _text(content: bytes, chance: Random) -> bytes:
    pattern = chance.choice((rb"(?<!\d)\d+", rb"(?<![\w.+-])[\w.+-]+", rb"(?<![^,\n])[^,\n]+", rb"(?m)^.*\n"))
    token, other = _somewhere(pattern, content, chance), _somewhere(pattern, content, chance)
    if not token or not other:
        return content
    odd = str(_scalar(chance)).encode(errors="surrogatepass")
    new = chance.choice((odd, odd, odd, b"", other[0], token[0] * 2, token[0] + odd))
    if chance.random() < 0.1 and len(new) < 100:
        return content.replace(token[0], new)
    return content[: token.start()] + new + content[token.end() :]


def _document(document: Any, chance: Random, count: int) -> bytes:
    root = [document]

    def place() -> tuple[Any, Any]:
        """A value's parent and key, by a random walk that mostly ends at a leaf."""
        parent, key = root, 0
        while isinstance(child := parent[key], (dict, list)) and child and chance.random() < 0.93:
            parent, key = child, chance.choice(list(child) if isinstance(child, dict) else range(len(child)))
        return parent, key

    for _ in range(count):
        if not root:
            break
        (parent, key), (other, other_key) = place(), place()
        with suppress(LookupError):
            changed = _text(str(parent[key]).encode(errors="replace"), chance).decode(errors="replace")
            borrowed = json.loads(json.dumps(other[other_key]))
            value = chance.choice((_scalar(chance), str(_scalar(chance)), chance.choice(_SHAPES), changed, borrowed))
            if (way := chance.random()) < 0.1:
                del parent[key]
            elif way < 0.2 and isinstance(key, str):
                parent[_text(key.encode(errors="replace"), chance).decode(errors="replace")] = parent.pop(key)
            else:
                parent[key] = value
    return json.dumps(root[0] if root else None).encode()


def _database(content: bytes, chance: Random, count: int) -> bytes:
    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.Error, UnicodeError, IndexError, MemoryError):
        db.deserialize(content)
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in chance.choices(tables, k=count):
            columns = db.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
            (column,) = chance.choice(columns or [("",)])  # the table may have been dropped
            value = chance.choice((_scalar(chance), _scalar(chance), None, b"\xff\0"))
            update = f"UPDATE [{table}] SET [{column}] ="
            some = f"WHERE rowid % {(step := chance.choice((1, 2, 7)))} = {chance.randrange(step)}"
            statements = [
                *[f"{update} :value {some}"] * 4,
                f"{update} CAST(:value AS TEXT) {some}",
                f"{update} [{column}] + {chance.choice((-1, 1))} {some}",
                f"DELETE FROM [{table}] {some}",
                f"INSERT INTO [{table}] SELECT * FROM [{table}] {some} LIMIT 9",
                f"ALTER TABLE [{table}] DROP COLUMN [{column}]",
                f"DROP TABLE [{table}]",
            ]
            with suppress(sqlite3.Error, OverflowError, UnicodeError), db:
                db.execute(chance.choice(statements), {"value": value})
        return db.serialize()
    return content
