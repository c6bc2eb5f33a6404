"""Turn parts and unchanged published files into a new dataset, which one write of the manifest brings into force."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from profetl import __version__, schema
from profetl.dataset import packing
from profetl.dataset.manifest import CardEntry, DataFile, Manifest, Segment
from profetl.dataset.packing import CardSegment, Source
from profetl.dataset.read_result import ACROSS_CARDS, ReadResult
from profetl.dataset.reader import Store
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
    """Add the new files. The caller saves the manifest; until then, the previous dataset stands.

    A large one of `across_cards` may be an iterator over runs of its rows, in the order of the cards.
    """
    # How a card was read is in its result, or for one that stays, in its old entry.
    reads: dict[int, CardEntry | ReadResult] = {card.card: card for card in previous.cards} if previous else {}
    reads |= {card: result for result in read_results if not result.is_published for card in result.cards}
    cards = [
        CardEntry(
            **row | {"offset_ns": row["offset_ns"] or 0},
            input_files=reads[row["card"]].input_files,
            was_disturbed=reads[row["card"]].was_disturbed,
        )
        for row in across_cards["cards"].select(["card", "name", "rank", "capture", "status", "offset_ns"]).to_pylist()
    ]
    files: dict[str, list[DataFile]] = {table: [] for table in schema.TABLES}
    pieces = _pieces(
        read_results, Store(output, previous) if previous else None, {card.card: card.offset_ns for card in cards}
    )
    runs = [
        (table, packing.new_name(table, number), run)
        for table, by_card in pieces.items()
        for number, run in enumerate(packing.plan([by_card[c.card] for c in cards if c.card in by_card]))
    ]
    # The largest go first, so that the workers finish together.
    order = sorted(range(len(runs)), key=lambda at: -sum(piece.segment.bytes for piece in runs[at][2]))
    tasks = [partial(packing.pack, output, *runs[at], scratch) for at in order]
    to_rewrite = sum(piece.segment.bytes for *_, run in runs if not packing.ready_file(run) for piece in run)
    for position, file in sorted(runner.run(tasks, to_rewrite), key=lambda result: order[result[0]]):
        if isinstance(file, Died):
            raise ProfetlError(f"a table could not be published: {file.cause}. Run again with fewer --workers.")
        files[runs[order[position]][0]].append(file)

    def publish_small(table: str) -> None:
        rows = across_cards.get(table, schema.table(table).arrow.empty_table())
        runs = (_aligned(run, table, cards) for run in ([rows] if isinstance(rows, pa.Table) else rows))
        files[table].append(packing.publish_runs(output, table, runs, scratch))

    at_once(publish_small, [table for table in files if not files[table]])
    return Manifest(profetl_version=__version__, settings=settings, cards=cards, tables=files)


def _pieces(
    read_results: Sequence[ReadResult], previous: Store | None, offsets: Mapping[int, int]
) -> dict[str, dict[int, CardSegment]]:
    """Where each card's rows are, by table: in its new parts, else where they were published before."""
    pieces: dict[str, dict[int, CardSegment]] = defaultdict(dict)
    for result in read_results:
        for stored in result.parts:
            (segment,) = stored.file.segments
            pieces[stored.table][segment.card] = _piece(stored.table, stored, segment, offsets[segment.card])
        for part in result.inline_parts:
            segment = Segment(part.card, 0, 1, part.rows, len(part.data))
            pieces[part.table][part.card] = _piece(part.table, part.data, segment, offsets[part.card])
    if previous:
        unchanged = {card for result in read_results if result.is_published for card in result.cards}
        applied = {card.card: card.offset_ns for card in previous.manifest.cards}
        has_kept_cards = any(result.is_published and not result.is_final for result in read_results)
        for table in (table for table in schema.TABLES if table not in ACROSS_CARDS):
            for file in previous.manifest.files(table):
                segments = [segment for segment in file.segments if segment.card in unchanged]
                # All files of a table must have the same columns, and only a kept card can be an older profetl's.
                is_older = bool(segments) and has_kept_cards and previous.lacks_columns(table, file)
                for segment in segments:
                    piece = _piece(table, file, segment, offsets[segment.card] - applied[segment.card])
                    pieces[table][segment.card] = replace(piece, lacks_columns=is_older)
    return pieces


def _piece(table: str, source: Source, segment: Segment, shift_ns: int) -> CardSegment:
    return CardSegment(source, segment, shift_ns if schema.table(table).instants else 0)


def _aligned(rows: pa.Table, table: str, cards: Sequence[CardEntry]) -> pa.Table:
    rows = rows.select(schema.table(table).arrow.names).cast(schema.table(table).arrow)
    if not len(rows) or "card" not in rows.column_names:
        return rows
    positions = pc.index_in(rows["card"], pa.array([card.card for card in cards], pa.int64()))
    rows = packing.shift(rows, table, pa.array([card.offset_ns for card in cards], pa.int64()).take(positions))
    return rows.take(pc.sort_indices(positions))
