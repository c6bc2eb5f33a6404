"""Single columns of a card's tables as NumPy arrays.

The tables may have been spilled to disk, so these read a batch at a time and hold only what is asked for. `chosen` is
always a mask over all rows of the table.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_TIME, Ints, Mask, ints, mask
from profetl.columns.joins import lookup
from profetl.dataset.process_tables import CardTables

TextTest = Callable[[pa.Array], pa.Array]

_SHORT_BATCH = 256


class Spans(NamedTuple):
    """Timed rows, in the order of `CardTables.read`. A row with no start has `NO_TIME` at both ends."""

    id: Ints
    start: Ints
    end: Ints

    @property
    def timed(self) -> Mask:
        return np.asarray(self.start != NO_TIME)

    def where(self, chosen: Mask | Ints) -> "Spans":
        return Spans(self.id[chosen], self.start[chosen], self.end[chosen])


def spans(card: CardTables, table: str, chosen: Mask | None = None) -> Spans:
    start = integers(card, table, "start_ns", chosen, NO_TIME)
    if not len(start):
        return Spans(start, start, start)
    end = integers(card, table, "dur_ns", chosen, 0)  # the start is added in place, to save a column's memory
    end[start == NO_TIME] = 0
    end += start
    return Spans(integers(card, table, "id", chosen), start, end)


def joined(parts: Iterable[Spans]) -> Spans:
    return Spans(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def pieces(card: CardTables, table: str, column: str, missing: int = -1) -> Iterator[Ints]:
    """An integer column, a batch at a time."""
    for rows, stored in card.pieces(table, column):
        yield np.full(rows, missing, np.int64) if stored is None else ints(stored, missing)


def timed_pieces(card: CardTables, table: str, chosen: Mask | None = None) -> Iterator[tuple[Ints, Ints]]:
    """The starts and durations of the chosen rows that have a start, a batch at a time. No batch is empty."""
    at = 0
    for start, dur in zip(pieces(card, table, "start_ns", NO_TIME), pieces(card, table, "dur_ns", 0), strict=True):
        kept = start != NO_TIME
        if chosen is not None:
            kept &= chosen[at : at + len(start)]
        at += len(start)
        if not kept.all():
            start, dur = start[kept], dur[kept]
        if len(start):
            yield start, dur


def time_range(card: CardTables, table: str, chosen: Mask | None = None) -> Ints:
    """The first start and the last end of the chosen rows, or nothing."""
    edges = np.array([(start.min(), (start + dur).max()) for start, dur in timed_pieces(card, table, chosen)], np.int64)
    return np.array([edges[:, 0].min(), edges[:, 1].max()]) if len(edges) else edges


def integers(card: CardTables, table: str, column: str, chosen: Mask | None = None, missing: int = -1) -> Ints:
    """An integer column, or the chosen rows of it."""
    values = np.empty(card.rows(table) if chosen is None else np.count_nonzero(chosen), np.int64)
    if not len(values):
        return values
    read = kept = 0
    for piece in pieces(card, table, column, missing):
        part = piece if chosen is None else piece[chosen[read : read + len(piece)]]
        values[kept : kept + len(part)] = part
        read, kept = read + len(piece), kept + len(part)
    return values


def values_at(card: CardTables, table: str, column: str, sorted_ids: Ints, missing: int) -> Ints:
    """An integer column at the rows with these ids. The table can be large, so it is read a batch at a time."""
    values = np.full(len(sorted_ids), missing, np.int64)
    if not len(sorted_ids):
        return values
    for ids, piece in zip(pieces(card, table, "id"), pieces(card, table, column, missing), strict=True):
        in_batch = slice(*np.searchsorted(sorted_ids, [ids.min(), ids.max() + 1]))
        found = lookup(sorted_ids[in_batch], ids)
        values[in_batch] = np.where(found < 0, values[in_batch], piece[found])
    return values


def matching(card: CardTables, table: str, column: str, test: TextTest) -> Mask:
    """Which rows' text passes the test. In all but short batches, each distinct text is tested once."""
    found, at = np.zeros(card.rows(table), np.bool_), 0
    for rows, stored in card.pieces(table, column):
        if isinstance(stored, pa.StringArray) and rows <= _SHORT_BATCH:
            found[at : at + rows] = mask(test(stored))
        elif stored is not None:
            texts = stored if isinstance(stored, pa.DictionaryArray) else stored.dictionary_encode()
            passes = mask(test(texts.dictionary.cast(pa.string())))
            if passes.any():
                found[at : at + rows] = np.append(passes, False)[ints(texts.indices)]  # a null is -1: the last
        at += rows
    return found


def texts_where(card: CardTables, table: str, column: str, chosen: Mask) -> list[str]:
    """The texts of the chosen rows, none of which may be null."""
    texts, at = [], 0
    for rows, stored in card.pieces(table, column):
        if stored is not None and (here := chosen[at : at + rows]).any():
            texts += stored.filter(here).to_pylist()
        at += rows
    return texts


@cache
def one_of(*texts: str) -> TextTest:
    return partial(pc.is_in, options=pc.SetLookupOptions(pa.array(texts)))


def like(pattern: str) -> TextTest:
    return lambda column: pc.match_substring_regex(column, pattern)


def searched(pattern: str) -> TextTest:
    """For a user's pattern, which is in Python's syntax."""
    return lambda column: pa.array([bool(text and re.search(pattern, text)) for text in column.to_pylist()], pa.bool_())
