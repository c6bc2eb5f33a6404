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
    """An execution takes milliseconds, so each one tries several changes."""
    count = chance.choice((1, 2, 4, 8, 16, 32))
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


def _bytes(content: bytes, chance: Random) -> bytes:
    if chance.random() < 0.15:  # drop, repeat or cut at a likely record
        size = chance.choice((8, 32, 40, 64, 256, 512))
        at = chance.randrange(0, len(content) + 1, size)
        record, rest = content[at : at + size], content[at + size :]
        return content[:at] + chance.choice((rest, record * 2 + rest, rest + record, b"", bytes(len(record)) + rest))
    size = chance.choice((1, 2, 4, 8))
    used = [found.start() for found in re.finditer(rb"[^\0]", content)] or [0]  # most of a record is padding
    at = max(chance.choice(used) + chance.choice((0, 0, 0, -size, size)), 0)
    at -= at % size if chance.random() < 0.8 else 0
    value = int.from_bytes(content[at : at + size], "little")
    value = chance.choice(
        (chance.choice(_INTEGERS), value + chance.randint(-4, 4), value ^ 1 << chance.randrange(8 * size))
    )
    return content[:at] + (value % 256**size).to_bytes(size, "little") + content[at + size :]


def _text(content: bytes, chance: Random) -> bytes:
    pattern = chance.choice((rb"\d+", rb"[\w.+-]+", rb"[^,\n]+", rb".*\n"))
    if not (tokens := list(re.finditer(pattern, content))):
        return content
    token, other = chance.choice(tokens), chance.choice(tokens)
    odd = str(_scalar(chance)).encode(errors="surrogatepass")
    new = chance.choice((odd, odd, odd, b"", other[0], token[0] * 2, token[0] + odd))
    if chance.random() < 0.1 and len(new) < 100:
        return content.replace(token[0], new)
    return content[: token.start()] + new + content[token.end() :]


def _document(document: Any, chance: Random, count: int) -> bytes:
    places, pending = [], [root := [document]]
    while pending:
        parent = pending.pop()
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        places += [(parent, key) for key in keys]
        pending += [parent[key] for key in keys if isinstance(parent[key], (dict, list))]
    for parent, key in chance.choices(places, k=count):
        other, other_key = chance.choice(places)
        with suppress(LookupError):  # it was deleted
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
        columns = db.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        ).fetchall()
        for table, column in chance.choices(columns, k=count):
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
