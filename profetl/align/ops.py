"""Every card's collectives as columns, sorted into lanes. Throughout `align`, an op is one card's collective."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources
from profetl.ascend.sends import direction_of
from profetl.columns.arrays import Column, Ints, Mask, combine_chunks, ints, mask
from profetl.columns.keys import order_by
from profetl.columns.segments import edges, edges_by_size, spread_out
from profetl.dataset.packed_collectives import PackedCollectives

# How the members of a collective end: together; apart, because one is its root or has more data; or as a pair.
SYMMETRIC, UNEVEN, P2P = range(3)
_SYMMETRIC = re.compile(r"allreduce|allgather(?!v)|reducescatter(?!v)|alltoall(?!v)|barrier")
_KIND = re.compile(rf"{_SYMMETRIC.pattern}|alltoallv|allgatherv|reducescatterv|broadcast|reduce|scatter|gather")

# Two ends count as one moment within a fixed time plus a share of the shorter duration, by style.
_TOLERANCE_NS = np.array([50_000, 100_000, 100_000])
_TOLERANCE_SHARE = np.array([0.02, 1.0, 0.0])
_MAX_SHARE_NS = 1_000_000

_OF_OPS = ("id", "step", "style", "kind", "direction", "elements", "seq", "states_group", "start", "end")
_DIGITS = "\0"  # before a label that is no hash


@dataclass(frozen=True)
class Ops:
    """A lane is one card's ops of one style in one group, in order of their ends. Its rows are adjacent.

    These are all that is held of every op at once. But for the times, each is of the narrowest type that fits it.
    """

    id: Ints
    step: Ints  # -1 if unknown
    style: Ints  # SYMMETRIC, UNEVEN or P2P
    kind: Ints  # equal for equal operations, and for all point-to-point ones
    direction: Ints  # of a point-to-point one, as in `ascend.sends`
    elements: Ints  # -1 if unknown
    seq: Ints  # the number in its name, counted per group; -1 if unknown
    states_group: Ints  # 0 if its group was assumed
    start: Ints
    end: Ints
    group_names: list[str]
    lane_card: Ints  # position in the list of cards
    lane_group: Ints  # position in `group_names`
    lane_edges: Ints  # each lane's first row, and then the number of rows

    @cached_property
    def lane_first(self) -> Ints:
        return self.lane_edges[:-1]

    @cached_property
    def lane_length(self) -> Ints:
        return np.diff(self.lane_edges)

    @cached_property
    def lane_style(self) -> Ints:
        return self.style[self.lane_first].astype(np.int64)

    def rows_of(self, lanes: Ints) -> tuple[Ints, Ints]:
        """The ops of these lanes, and the lane of each."""
        at, position = spread_out(self.lane_length[lanes])
        return self.lane_first[lanes][at] + position, lanes[at]

    def batches(self, lanes: Ints) -> Iterator[slice]:
        """Runs of these lanes that are small enough to work on at once."""
        bounds = edges_by_size(self.lane_length[lanes], resources.current().batch_rows)
        return (slice(first, end) for first, end in pairwise(bounds.tolist()))

    def count_by_lane(self, chosen: Mask) -> Ints:
        lanes = np.arange(len(self.lane_first))
        runs = (self.lane_edges[run.start : run.stop + 1] for run in self.batches(lanes))
        return np.concatenate([np.add.reduceat(chosen[at[0] : at[-1]], at[:-1] - at[0], dtype=np.int64) for at in runs])

    def dur(self, rows: Ints) -> Ints:
        return self.end[rows] - self.start[rows]

    def alike(self, one: Ints, other: Ints) -> Mask:
        """Whether two ops of one style can be the same collective, by what they do."""
        ours, theirs = self.elements[one], self.elements[other]
        # Only the members of a symmetric one must have equally many.
        sizes_fit = (ours == theirs) | (ours < 0) | (theirs < 0) | (self.style[one] != SYMMETRIC)
        same: Mask = (self.kind[one] == self.kind[other]) & sizes_fit
        return same

    def tolerance(self, one: Ints, other: Ints) -> Ints:
        """How far apart the ends of one collective may be on two cards."""
        style = self.style[one]
        share = np.minimum(self.dur(one), self.dur(other)) * _TOLERANCE_SHARE[style]
        allowed: Ints = _TOLERANCE_NS[style] + np.minimum(share, _MAX_SHARE_NS).astype(np.int64)
        return allowed


def read_ops(collectives: PackedCollectives, cards: pa.Array) -> Ops:
    """The collectives that have times. `cards` holds the card ids."""
    labels = pc.unique(pa.chunked_array([_labels(run).unique() for run in collectives.runs(collectives.rows)]))
    groups = _group_names(labels).dictionary_encode()
    room, filled = sum(collectives.rows.values()), 0
    held: dict[str, Column] = {
        name: np.empty(room, np.int64 if name in ("start", "end") else np.int8) for name in _OF_OPS
    }
    lanes = []
    kinds: dict[str, int] = {}
    for run in collectives.runs(cards.to_pylist()):
        columns = _columns(run, kinds)
        card, group = (
            ints(pc.index_in(run["card"], cards)),
            ints(groups.indices.take(pc.index_in(_labels(run), labels))),
        )
        start, dur = columns["start"], ints(run["dur_ns"])
        lane = (card * len(groups.dictionary) + group) * 3 + columns["style"]
        row = np.flatnonzero((start >= 0) & (dur >= 0) & (start < 2**62) & (dur < 2**50))
        row = row[order_by(lane[row], columns["end"][row])]
        for name, values in columns.items():
            fitting = np.min_scalar_type(min(int(values.min(initial=0)), -1 - int(values.max(initial=0))))
            held[name] = held[name].astype(np.promote_types(held[name].dtype, fitting), copy=False)
            held[name][filled : filled + len(row)] = values[row]
        first = edges(lane[row])[:-1]
        lanes.append((card[row[first]], group[row[first]], filled + first))
        filled += len(row)
    card, group, first = np.concatenate(lanes, axis=1)
    return Ops(
        **{name: values[:filled] for name, values in held.items()},
        group_names=groups.dictionary.to_pylist(),
        lane_card=card,
        lane_group=group,
        lane_edges=np.append(first, filled),
    )


def _columns(run: pa.Table, numbers: dict[str, int]) -> dict[str, Ints]:
    """`numbers` gives each kind its own, and gets those that are new."""
    types = combine_chunks(pc.coalesce(run["op_type"], run["name"], "")).dictionary_encode()
    kinds = [_kind(name) for name in types.dictionary.to_pylist()]
    by_type = [(_style(kind), numbers.setdefault(kind, len(numbers)), direction_of(kind)) for kind in kinds]
    style, kind, direction = np.array(by_type, np.int64).reshape(-1, 3).T.take(ints(types.indices), axis=1)
    style, start = np.where(mask(run["is_p2p"]), P2P, style), ints(run["start_ns"])
    return {
        **{name: ints(run[name]) for name in ("id", "step", "seq")},
        "style": style,
        "kind": np.where(style == P2P, -1, kind),
        "direction": direction,
        "elements": ints(run["element_count"]),
        "states_group": ints(run["comm_group"].is_valid()),
        "start": start,
        "end": start + ints(run["dur_ns"]),
    }


def _kind(op_type: str) -> str:
    """`allreduce` for `hcom_allReduce_` and `HcomAllReduce` alike."""
    letters = re.sub("[^a-z]", "", op_type.lower())
    found = _KIND.search(letters)
    return found[0] if found else letters


def _style(kind: str) -> int:
    if re.search("send|rec(ei)?v", kind):
        return P2P
    return SYMMETRIC if _SYMMETRIC.match(kind) else UNEVEN


def _labels(run: pa.Table) -> pa.Array:
    """Without its hash, a group is known by the hash's last three digits, which the names of its ops hold."""
    hashes = combine_chunks(run["comm_group"])
    if not hashes.null_count:
        return hashes
    digits = pc.struct_field(pc.extract_regex(combine_chunks(run["name"]), r"_(?P<n>\d{3})_-?\d+_\d+$"), "n")
    return pc.coalesce(hashes, pc.binary_join_element_wise(_DIGITS, digits.fill_null(""), ""))


def _group_names(labels: pa.Array) -> pa.Array:
    """Digits stand for the hash that ends in them, if there is just one."""
    texts = labels.to_pylist()
    by_ending = defaultdict(list)
    for text in texts:
        if not text.startswith(_DIGITS):
            by_ending[_DIGITS + text[-3:]].append(text)
    names = [found[0] if len(found := by_ending.get(text, [])) == 1 else text.removeprefix(_DIGITS) for text in texts]
    return pa.array(names, pa.string())
