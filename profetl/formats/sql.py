"""Names and texts inside SQL, which DuckDB and SQLite quote alike."""

import os


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def path_text(path: str | os.PathLike[str]) -> str:
    """A path as both engines take it, in UTF-8. Empty if it has no such spelling."""
    try:
        return os.fsencode(path).decode()
    except UnicodeDecodeError:
        return ""
