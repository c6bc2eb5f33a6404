"""The tables, as `schemas/` defines them."""

import json
import tomllib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from profetl.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).parent
FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent / "schemas"
TABLES = tuple(sorted(path.stem for path in FOLDER.glob("[a-z]*.toml")))

_SHARED = tomllib.loads((FOLDER / "_shared.toml").read_text(encoding="utf-8"))
VERSION: int = _SHARED["version"]

# An id is its table's `id_space` above this many bits of row number, so it names its table and stays below 2^53.
ID_BITS = 40

_ARROW_TYPES = {
    "int": pa.int64(),
    "instant": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "text": pa.string(),
    "json": pa.string(),
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    meaning: str
    unit: str | None = None


@dataclass(frozen=True)
class Table:
    name: str
    row: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    indexes: tuple[tuple[str, ...], ...]
    id_space: int | None
    describes: str | None
    selection: dict[str, Any]  # what `dataset/selection_rules.py` cannot tell from the columns

    @cached_property
    def arrow(self) -> pa.Schema:
        fields = pa.schema([(column.name, _ARROW_TYPES[column.type]) for column in self.columns])
        return fields.with_metadata(pandas_metadata(fields))

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """By column. Quicker to ask than `arrow`."""
        return {column.name: _ARROW_TYPES[column.type] for column in self.columns}

    @cached_property
    def instants(self) -> tuple[str, ...]:
        """The columns that a card's offset moves."""
        return tuple(column.name for column in self.columns if column.type == "instant")


def pandas_metadata(fields: pa.Schema) -> dict[str, str]:
    """Without this, one null makes pandas read a column of nanoseconds as floats."""
    nullable = {pa.int64(): ("int64", "Int64"), pa.bool_(): ("bool", "boolean")}
    columns = [
        {"name": f.name, "field_name": f.name, "pandas_type": types[0], "numpy_type": types[1], "metadata": None}
        for f in fields
        if (types := nullable.get(f.type))
    ]
    return {"pandas": json.dumps({"index_columns": [], "column_indexes": [], "columns": columns})}


@cache
def table(name: str) -> Table:
    if name not in TABLES:
        hint = did_you_mean(name, TABLES, "`profetl schema` lists the tables.")
        raise UsageError(f"there is no table {name!r}. {hint}")
    spec = tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    shared = {group: _SHARED["columns"][group] for group in spec["include"]}
    last = shared.pop("extra", {})
    columns: dict[str, Any] = {}
    for group in (*shared.values(), spec["columns"], last):
        columns |= group
    return Table(
        name=name,
        row=spec["row"],
        columns=tuple(Column(column, **facts) for column, facts in columns.items()),
        key=tuple(spec.get("key", ("card", "id") if "id" in columns else ())),
        indexes=tuple(tuple(index) for index in spec.get("indexes", ())),
        id_space=spec.get("id_space"),
        describes=spec.get("describes"),
        selection=spec.get("selection", {}),
    )


def timed_tables() -> dict[int, str]:
    """The tables that own ids, by `id >> ID_BITS`."""
    return {space: name for name in TABLES if (space := table(name).id_space)}
