import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from profetl.columns.nesting import IntervalIndex, depths, innermost, parents

times = st.integers(0, 30)
lanes = st.sampled_from([-1, 7, 1 << 50])
spans = st.lists(st.tuples(times, times, lanes).map(lambda s: (s[0], s[0] + s[1], s[2])), max_size=60)
scales = st.sampled_from([1, 1 << 57])


def columns(rows, width):
    return np.array(rows, np.int64).reshape(-1, width).T


def last_holder(rows, start, end, lane, before=None):
    ranked = sorted((s, -e, at) for at, (s, e, own) in enumerate(rows) if own == lane and s <= start and end <= e)
    return next((rank[2] for rank in reversed(ranked) if before is None or rank < before), -1)


@settings(max_examples=100, derandomize=True)
@given(spans, scales)
def test_parents_match_a_plain_search(rows, scale):
    start, end, lane = columns(rows, 3)
    expected = [last_holder(rows, s, e, own, (s, -e, at)) for at, (s, e, own) in enumerate(rows)]
    assert parents(start * scale, end * scale, lane).tolist() == expected


@settings(max_examples=100, derandomize=True)
@given(spans, st.lists(st.tuples(st.integers(0, 62), lanes)), scales)
def test_innermost_matches_a_plain_search(rows, points, scale):
    (start, end, lane), (time, point_lane) = columns(rows, 3), columns(points, 2)
    found = innermost(time * scale, start * scale, end * scale, point_lane, lane)
    assert found.tolist() == [last_holder(rows, t, t, own) for t, own in points]


def test_a_very_deep_stack():
    start = np.arange(100_001)
    end = np.append(np.full(100_000, 200_000), 300_000)
    assert depths(parents(start, end)).tolist() == [*range(100_000), 0]


@settings(max_examples=100, derandomize=True)
@given(spans, st.lists(st.tuples(st.integers(0, 62), lanes)))
def test_intervals_without_their_start_match_a_plain_search(rows, points):
    (start, end, lane), (time, point_lane) = columns(rows, 3), columns(points, 2)
    index = IntervalIndex(lane, start, end, holds_start=False)
    inner = [last_holder(rows, t - 1, t, own) for t, own in points]
    assert index.innermost(point_lane, time).tolist() == inner
    for (t, own), at, found in zip(points, inner, index.innermost(point_lane, time, outer=True), strict=True):
        outer = last_holder(rows, t - 1, t, own, (rows[at][0], -rows[at][1], at)) if at >= 0 else -1
        assert found == (outer if outer >= 0 else at)
