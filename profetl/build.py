"""Tells one build of profetl from another, which the version number cannot do for a checkout or an install from git."""

import hashlib
from functools import cache
from pathlib import Path

from profetl import schema

_PACKAGE = Path(__file__).parent
_SUFFIXES = {".py", ".sql", ".css", ".html", ".js"}


@cache
def source_digest() -> str:
    """Changes with any line of the code or of the schema, and is the same wherever they are installed."""
    code = {path.relative_to(_PACKAGE).as_posix(): path for path in _PACKAGE.rglob("*") if path.suffix in _SUFFIXES}
    tables = {path.name: path for path in schema.FOLDER.glob("*.toml")}
    digest = hashlib.sha256()
    for name, path in sorted((code | tables).items()):
        digest.update(name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:24]
