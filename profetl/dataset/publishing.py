"""Turn parts and unchanged published files into a new dataset, which one write of the manifest brings into force."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from profetl import __version__, schema
from profetl.dataset import packing
from profetl.dataset.manifest import CardEntry, DataFile, Manifest, Segment
from profetl.dataset.packing import CardSegment
from profetl.dataset.read_result import ReadResult
from profetl.errors import ProfetlError
from profetl.runners import Died, Runner
from profetl.storage.location import Location, at_once


def publish(
    output: Location,
    read_results: Sequence[ReadResult],
    across_cards: Mapping[str, pa.Table],
    previous: Manifest | None,
    runner: Runner,
    *,
    settings: dict[str, Any],
    scratch: str | None,
) -> Manifest:
    """Add the new files. The caller saves the manifest; until then, the previous dataset stands."""
    cards = [
        CardEntry(**row | {"offset_ns": row["offset_ns"] or 0})
        for row in across_cards["cards"].select(CardEntry.__struct_fields__).to_pylist()
    ]
    files: dict[str, list[DataFile]] = {table: [] for table in schema.TABLES}
    pieces = _pieces(read_results, previous, {card.card: card.offset_ns for card in cards})
    runs = [
        (table, packing.new_name(table, number), run)
        for table, by_card in pieces.items()
        for number, run in enumerate(packing.plan([by_card[c.card] for c in cards if c.card in by_card]))
    ]
    tasks = [partial(packing.pack, output, *run, scratch) for run in runs]
    to_rewrite = sum(piece.segment.bytes for *_, run in runs if not packing.is_ready(run) for piece in run)
    for position, file in sorted(runner.run(tasks, to_rewrite), key=lambda result: result[0]):
        if isinstance(file, Died):
            raise ProfetlError(f"a table could not be published: {file.cause}. Run again with fewer --workers.")
        files[runs[position][0]].append(file)

    def publish_small(table: str) -> None:
        rows = across_cards.get(table, schema.table(table).arrow.empty_table())
        files[table].append(packing.publish_rows(output, table, _aligned(rows, table, cards), scratch))

    at_once(publish_small, [table for table in files if not files[table]])
    return Manifest(profetl_version=__version__, settings=settings, cards=cards, tables=files)


def _pieces(
    read_results: Sequence[ReadResult], previous: Manifest | None, offsets: Mapping[int, int]
) -> dict[str, dict[int, CardSegment]]:
    """Where each card's rows are, by table: in its new parts, else where they were published before."""
    pieces: dict[str, dict[int, CardSegment]] = defaultdict(dict)
    for result in read_results:
        for table, file in result.parts:
            (segment,) = file.segments
            pieces[table][segment.card] = _piece(table, file, segment, offsets[segment.card])
    if previous:
        unchanged = {card for result in read_results if result.is_published for card in result.cards}
        applied = {card.card: card.offset_ns for card in previous.cards}
        for table, files in previous.tables.items():
            for file in files:
                for segment in file.segments:
                    if (card := segment.card) in unchanged:
                        pieces[table][card] = _piece(table, file, segment, offsets[card] - applied[card])
    return pieces


def _piece(table: str, file: DataFile, segment: Segment, shift_ns: int) -> CardSegment:
    return CardSegment(file, segment, shift_ns if schema.table(table).instants else 0)


def _aligned(rows: pa.Table, table: str, cards: Sequence[CardEntry]) -> pa.Table:
    rows = rows.select(schema.table(table).arrow.names).cast(schema.table(table).arrow)
    if not len(rows) or "card" not in rows.column_names:
        return rows
    positions = pc.index_in(rows["card"], pa.array([card.card for card in cards], pa.int64()))
    rows = packing.shift(rows, table, pa.array([card.offset_ns for card in cards], pa.int64()).take(positions))
    return rows.take(pc.sort_indices(positions))
