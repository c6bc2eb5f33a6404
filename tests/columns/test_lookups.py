"""The key lookup and the as-of join, against plain searches."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from profetl.columns.arrays import NO_ROW
from profetl.columns.asof import AsOfIndex
from profetl.columns.index import KeyIndex
from profetl.columns.joins import lookup, match_in_order, occurrence
from profetl.columns.keys import order_by

seeded = settings(max_examples=100, derandomize=True)
close = st.integers(-3, 12)
extreme = st.sampled_from([-(2**63), -(2**63) + 1, 2**40, 2**63 - 1])
key_lists = st.lists(close, max_size=40) | st.lists(close | extreme, max_size=40) | st.lists(extreme, max_size=2)
timed = st.lists(st.tuples(st.sampled_from([-(2**62), -1, 0, 7]), st.integers(-10, 10)), max_size=40)


def array(values):
    return np.array(values, np.int64)


@seeded
@given(key_lists, key_lists, st.booleans())
def test_the_key_index_matches_a_plain_search(keys, asked, signed):
    rows = [[at for at, own in enumerate(keys) if own == key and (signed or key >= 0)] for key in asked]
    distinct = sorted({key for key in keys if signed or key >= 0})
    index = KeyIndex(array(keys), signed=signed)
    assert index.first(array(asked)).tolist() == [found[0] if found else NO_ROW for found in rows]
    assert index.nth(array(asked), 1).tolist() == [found[1] if len(found) > 1 else NO_ROW for found in rows]
    assert index.count(array(asked)).tolist() == [len(found) for found in rows]
    assert index.place(array(asked)).tolist() == [distinct.index(k) if k in distinct else NO_ROW for k in asked]
    assert list(zip(*index.pairs(array(asked)), strict=True)) == [
        (i, at) for i, found in enumerate(rows) for at in found
    ]
    assert np.diff(index.starts).tolist() == [keys.count(key) for key in distinct]


@seeded
@given(key_lists, key_lists)
def test_matching_in_order_matches_a_plain_search(keys, among):
    expected = []
    for at, key in enumerate(keys):
        rows = [row for row, own in enumerate(among) if own == key]
        expected.append(rows[keys[:at].count(key)] if len(rows) == keys.count(key) else NO_ROW)
    assert match_in_order(array(keys), array(among)).tolist() == expected


def test_keys_of_any_width_are_found():
    assert lookup(array([65535, 0, -1, 65536]), np.array([0, 65535], np.uint16)).tolist() == [1, 0, NO_ROW, NO_ROW]
    assert lookup(np.array([3, 200], np.uint8), array([-1000, 3])).tolist() == [1, NO_ROW]
    hashes = np.uint64(2**63 + 10) - np.arange(20, dtype=np.uint64)
    assert lookup(hashes, hashes).tolist() == list(range(20))


@seeded
@given(timed)
def test_the_order_is_stable(rows):
    keys, times = array(rows).reshape(-1, 2).T
    assert order_by(times, keys).tolist() == sorted(range(len(rows)), key=lambda at: rows[at][::-1])
    assert occurrence(times).tolist() == [list(times[:at]).count(time) for at, time in enumerate(times)]


@seeded
@given(timed, timed)
def test_the_as_of_join_matches_a_plain_search(rows, asked):
    expected = []
    for key, time in asked:
        own = sorted((t, at) for at, (k, t) in enumerate(rows) if k == key)
        before, after = [row for row in own if row[0] <= time][-1:], [row for row in own if row[0] > time][:1]
        nearest = sorted(before + after, key=lambda row, time=time: abs(row[0] - time))
        found = [side[0][1] if side else NO_ROW for side in (before, before, after, nearest)]
        expected.append((*found, sum(t < time for t, _ in own)))
    index, columns = AsOfIndex(*array(rows).reshape(-1, 2).T), array(asked).reshape(-1, 2).T
    results = index.before(*columns), *index.around(*columns), index.nearest(*columns), index.count_before(*columns)
    assert list(zip(*results, strict=True)) == expected
