"""What a notebook shows of a `Dataset`. It is quick, since it judges nothing."""

from profetl import schema
from profetl.analysis.blocks import Block, Column, Sections, Table, Text
from profetl.analysis.scope import opened
from profetl.analysis.summary import listing, ops
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection

_OP_TYPES = 8
_CARD_COLUMNS = [
    Column("rank", "rank", "id"),
    *(Column(key, key) for key in ("name", "host", "chip", "form", "status")),
    Column("offset_ns", "offset", "ns"),
]


def contents(store: Store) -> Sections:
    with opened(store, Selection(), _OP_TYPES) as scope:
        blocks: list[Block] = listing.show(listing.measure(scope))
        if kernels := ops.measure(scope):
            blocks.append(ops.chart(kernels["top"]))
    filled = [f"{table} ({store.rows(table):,})" for table in schema.TABLES if store.rows(table)]
    return [
        (f"Dataset at {store.location}", blocks),
        ("Cards", [Table(_CARD_COLUMNS, store.cards)]),
        ("Tables with rows", [Text(", ".join(filled))]),
    ]
