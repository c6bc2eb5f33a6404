"""Every card's collectives as columns, sorted into lanes. Throughout `align`, an op is one card's collective."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.sends import direction_of
from profetl.columns.arrays import Ints, Mask, combine_chunks, ints, mask
from profetl.columns.segments import edges

# How the members of a collective end: together; apart, because one is its root or has more data; or as a pair.
SYMMETRIC, UNEVEN, P2P = range(3)
_SYMMETRIC = re.compile(r"allreduce|allgather(?!v)|reducescatter(?!v)|alltoall(?!v)|barrier")
_KIND = re.compile(rf"{_SYMMETRIC.pattern}|alltoallv|allgatherv|reducescatterv|broadcast|reduce|scatter|gather")

# Two ends count as one moment within a fixed time plus a share of the shorter duration, by style.
_TOLERANCE_NS = np.array([50_000, 100_000, 100_000])
_TOLERANCE_SHARE = np.array([0.02, 1.0, 0.0])
_MAX_SHARE_NS = 1_000_000


@dataclass(frozen=True)
class Ops:
    """A lane is one card's ops of one style in one group, in order of their ends. Its rows are adjacent."""

    row: Ints  # in the `collectives` table
    card: Ints  # position in the list of cards
    group: Ints  # position in `group_names`
    style: Ints  # SYMMETRIC, UNEVEN or P2P
    kind: Ints  # equal for equal operations, and for all point-to-point ones
    direction: Ints  # of a point-to-point one, as in `ascend.sends`
    elements: Ints  # -1 if unknown
    seq: Ints  # the number in its name, counted per group; -1 if unknown
    start: Ints
    end: Ints
    group_names: list[str]
    lane_edges: Ints  # each lane's first row, and then the number of rows

    @cached_property
    def lane_first(self) -> Ints:
        return self.lane_edges[:-1]

    @cached_property
    def lane_length(self) -> Ints:
        return np.diff(self.lane_edges)

    @cached_property
    def lane(self) -> Ints:
        return np.repeat(np.arange(len(self.lane_first)), self.lane_length)

    @cached_property
    def dur(self) -> Ints:
        return self.end - self.start

    @cached_property
    def size(self) -> Ints:
        """The elements, where all members must have equally many. Else -1."""
        return np.where(self.style == SYMMETRIC, self.elements, -1)

    def alike(self, one: Ints, other: Ints) -> Mask:
        """Whether two ops can be the same collective, by what they do."""
        ours, theirs = self.size[one], self.size[other]
        sizes_fit = (ours == theirs) | (ours < 0) | (theirs < 0)
        same: Mask = (self.kind[one] == self.kind[other]) & sizes_fit
        return same

    def tolerance(self, one: Ints, other: Ints) -> Ints:
        """How far apart the ends of one collective may be on two cards."""
        style = self.style[one]
        share = np.minimum(self.dur[one], self.dur[other]) * _TOLERANCE_SHARE[style]
        allowed: Ints = _TOLERANCE_NS[style] + np.minimum(share, _MAX_SHARE_NS).astype(np.int64)
        return allowed


def read_ops(collectives: pa.Table, cards: pa.Array) -> Ops:
    """The collectives that have times. `cards` holds the card ids."""
    card = ints(pc.index_in(collectives["card"], cards))
    start, dur = ints(collectives["start_ns"]), ints(collectives["dur_ns"])
    groups = _group_names(collectives).dictionary_encode()
    types = combine_chunks(pc.coalesce(collectives["op_type"], collectives["name"], "")).dictionary_encode()
    kinds = [_kind(name) for name in types.dictionary.to_pylist()]
    styles = [_style(kind) for kind in kinds]
    style = np.where(mask(collectives["is_p2p"]), P2P, np.array(styles, np.int64)[ints(types.indices)])
    kind = np.where(style == P2P, -1, np.unique(kinds, return_inverse=True)[1][ints(types.indices)])
    direction = np.array([direction_of(kind) for kind in kinds], np.int64)[ints(types.indices)]
    elements, seq = ints(collectives["element_count"]), ints(collectives["seq"])
    group = ints(groups.indices)

    lane = (card * len(groups.dictionary) + group) * 3 + style
    row = np.flatnonzero((card >= 0) & (start >= 0) & (dur >= 0) & (start < 2**62) & (dur < 2**50))
    row = row[np.lexsort(((start + dur)[row], lane[row]))]
    columns = (card, group, style, kind, direction, elements, seq, start, start + dur)
    card, group, style, kind, direction, elements, seq, start, end = (column[row] for column in columns)
    names = groups.dictionary.to_pylist()
    return Ops(row, card, group, style, kind, direction, elements, seq, start, end, names, edges(lane[row]))


def _kind(op_type: str) -> str:
    """`allreduce` for `hcom_allReduce_` and `HcomAllReduce` alike."""
    letters = re.sub("[^a-z]", "", op_type.lower())
    found = _KIND.search(letters)
    return found[0] if found else letters


def _style(kind: str) -> int:
    if re.search("send|rec(ei)?v", kind):
        return P2P
    return SYMMETRIC if _SYMMETRIC.match(kind) else UNEVEN


def _group_names(collectives: pa.Table) -> pa.Array:
    """Without its hash, a group is known by the hash's last three digits, which the names of its ops hold."""
    hashes = combine_chunks(collectives["comm_group"])
    if not hashes.null_count:
        return hashes
    digits = pc.struct_field(pc.extract_regex(combine_chunks(collectives["name"]), r"_(?P<n>\d{3})_-?\d+_\d+$"), "n")
    known = pc.unique(hashes).drop_null()
    endings = pc.utf8_slice_codeunits(known, -3)
    counts = pc.value_counts(endings)
    is_sole = pc.is_in(endings, counts.field("values").filter(pc.equal(counts.field("counts"), 1)))
    by_digits = known.filter(is_sole).take(pc.index_in(digits, endings.filter(is_sole)))
    return pc.coalesce(hashes, by_digits, digits, "")
