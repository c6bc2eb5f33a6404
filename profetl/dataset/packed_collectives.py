"""What the stage across cards needs of the collectives. A cluster has millions, so they are held compressed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources, schema
from profetl.columns.arrays import ints
from profetl.columns.keys import firsts
from profetl.columns.segments import edges_by_size
from profetl.columns.spill import coalesce_batches

COLUMNS = (
    "card",
    "id",
    "start_ns",
    "dur_ns",
    "step",
    "seq",
    "element_count",
    "is_p2p",
    "comm_group",
    "op_type",
    "name",
)
_ARROW = pa.schema(map(schema.table("collectives").arrow.field, COLUMNS))

Block: TypeAlias = tuple[int, int, bytes]  # its rows, its size when it is unpacked, and a compressed record batch


def pack(batches: Iterable[pa.RecordBatch]) -> list[Block]:
    """The rows of one card."""
    blocks = []
    for batch in coalesce_batches(batch.select(COLUMNS) for batch in batches):
        rows = batch
        if not (batch["comm_group"].null_count or batch["op_type"].null_count):  # a name only stands in for these
            rows = batch.set_column(COLUMNS.index("name"), "name", pa.nulls(len(batch), pa.string()))
        data = rows.serialize()
        blocks.append((len(rows), len(data), pa.compress(data, "zstd", asbytes=True)))
    return blocks


def pack_by_card(rows: pa.Table) -> dict[int, list[Block]]:
    rows = rows.select(COLUMNS).cast(_ARROW)
    rows = rows.take(pc.sort_indices(pc.index_in(rows["card"], rows["card"].unique())))
    card = ints(rows["card"])
    bounds = [*np.flatnonzero(firsts(card)).tolist(), len(card)]
    return {int(card[first]): pack(rows[first:end].to_batches()) for first, end in pairwise(bounds)}


class PackedCollectives:
    def __init__(self, by_card: Mapping[int, Sequence[Block]]) -> None:
        self._by_card = by_card
        self.rows = {card: sum(block[0] for block in blocks) for card, blocks in by_card.items() if blocks}
        """By card, for those that have any."""

    def runs(self, cards: Iterable[int]) -> Iterator[pa.Table]:
        """The rows of these cards, a few whole cards at a time."""
        cards = [card for card in cards if card in self.rows]
        bounds = edges_by_size(np.array([self.rows[card] for card in cards], np.int64), resources.current().batch_rows)
        for first, end in pairwise(bounds.tolist()):
            batches = [
                pa.ipc.read_record_batch(pa.decompress(data, size, "zstd"), _ARROW)
                for card in cards[first:end]
                for _, size, data in self._by_card[card]
            ]
            yield pa.Table.from_batches(batches, _ARROW).combine_chunks()
