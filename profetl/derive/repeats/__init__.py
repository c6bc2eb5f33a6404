"""The `repeats` table: the passes and layers that the order of a card's kernels shows, where nothing marks them."""

import sqlite3
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import NO_TIME, Ints, Mask, Positions, ints
from profetl.columns.hashing import row_hash
from profetl.columns.joins import gather
from profetl.columns.keys import order_by
from profetl.dataset import views
from profetl.dataset.card_columns import integers
from profetl.dataset.process_tables import CardTables
from profetl.derive.repeats.attention import ATTENTION
from profetl.derive.repeats.passes import Structure, find_structure
from profetl.derive.repeats.sequence import Ranges, Sequence

_LONGEST_PAUSE_NS = 2**30  # so that twice a pause fits 32 bits


def derive_repeats(card: CardTables) -> None:
    if not card.rows("kernels"):
        return
    types, texts = _types(card)
    if types.min() == types.max() or not len(order := _in_time_order(card)):
        return
    # The search holds a few bytes for each kernel, and the times are read again after it.
    types, is_attention = types[order], np.array([bool(ATTENTION.search(text)) for text in texts])
    passes, is_partial, layers = _structure(types, _on_busiest_stream(card)[order], _pauses(card, order), is_attention)
    if not len(passes.start):
        return

    start, reach, kernel_ns = _times(card, order)
    np.cumsum(kernel_ns, out=kernel_ns)
    owner = np.searchsorted(passes.start, layers.start, "right") - 1
    numbers = np.arange(len(passes.start))
    for kind, ranges, number, pass_number in (
        ("pass", passes, numbers, numbers),
        ("layer", layers, np.arange(len(owner)) - np.searchsorted(owner, owner), owner),
    ):
        before = gather(kernel_ns, ranges.start - 1, 0)
        columns = {"kind": kind, "number": number, "pass_number": pass_number, "is_partial": is_partial[pass_number]}
        columns |= {"start_ns": start[ranges.start], "dur_ns": reach[ranges.stop - 1] - start[ranges.start]}
        columns |= {"kernel_count": ranges.length, "kernel_ns": kernel_ns[ranges.stop - 1] - before}
        card.append("repeats", columns | {"pattern": _patterns(types, ranges)})


def _in_time_order(card: CardTables) -> Positions:
    """The kernels that have a start."""
    start = integers(card, "kernels", "start_ns", missing=NO_TIME)
    return order_by(start)[np.count_nonzero(start == NO_TIME) :]


def _times(card: CardTables, order: Positions) -> tuple[Ints, Ints, Ints]:
    """Each kernel's start, the latest end so far, and its duration."""
    start, dur = (integers(card, "kernels", column, missing=0)[order] for column in ("start_ns", "dur_ns"))
    reach = start + dur
    return start, np.maximum.accumulate(reach, out=reach), dur


def _pauses(card: CardTables, order: Positions) -> NDArray[Any]:
    pauses, reach, _ = _times(card, order)
    pauses[1:] -= reach[:-1]
    pauses[0] = pauses[1:].max(initial=0)  # the window's start is as likely to begin a pass as any pause
    return pauses.clip(0, _LONGEST_PAUSE_NS - 1, out=pauses).astype(np.int32)


def _on_busiest_stream(card: CardTables) -> Mask:
    streams = integers(card, "kernels", "stream")
    counted = pc.value_counts(pa.array(streams))
    return np.asarray(streams == counted.field("values")[np.argmax(counted.field("counts"))].as_py())


def _patterns(types: Ints, ranges: Ranges) -> Ints:
    """Numbers the ranges by their sets of types, in the order of first appearance."""
    edges, words = np.column_stack(ranges).ravel(), []
    folded = np.append(types.astype(np.uint8), np.uint8(0))  # a set is 256 bits, which further types share
    for word in range(int(folded.max()) // 16 + 1):
        bits = np.left_shift(folded >> 4 == word, folded & 15, dtype=np.uint16)
        words.append(np.bitwise_or.reduceat(bits, edges)[::2].astype(np.int64))
    return ints(pc.dictionary_encode(pa.array(row_hash(*words))).indices)


def _structure(types: Ints, is_on_busiest: Mask, pauses: Ints, is_attention: Mask) -> Structure:
    """Of all streams together, as a graph that spreads its layers over streams needs it.

    Streams that run side by side interleave differently each time, so the busiest alone may show more.
    """
    together = find_structure(Sequence(types), pauses, np.flatnonzero(is_attention[types]))
    if is_on_busiest.all() or not is_on_busiest.any():
        return together
    rows = np.flatnonzero(is_on_busiest)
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
