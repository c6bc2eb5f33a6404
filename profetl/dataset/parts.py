"""Write the cards of one process as parts: one for each card and table, in recorded time."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources, schema
from profetl.columns.arrays import ints
from profetl.columns.threads import thread_pool
from profetl.dataset import inline, read_result
from profetl.dataset.inline import InlinePart
from profetl.dataset.manifest import DataFile
from profetl.dataset.parquet import write_file
from profetl.dataset.process_tables import CardTables, ProcessTables, card_id
from profetl.dataset.read_result import ReadResult
from profetl.diagnostics import valid_text
from profetl.inputs.process import UNKNOWN, Process


def write_parts(
    process: Process, cards: ProcessTables, fingerprint: str, folder: Path, listed_under: str, inline_bytes: int = 0
) -> ReadResult:
    """The smallest parts stay in the result, up to `inline_bytes` in all.

    The others become Parquet files in the local `folder`, which the result names as if they lay in `listed_under`.
    """
    rows = _card_rows(process, cards)
    _resolve_flows({row["card"]: card for card, row in rows.items()})

    def with_card_and_rank(
        card: CardTables, table: str, coded: Collection[str] = (), columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        for batch in card.spools[table].batches(columns, coded):
            for at, name in enumerate(("card", "rank")):
                batch = batch.set_column(at, name, pa.repeat(pa.scalar(rows[card].get(name), pa.int64()), len(batch)))
            yield batch

    def write(card: CardTables, table: str) -> tuple[str, DataFile]:
        number = rows[card]["card"]
        name = f"{table}-{number}.part"
        coded = card.spools[table].coded_columns()
        batches = [(number, with_card_and_rank(card, table, coded))]
        return table, write_file(folder / name, f"{listed_under}/{name}", table, batches, coded, card.rows(table))

    def encoded(card: CardTables, table: str) -> bytes | None:
        spool = card.spools[table]
        columns = ["card", "rank", *sorted(spool.filled_columns() - {"card", "rank"})]
        return inline.encode(with_card_and_rank(card, table, spool.coded_columns(), columns))

    def cells(part: tuple[CardTables, str]) -> int:
        card, table = part
        return card.rows(table) * len(schema.table(table).columns)

    filled = [(card, table) for card in rows for table in schema.TABLES if card.rows(table)]
    inline_parts, to_write = [], []
    for card, table in sorted((part for part in filled if part[1] not in read_result.ACROSS_CARDS), key=cells):
        data = encoded(card, table) if inline_bytes and card.rows(table) <= inline.MOST_ROWS else None
        if data and len(data) <= inline_bytes:
            inline_bytes -= len(data)
            inline_parts.append(InlinePart(table, rows[card]["card"], card.rows(table), data))
        else:
            to_write.append((card, table))
    with thread_pool(resources.current().threads) as pool:
        # The largest go first, so that the threads finish together.
        parts = list(pool.map(lambda part: write(*part), reversed(to_write)))
    tables = {"cards": read_result.pack(pa.Table.from_pylist(list(rows.values()), schema.table("cards").arrow))}
    for card, table in filled:
        if table in read_result.SUMMARISED:
            packed = read_result.pack(pa.Table.from_batches(with_card_and_rank(card, table)))
            tables[table] = tables.get(table, b"") + packed
    host = rows[cards.host]["card"]
    findings = [msgspec.structs.replace(finding, card=host) for finding in cards.diagnostics]
    known = sum(file.kind != UNKNOWN for file in process.files)
    ids = [row["card"] for row in rows.values()]
    return ReadResult(fingerprint, ids, tables, findings, parts, input_files=known, inline_parts=inline_parts)


def _card_rows(process: Process, cards: ProcessTables) -> dict[CardTables, dict[str, Any]]:
    names = {card: cards.name_of(card, process.name) for card in cards.devices}
    damaged = any(finding.severity == "error" for finding in cards.diagnostics)
    as_json = [column.name for column in schema.table("cards").columns if column.type == "json"]
    rows = {}
    for card, name in names.items():
        start, end = _span(card)
        row: dict[str, Any] = {"clock": None if start is None else "unix"}
        row |= {"status": "partial" if damaged else "ok", "start_ns": start, "end_ns": end}
        row |= cards.info_of(card).known()
        row |= {
            "card": card_id(name),
            "name": name,
            "host_card": card_id(names[cards.host]),
            "source": valid_text(process.source),
        }
        row |= {key: msgspec.json.encode(row[key]).decode() for key in as_json if isinstance(row.get(key), dict)}
        rows[card] = row
    return rows


def _span(card: CardTables) -> tuple[int | None, int | None]:
    starts, ends = [], []
    for table in filter(card.rows, schema.timed_tables().values()):
        for batch in card.batches(table, ["start_ns", "dur_ns"]):
            if (start := pc.min(batch["start_ns"]).as_py()) is not None:
                starts.append(start)
                ends.append(pc.max(pc.add(batch["start_ns"], batch["dur_ns"].fill_null(0))).as_py())
    return min(starts, default=None), max(ends, default=None)


def _resolve_flows(cards: dict[int, CardTables]) -> None:
    """Set `flows.to_card`. Ids are unique within a process, so the target's id says which card holds it."""
    for number, card in cards.items():
        if not card.rows("flows"):
            continue
        owners = np.full(card.rows("flows"), number, np.int64)
        for other_number, other in cards.items():
            if other is not card:
                targets = ints(card.read("flows", ["to_id"])["to_id"])
                for table in filter(other.rows, schema.timed_tables().values()):
                    owners[np.isin(targets, ints(other.read(table, ["id"])["id"]))] = other_number
        card.fill("flows", to_card=owners)
