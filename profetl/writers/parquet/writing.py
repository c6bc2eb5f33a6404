"""Plan and write a selection's Parquet files and manifest."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa

from profetl import schema
from profetl.dataset.packing import new_name
from profetl.dataset.parquet import write_file
from profetl.dataset.read_result import ACROSS_CARDS
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.dataset.sql import Session
from profetl.diagnostics import Diagnostic
from profetl.storage.location import Location
from profetl.writers import Options, WriteTask


def plan(store: Store, options: Options) -> list[WriteTask]:
    return [partial(_write, options.selection)]


def _write(selection: Selection, store: Store, folder: Path, scratch: Path) -> list[Diagnostic]:
    with Session(store, selection, str(scratch)) as session:
        kept = {row["card"] for row in session.rows("SELECT card FROM cards")}

        def batches(table: str, card: int | None) -> Iterator[pa.RecordBatch]:
            where = "" if card is None else f" WHERE card = {card}"
            for batch in session.batches(f"SELECT * FROM {table}{where}"):
                yield batch.cast(schema.table(table).arrow)

        tables = {}
        for table in schema.TABLES:
            cards = (
                [None] if table in ACROSS_CARDS else [c["card"] for c in store.cards if store.rows(table, c["card"])]
            )
            path = new_name(table, 0)
            tables[table] = [write_file(folder / path, path, table, ((card, batches(table, card)) for card in cards))]
    source = store.manifest
    msgspec.structs.replace(
        source,
        cards=[card for card in source.cards if card.card in kept],
        tables=tables,
        summaries=None,
        fingerprint=None,
        outputs=[],
        output_diagnostics=[],
        stamps={},
    ).save(Location.of(folder))
    return []
