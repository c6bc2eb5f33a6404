"""Write the cards of one process as parts: one for each card and table, in recorded time."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from profetl import resources, schema
from profetl.columns.arrays import ints
from profetl.columns.threads import thread_pool
from profetl.dataset import inline, packed_collectives, read_result
from profetl.dataset.card_columns import timed_pieces
from profetl.dataset.inline import InlinePart
from profetl.dataset.manifest import DataFile
from profetl.dataset.parquet import write_file
from profetl.dataset.process_tables import CardTables, ProcessTables, card_id
from profetl.dataset.read_result import ReadResult, StoredPart
from profetl.diagnostics import valid_text
from profetl.inputs.process import UNKNOWN, Process


def write_parts(
    process: Process, cards: ProcessTables, fingerprint: str, folder: Path, listed_as: str, inline_bytes: int = 0
) -> ReadResult:
    """The smallest parts stay in the result, up to `inline_bytes` in all.

    The others lie one after another in the local file `folder / listed_as`, since each file costs requests to a store.
    """
    rows = _card_rows(process, cards)
    _resolve_flows({row["card"]: card for card, row in rows.items()})

    def with_card_and_rank(
        card: CardTables, table: str, coded: Collection[str] = (), columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        return card.spools[table].batches(columns, coded, {name: rows[card].get(name) for name in ("card", "rank")})

    def write(card: CardTables, table: str) -> tuple[str, DataFile, Path]:
        number, coded = rows[card]["card"], card.spools[table].coded_columns()
        path, batches = folder / f"{table}-{number}.part", [(number, with_card_and_rank(card, table, coded))]
        return table, write_file(path, listed_as, table, batches, coded, card.rows(table)), path

    def encoded(card: CardTables, table: str) -> bytes:
        columns = ["card", "rank", *sorted(card.spools[table].filled_columns() - {"card", "rank"})]
        return inline.encode(with_card_and_rank(card, table, columns=columns))

    def cells(part: tuple[CardTables, str]) -> int:
        card, table = part
        return card.rows(table) * len(schema.table(table).columns)

    filled = [(card, table) for card in rows for table in sorted(card.spools) if card.rows(table)]
    inline_parts, to_write = [], []
    for card, table in sorted((part for part in filled if part[1] not in read_result.ACROSS_CARDS), key=cells):
        data = encoded(card, table) if inline_bytes and inline.is_small(card.spools[table]) else None
        if data and len(data) <= inline_bytes:
            inline_bytes -= len(data)
            inline_parts.append(InlinePart(table, rows[card]["card"], card.rows(table), data))
        else:
            to_write.append((card, table))
    parts = []
    if to_write:
        with thread_pool(resources.current().threads) as pool:
            # The largest go first, so that the threads finish together.
            parts = _joined(pool.map(lambda part: write(*part), reversed(to_write)), folder / listed_as)
    described = pa.array(rows.values(), pa.struct(schema.table("cards").arrow))
    tables = {"cards": read_result.pack([pa.RecordBatch.from_struct_array(described)])}
    collectives = {}
    for card, table in filled:
        if table == "collectives":
            collectives[rows[card]["card"]] = packed_collectives.pack(with_card_and_rank(card, table))
        elif table in read_result.SUMMARISED:
            tables[table] = tables.get(table, b"") + read_result.pack(with_card_and_rank(card, table))
    host = rows[cards.host]["card"]
    findings = [msgspec.structs.replace(finding, card=host) for finding in cards.diagnostics]
    known = sum(file.kind != UNKNOWN for file in process.files)
    ids = [row["card"] for row in rows.values()]
    return ReadResult(
        fingerprint, ids, tables, findings, parts, input_files=known, inline_parts=inline_parts, collectives=collectives
    )


def _joined(written: Iterable[tuple[str, DataFile, Path]], target: Path) -> list[StoredPart]:
    parts = []
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as sink:
        for table, file, path in written:
            parts.append(StoredPart(table, file, sink.tell()))
            with path.open("rb") as source:
                shutil.copyfileobj(source, sink)
            path.unlink()
    return parts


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
        for start, dur in timed_pieces(card, table):
            starts.append(int(start.min()))
            ends.append(int((start + dur).max()))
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
