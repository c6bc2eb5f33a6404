"""Sorting and finding rows without holding all their keys."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from profetl.columns.index import IdIndex
from profetl.columns.key_ranges import KeyRanges
from profetl.resources import Resources, using

KEYS = st.integers(-5, 20) | st.sampled_from([-(2**63), 2**63 - 1])


@given(st.lists(st.lists(KEYS, max_size=12), max_size=6), st.integers(1, 8), st.sampled_from([0, 400, 1 << 20]))
def test_sorting_each_range_is_a_stable_sort_of_all(batches, batch_rows, spool_bytes):
    with tempfile.TemporaryDirectory() as scratch, using(Resources(1, batch_rows, spool_bytes=spool_bytes)):
        ranges = KeyRanges("key", Path(scratch))
        for keys in batches:
            ranges.add({"key": np.array(keys, np.int64), "row": np.arange(len(keys)) + len(ranges)})
        found = list(ranges)
        assert not list(Path(scratch).iterdir())
    keys = [key for batch in batches for key in batch]
    order = [row for rows in found for row in rows["row"][np.argsort(rows["key"], kind="stable")]]
    assert order == sorted(range(len(keys)), key=keys.__getitem__)
    assert sum(len(set(rows["key"])) for rows in found) == len(set(keys))


def test_a_range_is_about_two_batches_however_the_keys_come(tmp_path):
    keys = np.random.default_rng(1).permutation(20_000) ** 3
    with using(Resources(1, batch_rows=1000)):
        ranges = KeyRanges("key", tmp_path)
        for batch in np.split(keys, 20):
            ranges.add({"key": batch})
        assert max(len(rows["key"]) for rows in ranges) < 3000


@given(st.lists(st.integers(0, 30), unique=True), st.booleans(), st.integers(1, 4))
def test_an_id_finds_its_row(ids, in_order, batches):
    ids = sorted(ids) if in_order else ids
    index = IdIndex(np.array_split(np.array(ids, np.int64), batches))
    asked = range(-1, 33)
    assert index.rows(np.array(asked)).tolist() == [ids.index(one) if one in ids else -1 for one in asked]
    assert len(index) == len(ids)
