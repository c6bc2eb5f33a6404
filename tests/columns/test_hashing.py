from itertools import product

import numpy as np

from profetl.columns.hashing import row_hash


def test_small_keys_and_nulls_do_not_collide():
    rows = np.array(list(product(range(-3, 12), repeat=4)), np.int64)
    assert len(np.unique(row_hash(*rows.T))) == len(rows)
