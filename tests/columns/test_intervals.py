import numpy as np
import pytest

from profetl.columns.intervals import overlaps, union


@pytest.mark.parametrize("count", [0, 1, 12])
def test_a_span_overlaps_intervals_if_they_share_an_instant(count):
    chance = np.random.default_rng(count)
    first, start = chance.integers(0, 100, count), chance.integers(-10, 110, 500)
    last, end = first + chance.integers(1, 6, count), start + chance.integers(1, 9, 500)
    instants = {instant for span in zip(first, last, strict=True) for instant in range(*span)}
    expected = [not instants.isdisjoint(range(*span)) for span in zip(start, end, strict=True)]
    assert overlaps(union(first, last), start, end).tolist() == expected
