"""Flows, as ends that hang on slices. A flow is drawn only if both of its slices are.

Slices are written a table at a time, so a flow's two ends are met far apart. That takes three passes:

1. `mark_drawn` is told every slice that the trace holds.
2. `decide` keeps the flows whose two ends were both marked.
3. `ends` gives, for each chunk of slices being written, the ends that hang on it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, combine_chunks, dictionary_array, ints
from profetl.columns.index import KeyIndex
from profetl.columns.joins import lookup
from profetl.columns.keys import order_by, pair
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Window

COLLECTIVE = "collective"
_UNSEEN = np.iinfo(np.int64).min
_NUMBER_BITS = 32  # of a flow's id; the bits above tell processes apart, and keep it below 2^53


class Ends(NamedTuple):
    """The flow ends on the slices of a chunk."""

    row: Ints
    id: Ints
    kind: pa.Array
    is_source: Mask
    is_first: Mask  # in time, and in the file where the times are equal
    source_number: Ints  # the low bits of the id of the slice where the flow starts


class Flows:
    """End `2 * i` is the source of flow `i`, and end `2 * i + 1` its target."""

    def __init__(self, space: int, batches: Iterable[pa.RecordBatch]) -> None:
        self._first_id = space << _NUMBER_BITS | 1
        self._kinds: dict[str, int] = {}
        kinds: list[np.ndarray] = [np.empty(0, np.uint8)]
        sources = [np.empty(0, np.uint32)]
        by_card: dict[int, list[tuple[Ints, np.ndarray]]] = {}
        count = 0
        for batch in batches:
            coded = pc.dictionary_encode(batch["kind"].cast(pa.string()).fill_null("flow"))
            codes = [self._kinds.setdefault(kind, len(self._kinds)) for kind in coded.dictionary.to_pylist()]
            kinds.append(np.array(codes, np.min_scalar_type(len(self._kinds)))[np.asarray(coded.indices)])
            sources.append(ints(batch["from_id"]).astype(np.uint32))
            owners = ints(batch["card"]), ints(pc.coalesce(batch["to_card"], batch["card"]))
            for side, (cards, ids) in enumerate(zip(owners, (batch["from_id"], batch["to_id"]), strict=True)):
                for card in pc.unique(pa.array(cards)).to_pylist():
                    rows = np.flatnonzero(cards == card)
                    by_card.setdefault(card, []).append(
                        (ints(ids)[rows], (2 * (count + rows) + side).astype(np.uint32))
                    )
            count += len(batch)
        self._kind, self._source_number = np.concatenate(kinds), np.concatenate(sources)
        self._ends: dict[int, tuple[KeyIndex, np.ndarray]] = {}  # by card: an index of row ids, and their ends
        while by_card:
            card, found = by_card.popitem()
            row_ids, ends = (np.concatenate(columns) for columns in zip(*found, strict=True))
            found.clear()
            self._ends[card] = KeyIndex(row_ids), ends
        self._start = np.full(2 * count, _UNSEEN, np.int64)
        self._is_drawn = self._is_backward = self._is_tied = np.zeros(count, np.bool_)

    @staticmethod
    def of_cards(store: Store, space: int, cards: Iterable[int]) -> "Flows":
        columns = ("card", "kind", "from_id", "to_card", "to_id")
        return Flows(space, (batch for card in cards for batch in store.batches("flows", columns, card, coded=True)))

    @staticmethod
    def between_collectives(store: Store, cards: Sequence[CardRow]) -> "Flows":
        """From each member of a matched collective to the one that arrived next."""
        captures = list(dict.fromkeys(card["capture"] for card in cards))
        rows = store.read("collective_arrivals", ("card", "collective_id", "match", "arrival_ns")).drop_null()
        position = lookup(ints(rows["card"]), np.array([card["card"] for card in cards], np.int64))
        capture = np.array([captures.index(card["capture"]) for card in cards], np.int64)[position]
        order = np.lexsort((position, ints(rows["arrival_ns"]), ints(rows["match"]), capture))
        order = order[position[order] >= 0]
        match, capture = ints(rows["match"])[order], capture[order]
        same = (match[1:] == match[:-1]) & (capture[1:] == capture[:-1])
        earlier, later = rows.take(order[:-1][same]), rows.take(order[1:][same])
        links = {
            "card": earlier["card"],
            "kind": pa.repeat(COLLECTIVE, len(earlier)),
            "from_id": earlier["collective_id"],
            "to_card": later["card"],
            "to_id": later["collective_id"],
        }
        return Flows(0, [pa.record_batch({name: combine_chunks(column) for name, column in links.items()})])

    def __len__(self) -> int:
        return len(self._kind)

    def mark_drawn(self, card: int, ids: Ints, start: Ints) -> None:
        """Note that these rows are drawn."""
        row, end = self._find(card, ids)
        self._start[end] = start[row]

    def decide(self, part: Window) -> None:
        """Call this once every row is marked. A flow belongs to the part that holds its target."""
        source, target = self._start[0::2], self._start[1::2]
        self._is_drawn = (source != _UNSEEN) & (target != _UNSEEN) & (part[0] <= target) & (target < part[1])
        self._is_backward, self._is_tied = target < source, target == source
        self._start = self._start[:0].copy()

    @property
    def drawn(self) -> int:
        return int(self._is_drawn.sum())

    @property
    def backward(self) -> int:
        """How many end at a slice that starts before their source does."""
        return int((self._is_drawn & self._is_backward & ~self._is_tied).sum())

    def holds(self, card: int, ids: Ints) -> Mask:
        """Which rows have a flow that is drawn."""
        row, end = self._find(card, ids)
        found = np.zeros(len(ids), np.bool_)
        found[row[self._is_drawn[end >> 1]]] = True
        return found

    def ends(self, card: int, ids: Ints) -> Ends:
        """Ask for each chunk in the order of writing."""
        row, end = self._find(card, ids)
        drawn = np.flatnonzero(self._is_drawn[end >> 1])
        drawn = drawn[order_by(pair(row[drawn], end[drawn]))]
        row, flow, is_source = row[drawn], end[drawn] >> 1, end[drawn] % 2 == 0
        if len(tied := np.flatnonzero(self._is_tied[flow])):
            # Of two ends at the same time, the one that is written first counts as the earlier.
            written_first = tied[np.unique(flow[tied], return_index=True)[1]]
            self._is_backward[flow[written_first]] = ~is_source[written_first]
            self._is_tied[flow[written_first]] = False
        kind = dictionary_array(self._kind[flow], list(self._kinds))
        is_first, source_number = is_source != self._is_backward[flow], self._source_number[flow].astype(np.int64)
        return Ends(row, flow + self._first_id, kind, is_source, is_first, source_number)

    def _find(self, card: int, ids: Ints) -> tuple[Ints, Ints]:
        """For each end on these rows, the row's position and the end."""
        if card not in self._ends or not len(ids):
            return ids[:0], ids[:0]
        index, ends = self._ends[card]
        row, found = index.pairs(ids)
        return row, ends[found].astype(np.int64)


def merged(first: Ends, second: Ends) -> Ends:
    """Both sets of ends on one chunk, by row."""
    order = np.argsort(np.concatenate([first.row, second.row]), kind="stable")
    kinds = [ends.kind.cast(pa.string()) for ends in (first, second)]
    columns = {
        name: np.append(getattr(first, name), getattr(second, name))[order] for name in Ends._fields if name != "kind"
    }
    return Ends(kind=pa.concat_arrays(kinds).take(order), **columns)
