"""A dataset written straight from rows, for tests of what reads one."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from profetl import __version__, schema
from profetl.dataset.manifest import CardEntry, Manifest
from profetl.dataset.parquet import write_file
from profetl.dataset.read_result import ACROSS_CARDS
from profetl.dataset.reader import Store
from profetl.storage.location import Location

T0 = 1_760_000_000_000_000_001  # odd and above 2^53, so that a float cannot hold it


def row_id(table, number):
    spec = schema.table(table)
    return (schema.table(spec.describes or table).id_space << schema.ID_BITS) + number


def dataset(folder, cards=({},), **tables):
    """A `Store`. Each table is a list of dicts or an Arrow table.

    Cards are numbered from 1 and ranked from 0. A dict row is on card 1 and is numbered in order, unless it says so.
    """
    defaults = {"capture": "run", "status": "ok", "offset_ns": 0, "clock": "unix", "form": "db"}
    cards = [
        defaults | {"card": at + 1, "host_card": at + 1, "rank": at, "device": at % 8, "name": f"rank{at}"} | card
        for at, card in enumerate(cards)
    ]
    ranks = {card["card"]: card["rank"] for card in cards}
    names = dict.fromkeys(card["capture"] for card in cards)
    tables = {"cards": cards, "captures": [{"capture": name, "start_ns": T0} for name in names]} | tables
    files = {}
    for name in schema.TABLES:
        rows = _arrow(name, tables.get(name, []), ranks)
        by_card = [(None, rows.to_batches())]
        if name not in ACROSS_CARDS and len(rows):
            rows = rows.sort_by("card")
            ends = pc.run_end_encode(rows["card"].combine_chunks())
            edges = [0, *ends.run_ends.to_pylist()]
            by_card = [
                (card, rows.slice(start, end - start).to_batches())
                for card, start, end in zip(ends.values.to_pylist(), edges, edges[1:], strict=False)
            ]
        path = f"parquet/{name}/part-0.parquet"
        files[name] = [write_file(folder / path, path, name, by_card)]
    entries = [CardEntry(**{key: card[key] for key in CardEntry.__struct_fields__ if key in card}) for card in cards]
    Manifest(profetl_version=__version__, settings={}, cards=entries, tables=files).save(Location.of(folder))
    return Store(Location.of(folder))


def _arrow(name, rows, ranks):
    arrow = schema.table(name).arrow
    if isinstance(rows, pa.Table):
        columns = [rows[f.name] if f.name in rows.column_names else pa.nulls(len(rows), f.type) for f in arrow]
        return pa.table(columns, names=arrow.names).cast(arrow)
    filled = []
    for number, row in enumerate(rows):
        assert set(row) <= set(arrow.names), f"{name} has no {set(row) - set(arrow.names)}"
        row = {"card": 1, "id": row_id(name, number) if "id" in arrow.names else None} | row
        row = {key: json.dumps(value) if isinstance(value, (dict, list)) else value for key, value in row.items()}
        filled.append({"rank": ranks.get(row["card"])} | row)
    return pa.Table.from_pylist(filled, arrow)
