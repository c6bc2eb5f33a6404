"""Narrow views of a card's tables."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, ints, mask
from profetl.intake.cards import Card

NO_TIME = np.iinfo(np.int64).min
TextTest = Callable[[pa.Array], pa.Array]


class Spans(NamedTuple):
    """Timed rows, in the order of `Card.read`. A row with no start has `NO_TIME` at both ends."""

    id: Ints
    start: Ints
    end: Ints

    @property
    def timed(self) -> Mask:
        return np.asarray(self.start != NO_TIME)

    def where(self, chosen: Mask | Ints) -> "Spans":
        return Spans(self.id[chosen], self.start[chosen], self.end[chosen])


def spans(card: Card, table: str) -> Spans:
    rows = card.read(table, ["id", "start_ns", "dur_ns"])
    start = ints(rows["start_ns"], NO_TIME)
    return Spans(ints(rows["id"]), start, start + np.where(start == NO_TIME, 0, ints(rows["dur_ns"], 0)))


def joined(parts: Iterable[Spans]) -> Spans:
    return Spans(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def integers(card: Card, table: str, column: str) -> Ints:
    return ints(card.read(table, [column])[column])


def matching(card: Card, table: str, column: str, test: TextTest) -> Mask:
    """Which rows' text passes the test."""
    found = [np.zeros(0, np.bool_)]
    for batch in card.batches(table, [column]):
        texts = pc.dictionary_encode(batch[column])
        found.append(mask(test(texts.dictionary).take(texts.indices)))
    return np.concatenate(found)


def texts_where(card: Card, table: str, column: str, chosen: Mask) -> list[str]:
    texts, at = [], 0
    for batch in card.batches(table, [column]):
        texts += batch[column].filter(chosen[at : at + len(batch)]).to_pylist()
        at += len(batch)
    return texts


def one_of(*texts: str) -> TextTest:
    return lambda column: pc.is_in(column, pa.array(texts))


def like(pattern: str) -> TextTest:
    return lambda column: pc.match_substring_regex(column, pattern)
