"""The `repeats` table: the passes and layers that the order of a card's kernels shows, where nothing marks them."""

import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import NO_TIME, Ints, Mask, ints
from profetl.columns.hashing import row_hash
from profetl.dataset import views
from profetl.dataset.process_tables import CardTables
from profetl.derive.repeats.attention import ATTENTION
from profetl.derive.repeats.passes import Structure, find_structure
from profetl.derive.repeats.sequence import Ranges, Sequence
from profetl.derive.rows import integers


def derive_repeats(card: CardTables) -> None:
    start = integers(card, "kernels", "start_ns", missing=NO_TIME)
    order = np.argsort(start, kind="stable")[np.count_nonzero(start == NO_TIME) :]
    if not len(order):
        return
    start, dur = start[order], integers(card, "kernels", "dur_ns", missing=0)[order]
    reach = np.maximum.accumulate(start + dur)
    pauses = np.append(0, np.maximum(start[1:] - reach[:-1], 0))
    pauses[0] = pauses.max()  # the window's start is as likely to begin a pass as any pause
    types, texts = _types(card)
    types, is_attention = types[order], np.array([bool(ATTENTION.search(text)) for text in texts])
    passes, is_partial, layers = _structure(types, integers(card, "kernels", "stream")[order], pauses, is_attention)
    if not len(passes.start):
        return

    owner = np.searchsorted(passes.start, layers.start, "right") - 1
    kernel_ns = np.append(0, np.cumsum(dur))
    numbers = np.arange(len(passes.start))
    for kind, ranges, number, pass_number in (
        ("pass", passes, numbers, numbers),
        ("layer", layers, np.arange(len(owner)) - np.searchsorted(owner, owner), owner),
    ):
        columns = {"kind": kind, "number": number, "pass_number": pass_number, "is_partial": is_partial[pass_number]}
        columns |= {"start_ns": start[ranges.start], "dur_ns": reach[ranges.stop - 1] - start[ranges.start]}
        columns |= {"kernel_count": ranges.length, "kernel_ns": kernel_ns[ranges.stop] - kernel_ns[ranges.start]}
        card.append("repeats", columns | {"pattern": _patterns(types, ranges)})


def _patterns(types: Ints, ranges: Ranges) -> Ints:
    """Numbers the ranges by their sets of types, in the order of first appearance."""
    edges, words = np.column_stack(ranges).ravel(), []
    folded = np.append(types.astype(np.uint8), np.uint8(0))  # a set is 256 bits, which further types share
    for word in range(int(folded.max()) // 64 + 1):
        bits = np.left_shift(folded >> 6 == word, folded & 63, dtype=np.int64)
        words.append(np.bitwise_or.reduceat(bits, edges)[::2])
    return ints(pc.dictionary_encode(pa.array(row_hash(*words))).indices)


def _structure(types: Ints, streams: Ints, pauses: Ints, is_attention: Mask) -> Structure:
    """Of all streams together, as a graph that spreads its layers over streams needs it.

    Streams that run side by side interleave differently each time, so the busiest alone may show more.
    """
    together = find_structure(Sequence(types), pauses, np.flatnonzero(is_attention[types]))
    if streams.min() == streams.max():
        return together
    counted = pc.value_counts(pa.array(streams))
    rows = np.flatnonzero(streams == counted.field("values")[np.argmax(counted.field("counts"))].as_py())
    pauses = np.maximum.reduceat(pauses[: rows[-1] + 1], np.append(0, rows[:-1] + 1))
    alone = find_structure(Sequence(types[rows]), pauses, np.flatnonzero(is_attention[types[rows]]))
    if _explained(alone) <= _explained(together):
        return together
    return Structure(_among(alone.passes, rows), alone.is_partial, _among(alone.layers, rows))


def _explained(structure: Structure) -> int:
    """The kernels that are in layers, and those in passes that are as long as the one before."""
    lengths = structure.passes.length
    return int(structure.layers.length.sum() + lengths[1:][lengths[1:] == lengths[:-1]].sum() + len(lengths))


def _among(ranges: Ranges, rows: Ints) -> Ranges:
    """Ranges of some rows, as ranges of all. The other rows between two neighbours go to the earlier."""
    is_followed = np.isin(ranges.stop, ranges.start)
    return Ranges(rows[ranges.start], rows[ranges.stop - 1 + is_followed] + ~is_followed)


def _types(card: CardTables) -> tuple[Ints, list[str]]:
    """Each kernel's type as a number, and the types. A graph gives the kernels of each layer names of their own."""
    types, recorded = _coded(card, "op_type")
    if (types < 0).any():
        names, texts = _coded(card, "name")
        numbers = {text: number for number, text in enumerate(recorded)}
        spelt = [numbers.setdefault(text, len(numbers)) for text in _spelt_types(texts)]
        types = np.where(types < 0, np.array([*spelt, len(numbers)])[names], types)
        recorded = list(numbers)
    return types.astype(np.min_scalar_type(types.max())), [*recorded, "unnamed"]


def _coded(card: CardTables, column: str) -> tuple[Ints, list[str]]:
    """Each kernel's text as a number, or -1, and the texts."""
    numbers: dict[str | None, int] = {None: -1}
    codes = []
    for rows, stored in card.pieces("kernels", column):
        if stored is None:
            codes.append(np.full(rows, -1, np.int32))
            continue
        encoded = pc.dictionary_encode(stored)
        indices = ints(encoded.indices)
        used = np.flatnonzero(np.bincount(indices + 1)[1:])
        known = np.full(len(encoded.dictionary) + 1, -1, np.int32)
        known[used] = [numbers.setdefault(text, len(numbers) - 1) for text in encoded.dictionary.take(used).to_pylist()]
        codes.append(known[indices])
    return np.concatenate(codes), [text for text in numbers if text is not None]


def _spelt_types(names: list[str]) -> list[str]:
    """The view is the one definition of the type in a name. SQLite runs it without DuckDB's time to load."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE kernels (name, op_type)")
        database.executemany("INSERT INTO kernels (name) VALUES (?)", zip(names))
        types = dict(database.execute(views.view("kernel_types").sql))
    return [types[name] for name in names]
