"""The row matcher: which row of one source is which row of another?

Two files describe the same run, such as a trace and a CSV report, or the raw data and the vendor's export. They share
no row ids. Their keys repeat, since task numbers are reused. Their times differ a little, since each file rounds in
its own way. And either may lack rows. So a join on the key finds too much, and a join on the time finds nothing.

    ours   task  start_ns  dur_ns        theirs  task  start_ns  dur_ns
    0      7     100       10            0       7     101       10
    1      7     500       10            1       8     301       20
    2      8     300       20            2       7     901       10
    3      9     null      5             3       9     700       5

    rules                                                found
    InOrder(("task",))                                   [0, 2, 1, 3]            the n-th of a key is the n-th
    Nearest(("task",), max_gap_ns=5)                     [0, NO_ROW, 1, NO_ROW]  no task 7 of theirs is near 500
    that, then InOrder(("task",), untimed_only=True)     [0, NO_ROW, 1, 3]       the row with no time, by its order

The caller lists its rules, strictest first. Each rule sees only the rows of both sides that are still unmatched, so no
row is matched twice. A key has integers and text, and null equals null.
A table may lack `start_ns`: its rows then have no time.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from profetl.columns.arrays import NO_ROW, NO_TIME, Ints, Mask, ints, mask
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.joins import occurrence, shared_keys


@dataclass(frozen=True)
class InOrder:
    """The n-th of our rows with a key is the n-th of theirs, counting in time order. Rows with no time count first.

    It compares no times, so it works across clocks.
    """

    key: tuple[str, ...]
    same_count: bool = True
    """Match a key only if both sides have it equally often. Otherwise one absent row would shift all the later ones."""
    max_duration_difference_ns: int | None = None
    """Drop a pair whose `dur_ns` differ by more."""
    untimed_only: bool = False
    """Leave our rows that have a time to other rules."""
    required: str | None = None
    """Leave our rows that have a null in this column to other rules."""


@dataclass(frozen=True)
class Nearest:
    """Each of our rows takes theirs of the same key that starts nearest to it. Both must have a time.

    Of two rows that want the same one, the nearer gets it, and the other stays unmatched.
    """

    key: tuple[str, ...]
    max_gap_ns: int | None = None
    """Drop a pair if one row ends more than this before the other starts. 0 asks that they touch or overlap."""
    required: str | None = None
    """Leave our rows that have a null in this column to other rules."""


MatchRule = InOrder | Nearest


def match_rows(ours: pa.Table, theirs: pa.Table, *rules: MatchRule) -> Ints:
    """For each of our rows, its position in `theirs` or NO_ROW. No position is given twice."""
    found = np.full(len(ours), NO_ROW, np.int64)
    is_free = np.ones(len(theirs), np.bool_)
    our_start, their_start = _starts(ours), _starts(theirs)
    for rule in rules:
        asking, offered = found == NO_ROW, is_free
        if rule.required:
            asking &= mask(ours[rule.required].is_valid())
        if isinstance(rule, Nearest):
            asking, offered = asking & (our_start != NO_TIME), offered & (their_start != NO_TIME)
        elif rule.untimed_only:
            asking &= our_start == NO_TIME
        if not asking.any() or not offered.any():
            continue
        key, their_key = _keys(ours.select(rule.key).filter(asking), theirs.select(rule.key).filter(offered))
        left = _Side(ours, np.flatnonzero(asking), key, our_start[asking])
        right = _Side(theirs, np.flatnonzero(offered), their_key, their_start[offered])
        at, their_at = _nearest(rule, left, right) if isinstance(rule, Nearest) else _in_order(rule, left, right)
        found[left.rows[at]] = right.rows[their_at]
        is_free[right.rows[their_at]] = False
    return found


def inverse(found: Ints, their_count: int) -> Ints:
    """The result of `match_rows` from the other side: for each of their rows, ours or NO_ROW."""
    ours = np.full(their_count, NO_ROW, np.int64)
    matched = np.flatnonzero(found != NO_ROW)
    ours[found[matched]] = matched
    return ours


@dataclass(frozen=True)
class _Side:
    """The rows of one table that a rule works on. A rule gives its pairs as positions among these."""

    table: pa.Table
    rows: Ints
    key: Ints
    start: Ints

    def duration(self, at: Ints, missing: int) -> Ints:
        return ints(self.table["dur_ns"], missing)[self.rows[at]]

    def end(self, at: Ints) -> Ints:
        return self.start[at] + self.duration(at, missing=0)


def _in_order(rule: InOrder, ours: _Side, theirs: _Side) -> tuple[Ints, Ints]:
    at, their_order = np.argsort(ours.start, kind="stable"), np.argsort(theirs.start, kind="stable")
    key, index = ours.key[at], KeyIndex(theirs.key[their_order])
    nth = index.nth(key, occurrence(key))
    is_pair = nth != NO_ROW
    if rule.same_count:
        is_pair &= np.bincount(key)[key] == index.count(key)
    at, their_at = at[is_pair], their_order[nth[is_pair]]
    if rule.max_duration_difference_ns is None:
        return at, their_at
    difference = ours.duration(at, missing=-1) - theirs.duration(their_at, missing=-1)
    agrees: Mask = np.abs(difference) <= rule.max_duration_difference_ns
    return at[agrees], their_at[agrees]


def _nearest(rule: Nearest, ours: _Side, theirs: _Side) -> tuple[Ints, Ints]:
    nearest = AsOfIndex(theirs.key, theirs.start).nearest(ours.key, ours.start)
    at = np.flatnonzero(nearest != NO_ROW)
    their_at = nearest[at].astype(np.int64)
    if rule.max_gap_ns is not None:
        gap = np.maximum(ours.start[at] - theirs.end(their_at), theirs.start[their_at] - ours.end(at))
        at, their_at = at[gap <= rule.max_gap_ns], their_at[gap <= rule.max_gap_ns]
    nearest_first = np.argsort(np.abs(ours.start[at] - theirs.start[their_at]), kind="stable")
    winners = nearest_first[occurrence(their_at[nearest_first]) == 0]
    return at[winners], their_at[winners]


def _starts(rows: pa.Table) -> Ints:
    return ints(rows["start_ns"], NO_TIME) if "start_ns" in rows.column_names else np.full(len(rows), NO_TIME)


def _keys(ours: pa.Table, theirs: pa.Table) -> tuple[Ints, Ints]:
    """One side may hold a column in a narrower type, or dictionary-encoded."""
    names = ours.column_names
    fields = pa.schema([(name, pa.int64() if pa.types.is_integer(ours[name].type) else pa.string()) for name in names])
    return shared_keys(ours.cast(fields), theirs.cast(fields), names)
